"""A replay buffer that knows where each episode ends, and the relabelling of its transitions' goals."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from dynaplan.core.arrays import BoolArray
from dynaplan.neural.networks.features import NetworkDimensions
from dynaplan.neural.networks.replay import ReplayBuffer, TransitionBatch, make_replay_buffer, unpack_transitions
from dynaplan.worlds.rollouts.jax_episodes import convert_bits_to_uniform


class EpisodeReplay(NamedTuple):
    """A step number counts all rows ever added. Modulo the length of an array, it is an index into that array."""

    transitions: ReplayBuffer
    first_steps: Array
    """For each row, the step number of the first row of its episode."""
    last_steps: Array
    """At the index of an episode's first row, the step number of its latest row. It has twice the capacity, since
    the oldest stored episode may have started up to one capacity before the oldest stored row."""
    next_state: Array
    """The state from which the latest episode would continue, or NaN if it has terminated."""
    first_step: Array
    """The step number of the first row of the latest episode."""

    def add(self, step: TransitionBatch) -> "EpisodeReplay":
        """Add `step`, a batch of size 1. It starts an episode unless it continues from the previous step."""
        step_number, capacity = self.transitions.added_count, len(self.first_steps)
        # An episode that is longer than the buffer is split.
        continues = (step.state[0] == self.next_state).all() & (step_number - self.first_step < capacity)
        first_step = jnp.where(continues, self.first_step, step_number)
        return EpisodeReplay(
            self.transitions.add(step),
            self.first_steps.at[step_number % capacity].set(first_step),
            self.last_steps.at[first_step % len(self.last_steps)].set(step_number),
            jnp.where(step.discount[0] > 0, step.next_state[0], jnp.nan),
            first_step,
        )

    def count_later_steps(self, ages: Array) -> Array:
        """Return the number of stored rows that follow each of the rows with `ages` in its episode."""
        step_numbers = self.transitions.added_count - 1 - ages
        first_steps = self.first_steps[step_numbers % len(self.first_steps)]
        return self.last_steps[first_steps % len(self.last_steps)] - step_numbers

    def sample_goals(
        self, ages: Array, random_bits: Array, hindsight_fraction: Array, dimensions: NetworkDimensions
    ) -> Array:
        """Return a goal for each of the rows with `ages`. `random_bits` has shape (len(`ages`), 2).

        A hindsight goal is the position after the row or after a later one of its episode. The delay is log-uniform, so
        that near and distant goals are both frequent in episodes of any length. Each of the other goals is the row's
        own, or the position after another row of the batch.
        """
        strategy_samples, delay_samples = convert_bits_to_uniform(random_bits).T
        later_counts = self.count_later_steps(ages)
        delays = jnp.minimum(((later_counts + 2.0) ** delay_samples).astype(jnp.int32) - 1, later_counts)
        is_hindsight = strategy_samples < hindsight_fraction
        keeps_goal = strategy_samples >= (1 + hindsight_fraction) / 2
        goal_ages = jnp.where(is_hindsight, ages - delays, jnp.where(keeps_goal, ages, jnp.roll(ages, 1)))
        states = unpack_transitions(self.transitions.get_recent_rows(goal_ages), dimensions.state_size).next_state
        position_size = dimensions.position_size
        return jnp.where(keeps_goal[:, None], states[:, -position_size:], states[:, :position_size])


def make_episode_replay(
    capacity: int, dimensions: NetworkDimensions, rows: Array | None = None, is_last: BoolArray | None = None
) -> EpisodeReplay:
    """Return a buffer that holds the last `capacity` of `rows`.

    `is_last` marks the last row of each episode. By default, that is a row from which the next one does not continue.
    """
    first_steps, last_steps = np.zeros(capacity, np.int32), np.zeros(2 * capacity, np.int32)
    if rows is not None and len(rows):
        if is_last is None:
            batch, size = (
                unpack_transitions(rows, dimensions.state_size),
                dimensions.state_size - dimensions.position_size,
            )
            is_last = np.asarray((batch.next_state != jnp.roll(batch.state, -1, axis=0))[:, :size].any(axis=1))
        episode_ends = np.flatnonzero(np.append(is_last[:-1], True)[-capacity:])
        episode_starts = np.append(0, episode_ends[:-1] + 1)
        first_steps[: episode_ends[-1] + 1] = np.repeat(episode_starts, episode_ends + 1 - episode_starts)
        last_steps[episode_starts] = episode_ends
    return EpisodeReplay(
        make_replay_buffer(capacity, dimensions, rows),
        jnp.array(first_steps),
        jnp.array(last_steps),
        jnp.full(dimensions.state_size, jnp.nan),
        jnp.int32(0),
    )
