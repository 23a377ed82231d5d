"""The Tower of Hanoi.

Digit d of a state, in base 3, is the peg of the d-th smallest disc. All discs start on peg 0, and the episode ends
when all are on peg 2. An action makes the one legal move between two pegs, or none if both are empty.
"""

from typing import Annotated

import numpy as np
from pydantic import Field

from dynaplan.core.arrays import IntArray
from dynaplan.settings.base import Settings
from dynaplan.settings.world import WorldSettings
from dynaplan.worlds.finite.mdp import (
    OUTCOME,
    Dynamics,
    Mdp,
    check_outcome_count,
    compute_default_episode_limit,
    compute_default_gamma,
    compute_slip_probabilities,
    make_stationary_mdp,
)

PEG_PAIRS = ((0, 1), (0, 2), (1, 2))
"""The two pegs of each action."""


class HanoiSettings(Settings):
    discs: Annotated[int, Field(ge=1, le=100)] = 5
    """There are 3 ** discs states, and the shortest solution has 2 ** discs − 1 moves."""


def build_hanoi(hanoi_settings: HanoiSettings, settings: WorldSettings, needs_task: bool = True) -> Mdp:
    """Return the MDP of the puzzle. If `needs_task` is false no state is terminal, as multi-goal planners require."""
    state_count = 3**hanoi_settings.discs
    probabilities = compute_slip_probabilities(len(PEG_PAIRS), settings.slip)
    actions, executed_actions = np.nonzero(probabilities)
    check_outcome_count(state_count * len(actions), f"The Tower of Hanoi with {hanoi_settings.discs} discs")

    outcomes = np.zeros((state_count, len(actions)), OUTCOME)
    outcomes["probability"] = probabilities[actions, executed_actions]
    outcomes["next_state"] = _compute_next_states(hanoi_settings.discs)[:, executed_actions]
    outcomes["reward"], outcomes["goal"] = settings.move_reward, -1
    if needs_task:
        goal_state = state_count - 1
        outcomes["next_state"][goal_state] = goal_state
        outcomes["terminal"] = outcomes["next_state"] == goal_state
        if settings.goal_reward is not None:
            outcomes["reward"][outcomes["terminal"]] = settings.goal_reward

    outcome_offsets = np.r_[0, np.tile(np.bincount(actions), state_count).cumsum()]
    dynamics = Dynamics(state_count, len(PEG_PAIRS), outcomes.ravel(), outcome_offsets)
    path_length = 2**hanoi_settings.discs - 1
    mdp = make_stationary_mdp(
        dynamics,
        np.arange(state_count) == 0,
        settings,
        compute_default_episode_limit(path_length, settings.slip, state_count),
    )
    return mdp._replace(gamma=settings.gamma or compute_default_gamma(path_length, settings.slip))


def _compute_next_states(disc_count: int) -> IntArray:
    """Return the next state of each pair, of shape (3**disc_count, 3)."""
    states = np.arange(3**disc_count, dtype=np.int32)
    # Shape (peg, state): 3**d for the smallest disc d on the peg, or 3**disc_count if the peg is empty.
    top_disc_values = np.full((3, len(states)), len(states), np.int32)
    for disc in reversed(range(disc_count)):
        top_disc_values[states // 3**disc % 3, states] = 3**disc

    next_states = []
    for left, right in PEG_PAIRS:
        direction = np.sign(top_disc_values[right] - top_disc_values[left])
        next_states.append(
            states + direction * (right - left) * np.minimum(top_disc_values[left], top_disc_values[right])
        )
    return np.stack(next_states, axis=1)
