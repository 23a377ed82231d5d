"""Sarsa(λ) with tile coding, a standard baseline, as a custom agent.

dynaplan run examples/sarsa-lambda.toml
"""

import numpy as np
from gymnasium import spaces


class TileCoder:
    """Tile coding of a Box: `tilings` offset grids, each with one active feature, the observation's tile."""

    def __init__(self, space, tilings, tiles):
        self.low, self.width = space.low, (space.high - space.low) / tiles
        # Offsets by odd multiples spread the tilings evenly (Sutton and Barto, 2018, section 9.5.4).
        self.offsets = np.outer(np.arange(tilings), 1 + 2 * np.arange(len(self.low))) % tilings / tilings
        self.shape = (tilings, *[tiles + 1] * len(self.low))
        self.size = int(np.prod(self.shape))

    def __call__(self, observation):
        cells = ((observation - self.low) / self.width + self.offsets).astype(int)
        return np.ravel_multi_index((np.arange(len(cells)), *cells.T), self.shape, mode="clip")


class SarsaLambda:
    def __init__(
        self, observation_space, action_space, rng, step_size=0.1, trace_decay=0.9, epsilon=0.02, tilings=8, tiles=8
    ):
        if isinstance(observation_space, spaces.Discrete):  # one feature for each state
            self.features, feature_count = np.atleast_1d, observation_space.n
        else:
            self.features = TileCoder(observation_space, tilings, tiles)
            feature_count = self.features.size
        self.weights = np.zeros((feature_count, action_space.n))
        self.rng, self.step_size, self.trace_decay, self.epsilon = rng, step_size, trace_decay, epsilon
        self.traces, self.next_action = {}, None

    def values(self, observation):
        return self.weights[self.features(observation)].sum(axis=0)

    def act(self, observation):
        """Return the action that `learn` sampled for its target, or a new one at the start of an episode."""
        return self.sample_action(observation) if self.next_action is None else self.next_action

    def sample_action(self, observation):
        values = self.values(observation)
        candidates = np.flatnonzero((values == values.max()) | (self.rng.random() < self.epsilon))
        return candidates[self.rng.integers(len(candidates))]

    def learn(self, step):
        features = self.features(step.observation)
        self.next_action = self.sample_action(step.next_observation)
        target = step.reward + step.discount * self.values(step.next_observation)[self.next_action]
        update = self.step_size / len(features) * (target - self.weights[features, step.action].sum())

        self.traces |= {(feature, step.action): 1.0 for feature in features.tolist()}  # replacing traces
        for pair, trace in self.traces.items():
            self.weights[pair] += update * trace
        decay = step.discount * self.trace_decay
        self.traces = {pair: decay * trace for pair, trace in self.traces.items() if decay * trace > 0.01}
        if step.last or step.random:
            self.traces, self.next_action = {}, None
