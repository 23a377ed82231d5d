"""Compiled segments of pretraining updates, for one learner or for many under `vmap`."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array

from dynaplan.neural.networks.network import UpdateRates
from dynaplan.neural.networks.random_streams import RandomStream, draw_bits
from dynaplan.neural.networks.stacking import extract_tree, stack_trees


class UpdateRule(Protocol):
    """A hashable object whose fields fix the shapes of an update."""

    @property
    def bit_count(self) -> int:
        """The length of `random_bits`."""

    def update(self, learner: Any, inputs: Any, random_bits: Array, rates: UpdateRates) -> Any:
        """Return `learner` after one update on a batch that `random_bits` samples from `inputs`."""


class UpdateSchedule(NamedTuple):
    random_stream: RandomStream
    step_sizes: Any
    """The step size of each update: float32, shape (`MAX_SEGMENT_UPDATES`,)."""
    polyak: float


class TrainingSegment(NamedTuple):
    rule: UpdateRule
    update_count: int
    learner: Any
    """The tree that is trained."""
    inputs: Any
    """The tree that stays constant."""
    schedule: UpdateSchedule


def train_segment(segment: TrainingSegment) -> Any:
    """Return the segment's learner after its updates."""
    return _train_single(*segment)


def train_segments(segments: Sequence[TrainingSegment]) -> list[Any]:
    """Return each segment's learner after its updates. Segments of equal shapes are trained as one batch."""
    groups: dict[Any, list[int]] = defaultdict(list)
    for index, segment in enumerate(segments):
        leaves, structure = jax.tree.flatten((segment.learner, segment.inputs))
        shapes = tuple(jnp.shape(leaf) for leaf in leaves)
        groups[segment.rule, segment.update_count, structure, shapes].append(index)
    learners: dict[int, Any] = {}
    for indices in groups.values():
        rule, update_count, *_ = segments[indices[0]]
        trained = _train_stacked(rule, update_count, *stack_trees([segments[index][2:] for index in indices]))
        learners |= {index: extract_tree(trained, position) for position, index in enumerate(indices)}
    return [learners[index] for index in range(len(segments))]


@functools.partial(jax.jit, static_argnums=0)
def _train_single(rule: UpdateRule, update_count: int, learner: Any, inputs: Any, schedule: UpdateSchedule) -> Any:
    def apply_update(index: Array, learner: Any) -> Any:
        _, random_bits = draw_bits(schedule.random_stream.seek_draw(index), rule.bit_count)
        return rule.update(learner, inputs, random_bits, UpdateRates(schedule.step_sizes[index], schedule.polyak))

    return jax.lax.fori_loop(0, update_count, apply_update, learner)


@functools.partial(jax.jit, static_argnums=0, donate_argnums=2)
def _train_stacked(rule: UpdateRule, update_count: int, learners: Any, inputs: Any, schedules: UpdateSchedule) -> Any:
    return jax.vmap(functools.partial(_train_single, rule, update_count))(learners, inputs, schedules)
