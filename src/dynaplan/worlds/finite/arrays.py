"""`FiniteMDP`: a finite MDP that a user defines by arrays or by a successor function."""

from collections.abc import Callable, Hashable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dynaplan.core.arrays import BoolArray, FloatArray, IntArray
from dynaplan.core.errors import InputError
from dynaplan.settings.world import WorldSettings
from dynaplan.worlds.finite.feasibility import remove_dead_ends
from dynaplan.worlds.finite.mdp import Dynamics, Mdp, build_outcome_table, is_normalized, make_stationary_mdp
from dynaplan.worlds.finite.successors import DEFAULT_MAX_STATES, enumerate_states, to_hashable_state

_TRANSITIONS_HINT = (
    "Give an array of state × action × next state, or a sparse state × next state matrix for each action."
)
_REWARDS_HINT = "Give one for each state, or state × action, or arrange them as transitions."


@dataclass(frozen=True, eq=False)
class FiniteMDP:
    """A finite MDP, defined by arrays or by `from_successors`. Pass it as the `source` of an experiment's world."""

    transitions: Any
    """Probabilities of shape (state, action, next state), or a list with one sparse matrix per action."""
    rewards: Any
    """Rewards of shape (state,), paid for acting in the state, or (state, action), or in either form of `transitions`.

    An action whose expected reward is −inf is infeasible, and is masked.
    """
    start: int | ArrayLike = 0
    """A state index, a probability vector of shape (state,), or a Boolean mask of equally likely start states."""
    terminal: Sequence[int] | ArrayLike = ()
    """The states whose entry terminates an episode, as a list of indices or a mask."""
    states: Sequence[Any] = field(default=(), repr=False, kw_only=True)
    """Set by `from_successors`: the user's state object for each state index."""
    _state_indices: Mapping[Hashable, int] = field(default_factory=dict, repr=False, kw_only=True)

    @classmethod
    def from_successors(
        cls,
        successors: Callable[[Any, Any], Any],
        start: Hashable,
        actions: int | Sequence[Any],
        is_terminal: Callable[[Any], bool] = lambda state: False,
        max_states: int = DEFAULT_MAX_STATES,
    ) -> "FiniteMDP":
        """Return the MDP of all states that are reachable from `start`, indexed from 0 in order of discovery.

        `successors(state, action)` returns `(next state, reward)`, or a list of `(probability, next state, reward)`. A
        state is any hashable value. `actions` is a list of actions, or their count. Entering a state for which
        `is_terminal` is true terminates the episode. A reward of −inf marks an action as infeasible. More than
        `max_states` states raise an `InputError`.
        """
        action_list = list(range(actions) if isinstance(actions, int | np.integer) else actions)
        if not action_list:
            raise _make_error(f"there are no actions: actions is {actions!r}. Give a list of actions, or their count.")
        dynamics, state_indices, terminal = enumerate_states(successors, start, action_list, is_terminal, max_states)
        return cls(
            dynamics, rewards=None, terminal=tuple(terminal), states=list(state_indices), _state_indices=state_indices
        )

    def number_of(self, state: Hashable) -> int:
        """Return the index that agents, planners and `solve` use for `state`, a state found by `from_successors`."""
        state = to_hashable_state(state)
        if state not in self._state_indices:
            raise _make_error(f"{state!r:.80} is not among the states that from_successors found from the start.")
        return self._state_indices[state]

    def find_dead_ends(self, mdp: Mdp) -> BoolArray:
        """Return the mask of nonterminal states with no feasible action. `mdp` is the result of `build_mdp`."""
        if isinstance(self.transitions, Dynamics) and not np.size(self.terminal):
            return np.zeros(mdp.state_count, bool)
        has_actions = np.diff(mdp.outcome_offsets[:: mdp.action_count]) > 0
        return np.asarray(~has_actions & ~_read_terminal_mask(self.terminal, mdp.state_count))

    def build_mdp(self, settings: WorldSettings) -> Mdp:
        """Validate the arrays and convert them to an outcome table. Rounded probabilities are renormalized."""
        if isinstance(self.transitions, Dynamics):
            return make_stationary_mdp(
                self.transitions, _read_start_probabilities(self.start, len(self.states)), settings
            )
        state_count, action_count, entries = _read_transitions(self.transitions)
        is_terminal = _read_terminal_mask(self.terminal, state_count)
        start_probabilities = _read_start_probabilities(self.start, state_count)
        if start_probabilities[is_terminal].any():
            state = np.flatnonzero(start_probabilities * is_terminal)[0]
            raise _make_error(f"start includes a terminal state, {state}. Give only nonterminal starts.")

        entries = entries.select_rows(~is_terminal[entries.state])
        pairs = entries.state * action_count + entries.action
        rewards, is_infeasible = _read_rewards(entries, self.rewards, action_count, is_terminal)
        is_feasible = ~is_infeasible.ravel()[pairs]
        entries = entries.select_rows(is_feasible)
        pairs, rewards = pairs[is_feasible], rewards[is_feasible]
        if not np.isfinite(rewards).all():
            index = np.isfinite(rewards).argmin()
            raise _make_error(
                f"rewards holds {rewards[index]} for state {entries.state[index]} and action {entries.action[index]}. "
                "NaN and +inf are not rewards: give finite numbers, or -inf for an infeasible action."
            )
        probability_sums = np.bincount(pairs, entries.probability, state_count * action_count)
        is_distribution = is_normalized(probability_sums, np.bincount(pairs, minlength=state_count * action_count))
        is_distribution[pairs[entries.probability < 0]] = False
        for state, action in np.argwhere(
            ~is_distribution.reshape(state_count, action_count) & ~is_terminal[:, None] & ~is_infeasible
        )[:1]:
            raise _make_error(
                f"transitions[{state}, {action}], for state {state} and action {action}, is not a distribution: "
                f"it sums to {probability_sums[state * action_count + action]:.7g}. Give probabilities from 0 to 1 "
                "that sum to 1, or the reward -inf if the action is infeasible."
            )

        outcome_table = build_outcome_table(
            pairs,
            state_count * action_count,
            probability=entries.probability / probability_sums.round(12)[pairs],
            reward=rewards,
            next_state=entries.next_state,
            terminal=is_terminal[entries.next_state],
        )
        dynamics = Dynamics(state_count, action_count, *outcome_table)
        if is_infeasible.any():
            dynamics = remove_dead_ends(dynamics, is_terminal, np.flatnonzero(start_probabilities), "FiniteMDP")
        return make_stationary_mdp(dynamics, start_probabilities, settings)


