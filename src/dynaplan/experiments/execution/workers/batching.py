"""Grouping of jobs into `vmap` batches on a GPU: JAX runs with equal shapes, or the seeds of one model."""

import math
from collections import deque
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import safetensors

from dynaplan.experiments.configuration.costs import estimate_memory_bytes
from dynaplan.experiments.configuration.run_configs import RunConfig
from dynaplan.experiments.execution.workers import gpus
from dynaplan.experiments.execution.workers.tasks import Job

_PER_RUN_SETTINGS = {"step_size", "polyak", "epsilon", "warmup", "reward_scale"}
"""Settings that are scalars in the agent's state. All others are compile-time constants."""
_MEMORY_OVERHEAD_FACTOR = 3
"""Stacking or detaching needs two copies of a run's state. The third is for XLA's temporary buffers."""


def is_batched(job: Job, config: RunConfig) -> bool:
    if job.model_name:  # pretraining reads stored transitions, so it is independent of the type of world
        return gpus.get_batch_memory_bytes() > 0
    budget = config.run.budget
    has_known_length = bool(budget.steps) and not budget.random_episodes
    is_compiled_run = config.world.compiled_step == "jax" and not (config.has_user_agent or budget.frozen)
    if config.world.settings.tasks:  # each run returns to Python at the end of each of its episodes
        return False
    return (
        is_compiled_run and has_known_length and config.run.agent.can_be_batched and gpus.get_batch_memory_bytes() > 0
    )


def take_batch(
    pending_jobs: deque[Job],
    run_configs: Mapping[str, RunConfig],
    get_checkpoint_step: Callable[[Job], int],
    idle_worker_count: int = 1,
    workers_per_gpu: int = 1,
) -> list[Job]:
    """Remove and return the first of `pending_jobs` with compatible jobs, or [] if it cannot be batched.

    Compatible runs have equal batch signatures and `get_checkpoint_step` values. The batch size is limited by the GPU
    memory per worker, and by an even split of `pending_jobs` over `idle_worker_count` workers.
    """
    first_job = pending_jobs[0]
    if not is_batched(first_job, run_configs[first_job.key]):
        return []
    if first_job.model_name:
        compatible_jobs = [job for job in pending_jobs if job.key == first_job.key]
        job_bytes = _estimate_pretraining_bytes(run_configs[first_job.key])
    else:
        signature, step = _get_batch_signature(run_configs[first_job.key]), get_checkpoint_step(first_job)
        job_bytes = estimate_memory_bytes(run_configs[first_job.key])
        compatible_jobs = [
            job
            for job in pending_jobs
            if _get_batch_signature(run_configs[job.key]) == signature and get_checkpoint_step(job) == step
        ]
    max_jobs_in_memory = gpus.get_batch_memory_bytes() // (workers_per_gpu * _MEMORY_OVERHEAD_FACTOR * job_bytes)
    jobs_per_worker = math.ceil(len(pending_jobs) / idle_worker_count)
    batch = compatible_jobs[: max(1, min(max_jobs_in_memory, jobs_per_worker))]
    for job in batch:
        pending_jobs.remove(job)
    return batch


def read_checkpoint_step(checkpoint_path: Path) -> int:
    """Return the step count in the checkpoint at `checkpoint_path`, without reading its other arrays."""
    with safetensors.safe_open(checkpoint_path, "numpy") as arrays:
        return int(arrays.get_tensor("log/progress/steps"))


def _estimate_pretraining_bytes(config: RunConfig) -> int:
    """Estimate the memory of one batched job, in which the learner of each option has a copy of the dataset."""
    options = config.run.options
    return estimate_memory_bytes(config) * (1 + max(len(options.subgoals), options.count))


def _get_batch_signature(config: RunConfig) -> Any:
    run = config.run
    agent = {name: value for name, value in run.agent if name not in _PER_RUN_SETTINGS}
    return config.world_key, type(run.agent), agent, run.options, run.pretraining, run.budget
