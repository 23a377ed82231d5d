"""The step size `auto` of model-free agents, after Kesten (1958).

TD errors of constant sign indicate that a value has not converged, and alternating signs indicate noise. Each value's
step size therefore starts near 1, and decays only when its error changes sign. The rule is invariant to the scale of
the rewards.
"""

from typing import Any

from dynaplan.core.arrays import make_record_dtype
from dynaplan.core.jit import jit_inline
from dynaplan.core.saving import stored_as

ERROR_SIGNS_DTYPE = make_record_dtype(
    error_count="i8",  # nonzero errors before the current streak
    sign_change_count="i8",
    streak="i8",  # length of the current run of errors with one sign, negated if they are negative
)
stored_as(error_count="count", sign_change_count="changes")(ERROR_SIGNS_DTYPE)
INITIAL_STEP_SIZE = 0.9
"""At 1, a decreasing value can become exactly equal to the maximum, and stay tied with it if it is rarely tried."""
DECAY_EXPONENT = 0.7
"""α decays as (sign changes)^−0.7. With exponent 1, bootstrapped values converge far too slowly, and with 0.5 noise
is not averaged out (Even-Dar and Mansour, 2003)."""
SIGN_CHANGES_PER_CYCLE = 2
"""Noise flips the sign of an error and flips it back."""
CHANGE_POINT_STREAK_RATIO = 20
"""A streak of this many times the mean length signals a change of the world, even where one sign is rare."""


@jit_inline
def adapt_step_size(signs: Any, td_error: float) -> float:
    """Record `td_error` in `signs`, an `ERROR_SIGNS_DTYPE` record, and return the step size for this update."""
    if td_error != 0:
        sign = 1 if td_error > 0 else -1
        if sign * signs.streak < 0:
            signs.error_count += abs(signs.streak)
            signs.sign_change_count += 1
            signs.streak = 0
        signs.streak += sign
        if abs(signs.streak) * signs.sign_change_count > CHANGE_POINT_STREAK_RATIO * signs.error_count:
            signs.error_count, signs.sign_change_count = signs.error_count // 2, signs.sign_change_count // 2
    return float(INITIAL_STEP_SIZE * (1 + signs.sign_change_count / SIGN_CHANGES_PER_CYCLE) ** -DECAY_EXPONENT)
