"""The base class of the jobs that train a model on random steps before a neural run."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import jax
import numpy as np

from dynaplan.core import saving
from dynaplan.core.arrays import Arrays
from dynaplan.core.jax_configuration import use_jax_configuration
from dynaplan.neural.models.pretraining.dataset import load_pretraining_dataset
from dynaplan.neural.models.pretraining.segments import TrainingSegment, UpdateSchedule, train_segment, train_segments
from dynaplan.neural.networks.features import get_dimensions
from dynaplan.neural.networks.random_streams import make_random_stream
from dynaplan.neural.networks.serialization import flatten_tree, restore_tree
from dynaplan.settings.run import RunSettings
from dynaplan.worlds.world import World

MAX_SEGMENT_UPDATES = 2000
"""This many updates take about a second. A job can be stopped and saved after each segment."""


class Pretraining[Models](ABC):
    """A job that trains one kind of model, one segment of updates at a time.

    A model consists of one or more learners, which are trained independently. An agent's settings name the subclasses
    that it needs in `get_pretrained_models`.
    """

    stream_name: ClassVar[str]
    """The name of the random stream that samples the batches. Changing it changes the trained weights."""
    models: Models
    """The pytree that is trained and stored."""
    total_update_count: int

    @use_jax_configuration
    def __init__(self, world: World, run: RunSettings, seed: int, batched: bool = False) -> None:
        assert run.pretraining is not None
        self.world, self.run, self.settings, self.seed = world, run, run.pretraining, seed
        self.dimensions = get_dimensions(world, batched)
        self.dataset = load_pretraining_dataset(world, run, seed)
        self.update_count = 0
        self._initialize_models()

    @property
    def finished(self) -> bool:
        return self.progress >= 1

    @property
    def progress(self) -> float:
        return self.update_count / self.total_update_count if self.settings.steps and self.total_update_count else 1

    @use_jax_configuration
    def advance(self) -> None:
        """Train the first unfinished learner for one segment."""
        learner_index = self.list_unfinished_learners()[0]
        segment = self.make_segment(learner_index)
        self.finish_segment(learner_index, train_segment(segment), segment.update_count)
        self.check_finite()

    def finish_segment(self, learner_index: int, learner: Any, update_count: int) -> None:
        self.update_count += update_count
        self._set_learner(learner_index, learner)

    def check_finite(self) -> None:
        if not all(np.isfinite(leaf).all() for leaf in jax.device_get(jax.tree.leaves(self.models))):
            raise FloatingPointError(
                f"pretraining diverged to NaN within {self.update_count} updates; lower its step size"
            )

    def save(self) -> Arrays:
        return flatten_tree(self.models) | {"updates": np.array(self.update_count)}

    @use_jax_configuration
    def restore(self, arrays: Arrays) -> None:
        self.models, self.update_count = restore_tree(self.models, arrays), int(arrays["updates"])

    @use_jax_configuration
    def export_models(self) -> Arrays:
        """Return the trained models as named arrays, and their evaluation under the prefix "inspection/"."""
        return flatten_tree(self.models) | saving.add_prefix("inspection/", self._evaluate_models())

    def list_unfinished_learners(self) -> list[int]:
        return [] if self.finished else [0]

    @abstractmethod
    def make_segment(self, learner_index: int) -> TrainingSegment:
        """Return the next segment of updates of learner `learner_index`."""

    @abstractmethod
    def _initialize_models(self) -> None:
        """Set `models` to their untrained state, and set `total_update_count`."""

    @abstractmethod
    def _set_learner(self, learner_index: int, learner: Any) -> None:
        """Store `learner` in `models`, at `learner_index`."""

    def _evaluate_models(self) -> Arrays:
        """Return the evaluation arrays that the report plots."""
        return {}

    def _schedule_updates(
        self,
        completed_count: int,
        total_count: int,
        step_size: float,
        decays: bool,
        polyak: float,
        learner_index: int = 0,
    ) -> tuple[int, UpdateSchedule]:
        """Return the length and schedule of a learner's next segment, after `completed_count` of `total_count` updates.

        If `decays` is true, the step size falls linearly from `step_size` to 0 over `total_count` updates.
        """
        step_sizes = step_size * (1 - decays * ((completed_count + np.arange(MAX_SEGMENT_UPDATES)) / total_count))
        random_stream = make_random_stream(
            self.seed, f"{self.stream_name} {learner_index * total_count + completed_count}"
        )
        return min(MAX_SEGMENT_UPDATES, total_count - completed_count), UpdateSchedule(
            random_stream, step_sizes.astype(np.float32), polyak
        )


class PretrainingBatch:
    """Trains the unfinished learners of all `jobs` together under `vmap`. Each job needs `batched=True`."""

    def __init__(self, jobs: Sequence[Pretraining[Any]]) -> None:
        self._jobs = jobs
        self.errors: dict[Pretraining[Any], FloatingPointError] = {}

    @use_jax_configuration
    def advance(self) -> None:
        active_jobs = [job for job in self._jobs if job not in self.errors]
        learner_ids = [(job, learner_index) for job in active_jobs for learner_index in job.list_unfinished_learners()]
        segments = [job.make_segment(learner_index) for job, learner_index in learner_ids]
        for (job, learner_index), segment, learner in zip(learner_ids, segments, train_segments(segments), strict=True):
            job.finish_segment(learner_index, learner, segment.update_count)
        for job in active_jobs:
            try:
                job.check_finite()
            except FloatingPointError as error:
                self.errors[job] = error

    def detach_members(self) -> None:
        """Do nothing, since each job holds its own models between segments."""
