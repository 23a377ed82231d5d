"""Training a value-based agent on pretraining's transitions before its first step: for a dataset, or a frozen run."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dynaplan.neural.agent import NeuralAgent, NeuralAlgorithm
from dynaplan.neural.models.goal_conditioning import DEFAULT_LANDMARK_COUNT, count_pretraining_updates
from dynaplan.neural.models.pretraining.base import MAX_SEGMENT_UPDATES
from dynaplan.neural.networks.replay import unpack_transitions
from dynaplan.settings.run import RunSettings
from dynaplan.worlds.world import World

ORDER_STREAM_ID = 10


def has_offline_training(run: RunSettings) -> bool:
    return bool(run.pretraining and run.pretraining.steps and (run.dataset is not None or run.budget.frozen))


def count_offline_steps(world: World, run: RunSettings, rows: Array | None) -> int:
    """Return the number of calls of `learn` on `rows` before the first step: the update count of `goal-space`."""
    if rows is None or run.pretraining is None or not has_offline_training(run):
        return 0
    return count_pretraining_updates(world, run.pretraining, len(rows), DEFAULT_LANDMARK_COUNT)


def train_offline(agent: NeuralAgent, rows: Array, step_count: int, seed: int) -> None:
    """Pass `step_count` of the packed transitions `rows` to the algorithm's `learn`, in a random order.

    Each call also makes the agent's usual updates from its replay buffer, which should already hold all of `rows`.
    """
    order = np.random.default_rng([seed, ORDER_STREAM_ID]).permutation(len(rows)).astype(np.int32)
    for first_step in range(0, step_count, MAX_SEGMENT_UPDATES):  # compiled code cannot be interrupted
        indices = jnp.array(order[(first_step + np.arange(MAX_SEGMENT_UPDATES)) % len(rows)])
        segment_length = min(MAX_SEGMENT_UPDATES, step_count - first_step)
        agent.state = jax.block_until_ready(_learn_rows(agent.algorithm, agent.state, rows, indices, segment_length))
    agent.check_divergence()


@functools.partial(jax.jit, static_argnums=0, donate_argnums=1)
def _learn_rows(algorithm: NeuralAlgorithm, agent: Any, rows: Array, indices: Array, step_count: int) -> Any:
    def learn_row(index: Array, agent: Any) -> Any:
        return algorithm.learn(agent, unpack_transitions(rows[indices[index]][None], algorithm.dimensions.state_size))

    return jax.lax.fori_loop(0, step_count, learn_row, agent)
