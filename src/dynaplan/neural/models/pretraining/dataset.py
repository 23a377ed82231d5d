"""The random or logged steps that neural models train on, and the subgoals that are selected from it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dynaplan.core.arrays import BoolArray, Float32Array
from dynaplan.core.errors import InputError
from dynaplan.core.jax_configuration import get_cpu_device, restore_user_jax_configuration
from dynaplan.neural.networks.features import NetworkDimensions, StateNormalizer, estimate_normalizer
from dynaplan.neural.networks.replay import (
    StratifiedReplay,
    TransitionBatch,
    make_replay_buffer,
    pack_transitions,
    unpack_transitions,
)
from dynaplan.neural.observation_encoding import ObservationEncoder, compute_component_order, make_reordered_dynamics
from dynaplan.settings.options import OptionSettings
from dynaplan.settings.run import RunSettings
from dynaplan.subgoals.continuous import compute_option_sizes, find_subgoal_positions, get_predefined_positions
from dynaplan.worlds.datasets import encoding
from dynaplan.worlds.datasets.dataset import Dataset
from dynaplan.worlds.rollouts.jax_episodes import collect_transitions, make_jax_key
from dynaplan.worlds.rollouts.python_driver import run_random_walk
from dynaplan.worlds.vector_interfaces import VectorTransitions
from dynaplan.worlds.world import World

MIN_NORMALIZATION_STEPS = 1000
"""The minimum number of steps for estimating the normalizer, also if `pretraining.steps` is 0."""
MAX_TERMINAL_REPLAY_CAPACITY = 50_000
"""With more terminal steps than this they are not rare, and the most recent ones suffice."""
STEP_STREAM_ID, SUBGOAL_STREAM_ID = 5, 6
"""They derive two independent generators from one seed."""
MAX_CACHED_WALK_BYTES = 200_000_000

_recent_walks: dict[str, tuple[Float32Array, BoolArray]] = {}


class PretrainingDataset(NamedTuple):
    rows: Array
    """The transitions, in the format of `pack_transitions`."""
    normalizer: StateNormalizer
    last: BoolArray | None = None
    """Whether each row is the last of its episode, or None if the rows are not in episodes."""
    actions: Float32Array | None = None
    """The logged action of each row, if it is continuous. The row holds the nearest of the finite set."""
    has_rewards: bool = True
    """False if the source has no rewards, so that the rows hold a step cost in their place."""

    def get_transitions(self) -> TransitionBatch:
        return unpack_transitions(self.rows, len(self.normalizer.width))

    def make_replay(self, dimensions: NetworkDimensions, extra_capacity: int) -> StratifiedReplay:
        """Return a replay that holds `rows`, with capacity for `extra_capacity` more."""
        terminal_rows = self.rows[self.get_transitions().discount == 0]
        capacity = max(1, len(self.rows) + extra_capacity)
        terminal_steps = make_replay_buffer(min(capacity, MAX_TERMINAL_REPLAY_CAPACITY), dimensions, terminal_rows)
        return StratifiedReplay(make_replay_buffer(capacity, dimensions, self.rows), terminal_steps)


def load_pretraining_dataset(world: World, run: RunSettings, seed: int) -> PretrainingDataset:
    """Return the transitions that the models of `run` learn from: its dataset, or else random steps from `seed`."""
    assert run.pretraining is not None
    if run.dataset is None:
        return collect_dataset(world, run.options, run.pretraining.steps, seed)
    return _convert_logged_steps(world, run.dataset)


def collect_dataset(world: World, options: OptionSettings, step_count: int, seed: int) -> PretrainingDataset:
    """Return `step_count` random steps: from sampled states if `world` has a sampler, otherwise from whole episodes.

    The steps are sequential and small, so they run on the CPU even if JAX has a GPU.
    """
    generator = np.random.default_rng([seed, STEP_STREAM_ID])
    if sampler := world.state_sampler:
        subgoals = get_predefined_positions(world, options)
        with jax.default_device(get_cpu_device()):
            radii = compute_option_sizes(world, options, subgoals).radii
            steps = jax.device_get(sampler.sample_transitions(step_count, subgoals, radii, generator))
        return PretrainingDataset(
            _convert_steps_to_rows(steps, world.gamma),
            StateNormalizer(jnp.array(sampler.centre), jnp.array(sampler.width)),
        )
    collect_rows = _collect_compiled_rows if world.compiled_step == "jax" else _get_python_rows
    rows, last = collect_rows(world, max(step_count, MIN_NORMALIZATION_STEPS), generator)
    if not np.isfinite(rows).all():
        raise InputError(f"{world.name} gave a reward or an observation that is NaN or infinite.")
    normalizer = estimate_normalizer(rows[:, : world.spaces.vector_size])
    rows, last = rows[:step_count], last[:step_count].copy()
    last[-1:] = True
    return PretrainingDataset(jnp.array(rows), normalizer, last)


def select_subgoals(world: World, options: OptionSettings, dataset: PretrainingDataset, seed: int) -> Array:
    """Return the predefined subgoals and those discovered from `dataset`, shape (subgoals, position size)."""
    batch, position_size = dataset.get_transitions(), world.spaces.position_size
    positions, next_positions = (
        np.asarray(batch.state)[:, :position_size],
        np.asarray(batch.next_state)[:, :position_size],
    )
    width, generator = (
        np.asarray(dataset.normalizer.width)[:position_size],
        np.random.default_rng([seed, SUBGOAL_STREAM_ID]),
    )
    with restore_user_jax_configuration():
        subgoals = find_subgoal_positions(world, options, positions, next_positions, width, generator)
    return jnp.array(subgoals, jnp.float32)


def _convert_logged_steps(world: World, dataset: Dataset) -> PretrainingDataset:
    """Return `dataset` as rows. The normalizer depends only on its sample, which stands in for a missing file."""
    order = compute_component_order(world)

    def encode_states(observations: Any, steps: Any, goals: Float32Array | None) -> Float32Array:
        states = encoding.encode_vectors(observations, steps, goals, world)
        return states if order is None else states[:, order]

    decisions = encoding.make_decisions(dataset, world)
    row_count = len(decisions.last)
    columns = [
        encode_states(dataset.observations, decisions.first_steps, decisions.goals),
        encoding.find_action_indices(decisions.actions, world),
        decisions.rewards,
        np.where(decisions.terminated, 0, world.gamma),
        encode_states(dataset.next_observations, decisions.last_steps, decisions.goals),
        np.ones((row_count, 2 * len(world.spaces.actions) * world.spaces.has_masks), bool),
    ]
    rows = np.concatenate([column[:, None] if column.ndim == 1 else column for column in columns], 1, dtype=np.float32)
    states = encode_states(dataset.get_sample().observations, slice(None), None)
    if world.has_goal_input:  # goals lie among the positions
        states = np.hstack([states, states[:, : world.spaces.position_size]])
    return PretrainingDataset(
        jax.device_put(rows),
        estimate_normalizer(states),
        decisions.last,
        decisions.actions if world.action_set else None,
        dataset.rewards is not None,
    )


def _collect_compiled_rows(
    world: World, step_count: int, generator: np.random.Generator
) -> tuple[Float32Array, BoolArray]:
    actions = generator.integers(len(world.spaces.actions), size=step_count)
    with jax.default_device(get_cpu_device()):
        key = make_jax_key(generator.integers(2**32, size=2, dtype=np.uint32))
        steps = collect_transitions(make_reordered_dynamics(world), world.episode_limit, actions, key)
        rows = np.asarray(_convert_steps_to_rows(steps, world.gamma))
    is_reset = np.append((np.asarray(steps.state)[1:] != np.asarray(steps.next_state)[:-1]).any(axis=1), True)
    return rows, is_reset | np.asarray(steps.terminated)


def _get_python_rows(world: World, step_count: int, generator: np.random.Generator) -> tuple[Float32Array, BoolArray]:
    """Return the rows and episode ends of a random walk. The models and agents of one seed all need the same one."""
    seed = int(generator.integers(2**31))
    if not world.instance_id:
        return _collect_python_rows(world, step_count, seed)
    view = (world.has_goal_input, world.goals, world.gamma, world.action_repeat, world.settings.position)
    cache_key = repr((world.instance_id, view, world.settings.actions, step_count, seed))
    walk = _recent_walks.pop(cache_key, None) or _collect_python_rows(world, step_count, seed)
    _recent_walks[cache_key] = walk
    while (
        len(_recent_walks) > 1 and sum(rows.nbytes for rows, _ in list(_recent_walks.values())) > MAX_CACHED_WALK_BYTES
    ):
        _recent_walks.pop(next(iter(_recent_walks)), None)
    return walk


def _collect_python_rows(world: World, step_count: int, seed: int) -> tuple[Float32Array, BoolArray]:
    encoder, rows = ObservationEncoder(world), []
    with restore_user_jax_configuration():
        walk = run_random_walk(world, step_count, seed)
        for step, mask in zip(walk.transitions, walk.masks, strict=True):
            encoder.record_mask(encoder.encode_observation(step.observation), mask)
            rows.append(encoder.encode_row(*step[:5], step.next_mask))
    return np.array(rows), np.array([step.last for step in walk.transitions], bool)


def _convert_steps_to_rows(steps: VectorTransitions, gamma: float) -> Array:
    discount, no_masks = jnp.where(steps.terminated, 0, gamma), jnp.zeros((len(steps.reward), 0))
    return pack_transitions(
        TransitionBatch(steps.state, steps.action, steps.reward, discount, steps.next_state, no_masks, no_masks)
    )
