"""Trials of planners on random tasks: the look-aheads of one episode, and the exact value of the policy."""

import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dynaplan.core.errors import InputError
from dynaplan.planning.goal_free_mdp import GoalFreeMdp
from dynaplan.planning.planner import Planner
from dynaplan.planning.policy_value import compute_policy_value
from dynaplan.planning.search_algorithms import Dijkstra
from dynaplan.planning.sweep_algorithms import EXTRAPOLATED_SWEEPS, REFERENCE_PRECISION, PrioritizedSweeping
from dynaplan.subgoals.landmarks.graph import COST_TIE_TOLERANCE, NONE

MAX_FAILED_SAMPLES = 50


class PlanningTask(NamedTuple):
    """A start state and a goal state. The field names are columns of the report's table of trials."""

    start: int
    goal: int
    optimum: float
    """The optimal value of `start`."""
    one_pass: int
    """The number of state-action pairs whose state is nearer to `goal` than `start` is."""


class PlanningTrial(NamedTuple):
    """The measurements of one planner on one task. The field names are columns of the report's table of trials."""

    look_aheads_before: int
    """The look-aheads until the first action is returned."""
    look_aheads_acting: int
    """The look-aheads from the first action until the end of one episode."""
    seconds_before: float
    seconds_acting: float
    steps: int
    """The length of that episode."""
    value: float
    """The exact value of the plan's policy at the start."""
    has_followed_option: bool
    """Whether any action of that episode was that of an option."""


def sample_tasks(model: GoalFreeMdp, seed: int) -> Iterator[PlanningTask]:
    """Yield tasks indefinitely, each with a uniformly random goal and a random start that can reach it."""
    if not len(model.possible_goals):
        raise InputError(f"{model.world.name} has no state that is reachable from another and can be a goal.")
    generator, search = np.random.default_rng(seed), Dijkstra(model)
    action_counts = (np.diff(model.dynamics.outcome_offsets) > 0).reshape(model.mdp.state_count, -1).sum(axis=1)
    reference = PrioritizedSweeping(model, REFERENCE_PRECISION)
    failure_count = 0
    while failure_count < MAX_FAILED_SAMPLES:
        goal = int(generator.choice(model.possible_goals))
        search.set_goal(goal)
        search.settle_within_cost(np.inf)
        costs, settled_states = (
            search.search.labels["cost"],
            search.search.order[: search.search.status["settled_count"]],
        )
        start = int(generator.choice(np.sort(settled_states[1:])))
        optimum = _compute_optimum(reference, start, goal)
        failure_count = failure_count + 1 if optimum == -np.inf else 0
        if not failure_count:
            nearer_states = settled_states[costs[settled_states] < costs[start] * (1 - COST_TIE_TOLERANCE)]
            yield PlanningTask(start, goal, optimum, int(action_counts[nearer_states].sum()))
    raise InputError(
        f"At γ = 1 hardly any goal of {model.world.name} can be reached with probability 1. Use a lower gamma."
    )


def _compute_optimum(reference: PrioritizedSweeping, start: int, goal: int) -> float:
    """Return the optimal value of `start`: by sweeps around `goal` if they suffice, and else by policy iteration.

    A small change in a sweep implies a small error only if the sweeps converge quickly.
    """
    model = reference.model
    if model.has_local_values and model.is_goal_beneficial(goal):
        reference.set_goal(goal)
        _, optimum = reference.query_state(start)
        if reference.sweep_count <= 2 * EXTRAPOLATED_SWEEPS:
            return optimum
    return model.solve_task(start, goal, model.gamma)


def run_trial(planner: Planner, task: PlanningTask, seed: int) -> PlanningTrial:
    """Plan for `task.goal` and run one episode. Then evaluate the policy, without counting those look-aheads."""
    model, generator = planner.model, np.random.default_rng([seed, task.goal])
    dynamics = model.dynamics
    start_time = time.perf_counter()
    plan = planner.plan(model.observations[task.goal])
    action, _ = plan.query_state(task.start)
    seconds_before, look_aheads_before = time.perf_counter() - start_time, plan.look_aheads

    policy = np.full(dynamics.state_count, NONE, np.int32)
    state, step_count, seconds_acting = task.start, 0, 0.0
    while step_count < max(model.mdp.episode_limit, model.state_count):
        policy[state] = action
        pair = state * dynamics.action_count + action
        outcome = dynamics.outcomes[dynamics.outcome_offsets[pair] : dynamics.outcome_offsets[pair + 1]]
        index = (outcome["probability"].cumsum()[:-1] <= generator.random()).sum() if len(outcome) > 1 else 0
        state, step_count = int(outcome[index]["next_state"]), step_count + 1
        is_stuck = policy[state] != NONE and not model.transitions.is_stochastic
        if state == task.goal or outcome[index]["terminal"] or is_stuck:
            break
        start_time = time.perf_counter()
        action, _ = plan.query_state(state)
        seconds_acting += time.perf_counter() - start_time

    look_aheads_acting, has_followed_option = plan.look_aheads - look_aheads_before, plan.has_followed_option
    value = compute_policy_value(model, plan, task.start, task.goal, policy, task.optimum)
    return PlanningTrial(
        look_aheads_before, look_aheads_acting, seconds_before, seconds_acting, step_count, value, has_followed_option
    )
