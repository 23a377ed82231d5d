"""Generators of small finite MDPs from a few parameters. Episodes start in state 0."""

from collections.abc import Iterator
from statistics import NormalDist
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from dynaplan.settings.base import NonNegativeInt, PositiveFraction, Probability, Settings

WorldSize = Annotated[int, Field(ge=2, le=300)]
NOISE_LEVEL_COUNT = 25
"""Gaussian noise is discretized to this many equally likely values, so that the optimum can be computed exactly."""


class GeneratedOutcome(NamedTuple):
    state: int
    action: int
    probability: float
    reward: float
    next_state: int
    terminal: bool = False


class MdpGenerator(Settings):
    """Base class of generators. The fields of a subclass are the keys of `world.kwargs`."""

    def generate_outcomes(self) -> Iterator[GeneratedOutcome]:
        """Yield every outcome of every pair. An action with no outcome in a state is masked there."""
        raise NotImplementedError


class RiverSwim(MdpGenerator):
    """After Strehl and Littman (2008). Action 0 drifts downstream to a reward of 0.005; action 1 swims up to 1."""

    length: WorldSize = 6

    def generate_outcomes(self) -> Iterator[GeneratedOutcome]:
        for state in range(self.length):
            downstream, upstream = max(state - 1, 0), min(state + 1, self.length - 1)
            yield GeneratedOutcome(state, 0, 1.0, 0.005 if state == 0 else 0.0, downstream)
            reward = 1.0 if state == self.length - 1 else 0.0
            for probability, next_state in ((0.35, upstream), (0.6, state), (0.05, downstream)):
                yield GeneratedOutcome(state, 1, probability, reward, next_state)


class DeepSea(MdpGenerator):
    """After Osband and others (2019). Each step descends one row. Only moving right in every row earns reward 1, and
    each move right costs 0.01 / `size`."""

    size: WorldSize = 10
    seed: NonNegativeInt = 0

    def generate_outcomes(self) -> Iterator[GeneratedOutcome]:
        size, last_index = self.size, self.size - 1
        right_actions = np.random.default_rng(self.seed).integers(2, size=(size, size))
        for row, column, action in np.ndindex(size, size, 2):
            if action == right_actions[row, column]:
                reward, next_column = (row == column == last_index) - 0.01 / size, min(column + 1, last_index)
            else:
                reward, next_column = 0.0, max(column - 1, 0)
            next_state = min(row + 1, last_index) * size + next_column
            yield GeneratedOutcome(row * size + column, action, 1.0, reward, next_state, terminal=row == last_index)


class RarePayoff(MdpGenerator):
    """Action 0 terminates with reward 1. Action 1 leads to state 1, where it pays `prize` with probability `chance`."""

    chance: PositiveFraction = 0.1
    prize: float = 10.0
    retry: bool = True
    """Whether a failed attempt stays in state 1. If false, it terminates with reward 0."""

    def generate_outcomes(self) -> Iterator[GeneratedOutcome]:
        for state in (0, 1):
            yield GeneratedOutcome(state, 0, 1.0, 1.0, 2, terminal=True)
        yield GeneratedOutcome(0, 1, 1.0, 0.0, 1)
        yield GeneratedOutcome(1, 1, self.chance, self.prize, 2, terminal=True)
        yield GeneratedOutcome(1, 1, 1 - self.chance, 0.0, 1 if self.retry else 2, terminal=not self.retry)


class NoisyCorridor(MdpGenerator):
    """Every action advances one state. The mean rewards in a state are a permutation of 0, 0.5 and 1, and `noise` is
    their standard deviation."""

    length: WorldSize = 5
    noise: Annotated[float, Field(ge=0)] = 1.0
    seed: NonNegativeInt = 0

    def generate_outcomes(self) -> Iterator[GeneratedOutcome]:
        generator = np.random.default_rng(self.seed)
        levels = [NormalDist().inv_cdf((level + 0.5) / NOISE_LEVEL_COUNT) for level in range(NOISE_LEVEL_COUNT)]
        for state in range(self.length):
            is_last = state == self.length - 1
            for action, mean in enumerate(generator.permutation([0.0, 0.5, 1.0])):
                for level in levels:
                    yield GeneratedOutcome(
                        state, action, 1 / NOISE_LEVEL_COUNT, mean + self.noise * level, state + 1, is_last
                    )


class Errand(MdpGenerator):
    """A corridor with the exit beside the start. The far end gives the reward `parcel` once, and is not terminal."""

    length: WorldSize = 8
    parcel: float = 30.0

    def generate_outcomes(self) -> Iterator[GeneratedOutcome]:
        length = self.length
        for has_parcel, position in np.ndindex(2, length):
            state = has_parcel * length + position
            yield GeneratedOutcome(state, 0, 1.0, -1.0, state - 1 if position else 2 * length, terminal=position == 0)
            next_position = min(position + 1, length - 1)
            if next_position == length - 1 and not has_parcel:
                yield GeneratedOutcome(state, 1, 1.0, self.parcel, length + next_position)
            else:
                yield GeneratedOutcome(state, 1, 1.0, -1.0, has_parcel * length + next_position)


class RandomMdp(MdpGenerator):
    """Each action leads to `branches` random states, and each outcome has a standard normal reward."""

    seed: NonNegativeInt = 0
    states: Annotated[int, Field(ge=2, le=10_000)] = 20
    actions: Annotated[int, Field(ge=2, le=20)] = 4
    branches: Annotated[int, Field(ge=1, le=10)] = 3
    ending: Probability = 0.1
    """The termination probability of each action is uniform between 0 and this value."""
    forbidden: Probability = 0.0
    """The probability that an action is masked in a state. At least one action stays allowed."""

    def generate_outcomes(self) -> Iterator[GeneratedOutcome]:
        generator = np.random.default_rng(self.seed)
        for state in range(self.states):
            is_allowed = generator.random(self.actions) >= self.forbidden
            is_allowed[generator.integers(self.actions)] = True
            for action in np.flatnonzero(is_allowed).tolist():
                termination_probability = self.ending * generator.random()
                if termination_probability:
                    yield GeneratedOutcome(
                        state, action, termination_probability, generator.normal(), self.states, terminal=True
                    )
                for fraction in generator.dirichlet(np.ones(self.branches)):
                    next_state = int(generator.integers(self.states))
                    yield GeneratedOutcome(
                        state, action, (1 - termination_probability) * fraction, generator.normal(), next_state
                    )


GENERATORS: dict[str, type[MdpGenerator]] = {
    "river-swim": RiverSwim,
    "deep-sea": DeepSea,
    "rare-payoff": RarePayoff,
    "noisy-corridor": NoisyCorridor,
    "errand": Errand,
    "random-mdp": RandomMdp,
}
