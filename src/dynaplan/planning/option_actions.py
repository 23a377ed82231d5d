"""Options as additional actions of an MDP, so that any algorithm over actions can use them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dynaplan.core.arrays import Array, IntArray, RecordArray
from dynaplan.core.errors import InputError
from dynaplan.dynamic_programming.option_models import compute_option_models
from dynaplan.worlds.finite.mdp import Dynamics, build_outcome_table

_COLUMNS = ("probability", "reward", "next_state", "terminal")


class OptionActions(NamedTuple):
    dynamics: Dynamics
    """The primitive actions, then one action per option, which has no outcomes outside its initiation set.

    An option has one terminal outcome with its whole reward, and one outcome per end state. The probability of the
    latter includes the discount of all steps but the first, so the probabilities need not sum to 1.
    """
    first_actions: IntArray
    """The primitive action of each action or option at each state, of shape (S, A + options)."""
    look_aheads: int
    """The look-aheads of computing the option models: one per state and option that is defined there."""


def add_option_actions(
    dynamics: Dynamics, slots: RecordArray, gamma: float, keep_actions: bool = True
) -> OptionActions:
    """Return `dynamics` with the exact models of the options in `slots`, and its own actions if `keep_actions`."""
    try:
        models = compute_option_models(dynamics, slots, gamma)
    except RuntimeError:  # the linear system is singular
        raise InputError(
            "At γ = 1 every option must terminate with probability 1, and one does not. Use a lower gamma."
        ) from None
    column_count = dynamics.action_count + len(models)
    state, action = np.divmod(dynamics.compute_pair_indices(), dynamics.action_count)
    parts: list[Sequence[Array]] = [[state * column_count + action, *(dynamics.outcomes[name] for name in _COLUMNS)]]
    if not keep_actions:
        parts = [[column[:0] for column in parts[0]]]
    for column, model in enumerate(models, start=dynamics.action_count):
        pairs, ends = model.starts * column_count + column, model.ends.tocoo()
        parts.append([pairs, np.ones(len(pairs)), model.rewards, model.starts, np.ones(len(pairs), bool)])
        parts.append([pairs[ends.row], ends.data / gamma, np.zeros(ends.nnz), ends.col, np.zeros(ends.nnz, bool)])
    pairs, *columns = (np.concatenate(column) for column in zip(*parts, strict=True))
    outcomes = build_outcome_table(
        pairs, dynamics.state_count * column_count, **dict(zip(_COLUMNS, columns, strict=True))
    )

    first_actions = np.tile(np.arange(column_count), (dynamics.state_count, 1))
    state, slot = np.nonzero(slots["option"] >= 0)
    first_actions[state, dynamics.action_count + slots["option"][state, slot]] = slots["action"][state, slot]
    return OptionActions(Dynamics(dynamics.state_count, column_count, *outcomes), first_actions, len(state))
