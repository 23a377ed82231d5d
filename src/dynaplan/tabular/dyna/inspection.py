"""Read-only queries of a Dyna agent's tables, for users, evaluation and figures."""

import math

import numpy as np

from dynaplan.core.agent import OptionPrediction
from dynaplan.core.arrays import Arrays, FloatArray
from dynaplan.tabular.adapter.compiled_agent import TIE_TOLERANCE
from dynaplan.tabular.dyna.options.models import JOINT
from dynaplan.tabular.dyna.tables import DynaTables
from dynaplan.tabular.models.primitive_model import NONE
from dynaplan.tabular.options.slots import is_subgoal


class DynaInspector:
    """Answers queries from `tables`. All states and actions are zero-based table indices."""

    def __init__(self, tables: DynaTables) -> None:
        self.tables = tables
        self.action_count = tables.dyna_state.model.pairs.shape[1]

    def get_values(self, state: int, option_count: int) -> FloatArray:
        """Return the values in `state`, of shape (actions + `option_count`,), with options in index order."""
        action_values, slot_values = np.split(self.tables.dyna_state.values[state], [self.action_count])
        slots = self.tables.dyna_state.options.slots[state, : len(slot_values)]
        option_values = np.full(option_count, -math.inf)
        option_values[slots["option"][slots["can_start"]]] = slot_values[slots["can_start"]]
        return np.concatenate([action_values, option_values])

    def select_greedy_action(self, state: int) -> tuple[int, int]:
        """Return the greedy action in `state`, and its option or NONE. An option wins a tie with an action."""
        values = self.tables.dyna_state.values[state]
        choice = int(np.flatnonzero(values >= values.max() - TIE_TOLERANCE * abs(values.max()))[-1])
        if choice < self.action_count:
            return choice, NONE
        slot = self.tables.dyna_state.options.slots[state, choice - self.action_count]
        return int(slot["action"]), int(slot["option"])

    def count_greedy_actions(self) -> FloatArray:
        """Return an array of shape (states, actions): the number of greedy choices that start with each action."""
        values = self.tables.dyna_state.values
        is_greedy = values == values.max(axis=1, keepdims=True)
        counts: FloatArray = is_greedy[:, : self.action_count].astype(float)
        states, columns = np.nonzero(is_greedy[:, self.action_count :])
        np.add.at(counts, (states, self.tables.dyna_state.options.slots["action"][states, columns]), 1)
        return counts

    def predict_option(self, state: int, option: int) -> OptionPrediction | None:
        """Return the model of `option` in `state`, with `ends` keyed by state index.

        Returns None if the option cannot start in `state`, or has no model there.
        """
        dyna_state = self.tables.dyna_state
        for slot, end_states in zip(dyna_state.options.slots[state], dyna_state.options.end_states[state], strict=True):
            is_allowed = dyna_state.values[state, slot["action"]] > -math.inf
            if slot["option"] == option and slot["can_start"] and slot["is_modelled"] and is_allowed:
                end_states = end_states[: slot["end_count"]]
                weights = end_states["weight"]
                if dyna_state.options.form != JOINT:
                    weights = slot["discount"] * weights / weights.sum()
                weight_by_state = dict(zip(end_states["state"].tolist(), weights.tolist(), strict=True))
                return OptionPrediction(float(slot["reward"]), float(slot["discount"]), weight_by_state)
        return None

    def get_plot_data(self) -> Arrays:
        """Return the arrays for the report's figures."""
        dyna_state = self.tables.dyna_state
        states, columns = np.nonzero(dyna_state.options.slots["option"] != NONE)
        slots = dyna_state.options.slots[states, columns]
        has_action = slots["can_start"] & ((slots["distance"] > 0) | (slots["stop"] < 1))  # False on a goal
        actions = np.where(has_action, slots["action"], NONE)
        return {
            "values": dyna_state.values.max(axis=1),
            "greedy": self.count_greedy_actions().argmax(axis=1),
            "visits": dyna_state.state_counts["visit_count"],
            "option_policies": np.column_stack([slots["option"], states, actions]).astype(np.int32),
            "subgoals": np.column_stack([slots["option"], states])[is_subgoal(slots)],
        }
