"""Each update rule against hand-computed values, in the corridor S . . G, with γ = 0.9."""

import math

import numpy as np
import pytest
from helpers import DOWN, LEFT, RIGHT, UP, make_corridor_env

from dynaplan import Option, Transition, make_agent

OPTION_TO_STATE_2 = Option(lambda state: state < 2, lambda state: RIGHT, lambda state: state >= 2, "to 2")


def learn_step(agent, state, action, reward, next_state, discount=0.9, **fields):
    agent.learn(Transition(state, action, reward, discount, next_state, **fields))


def test_q_learning_moves_towards_reward_plus_discounted_max():
    agent = make_agent("q-learning", make_corridor_env(), step_size=0.5, initial_value=2)
    learn_step(agent, 0, RIGHT, -1, 1)
    assert agent.values(0).tolist() == pytest.approx([2, 2, 2, 2 + 0.5 * (-1 + 0.9 * 2 - 2)])
    learn_step(agent, 2, RIGHT, 10, 3, discount=0)
    assert agent.values(2)[RIGHT] == 6


def test_truncation_bootstraps_and_termination_does_not():
    agent = make_agent("q-learning", make_corridor_env(), step_size=1, initial_value=10)
    agent.observe(0, RIGHT, -1, 1, terminated=False, truncated=True)
    agent.observe(1, RIGHT, -1, 2, terminated=True)
    assert (agent.values(0)[RIGHT], agent.values(1)[RIGHT]) == (8, -1)


def test_dyna_planning_replays_single_observed_transition():
    agent = make_agent("dyna", make_corridor_env(), step_size=0.5, planning_steps=3, model="last")
    learn_step(agent, 2, RIGHT, 16, 3, discount=0)
    assert agent.values(2)[RIGHT] == 15  # 8, 12, 14, 15


def test_random_phase_without_value_learning_updates_only_models():
    agent = make_agent("dyna", make_corridor_env(), planning_steps=200, learn_in_random_phase=False)
    learn_step(agent, 2, RIGHT, 10, 3, discount=0, random=True)
    assert not agent.values(2).any()
    learn_step(agent, 1, RIGHT, -1, 2)
    assert (agent.values(2)[RIGHT], agent.values(1)[RIGHT]) == (10, 8)


@pytest.mark.parametrize(("bonus", "expected_nonterminal_value"), [("uniform", 0.5 * math.sqrt(3)), ("goals", 0)])
def test_bonus_is_kappa_times_square_root_of_staleness(bonus, expected_nonterminal_value):
    agent = make_agent("dyna", make_corridor_env(), bonus=bonus, kappa=0.5, planning_steps=300)
    learn_step(agent, 2, RIGHT, 10, 3, discount=0)
    learn_step(agent, 1, LEFT, 0, 0)
    for _ in range(3):
        learn_step(agent, 0, UP, -100, 0)
    assert agent.values(2)[RIGHT] == 10 + 0.5 * math.sqrt(4)
    assert agent.values(1)[LEFT] == pytest.approx(expected_nonterminal_value)
    assert agent.values(0)[UP] == -100  # just tried


def test_dyna_q_plus_models_untried_action_as_zero_reward_self_loop():
    agent = make_agent("dyna-q-plus", make_corridor_env(), kappa=1, planning_steps=2000)
    learn_step(agent, 0, RIGHT, -5, 1)
    assert agent.values(0)[DOWN] == pytest.approx(1 / (1 - 0.9), abs=0.01)


@pytest.mark.parametrize(("form", "last_discount"), [("thesis", 1), ("separate", 0.9)])
def test_algorithm_12_updates_option_model_for_consistent_actions(form, last_discount):
    agent = make_agent(
        "dyno", make_corridor_env(), [OPTION_TO_STATE_2], option_model=form, step_size=0.5, planning_steps=0
    )
    learn_step(agent, 1, RIGHT, -1, 2)
    learn_step(agent, 0, RIGHT, -1, 1)
    learn_step(agent, 0, UP, -7, 0)  # not the option's action
    assert agent.option_model(1, 0)[:2] == (-0.5, 0.5 * last_discount)
    reward, discount, ends = agent.option_model(0, 0)
    assert reward == pytest.approx(0.5 * (-1 + 0.9 * -0.5))
    assert discount == pytest.approx(0.5 * 0.9 * 0.5 * last_discount)
    assert ends == {2: pytest.approx(discount)}


