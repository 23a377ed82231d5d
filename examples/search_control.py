"""Two custom search controls. Each returns the state and the action or option that planning backs up next.

dynaplan run examples/search-control.toml
"""

from numba import njit


@njit
def select_largest_error(view):
    """Sample eight (state, choice) pairs, and return the one with the largest absolute TD error."""
    selected, max_error = (-1, -1), 0.0
    for _ in range(8):
        state = view.random_state()
        choice = view.random_choice(state)
        error = abs(view.td_error(state, choice))
        if error > max_error:
            selected, max_error = (state, choice), error
    return selected


@njit
def select_predecessor(view):
    """Return a random predecessor of the last backed-up state or, with probability 0.1, of a random state."""
    state, _ = view.last_chosen()
    if state == -1 or view.random() < 0.1:
        state = view.random_state()
    return view.random_predecessor(state)
