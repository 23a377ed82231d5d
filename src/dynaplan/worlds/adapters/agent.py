"""An adapter that gives a built-in agent the environment's own observations, goals and actions."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from dynaplan.core.agent import Agent, OptionPrediction
from dynaplan.core.arrays import Array, Arrays
from dynaplan.core.saving import add_prefix
from dynaplan.core.transition import Transition
from dynaplan.worlds.adapters.action_repeat import HeldChoice
from dynaplan.worlds.adapters.goal_states import GoalStateSelector
from dynaplan.worlds.adapters.translation import StepTranslator
from dynaplan.worlds.world import World


class AdaptedAgent(Agent):
    """Wraps `inner`, which acts in an agent world of `world`. Attributes that it lacks are those of `inner`.

    It takes one environment step at a time, and passes `world.action_repeat` of them to `inner` as one decision.
    """

    def __init__(self, inner: Agent, world: World, translator: StepTranslator) -> None:
        self.inner, self._translator = inner, translator
        self._action_set, self.action_repeat = world.action_set, world.action_repeat
        self._first_action, self._is_tabular = world.spaces.actions.start, world.is_tabular
        self.gamma, self.backend = inner.gamma ** (1 / world.action_repeat), inner.backend
        self.goal_convention = world.settings.goal_convention if world.goals else "announced-goal"
        self.observation_offset = inner.observation_offset
        encoder = translator.encoder
        needs_goal_states = translator.is_goal_free and world.is_tabular and not encoder.keeps_observations
        self._goal_states = GoalStateSelector(inner) if needs_goal_states else None
        self._held_choice = HeldChoice(world.action_repeat, world.max_step_length)
        self._get_position = (
            world.make_position_function() if world.action_repeat > 1 and not world.is_tabular else None
        )
        self._target: Any = None
        """What `inner` received as its goal."""
        self._goal_reward: float | None = None
        self._is_success: bool | None = None
        self._decision_actions: list[Any] = []
        """The actions of the current decision's steps so far."""
        self._decision_state: Any = None
        self._decision_reward = 0.0

    def __getattr__(self, name: str) -> Any:
        if name == "inner" or name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.inner, name)

    @property
    def next_refit(self) -> float:  # type: ignore[override]
        return self.inner.next_refit * self.action_repeat

    @property
    def is_standalone(self) -> bool:
        return self.inner.is_standalone

    @is_standalone.setter
    def is_standalone(self, value: bool) -> None:
        self.inner.is_standalone = value

    def announce(self, goal: Any, reward: float | None = None) -> None:
        if self._translator.goals is None:
            self.inner.announce(goal, reward)
            return
        self._translator.announce_goal(goal)
        self._goal_reward, self._decision_actions = reward, []
        if self._goal_states is None:  # otherwise the target depends on the next observation
            self._forward_goal(None)

    def act(self, observation: Any, mask: Array | None = None) -> Any:
        if self._decision_actions:
            return np.array(self._decision_actions[-1]) if self._action_set else self._decision_actions[-1]
        return self._decode_action(self.inner.act(self._prepare_query(observation), mask))

    def greedy(self, observation: Any, mask: Array | None = None) -> tuple[Any, int]:
        """Return the greedy action and its option. In consecutive steps, they are held for `action_repeat` calls."""
        state = self._prepare_query(observation)
        if self._get_position is None:
            action, option = self.inner.greedy(state, mask)
        else:
            position = self._get_position(observation).tolist()
            action, option = self._continue_choice(position, mask) or self._held_choice.start_choice(
                self.inner.greedy(state, mask)
            )
        return self._decode_action(action), option

    def act_frozen(self, observation: Any, mask: Array | None = None) -> Any:
        state = self._prepare_query(observation)
        choice = self._continue_choice([], mask) or self._held_choice.start_choice(
            (self.inner.act_frozen(state, mask), -1)
        )
        return self._decode_action(choice[0])

    def _continue_choice(self, position: list[float], mask: Array | None) -> tuple[int, int] | None:
        choice = self._held_choice.continue_choice(position)
        return choice if choice and (mask is None or mask[choice[0] - self._first_action]) else None

    def values(self, observation: Any) -> Array:
        return self.inner.values(self._prepare_query(observation))

    def potential(self, observation: Any) -> float:
        return self.inner.potential(self._prepare_query(observation))

    def option_model(self, observation: Any, option: int) -> OptionPrediction | None:
        return self.inner.option_model(self._prepare_query(observation), option)

    def record_success(self, is_success: bool) -> None:
        self._is_success = is_success

    def learn(self, transition: Transition) -> None:
        self._add_step(transition, self.inner.learn)

    def learn_and_act(self, observation: Any, action: Any, reward: float, next_observation: Any, mask: Any) -> Any:
        next_actions = []

        def learn_decision(decision: Transition) -> None:
            if decision.last or self._translator.is_goal_new:
                self.inner.learn(decision)
            else:
                next_actions.append(self.inner.learn_and_act(*decision[:3], decision.next_observation, mask))

        step = Transition(observation, action, reward, self.gamma, next_observation, next_mask=mask)
        self._add_step(step, learn_decision)
        return self._decode_action(next_actions[0]) if next_actions else self.act(next_observation, mask)

    def _add_step(self, step: Transition, learn_decision: Callable[[Transition], None]) -> None:
        """Add `step` to the current decision, and pass that to `learn_decision` if it is complete."""
        translator, terminated = self._translator, step.discount == 0
        if not self._decision_actions:
            self._decision_state, self._decision_reward = translator.encode_observation(step.observation), 0.0
        self._decision_actions.append(step.action)
        self._decision_reward += translator.convert_reward(step.reward)
        is_last = bool(step.last or terminated)
        can_repeat = step.next_mask is None or self._action_set or step.next_mask[step.action - self._first_action]
        if not is_last and can_repeat and len(self._decision_actions) < self.action_repeat:
            return
        action, self._decision_actions = self._encode_actions(self._decision_actions), []
        next_state, reward = translator.encode_observation(step.next_observation), self._decision_reward
        if terminated:
            reward, terminated = translator.convert_termination(reward, self._has_succeeded(step))
        if self._is_tabular and translator.is_goal_free and self._has_entered_target(step, next_state):
            # A tabular model learns the goal's reward from a termination there, and stores the dynamics without it.
            terminated = is_last = True
            if translator.goals and translator.goals.has_step_costs:
                reward += step.reward - translator.convert_reward(step.reward)
        self._is_success = None
        discount = 0.0 if terminated else self.inner.gamma
        learn_decision(
            Transition(self._decision_state, action, reward, discount, next_state, is_last, step.random, step.next_mask)
        )

    def _has_succeeded(self, step: Transition) -> bool:
        """Return whether the terminal `step` reached the goal."""
        translator = self._translator
        if self._is_success is not None or translator.goals is None:
            return bool(self._is_success)
        position = translator.encoder.get_position(step.next_observation)
        return translator.goals.is_goal_termination(position, translator.goal, step.reward)

    def _has_entered_target(self, step: Transition, next_state: Any) -> bool:
        """Return whether `step` entered the discrete state that `inner` has as its goal.

        If that state no longer suits the goal, request the selection of another.
        """
        translator = self._translator
        if self._goal_states is None:
            is_at_goal = (translator.encoder.get_position(step.next_observation) == translator.goal).all()
            return self._target is not None and bool(is_at_goal)
        translator.is_goal_new |= self._goal_states.needs_new_state(next_state)
        if self._target is not None and next_state != self._target:
            translator.is_goal_new |= next_state[: len(translator.goal)] == self._target[: len(translator.goal)]
        return not translator.is_goal_new and bool(next_state == self._target)

    def _prepare_query(self, observation: Any) -> Any:
        """Return the observation for `inner`, after announcing any new goal to it."""
        state = self._translator.encode_observation(observation)
        if self._translator.is_goal_new or (self._goal_states and self._goal_states.needs_new_state(state)):
            self._forward_goal(state)
        return state

    def _forward_goal(self, state: Any) -> None:
        translator, reward = self._translator, self._goal_reward
        translator.is_goal_new = False
        self._held_choice.end_repeat()
        if translator.goals is None or translator.has_goal_input:
            return
        if self._goal_states:
            self._target = self._goal_states.select_state(translator.goal, state)
        else:
            self._target = translator.raw_goal if self._is_tabular else translator.goal
        if reward is None and self._is_tabular and not translator.goals.has_step_costs:
            reward = -1.0
        self.inner.announce(self._target, reward)

    def _decode_action(self, index: int) -> Any:
        return self._action_set[index] if self._action_set else index

    def _encode_actions(self, actions: list[Any]) -> int:
        """Return the index of a decision's action: the nearest to the mean of `actions`, or the most frequent."""
        if self._action_set is None:
            return actions[0] if len(actions) == 1 else Counter(actions).most_common(1)[0][0]  # type: ignore[no-any-return]
        if len(actions) == 1:
            return self._action_set.find_index(actions[0])
        return self._action_set.find_index(np.mean(actions, axis=0))

    # The remaining methods of `Agent` involve no observation or action.

    def freeze(self) -> None:
        super().freeze()
        self.inner.freeze()

    def end_frozen_episode(self) -> None:
        self._decision_actions = []
        self._held_choice.end_repeat()
        self.inner.end_frozen_episode()

    def refit_options(self) -> None:
        self.inner.refit_options()

    def check_divergence(self) -> None:
        self.inner.check_divergence()

    def compute_greedy_actions(self, state_count: int, action_count: int) -> Array:
        return self.inner.compute_greedy_actions(state_count, action_count)

    def get_plot_data(self) -> Arrays:
        return self.inner.get_plot_data()

    def get_counters(self) -> dict[str, int]:
        return self.inner.get_counters()

    def save(self) -> Arrays | None:
        return self._add_goal(self.inner.save())

    def save_without_replay(self) -> Arrays | None:
        return self._add_goal(self.inner.save_without_replay())

    def restore(self, arrays: Arrays) -> None:
        self._translator.goal = np.array(arrays.get("adapter/goal", self._translator.goal))
        self.inner.restore({name: array for name, array in arrays.items() if name != "adapter/goal"})

    def _add_goal(self, arrays: Arrays | None) -> Arrays | None:
        if arrays is None or self._translator.goals is None:
            return arrays
        return arrays | add_prefix("adapter/", {"goal": self._translator.goal})
