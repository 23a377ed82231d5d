"""A multilayer perceptron in plain JAX, with one weight matrix and one bias vector for each layer."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from dynaplan.neural.cpu_kernels.parameters import ADAM_BETA1, ADAM_BETA2, DenseLayers, DenseParameters, UpdateFactors

MAX_FUSED_BATCH_SIZE = 16
"""Up to this batch size, a weight gradient is computed as a sum of outer products.

XLA fuses that into Adam's update, whereas the result of a matrix product is written to memory and read again.
"""


def apply_layers(layers: DenseLayers, values: Array) -> Array:
    """Return the outputs, shape (batch, outputs), for `values` of shape (batch, inputs). Hidden layers have ReLU."""
    for index, layer in enumerate(layers):
        if index > 0:
            values = jax.nn.relu(values)
        values = _multiply_by_weights(values, layer.weights) + layer.biases
    return values


def update_parameters(
    parameters: DenseParameters,
    inputs: Array,
    loss_function: Callable[[Array], Array],
    factors: UpdateFactors,
    is_enabled: Array | None,
) -> DenseParameters:
    """Return `parameters` after one Adam step on `loss_function(outputs)` and one step of Polyak averaging.

    Where `is_enabled` is false the parameters are returned unchanged, provided that the gradient is finite.
    """
    gradient = jax.grad(lambda layers: loss_function(apply_layers(layers, inputs)))(parameters.online)
    scale = 1.0 if is_enabled is None else is_enabled.astype(jnp.float32)
    step_size, polyak = scale * factors.step_size, scale * factors.polyak
    first_moment = _interpolate_layers(parameters.first_moment, gradient, scale * (1 - ADAM_BETA1))
    second_moment = _interpolate_layers(
        parameters.second_moment, jax.tree.map(jnp.square, gradient), scale * (1 - ADAM_BETA2)
    )

    def apply_adam(weights: Array, first_moment: Array, second_moment: Array) -> Array:
        return weights - step_size * (first_moment / (jnp.sqrt(second_moment) + factors.epsilon))

    online = jax.tree.map(apply_adam, parameters.online, first_moment, second_moment)
    return DenseParameters(online, _interpolate_layers(parameters.target, online, polyak), first_moment, second_moment)


def _interpolate_layers(start: DenseLayers, end: DenseLayers, fraction: ArrayLike) -> DenseLayers:
    layers: DenseLayers = jax.tree.map(lambda old, new: old + fraction * (new - old), start, end)
    return layers


def _multiply_precisely(left: Array, right: Array) -> Array:
    """Multiply at full float32 precision. A GPU's default of 10 mantissa bits cannot resolve 1 in 10,000."""
    return jnp.dot(left, right, precision="highest")


def _differentiate_product(operands: tuple[Array, Array], output_gradient: Array) -> tuple[Array, Array]:
    values, weights = operands
    if len(values) > MAX_FUSED_BATCH_SIZE:
        weight_gradient = _multiply_precisely(values.T, output_gradient)
    else:
        weight_gradient = functools.reduce(jnp.add, map(jnp.outer, values, output_gradient))
    return _multiply_precisely(output_gradient, weights.T), weight_gradient


_multiply_by_weights = jax.custom_vjp(_multiply_precisely)
_multiply_by_weights.defvjp(lambda *operands: (_multiply_precisely(*operands), operands), _differentiate_product)
