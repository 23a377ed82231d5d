"""Replay buffers. Each is a ring buffer in one matrix, written before it is read so that XLA updates it in place."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from dynaplan.core.saving import stored_as
from dynaplan.neural.networks.features import NetworkDimensions
from dynaplan.neural.networks.random_streams import convert_bits_to_indices

SCALAR_COLUMN_COUNT = 3
"""The choice, the reward and the discount."""


class TransitionBatch(NamedTuple):
    """Transitions. Every field has a leading batch axis."""

    state: Array
    choice: Array
    """The index of an action or, in the replay of the option models' outcomes, of an option."""
    reward: Array
    discount: Array
    """The world's γ, or 0 where the episode terminated. For an option, the discount over its whole duration."""
    next_state: Array
    next_mask: Array
    """The actions allowed in `next_state`. It has no columns unless the world can mask actions."""
    mask: Array
    """The actions allowed in `state`."""


@stored_as(added_count="added")
class ReplayBuffer(NamedTuple):
    rows: Array
    """The transitions in the format of `pack_transitions`: float32, shape (capacity, columns)."""
    added_count: Array
    """The total number of rows added, including those that have been overwritten."""

    @property
    def size(self) -> Array:
        return jnp.minimum(self.added_count, len(self.rows))

    def add(self, batch: TransitionBatch, is_added: Array | bool = True) -> "ReplayBuffer":
        """Return the buffer after adding the rows of `batch` where `is_added` is true, overwriting the oldest."""
        if is_added is True and len(batch.reward) == 1:  # the common case, with a third of the operations
            rows = jax.lax.dynamic_update_slice(
                self.rows, pack_transitions(batch), (self.added_count % len(self.rows), 0)
            )
            return ReplayBuffer(rows, self.added_count + 1)
        is_added = jnp.broadcast_to(is_added, batch.reward.shape)
        offsets, capacity = jnp.cumsum(is_added) - 1, len(self.rows)
        is_written = is_added if len(is_added) <= capacity else is_added & (offsets >= is_added.sum() - capacity)
        # The index `capacity` is out of bounds, so the scatter drops those rows.
        row_indices = jnp.where(is_written, (self.added_count + offsets) % capacity, capacity)
        return ReplayBuffer(
            self.rows.at[row_indices].set(pack_transitions(batch), mode="drop"), self.added_count + is_added.sum()
        )

    def sample(self, random_bits: Array) -> Array:
        """Return one uniformly sampled row for each element of `random_bits`."""
        return self.rows.at[convert_bits_to_indices(random_bits, self.size)].get(mode="promise_in_bounds")

    def get_recent_rows(self, ages: Array) -> Array:
        """Return the rows with the given `ages`, where the newest row has age 0."""
        return self.rows.at[(self.added_count - 1 - ages) % len(self.rows)].get(mode="promise_in_bounds")


@stored_as(all_steps="steps")
class StratifiedReplay(NamedTuple):
    """The training data of models. Terminal steps are rare and atypical, so they are also stored separately."""

    all_steps: ReplayBuffer
    terminal_steps: ReplayBuffer

    def add(self, batch: TransitionBatch) -> "StratifiedReplay":
        return StratifiedReplay(self.all_steps.add(batch), self.terminal_steps.add(batch, batch.discount == 0))

    def sample(self, random_bits: Array, terminal_count: int) -> Array:
        """Return one row for each element of `random_bits`. The first `terminal_count` are terminal, if any exist."""
        first_bits, other_bits = random_bits[:terminal_count], random_bits[terminal_count:]
        terminal_rows = self.terminal_steps.sample(first_bits)
        first_rows = jnp.where(self.terminal_steps.size > 0, terminal_rows, self.all_steps.sample(first_bits))
        return jnp.concatenate([first_rows, self.all_steps.sample(other_bits)])


def make_replay_buffer(capacity: int, dimensions: NetworkDimensions, initial_rows: Array | None = None) -> ReplayBuffer:
    """Return a buffer of `capacity` rows that holds the last `capacity` of `initial_rows`, if any."""
    rows = jnp.zeros((capacity, 2 * dimensions.state_size + SCALAR_COLUMN_COUNT + 2 * dimensions.mask_size))
    if initial_rows is None:
        return ReplayBuffer(rows, jnp.zeros((), jnp.int32))
    initial_rows = initial_rows[-capacity:]
    return ReplayBuffer(rows.at[: len(initial_rows)].set(initial_rows), jnp.array(len(initial_rows), jnp.int32))


def pack_transitions(batch: TransitionBatch) -> Array:
    """Return `batch` as one float32 matrix, with its fields as consecutive columns."""
    return jnp.column_stack([column.astype(jnp.float32) for column in batch])


def unpack_transitions(rows: Array, state_size: int) -> TransitionBatch:
    """Invert `pack_transitions`, for states with `state_size` components."""
    state, remaining_columns = rows[..., :state_size], rows[..., state_size:]
    choice, reward, discount = (
        remaining_columns[..., 0].astype(jnp.int32),
        remaining_columns[..., 1],
        remaining_columns[..., 2],
    )
    remaining_columns = remaining_columns[..., SCALAR_COLUMN_COUNT:]
    masks = remaining_columns[..., state_size:] > 0  # slices only, so that NumPy rows give a NumPy batch
    next_mask, mask = masks[..., : masks.shape[-1] // 2], masks[..., masks.shape[-1] // 2 :]
    return TransitionBatch(state, choice, reward, discount, remaining_columns[..., :state_size], next_mask, mask)
