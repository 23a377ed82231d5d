"""A ReLU network with its target network and Adam's moments, on the CPU kernels or in plain JAX."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from dynaplan.core.saving import stored_as
from dynaplan.neural.cpu_kernels import calls
from dynaplan.neural.cpu_kernels.packing import pack_parameters, unpack_parameters
from dynaplan.neural.cpu_kernels.parameters import (
    ADAM_BETA1,
    ADAM_BETA2,
    ADAM_EPSILON,
    DenseLayer,
    DenseParameters,
    UpdateFactors,
)
from dynaplan.neural.networks.dense_layers import apply_layers, update_parameters

ONLINE, TARGET = 0, 1
LossFunction = Callable[[Array], Array]
"""Maps the outputs for a batch, shape (batch, outputs), to a scalar loss."""
NetworkParameters = Any
"""`DenseParameters` in plain JAX. For the kernels, a float32 array whose four rows are those fields, packed."""


@stored_as(parameters="arrays", update_count="updates")
class TrainState(NamedTuple):
    """The online and target parameters of a network, with its optimizer state."""

    parameters: NetworkParameters
    update_count: Array


class UpdateRates(NamedTuple):
    step_size: ArrayLike
    """Adam's step size."""
    polyak: ArrayLike
    """The fraction by which the target parameters move towards the online ones after each update."""


@dataclass(frozen=True)
class Network:
    """A multilayer perceptron. `layer_sizes` holds the sizes of its input, its hidden layers and its output."""

    layer_sizes: tuple[int, ...]
    uses_kernels: bool
    """Whether it runs on the CPU kernels, which `vmap` cannot batch, or in plain JAX."""

    @functools.partial(jax.jit, static_argnums=0)
    def initialize_state(self, key: Array) -> TrainState:
        """Return a state with uniform weights as in He et al. (2015), drawn from `key`, and with biases of 0."""
        layer_keys = jax.random.split(key, len(self.layer_sizes) - 1)
        layers = tuple(
            DenseLayer(jax.nn.initializers.he_uniform()(layer_key, shape, jnp.float32), jnp.zeros(shape[1]))
            for shape, layer_key in zip(pairwise(self.layer_sizes), layer_keys, strict=True)
        )
        zeros = jax.tree.map(jnp.zeros_like, layers)
        parameters = DenseParameters(layers, layers, zeros, zeros)
        return TrainState(pack_parameters(parameters) if self.uses_kernels else parameters, jnp.zeros((), jnp.int32))

    def convert_stored_state(self, train_state: TrainState) -> TrainState:
        """Convert `train_state` from the stored, packed layout to the layout that this network uses."""
        if self.uses_kernels:
            return train_state
        return train_state._replace(parameters=_unpack_jitted(train_state.parameters, self.layer_sizes))

    def __call__(
        self,
        parameters: NetworkParameters,
        inputs: Array,
        row: int = ONLINE,
        active_rows: Array | None = None,
        network_index: ArrayLike | None = None,
    ) -> Array:
        """Return the outputs for `inputs`, shape (batch, input size). `row` selects `ONLINE` or `TARGET`.

        Where the Boolean vector `active_rows` is false the outputs are 0, and the kernels skip the example. If
        `parameters` has a leading axis of several networks, `network_index` selects one.
        """
        if not self.uses_kernels:
            layers = parameters[row]
            if network_index is not None:
                layers = jax.tree.map(lambda stacked: stacked[network_index], layers)
            outputs = apply_layers(layers, inputs)
            return outputs if active_rows is None else jnp.where(active_rows[:, None], outputs, 0.0)
        return calls.apply_network(self.layer_sizes, parameters, inputs, row, active_rows, network_index)

    def apply_gradient_step(
        self,
        train_state: TrainState,
        inputs: Array,
        loss_function: LossFunction,
        rates: UpdateRates,
        is_enabled: Array | None = None,
    ) -> TrainState:
        """Return `train_state` after one Adam step on `loss_function(outputs)` and one step of Polyak averaging.

        `is_enabled` masks the update in loops with a fixed trip count, which never run on the kernels.
        """
        # Adam's bias corrections are folded into its step size and ε, as in section 2 of its paper.
        update_count = train_state.update_count + 1
        bias_correction = jnp.sqrt(1 - ADAM_BETA2**update_count)
        step_size = rates.step_size * bias_correction / (1 - ADAM_BETA1**update_count)
        factors = UpdateFactors(step_size, ADAM_EPSILON * bias_correction, rates.polyak)
        if not self.uses_kernels:
            parameters = update_parameters(train_state.parameters, inputs, loss_function, factors, is_enabled)
            return TrainState(parameters, update_count if is_enabled is None else train_state.update_count + is_enabled)
        assert is_enabled is None
        return TrainState(
            calls.update_network(self.layer_sizes, train_state.parameters, inputs, loss_function, factors), update_count
        )


_unpack_jitted = jax.jit(unpack_parameters, static_argnums=1)


def list_parameter_arrays(tree: Any) -> list[Array]:
    """Return the parameter arrays of every `TrainState` in `tree`."""
    nodes = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, TrainState))
    return jax.tree.leaves([node.parameters for node in nodes if isinstance(node, TrainState)])
