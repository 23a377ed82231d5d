"""Sampling of board states and random transitions, for pretraining and evaluating neural models."""

import numpy as np

from dynaplan.core.arrays import Array, BoolArray, FloatArray
from dynaplan.worlds.pinball.board import ACTION_COUNT, Board, check_unblocked
from dynaplan.worlds.vector_interfaces import StateSampler, VectorTransitions

STEPS_BETWEEN_RESETS = 10
SUBGOAL_RESET_PROBABILITY = 0.01
"""This and `STEPS_BETWEEN_RESETS` are from section 5.3.1 of the thesis."""
HEAT_MAP_RESOLUTION = 80
"""The thesis's heat maps show 6,400 states."""
LANDMARK_COUNT_SCALE, MAX_LANDMARK_COUNT = 0.09, 10_000
"""The landmark count is `LANDMARK_COUNT_SCALE / ball_radius**2`, or 400 for radius 0.015. Landmarks then lie slightly
more than one ball diameter apart."""
MAX_REJECTION_ROUNDS, MIN_CANDIDATE_COUNT = 200, 256
"""Clear positions are found by rejection sampling. These limits bound its work on a crowded board."""


class BoardStateSampler(StateSampler):
    centre = np.array([0.5, 0.5, 0, 0])
    width = np.array([1.0, 1, 3, 3])  # a velocity lies within ±√2

    def __init__(self, board: Board, task_goals: FloatArray | None = None) -> None:
        """With tasks, `task_goals` holds the listed goals, of shape (goal, 2), and `board` has no goal of its own."""
        self.board, self._task_goals = board, task_goals
        self.landmark_count = min(round(LANDMARK_COUNT_SCALE / board.ball_radius**2), MAX_LANDMARK_COUNT)

    def get_goal_positions(self) -> FloatArray:
        if self._task_goals is not None:
            return self._task_goals
        board = self.board
        first_periods = board.schedule.offset // board.schedule.period_length % board.position_count
        return np.asarray(board.goal_positions[np.arange(len(first_periods)), first_periods])

    def check_positions(self, positions: Array, error_prefix: str) -> None:
        check_unblocked(self.board, positions, error_prefix)

    def sample_transitions(
        self, count: int, subgoals: Array, radii: Array, generator: np.random.Generator
    ) -> VectorTransitions:
        """Follow section 5.3.1: reset to a random state every ten steps, and to a start position after a goal."""
        from dynaplan.worlds.pinball import physics  # loads JAX

        reset_count = count // STEPS_BETWEEN_RESETS + 1
        positions = self._sample_clear_positions(reset_count, generator)
        is_at_subgoal = generator.random(reset_count) < SUBGOAL_RESET_PROBABILITY
        subgoal_indices = generator.integers(max(1, len(subgoals)), size=reset_count)
        for index, (subgoal, radius) in enumerate(zip(subgoals, radii, strict=True)):
            is_selected = is_at_subgoal & (subgoal_indices == index)
            positions[is_selected] = self._sample_clear_positions(is_selected.sum(), generator, subgoal, radius)
        reset_states = np.column_stack([positions, generator.uniform(-1, 1, (reset_count, 2))])
        actions = generator.integers(ACTION_COUNT, size=count)
        start_samples = generator.random(count)
        board = physics.copy_to_device(self.board)
        transitions: VectorTransitions = physics.run_action_sequence(
            board, actions, STEPS_BETWEEN_RESETS, reset_states, start_samples
        )
        return transitions

    def make_state_grid(self) -> FloatArray:
        y, x = (np.indices((HEAT_MAP_RESOLUTION, HEAT_MAP_RESOLUTION)) + 0.5) / HEAT_MAP_RESOLUTION
        return _append_zero_velocity(np.stack([x, y], axis=-1))

    def is_valid_state(self, states: Array) -> BoolArray:
        return self.board.is_clear(states[:, :2])

    def sample_states_near(
        self, position: Array, radius: float, count: int, generator: np.random.Generator
    ) -> FloatArray:
        return _append_zero_velocity(self._sample_clear_positions(count, generator, position, radius))

    def _sample_clear_positions(
        self, count: int, generator: np.random.Generator, centre: Array | None = None, radius: float = 0
    ) -> FloatArray:
        """Return `count` positions where the ball touches no obstacle, within `radius` of `centre` if given."""
        accepted = np.zeros((0, 2))
        for _ in range(MAX_REJECTION_ROUNDS):
            candidates = generator.random((max(count, MIN_CANDIDATE_COUNT), 2))
            if centre is not None:
                candidates = centre + radius * (2 * candidates - 1)
                candidates = candidates[np.linalg.norm(candidates - centre, axis=1) < radius]
            accepted = np.concatenate([accepted, candidates[self.board.is_clear(candidates)]])
            if len(accepted) >= count:
                break
        return np.resize(accepted if len(accepted) else self.board.start_positions, (count, 2))


def _append_zero_velocity(positions: FloatArray) -> FloatArray:
    return np.concatenate([positions, np.zeros_like(positions)], axis=-1)
