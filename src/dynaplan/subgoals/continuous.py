"""Subgoal positions in worlds with vector observations: predefined, or discovered among clusters of visited states."""

from typing import Any, NamedTuple

import numpy as np

from dynaplan.core.arrays import Array, FloatArray
from dynaplan.core.errors import InputError
from dynaplan.settings.options import OptionSettings
from dynaplan.worlds.world import World

CLUSTER_COUNT = 200
"""The number of nodes in the graph for discovery. It resolves the passages of a board, and is fast to solve."""
CLUSTERING_SAMPLE_SIZE = 20_000
"""100 states per cluster. A larger sample only slows k-means down."""
THESIS_RADIUS, THESIS_REACH, LEARNING_MARGIN = 0.04, 0.32, 1.5
"""From section 5.3.1. An option is trained beyond its initiation set, since a policy is inaccurate at the boundary of
its training data."""
RADIUS_QUANTILE = 0.02
"""The fraction of the visited states within a default radius: 1,000 of the default 50,000."""
MIN_REACH_TO_RADIUS_RATIO = 1.5


def get_predefined_positions(world: World, settings: OptionSettings) -> FloatArray:
    """Return the subgoal positions that need no experience. The initial positions of the world's goals come first."""
    if settings.source in ("rooms", "marks") or (settings.source == "goals" and world.state_sampler is None):
        raise InputError(
            f"options.source '{settings.source}' needs a map. List subgoals, or discover them with 'eigen'."
        )
    positions = _prepend_goal_positions(world, settings.subgoals if settings.source == "subgoals" else [])
    max_radius = world.compute_subgoal_radii(positions, settings.radius or 0.0).max(initial=0)
    reach = settings.reach or settings.learning_reach
    if reach and max_radius >= reach and settings.source != "none":
        raise InputError(
            f"options.reach is {reach:g}, so the option to a goal of radius {max_radius:g} could never start. "
            "Raise reach and learning_reach."
        )
    return positions


def find_subgoal_positions(
    world: World,
    settings: OptionSettings,
    positions: Array,
    next_positions: Array,
    scale: Array,
    generator: np.random.Generator,
) -> FloatArray:
    """Return all subgoal positions, of shape (subgoals, dimension).

    `positions` and `next_positions` have one row per random step. Clustering divides each component by its `scale`.
    """
    if not (settings.is_discovered or settings.is_user_defined):
        return get_predefined_positions(world, settings)
    from scipy.cluster.vq import kmeans2, vq

    from dynaplan.subgoals.discovery import discover_subgoals
    from dynaplan.subgoals.experience import build_experience

    sample = np.unique(positions[generator.permutation(len(positions))[:CLUSTERING_SAMPLE_SIZE]], axis=0) / scale
    centres, _ = kmeans2(sample, min(CLUSTER_COUNT, len(sample)), minit="points", rng=generator)
    centres = np.unique(sample[vq(centres, sample)[0]], axis=0)  # a mean can lie in a wall; a visited state cannot
    sources, targets = (vq(points / scale, centres)[0] for points in (positions, next_positions))
    experience = build_experience(list(centres * scale), sources, targets, np.ones(len(sources)))
    return _prepend_goal_positions(world, discover_subgoals(settings, experience, generator))


class OptionSizes(NamedTuple):
    radii: Array
    """The termination radius of each subgoal."""
    reach: float
    learning_reach: float


def compute_option_sizes(
    world: World, settings: OptionSettings, subgoals: Array, distances: Array | None = None
) -> OptionSizes:
    """Return the sizes in `settings`, with defaults for those that are unset.

    Without a state sampler, the defaults derive from `distances`, of shape (visited states, subgoals). So every option
    has many arrivals in its training data, whatever the dimension and the distribution of the positions.
    """
    if world.state_sampler or distances is None or not distances.size:
        radii, reach = world.compute_subgoal_radii(subgoals, settings.radius or THESIS_RADIUS), THESIS_REACH
    else:
        radii = np.array([_compute_quantile_radius(column, RADIUS_QUANTILE) for column in distances.T])
        radii = np.full(len(subgoals), settings.radius) if settings.radius else radii
        reach = float(np.median(distances, axis=0).mean())
    max_reach = settings.learning_reach or np.inf
    reach = settings.reach or min(max(reach, MIN_REACH_TO_RADIUS_RATIO * float(radii.max(initial=0))), max_reach)
    if not (settings.radius or world.state_sampler):
        radii = np.minimum(radii, reach / MIN_REACH_TO_RADIUS_RATIO)
    return OptionSizes(radii, reach, settings.learning_reach or LEARNING_MARGIN * reach)


def _compute_quantile_radius(distances: Array, quantile: float) -> float:
    """Return a radius that contains `quantile` of `distances`. It lies between two values, since states can repeat."""
    threshold = np.quantile(distances, quantile)
    larger_distances = distances[distances > threshold]
    return (
        float((threshold + larger_distances.min()) / 2) if len(larger_distances) else float(threshold) + THESIS_RADIUS
    )


def _prepend_goal_positions(world: World, subgoals: list[Any]) -> FloatArray:
    """Return the positions of the world's goals and then `subgoals`, validated and without duplicates."""
    dimension = world.spaces.position_size
    try:
        positions = np.array(subgoals, float).reshape(len(subgoals), dimension)
        if not np.isfinite(positions).all():
            raise ValueError
    except (TypeError, ValueError):
        raise InputError(
            f"options.subgoals of a neural agent must each be a list of {dimension} numbers; got {subgoals!r:.80}."
        ) from None
    if world.state_sampler:
        world.state_sampler.check_positions(positions, "options.subgoals:")
        positions = np.concatenate([world.state_sampler.get_goal_positions(), positions])
    return np.array(list(dict.fromkeys(map(tuple, positions)))).reshape(-1, dimension)