@pytest.mark.parametrize("model", ["last", "counts"])
def test_algorithm_12_uses_termination_probability_of_next_state(model):
    """β is 0 in state 0, ¼ in state 1 and 1 in state 2, so the test fails if β(s) is used instead of β(s′)."""
    option = Option(lambda state: state < 2, lambda state: RIGHT, lambda state: [0, 0.25, 1, 1][state])
    agent = make_agent("dyno", make_corridor_env(), [option], option_model="thesis", model=model, step_size=0.5)
    learn_step(agent, 0, RIGHT, -2, 1)  # r = −1, γ = ⅛, p(1) = ⅛
    learn_step(agent, 1, RIGHT, -4, 2)  # r = −2, γ = ½, p(2) = ½
    learn_step(agent, 0, RIGHT, -2, 1)
    reward, discount, ends = agent.option_model(0, 0)
    assert reward == pytest.approx(-1 + 0.5 * (-2 + 0.9 * 0.75 * -2 + 1))
    assert discount == pytest.approx(0.125 + 0.5 * (0.25 + 0.9 * 0.75 * 0.5 - 0.125))
    first_weight, second_weight = 0.125 + 0.5 * (0.25 - 0.125), 0.5 * 0.75 * 0.5
    assert ends == pytest.approx(
        {
            1: discount * first_weight / (first_weight + second_weight),
            2: discount * second_weight / (first_weight + second_weight),
        }
    )


@pytest.mark.parametrize("form", ["thesis", "separate", "joint"])
def test_option_with_terminal_step_has_zero_discount_and_no_end_state(form):
    agent = make_agent("dyno", make_corridor_env(), [OPTION_TO_STATE_2], option_model=form)
    learn_step(agent, 1, RIGHT, 10, 2, discount=0)
    assert agent.option_model(1, 0) == (10, 0, {})


def test_joint_model_averages_discounted_end_states_over_outcomes():
    option = Option(lambda state: state < 2, lambda state: RIGHT, lambda state: state >= 2)
    agent = make_agent("dyno", make_corridor_env(), [option])
    learn_step(agent, 1, RIGHT, -1, 2)
    for next_state in (1, 3, 1, 1):  # an unexpected outcome that does not repeat counts as noise
        learn_step(agent, 0, RIGHT, -1, next_state)
    learn_step(agent, 0, RIGHT, -1, 3)
    learn_step(agent, 0, RIGHT, -1, 1)
    reward, discount, ends = agent.option_model(0, 0)
    assert reward == pytest.approx(-1 + 2 / 3 * 0.9 * -1)
    assert ends == pytest.approx({2: 2 / 3 * 0.81, 3: 1 / 3 * 0.9})
    assert discount == pytest.approx(sum(ends.values()))


def test_algorithm_11_takes_the_max_over_actions_and_options():
    option_to_state_3 = Option(lambda state: state == 2, lambda state: RIGHT, lambda state: 1.0)
    agent = make_agent("dyno", make_corridor_env(), [OPTION_TO_STATE_2, option_to_state_3], planning_steps=100)
    learn_step(agent, 2, RIGHT, 0, 3)
    learn_step(agent, 1, RIGHT, -1, 2)
    learn_step(agent, 0, RIGHT, -1, 1)

    learn_step(agent, 2, UP, 5, 2, discount=0)  # the greedy choice in state 2 is now an action
    assert agent.values(0)[4:].tolist() == [pytest.approx(-1 - 0.9 + 0.81 * 5), -math.inf]

    learn_step(agent, 3, UP, 10, 3, discount=0)  # now an option, as Dyno does not plan with actions
    assert agent.values(2)[[UP, RIGHT, 4, 5]].tolist() == [5, 0, -math.inf, 9]
    assert agent.values(0)[4] == pytest.approx(-1 - 0.9 + 0.81 * 9)


def test_dyno_never_plans_with_actions():
    agent = make_agent("dyno", make_corridor_env(), [OPTION_TO_STATE_2], planning_steps=100)
    learn_step(agent, 1, RIGHT, -1, 2)
    learn_step(agent, 2, RIGHT, 10, 3, discount=0)
    assert agent.values(1)[[RIGHT, 4]].tolist() == [-1, 8]


