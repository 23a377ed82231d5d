"""`act` and `learn` of tabular option-critic: Algorithm 1 of Bacon, Harb and Precup (2017).

The policies are softmaxes and the terminations are sigmoids, with one logit for each table entry. Both gradients are
divided by the mean absolute reward per step, so that scaling the rewards does not change the agent's behaviour.
"""

import math

from dynaplan.core.episode_log import EpisodeLog, RolloutSegment
from dynaplan.core.jit import (
    Box,
    jit_entry_point,
    jit_entry_point_no_alloc,
    jit_helper,
    jit_inline,
    mask_sign_bit,
    sample_integer,
    sample_uniform,
)
from dynaplan.core.transition import Transition
from dynaplan.tabular.adapter.driver import FiniteEnvironmentState, make_request_handler, make_segment_runner
from dynaplan.tabular.models.primitive_model import NONE
from dynaplan.tabular.option_critic.state import TabularOptionCriticState
from dynaplan.worlds.finite.mdp import Mdp

MAX_TERMINATION_LOGIT = 7.0
"""Keeps β within about [0.001, 0.999]. Its gradient has the factor β(1 − β), so a saturated β could not change back."""


@jit_inline
def act(agent: TabularOptionCriticState, state: int) -> int:
    """Return an action from the running option's policy. First, with probability β(`state`), choose a new option."""
    status, state = agent.status, mask_sign_bit(state)
    if status.option == NONE or sample_uniform(agent.random_state) < agent.options[state, status.option].termination:
        status.option = _choose_option(agent, state)
        status.option_starts += 1
    option = mask_sign_bit(status.option)
    status.option_uses += 1
    agent.options[state, option].visit_count += 1

    remainder, action = sample_uniform(agent.random_state), 0
    for candidate in range(agent.actions.shape[2]):
        probability = agent.actions[state, option, candidate].probability
        action = candidate if (remainder >= 0) & (probability > 0) else action
        remainder -= probability
    status.pending_action = action
    return action


@jit_inline
def learn(agent: TabularOptionCriticState, transition: Transition) -> None:
    """Update the critic, then the policy and the termination of the option that chose the action of `transition`.

    If the agent did not choose that action, it is taken as uniformly random, and every option learns from it.
    """
    params, status = agent.hyperparameters, agent.status
    state, next_state = mask_sign_bit(transition.observation), mask_sign_bit(transition.next_observation)
    status.step_count += 1
    status.absolute_reward_sum += abs(transition.reward)
    agent.visit_counts[state] += 1
    mean_absolute_reward = status.absolute_reward_sum / status.step_count
    # Until the first nonzero reward, advantages are 0 or of the order of `initial_value`.
    advantage_unit = mean_absolute_reward if mean_absolute_reward > 0 else abs(params.initial_value) or 1.0

    max_value = -math.inf
    for option in range(agent.options.shape[1]):
        value = agent.options[next_state, option].value
        max_value = value if value > max_value else max_value
    termination_value = max_value - params.deliberation_cost - params.relative_deliberation_cost * mean_absolute_reward

    is_random = transition.random or transition.action != status.pending_action
    first_option, end_option = (0, agent.options.shape[1]) if is_random else (status.option, status.option + 1)
    first_critic, end_critic = (0, agent.options.shape[1]) if params.updates_all_critics else (first_option, end_option)
    for option in range(first_critic, end_critic):
        update_critic(agent, transition, mask_sign_bit(option), termination_value)
    for option in range(first_option, end_option):
        entry = agent.actions[state, mask_sign_bit(option), mask_sign_bit(transition.action)]
        importance_ratio = entry.probability * _count_allowed_actions(agent, state) if is_random else 1.0
        action_advantage = importance_ratio * (entry.value - agent.options[state, mask_sign_bit(option)].value)
        continuation_advantage = agent.options[next_state, mask_sign_bit(option)].value - termination_value
        update_policy(agent, state, mask_sign_bit(option), transition.action, action_advantage / advantage_unit)
        if transition.discount > 0 and agent.options.shape[1] > 1:
            update_termination(agent, next_state, mask_sign_bit(option), continuation_advantage / advantage_unit)
    status.pending_action = NONE
    status.option = NONE if is_random or transition.last else status.option


