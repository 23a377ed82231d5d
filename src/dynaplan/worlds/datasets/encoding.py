"""Conversion of a `Dataset` to the states, action indices and rewards that the agents of a world learn from."""

from typing import Any, NamedTuple

import numpy as np

from dynaplan.core.arrays import Array, BoolArray, Float32Array, FloatArray, IntArray
from dynaplan.worlds.datasets import goal_labels
from dynaplan.worlds.datasets.dataset import Dataset
from dynaplan.worlds.world import World

STEP_REWARD = -1.0
"""The reward of each step for an agent that plans shortest paths from a dataset without rewards."""


class DecisionBatch(NamedTuple):
    """The steps of a dataset as an agent sees them. A decision is `world.action_repeat` steps, or fewer at an end."""

    first_steps: IntArray | slice
    """With `last_steps`, the indices in the dataset of each decision's first and last transition."""
    last_steps: IntArray | slice
    actions: Array
    """The logged actions, or for several steps their mean or most frequent one."""
    rewards: FloatArray
    terminated: BoolArray
    last: BoolArray
    goals: Float32Array | None
    """Shape (decisions, goal size), if the agent has the goal in its input."""


def make_decisions(dataset: Dataset, world: World, label_world: World | None = None) -> DecisionBatch:
    """Return the decisions of `dataset` in the agent world `world`, with the rewards of any `label_world`."""
    label_world = label_world or world
    if label_world.goals is not None and (label_world.has_goal_input or not world.settings.tasks):
        labels = goal_labels.label_steps(dataset, label_world)
    else:
        rewards = np.full(len(dataset), STEP_REWARD) if dataset.rewards is None else dataset.rewards.astype(float)
        labels = goal_labels.StepLabels(rewards, dataset.terminated, None, np.ones(len(dataset), bool))
    if world.is_tabular:  # so that a logged -0.1 equals the environment's, and is not taken for a change
        distinct_rewards, reward_indices = np.unique(labels.rewards.astype(np.float32), return_inverse=True)
        labels = labels._replace(rewards=distinct_rewards.astype(str).astype(float)[reward_indices])
    if world.action_repeat == 1 and labels.is_valid.all():
        steps = slice(None)
        return DecisionBatch(
            steps, steps, dataset.actions, labels.rewards, labels.terminated, dataset.last, labels.goals
        )
    is_last = dataset.last | np.append(~labels.is_valid[1:], True)
    indices = np.arange(len(dataset))
    episode_starts = np.maximum.accumulate(np.where(np.append(True, (is_last | labels.terminated)[:-1]), indices, 0))
    first_steps = np.flatnonzero((indices - episode_starts) % world.action_repeat == 0)
    last_steps = np.append(first_steps[1:], len(dataset)) - 1
    is_valid = labels.is_valid[first_steps]
    actions = _merge_actions(dataset.actions, first_steps, world)[is_valid]
    rewards = np.add.reduceat(labels.rewards, first_steps)[is_valid]
    first_steps, last_steps = first_steps[is_valid], last_steps[is_valid]
    goals = None if labels.goals is None else labels.goals[first_steps]
    return DecisionBatch(
        first_steps, last_steps, actions, rewards, labels.terminated[last_steps], is_last[last_steps], goals
    )


def find_action_indices(actions: Array, world: World) -> IntArray:
    """Return the zero-based index of each of the logged `actions`, or of the nearest one in the action set."""
    return world.action_set.find_indices(actions) if world.action_set else actions - world.spaces.actions.start


def encode_vectors(observations: Any, steps: IntArray | slice, goals: Float32Array | None, world: World) -> Array:
    """Return the vector states of `observations` at `steps` in the agent world `world`, with any `goals` appended."""
    states = np.asarray(world.encode_observations(observations))[steps]
    return states if goals is None else np.concatenate([states, goals], axis=1)


def compute_positions(dataset: Dataset, world: World) -> Float32Array:
    """Return the position of each observation for plotting, with no columns if positions are not coordinates."""
    if world.goals is not None and world.goals.size > 1:
        return goal_labels.compute_goal_positions(dataset.observations, world)
    if not world.is_tabular:
        states = np.asarray(world.encode_observations(dataset.observations), np.float32)
        return states[:, world.settings.position or slice(None)]
    if shape := world.grid_shape:
        rows, columns = np.divmod(dataset.observations - getattr(world.spaces.state_range, "start", 0), shape[1])
        return np.column_stack([columns, shape[0] - 1 - rows]).astype(np.float32)
    return np.zeros((len(dataset), 0), np.float32)


def _merge_actions(actions: Array, first_steps: IntArray, world: World) -> Array:
    if world.action_repeat == 1:
        return actions
    if world.action_set:
        step_counts = np.diff(first_steps, append=len(actions)).reshape(-1, *[1] * (actions.ndim - 1))
        return np.asarray(np.add.reduceat(actions, first_steps) / step_counts, actions.dtype)
    choices = np.array(world.spaces.actions)
    return choices[np.add.reduceat(actions[:, None] == choices, first_steps, dtype=np.int32).argmax(axis=1)]
