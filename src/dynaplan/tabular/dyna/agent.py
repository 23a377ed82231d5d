"""The `Agent` interface of tabular Dyna."""

import json
import math
from typing import Any

from dynaplan.core import saving
from dynaplan.core.agent import OptionPrediction
from dynaplan.core.arrays import Array, Arrays, FloatArray
from dynaplan.dynamic_programming.exact_planning import compute_exact_planning_arrays
from dynaplan.tabular.adapter.announcements import set_model_goal
from dynaplan.tabular.adapter.calls import EntryPoints
from dynaplan.tabular.adapter.compiled_agent import CompiledAgent, encode_option_names
from dynaplan.tabular.dyna.inspection import DynaInspector
from dynaplan.tabular.dyna.options.updater import OptionUpdater
from dynaplan.tabular.dyna.planning.frozen import plan_and_act
from dynaplan.tabular.dyna.planning.replanning import plan_for_new_goal
from dynaplan.tabular.dyna.planning.sweeping import enqueue_initial_errors
from dynaplan.tabular.dyna.state import PRIORITIZED, TabularDynaState
from dynaplan.tabular.dyna.tables import DynaTables


class TabularDynaAgent(CompiledAgent):
    """Q-learning, Dyna, Dyno or Dyna+options, depending on the hyperparameters. `make_dyna_agent` builds it."""

    def __init__(self, tables: DynaTables, entry_points: EntryPoints, option_updater: OptionUpdater) -> None:
        self.tables, self.option_updater, self.inspector = tables, option_updater, DynaInspector(tables)
        super().__init__(tables, entry_points, option_updater.source, option_updater.add_new_states)

    @property
    def dyna_state(self) -> TabularDynaState:
        return self.tables.dyna_state

    @property
    def option_names(self) -> list[str]:  # type: ignore[override]
        return self.option_updater.option_set.names

    @property
    def next_refit(self) -> float:  # type: ignore[override]
        return float(self.option_updater.progress["next_refit"])

    @property
    def refits_online(self) -> bool:
        return self.option_updater.learns_online

    @property
    def learned_steps(self) -> int:
        return self.option_updater.learned_steps

    @property
    def uses_planning(self) -> bool:
        params = self.dyna_state.hyperparameters
        return params.plans_with_actions or params.plans_with_options

    def _set_goal(self, state: int, reward: float | None) -> None:
        dyna_state, world = self.dyna_state, self.option_updater.source.world
        old_goal = int(dyna_state.model.status["goal"])
        if set_model_goal(dyna_state.model, world, state, reward):
            plan_for_new_goal(dyna_state, old_goal, world.episode_limit, self.is_frozen)

    def act_frozen(self, observation: Any, mask: Array | None = None) -> int:
        state = self.observation_adapter.resolve_state(observation, mask)
        return self.actions[plan_and_act(self.tables.get_frozen_box(), state)]

    def refit_options(self) -> None:
        self.option_updater.refit_options()
        has_initial_values = self.dyna_state.status["step_count"] == 0
        if has_initial_values and self.dyna_state.hyperparameters.search_control == PRIORITIZED:
            enqueue_initial_errors(self.dyna_state)

    def _get_learned_values(self, state: int) -> FloatArray:
        return self.inspector.get_values(state, len(self.option_names))

    def _get_learned_greedy(self, state: int) -> tuple[int, int]:
        return self.inspector.select_greedy_action(state)

    def _get_option_actions(self, state: int) -> dict[int, int]:
        slots = self.dyna_state.options.slots[state, : self.dyna_state.values.shape[1] - len(self.actions)]
        return dict(slots[slots["can_start"]][["option", "action"]].tolist())

    def compute_greedy_actions(self, states: int, actions: int) -> FloatArray:
        return self.inspector.count_greedy_actions()

    def option_model(self, observation: Any, option: int) -> OptionPrediction | None:
        prediction = self.inspector.predict_option(self.observation_adapter.resolve_state(observation), option)
        if prediction is None:
            return None
        end_weights = {self.state_indexer.observations[state]: weight for state, weight in prediction.ends.items()}
        return prediction._replace(ends=end_weights)

    def check_divergence(self) -> None:
        if not self.dyna_state.values.max() < math.inf:
            raise FloatingPointError(f"values are no longer finite; their maximum is {self.dyna_state.values.max()}")

    def get_counters(self) -> dict[str, int]:
        return {
            "backups": int(self.dyna_state.status["backup_count"]),
            "fitting_backups": int(self.option_updater.progress["fitting_backups"]),
            "option_uses": int(self.dyna_state.status["option_uses"]),
        }

    def get_plot_data(self) -> Arrays:
        # The diagnostics load SciPy, which most runs never need.
        from dynaplan.tabular.dyna.options.diagnostics import diagnose_options

        source, dyna_state = self.option_updater.source, self.dyna_state
        exact_planning = compute_exact_planning_arrays(source.world, source.settings.source, dyna_state.options.slots)
        diagnostics = diagnose_options(source.world, dyna_state)
        return self.inspector.get_plot_data() | exact_planning | diagnostics | encode_option_names(self.option_names)

    def save(self) -> Arrays | None:
        if self.state_indexer.fixed_range is None:  # arbitrary observations cannot be stored as arrays
            return None
        arrays = saving.flatten_arrays((self.tables.state, self.option_updater.progress))
        return arrays | encode_option_names(self.option_names)

    def restore(self, arrays: Arrays) -> None:
        updater = self.option_updater
        self.tables.state, updater.progress = saving.unflatten_arrays((self.tables.state, updater.progress), arrays)
        names = json.loads(arrays["option_names"].tobytes())
        # Given options keep their empty models here, so that the fit after the random phase starts from zero.
        if updater.learns_online or updater.source.needs_experience:
            updater.option_set = updater.option_set._replace(names=names, slots=self.dyna_state.options.slots)