class _TransitionEntries(NamedTuple):
    """The transitions with nonzero probability, in coordinate format. Each field has shape (entry,)."""

    state: IntArray
    action: IntArray
    next_state: IntArray
    probability: FloatArray

    def select_rows(self, mask: BoolArray) -> "_TransitionEntries":
        return _TransitionEntries(self.state[mask], self.action[mask], self.next_state[mask], self.probability[mask])


def _make_error(message: str) -> InputError:
    return InputError(f"FiniteMDP: {message}")


def _read_sparse_matrices(value: Any) -> list[Any]:
    """Return one CSR matrix per action, or an empty list if `value` is not a list with sparse matrices."""
    from scipy import sparse

    is_list = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.dtype == object)
    if not is_list or not any(map(sparse.issparse, value)):
        return []
    matrices = [sparse.csr_array(matrix, dtype=float, copy=True) for matrix in value]
    for matrix in matrices:
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
    return matrices


def _read_dense_array(value: Any, name: str, hint: str) -> FloatArray:
    try:
        return np.asarray(value, float)
    except (TypeError, ValueError):
        raise _make_error(f"{name} is not an array of numbers with rows of one length. {hint}") from None


def _read_transitions(transitions: Any) -> tuple[int, int, _TransitionEntries]:
    """Return the state count, the action count and the nonzero entries of `transitions`."""
    if matrices := _read_sparse_matrices(transitions):
        state_count = matrices[0].shape[0]
        if not state_count or any(matrix.shape != (state_count, state_count) for matrix in matrices):
            raise _make_error(f"transitions has shapes {[matrix.shape for matrix in matrices]}. {_TRANSITIONS_HINT}")
        coo_matrices = [matrix.tocoo() for matrix in matrices]
        entries = _TransitionEntries(
            state=np.concatenate([coo.row for coo in coo_matrices], dtype=np.int64),
            action=np.repeat(np.arange(len(coo_matrices)), [coo.nnz for coo in coo_matrices]),
            next_state=np.concatenate([coo.col for coo in coo_matrices]),
            probability=np.concatenate([coo.data for coo in coo_matrices]),
        )
        return state_count, len(matrices), entries

    dense = _read_dense_array(transitions, "transitions", _TRANSITIONS_HINT)
    if dense.ndim != 3 or dense.shape[0] != dense.shape[2] or not dense.size:
        is_action_major = dense.ndim == 3 and dense.shape[1] == dense.shape[2] > 0
        hint = "If its first axis is the action, give numpy.swapaxes(transitions, 0, 1)." if is_action_major else ""
        raise _make_error(f"transitions has shape {dense.shape}. {hint or _TRANSITIONS_HINT}")
    state, action, next_state = np.nonzero(dense)
    return (
        dense.shape[0],
        dense.shape[1],
        _TransitionEntries(state, action, next_state, dense[state, action, next_state]),
    )


