"""The `Agent` implementation for any neural algorithm. Each call from Python runs one compiled function."""

from collections.abc import Callable
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dynaplan.core.agent import Agent
from dynaplan.core.arrays import Array as HostArray
from dynaplan.core.arrays import Arrays
from dynaplan.core.jax_configuration import use_jax_configuration
from dynaplan.core.transition import Transition
from dynaplan.neural.networks.features import NetworkDimensions
from dynaplan.neural.networks.network import list_parameter_arrays
from dynaplan.neural.networks.replay import TransitionBatch, unpack_transitions
from dynaplan.neural.networks.serialization import flatten_tree, restore_tree
from dynaplan.neural.observation_encoding import ObservationEncoder
from dynaplan.neural.packed_state import PackedState, StepFunction
from dynaplan.neural.pruned_query import PrunedQuery
from dynaplan.worlds.world import World


class NeuralAlgorithm(Protocol):
    """Pure functions of `agent`, the agent's state, which is a pytree of arrays.

    An algorithm is hashable, and holds every setting that determines an array's shape. Agents with equal algorithms
    share compiled code. A choice is an action or an option: action indices start at 0, and option indices follow.
    """

    @property
    def dimensions(self) -> NetworkDimensions: ...

    def compute_values(self, agent: Any, states: Array, masks: Array) -> Array:
        """Return the values, shape (batch, choices), of `states` under `masks`. Unavailable choices have −inf."""

    def select_greedy_action(self, agent: Any, state: Array, mask: Array) -> tuple[Array, Array]:
        """Return the action of the greedy choice in `state`, and the index of its option or −1."""

    def act(self, agent: Any, state: Array, mask: Array) -> tuple[Any, Array]:
        """Return the updated `agent`, and the action for `state` with exploration."""

    def learn(self, agent: Any, step: TransitionBatch) -> Any:
        """Return `agent` after learning from `step`, a batch of size 1, and after the planning updates."""

    def should_pause(self, agent: Any, episode_over: Array) -> Array | bool:
        """Return whether a compiled loop must return now, so that `NeuralAgent.run_host_update` can run."""


class NeuralAgent(Agent):
    """An algorithm with its state. `subgoals` and `radii` are used only to name and plot its options."""

    _state: Any
    _packed_state: PackedState | None
    """The state between steps from Python. After such a step, `_state` is None until `state` is read."""
    _greedy_query: PrunedQuery | None = None

    def __init__(
        self, algorithm: NeuralAlgorithm, agent_state: Any, world: World, subgoals: Any = (), radii: Any = ()
    ) -> None:
        self.algorithm, self.gamma = algorithm, world.gamma
        # A step would return a weakly typed scalar as strongly typed, and the second call would recompile.
        self.state = jax.tree.map(lambda leaf: leaf.astype(leaf.dtype) if leaf.weak_type else leaf, agent_state)
        self.backend = f"{jax.default_backend()} ({'kernels' if algorithm.dimensions.uses_kernels else 'plain JAX'})"
        self.encoder = ObservationEncoder(world)
        self._radii = np.array(radii)
        self.set_subgoals(subgoals)

    def set_subgoals(self, subgoals: Any) -> None:
        self._subgoals = np.array(subgoals)
        self.option_names = [
            f"to ({', '.join(f'{coordinate:.2f}' for coordinate in position)})" for position in self._subgoals.tolist()
        ]

    def run_host_update(self, episode_over: bool) -> None:
        """Run updates that cannot be compiled. It is called at least when the algorithm pauses or an episode ends."""

    @property
    def state(self) -> Any:
        if self._state is None and self._packed_state:
            self._state = self._packed_state.unpack_state()
        return self._state

    @state.setter
    def state(self, agent_state: Any) -> None:
        self._state = agent_state
        self._packed_state = self._greedy_query = None

    def __getstate__(self) -> dict[str, Any]:
        """Copy the state to the host, because steps overwrite the device arrays in place."""
        return vars(self) | {"_state": jax.tree.map(np.array, self.state), "_packed_state": None, "_greedy_query": None}

    @use_jax_configuration
    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        self.state = jax.tree.map(jnp.array, self._state)

    def act(self, observation: Any, mask: HostArray | None = None) -> int:
        state = self.encoder.encode_observation(observation)
        return self._run_step(_run_act_step, [state, self.encoder.record_mask(state, mask)])

    def learn(self, transition: Transition) -> None:
        self._run_step(_run_learn_step, self.encoder.encode_columns(*transition[:5], transition.next_mask), transition)

    def learn_and_act(self, observation: Any, action: int, reward: float, next_observation: Any, mask: Any) -> int:
        columns = self.encoder.encode_columns(observation, action, reward, self.gamma, next_observation, mask)
        return self._run_step(_run_learn_and_act_step, columns)

    def values(self, observation: Any) -> HostArray:
        state = self.encoder.encode_observation(observation)
        return np.asarray(_compute_state_values(self.algorithm, self.state, state, self.encoder.default_mask))

    def greedy(self, observation: Any, mask: HostArray | None = None) -> tuple[int, int]:
        state = self.encoder.encode_observation(observation)
        inputs = np.concatenate([state, self.encoder.record_mask(state, mask)], dtype=np.float32)
        if self._greedy_query is None or self._greedy_query.agent_state is not self._state:
            self._greedy_query = PrunedQuery(_select_greedy_action, self.algorithm, self.state, len(inputs))
        action, option = self._greedy_query(inputs).tolist()
        return self.encoder.actions[action], option

    def check_divergence(self) -> None:
        self.check_finite(all(np.isfinite(array).all() for array in jax.device_get(list_parameter_arrays(self.state))))

    def check_finite(self, parameters_are_finite: bool) -> None:
        if not parameters_are_finite:
            raise FloatingPointError("a network diverged to NaN; lower step_size or reward_scale")

    def save(self) -> Arrays:
        return flatten_tree(self.state)

    def save_without_replay(self) -> Arrays:
        replay_suffixes = ("/rows", "/added")
        return {name: array for name, array in self.save().items() if not name.endswith(replay_suffixes)}

    @use_jax_configuration
    def restore(self, arrays: Arrays) -> None:
        self.state = restore_tree(self.state, self.save() | arrays)

    def get_plot_data(self) -> Arrays:
        return {"places": self._subgoals, "radii": self._radii}

    def _run_step(self, function: StepFunction, columns: list[Any], transition: Transition | None = None) -> int:
        if self._packed_state is None:
            self._packed_state = PackedState(self.algorithm, self._state)
        self._state = None
        action, should_pause = divmod(self._packed_state.step(function, columns), 2)
        episode_over = transition is not None and bool(transition.last or transition.discount == 0)
        if should_pause or episode_over:
            self.run_host_update(episode_over)
        return self.encoder.actions[action]


