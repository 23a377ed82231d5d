"""Value iteration in one of three backup orders, with a trace of the start value."""

from typing import NamedTuple

import numpy as np

from dynaplan.core.arrays import BoolArray, FloatArray, IntArray
from dynaplan.core.errors import InputError
from dynaplan.core.jit import jit_entry_point
from dynaplan.dynamic_programming.infinite_horizon import compute_optimal_values
from dynaplan.dynamic_programming.sparse_mdp import build_sparse_mdp
from dynaplan.planning.classic.options import build_classic_slots
from dynaplan.planning.option_actions import add_option_actions
from dynaplan.settings.planning_study import StudyPlanSettings
from dynaplan.worlds.finite.mdp import Dynamics
from dynaplan.worlds.world import World

MAX_STATE_COUNT = 10_000
MAX_PASSES = 20_000
CONVERGENCE_TOLERANCE = 1e-9
RECORDED_SWEEP_COUNT = 3


class ValueIterationTrace(NamedTuple):
    look_aheads: IntArray
    """Cumulative look-aheads after each backup, or each synchronous sweep, until the start value is near optimal."""
    start_values: FloatArray
    """The start value at each entry of `look_aheads`."""
    is_near: bool
    """Whether the start value came within the tolerance of the optimum."""
    sweeps_to_reach_all: int | None
    """The number of synchronous sweeps until every value has changed."""
    final_value: float
    """The last start value. Only seed 0 runs to convergence."""
    early_values: list[FloatArray]
    """All state values after each of the first RECORDED_SWEEP_COUNT synchronous sweeps."""


class ValueIterationRunner:
    """Runs the plans of a planning study in one world."""

    def __init__(self, world: World) -> None:
        if world.mdp is None or world.mdp.state_count > MAX_STATE_COUNT or world.gamma == 1:
            raise InputError(
                f"A planning study needs known dynamics, at most {MAX_STATE_COUNT:,} states and gamma below 1, which "
                f"{world.name} has not. Use 'dynaplan plan' for large worlds."
            )
        self.world, self.mdp = world, world.mdp
        self.optimum = float(
            compute_optimal_values(self.mdp, world.gamma)[self.mdp.start_states] @ self.mdp.start_probabilities
        )
        sparse_mdp = build_sparse_mdp(self.mdp.build_dynamics())
        # The value of a terminal state, such as a goal, is fixed at its reward and never backed up.
        self._is_terminal = sparse_mdp.find_terminal_states()
        self._terminal_values = sparse_mdp.rewards.max(axis=1)
        states = np.flatnonzero(~self._is_terminal)
        distances = sparse_mdp.compute_distances(sparse_mdp.can_terminate.any(axis=1) & self.mdp.is_open)
        self._sweep_order = states[np.argsort(distances[states], kind="stable")]

    def run_plan(self, plan: StudyPlanSettings, seed_count: int, tolerance: float) -> list[ValueIterationTrace]:
        """Return one trace, or `seed_count` if `plan.order` is random. `tolerance` is relative to the optimum."""
        slots = build_classic_slots(plan.options, self.world, self.mdp)
        dynamics = add_option_actions(self.mdp.build_dynamics(), slots, self.mdp.gamma, plan.actions).dynamics
        return [
            self._run_seed(dynamics, plan, seed, tolerance)
            for seed in range(seed_count if plan.order == "random" else 1)
        ]

    def _run_seed(
        self, dynamics: Dynamics, plan: StudyPlanSettings, seed: int, tolerance: float
    ) -> ValueIterationTrace:
        mdp, generator, is_synchronous = self.mdp, np.random.default_rng(seed), plan.order == "synchronous"
        values = np.where(self._is_terminal, self._terminal_values, plan.initial_value)
        look_ahead_batches, start_values, early_values, sweeps_to_reach_all = [], [], [], None
        for pass_number in range(1, MAX_PASSES):
            states = (
                generator.choice(self._sweep_order, len(self._sweep_order))
                if plan.order == "random"
                else self._sweep_order
            )
            previous_values = values.copy()
            source_values = previous_values if is_synchronous else values
            pass_look_aheads, pass_start_values = _apply_backups(
                dynamics, mdp.gamma, states, source_values, values, mdp.start_states, mdp.start_probabilities
            )
            look_ahead_batches.append(pass_look_aheads.sum(keepdims=True) if is_synchronous else pass_look_aheads)
            start_values.append(pass_start_values[-1:] if is_synchronous else pass_start_values)
            if is_synchronous and pass_number <= RECORDED_SWEEP_COUNT:
                early_values.append(values.copy())
            if is_synchronous and not sweeps_to_reach_all and (values[states] != plan.initial_value).all():
                sweeps_to_reach_all = pass_number
            # Every seed converges to the same values, so only seed 0 runs to convergence.
            if seed > 0 and self._is_near_optimum(pass_start_values, tolerance).any():
                break
            # A random pass can miss the unconverged states, so convergence is tested by a full, uncounted sweep.
            next_values = values.copy()
            _apply_backups(
                dynamics, mdp.gamma, self._sweep_order, values, next_values, mdp.start_states, mdp.start_probabilities
            )
            if np.allclose(
                next_values, values, rtol=CONVERGENCE_TOLERANCE, atol=CONVERGENCE_TOLERANCE * abs(self.optimum)
            ):
                break

        look_aheads, curve = np.concatenate(look_ahead_batches).cumsum(), np.concatenate(start_values)
        is_near = self._is_near_optimum(curve, tolerance)
        end = is_near.argmax() + 1 if is_near.any() else len(curve)
        return ValueIterationTrace(
            look_aheads[:end], curve[:end], bool(is_near.any()), sweeps_to_reach_all, float(curve[-1]), early_values
        )

    def _is_near_optimum(self, start_values: FloatArray, tolerance: float) -> BoolArray:
        return np.abs(start_values - self.optimum) <= tolerance * abs(self.optimum)


@jit_entry_point
def _apply_backups(
    dynamics: Dynamics,
    gamma: float,
    states: IntArray,
    source_values: FloatArray,
    target_values: FloatArray,
    start_states: IntArray,
    start_probabilities: FloatArray,
) -> tuple[IntArray, FloatArray]:
    """Back up `states` in order, and return the look-aheads of each backup and the start value after it.

    For in-place backups, `source_values` and `target_values` are the same array.
    """
    look_aheads, start_values = np.zeros(len(states), np.int64), np.zeros(len(states))
    for index, state in enumerate(states):
        best_value = -np.inf
        for pair in range(state * dynamics.action_count, (state + 1) * dynamics.action_count):
            outcomes = dynamics.outcomes[dynamics.outcome_offsets[pair] : dynamics.outcome_offsets[pair + 1]]
            if len(outcomes):
                look_aheads[index] += 1
                value = 0.0
                for outcome in outcomes:
                    next_value = 0.0 if outcome.terminal else source_values[outcome.next_state]
                    value += outcome.probability * (outcome.reward + gamma * next_value)
                best_value = max(best_value, value)
        if look_aheads[index]:
            target_values[state] = best_value
        for start_index in range(len(start_states)):
            start_values[index] += start_probabilities[start_index] * target_values[start_states[start_index]]
    return look_aheads, start_values
