"""Usage: mdp_solver.py MDP.npz SETTINGS_JSON. Prints the start state's value and the seconds that mdpsolver took.

The time includes loading and solving the MDP, but not converting the arrays to lists.
"""

import itertools
import json
import sys
import time

import mdpsolver
import numpy as np

world = np.load(sys.argv[1])
rewards = world["rewards"].tolist()


def group_by_state_and_action(name):
    values, action_count = world[name].tolist(), len(rewards[0])
    rows = [values[start:end] for start, end in itertools.pairwise(world["offsets"].tolist())]
    return [rows[pair : pair + action_count] for pair in range(0, len(rows), action_count)]


probabilities, next_states = group_by_state_and_action("probabilities"), group_by_state_and_action("next_states")

start_time = time.perf_counter()
model = mdpsolver.model()
model.mdp(discount=float(world["gamma"]), rewards=rewards, tranMatProbs=probabilities, tranMatColumns=next_states)
model.solve(**json.loads(sys.argv[2]))
print(model.getValue(int(world["start"])), time.perf_counter() - start_time)
