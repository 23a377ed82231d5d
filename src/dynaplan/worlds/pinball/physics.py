"""PinBall's physics and rewards, in JAX. A state is a float32 array (x, y, vx, vy)."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from dynaplan.core.episode_log import TIME_LIMIT
from dynaplan.core.jax_configuration import use_jax_configuration
from dynaplan.worlds.pinball.board import (
    ACTION_COUNT,
    NO_THRUST_REWARD,
    OFF_BOARD_POSITION,
    THRUST_REWARD,
    ZONES_PER_SIDE,
    Board,
)
from dynaplan.worlds.rollouts.jax_episodes import JaxEpisode, advance_episode, convert_bits_to_uniform
from dynaplan.worlds.schedule import compute_period, get_goal_reward
from dynaplan.worlds.vector_interfaces import NO_GOAL, ScheduleTime, StepOutcome, VectorTransitions

THRUST, DRAG, SUBSTEP_COUNT = 0.2, 0.995, 20
"""An action adds ±`THRUST` to one velocity component. After `SUBSTEP_COUNT` substeps, `DRAG` scales the velocity."""
_MIN_COLLISION_COSINE = math.cos(math.pi / 1.99)
"""A touched edge collides only if the cosine between the velocity and the direction to the edge is at least this, as in
the original PinBall."""


class BoardDynamics(NamedTuple):
    """The `JaxDynamics` of `board`. Its arrays are traced, so boards with equal shapes share compiled code."""

    board: Board

    def reset(self, key: Array) -> Array:
        return select_start_state(self.board, convert_bits_to_uniform(jax.random.key_data(key)[0]))

    def step(self, key: Array, state: Array, action: Array, clock: ScheduleTime) -> StepOutcome:
        return step(self.board, state, action, *clock)

    def observe(self, state: Array) -> Array:
        return state


class TaskDynamics(NamedTuple):
    """The `JaxDynamics` of `board` with a goal that is part of the state: (x, y, vx, vy, goal x, goal y)."""

    board: Board

    def reset(self, key: Array) -> Array:
        return jnp.append(BoardDynamics(self.board).reset(key), jnp.array(OFF_BOARD_POSITION))

    def step(self, key: Array | None, state: Array, action: Array, clock: ScheduleTime) -> StepOutcome:
        ball, goal = state[:4], state[4:]
        outcome = step(self.board.replace_goal(goal, self.board.goal_radius), ball, action, *clock)
        return outcome._replace(next_state=jnp.append(outcome.next_state, goal))

    def observe(self, state: Array) -> Array:
        return state


@jax.jit
def step_task_states(dynamics: TaskDynamics, states: Array, actions: Array) -> StepOutcome:
    """Return the outcome of each of `actions` in the same row of `states`. Batches of 1,024 rows bound the memory."""
    outcomes: StepOutcome = jax.lax.map(
        lambda row: dynamics.step(None, row[0], row[1], ScheduleTime()), (states, actions), batch_size=1024
    )
    return outcomes


def simulate_action(board: Board, state: Array, action: ArrayLike) -> Array:
    """Return the state after applying `action` in `state`. Both states have shape (4,)."""
    thrust = THRUST * jnp.array([[1, 0], [0, 1], [-1, 0], [0, -1], [0, 0]])[action]
    vx, vy = jnp.clip(state[2:] + thrust, -1, 1)
    zone = jnp.clip((state[:2] * ZONES_PER_SIDE).astype(int), 0, ZONES_PER_SIDE - 1)
    x0, y0, x1, y1, polygon = jnp.asarray(board.nearby_edges)[zone[0], zone[1]].T
    length = jnp.sqrt((x1 - x0) ** 2 + (y1 - y0) ** 2)
    tangent_x, tangent_y = (x1 - x0) / length, (y1 - y0) / length
    substep_length = board.ball_radius / SUBSTEP_COUNT

    def simulate_substep(_: int, ball: tuple[Array, ...]) -> tuple[Array, ...]:
        x, y, vx, vy, _was_hit = ball
        x, y = x + vx * substep_length, y + vy * substep_length
        projection = jnp.clip((x - x0) * tangent_x + (y - y0) * tangent_y, 0, length)
        offset_x, offset_y = x0 + projection * tangent_x - x, y0 + projection * tangent_y - y
        squared_distance = offset_x**2 + offset_y**2
        is_approaching = offset_x * vx + offset_y * vy >= _MIN_COLLISION_COSINE * jnp.sqrt(
            squared_distance * (vx**2 + vy**2)
        )
        is_hit = (squared_distance <= board.ball_radius**2) & is_approaching
        hit_count = is_hit.sum()
        # One contact reflects the velocity, keeping its tangential component; several contacts reverse it.
        edge_x, edge_y = (
            jnp.where(hit_count == 1, (is_hit * component).sum(), 0) for component in (tangent_x, tangent_y)
        )
        tangential_term = 2 * (vx * edge_x + vy * edge_y)
        return (
            x,
            y,
            jnp.where(hit_count > 0, tangential_term * edge_x - vx, vx),
            jnp.where(hit_count > 0, tangential_term * edge_y - vy, vy),
            is_hit,
        )

    ball = (state[0], state[1], vx, vy, jnp.zeros(len(polygon), bool))
    # On a GPU each iteration of a loop costs several kernel launches, which unrolling merges.
    x, y, vx, vy, is_hit = jax.lax.fori_loop(
        0, SUBSTEP_COUNT, simulate_substep, ball, unroll=jax.default_backend() != "cpu"
    )
    hits_one_polygon = jnp.where(is_hit, polygon, jnp.inf).min() == jnp.where(is_hit, polygon, -jnp.inf).max()
    position = jnp.stack([x, y]) + hits_one_polygon * substep_length * jnp.stack([vx, vy])
    position = jnp.where(position > 1, 0.95, jnp.where(position < 0, 0.05, position))
    return jnp.concatenate([position, DRAG * jnp.stack([vx, vy])])


def step(board: Board, state: Array, action: ArrayLike, episodes: ArrayLike = 0, steps: ArrayLike = 0) -> StepOutcome:
    """Return the outcome of `action` in `state`. `episodes` and `steps` count from the end of the random phase."""
    next_state = simulate_action(board, state, action)
    goals = jnp.arange(len(board.goal_radius))
    periods = compute_period(board.schedule, goals, episodes, steps)
    centres = jnp.asarray(board.goal_positions)[goals, periods % board.position_count]
    position = jnp.where(board.rewards_on_entry, next_state[:2], state[:2])
    is_in_goal = jnp.linalg.norm(centres - position, axis=1) < board.goal_radius
    terminated, goal = is_in_goal.any(), is_in_goal.argmax()
    action_reward = jnp.where(action == ACTION_COUNT - 1, NO_THRUST_REWARD, THRUST_REWARD)
    return StepOutcome(
        next_state=jnp.where(terminated & ~jnp.asarray(board.rewards_on_entry), state, next_state),
        reward=jnp.where(terminated, get_goal_reward(board.schedule, goals, periods)[goal], action_reward),
        terminated=terminated,
        goal=jnp.where(terminated, goal, NO_GOAL),
    )


def select_start_state(board: Board, uniform_sample: ArrayLike) -> Array:
    """Return the state at rest on the start position that `uniform_sample`, in [0, 1), selects."""
    start = jnp.asarray(board.start_positions)[jnp.asarray(uniform_sample * len(board.start_positions), int)]
    return jnp.concatenate([start, jnp.zeros(2)])


@jax.jit
def run_action_sequence(
    board: Board, actions: Array, reset_interval: int, reset_states: Array, start_samples: Array
) -> VectorTransitions:
    """Execute `actions`, of shape (step,), and return the transitions.

    Every `reset_interval` steps of an episode, the ball is reset to the next row of `reset_states`. After a goal, it is
    reset to the start that the step's entry of `start_samples`, in [0, 1), selects.
    """

    def scan_step(
        carry: tuple[JaxEpisode, Array], inputs: tuple[Array, Array]
    ) -> tuple[tuple[JaxEpisode, Array], VectorTransitions]:
        (episode, reset_count), (action, start_sample) = carry, inputs
        outcome = step(board, episode.state, action)
        reset_state = jnp.where(outcome.terminated, select_start_state(board, start_sample), reset_states[reset_count])
        next_episode, ending = advance_episode(episode, outcome, reset_interval, lambda: reset_state)
        transition = VectorTransitions(episode.state, action, outcome.reward, outcome.terminated, outcome.next_state)
        return (next_episode, reset_count + (ending == TIME_LIMIT)), transition

    first_episode = JaxEpisode(select_start_state(board, 0.0), jnp.int32(0))
    return jax.lax.scan(scan_step, (first_episode, jnp.int32(0)), (actions, start_samples))[1]


def copy_to_device(board: Board) -> Board:
    return Board(*jax.tree.map(jnp.asarray, tuple(board)))


@use_jax_configuration
def make_packed_step(board: Board) -> Callable[..., Array]:
    """Return a jitted `step` with packed arguments and results. From Python, each array costs more than the physics."""
    device_board = copy_to_device(board)

    def run_packed_step(state: Array, action_and_time: Array, goal: Array | None = None) -> Array:
        """Return [x, y, vx, vy, reward, goal index]. `goal` is the (x, y, radius) of a task's goal."""
        task_board = device_board if goal is None else device_board.replace_goal(goal[:2], goal[2])
        outcome = step(task_board, state, *action_and_time)
        return jnp.hstack([outcome.next_state, outcome.reward, outcome.goal])

    return use_jax_configuration(jax.jit(run_packed_step))
