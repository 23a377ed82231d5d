"""The `Agent` interface of tabular option-critic, and its construction."""

import math
from collections.abc import Mapping

import numpy as np

from dynaplan.core import saving
from dynaplan.core.arrays import Arrays, FloatArray, IntArray, RecordArray
from dynaplan.settings.run import RunSettings
from dynaplan.tabular.adapter.calls import EntryPoints
from dynaplan.tabular.adapter.compiled_agent import CompiledAgent
from dynaplan.tabular.adapter.tables import INITIAL_STATE_CAPACITY
from dynaplan.tabular.models.primitive_model import NONE
from dynaplan.tabular.option_critic import updates
from dynaplan.tabular.option_critic.settings import TabularOptionCriticSettings
from dynaplan.tabular.option_critic.state import make_option_critic_state
from dynaplan.tabular.option_critic.tables import OptionCriticTables
from dynaplan.tabular.options.sources import OptionSource
from dynaplan.worlds.world import World


class TabularOptionCriticAgent(CompiledAgent):
    """Its greedy policy takes the most probable action of the option with the highest value in each state."""

    def __init__(self, tables: OptionCriticTables, source: OptionSource, option_names: list[str]) -> None:
        self.tables, self.option_names = tables, option_names
        super().__init__(tables, EntryPoints(updates.handle_request, updates.run_segment), source, self._add_new_states)

    @property
    def refits_online(self) -> bool:
        return False

    @property
    def learned_steps(self) -> int:
        return int(self.tables.state.status["step_count"])

    @property
    def uses_planning(self) -> bool:
        return False

    def _add_new_states(self) -> None:
        self.tables.reserve_states(len(self.state_indexer.observations))

    def _set_goal(self, state: int, reward: float | None) -> None:
        """Do nothing: the agent has no model in which to set a goal."""

    def _get_learned_values(self, state: int) -> FloatArray:
        """Return each action's Q_U under the best option, then each option's Q_Ω."""
        entries = self._get_best_option_rows(np.array([state]))[0]
        action_values = np.where(entries["logit"] > -math.inf, entries["value"], -math.inf)
        return np.concatenate([action_values, self.tables.state.options["value"][state, : len(self.option_names)]])

    def _get_learned_greedy(self, state: int) -> tuple[int, int]:
        option = int(self.tables.state.options["value"][state].argmax())
        return int(self.tables.state.actions["logit"][state, option].argmax()), option if self.option_names else NONE

    def _get_option_actions(self, state: int) -> dict[int, int]:
        return dict(enumerate(self.tables.state.actions["logit"][state, : len(self.option_names)].argmax(axis=1)))

    def _get_best_option_rows(self, states: IntArray) -> RecordArray:
        """Return the rows of `actions` for the option with the highest value in each of `states`."""
        return self.tables.state.actions[states, self.tables.state.options["value"][states].argmax(axis=1)]

    def compute_greedy_actions(self, state_count: int, action_count: int) -> FloatArray:
        return np.asarray(self._get_best_option_rows(np.arange(state_count))["logit"] == 0, float)

    def check_divergence(self) -> None:
        if not np.isfinite(self.tables.state.options["value"]).all():
            raise FloatingPointError("option values are no longer finite; check that the rewards are finite")

    def get_counters(self) -> dict[str, int]:
        if self.is_frozen:  # the greedy policy chooses an option at every step, and does not count them
            return {}
        status = self.tables.state.status
        return {name: int(status[name]) * bool(self.option_names) for name in ("option_uses", "option_starts")}

    def get_plot_data(self) -> Arrays:
        actions, options = self.tables.state.actions, self.tables.state.options
        arrays = {
            "values": options["value"].max(axis=1),
            "greedy": self._get_best_option_rows(np.arange(len(options)))["logit"].argmax(axis=1),
            "visits": self.tables.state.visit_counts,
        }
        option_arrays = {
            "actions": actions["logit"].argmax(axis=2).T,
            "terminations": options["termination"].T,
            "visits": options["visit_count"].T,
        }
        return arrays | (saving.add_prefix("learned_options/", option_arrays) if self.option_names else {})

    def save(self) -> Arrays | None:
        if self.state_indexer.fixed_range is None:  # arbitrary observations cannot be stored as arrays
            return None
        return saving.flatten_arrays(self.tables.state)

    def restore(self, arrays: Arrays) -> None:
        self.tables.state = saving.unflatten_arrays(self.tables.state, arrays)


def make_option_critic_agent(
    world: World, run: RunSettings, seed: int, models: Mapping[str, Arrays], batched: bool = False
) -> TabularOptionCriticAgent:
    """Return an untrained agent. `models` and `batched` belong to the factory interface, and are unused."""
    settings, spaces = run.agent, world.spaces
    assert isinstance(settings, TabularOptionCriticSettings)
    state_count = len(spaces.state_range) if spaces.state_range else INITIAL_STATE_CAPACITY
    tables = OptionCriticTables(make_option_critic_state(settings, state_count, len(spaces.actions), seed))
    return TabularOptionCriticAgent(tables, OptionSource(world, run), settings.option_names)
