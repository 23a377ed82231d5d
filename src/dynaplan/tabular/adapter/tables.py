"""Allocation and resizing of the tables that both tabular agents have."""

from abc import ABC, abstractmethod
from typing import Any

from dynaplan.core.arrays import BoolArray, IntArray
from dynaplan.tabular.containers.resizing import double_capacity
from dynaplan.tabular.models.primitive_model import TabularModel, make_model
from dynaplan.worlds.world import World

INITIAL_STATE_CAPACITY, INITIAL_OUTCOME_CAPACITY = 256, 2048
"""Initial capacities where the world's size is unknown. Tables double on demand, so the values are not critical."""
MIN_FREE_OUTCOME_COUNT = 1024
"""The outcome table keeps about this many free rows, so its capacity is checked only once in as many steps."""


def make_model_for_world(world: World, may_average: bool) -> TabularModel:
    """Return an empty primitive model sized for `world`. If `may_average` is False, it predicts the last outcome."""
    action_count, state_range = len(world.spaces.actions), world.spaces.state_range
    if world.compiled_step and world.mdp:  # the compiled driver cannot resize tables, so allocate the maximum
        variant_count = 2 if world.settings.tasks else 1  # entering a hidden goal is a separate outcome
        return make_model(world.mdp.state_count, action_count, variant_count * len(world.mdp.outcomes) + 1, may_average)
    state_count = len(state_range) if state_range else INITIAL_STATE_CAPACITY
    return make_model(state_count, action_count, INITIAL_OUTCOME_CAPACITY, may_average)


class AgentTables(ABC):
    """Holds `state`, the argument of an agent's compiled functions. Resizing replaces it, so components share this."""

    state: Any

    @property
    @abstractmethod
    def model(self) -> TabularModel:
        """The primitive model within `state`."""

    @abstractmethod
    def _replace_model(self, model: TabularModel) -> None:
        """Set `state` to a new tuple that contains `model`."""

    @abstractmethod
    def get_allowed_actions(self, rows: int | slice) -> BoolArray:
        """Return the Boolean action masks of the states `rows`."""

    @abstractmethod
    def set_allowed_actions(self, states: IntArray, is_allowed: BoolArray) -> None:
        """Set the action masks of `states` to the rows of `is_allowed`."""

    def reserve_outcomes(self) -> int:
        """Double the outcome table if fewer than `MIN_FREE_OUTCOME_COUNT` rows are free. Return the free row count."""
        model = self.model
        outcome_count = int(model.status["outcome_count"])
        if len(model.outcomes) - outcome_count < MIN_FREE_OUTCOME_COUNT:
            self._replace_model(model._replace(outcomes=double_capacity(model.outcomes)))
        return len(self.model.outcomes) - outcome_count
