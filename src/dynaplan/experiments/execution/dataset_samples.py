"""The sample of each dataset that a results directory keeps, for the report and to load agents without the file."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from dynaplan.core import saving
from dynaplan.core.errors import InputError
from dynaplan.experiments.configuration import datasets
from dynaplan.experiments.configuration.experiment_plan import ExperimentPlan
from dynaplan.experiments.configuration.keys import make_dataset_sample_key
from dynaplan.experiments.storage import array_files
from dynaplan.experiments.storage.files import write_atomically
from dynaplan.experiments.storage.manifest import Candidate
from dynaplan.experiments.storage.result_store import ResultStore
from dynaplan.worlds.datasets.dataset import Dataset
from dynaplan.worlds.datasets.encoding import compute_positions
from dynaplan.worlds.datasets.storage import flatten_dataset, unflatten_dataset
from dynaplan.worlds.world import World

_logger = logging.getLogger(__name__)


def store_dataset_samples(plan: ExperimentPlan, store: ResultStore) -> None:
    """Write the missing samples of the datasets of `plan`, each with its positions in the world."""
    for config in plan.run_configs.values():
        if (dataset := config.run.dataset) is None:
            continue
        path = store.get_array_path("datasets", make_dataset_sample_key(dataset.content_digest, config.world_key))
        if not path.exists():
            sample = dataset.get_sample()
            arrays = saving.add_prefix("sample/", flatten_dataset(sample))
            arrays["positions"] = compute_positions(sample, config.world)
            write_atomically(path, array_files.encode_arrays(arrays))


def restore_dataset(
    store: ResultStore, candidate: Candidate, digest: str, record: Mapping[str, Any], world: World, is_required: bool
) -> Dataset:
    """Return the dataset with `digest` from its source, or else, unless `is_required`, its stored sample.

    `record` is the result of `datasets.describe_dataset`. The source is also looked for in the working directory.
    """
    for path in [record["path"], Path(record["path"]).name] if record["path"] else []:
        try:
            dataset = datasets.load_world_dataset(path, world)
        except InputError:
            continue
        if len(dataset) > record["transitions"]:
            dataset = dataset.select(slice(record["transitions"]))
        if dataset.content_digest == digest:
            return dataset
    problem = f"{record['path']} is missing or has changed" if record["path"] else "it was passed from Python"
    arrays = store.load_arrays("datasets", make_dataset_sample_key(digest, candidate.world))
    if arrays:
        sample = unflatten_dataset(saving.select_prefix("sample/", arrays), datasets.get_observation_space(world))
        if len(sample) == record["transitions"] or not is_required:
            _logger.info("The dataset is unavailable (%s). Its sample of %d transitions is used.", problem, len(sample))
            return replace(sample, name=record["name"])
    raise InputError(
        f"This agent is not stored, and training it again needs its dataset, but {problem}. "
        "Restore the dataset, or load the agent of the first seed."
    )
