"""The agent interface. Observations and actions are those of the world's own spaces."""

import math
import pickle
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple, SupportsIndex

import numpy as np

from dynaplan.core.arrays import Array, Arrays, BoolArray, IntArray
from dynaplan.core.errors import InputError
from dynaplan.core.transition import Transition


class OptionPrediction(NamedTuple):
    reward: float
    """The expected discounted reward until the option terminates."""
    discount: float
    """The expected discount at termination."""
    ends: Any
    """Tabular: the part of `discount` that belongs to each end observation. Neural: the expected end observation."""


class Agent(ABC):
    gamma: float
    option_names: list[str]
    observation_offset = 0
    """The observation of state 0, which is the `start` of a Discrete observation space."""
    backend = "cpu"
    action_repeat = 1
    """The number of consecutive steps for which the agent holds each action."""
    next_refit: float = math.inf
    """The number of learned steps at which a driver must call `refit_options`."""
    is_standalone = False
    """Whether the user's loop steps the agent. It then refits its own options, and queries plan without a budget."""
    is_frozen = False
    """Whether `freeze` was called."""
    observation_space: Any = None
    """For a standalone agent, the Gymnasium space of its observations, or None if that is unknown."""

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        """Support `pickle` and `copy.deepcopy`, although agents hold closures and the user's lambdas."""
        from dynaplan.core.pickling import serialize_object  # imports cloudpickle, which few runs need

        return pickle.loads, (serialize_object(self),)

    @abstractmethod
    def act(self, observation: Any, mask: Array | None = None) -> Any:
        """Return the action for `observation`, with exploration. `mask` is the environment's `action_mask`."""

    @abstractmethod
    def learn(self, transition: Transition) -> None:
        """Update the agent from `transition`, and run the planning updates that follow it."""

    def observe(
        self,
        observation: Any,
        action: Any,
        reward: float,
        next_observation: Any,
        terminated: bool,
        truncated: bool = False,
        next_mask: Array | None = None,
    ) -> None:
        """Call `learn` with the transition that the results of Gymnasium's `step` describe."""
        discount, is_last = 0.0 if terminated else self.gamma, terminated or truncated
        reward = float(np.asarray(reward).item())  # some environments return an array of size 1
        self.learn(Transition(observation, action, reward, discount, next_observation, is_last, False, next_mask))

    def announce(self, goal: Any, reward: float | None = None) -> None:  # noqa: B027
        """Declare that entering the observation `goal` ends an episode from now on, and that no earlier goal does.

        Call it between episodes. `reward` is the reward of that step, if the world's settings do not define it.
        """

    def values(self, observation: Any) -> Array:
        """Return the value of each action, then of each option, in `observation`. Unavailable ones have −inf."""
        raise InputError(f"{type(self).__name__} has no values(observation) method. Add one.")

    def potential(self, observation: Any) -> float:
        """Return the estimated state value of `observation`, which `dynaplan.shaped` uses as its potential."""
        return float(self.values(observation).max())

    def option_model(self, observation: Any, option: int) -> OptionPrediction | None:
        """Return the predicted outcome of `option`, or None if it cannot start in `observation` or has no model."""
        return None

    def greedy(self, observation: Any, mask: Array | None = None) -> tuple[Any, int]:
        """Return the greedy action among those that `mask` allows, and the index of its option or −1."""
        return self.act(observation, mask), -1

    # Drivers call the remaining methods.

    def learn_and_act(self, observation: Any, action: Any, reward: float, next_observation: Any, mask: Any) -> Any:
        """Learn from a step within an episode, and return the action for `next_observation` under `mask`.

        Agents override this to call compiled code once instead of twice.
        """
        self.learn(Transition(observation, action, reward, self.gamma, next_observation, False, False, mask))
        return self.act(next_observation, mask)

    def learn_batch(self, transitions: Transition) -> bool:
        """Learn from `transitions`, whose fields are arrays in step order, and return True.

        An agent that has no faster way than one call of `learn` for each learns nothing, and returns False.
        """
        return False

    def record_success(self, is_success: bool) -> None:  # noqa: B027
        """Declare whether the transition that `learn` gets next, the last of its episode, reached the goal."""

    def freeze(self) -> None:
        """Declare that a driver will call `act_frozen` from now on, and neither `act` nor `learn`."""
        self.is_frozen = True

    def act_frozen(self, observation: Any, mask: Array | None = None) -> Any:
        """Return the greedy action. An override may plan for the announced goal, but must not learn."""
        return self.greedy(observation, mask)[0]

    def end_frozen_episode(self) -> None:  # noqa: B027
        """Discard any state that `act_frozen` keeps within an episode."""

    def set_action_masks(self, allowed: BoolArray) -> bool:
        """Store `allowed`, shape (states, actions), and return whether the agent supports that.

        A compiled driver passes no mask with each step, so it calls this once before the run.
        """
        return False

    def refit_options(self) -> None:  # noqa: B027
        """Rebuild the options in Python. A driver calls this at `next_refit` and when the random phase ends."""

    def check_divergence(self) -> None:  # noqa: B027
        """Raise `FloatingPointError` if learning has diverged."""

    def compute_greedy_actions(self, state_count: int, action_count: int) -> Array:
        """Return the number of greedy choices that take each action, shape (`state_count`, `action_count`)."""
        values = np.array([self.values(self.observation_offset + state)[:action_count] for state in range(state_count)])
        return np.where(np.isnan(values), np.nan, values == values.max(axis=1, keepdims=True))

    def get_transition_graph(self) -> tuple[Sequence[Any], IntArray, IntArray]:
        """Return the states of a tabular model, and the indices of the first and next state of each known outcome."""
        return [], np.zeros(0, int), np.zeros(0, int)

    def get_plot_data(self) -> Arrays:
        """Return the arrays from which the report plots a trained agent."""
        return {}

    def save_without_replay(self) -> Arrays | None:
        """Return the arrays that `restore` needs to load a trained agent, without its replay buffers."""
        return self.save()

    def get_counters(self) -> dict[str, int]:
        """Return the numbers of planning backups, of option-fitting backups and of option uses, by name."""
        return {}

    def save(self) -> Arrays | None:
        """Return the agent's complete state as named arrays, or None if it cannot be serialized."""
        return None

    def restore(self, arrays: Arrays) -> None:
        """Load the state from `arrays`, which `save` or `save_without_replay` returned."""
        raise NotImplementedError
