"""The base class of tabular agents, which implements `Agent` over compiled entry points."""

import json
import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dynaplan.core.agent import Agent
from dynaplan.core.arrays import Array, Arrays, BoolArray, FloatArray, IntArray
from dynaplan.core.transition import Transition
from dynaplan.tabular.adapter.calls import CompiledCaller, EntryPoints
from dynaplan.tabular.adapter.observations import ObservationAdapter
from dynaplan.tabular.adapter.solution_cache import GoalSolutionCache, ModelSolution
from dynaplan.tabular.adapter.tables import AgentTables
from dynaplan.tabular.models.primitive_model import NONE
from dynaplan.tabular.options.sources import OptionSource

FIRST_REFIT_STEP, REFIT_GROWTH_FACTOR = 200, 1.5
"""Online options are first refitted at this step count, which then grows geometrically so that refitting stays a
small fraction of the run time."""
TIE_TOLERANCE = 1e-9
"""Relative difference below which two values tie. An option and its first action can differ by rounding alone."""


class CompiledAgent(Agent):
    """Converts the world's observations and actions to zero-based table indices, and back.

    `on_new_states` is called after an unseen observation gets a state index, and must resize the tables for it.
    """

    def __init__(
        self,
        tables: AgentTables,
        entry_points: EntryPoints,
        option_source: OptionSource,
        on_new_states: Callable[[], None],
    ) -> None:
        self.state_indexer, self.actions, self.gamma = (
            option_source.state_indexer,
            option_source.actions,
            float(option_source.world.gamma),
        )
        self.observation_adapter = ObservationAdapter(tables, self.state_indexer, len(self.actions), on_new_states)
        self._tables = tables
        self.caller = CompiledCaller(tables, entry_points)
        self.solution_cache = GoalSolutionCache(tables, option_source.world)
        self.compiled_segment_runner = self.caller.run_segment if self.caller.can_run_segments else None

        state_range = self.state_indexer.fixed_range
        self.observation_offset = state_range.start if state_range else 0
        is_zero_based = state_range is not None and state_range.start == 0 and self.actions.start == 0
        self._identity_state_count = len(state_range) if state_range and is_zero_based else 0
        self._steps_until_refit = FIRST_REFIT_STEP

    @property
    @abstractmethod
    def refits_online(self) -> bool:
        """Whether options are refitted while the agent acts."""

    @property
    @abstractmethod
    def learned_steps(self) -> int:
        """The number of real steps learned from, which is the unit of `next_refit`."""

    @property
    def uses_planning(self) -> bool:
        """Whether the agent plans with a model. If not, its queries return the learned values after `announce` too."""
        return True

    @abstractmethod
    def _set_goal(self, state: int, reward: float | None) -> None:
        """Set the model's goal to `state`, and start replanning within the budget of `planning_steps`."""

    @abstractmethod
    def _get_learned_values(self, state: int) -> FloatArray:
        """Return the result of `values` for `state`, read from the agent's tables."""

    @abstractmethod
    def _get_learned_greedy(self, state: int) -> tuple[int, int]:
        """Return the result of `greedy` for `state`, read from the agent's tables, with a zero-based action."""

    @abstractmethod
    def _get_option_actions(self, state: int) -> dict[int, int]:
        """Return the first action of each option that can start in `state`, keyed by option index."""

    def announce(self, goal: Any, reward: float | None = None) -> None:
        self._set_goal(self.observation_adapter.resolve_state(goal), reward)
        self.solution_cache.is_enabled = self.is_standalone and self.uses_planning

    def values(self, observation: Any) -> FloatArray:
        state = self.observation_adapter.resolve_state(observation)
        if (solution := self.solution_cache.get_solution(state)) is None:
            return self._get_learned_values(state)
        option_values = np.full(len(self.option_names), -math.inf)
        for option, action in self._get_option_actions(state).items():
            option_values[option] = self._evaluate_option(solution, observation, option, action)
        return np.concatenate([solution.action_values[state], option_values])

    def greedy(self, observation: Any, mask: Array | None = None) -> tuple[int, int]:
        state = self.observation_adapter.resolve_state(observation, mask)
        if (solution := self.solution_cache.get_solution(state)) is None:
            action, option = self._get_learned_greedy(state)
            return self.actions[action], option
        action = int(solution.policy[state])
        optimal_value = solution.action_values[state, action]
        tie_threshold = optimal_value - TIE_TOLERANCE * abs(optimal_value)
        optimal_options = (
            option
            for option, first_action in self._get_option_actions(state).items()
            if first_action == action and self._evaluate_option(solution, observation, option, action) >= tie_threshold
        )
        return self.actions[action], next(optimal_options, NONE)

    def _evaluate_option(self, solution: ModelSolution, observation: Any, option: int, first_action: int) -> float:
        """Return the option model's prediction, capped by the optimal value of `first_action`."""
        action_value = float(solution.action_values[self.state_indexer.get_index(observation), first_action])
        if (prediction := self.option_model(observation, option)) is None:
            return action_value
        end_weights = prediction.ends.items()
        end_value = sum(
            weight * float(solution.state_values[self.state_indexer.get_key_index(end)]) for end, weight in end_weights
        )
        return min(action_value, prediction.reward + float(end_value))

    def act(self, observation: Any, mask: Array | None = None) -> int:
        return self.actions[self.caller.act(self.observation_adapter.resolve_state(observation, mask))]

    def learn(self, transition: Transition) -> None:
        observation, action, reward, discount, next_observation, is_last, is_random, next_mask = transition
        state = self.observation_adapter.resolve_state(observation)
        next_state = self.observation_adapter.resolve_state(next_observation, next_mask if discount else None)
        if not math.isfinite(reward + discount):
            raise FloatingPointError(f"a transition has reward {reward} and discount {discount}; both must be finite")
        action, is_last = self.actions.index(action), is_last or not discount
        self.caller.learn(state, action, float(reward), float(discount), next_state, is_last, is_random)
        self.solution_cache.steps_since_solve += 1

        if self.is_standalone and self.refits_online:
            self._steps_until_refit -= 1
            if self._steps_until_refit <= 0:
                self.refit_options()
                self._steps_until_refit = int(self.next_refit) - self.learned_steps

    def learn_batch(self, transitions: Transition) -> bool:
        states, actions, rewards, discounts, next_states, is_last, is_random, _ = transitions
        limits = [(states, self._identity_state_count), (next_states, self._identity_state_count)]
        limits.append((actions, len(self.actions)))
        if not all(_are_indices(values, limit) for values, limit in limits):
            return False
        self.caller.learn_batch(states, actions, rewards, discounts, next_states, is_last, is_random)
        self.solution_cache.steps_since_solve += len(states)
        return True

    def learn_and_act(self, observation: Any, action: int, reward: float, next_observation: Any, mask: Any) -> int:
        # Fast path for observations that already are state indices. Conversion would dominate a cheap step.
        if self._identity_state_count and 0 <= next_observation < self._identity_state_count:
            if mask is not None:
                self.observation_adapter.apply_mask(next_observation, mask)
            return self.caller.learn_and_act(int(observation), action, reward, self.gamma, int(next_observation))
        state = self.observation_adapter.resolve_state(observation)
        next_state = self.observation_adapter.resolve_state(next_observation, mask)
        action -= self.actions.start
        return self.actions[self.caller.learn_and_act(state, action, reward, self.gamma, next_state)]

    def get_transition_graph(self) -> tuple[Sequence[Any], IntArray, IntArray]:
        model = self._tables.model
        outcomes = model.outcomes[: model.status["outcome_count"]]
        return self.state_indexer.observations, outcomes["state"], outcomes["next_state"]

    def set_action_masks(self, allowed: BoolArray) -> bool:
        self.observation_adapter.apply_masks(np.arange(len(allowed)), allowed)
        return True


def _are_indices(values: Any, limit: int) -> bool:
    """Return whether `values` is a vector of integers in [0, `limit`), which compiled code can use unchecked."""
    is_integer_vector = isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype.kind in "iu"
    return is_integer_vector and bool(((values >= 0) & (values < limit)).all())


def encode_option_names(option_names: list[str]) -> Arrays:
    """Return `option_names` as JSON bytes in a uint8 array, so that they can be stored with the other arrays."""
    return {"option_names": np.frombuffer(json.dumps(option_names).encode(), np.uint8)}
