"""A board with announced tasks, for agents that cannot plan for a goal: each state ends with the goal's position."""

from typing import Literal

import numpy as np

from dynaplan.core.arrays import Array, BoolArray, FloatArray
from dynaplan.worlds.adapters.world import AgentWorld
from dynaplan.worlds.pinball.state_sampler import STEPS_BETWEEN_RESETS
from dynaplan.worlds.pinball.tasks import BoardTaskSpace
from dynaplan.worlds.vector_interfaces import JaxDynamics, StateSampler, VectorTransitions
from dynaplan.worlds.world import World


class GoalInputBoard(AgentWorld):
    is_external = False
    compiled_step: Literal["numba", "jax"] | None = "jax"

    def __init__(self, outer: World, tasks: BoardTaskSpace) -> None:
        assert outer.state_sampler is not None
        super().__init__(outer, has_goal_input=True, state_size=outer.spaces.vector_size)
        self._tasks, self.geometry = tasks, outer.geometry
        self.state_sampler = GoalInputSampler(outer.state_sampler, tasks)

    def get_jax_dynamics(self) -> JaxDynamics:
        return self._tasks.make_jax_dynamics()


class GoalInputSampler(StateSampler):
    """Appends goals of `tasks` to the states of `ball_sampler`, whose board has no goal."""

    def __init__(self, ball_sampler: StateSampler, tasks: BoardTaskSpace) -> None:
        self._ball_sampler, self._tasks = ball_sampler, tasks
        self.centre, self.width = (np.append(scale, scale[:2]) for scale in (ball_sampler.centre, ball_sampler.width))
        self.landmark_count = ball_sampler.landmark_count

    def get_goal_positions(self) -> FloatArray:
        return self._ball_sampler.get_goal_positions()

    def check_positions(self, positions: Array, error_prefix: str) -> None:
        self._ball_sampler.check_positions(positions, error_prefix)

    def sample_transitions(
        self, count: int, subgoals: Array, radii: Array, generator: np.random.Generator
    ) -> VectorTransitions:
        """Give each sequence of steps between two resets a random goal, and compute its outcomes under that goal."""
        from dynaplan.worlds.pinball import physics  # loads JAX

        steps = self._ball_sampler.sample_transitions(count, subgoals, radii, generator)
        goals = generator.choice(self._tasks.goals.points, count // STEPS_BETWEEN_RESETS + 1)
        states = np.hstack([steps.state, goals.repeat(STEPS_BETWEEN_RESETS, axis=0)[:count]], dtype=np.float32)
        outcomes = physics.step_task_states(self._tasks.make_jax_dynamics(), states, steps.action)
        return VectorTransitions(states, steps.action, outcomes.reward, outcomes.terminated, outcomes.next_state)

    def make_state_grid(self) -> FloatArray:
        return self._append_first_goal(self._ball_sampler.make_state_grid())

    def is_valid_state(self, states: Array) -> BoolArray:
        return self._ball_sampler.is_valid_state(states[:, :-2])

    def sample_states_near(
        self, position: Array, radius: float, count: int, generator: np.random.Generator
    ) -> FloatArray:
        return self._append_first_goal(self._ball_sampler.sample_states_near(position, radius, count, generator))

    def _append_first_goal(self, states: FloatArray) -> FloatArray:
        """Return `states` with one fixed goal, under which models are evaluated and drawn."""
        goal = self._tasks.sample_task(seed=0, task_index=0).goal
        return np.concatenate([states, np.broadcast_to(goal, (*states.shape[:-1], 2))], axis=-1)