def _jit_query[Result](function: Callable[..., Result]) -> Callable[..., Result]:
    """Compile `function`, whose first argument is a static algorithm."""
    return use_jax_configuration(jax.jit(function, static_argnums=0))


def _run_act_step(algorithm: NeuralAlgorithm, agent: Any, state_and_mask: Array) -> tuple[Any, Array]:
    state_size = algorithm.dimensions.state_size
    return _encode_pause_flag(
        algorithm, *algorithm.act(agent, state_and_mask[:state_size], state_and_mask[state_size:] > 0)
    )


def _run_learn_step(algorithm: NeuralAlgorithm, agent: Any, row: Array) -> tuple[Any, Array]:
    """Learn from the packed transition `row`. The returned action is a placeholder of 0."""
    step = unpack_transitions(row[None], algorithm.dimensions.state_size)
    return _encode_pause_flag(algorithm, algorithm.learn(agent, step), 0)


def _run_learn_and_act_step(algorithm: NeuralAlgorithm, agent: Any, row: Array) -> tuple[Any, Array]:
    step = unpack_transitions(row[None], algorithm.dimensions.state_size)
    return _encode_pause_flag(
        algorithm, *algorithm.act(algorithm.learn(agent, step), step.next_state[0], step.next_mask[0])
    )


def _encode_pause_flag(algorithm: NeuralAlgorithm, agent: Any, action: Array | int) -> tuple[Any, Array]:
    """Return `agent` and 2 * `action` + `should_pause`, because a packed step returns a single integer."""
    return agent, jnp.asarray(2 * action + algorithm.should_pause(agent, jnp.array(False)), jnp.int32)


@_jit_query
def _compute_state_values(algorithm: NeuralAlgorithm, agent: Any, state: Array, mask: Array) -> Array:
    reward_scale: Array | float = getattr(agent.hyperparameters, "reward_scale", 1.0)
    return algorithm.compute_values(agent, state[None], mask[None])[0] / reward_scale


def _select_greedy_action(algorithm: NeuralAlgorithm, agent: Any, state_and_mask: Array) -> Array:
    state, mask = jnp.split(state_and_mask, [algorithm.dimensions.state_size])
    return jnp.array(algorithm.select_greedy_action(agent, state, mask > 0), jnp.int32)
