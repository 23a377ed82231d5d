"""The base class of agents that an earlier algorithm trained. They keep their values and greedy actions only."""

from abc import abstractmethod
from typing import Any, NoReturn

from dynaplan.core.agent import Agent
from dynaplan.core.arrays import Array
from dynaplan.core.errors import InputError
from dynaplan.core.transition import Transition


class FixedPolicy(Agent):
    """An agent that cannot learn. An agent's settings name their subclass in `fixed_policy_class`.

    The constructor takes the world, the run's settings and the stored arrays.
    """

    name = "This agent"

    @abstractmethod
    def values(self, observation: Any) -> Array: ...

    @abstractmethod
    def greedy(self, observation: Any, mask: Array | None = None) -> tuple[int, int]: ...

    def act(self, observation: Any, mask: Array | None = None) -> int:
        return self.greedy(observation, mask)[0]

    def learn(self, transition: Transition) -> None:
        self._raise_unsupported("learn on")

    def announce(self, goal: Any, reward: float | None = None) -> None:
        self._raise_unsupported("take a new goal")

    def _raise_unsupported(self, operation: str) -> NoReturn:
        raise InputError(
            f"{self.name} was trained by an earlier design, and is now a fixed policy that cannot {operation}. "
            "Run the experiment again to train today's design."
        )
