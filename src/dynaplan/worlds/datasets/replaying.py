"""Presentation of a dataset to an agent one transition at a time, as a random phase would be."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from dynaplan.core.agent import Agent
from dynaplan.core.transition import Transition
from dynaplan.settings.run import RunSettings
from dynaplan.worlds.datasets import encoding, goal_labels
from dynaplan.worlds.datasets.dataset import Dataset, iterate_values, map_arrays
from dynaplan.worlds.world import World


def replay_dataset(agent: Agent, world: World, run: RunSettings, environment_world: World) -> None:
    """Pass each transition of the dataset of `run` to `agent.learn`, unless the agent reads the dataset itself.

    `agent` was built for `world`, which is an agent world of `environment_world`. If only the latter has goals, the
    agent takes the environment's own observations, and each goal is announced to it.
    """
    dataset = run.dataset
    if dataset is None or run.agent.reads_dataset:
        return
    is_announced = world.goals is None and environment_world.goals is not None
    label_world = environment_world.make_agent_world(has_goal_input=True) if is_announced else world
    decisions = encoding.make_decisions(dataset, world, label_world)
    observations = map_arrays(lambda array: array[decisions.first_steps], dataset.observations)
    next_observations = map_arrays(lambda array: array[decisions.last_steps], dataset.next_observations)
    announce_goal: Callable[[Any], None] | None = agent.announce if is_announced else None
    encode_observation: Callable[[Any], Any] | None = None
    if world.goals is not None and world.is_tabular:
        translator = world.make_translator()  # type: ignore[attr-defined]
        encode_observation = translator.encode_observation
        announce_goal = translator.announce_goal if world.has_goal_input else None
    elif world.goals is not None:
        observations, next_observations = (
            encoding.encode_vectors(batch, slice(None), decisions.goals, world)
            for batch in (observations, next_observations)
        )
    actions = decisions.actions
    if world.action_set:
        actions = world.action_set.find_indices(actions)
    discounts = np.where(decisions.terminated, 0.0, world.gamma)
    columns = observations, actions, decisions.rewards, discounts, next_observations, decisions.last | (discounts == 0)
    if announce_goal or encode_observation or not agent.learn_batch(Transition(*columns, random=True)):
        new_goals = dict(_iterate_new_goals(dataset, decisions, environment_world)) if announce_goal else {}
        for index, (state, action, reward, discount, next_state, is_last) in enumerate(iterate_values(columns)):
            if announce_goal and index in new_goals:
                announce_goal(new_goals[index])
            if encode_observation:
                state, next_state = encode_observation(state), encode_observation(next_state)
            agent.learn(Transition(state, action, reward, discount, next_state, is_last, True))
    if not (run.budget.random_steps or run.budget.random_episodes):  # otherwise the end of that phase does it
        agent.refit_options()


def _iterate_new_goals(dataset: Dataset, decisions: encoding.DecisionBatch, world: World) -> Iterator[tuple[int, Any]]:
    """Yield each goal in the environment's own form, with the index of the first decision that it applies to."""
    goals_by_step = goal_labels.list_announcements(dataset, world)
    decision_indices = np.searchsorted(np.arange(len(dataset))[decisions.first_steps], list(goals_by_step))
    return zip(decision_indices.tolist(), goals_by_step.values(), strict=True)
