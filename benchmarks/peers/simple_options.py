"""SimpleOptions' agent with the world and options in a JSON file. Prints its steps per second."""

import json
import random
import sys
import time
from pathlib import Path

from simpleoptions import BaseEnvironment, BaseOption, OptionAgent, PrimitiveOption

STEPS = 20_000
WORLD = json.loads(Path(sys.argv[1]).read_text())


class FourRoomsEnvironment(BaseEnvironment):
    def reset(self, state=None):
        self.current_state = WORLD["start"]
        return self.current_state

    def step(self, action, state=None):
        self.current_state = WORLD["moves"][self.current_state][action]
        return self.current_state, -1.0, self.is_state_terminal(), {}

    def is_state_terminal(self, state=None):
        return (self.current_state if state is None else state) == WORLD["goal"]

    def get_action_space(self):
        return {0, 1, 2, 3}

    def get_available_actions(self, state=None):
        return [] if self.is_state_terminal(state) else [0, 1, 2, 3]

    def get_state_space(self):
        return set(range(len(WORLD["moves"])))

    def get_initial_states(self):
        return [WORLD["start"]]

    get_successors = render = seed = close = None


class DoorwayOption(BaseOption):
    def __init__(self, actions):
        self.actions = dict(actions)

    def initiation(self, state):
        return state in self.actions

    def policy(self, state, test=False):
        return primitives[self.actions[state]]

    def termination(self, state):
        return float(state not in self.actions)

    __hash__ = object.__hash__


world = FourRoomsEnvironment()
primitives = [PrimitiveOption(action, world) for action in range(4)]
world.set_options(primitives + [DoorwayOption(actions) for actions in WORLD["options"]])
agent = OptionAgent(world, epsilon=0.1, macro_alpha=0.5, intra_option_alpha=0.5, gamma=0.99, rng=random.Random(0))
start_time = time.perf_counter()
agent.run_agent(num_epochs=1, epoch_length=STEPS, verbose_logging=False)
print(STEPS / (time.perf_counter() - start_time))
