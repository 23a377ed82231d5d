"""The compiled driver, which runs `act` and `learn` in a finite MDP with no Python in the loop."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dynaplan.core import saving
from dynaplan.core.arrays import Arrays, IntArray
from dynaplan.core.episode_log import NOT_ENDED, TERMINATED, TIME_LIMIT, EpisodeLog, RolloutSegment, log_step
from dynaplan.core.jit import RandomState, jit_entry_point, jit_inline, jit_inline_ir, make_random_state, mask_sign_bit
from dynaplan.core.saving import stored_as
from dynaplan.core.transition import Transition
from dynaplan.worlds.finite import sampling
from dynaplan.worlds.finite.mdp import Mdp
from dynaplan.worlds.finite.tasks import TaskSequence, TaskSpace
from dynaplan.worlds.rollouts.task_driver import TaskDriver

ActFunction = Callable[[Any, int], int]
LearnFunction = Callable[[Any, Transition], None]
REQUEST_LEARN, REQUEST_ACT, REQUEST_IS_LAST, REQUEST_IS_RANDOM = 1, 2, 4, 8
"""Bit flags of a request from Python: the operations to run, and the transition's `last` and `random` fields."""
BACKUPS_PER_SEGMENT = 5_000_000
"""Compiled code cannot be interrupted, so it returns to Python after this many backups: a fraction of a second."""
BACKUPS_PER_REAL_STEP = 5
"""The approximate cost of one real step, in backups."""
_BETWEEN_EPISODES = -1


@stored_as(transition_random_state="world_random", action_random_state="action_random")
class FiniteEnvironmentState(NamedTuple):
    """The mutable state of the environment during a run."""

    state: IntArray
    """Shape (1,): the current state index, or `_BETWEEN_EPISODES`."""
    transition_random_state: RandomState
    action_random_state: RandomState
    """Samples the actions of the random phase."""
    task: Any
    """A record from `sampling.make_task_record`. The seed and the episode count determine it, so it is not saved."""
    first_visit_steps: Any
    """Shape (states,): the step count at the first visit to each state, or −1. It is empty unless the run measures
    coverage, and is saved by its owner."""


@jit_inline
def _record_visit(first_visit_steps: IntArray, state: int, step_count: int) -> None:
    if first_visit_steps[state] < 0:
        first_visit_steps[state] = step_count


def make_segment_runner(
    act: ActFunction, learn: LearnFunction, compile_with: Callable[[Any], Any] = jit_inline_ir
) -> Callable[..., None]:
    """Return a function that runs one `RolloutSegment` with `act` and `learn`, decorated with `compile_with`.

    It is a closure because Numba cannot cache a function that takes functions as arguments.
    """

    def run_segment(
        agent: Any, mdp: Mdp, environment: FiniteEnvironmentState, segment: RolloutSegment, log: EpisodeLog
    ) -> None:
        state, episode_count, is_acting = environment.state[0], 0, not segment.is_random_phase
        has_time_limit = is_acting or mdp.limit_random_episodes
        for step_index in range(segment.max_steps):
            state = mask_sign_bit(
                sampling.sample_start_state(mdp, environment.task, environment.transition_random_state)
                if state == _BETWEEN_EPISODES
                else state
            )
            action = (
                act(agent, state) if is_acting else sampling.sample_action(mdp, state, environment.action_random_state)
            )
            if not 0 <= action < mdp.action_count:
                raise ValueError("act returned an invalid action; expected an integer in [0, action count)")

            # The world's schedule does not advance during the random phase.
            schedule_episodes = is_acting * max(0, segment.elapsed_episodes + episode_count)
            schedule_steps = is_acting * (segment.elapsed_steps + step_index)
            next_state, reward, terminated, goal = sampling.step(
                mdp,
                environment.task,
                environment.transition_random_state,
                state,
                action,
                schedule_episodes,
                schedule_steps,
            )
            is_last = terminated or (has_time_limit and log.progress.length + 1 >= mdp.episode_limit)
            discount = 0.0 if terminated else mdp.gamma
            transition = Transition(
                state,
                np.int64(action),
                reward,
                discount,
                mask_sign_bit(next_state),
                is_last,
                segment.is_random_phase,
                None,
            )
            learn(agent, transition)

            if len(environment.first_visit_steps):
                _record_visit(environment.first_visit_steps, state, log.progress.steps)
                _record_visit(environment.first_visit_steps, next_state, log.progress.steps + 1)
            log_step(log, reward, TERMINATED if terminated else TIME_LIMIT if is_last else NOT_ENDED, goal)
            state = _BETWEEN_EPISODES if is_last else next_state
            episode_count += is_last
            if episode_count == segment.max_episodes:
                break
        environment.state[0] = state

    return compile_with(run_segment)  # type: ignore[no-any-return]


