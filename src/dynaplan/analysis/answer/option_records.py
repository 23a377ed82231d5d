"""Reading the evaluation rollouts that neural options ran in the environment directly after pretraining."""

from typing import NamedTuple

import numpy as np

from dynaplan.analysis.result_reader import ResultReader
from dynaplan.core import saving
from dynaplan.core.arrays import Array, Arrays, BoolArray, IntArray
from dynaplan.experiments.storage.manifest import Candidate
from dynaplan.settings.run import SHARED_MODEL_SEED

MAX_SEED_COUNT = 10
MIN_ARRIVAL_RATE = 0.5
"""Options that reach their subgoal in a smaller fraction of trials are reported as unreliable."""
_TRIAL_ARRAY_NAMES = ("option", "arrived", "real_discount", "predicted_discount")
"""Stored array names, in the field order of `OptionTrialColumns`."""


class OptionTrialColumns(NamedTuple):
    """Results of option rollouts. Each array has shape (trials,)."""

    option: IntArray
    arrived: BoolArray
    real_discount: Array
    predicted_discount: Array

    def select_option(self, option: int) -> OptionTrialColumns:
        return OptionTrialColumns(*(column[self.option == option] for column in self))


class OptionTrialRecord(NamedTuple):
    trials: OptionTrialColumns
    subgoals: Array


def get_option_model_key(candidate: Candidate) -> str | None:
    """Return the key of the pretrained model that contains the options of `candidate`, or None."""
    return candidate.models.get("options") or candidate.models.get("goal-space")


def read_option_records(reader: ResultReader, candidate: Candidate) -> list[OptionTrialRecord]:
    """Return one record per pretrained model that has trials, for the first `MAX_SEED_COUNT` seeds."""
    if not (key := get_option_model_key(candidate)):
        return []
    is_shared = reader.manifest.get_settings(candidate)["pretraining"]["shared"]
    seeds = [SHARED_MODEL_SEED] if is_shared else reader.manifest.seeds[:MAX_SEED_COUNT]
    records = (_parse_option_record(reader.read_arrays("models", key, seed)) for seed in seeds)
    return [record for record in records if record]


def concatenate_trials(trials: list[OptionTrialColumns]) -> OptionTrialColumns:
    return OptionTrialColumns(*map(np.concatenate, zip(*trials, strict=True)))


def describe_option_failure(reader: ResultReader, candidate: Candidate | None) -> list[str]:
    """Return one sentence if the options' arrival rate is below `MIN_ARRIVAL_RATE`, and otherwise an empty list."""
    records = read_option_records(reader, candidate) if candidate else []
    if not candidate or not records:
        return []
    arrived = concatenate_trials([record.trials for record in records]).arrived
    if len(arrived) and arrived.mean() >= MIN_ARRIVAL_RATE:
        return []
    evidence = (
        f"in {len(arrived):,} trials, {arrived.mean():.0%} reached their subgoal"
        if len(arrived)
        else "none could start"
    )
    return [
        f"Its options fail because they do not arrive: after pretraining, {evidence}. So this says little about good "
        "options. Name fewer components in world.position, or raise options.radius or pretraining.steps."
    ]


def _parse_option_record(model_arrays: Arrays) -> OptionTrialRecord | None:
    arrays = saving.select_prefix("inspection/", model_arrays)
    if "arrived" not in arrays:
        return None
    if "option" in arrays:
        return OptionTrialRecord(OptionTrialColumns(*(arrays[name] for name in _TRIAL_ARRAY_NAMES)), arrays["subgoals"])
    # For the thesis's PinBall options, each array has shape (options, rollouts).
    arrays["option"] = np.indices(arrays["arrived"].shape)[0]
    return OptionTrialRecord(
        OptionTrialColumns(*(arrays[name].ravel() for name in _TRIAL_ARRAY_NAMES)), model_arrays["subgoals"]
    )
