"""Fixed policies for the tabular `goal-space` agents that the first design stored in results directories."""

import json
import math
from typing import Any

import numpy as np

from dynaplan.core.agent import OptionPrediction
from dynaplan.core.arrays import Array, Arrays
from dynaplan.experiments.storage.migrations.fixed_policies.base import FixedPolicy
from dynaplan.settings.run import RunSettings
from dynaplan.tabular.adapter.compiled_agent import TIE_TOLERANCE
from dynaplan.tabular.models.primitive_model import NONE
from dynaplan.worlds.state_indexer import StateIndexer
from dynaplan.worlds.world import World


class LegacyTabularGoalSpacePolicy(FixedPolicy):
    """A value table whose columns are the actions, then each state's option slots.

    `experiments.storage.migrations` builds `arrays`.
    """

    def __init__(self, world: World, run: RunSettings, arrays: Arrays) -> None:
        self.gamma, self.actions, self.numbering = world.gamma, world.spaces.actions, StateIndexer(world)
        self.observation_offset = self.numbering.observations[0]
        self.option_names = json.loads(arrays["option_names"].tobytes())
        self._arrays = arrays

    def values(self, observation: Any) -> Array:
        state = self.numbering.get_index(observation)
        action_values, slot_values = np.split(self._arrays["values"][state], [len(self.actions)])
        option_values, is_usable = np.full(len(self.option_names), -math.inf), slot_values > -math.inf
        option_values[self._arrays["slot_options"][state, is_usable]] = slot_values[is_usable]
        return np.concatenate([action_values, option_values])

    def greedy(self, observation: Any, mask: Array | None = None) -> tuple[int, int]:
        """Return the greedy action and its option, or NONE. An option wins a tie with an action."""
        state, action_count = self.numbering.get_index(observation), len(self.actions)
        first_actions = np.concatenate([np.arange(action_count), self._arrays["slot_actions"][state]])
        row = self._arrays["values"][state]
        if mask is not None and np.any(mask):
            # An action that was masked in training has no value, but `mask` may allow no other.
            row = np.where(np.asarray(mask, bool)[first_actions], np.maximum(row, -np.finfo(float).max / 2), -math.inf)
            row[action_count:][self._arrays["values"][state, action_count:] == -math.inf] = -math.inf
        choice = int(np.flatnonzero(row >= row.max() - TIE_TOLERANCE * abs(row.max()))[-1])
        option = NONE if choice < action_count else int(self._arrays["slot_options"][state, choice - action_count])
        return self.actions[first_actions[choice]], option

    def option_model(self, observation: Any, option: int) -> OptionPrediction | None:
        state, arrays = self.numbering.get_index(observation), self._arrays
        is_usable = arrays["values"][state, len(self.actions) :] > -math.inf
        for slot in np.flatnonzero(is_usable & (arrays["slot_options"][state] == option)):
            pairs = zip(arrays["end_states"][state, slot], arrays["end_weights"][state, slot].tolist(), strict=True)
            end_weights = {self.numbering.observations[end_state]: weight for end_state, weight in pairs if weight}
            reward, discount = arrays["slot_rewards"][state, slot], arrays["slot_discounts"][state, slot]
            return OptionPrediction(float(reward), float(discount), end_weights)
        return None
