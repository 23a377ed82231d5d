"""Numba functions that sample start states, actions and transitions of a finite MDP."""

from collections.abc import Callable
from typing import Any

from dynaplan.core.arrays import make_record, make_record_dtype
from dynaplan.core.jit import Box, RandomState, jit_entry_point, jit_helper, jit_inline, sample_integer, sample_uniform
from dynaplan.worlds import schedule
from dynaplan.worlds.finite.mdp import Mdp
from dynaplan.worlds.finite.tasks import FiniteTask, TaskSpace

NO_GOAL = -1
WEIGHTED_START, UNIFORM_START = -1, -2
"""Start distributions: `Mdp.start_probabilities`, which takes linear time in the number of starts, or uniform."""
CURRENT_TASK = make_record_dtype(
    start="i8",  # a state, WEIGHTED_START or UNIFORM_START
    goal="i8",  # a state, or NO_GOAL
    goal_index="i8",
    has_goal_reward="?",
    goal_reward="f8",
)

_compute_period: Callable[..., int] = jit_inline(schedule.compute_period)
_get_goal_reward: Callable[..., float] = jit_inline(schedule.get_goal_reward)


def make_task_record(task_space: TaskSpace | None) -> Any:
    """Return a `CURRENT_TASK` record with no goal, for the random phase or a world without tasks."""
    task = make_record(CURRENT_TASK)
    if task_space and task_space.goal_reward is not None:
        task["has_goal_reward"], task["goal_reward"] = True, task_space.goal_reward
    set_task(task, task_space, None)
    return task


def set_task(task_record: Any, task_space: TaskSpace | None, task: FiniteTask | None) -> None:
    """Write `task` into `task_record`. If `task` is None, the record gets no goal and a random start."""
    start_distribution = UNIFORM_START if task_space and task_space.has_uniform_starts else WEIGHTED_START
    task_record["start"], task_record["goal"], task_record["goal_index"] = task or (
        start_distribution,
        NO_GOAL,
        NO_GOAL,
    )


@jit_inline
def sample_start_state(mdp: Mdp, task: Any, random_state: RandomState) -> int:
    """Return the start state of `task`, a `CURRENT_TASK` record, or sample one if it names a distribution."""
    if task.start >= 0:
        return int(task.start)
    if task.start == UNIFORM_START:
        return int(mdp.start_states[sample_integer(random_state, len(mdp.start_states))])
    index = 0
    if len(mdp.start_states) > 1:
        remainder = sample_uniform(random_state) - mdp.start_probabilities[0]
        while remainder >= 0 and index < len(mdp.start_states) - 1:
            index += 1
            remainder -= mdp.start_probabilities[index]
    return int(mdp.start_states[index])


@jit_inline
def sample_action(mdp: Mdp, state: int, random_state: RandomState) -> int:
    """Sample uniformly from the actions allowed in `state`. They are counted only if the first sample is masked."""
    action = sample_integer(random_state, mdp.action_count)
    return action if _is_allowed(mdp, state, action) else _sample_allowed_action(mdp, state, random_state)


@jit_helper
def _sample_allowed_action(mdp: Mdp, state: int, random_state: RandomState) -> int:
    allowed_count = 0
    for action in range(mdp.action_count):
        allowed_count += _is_allowed(mdp, state, action)
    skip_count = sample_integer(random_state, allowed_count)
    for action in range(mdp.action_count):
        skip_count -= _is_allowed(mdp, state, action)
        if skip_count < 0:
            return action
    return 0


@jit_inline
def _is_allowed(mdp: Mdp, state: int, action: int) -> bool:
    """Return whether the pair has outcomes. Only maps have several layouts, and they have no masks."""
    pair = state * mdp.action_count + action
    return bool(mdp.outcome_offsets[pair + 1] > mdp.outcome_offsets[pair])


@jit_inline
def sample_outcome(outcomes: Any, index: int, end: int, random_state: RandomState) -> Any:
    """Sample a record from `outcomes[index:end]`. A single outcome consumes no random number."""
    if end - index > 1:
        remainder = sample_uniform(random_state) - outcomes[index].probability
        while remainder >= 0 and index < end - 1:
            index += 1
            remainder -= outcomes[index].probability
    return outcomes[index]


@jit_inline
def step(
    mdp: Mdp, task: Any, random_state: RandomState, state: int, action: int, episodes: int, steps: int
) -> tuple[int, float, bool, int]:
    """Sample a transition, and return its next state, reward, termination flag and goal index (or `NO_GOAL`).

    `task` is a `CURRENT_TASK` record. `episodes` and `steps` count from the end of the random phase.
    """
    layout = 0
    while layout < len(mdp.layout_change_steps) and steps >= mdp.layout_change_steps[layout]:
        layout += 1
    pair = (layout * mdp.state_count + state) * mdp.action_count + action
    outcome = sample_outcome(mdp.outcomes, mdp.outcome_offsets[pair], mdp.outcome_offsets[pair + 1], random_state)
    reward = outcome.reward
    if outcome.next_state == task.goal:
        return outcome.next_state, task.goal_reward if task.has_goal_reward else reward, True, task.goal_index
    if outcome.goal >= 0:
        reward = _get_goal_reward(
            mdp.schedule, outcome.goal, _compute_period(mdp.schedule, outcome.goal, episodes, steps)
        )
    return outcome.next_state, reward, outcome.terminal, outcome.goal


@jit_entry_point
def sample_start_state_boxed(arguments: Box[tuple[Mdp, Any, RandomState]]) -> int:
    mdp, task, random_state = arguments.content
    return sample_start_state(mdp, task, random_state)


@jit_entry_point
def step_boxed(
    arguments: Box[tuple[Mdp, Any, RandomState]], state: int, action: int, episodes: int, steps: int
) -> tuple[int, float, bool, int]:
    mdp, task, random_state = arguments.content
    return step(mdp, task, random_state, state, action, episodes, steps)