def test_intra_option_learning_updates_only_consistent_options():
    one_step = Option(lambda state: state < 2, lambda state: RIGHT, lambda state: 1.0)
    move_up = Option(lambda state: state < 2, lambda state: UP, lambda state: 1.0)
    agent = make_agent(
        "intra-option-q-learning", make_corridor_env(), [OPTION_TO_STATE_2, one_step, move_up], step_size=0.5
    )
    learn_step(agent, 2, RIGHT, 10, 3, discount=0)
    learn_step(agent, 1, RIGHT, -1, 2)
    learn_step(agent, 1, LEFT, 40, 0, discount=0)  # in state 1, terminating has value 20 and continuing 1.75
    learn_step(agent, 0, RIGHT, -1, 1)
    assert agent.values(1)[4:].tolist() == [0.5 * (-1 + 0.9 * 5)] * 2 + [0]
    assert agent.values(0)[4:].tolist() == pytest.approx([0.5 * (-1 + 0.9 * 1.75), 0.5 * (-1 + 0.9 * 20), 0])


def test_smdp_learning_updates_option_from_its_return_at_termination():
    agent = make_agent("smdp-q-learning", make_corridor_env(), [OPTION_TO_STATE_2], step_size=0.5, epsilon=0)
    for action in range(4):
        learn_step(agent, 0, action, -2, 0, discount=0)
    learn_step(agent, 1, LEFT, 100, 0, discount=0)  # the greedy choice in state 1, if the agent chose again
    learn_step(agent, 2, RIGHT, 10, 3, discount=0)
    assert agent.act(0) == RIGHT
    learn_step(agent, 0, RIGHT, -1, 1)
    assert agent.values(0)[4] == 0
    assert agent.act(1) == RIGHT
    learn_step(agent, 1, RIGHT, -3, 2)
    assert agent.values(0)[4] == pytest.approx(0.5 * (-1 + 0.9 * -3 + 0.81 * 5))


def test_ties_break_at_random_and_epsilon_explores_actions():
    agent = make_agent("q-learning", make_corridor_env(), epsilon=0)
    assert np.bincount([agent.act(0) for _ in range(2000)]).min() > 430
    agent = make_agent("q-learning", make_corridor_env(), epsilon=0.2)
    learn_step(agent, 0, RIGHT, 1, 1)
    assert np.mean([agent.act(0) != RIGHT for _ in range(4000)]) == pytest.approx(0.15, abs=0.02)


def test_prioritized_sweeping_propagates_backwards_with_minimal_backups():
    agent = make_agent("dyna", make_corridor_env(), search_control="prioritized", planning_steps=2)
    learn_step(agent, 0, RIGHT, 0, 1)
    learn_step(agent, 1, RIGHT, 0, 2)
    learn_step(agent, 2, RIGHT, 10, 3, discount=0)
    assert agent.values(0)[RIGHT] == pytest.approx(8.1)
    assert agent.get_counters()["backups"] == 2


def test_prioritized_sweeping_propagates_through_option_models():
    agent = make_agent("dyno", make_corridor_env(), [OPTION_TO_STATE_2], search_control="prioritized", planning_steps=2)
    learn_step(agent, 1, RIGHT, 0, 2)
    learn_step(agent, 0, RIGHT, 0, 1)
    learn_step(agent, 2, RIGHT, 10, 3, discount=0)
    assert agent.values(0)[[RIGHT, 4]].tolist() == [0, pytest.approx(8.1)]


def test_trajectory_sampling_backs_up_only_on_policy_states():
    agent = make_agent(
        "dyna", make_corridor_env(), search_control="trajectory", epsilon=0, step_size=0.5, planning_steps=50
    )
    learn_step(agent, 0, LEFT, 8, 0, discount=0, random=True)
    assert agent.values(0)[LEFT] == pytest.approx(8)
    learn_step(agent, 0, LEFT, 8, 0, discount=0)
    learn_step(agent, 2, RIGHT, 4, 3, discount=0)
    learn_step(agent, 1, RIGHT, 0, 2)
    assert agent.values(1)[RIGHT] == pytest.approx(3.6)
    assert agent.values(0)[RIGHT] == 0
