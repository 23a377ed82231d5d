"""Resolution of `pretraining.dataset` for a world, and checks of what an agent needs from it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gymnasium import spaces

from dynaplan.core.errors import InputError
from dynaplan.experiments.execution.user_agents.settings import UserAgentSettings
from dynaplan.settings.base import normalize_key
from dynaplan.settings.pretraining import PretrainingSettings
from dynaplan.settings.run import RunSettings
from dynaplan.worlds.datasets import goal_labels
from dynaplan.worlds.datasets.dataset import Dataset
from dynaplan.worlds.datasets.encoding import STEP_REWARD
from dynaplan.worlds.datasets.loading import load_dataset
from dynaplan.worlds.world import World


def get_dataset_source(table: Mapping[str, Any]) -> Any:
    """Return the value of `dataset` in the `[pretraining]` `table`, or None if it is absent or empty text."""
    source = next((value for key, value in table.items() if normalize_key(key) == "dataset"), None)
    return None if isinstance(source, str) and not source.strip() else source


def select_applicable_settings(table: Mapping[str, Any], world: World) -> Mapping[str, Any]:
    """Return the `[pretraining]` `table` without the settings of networks if `world` is tabular."""
    if not world.is_tabular:
        return table
    has_dataset = get_dataset_source(table) is not None
    return {key: value for key, value in table.items() if has_dataset and normalize_key(key) in ("dataset", "steps")}


def load_world_dataset(source: Any, world: World, base_directory: Path | None = None) -> Dataset:
    """Return the dataset that `source` names, validated against the spaces of the environment of `world`."""
    actions = world.spaces.actions
    action_space = world.spaces.action_space or spaces.Discrete(len(actions), start=actions.start)
    return load_dataset(source, get_observation_space(world), action_space, world.episode_limit, base_directory)


def get_observation_space(world: World) -> spaces.Space[Any]:
    """Return the space of the environment's observations, before any `world.state` function."""
    observation_space = (
        world.spaces.observations if world.spaces.raw_observations is None else world.spaces.raw_observations
    )
    assert observation_space is not None
    return observation_space


def describe_dataset(dataset: Dataset) -> dict[str, Any]:
    """Return the table that a manifest stores under the digest of `dataset`."""
    return {
        "name": dataset.name,
        "path": dataset.path,
        "transitions": len(dataset),
        "episodes": dataset.episode_count,
        "has_rewards": dataset.rewards is not None,
    }


def apply_dataset(settings: PretrainingSettings, dataset: Dataset, is_limited: bool) -> PretrainingSettings:
    """Return `settings` with `dataset`, cut to its first `settings.steps` transitions if `is_limited`."""
    if is_limited and not 0 < settings.steps <= len(dataset):
        raise InputError(
            f"pretraining.steps is {settings.steps:,}, and {dataset.name} has {len(dataset):,} transitions. "
            "Remove steps to use them all, or give a smaller positive number to use the first ones."
        )
    if is_limited and settings.steps < len(dataset):
        dataset = dataset.select(slice(settings.steps))
    return settings.model_copy(update={"dataset": dataset, "steps": len(dataset)})


def fit_world_to_dataset(world: World, dataset: Dataset | None) -> World:
    """Return `world` with the finite action set of `dataset`, if its actions are continuous."""
    return world if dataset is None else world.fit_actions(dataset.get_sample().actions)


def check_dataset_rewards(run: RunSettings, world: World, key_path: str) -> None:
    """Raise an InputError if the agent of `run` would have to learn from rewards that its dataset lacks."""
    dataset = run.dataset
    if dataset is None or dataset.rewards is not None or not run.agent.needs_rewards or _has_known_rewards(world):
        return
    raise InputError(
        f"{dataset.name} has no column 'rewards', which {key_path} learns from. Add it. Rewards may be absent only "
        "for goal-space, or if the environment announces goals."
    )


def list_dataset_notes(run: RunSettings, world: World) -> list[str]:
    """Return the sentences that tell how the dataset of `run` was interpreted, where it left that open."""
    if (dataset := run.dataset) is None:
        return []
    notes = [f"{dataset.name}: {note}" for note in dataset.notes]
    if dataset.rewards is None and not _has_known_rewards(world):
        notes.append(f"{dataset.name} has no rewards, so goal-space takes each of its steps to pay {STEP_REWARD:g}.")
    if world.goals is None:
        return notes
    has_goals = goal_labels.has_logged_goals(dataset)
    if dataset.rewards is None and not has_goals and dataset.terminated.any():
        meaning = "arrivals at a goal" if world.goals.ends_at_goal else "failures"
        notes.append(f"{dataset.name} has neither rewards nor goals, so its terminations were taken as {meaning}.")
    if run.agent.needs_rewards and (dataset.rewards is None or not has_goals) and _has_goal_input(run, world):
        goal = "the logged goal" if has_goals else "the last position of its episode"
        notes.append(
            f"{dataset.name} has no {'rewards' if has_goals else 'goals'}. For agents that neither plan for goals nor "
            f"relabel them, a step's goal is {goal}, and it pays {world.goals.success_reward:g} there and "
            f"{world.goals.step_reward:g} elsewhere."
        )
    return notes


def describe_dataset_method(dataset: Dataset) -> str:
    return (
        f"Agents first learn from {dataset.name}: {len(dataset):,} transitions in {dataset.episode_count:,} episodes."
    )


def _has_goal_input(run: RunSettings, world: World) -> bool:
    return isinstance(run.agent, UserAgentSettings) or not run.agent.can_plan_for_goals(world.is_tabular)


def _has_known_rewards(world: World) -> bool:
    """Return whether the rewards of logged steps follow from the goals, or are known to be `STEP_REWARD`."""
    if world.goals is not None:
        return True
    return world.task_space is not None and bool((world.known_rewards == STEP_REWARD).all())
