"""An agent in plain Python: Q-learning that explores by following options.

dynaplan run examples/own-agents.toml
"""

import numpy as np


class OptionExplorer:
    # dynaplan passes whichever of observation_space, action_space, gamma, options and rng are parameters.
    # Any other parameter is a setting, which the experiment file can set, sweep or vary.
    def __init__(self, observation_space, action_space, options, rng, step_size=0.5, epsilon=0.1):
        self.q_table = np.zeros((observation_space.n, action_space.n))
        self.options, self.rng = options, rng
        self.step_size, self.epsilon = step_size, epsilon
        self.active_option = None

    def act(self, observation):
        if self.active_option is None and self.rng.random() < self.epsilon:
            available_options = [option for option in self.options if option.initiation(observation)]
            if not available_options or self.rng.random() < 0.9:
                return self.rng.integers(self.q_table.shape[1])
            self.active_option = available_options[self.rng.integers(len(available_options))]
        if self.active_option is not None:
            return self.active_option.policy(observation)
        values = self.q_table[observation]
        return self.rng.choice(np.flatnonzero(values == values.max()))

    def learn(self, step):
        # step.discount is 0 where the episode terminated, and γ at a time limit.
        target = step.reward + step.discount * self.q_table[step.next_observation].max()
        td_error = target - self.q_table[step.observation, step.action]
        self.q_table[step.observation, step.action] += self.step_size * td_error
        if self.active_option and (
            step.last or self.rng.random() < self.active_option.termination(step.next_observation)
        ):
            self.active_option = None

    def values(self, observation):
        """Optional. With this method, dynaplan evaluates the greedy policy exactly."""
        return self.q_table[observation]
