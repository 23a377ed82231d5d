"""Stable-Baselines3's DQN on PinBall, with and without shaping from a trained goal-space agent.

pip install stable-baselines3
python examples/shaped_dqn.py [SEEDS]
"""

import sys

import gymnasium
import numpy as np
from stable_baselines3 import DQN
from stable_baselines3.common.monitor import Monitor

import dynaplan

STEPS, GAMMA, REWARD_SCALE = 40_000, 0.99, 0.001

experiment = {
    "seeds": 1,
    "steps": 5000,
    "world": {"source": "pinball"},
    "pretraining": {"steps": 100_000},
    "agents": {"goal-space": {}},
}
planner = dynaplan.run(experiment, "runs/shaping-planner", workers=1, report=False).agent("goal-space")


def measure_reward_per_step(seed, is_shaped):
    # The monitor is inside the shaping wrapper, so that it records unshaped rewards.
    monitor = Monitor(gymnasium.make("dynaplan/PinBall-v0", episode_limit=1000))
    env = dynaplan.shaped(monitor, planner, gamma=GAMMA) if is_shaped else monitor
    env = gymnasium.wrappers.TransformReward(env, lambda reward: REWARD_SCALE * reward)
    settings = {"learning_rate": 1e-3, "target_update_interval": 250, "exploration_final_eps": 0.1}
    DQN("MlpPolicy", env, gamma=GAMMA, seed=seed, **settings).learn(STEPS)
    return (sum(monitor.get_episode_rewards()) + sum(monitor.rewards)) / STEPS


seeds = range(int(sys.argv[1]) if sys.argv[1:] else 5)
for is_shaped in (False, True):
    scores = np.array([measure_reward_per_step(seed, is_shaped) for seed in seeds])
    print(
        f"{'With' if is_shaped else 'Without'} shaping: {scores.mean():.1f} reward a step; by seed, {scores.round(1)}"
    )