def make_request_handler(act: ActFunction, learn: LearnFunction) -> Callable[..., int]:
    """Return a function that processes one step from Python: it calls `learn`, `act` or both, as `request` says.

    That function returns the action for `next_state`, or 0 if `request` lacks `REQUEST_ACT`.
    """

    def handle_request(
        agent: Any, state: int, action: int, reward: float, discount: float, next_state: int, request: int
    ) -> int:
        if request & REQUEST_LEARN:
            is_last, is_random = request & REQUEST_IS_LAST > 0, request & REQUEST_IS_RANDOM > 0
            learn(agent, Transition(state, action, reward, discount, next_state, is_last, is_random, None))
        return act(agent, next_state) if request & REQUEST_ACT else 0

    return jit_inline_ir(handle_request)


@jit_entry_point
def seed_numba(seed: int) -> None:
    """Seed Numba's own generator, so that `np.random` in the user's compiled functions follows the run's seed."""
    np.random.seed(seed)  # noqa: NPY002


class CompiledDriver:
    """Runs an agent in `mdp`. `segment_runner` comes from `make_segment_runner`, with the agent state bound."""

    def __init__(self, mdp: Mdp, segment_runner: Callable[..., None], seed: int, planning_steps: int) -> None:
        self.mdp, self._run_compiled_segment = mdp, segment_runner
        self.segment_steps = 1 + BACKUPS_PER_SEGMENT // (BACKUPS_PER_REAL_STEP + planning_steps)
        random_states = make_random_state(seed, "world"), make_random_state(seed, "random phase")
        self.environment_state = FiniteEnvironmentState(
            np.array([_BETWEEN_EPISODES]), *random_states, sampling.make_task_record(None), np.zeros(0, np.int64)
        )

    def record_first_visits(self, first_visit_steps: IntArray) -> None:
        """From now on, replace the negative entry of each visited state in `first_visit_steps` by the step count."""
        self.environment_state = self.environment_state._replace(first_visit_steps=first_visit_steps)

    def run_segment(self, segment: RolloutSegment, log: EpisodeLog) -> None:
        self._run_compiled_segment(self.mdp, self.environment_state, segment, log)

    def save_state(self) -> Arrays:
        return saving.flatten_arrays(self.environment_state._replace(task=None, first_visit_steps=None))

    def restore_state(self, arrays: Arrays) -> None:
        current = self.environment_state
        restored = saving.unflatten_arrays(current._replace(task=None, first_visit_steps=None), arrays)
        self.environment_state = restored._replace(task=current.task, first_visit_steps=current.first_visit_steps)


class CompiledTaskDriver(TaskDriver, CompiledDriver):
    """A driver for a finite world with tasks."""

    def __init__(
        self,
        task_space: TaskSpace,
        segment_runner: Callable[..., None],
        seed: int,
        planning_steps: int,
        announce: Callable[[int], None],
        random_steps: int,
    ) -> None:
        super().__init__(task_space.mdp, segment_runner, seed, planning_steps)
        self.environment_state = self.environment_state._replace(task=sampling.make_task_record(task_space))
        self._task_space, self._tasks, self._announce = task_space, TaskSequence(task_space, seed), announce
        self.task_settings, self.random_steps = task_space.settings, random_steps

    def set_task(self, task_index: int, should_announce: bool) -> None:
        task = self._tasks[task_index]
        sampling.set_task(self.environment_state.task, self._task_space, task)
        if should_announce:
            self._announce(task.goal)

    def take_steps(self, segment: RolloutSegment, log: EpisodeLog, should_truncate: bool = False) -> None:
        mdp = self.mdp
        if segment.is_random_phase:
            limit = 1 if should_truncate else self._task_space.get_episode_limit(is_random=True)
            mdp = mdp._replace(episode_limit=limit)
        self._run_compiled_segment(mdp, self.environment_state, segment, log)
