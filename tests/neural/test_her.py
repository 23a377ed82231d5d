"""`her`: its episode replay, its relabelling against hand-computed values, and its learning."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from helpers import make_run_config, train_agent

import dynaplan
from dynaplan.neural.her.algorithm import HindsightAlgorithm, HindsightConfig
from dynaplan.neural.her.episode_replay import make_episode_replay
from dynaplan.neural.networks.features import NetworkDimensions, StateNormalizer
from dynaplan.neural.networks.replay import unpack_transitions
from dynaplan.worlds.goals.space import GoalSpace

DIMENSIONS = NetworkDimensions(state_size=2, position_size=1, action_count=2, mask_size=0, uses_kernels=False)
SMALL_AGENT = {"kind": "her", "layers": [32], "batch": 32, "discount": 0.8, "warmup": 50, "step_size": 0.005}


class LineEnv(gymnasium.Env):
    """Positions 0 to 9, with a random start and goal. Actions 0 and 1 move left and right."""

    observation_space = spaces.Dict(
        {name: spaces.Box(0, 9, (1,)) for name in ("observation", "achieved_goal", "desired_goal")}
    )
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.goal = self.np_random.choice(10, 2, replace=False)
        return self._get_observation(), {}

    def step(self, action):
        self.position = min(max(self.position + 2 * action - 1, 0), 9)
        is_success = bool(self.position == self.goal)
        return self._get_observation(), float(is_success), is_success, False, {"success": is_success}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return 1.0 * (np.linalg.norm(achieved_goal - desired_goal, axis=-1) < 0.5)

    def _get_observation(self):
        position, goal = np.float32([self.position]), np.float32([self.goal])
        return {"observation": position, "achieved_goal": position, "desired_goal": goal}


def make_row(position, next_position, goal=100, discount=1):
    return [position, goal, 0, 0, discount, next_position, goal]


@pytest.mark.parametrize("initial_count", [0, 9])
def test_replay_counts_the_later_steps_of_each_episode_while_it_wraps_around(initial_count):
    lengths = np.random.default_rng(0).integers(1, 6, 20)
    lengths[:3] = 2, 4, 3
    later_counts = np.concatenate([np.arange(length)[::-1] for length in lengths])
    episodes = np.repeat(np.arange(len(lengths)), lengths)
    rows = np.float32([make_row(index, index + 1, goal=episode) for index, episode in enumerate(episodes)])
    replay = make_episode_replay(8, DIMENSIONS, jnp.array(rows[:initial_count]), later_counts[:initial_count] == 0)
    add_row = jax.jit(lambda replay, row: replay.add(unpack_transitions(row[None], 2)))
    count_later_steps = jax.jit(lambda replay: replay.count_later_steps(jnp.arange(8)))
    for index in range(initial_count, len(rows)):
        replay, ages = add_row(replay, rows[index]), np.arange(min(8, index + 1))
        expected = np.minimum(later_counts[index - ages], ages)
        np.testing.assert_array_equal(count_later_steps(replay)[: len(ages)], expected)


def test_hindsight_goals_are_the_later_positions_of_the_same_episode():
    rows = jnp.float32([make_row(position, position + 1) for position in range(10)])
    replay = make_episode_replay(10, DIMENSIONS, rows, np.arange(10) == 5)
    bits = np.random.default_rng(0).integers(2**32, size=(2000, 2), dtype=np.uint32)
    ages = np.tile([7, 0], 1000)  # the rows from positions 2 and 9
    sample_goals = jax.jit(lambda fraction: replay.sample_goals(ages, bits, fraction, DIMENSIONS)[::2, 0])
    assert set(sample_goals(1.0).tolist()) == {3, 4, 5, 6}
    goals = np.asarray(sample_goals(0.6))
    assert [np.mean(goals < 7), np.mean(goals == 10), np.mean(goals == 100)] == pytest.approx([0.6, 0.2, 0.2], abs=0.05)


def test_relabelling_distinguishes_arrivals_other_goals_and_hazards():
    rows = [make_row(0, 1), make_row(4, 5, goal=5, discount=0), make_row(7, 8, discount=0)]
    replay = make_episode_replay(3, DIMENSIONS, jnp.float32(rows))
    algorithm = HindsightAlgorithm(DIMENSIONS, GoalSpace(1, radius=0.5), (), 0, 3, 1)
    config = HindsightConfig(StateNormalizer(jnp.zeros(1), jnp.ones(1)), 0.9, 0.0, 0.5)

    @jax.jit
    def relabel(strategy_fraction):
        bits = jnp.full((3, 2), (strategy_fraction * 2.0**32).astype(jnp.uint32))
        batch = algorithm.relabel_transitions(config, replay, jnp.array([2, 1, 0]), bits)
        return jnp.stack([batch.reward, batch.discount])

    assert relabel(0.1).tolist() == [[1, 1, 0], [0, 0, 0]]  # each row's next position
    assert relabel(0.6).tolist() == [[0, 0, 0], [1, 1, 0]]  # the next position of another row
    assert relabel(0.9).tolist() == [[0, 1, 0], [1, 0, 0]]  # each row's own goal


def test_frozen_agent_reaches_every_goal_and_predicts_its_distance():
    pretraining = {"steps": 2000, "goal_space_updates": 2000, "goal_space_batch": 32, "goal_space_step_size": 0.02}
    world = {"source": LineEnv, "episode_limit": 12}
    run = train_agent(world, SMALL_AGENT | {"action_gap": 0}, episodes=30, frozen=True, pretraining=pretraining)
    assert run.make_row()["success_rate"] == 1
    observation = {"observation": [2.0], "achieved_goal": [2.0], "desired_goal": [6.0]}
    assert run.agent.values(observation) == pytest.approx([-6, -4], abs=0.5)


def test_agent_learns_online_without_pretraining():
    run = train_agent({"source": LineEnv, "episode_limit": 12}, SMALL_AGENT, steps=1500, pretraining={"steps": 0})
    assert (run.make_row()["goal"][-41:-1] >= 0).mean() > 0.85


def test_world_without_goals_is_refused():
    with pytest.raises(dynaplan.InputError, match="announces none"):
        make_run_config("pinball", "her", steps=100)
