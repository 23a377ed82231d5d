"""Neural options: hand-computed targets, and learning tests on a track whose true values are known."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from helpers import make_run_config, train_agent

import dynaplan
from dynaplan.experiments.execution.jobs import engines
from dynaplan.neural.models.option_models import (
    NeuralOptionModels,
    OptionHeads,
    compute_option_targets,
    update_end_states,
    widen_reward_bounds,
)
from dynaplan.neural.networks.features import StateNormalizer
from dynaplan.neural.networks.heads import compute_advantage_learning_factor
from dynaplan.neural.networks.replay import TransitionBatch

GAMMA, END_CELL = 0.9, 10
LEFT, RIGHT, JUMP = range(3)
OPEN_BOARD = "ball 0.03\ntarget 0.7 0.3 {radius}\nstart 0.3 0.7\npolygon 0 0 0 0.01 1 0.01 1 0\n"
SHORT_PRETRAINING = {
    "steps": 2000,
    "option_updates": 4000,
    "option_layers": [32, 32],
    "option_batch": 32,
    "option_polyak": 0.1,
    "frequencies": 2,
}


class TrackEnv(gymnasium.Env):
    """A chain of cells 0 to 10. A step costs 1, and entering cell 10 yields `terminal_reward` and terminates.

    `JUMP` moves two cells to the right, and is allowed only in cells 0 to 3.
    """

    observation_space, action_space = spaces.Box(0, END_CELL, (1,)), spaces.Discrete(3)

    def __init__(self, terminal_reward):
        self.terminal_reward = terminal_reward

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = int(self.np_random.integers(END_CELL))
        return np.float32([self.cell]), {"action_mask": self.get_mask()}

    def step(self, action):
        assert self.get_mask()[action], "a masked action was taken"
        self.cell = max(0, self.cell + (-1, 1, 2)[action])
        terminated = self.cell == END_CELL
        reward = self.terminal_reward if terminated else -1.0
        return np.float32([self.cell]), reward, terminated, False, {"action_mask": self.get_mask()}

    def get_mask(self):
        return get_cell_mask(self.cell)


def get_cell_mask(cell):
    return np.array([1, 1, cell < 4], np.int8)


def make_track_agent(terminal_reward, **settings):
    """Return a Dyno agent with options to cells 2, 7 and 10."""
    return dynaplan.make_agent(
        "dyno",
        TrackEnv(terminal_reward),
        {"subgoals": [[2], [7], [END_CELL]], "radius": 0.05, "reach": 3, "learning_reach": 3},
        gamma=GAMMA,
        pretraining=SHORT_PRETRAINING,
        **{"layers": [16], "batch": 16, "warmup": 20} | settings,
    )


def compute_step_penalty_return(step_count):
    return -sum(GAMMA**step for step in range(step_count))


def make_option_models(*subgoals, **fields):
    """Return options on a line, with a radius of 1, a reach of 4 and a learning reach of 5."""
    option_count, normalizer = len(subgoals), StateNormalizer(jnp.zeros(1), jnp.full(1, 2**0.5))
    positions, bounds = jnp.array(subgoals)[:, None], jnp.tile(jnp.array([-100.0, 0]), (option_count, 1))
    return NeuralOptionModels(
        None, positions, positions, normalizer, jnp.ones(option_count), 4, 5, 0.5, 0, bounds
    )._replace(**fields)


def make_transitions(reward, discount, state=(), next_state=(), next_mask=()):
    state, next_state = jnp.array(state)[:, None], jnp.array(next_state)[:, None]
    return TransitionBatch(state, None, jnp.array(reward), jnp.array(discount), next_state, jnp.array(next_mask), None)


def test_option_targets_on_arrival_continuation_region_exit_and_termination():
    batch = make_transitions([-5.0] * 4, [0.9, 0.9, 0.9, 0])
    next_heads = OptionHeads(policy=jnp.full(4, 0.4), reward=jnp.full(4, 0.8), discount=jnp.full(4, 0.7))
    targets = compute_option_targets(
        make_option_models(0.0), 0, batch, next_heads, jnp.arange(4) == 0, jnp.arange(4) == 2
    )
    np.testing.assert_allclose(targets.policy, [0.5, 0.5 * 0.4, 0, 0])
    np.testing.assert_allclose(100 * targets.reward - 100, [-5, -5 + 0.9 * -20, -5, -5], atol=1e-4)
    np.testing.assert_allclose(targets.discount, [0.9, 0.9 * 0.7, 0, 0])


def test_terminal_reward_is_split_between_the_two_reward_heads():
    models = make_option_models(0.0, terminal_bounds=jnp.array([[-200.0, 800]]))
    batch, all_false = make_transitions([800.0, -300, -5], [0, 0, 0.9]), jnp.zeros(3, bool)
    targets = compute_option_targets(models, 0, batch, OptionHeads(*jnp.full((4, 3), 0.5)), all_false, all_false)
    np.testing.assert_allclose(100 * targets.reward - 100, [0, -100, -5 + 0.9 * -50], atol=1e-3)
    np.testing.assert_allclose(1000 * targets.terminal_reward - 200, [800, -200, 0.9 * 300], atol=1e-3)


def test_reward_bounds_widen_only_within_an_options_training_region():
    models = make_option_models(0.0, 20.0, terminal_bounds=jnp.zeros((2, 2)))
    batch = make_transitions([500.0, 2, -150], [0, 0.9, 0], state=[2.0, 18, 18])
    widened_models = widen_reward_bounds(models, batch)
    np.testing.assert_allclose(widened_models.reward_bounds, [[-100, 0], [-100, 20]], rtol=1e-5)
    np.testing.assert_allclose(widened_models.terminal_bounds, [[0, 500], [-50, 0]])


def test_arrival_updates_only_that_options_end_state_and_end_mask():
    models = make_option_models(0.0, 20.0, end_masks=jnp.ones((2, 2)))
    updated_models = update_end_states(
        models, make_transitions([0.0], [0.9], next_state=[0.5], next_mask=[[True, False]])
    )
    np.testing.assert_allclose(updated_models.end_states, [[0.005 * 0.5], [20]])
    np.testing.assert_allclose(updated_models.end_masks, [[1, 0.995], [1, 1]])


def test_advantage_learning_factor_is_below_one_only_for_non_greedy_actions():
    logits, actions = jax.scipy.special.logit(jnp.array([[0.8, 0.2]] * 3)), jnp.array([0, 1, 1])
    masks = jnp.array([[True, True], [True, True], [False, True]])
    np.testing.assert_allclose(compute_advantage_learning_factor(logits, actions, masks, 0.5), [1, 0.5, 1], rtol=1e-5)
    np.testing.assert_array_equal(compute_advantage_learning_factor(logits, actions, masks, 0), [1, 1, 1])


@pytest.mark.parametrize("terminal_reward", [10_000, -1000])
def test_option_model_predicts_large_terminal_reward_and_small_step_costs(terminal_reward):
    agent = make_track_agent(terminal_reward)
    assert agent.option_model([8], 2).reward == pytest.approx(-1 + GAMMA * terminal_reward, rel=0.05)
    assert agent.option_model([8], 2).discount == pytest.approx(0, abs=0.01)
    assert agent.option_model([5], 0).reward == pytest.approx(compute_step_penalty_return(3), abs=0.5)


@pytest.mark.usefixtures("uses_kernels")
def test_action_masks_constrain_option_policy_model_and_end_mask():
    agent = make_track_agent(10_000)
    models, networks = agent.state.options, agent.algorithm.option_networks
    cells = np.array([0, 2, 3, 4, 5, 6])
    prediction = networks.predict_outcomes(
        models, 1, jnp.float32(cells[:, None]), np.array([get_cell_mask(cell) for cell in cells]) > 0
    )
    assert prediction.action[3:].tolist() == [RIGHT] * 3
    np.testing.assert_allclose(prediction.discount, GAMMA ** np.array([5, 4, 3, 3, 2, 1]), atol=0.02)
    assert networks.predict_outcomes(models, 1, jnp.float32([[3]]), np.array([[True, True, False]])).action[0] == RIGHT
    assert models.compute_end_masks(3)[:2].tolist() == [[True, True, True], [True, True, False]]


def test_dyno_learns_option_values_and_selects_optimal_actions():
    agent, track = make_track_agent(100, epsilon=1, layers=[32, 32], polyak=0.1, reward_scale=0.1), TrackEnv(100)
    observation, info = track.reset(seed=0)
    for _ in range(4000):
        action = agent.act(observation, info["action_mask"])
        next_observation, reward, terminated, _, info = track.step(action)
        agent.observe(observation, action, reward, next_observation, terminated, next_mask=info["action_mask"])
        observation, info = track.reset() if terminated else (next_observation, info)

    def compute_optimal_value(step_count):
        return compute_step_penalty_return(step_count - 1) + GAMMA ** (step_count - 1) * 100

    # From cell 5, the option to cell 2 goes three steps back, and from there the end is seven steps away.
    assert agent.values([5])[3:] == pytest.approx(
        [compute_optimal_value(3 + 7), compute_optimal_value(5), compute_optimal_value(5)], abs=4
    )
    assert agent.values([7])[4] == -np.inf
    assert [agent.greedy([cell], get_cell_mask(cell))[0] for cell in range(4, END_CELL)] == [RIGHT] * 6


@pytest.mark.parametrize("radius", [0.02, 0.1])
def test_option_to_a_goal_has_the_goals_radius(radius):
    goal = {"at": [[0.7, 0.3], [0.8, 0.8]], "every": 100}
    world = {"layout": OPEN_BOARD.format(radius=radius), "goals": [goal]}
    config = make_run_config(
        world, "dyno", steps=100, options={"subgoals": [[0.5, 0.5], [0.8, 0.8]]}, pretraining={"steps": 50}
    )
    np.testing.assert_allclose(engines.make_pretraining(config, "options", 0).models.radius, [radius, 0.04, radius])


def test_wide_goal_rejects_smaller_explicit_reach_and_enlarges_default_reach():
    world = {"layout": OPEN_BOARD.format(radius=0.35)}
    with pytest.raises(dynaplan.InputError, match=r"options\.reach"):
        make_run_config(world, "dyno", steps=100, options={"reach": 0.32})
    config = make_run_config(world, "dyno", steps=100, pretraining={"steps": 50})
    assert engines.make_pretraining(config, "options", 0).models.reach > 0.35


def test_default_radius_contains_two_percent_of_visited_states():
    config = make_run_config("Acrobot-v1", "dyno", steps=100, options={"source": "random"}, pretraining={"steps": 2000})
    job = engines.make_pretraining(config, "options", 0)
    arrival_fractions = np.asarray(job.models.has_arrived(job.dataset.get_transitions().next_state)).mean(axis=0)
    assert arrival_fractions == pytest.approx(0.02, abs=0.002)


def test_options_supplied_to_user_agent_respect_action_masks():
    class AlternatingMaskEnv(TrackEnv):
        """`JUMP`, which the option has learned to prefer, is allowed only in odd episodes."""

        episode_count = 0

        def reset(self, **keywords):
            self.episode_count += 1
            return super().reset(**keywords)

        def get_mask(self):
            return get_cell_mask(self.cell if self.episode_count % 2 else END_CELL)

    class OptionFollowingAgent:
        def __init__(self, options):
            (self.option,) = options

        def act(self, observation):
            return self.option.policy(observation)

        def learn(self, transition):
            pass

    options = {"subgoals": [[END_CELL]], "radius": 0.05, "reach": 3, "learning_reach": 3}
    row = train_agent(
        {"source": lambda: AlternatingMaskEnv(0)},
        {"kind": OptionFollowingAgent},
        steps=600,
        options=options,
        pretraining=SHORT_PRETRAINING,
    ).make_row()
    assert row["length"].max() == END_CELL  # an episode without a jump; a masked jump would fail the track's assertion
