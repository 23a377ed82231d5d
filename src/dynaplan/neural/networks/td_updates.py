"""Loops of gradient steps over consecutive batches of replayed transitions."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from dynaplan.neural.networks.heads import gather_heads, gather_values
from dynaplan.neural.networks.network import Network, TrainState, UpdateRates
from dynaplan.neural.networks.replay import TransitionBatch

MAX_UNROLLED_UPDATES = 8
"""The maximum unroll factor of the loop of masked updates, which bounds the compile time."""


class UpdateBatches(NamedTuple):
    """The transitions for an algorithm's n iterations, as consecutive batches of `batch_size` rows."""

    transitions: TransitionBatch
    batch_size: int
    iteration_count: Array | int
    """The number of batches to use. It is 0 during the replay buffer's warm-up."""
    is_masked: bool = False
    """Whether the loop runs over every batch, and masks the updates beyond `iteration_count`."""


def minimize_td_errors(
    network: Network, train_state: TrainState, batches: UpdateBatches, targets: Array, rates: UpdateRates
) -> TrainState:
    """For n iterations: θ ← θ + α·δ·∇q(s, u), which descends the squared TD error δ with its target held fixed.

    `targets` has shape (rows,), or (rows, heads) for a network that has several outputs for each choice.
    """

    def compute_loss(values: Array, choices: Array, targets: Array) -> Array:
        if targets.ndim == 1:
            return jnp.mean((targets - gather_values(values, choices)) ** 2)
        return jnp.mean((targets - gather_heads(values.reshape(*targets.shape, -1), choices)) ** 2)

    return apply_gradient_steps(
        network, train_state, batches, compute_loss, (batches.transitions.choice, targets), rates
    )


def apply_gradient_steps(
    network: Network,
    train_state: TrainState,
    batches: UpdateBatches,
    loss_function: Callable[..., Array],
    loss_columns: Sequence[Array],
    rates: UpdateRates,
) -> TrainState:
    """Return `train_state` after one gradient step for each batch, with the batch's states as the network's inputs.

    `loss_function` takes the network's outputs, and then the batch's rows of each of `loss_columns`.
    """
    columns = batches.transitions.state, *loss_columns
    batch_count = len(columns[0]) // batches.batch_size
    batched_columns = [column.reshape(batch_count, batches.batch_size, *column.shape[1:]) for column in columns]

    def run_iteration(index: Array, train_state: TrainState) -> TrainState:
        states, *arguments = (column[index] for column in batched_columns)
        is_enabled = index < batches.iteration_count if batches.is_masked else None
        return network.apply_gradient_step(
            train_state, states, lambda outputs: loss_function(outputs, *arguments), rates, is_enabled
        )

    trip_count, unroll = (batch_count, MAX_UNROLLED_UPDATES) if batches.is_masked else (batches.iteration_count, None)
    updated_state: TrainState = jax.lax.fori_loop(0, trip_count, run_iteration, train_state, unroll=unroll)
    return updated_state
