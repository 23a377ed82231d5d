"""Removal of dead ends: states whose actions are all infeasible, and whose value is therefore −inf."""

import numpy as np

from dynaplan.core.arrays import BoolArray, IntArray
from dynaplan.core.errors import InputError
from dynaplan.worlds.finite.mdp import Dynamics


def remove_dead_ends(dynamics: Dynamics, is_terminal: BoolArray, start_states: IntArray, name: str) -> Dynamics:
    """Return `dynamics` without the actions that may lead to a nonterminal state with no feasible action.

    Infeasible actions have no outcomes. `is_terminal` has shape (state,). If one of `start_states` is left with no
    action, an `InputError` is raised whose message begins with `name`.
    """
    from scipy import sparse

    is_allowed = (np.diff(dynamics.outcome_offsets) > 0).reshape(dynamics.state_count, dynamics.action_count)
    edges = dynamics.outcomes["next_state"], dynamics.compute_pair_indices()
    predecessor_pairs = sparse.csr_array(
        (np.ones(len(edges[0]), bool), edges), shape=(dynamics.state_count, is_allowed.size)
    )
    dead_ends = np.flatnonzero(~is_allowed.any(axis=1) & ~is_terminal)
    while len(dead_ends):
        pairs = predecessor_pairs[dead_ends].indices
        states, actions = np.divmod(pairs[is_allowed.ravel()[pairs]], dynamics.action_count)
        is_allowed[states, actions] = False
        dead_ends = np.unique(states[~is_allowed[states].any(axis=1)])
    for start in start_states[~is_allowed[start_states].any(axis=1)][:1]:
        raise InputError(
            f"{name}: from the start state {start}, every policy may reach a state whose actions are all infeasible "
            "(reward -inf). Give that state a feasible action, or make it terminal."
        )
    return dynamics.remove_masked_actions(is_allowed)
