"""The random walk of `compare`: a baseline that every agent should beat, and a sample to test for state aliasing."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from dynaplan.analysis.aliasing import count_aliased_observations
from dynaplan.analysis.answer.questions import RandomWalkRecord
from dynaplan.core.seeding import GlobalGenerators
from dynaplan.core.transition import Transition
from dynaplan.worlds.external.observations import make_hashable
from dynaplan.worlds.rollouts.python_driver import RandomWalk
from dynaplan.worlds.world import Environment, World

BATCH_COUNT = 10
"""The walk is split into this many batches, whose reward rates give a standard error."""
MAX_STORED_RETURNS = 2000


class _IndexedWalk(RandomWalk):
    """Records an index for each (announced goal, observation) pair, since agents condition on both."""

    def __init__(self, environment: Environment, world: World, seed: int) -> None:
        self.indices: dict[Hashable, int] = {}
        self._compute_state = world.make_state_function()
        self._goal: Hashable = None
        super().__init__(environment, world.gamma, seed, world.get_environment_actions())

    def announce(self, goal: Any, reward: float | None = None) -> None:
        self._goal = make_hashable(goal)

    def learn(self, transition: Transition) -> None:
        index, next_index = map(self._get_index, (transition.observation, transition.next_observation))
        action = make_hashable(transition.action)
        super().learn(transition._replace(observation=index, action=action, next_observation=next_index))

    def _get_index(self, observation: Any) -> int:
        state = self._compute_state(observation)
        key = state.tobytes() if isinstance(state, np.ndarray) else state
        return self.indices.setdefault((self._goal, key), len(self.indices))


def measure_random_walk(world: World, step_count: int, seed: int) -> RandomWalkRecord:
    """Take `step_count` random steps. An error in the environment is recorded, so that the runs are still reported."""
    try:
        with GlobalGenerators(seed), world.make_environment() as environment:
            walk = _IndexedWalk(environment, world, seed)
            walk.take_steps(step_count)
    except (Exception, SystemExit) as error:
        return RandomWalkRecord(error=f"{type(error).__name__}: {error}")
    rewards = np.array([step.reward for step in walk.transitions])
    episode_ends = np.flatnonzero([step.last for step in walk.transitions])[:MAX_STORED_RETURNS] + 1
    may_be_aliased = not world.has_markov_observations
    return RandomWalkRecord(
        step_count=step_count,
        returns=[episode.sum() for episode in np.split(rewards, episode_ends)[:-1]],
        reward_rates=[batch.mean() for batch in np.array_split(rewards, BATCH_COUNT)],
        observation_count=len(walk.indices),
        aliased_observation_count=count_aliased_observations(walk.transitions) if may_be_aliased else 0,
    )
