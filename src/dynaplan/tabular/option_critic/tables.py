"""The holder of option-critic's compiled state."""

import math

import numpy as np

from dynaplan.core.arrays import BoolArray, IntArray
from dynaplan.tabular.adapter.tables import INITIAL_OUTCOME_CAPACITY, AgentTables
from dynaplan.tabular.models.primitive_model import TabularModel, make_model
from dynaplan.tabular.option_critic.state import TabularOptionCriticState, make_state_rows


class OptionCriticTables(AgentTables):
    """Holds `state`. The agent is model-free, so `model` stays empty and is not a part of `state`."""

    state: TabularOptionCriticState

    def __init__(self, state: TabularOptionCriticState) -> None:
        self.state = state
        self._model = make_model(0, state.actions.shape[2], INITIAL_OUTCOME_CAPACITY, may_average=False)

    @property
    def model(self) -> TabularModel:
        return self._model

    def _replace_model(self, model: TabularModel) -> None:
        self._model = model

    def reserve_states(self, state_count: int) -> None:
        """Double the tables until they have at least `state_count` rows."""
        while len((state := self.state).actions) < state_count:
            new_rows = make_state_rows(state.actions.shape, state.hyperparameters.initial_value)
            old_rows = state.actions, state.options, state.visit_counts
            actions, options, visit_counts = map(np.concatenate, zip(old_rows, new_rows, strict=True))
            self.state = state._replace(actions=actions, options=options, visit_counts=visit_counts)

    def get_allowed_actions(self, rows: int | slice) -> BoolArray:
        return np.asarray(self.state.actions["logit"][rows, 0] > -math.inf)

    def set_allowed_actions(self, states: IntArray, is_allowed: BoolArray) -> None:
        """Set the logits of masked actions in `states` to −inf. An action that is unmasked again gets the logit 0."""
        rows = self.state.actions[states]
        logits = np.where(is_allowed[:, None], np.where(rows["logit"] > -math.inf, rows["logit"], 0), -math.inf)
        rows["logit"] = logits - logits.max(axis=2, keepdims=True)
        weights = np.exp(rows["logit"])
        rows["probability"] = weights / weights.sum(axis=2, keepdims=True)
        self.state.actions[states] = rows
        self.state.options["value"][states] = (rows["probability"] * rows["value"]).sum(axis=2)
