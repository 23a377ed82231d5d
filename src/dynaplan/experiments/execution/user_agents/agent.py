"""An adapter from a user-defined agent class to the `Agent` interface."""

import copy
import functools
from collections.abc import Callable, Mapping
from typing import Any, cast

import numpy as np
from gymnasium import spaces
from numba import njit
from numba.extending import is_jitted

from dynaplan.core.agent import Agent
from dynaplan.core.arrays import Array, Arrays, FloatArray
from dynaplan.core.seeding import derive_seed
from dynaplan.core.transition import Transition
from dynaplan.settings.run import RunSettings
from dynaplan.tabular.adapter.driver import make_segment_runner, seed_numba
from dynaplan.user_code.references import filter_accepted_arguments, resolve_reference
from dynaplan.worlds.adapters.actions import validate_action
from dynaplan.worlds.world import World

OPTION_COUNTER_NAMES = ("option_count", "option_uses", "option_starts")


class UserAgent(Agent):
    def __init__(
        self, world: World, run: RunSettings, seed: int, models: Mapping[str, Arrays], batched: bool = False
    ) -> None:
        agent_class, actions = resolve_reference(run.kind, "kind"), world.spaces.actions
        self.gamma = world.gamma
        self._is_continuous = isinstance(world.spaces.action_space, spaces.Box) and world.action_set is None
        self.actions: Any = spaces.Discrete(len(actions), start=actions.start)
        if self._is_continuous:
            self.actions = cast(Any, copy.deepcopy(world.spaces.action_space))
        self._is_goal_an_observation = world.settings.goal_convention != "desired-goal"
        self._to_state = world.make_state_function() if world.settings.state else None
        self.observation_offset = world.spaces.state_range.start if world.spaces.state_range else 0
        self._option_supplier = None
        injected_arguments: dict[str, Any] = filter_accepted_arguments(
            agent_class,
            observation_space=_make_seeded_copy(world.spaces.observations, seed),
            action_space=self.actions,
            gamma=world.gamma,
            rng=np.random.default_rng([seed, 7]),
            options=[],
        )
        self.actions.seed(derive_seed(seed, "agent's action space"))
        self.options: list[Any] = injected_arguments.get("options", [])
        if "options" in injected_arguments and run.options.source != "none":
            from dynaplan.experiments.execution.user_agents.option_suppliers import make_option_supplier

            self._option_supplier = make_option_supplier(world, run, seed, models)
            self.options[:] = self._option_supplier.get_options()
            if not self._option_supplier.needs_experience:
                self._option_supplier = None
        self.wrapped_agent = agent_class(**injected_arguments, **dict(run.agent))
        self.option_names = [option.name for option in self.options]
        self.is_compiled = is_jitted(self.wrapped_agent.act) and is_jitted(self.wrapped_agent.learn)
        bound_methods = [
            functools.partial(method, self.wrapped_agent.state) if self.is_compiled else method
            for method in (self.wrapped_agent.act, self.wrapped_agent.learn)
        ]
        self._act, self._learn = bound_methods
        self._takes_mask = not self.is_compiled and bool(filter_accepted_arguments(self.wrapped_agent.act, mask=None))
        greedy = getattr(self.wrapped_agent, "greedy", None)
        self._greedy = greedy if callable(greedy) else None
        self._greedy_takes_mask = bool(self._greedy and filter_accepted_arguments(self._greedy, mask=None))
        if self.is_compiled:
            seed_numba(seed)
            if self._option_supplier is None:
                self.compiled_segment_runner = lambda *arguments: _compile_segment_runner(
                    self.wrapped_agent.act, self.wrapped_agent.learn
                )(self.wrapped_agent.state, *arguments)

    @property
    def next_refit(self) -> float:  # type: ignore[override]
        return self._option_supplier.next_refit if self._option_supplier else super().next_refit

    def act(self, observation: Any, mask: Array | None = None) -> Any:
        if self._option_supplier and mask is not None:
            self._option_supplier.record_mask(observation, mask)
        observation = self._to_state(observation) if self._to_state else observation
        action = self._act(observation, mask=mask) if self._takes_mask else self._act(observation)
        return self._validate_action(action, "act")

    def greedy(self, observation: Any, mask: Array | None = None) -> tuple[Any, int]:
        """Return the result of the user's `greedy`, which is an action or an action and an option, or else of `act`."""
        if (select_greedy := self._greedy) is None:
            return super().greedy(observation, mask)
        observation = self._to_state(observation) if self._to_state else observation
        if is_jitted(select_greedy):
            result = select_greedy(self.wrapped_agent.state, observation)
        else:
            result = select_greedy(observation, mask=mask) if self._greedy_takes_mask else select_greedy(observation)
        is_pair = isinstance(result, tuple) and len(result) == 2 and np.shape(result[0]) == self.actions.shape
        action, option = result if is_pair else (result, -1)
        return self._validate_action(action, "greedy"), int(option)

    def freeze(self) -> None:
        super().freeze()
        getattr(self.wrapped_agent, "freeze", lambda: None)()

    def _validate_action(self, action: Any, method_name: str) -> Any:
        if self._is_continuous:
            return validate_action(self.actions, action)
        if not 0 <= action - self.actions.start < self.actions.n:
            raise ValueError(
                f"{type(self.wrapped_agent).__name__}.{method_name} returned {action!r}, which is not in {self.actions}"
            )
        return int(action)

    def learn(self, transition: Transition) -> None:
        if self._option_supplier:
            self._option_supplier.observe_transition(transition)
        if to_state := self._to_state:
            transition = transition._replace(
                observation=to_state(transition.observation), next_observation=to_state(transition.next_observation)
            )
        self._learn(transition)

    def announce(self, goal: Any, reward: float | None = None) -> None:
        if self._option_supplier:
            self._option_supplier.announce(goal, reward)
        if announce_goal := getattr(self.wrapped_agent, "announce", None):
            goal = self._to_state(goal) if self._to_state and self._is_goal_an_observation else goal
            announce_goal(self.wrapped_agent.state, goal) if is_jitted(announce_goal) else announce_goal(goal)

    def refit_options(self) -> None:
        if self._option_supplier:
            self._option_supplier.refit_options()
            # In place, since the user's agent references this list.
            self.options[:] = self._option_supplier.get_options()
            self.option_names = [option.name for option in self.options]
            getattr(self.wrapped_agent, "options_changed", lambda: None)()

    def get_counters(self) -> dict[str, Any]:
        """Return the counts that an agent with options of its own keeps as attributes. A missing one is None."""
        if not getattr(type(self.wrapped_agent), "ablation", None):
            return {}
        counts = {name: getattr(self.wrapped_agent, name, None) for name in OPTION_COUNTER_NAMES}
        return {name: int(count) if isinstance(count, int | np.integer) else None for name, count in counts.items()}

    def values(self, observation: Any) -> FloatArray:
        if not hasattr(self.wrapped_agent, "values"):
            return super().values(observation)
        return np.asarray(
            self.wrapped_agent.values(self._to_state(observation) if self._to_state else observation), float
        )


def _make_seeded_copy(space: spaces.Space[Any] | None, seed: int) -> spaces.Space[Any] | None:
    if space is not None:
        space = copy.deepcopy(space)
        space.seed(derive_seed(seed, "agent's observation space"))
    return space


@functools.cache
def _compile_segment_runner(act: Any, learn: Any) -> Callable[..., None]:
    return make_segment_runner(act, learn, njit(nogil=True))
