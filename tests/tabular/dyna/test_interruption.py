"""`execution = "interrupting"` against hand-computed values and the interruption theorem of Sutton et al. (1999)."""

import numpy as np
import pytest
from helpers import RIGHT, UP, make_corridor_env

from dynaplan import FiniteMDP, Option, make_agent

OPTION_COLUMN = 4


def make_corridor_agent(kind, execution, start_states=range(3), **settings):
    """Return a greedy agent in S . . . G, with one option that moves right until state 3."""
    option = Option(lambda state: state in start_states, lambda state: RIGHT, lambda state: state >= 3)
    return make_agent(kind, make_corridor_env(layout="S...G"), [option], execution=execution, epsilon=0, **settings)


def set_values(agent, values):
    for index, value in values.items():
        agent.dyna_state.values[index] = value
    agent.dyna_state.max_values[:] = agent.dyna_state.values.max(axis=1)


def move_right_twice(agent):
    for state in (0, 1):
        assert agent.act(state) == RIGHT
        agent.observe(state, RIGHT, -1, state + 1, terminated=False)


@pytest.mark.parametrize(
    ("execution", "expected_action", "expected_value"),
    [("interrupting", UP, 1 + 0.5 * (-1 - 0.9 + 0.81 * 4 - 1)), ("to-termination", RIGHT, 1)],
)
def test_option_is_interrupted_where_another_choice_has_a_higher_value(execution, expected_action, expected_value):
    agent = make_corridor_agent("smdp-q-learning", execution, step_size=0.5)
    set_values(agent, {(0, OPTION_COLUMN): 1, (1, OPTION_COLUMN): 2, (2, OPTION_COLUMN): 1, (2, UP): 4})
    move_right_twice(agent)
    assert agent.act(2) == expected_action
    assert agent.values(0)[OPTION_COLUMN] == pytest.approx(expected_value)


def test_tie_does_not_interrupt():
    for seed in range(10):
        agent = make_corridor_agent("smdp-q-learning", "interrupting", seed=seed, step_size=0.1)
        set_values(agent, {(0, OPTION_COLUMN): 1})
        move_right_twice(agent)
        assert agent.act(2) == RIGHT


@pytest.mark.parametrize(("continuation_value", "expected_action"), [(3, UP), (5, RIGHT)])
def test_option_outside_initiation_set_is_judged_by_its_intra_option_value(continuation_value, expected_action):
    agent = make_corridor_agent("intra-option-q-learning", "interrupting", start_states=[0])
    set_values(agent, {(0, OPTION_COLUMN): 1, (2, UP): 4})
    agent.dyna_state.options.slots["value"][2, 0] = continuation_value
    move_right_twice(agent)
    assert agent.act(2) == expected_action


@pytest.mark.parametrize(("action_value", "expected_action"), [(8.1, UP), (7.9, RIGHT)])
def test_option_outside_initiation_set_is_judged_by_its_model(action_value, expected_action):
    agent = make_corridor_agent("dyno", "interrupting", start_states=[0], planning_steps=0)
    agent.observe(2, RIGHT, -1, 3, terminated=False)
    set_values(agent, {(0, OPTION_COLUMN): 1, (2, UP): action_value, (3, RIGHT): 10})  # continuing: −1 + 0.9 × 10
    move_right_twice(agent)
    assert agent.act(2) == expected_action


def evaluate_execution(agent, transitions, rewards, terminations, gamma):
    """Return the exact value of each state, with no option running, under the decisions that `agent.act` makes."""
    state_count, option_count = terminations.shape
    status, node_count = agent.dyna_state.status, state_count * (option_count + 1)
    # The node (state, option) has that option running. The last index, −1, has none.
    chain, step_rewards = np.zeros((state_count, option_count + 1) * 2), np.zeros((state_count, option_count + 1))
    for state in range(state_count):
        for running_option in range(-1, option_count):
            status["running_option"] = running_option
            action = agent.act(state)
            option, probabilities = status["running_option"], transitions[state, action]
            step_rewards[state, running_option] = rewards[state, action]
            chain[state, running_option, :, option] = probabilities * (1 - terminations[:, option])
            chain[state, running_option, :, -1] = probabilities * terminations[:, option]
    values = np.linalg.solve(np.eye(node_count) - gamma * chain.reshape(node_count, -1), step_rewards.ravel())
    return values.reshape(step_rewards.shape)[:, -1]


@pytest.mark.parametrize("seed", range(5))
def test_interruption_never_lowers_exact_value_and_raises_it_if_it_occurs(seed):
    rng, state_count, action_count, option_count, gamma = np.random.default_rng(seed), 7, 3, 3, 0.9
    transitions = rng.dirichlet(np.full(state_count, 0.3), (state_count, action_count))
    rewards, terminations = (
        rng.normal(size=(state_count, action_count)),
        rng.uniform(0, 0.4, (state_count, option_count)),
    )
    policies = rng.permuted(np.tile(np.arange(action_count), (state_count, 1)), axis=1)

    option_values, states = np.zeros((state_count, option_count)), np.arange(state_count)[:, None]
    for _ in range(400):  # value iteration over the options alone, each run to its termination
        arrival_values = (1 - terminations) * option_values + terminations * option_values.max(axis=1, keepdims=True)
        next_values = np.einsum("sot,to->so", transitions[states, policies], arrival_values)
        option_values = rewards[states, policies] + gamma * next_values

    options = [
        Option(lambda state: True, policies[:, index].__getitem__, terminations[:, index].__getitem__)
        for index in range(option_count)
    ]
    world, values = FiniteMDP(transitions, rewards), {}
    for execution in ("to-termination", "interrupting"):
        agent = make_agent("intra-option-q-learning", world, options, execution=execution, epsilon=0)
        set_values(agent, {...: np.hstack([np.full(rewards.shape, -1e9), option_values])})
        values[execution] = evaluate_execution(agent, transitions, rewards, terminations, gamma)

    np.testing.assert_allclose(values["to-termination"], option_values.max(axis=1))
    gains = values["interrupting"] - values["to-termination"]
    assert gains.min() > -1e-9
    # The gain is strict if an interruption can occur, that is, unless one option is the best in every state.
    assert (gains.min() > 1e-9) == (len(set(option_values.argmax(axis=1))) > 1)
