"""The goals, rewards and terminations of logged steps in a world whose environment announces goals."""

from typing import Any, NamedTuple

import numpy as np

from dynaplan.core.arrays import BoolArray, Float32Array, FloatArray, IntArray
from dynaplan.worlds.adapters.translation import MAX_HORIZON
from dynaplan.worlds.datasets.dataset import ArrayTree, Dataset, iterate_values, list_arrays, map_arrays
from dynaplan.worlds.goals.space import GoalSpace


class StepLabels(NamedTuple):
    """One element for each transition of a dataset."""

    rewards: FloatArray
    terminated: BoolArray
    goals: Float32Array | None
    is_valid: BoolArray
    """False for a step that no longer terminates, and whose next observation was not recorded."""


def has_logged_goals(dataset: Dataset) -> bool:
    return _get_raw_goals(dataset) is not None


def label_steps(dataset: Dataset, world: Any) -> StepLabels:
    """Return the labels of `dataset` for the agent world `world`, under the rules of its `StepTranslator`.

    Without the goal in the input, rewards are costs, and only failures terminate. With it, logged goals and rewards
    are kept. Missing goals are each episode's last position, and rewards then follow from the `GoalSpace`.
    """
    space: GoalSpace = world.goals
    outer_world = getattr(world, "outer", world)
    goals = _encode_logged_goals(dataset, outer_world)
    if world.has_goal_input and goals is not None and dataset.rewards is not None:
        return StepLabels(dataset.rewards.astype(float), dataset.terminated, goals, np.ones(len(dataset), bool))
    is_failure = _find_failures(dataset, goals, outer_world)
    is_valid = ~(dataset.terminated & ~is_failure & _find_unchanged_observations(dataset))
    rewards = np.full(len(dataset), space.step_reward)
    if dataset.rewards is not None:
        is_goal_independent = is_failure | space.has_step_costs
        rewards = np.where(is_goal_independent, np.minimum(dataset.rewards, space.step_reward), rewards)
    if not world.has_goal_input:
        translator = world.make_translator()
        distinct_rewards, reward_indices = np.unique(rewards, return_inverse=True)
        rewards = np.array([translator.convert_reward(reward) for reward in distinct_rewards])[reward_indices]
        rewards[is_failure] = [translator.convert_termination(reward, False)[0] for reward in rewards[is_failure]]
        return StepLabels(rewards, is_failure, None, is_valid)

    next_positions = compute_goal_positions(dataset.next_observations, outer_world)
    goals = next_positions[dataset.get_episode_end_indices()] if goals is None else goals
    is_success = space.is_achieved(next_positions, goals) & ~is_failure
    if dataset.rewards is None:  # failing must not be a way to avoid the costs of further steps
        rewards[is_failure] = min(0, space.step_reward) / max(1 - world.gamma, 1 / MAX_HORIZON)
    rewards[is_success] = space.success_reward
    return StepLabels(rewards, is_failure | (is_success & space.ends_at_goal), goals, is_valid)


def compute_goal_positions(observations: ArrayTree, world: Any) -> Float32Array:
    """Return the point in the goal space of `world` of each of `observations`, shape (observations, goal size)."""
    encoder = world.make_goal_encoder()
    if world.is_tabular:
        positions = [encoder.get_position(observation) for observation in iterate_values(observations)]
        return np.array(positions, np.float32).reshape(-1, encoder.size)
    return np.asarray(encoder.encode_states(observations), np.float32)[:, : encoder.size]


def list_announcements(dataset: Dataset, world: Any) -> dict[int, Any]:
    """Return the goals of `label_steps` in the environment's own form, by the index of their first transition."""
    if (raw_goals := _get_raw_goals(dataset)) is not None:
        indices = _find_goal_changes(raw_goals)
        return dict(zip(indices.tolist(), iterate_values(raw_goals[indices]), strict=True))
    end_indices = np.flatnonzero(dataset.last)
    last_observations = iterate_values(map_arrays(lambda array: array[end_indices], dataset.next_observations))
    goals = map(world.make_goal_encoder().make_goal, last_observations)
    return dict(zip(np.append(0, end_indices[:-1] + 1).tolist(), goals, strict=True))


def _find_goal_changes(goals: Any) -> IntArray:
    """Return the index of the first row of `goals`, and of each that differs from the row before it."""
    rows = goals.reshape(len(goals), -1)
    return np.flatnonzero(np.append(True, (rows[1:] != rows[:-1]).any(axis=1)))


def _get_raw_goals(dataset: Dataset) -> Any:
    observed_goals = dataset.observations.get("desired_goal") if isinstance(dataset.observations, dict) else None
    return dataset.goals if observed_goals is None else observed_goals


def _encode_logged_goals(dataset: Dataset, world: Any) -> Float32Array | None:
    if (raw_goals := _get_raw_goals(dataset)) is None:
        return None
    change_indices, encoder = _find_goal_changes(raw_goals), world.make_goal_encoder()
    goals = np.array([encoder.encode_goal(goal) for goal in iterate_values(raw_goals[change_indices])])
    return np.repeat(goals, np.diff(change_indices, append=len(dataset)), axis=0)


def _find_failures(dataset: Dataset, goals: Float32Array | None, world: Any) -> BoolArray:
    """Return which steps terminated for another reason than their goal, and so would terminate in every task."""
    space: GoalSpace = world.goals
    indices = np.flatnonzero(dataset.terminated)
    is_success = np.full(len(indices), space.ends_at_goal)
    if dataset.rewards is not None:
        rewards, typical_reward = dataset.rewards[indices], np.median(dataset.rewards)
        if (rewards > typical_reward).any() or typical_reward >= 0:
            is_success = rewards > typical_reward
        else:  # reaching the goal costs as much as any step
            is_success &= rewards >= typical_reward
    if goals is not None and len(indices):
        positions = compute_goal_positions(map_arrays(lambda array: array[indices], dataset.next_observations), world)
        rewards = np.full(len(indices), space.success_reward) if dataset.rewards is None else dataset.rewards[indices]
        is_at_goal = [space.is_goal_termination(*step) for step in zip(positions, goals[indices], rewards, strict=True)]
        is_success = np.where(_find_unchanged_observations(dataset)[indices], is_success, is_at_goal)
    is_failure = np.zeros(len(dataset), bool)
    is_failure[indices] = ~is_success
    return is_failure


def _find_unchanged_observations(dataset: Dataset) -> BoolArray:
    """Return which next observations equal their observation, as they do if a terminal one was not recorded."""
    pairs = zip(list_arrays(dataset.observations), list_arrays(dataset.next_observations), strict=True)
    return np.all([(first == second).reshape(len(dataset), -1).all(axis=1) for first, second in pairs], axis=0)
