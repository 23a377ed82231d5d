"""Optional interfaces of a world with vector states, for the neural agents. This module does not import JAX."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Protocol

import numpy as np

from dynaplan.core.arrays import Array, BoolArray, Float32Array, FloatArray, IntArray

NO_GOAL = -1


class ScheduleTime(NamedTuple):
    """The numbers of episodes and steps since the end of the random phase."""

    episodes: Any = 0
    steps: Any = 0


class StepOutcome(NamedTuple):
    """The result of `JaxDynamics.step`, before any reset."""

    next_state: Any
    reward: Any
    terminated: Any
    truncated: Any = False
    """Whether the dynamics truncated the episode. The driver applies `World.episode_limit`."""
    goal: Any = NO_GOAL
    """The index of the goal that terminated the episode, or `NO_GOAL`."""
    restart_state: Any = None
    """The next episode's initial state, if state persists across episodes. If None, the driver calls `reset`."""


class JaxDynamics(Protocol):
    """A pytree with pure, traceable methods. A state is an array or a tuple of arrays."""

    def reset(self, key: Any) -> Any:
        """Sample the initial state of an episode with the PRNG key `key`."""

    def step(self, key: Any, state: Any, action: Any, schedule_time: ScheduleTime) -> StepOutcome:
        """Apply the zero-based `action` in `state`."""

    def observe(self, state: Any) -> Any:
        """Return the observation of `state`: float32, of shape (vector_size,)."""


class VectorTask(NamedTuple):
    start_state: Float32Array
    """A state of `VectorTaskSpace.make_jax_dynamics`, and so includes the goal."""
    goal_observation: Float32Array
    """The observation that announces the goal, or NaN without one."""
    goal_index: int


class VectorTaskSpace(Protocol):
    """The tasks of `[world.tasks]`, in a world with vector states that JAX can step."""

    def make_jax_dynamics(self) -> JaxDynamics:
        """Return dynamics whose state is the world's observation followed by the position of the goal."""

    def sample_vector_task(self, seed: int, task_index: int) -> VectorTask:
        """Return task `task_index` of `seed`, as the world's Gymnasium environment would."""

    def sample_goal_free_task(self, seed: int, episode_index: int) -> VectorTask:
        """Return the start of episode `episode_index` of the random phase, with a goal that cannot be reached."""


class VectorTransitions(NamedTuple):
    """A batch of transitions. The leading axis of each field is the transition."""

    state: Any
    action: Any
    reward: Any
    terminated: Any
    next_state: Any


class PlanarGeometry(Protocol):
    """The drawable elements of a world whose positions lie in the unit square."""

    @property
    def ball_radius(self) -> float:
        """The radius with which the agent is drawn."""

    @property
    def start_positions(self) -> FloatArray:
        """The start positions, of shape (start, 2)."""

    @property
    def goal_positions(self) -> FloatArray:
        """The positions through which each goal cycles, of shape (goal, period, 2)."""

    @property
    def position_count(self) -> IntArray:
        """The number of valid periods in `goal_positions`, of shape (goal,)."""

    @property
    def goal_radius(self) -> FloatArray:
        """The radius of each goal, of shape (goal,)."""

    def get_polygons(self) -> list[FloatArray]:
        """Return the vertices of each obstacle, of shape (vertex, 2)."""


class StateSampler(ABC):
    """Sampling in a fully observable world with vector states that can be reset to any state.

    Models can then be pretrained on transitions from the whole state space, and compared with the true dynamics.
    """

    centre: FloatArray
    width: FloatArray
    """The scale of each state component: `(state - centre) / width` spans about one unit."""
    landmark_count: int = 0
    """The number of landmarks needed to separate the two sides of every wall, or 0 if unknown."""

    @abstractmethod
    def get_goal_positions(self) -> FloatArray:
        """Return the goals at the start of a run, of shape (goal, position_size). They are always subgoals."""

    @abstractmethod
    def check_positions(self, positions: Array, error_prefix: str) -> None:
        """Raise an `InputError` that starts with `error_prefix`, if a row of `positions` is unreachable."""

    @abstractmethod
    def sample_transitions(
        self, count: int, subgoals: Array, radii: Array, generator: np.random.Generator
    ) -> VectorTransitions:
        """Return `count` transitions that cover the states uniformly, and oversample within `radii` of `subgoals`."""

    @abstractmethod
    def make_state_grid(self) -> FloatArray:
        """Return the states at which heat maps evaluate a model, of shape (row, column, vector_size)."""

    @abstractmethod
    def is_valid_state(self, states: Array) -> BoolArray:
        """Return whether each row of `states` is a feasible state."""

    @abstractmethod
    def sample_states_near(
        self, position: Array, radius: float, count: int, generator: np.random.Generator
    ) -> FloatArray:
        """Return `count` feasible states within `radius` of `position`, as start states for an option's rollouts."""
