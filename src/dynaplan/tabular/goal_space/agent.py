"""The Python interface of the tabular goal-space agent."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from dynaplan.core import saving
from dynaplan.core.agent import OptionPrediction
from dynaplan.core.arrays import Array, Arrays, FloatArray
from dynaplan.settings.run import RunSettings
from dynaplan.tabular.adapter.announcements import set_model_goal
from dynaplan.tabular.adapter.calls import EntryPoints
from dynaplan.tabular.adapter.compiled_agent import CompiledAgent, encode_option_names
from dynaplan.tabular.goal_space import inspection
from dynaplan.tabular.goal_space.algorithm import updates
from dynaplan.tabular.goal_space.option_fitting import LandmarkOptionFitter
from dynaplan.tabular.goal_space.settings import TabularGoalSpaceSettings
from dynaplan.tabular.goal_space.tables import GoalSpaceTables
from dynaplan.tabular.models.primitive_model import NONE
from dynaplan.tabular.options.sources import OptionSource
from dynaplan.worlds.world import World


class TabularGoalSpaceAgent(CompiledAgent):
    def __init__(self, world: World, run: RunSettings, seed: int) -> None:
        assert isinstance(run.agent, TabularGoalSpaceSettings)
        self.source = source = OptionSource(world, run)
        self.tables = tables = GoalSpaceTables(world, run.agent, seed)
        self.fitter = LandmarkOptionFitter(tables, source, seed)

        # A bound method would form a reference cycle, and keep the tables alive until a garbage collection.
        def add_new_states() -> None:
            tables.reserve_states(len(source.state_indexer.observations))

        super().__init__(tables, EntryPoints(updates.handle_request, updates.run_segment), source, add_new_states)

    @property
    def option_names(self) -> list[str]:  # type: ignore[override]
        subgoals = inspection.get_subgoal_states(self.tables.state).tolist()
        return [f"to {self.source.format_state(state)}" for state in subgoals]

    @property
    def next_refit(self) -> float:  # type: ignore[override]
        return float(self.fitter.progress["next_refit"])

    @property
    def learned_steps(self) -> int:
        return int(self.tables.state.shared.status["steps"])

    @property
    def refits_online(self) -> bool:
        return True

    def _set_goal(self, state: int, reward: float | None) -> None:
        agent = self.tables.state
        if set_model_goal(agent.shared.model, self.source.world, state, reward):
            updates.handle_goal_announcement(agent.shared, agent.sweep, agent.goals, agent.navigation)

    def act_frozen(self, observation: Any, mask: Array | None = None) -> Any:
        if self.tables.model.status["goal"] == NONE:
            return super().act_frozen(observation, mask)
        state = self.observation_adapter.resolve_state(observation, mask)
        return self.actions[updates.plan_and_act(self.caller.get_box(), state)]

    def end_frozen_episode(self) -> None:
        self.tables.state.shared.status["previous_state"] = NONE

    def refit_options(self) -> None:
        self.fitter.refit_options()

    def _get_learned_values(self, state: int) -> FloatArray:
        action_values = inspection.get_action_values(self.tables.state, slice(state, state + 1))[0]
        return np.concatenate([action_values, inspection.compute_option_values(self.tables.state, state)])

    def _get_learned_greedy(self, state: int) -> tuple[int, int]:
        """Return the greedy action, and the highest-valued option that starts with it, or NONE."""
        agent = self.tables.state
        action = int(inspection.compute_greedy_weights(agent, slice(state, state + 1))[0].argmax())
        models = inspection.get_available_options(agent, state)
        consistent_options = models["node"][models["action"] == action]
        option = (
            consistent_options[inspection.compute_option_values(agent, state)[consistent_options].argmax()]
            if len(consistent_options)
            else NONE
        )
        return action, int(option)

    def _get_option_actions(self, state: int) -> dict[int, int]:
        return dict(inspection.get_available_options(self.tables.state, state)[["node", "action"]].tolist())

    def compute_greedy_actions(self, states: int, actions: int) -> FloatArray:
        return inspection.compute_greedy_weights(self.tables.state, slice(None))

    def option_model(self, observation: Any, option: int) -> OptionPrediction | None:
        state = self.observation_adapter.resolve_state(observation)
        for model in inspection.get_available_options(self.tables.state, state):
            if model["node"] == option:
                end_observation = self.state_indexer.observations[
                    inspection.get_subgoal_states(self.tables.state)[option]
                ]
                discount = float(model["discount"])
                return OptionPrediction(float(model["reward"]), discount, {end_observation: discount})
        return None

    def check_divergence(self) -> None:
        max_value = self.tables.state.shared.state_values.max()
        if not max_value < math.inf:
            raise FloatingPointError(f"values are no longer finite: the maximum state value is {max_value}")

    def get_counters(self) -> dict[str, int]:
        return {
            "backups": int(self.tables.state.shared.status["look_aheads"]),
            "fitting_backups": int(self.fitter.progress["fitting_backups"]),
            "option_uses": int(self.tables.state.shared.status["option_uses"]),
        }

    def get_plot_data(self) -> Arrays:
        names = self.option_names[: inspection.MAX_PLOTTED_OPTION_COUNT]
        return inspection.collect_plot_data(self.tables.state) | encode_option_names(names)

    def save(self) -> Arrays | None:
        if self.state_indexer.fixed_range is None:  # arbitrary observations cannot be stored as arrays
            return None
        return saving.flatten_arrays((self.tables.state, self.fitter.progress))

    def restore(self, arrays: Arrays) -> None:
        self.tables.state, self.fitter.progress = saving.unflatten_arrays(
            (self.tables.state, self.fitter.progress), arrays
        )


def make_goal_space_agent(
    world: World, run: RunSettings, seed: int, models: Mapping[str, Arrays], batched: bool = False
) -> TabularGoalSpaceAgent:
    return TabularGoalSpaceAgent(world, run, seed)