def _read_rewards(
    entries: _TransitionEntries, value: Any, action_count: int, is_terminal: BoolArray
) -> tuple[FloatArray, BoolArray]:
    """Return the reward of each of `entries`, and the (state, action) mask of pairs whose expected reward is −inf."""
    state_count = len(is_terminal)
    is_infeasible = np.zeros((state_count, action_count), bool)
    if matrices := _read_sparse_matrices(value):
        if [matrix.shape for matrix in matrices] != [(state_count, state_count)] * action_count:
            raise _make_error(f"rewards has shapes {[matrix.shape for matrix in matrices]}. {_REWARDS_HINT}")
        rewards = np.zeros(len(entries.state))
        for action, matrix in enumerate(matrices):
            is_infeasible[matrix.tocoo().row[np.isneginf(matrix.data)], action] = True
            is_action = entries.action == action
            if is_action.any():
                rewards[is_action] = matrix[entries.state[is_action], entries.next_state[is_action]]
    else:
        valid_shapes = [(state_count,), (state_count, action_count), (state_count, action_count, state_count)]
        is_small_and_sparse = hasattr(value, "toarray") and value.shape in valid_shapes[:2]
        dense = _read_dense_array(value.toarray() if is_small_and_sparse else value, "rewards", _REWARDS_HINT)
        if dense.shape not in valid_shapes:
            raise _make_error(
                f"rewards has shape {dense.shape}, with {state_count} states and {action_count} actions. "
                + _REWARDS_HINT
            )
        if dense.ndim == 1:
            _check_terminal_rewards(dense, is_terminal)
        rewards = dense[(entries.state, entries.action, entries.next_state)[: dense.ndim]]
        is_infeasible |= np.isneginf(dense).reshape(state_count, action_count if dense.ndim > 1 else 1, -1).any(axis=2)
    # A reward of −inf for a next state that has probability 0 counts only where the action has no next state.
    is_infeasible[entries.state, entries.action] = False
    is_infeasible[entries.state[np.isneginf(rewards)], entries.action[np.isneginf(rewards)]] = True
    return rewards, is_infeasible


def _check_terminal_rewards(state_rewards: FloatArray, is_terminal: BoolArray) -> None:
    """Raise an `InputError` if a terminal state has a nonzero reward that no nonterminal state has.

    Textbooks differ on whether a terminal state's reward is received, so such a reward is not dropped silently.
    """
    is_distinct = is_terminal & (state_rewards != 0) & ~np.isin(state_rewards, state_rewards[~is_terminal])
    for state in np.flatnonzero(is_distinct)[:1]:
        raise _make_error(
            f"a state's reward is paid for acting in it, so the {state_rewards[state]:g} of terminal state {state} "
            "would never be paid. Set it to 0. Or, to pay rewards on entry, give them as state × action × next "
            "state: numpy.broadcast_to(rewards, transitions.shape)."
        )


def _read_start_probabilities(start: Any, state_count: int) -> FloatArray:
    """Convert `start` (an index, a Boolean mask or probabilities) to a distribution of shape (state_count,)."""
    if not np.ndim(start):
        return _convert_indices_to_mask([start], state_count, "start").astype(float)
    if np.asarray(start).dtype == bool and np.shape(start) == (state_count,) and np.any(start):
        return np.asarray(start) / np.count_nonzero(start)
    probabilities = _read_dense_array(start, "start", "Give a state, or a probability for each.")
    if (
        probabilities.shape != (state_count,)
        or (probabilities < 0).any()
        or not is_normalized(probabilities.sum(), state_count)
    ):
        raise _make_error(
            f"start is {probabilities.tolist()!r:.80}, which is not a distribution over the {state_count} states. "
            "Give a state, a probability for each, or a Boolean mask of equally likely starts."
        )
    return np.asarray(probabilities / probabilities.sum().round(12))


def _read_terminal_mask(value: Any, state_count: int) -> BoolArray:
    """Convert `value`, which is state indices or one flag per state, to a mask of shape (state_count,).

    An array of `state_count` zeros and ones is a mask: as indices it would repeat a state, or list every state.
    """
    if isinstance(value, Set):
        return _convert_indices_to_mask(list(value), state_count, "terminal")
    if isinstance(value, Mapping):
        return _convert_indices_to_mask(
            [state for state, is_terminal in value.items() if is_terminal], state_count, "terminal"
        )
    array = np.asarray(value)
    has_only_flags = array.dtype.kind in "biufO" and np.isin(array, (0, 1)).all()
    if has_only_flags and array.ndim and np.squeeze(array).ndim <= 1 and array.size == state_count:
        return array.ravel().astype(bool)
    if array.dtype == bool or (has_only_flags and array.size > len(np.unique(array)) and array.size > 2):
        raise _make_error(
            f"terminal is a mask of shape {array.shape}, with {state_count} states. Give one entry for each state."
        )
    return _convert_indices_to_mask(array, state_count, "terminal")


def _convert_indices_to_mask(indices: Any, state_count: int, name: str) -> BoolArray:
    """Return the mask of `indices`, of shape (state_count,). `name` is the argument that errors cite."""
    array = np.asarray(indices)
    invalid_indices = array.ravel() if array.dtype == bool else array[~np.isin(array, np.arange(state_count))]
    if invalid_indices.size:
        raise _make_error(
            f"{name} names an unknown state, {invalid_indices.tolist()[0]!r:.80}. "
            f"States are numbered from 0 to {state_count - 1}."
        )
    return np.isin(np.arange(state_count), array)
