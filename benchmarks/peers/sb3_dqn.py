"""Stable-Baselines3's DQN with the network and updates of our default DDQN. Prints its steps per second."""

import sys
import time

import torch
from stable_baselines3 import DQN

STEPS = 3000

torch.set_num_threads(1)
agent = DQN(
    "MlpPolicy",
    sys.argv[1],
    policy_kwargs={"net_arch": [64, 64]},
    batch_size=64,
    train_freq=1,
    gradient_steps=1,
    learning_starts=100,
    exploration_initial_eps=0.1,
    exploration_final_eps=0.1,
    device="cpu",
).learn(300)
start_time = time.perf_counter()
agent.learn(STEPS, reset_num_timesteps=False)
print(STEPS / (time.perf_counter() - start_time))