@jit_inline
def _choose_option(agent: TabularOptionCriticState, state: int) -> int:
    """Return an ε-greedy option under Q_Ω(`state`, ·). Ties go to the first option after a random one."""
    option_count = agent.options.shape[1]
    best_option = option = sample_integer(agent.random_state, option_count)
    if sample_uniform(agent.random_state) >= agent.hyperparameters.option_epsilon:
        max_value = -math.inf
        for _ in range(option_count):
            value = agent.options[state, mask_sign_bit(option)].value
            best_option, max_value = (option, value) if value > max_value else (best_option, max_value)
            option = option + 1 if option + 1 < option_count else 0
    return best_option


@jit_helper
def _count_allowed_actions(agent: TabularOptionCriticState, state: int) -> int:
    allowed_count = 0
    for action in range(agent.actions.shape[2]):
        allowed_count += agent.actions[state, 0, action].logit > -math.inf
    return allowed_count


@jit_inline
def update_critic(
    agent: TabularOptionCriticState, transition: Transition, option: int, termination_value: float
) -> None:
    """Move Q_U(s, ω, a) towards r + γ·((1 − β_ω(s′))·Q_Ω(s′, ω) + β_ω(s′)·`termination_value`), and update Q_Ω(s, ω).

    `termination_value` is max Q_Ω(s′, ·) − η.
    """
    state, arrival = mask_sign_bit(transition.observation), agent.options[transition.next_observation, option]
    arrival_value = arrival.value + arrival.termination * (termination_value - arrival.value)
    entry = agent.actions[state, option, mask_sign_bit(transition.action)]
    change = agent.hyperparameters.step_size * (transition.reward + transition.discount * arrival_value - entry.value)
    entry.value += change
    agent.options[state, option].value += entry.probability * change


@jit_inline
def update_policy(agent: TabularOptionCriticState, state: int, option: int, action: int, advantage: float) -> None:
    """The intra-option policy gradient: θ ← θ + α·∇log π_ω(a | s)·`advantage`. Then recompute π_ω and Q_Ω(s, ω)."""
    params, action_count = agent.hyperparameters, agent.actions.shape[2]
    step = params.policy_step_size * advantage
    max_logit = -math.inf
    for other_action in range(action_count):
        entry = agent.actions[state, option, other_action]
        entry.logit += step * ((other_action == action) - entry.probability)
        max_logit = entry.logit if entry.logit > max_logit else max_logit

    total_weight = weighted_value_sum = 0.0
    for other_action in range(action_count):
        entry = agent.actions[state, option, other_action]
        if entry.logit > -math.inf:
            entry.logit = max(entry.logit - max_logit, params.min_logit)
            entry.probability = math.exp(entry.logit)
            total_weight += entry.probability
            weighted_value_sum += entry.probability * entry.value
    normalizer = 1 / total_weight
    for other_action in range(action_count):
        agent.actions[state, option, other_action].probability *= normalizer
    agent.options[state, option].value = weighted_value_sum * normalizer


@jit_inline
def update_termination(agent: TabularOptionCriticState, state: int, option: int, advantage: float) -> None:
    """The termination gradient: ϑ ← ϑ − α·∇β_ω(s′)·`advantage`, which is Q_Ω(s′, ω) − max Q_Ω(s′, ·) + η."""
    entry = agent.options[state, option]
    gradient = entry.termination * (1 - entry.termination) * advantage
    logit = entry.termination_logit - agent.hyperparameters.termination_step_size * gradient
    entry.termination_logit = min(max(logit, -MAX_TERMINATION_LOGIT), MAX_TERMINATION_LOGIT)
    entry.termination = 1 / (1 + math.exp(-entry.termination_logit))


# Numba cannot cache these closures on disk, so each gets a module-level wrapper.
_run_segment, _handle_request = make_segment_runner(act, learn), make_request_handler(act, learn)


@jit_entry_point_no_alloc
def run_segment(
    agent: TabularOptionCriticState,
    mdp: Mdp,
    environment: FiniteEnvironmentState,
    segment: RolloutSegment,
    log: EpisodeLog,
) -> None:
    _run_segment(agent, mdp, environment, segment, log)


@jit_entry_point
def handle_request(
    box: Box[TabularOptionCriticState],
    state: int,
    action: int,
    reward: float,
    discount: float,
    next_state: int,
    request: int,
) -> int:
    return _handle_request(box.content, state, action, reward, discount, next_state, request)
