"""Action masks constrain every choice and every target. The world is the corridor S . . G, with γ = 0.9."""

import math

import gymnasium
import numpy as np
import pytest
from helpers import DOWN, LEFT, RIGHT, UP, make_corridor_env, train_agent

from dynaplan import Option, Transition, make_agent
from dynaplan.core.errors import InputError

MOVE_RIGHT = Option(lambda state: True, lambda state: RIGHT, lambda state: 0.0, "rightwards")
OPTION_INDEX = 4
"""The index of the first option in the result of `agent.values`."""


def make_mask(*actions):
    return np.isin(np.arange(4), actions)


def learn_step(agent, state, action, reward, next_state, discount=0.9, **fields):
    agent.learn(Transition(state, action, reward, discount, next_state, **fields))


@pytest.mark.parametrize("kind", ["q-learning", "dyna", "dyna-options", "smdp-q-learning", "intra-option-q-learning"])
def test_masked_action_is_excluded_from_selection_and_targets(kind):
    agent = make_agent(kind, make_corridor_env(), [MOVE_RIGHT], step_size=1, epsilon=0.5)
    learn_step(agent, 1, RIGHT, 100, 2, discount=0)
    assert agent.greedy(1)[0] == RIGHT
    learn_step(agent, 0, RIGHT, -1, 1, next_mask=make_mask(UP, LEFT))
    assert agent.values(0)[RIGHT] == -1
    assert agent.values(1)[[DOWN, RIGHT]].tolist() == [-math.inf] * 2
    assert agent.greedy(1, make_mask(UP, LEFT))[0] in (UP, LEFT)
    assert {agent.act(1, make_mask(UP, LEFT)) for _ in range(50)} == {UP, LEFT}


def test_mask_of_wrong_length_raises_input_error():
    with pytest.raises(InputError, match="3 entries, but there are 4 actions"):
        make_agent("dyna", make_corridor_env()).act(0, [1, 0, 1])


def test_option_cannot_start_where_its_action_is_masked():
    agent = make_agent("dyno", make_corridor_env(), [MOVE_RIGHT])
    learn_step(agent, 1, RIGHT, 100, 2, discount=0)
    assert agent.option_model(1, 0).reward == 100
    assert agent.greedy(1, make_mask(LEFT)) == (LEFT, -1)
    assert agent.option_model(1, 0) is None


@pytest.mark.parametrize(("form", "discount"), [("joint", 0.9), ("separate", 0.9), ("thesis", 1)])
def test_option_model_terminates_where_its_action_is_masked(form, discount):
    agent = make_agent("dyno", make_corridor_env(), [MOVE_RIGHT], option_model=form)
    learn_step(agent, 1, RIGHT, 100, 2, discount=0)
    learn_step(agent, 0, RIGHT, -1, 1, next_mask=make_mask(LEFT))
    assert agent.option_model(0, 0) == (-1, discount, {1: discount})


def test_intra_option_learning_terminates_option_where_its_action_is_masked():
    agent = make_agent("intra-option-q-learning", make_corridor_env(), [MOVE_RIGHT], step_size=1)
    learn_step(agent, 1, RIGHT, 100, 2, discount=0)
    learn_step(agent, 1, LEFT, 10, 0, discount=0)
    learn_step(agent, 0, RIGHT, -1, 1, next_mask=make_mask(LEFT))
    assert agent.values(0)[OPTION_INDEX] == -1 + 0.9 * 10


def test_smdp_learning_updates_option_terminated_by_mask():
    agent = make_agent("smdp-q-learning", make_corridor_env(), [MOVE_RIGHT], step_size=1, epsilon=0)
    for action in range(4):
        learn_step(agent, 0, action, -2, 0, discount=0)
    assert agent.act(0) == RIGHT
    learn_step(agent, 0, RIGHT, -7, 1, next_mask=make_mask(LEFT))
    assert agent.values(0)[OPTION_INDEX] == -7


def test_simulated_trajectories_do_not_pass_through_a_masked_action():
    agent = make_agent("dyna", make_corridor_env(), search_control="trajectory", step_size=0.5, planning_steps=10)
    learn_step(agent, 1, UP, 1024, 1, discount=0)
    partial_value = agent.values(1)[UP]
    agent.act(0, make_mask(LEFT))
    learn_step(agent, 0, RIGHT, 0, 1)  # the only tried action in state 0, and the only predecessor of state 1
    assert agent.values(1)[UP] == partial_value < 1024


def test_learned_option_policy_avoids_masked_action():
    options = {"subgoals": [[0, 1]], "dynamics": "learned"}
    agent = make_agent("dyno", make_corridor_env(layout="S..G\n...."), options)
    for state, action, next_state in [(0, RIGHT, 1), (0, DOWN, 4), (4, RIGHT, 5), (5, UP, 1)]:
        learn_step(agent, state, action, -1, next_state)
    agent.act(0, make_mask(DOWN))
    agent.refit_options()
    assert agent.option_model(0, 0).reward == pytest.approx(-1 - 0.9 - 0.81)


def test_goal_space_abandons_route_whose_action_is_masked():
    agent = make_agent("goal-space", make_corridor_env(), "none")
    for state in (0, 1):
        for action in range(4):
            learn_step(agent, state, action, -1, state + (action == RIGHT))
    assert agent.act(0) == RIGHT  # towards the untried actions at 2
    learn_step(agent, 0, RIGHT, -1, 1, next_mask=make_mask(LEFT))
    assert agent.act(1, make_mask(LEFT)) == LEFT


def test_dyna_q_plus_spends_no_backup_on_a_masked_action():
    agent = make_agent("dyna-q-plus", make_corridor_env(), step_size=0.5, planning_steps=3)
    agent.act(2, make_mask(RIGHT))
    learn_step(agent, 2, RIGHT, 16, 3, discount=0)
    assert agent.values(2)[RIGHT] == 15  # 8, 12, 14, 15


class MaskCheckingTaxi(gymnasium.Wrapper):
    """Taxi, with an assertion that no masked action is taken."""

    def __init__(self):
        super().__init__(gymnasium.make("Taxi-v4"))

    def step(self, action):
        assert self.unwrapped.action_mask(self.unwrapped.s)[action], "a masked action was taken"
        return super().step(action)


@pytest.mark.parametrize("kind", ["smdp-q-learning", "intra-option-q-learning", "dyna-options", "goal-space"])
def test_agents_with_discovered_options_take_no_masked_action(kind):
    agent = train_agent({"source": MaskCheckingTaxi}, kind, steps=2000, random_steps=500).agent
    assert agent.option_names


def test_option_policy_from_given_dynamics_takes_no_masked_action():
    run = train_agent("Taxi-v4", "dyno", options={"subgoals": [1, 418], "dynamics": "given"}, steps=1)
    taxi, slots = gymnasium.make("Taxi-v4").unwrapped, run.agent.dyna_state.options.slots
    states, columns = np.nonzero(slots["can_start"])
    assert len(states) > 100
    assert all(
        taxi.action_mask(state)[action] for state, action in zip(states, slots["action"][states, columns], strict=True)
    )
