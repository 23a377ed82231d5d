"""The tables that the compiled code of option-critic reads and writes. Checkpoints name arrays after these fields."""

import math
from typing import Any, NamedTuple

import numpy as np

from dynaplan.core.arrays import IntArray, RecordArray, make_record, make_record_array, make_record_dtype
from dynaplan.core.jit import RandomState, make_random_state
from dynaplan.tabular.models.primitive_model import NONE
from dynaplan.tabular.option_critic.settings import TabularOptionCriticSettings

OPTION_ACTION_DTYPE = make_record_dtype(
    value="f8",  # Q_U(s, ω, a)
    logit="f8",  # θ(s, ω, a). The largest of an option in a state is 0, and that of a masked action is −inf.
    probability="f8",  # π_ω(a | s), the softmax of the logits
)
OPTION_STATE_DTYPE = make_record_dtype(
    value="f8",  # Q_Ω(s, ω) = Σ π_ω(a | s)·Q_U(s, ω, a)
    termination_logit="f8",  # ϑ(s, ω)
    termination="f8",  # β_ω(s), the sigmoid of that logit
    visit_count="i8",  # steps taken from s under ω
)
OPTION_CRITIC_STATUS_DTYPE = make_record_dtype(
    option="i8",  # the running option, or NONE
    pending_action="i8",  # the latest result of `act`, or NONE once `learn` has seen its outcome
    step_count="i8",
    absolute_reward_sum="f8",
    option_uses="i8",  # calls of `act`
    option_starts="i8",  # calls of `act` that chose a new option
)


class TabularOptionCriticHyperparameters(NamedTuple):
    step_size: float
    policy_step_size: float
    termination_step_size: float
    option_epsilon: float
    min_logit: float
    """The lower bound of a policy's logits, relative to the largest. It is −inf if `epsilon` is 0."""
    deliberation_cost: float
    relative_deliberation_cost: float
    """η is `deliberation_cost` plus this multiple of the mean absolute reward per step."""
    initial_value: float
    updates_all_critics: bool


class TabularOptionCriticState(NamedTuple):
    hyperparameters: TabularOptionCriticHyperparameters
    actions: RecordArray
    """`OPTION_ACTION_DTYPE`, shape (states, options, actions)."""
    options: RecordArray
    """`OPTION_STATE_DTYPE`, shape (states, options)."""
    visit_counts: IntArray
    """Shape (states,): the steps taken from each state, including those of the random phase."""
    status: Any
    """An `OPTION_CRITIC_STATUS_DTYPE` record."""
    random_state: RandomState


def make_option_critic_state(
    settings: TabularOptionCriticSettings, state_count: int, action_count: int, seed: int
) -> TabularOptionCriticState:
    """Return the initial state: uniform policies, and termination probabilities of 0.5."""
    # Convert each number to float, since an int would make Numba compile a second specialization.
    params = TabularOptionCriticHyperparameters(
        float(settings.step_size),
        float(settings.policy_step_size),
        float(settings.termination_step_size),
        float(settings.option_epsilon),
        math.log(settings.epsilon / action_count) if settings.epsilon else -math.inf,
        *settings.deliberation_cost_terms,
        float(settings.initial_value),
        settings.critic_updates == "all-options",
    )
    return TabularOptionCriticState(
        params,
        *make_state_rows((state_count, settings.option_count, action_count), params.initial_value),
        make_record(OPTION_CRITIC_STATUS_DTYPE, option=NONE, pending_action=NONE),
        make_random_state(seed, "agent"),
    )


def make_state_rows(shape: tuple[int, ...], initial_value: float) -> tuple[RecordArray, RecordArray, IntArray]:
    """Return the initial `actions`, `options` and `visit_counts` for `shape`, which is (states, options, actions)."""
    return (
        make_record_array(shape, OPTION_ACTION_DTYPE, value=initial_value, probability=1 / shape[2]),
        make_record_array(shape[:2], OPTION_STATE_DTYPE, value=initial_value, termination=0.5),
        np.zeros(shape[0], np.int64),
    )
