"""The public planning interface: a Planner for one world, and a Plan for one goal."""

import weakref
from collections.abc import Callable
from typing import Any, Self

from dynaplan.core.errors import InputError
from dynaplan.planning.goal_free_mdp import GoalFreeMdp
from dynaplan.planning.search_algorithms import PlanningAlgorithm
from dynaplan.planning.sweep_algorithms import PrioritizedSweeping
from dynaplan.subgoals.landmarks.graph import NONE
from dynaplan.subgoals.landmarks.hierarchy import LandmarkHierarchy

MIN_RELATIVE_IMPROVEMENT = 1e-9
"""A plan abandons its goal only if the no-goal value is higher by this fraction, which exceeds rounding error."""


class Planner:
    """Plans for any number of goals in one world. Make one with `dynaplan.make_planner`."""

    def __init__(
        self,
        name: str,
        model: GoalFreeMdp,
        make_algorithm: Callable[[], PlanningAlgorithm],
        build_look_aheads: int = 0,
        landmarks: LandmarkHierarchy | None = None,
    ) -> None:
        self.name, self.model, self.landmarks = name, model, landmarks
        self.build_look_aheads = build_look_aheads
        """The look-aheads of building its options."""
        self.build_seconds = 0.0
        self.probe_loss: float | None = None
        """The mean loss of landmarks on the goals that they were tested on, or None if they were not tested."""
        self.fallback_name: str | None = None
        """The planner without options that replaces landmarks, if they do not suit the world."""
        self._make_algorithm = make_algorithm
        self._algorithm_pool = [make_algorithm()]
        """The algorithms of garbage-collected plans. Reusing their buffers keeps the cost of a new goal low."""

    @property
    def levels(self) -> list[list[int]]:
        """The observations of the landmarks of each level, from level 1."""
        if self.landmarks is None:
            return []
        first_observation = self.model.observations.start
        return [
            (self.landmarks.get_level_states(level + 1) + first_observation).tolist()
            for level in range(self.landmarks.level_count)
        ]

    def plan(self, goal: int) -> "Plan":
        """Return a lazy plan for `goal`, which is a state, given as the world's observation."""
        state = self.model.parse_goal(goal)
        algorithm = self._algorithm_pool.pop() if self._algorithm_pool else self._make_algorithm()
        plan = Plan(self.model, algorithm, state)
        weakref.finalize(plan, self._algorithm_pool.append, algorithm)
        return plan

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_algorithm_pool": []}

    def __repr__(self) -> str:
        return f"<Planner for {self.model.world.name}: {self.name}>"


class Plan:
    """A plan for one goal. It computes only what the queried states need, and caches the results."""

    def __init__(self, model: GoalFreeMdp, algorithm: PlanningAlgorithm, goal: int) -> None:
        self.goal = model.observations[goal]
        self._model, self._algorithm, self._goal = model, algorithm, goal
        self.has_followed_option = False
        """Whether any action returned so far was that of an option."""
        self._is_goal_beneficial = model.is_goal_beneficial(goal)
        self._initial_look_aheads = algorithm.look_aheads
        self._comparison_count = 0
        self._fallback: PlanningAlgorithm | None = None
        algorithm.set_goal(goal)

    @property
    def look_aheads(self) -> int:
        """The look-aheads so far. Each is one use of the model of one action or option at one state."""
        fallback_look_aheads = self._fallback.look_aheads if self._fallback else 0
        return self._algorithm.look_aheads - self._initial_look_aheads + self._comparison_count + fallback_look_aheads

    def action(self, state: int) -> int:
        """Return the action to take in `state`. Raises InputError if the goal is unreachable from it."""
        return self._model.world.spaces.actions[self._query_observation(state)[0]]

    def value(self, state: int) -> float:
        """Return the plan's estimate of the return from `state`. With landmarks, the policy often does better."""
        return self._query_observation(state)[1]

    def query_state(self, state: int) -> tuple[int, float]:
        """Return the zero-based action and the value at the index `state`, even if it has no path to the goal."""
        policy, values = self._model.no_goal_solution.policy, self._model.no_goal_solution.values
        return self._find_best_action(state) or (int(policy[state]), float(values[state]))

    def _query_observation(self, observation: int) -> tuple[int, float]:
        model = self._model
        state = model.parse_state(observation, "state")
        result = None if model.are_disconnected(state, self._goal) else self._find_best_action(state)
        if result is None:
            raise InputError(
                f"The goal {model.format_state(self._goal)} cannot be reached from the state "
                f"{model.format_state(state)}"
                f"{' with probability 1' if model.transitions.is_stochastic else ''}. Choose another goal or state."
            )
        return result

    def _find_best_action(self, state: int) -> tuple[int, float] | None:
        """Return the action and value at `state`, or None if it has no path to the goal."""
        model = self._model
        no_goal_solution = model.no_goal_solution
        if state == self._goal:
            is_rewarded_at_goal = model.world.settings.goal_pays == "next-action"
            return int(no_goal_solution.policy[state]), float(model.goal_values[state]) if is_rewarded_at_goal else 0.0
        if not model.transitions.can_leave[state]:
            return int(no_goal_solution.policy[state]), float(no_goal_solution.values[state])

        # A search finds only paths to the goal, so it does not apply if the optimal policy avoids the goal.
        algorithm = self._algorithm
        is_applicable = self._is_goal_beneficial or algorithm.can_avoid_goal
        action, value = algorithm.query_state(state) if is_applicable else (NONE, 0.0)
        if action == NONE and not (is_applicable and algorithm.is_complete):
            # With irreversible transitions, a path may also exist that no options cover. The fallback finds it.
            if self._fallback is None:
                self._fallback = PrioritizedSweeping(model)
                self._fallback.set_goal(self._goal)
            algorithm = self._fallback
            action, value = algorithm.query_state(state)
        if action == NONE:
            return None

        if model.has_alternatives and self._is_goal_beneficial:
            self._comparison_count += 1
            if no_goal_solution.values[state] > value + MIN_RELATIVE_IMPROVEMENT * abs(value):
                return int(no_goal_solution.policy[state]), float(no_goal_solution.values[state])
        self.has_followed_option |= algorithm.is_following_option
        return action, value

    def __copy__(self) -> Self:
        """Return the plan itself. A shallow copy would share buffers that the planner reuses for another goal."""
        return self

    def __repr__(self) -> str:
        return f"<Plan for the goal {self.goal}: {self.look_aheads:,} look-aheads so far>"
