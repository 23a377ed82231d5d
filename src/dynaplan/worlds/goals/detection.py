"""Inference of the goal space and the state layout of a user's environment from trial steps."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from dynaplan.core.arrays import Array, BoolArray, FloatArray
from dynaplan.core.errors import InputError
from dynaplan.worlds.external.trials import TRIAL_STEP_COUNT, TrialStep, collect_trial_steps
from dynaplan.worlds.external.validation import CheckedEnvironment, find_method
from dynaplan.worlds.goals import positions
from dynaplan.worlds.goals.encoders import ComponentReader, LayoutEncoder, StateLayout, flatten_leaves
from dynaplan.worlds.goals.environment import find_goal, read_goal
from dynaplan.worlds.goals.positions import TrialArrays, compute_correlation
from dynaplan.worlds.goals.space import GoalSpace
from dynaplan.worlds.world import World

DEFAULT_RADIUS_FRACTION = 0.02
"""If nothing shows the success radius, it is this fraction of the diameter of the visited positions and goals."""
MIN_TERMINATION_FRACTION, MAX_TERMINATION_FRACTION = 0.05, 0.25
"""The bounds of `GoalSpace.termination_radius`, as fractions of that diameter."""
MAX_COST_CORRELATION = 0.3
"""Rewards whose correlation with the distance to the goal, or with its change, exceeds this depend on the goal."""
MAX_SEARCH_STEPS = 30_000
"""If only successes can show which components a goal refers to, the trials continue for up to this many steps."""
RewardFunction = Callable[[Any, Any, dict[str, Any]], Any]


class DetectedGoals(NamedTuple):
    space: GoalSpace
    layout: StateLayout
    steps: list[TrialStep]


def select_convention(world: World, observation: Any, info: Mapping[str, Any]) -> str:
    """Return the convention by which the results of `reset` announce a usable goal, or "none"."""
    requested = world.settings.goal_convention
    if requested == "none":
        return requested
    is_automatic = requested == "auto"
    convention, goal = (
        find_goal(observation, info) if is_automatic else (requested, read_goal(requested, observation, info))
    )
    if goal is not None and is_usable_goal(world, convention, goal, observation):
        return convention
    if not is_automatic or convention == "desired-goal":
        raise InputError(
            f"{world.name} announces the goal {goal!r:.80} by the convention '{convention}'. Expected numbers: an "
            'observation, or some of its components. Set world.goal_convention = "none" to ignore it.'
        )
    return "none"


def detect_goals(world: World, environment: CheckedEnvironment, convention: str) -> DetectedGoals | None:
    """Take trial steps in `environment`, and return what they show, or None if `info["goal"]` is not a position."""
    reader = ComponentReader(world, is_dict=convention == "desired-goal")
    steps = collect_trial_steps(environment, world, convention, TRIAL_STEP_COUNT)
    if steps[0].goal is None:
        return None
    if not (reader.is_dict or world.settings.position or is_observation(steps[0].goal, steps[0].observation)):
        while len(steps) < MAX_SEARCH_STEPS and find_likely_successes(steps).sum() < positions.MIN_SUCCESS_COUNT:
            steps += collect_trial_steps(environment, world, convention, len(steps), seed=len(steps))
    layout = infer_layout(world, reader, steps)
    encoder = LayoutEncoder(reader, layout)
    if convention == "goal" and world.settings.goal_convention == "auto" and is_contradicted(encoder, steps):
        return None
    compute_reward = find_method(environment.inner, "compute_reward") if reader.is_dict else None
    return DetectedGoals(infer_goal_space(world, encoder, steps, compute_reward), layout, steps)


def is_observation(goal: Any, observation: Any) -> bool:
    """Return whether `goal` has the structure and size of `observation`."""
    if isinstance(goal, Mapping) or isinstance(observation, Mapping):
        return isinstance(goal, Mapping) and isinstance(observation, Mapping) and goal.keys() == observation.keys()
    return len(flatten_leaves(goal)) == len(flatten_leaves(observation))


def is_usable_goal(world: World, convention: str, goal: Any, observation: Any) -> bool:
    """Return whether `goal` is numeric, and can be an observation of `world` or some of its components."""
    leaves = flatten_leaves(goal)
    if not leaves or not all(isinstance(leaf, int | float) for leaf in leaves):
        return False
    if convention == "desired-goal":
        return len(leaves) == len(flatten_leaves(observation["achieved_goal"]))
    if (state_range := world.spaces.state_range) is not None:
        return len(leaves) == 1 and leaves[0] in state_range
    if is_observation(goal, observation):
        return True
    is_label = isinstance(goal, int | np.integer) and not world.is_tabular
    observed_leaves = flatten_leaves(observation)
    if world.is_tabular and (world.settings.state or not all(isinstance(leaf, int) for leaf in observed_leaves)):
        return False
    return not is_label and len(leaves) <= (world.spaces.vector_size or len(observed_leaves))


def find_likely_successes(steps: list[TrialStep]) -> BoolArray:
    """Return the mask of the steps with a success flag, or without flags, of the best-paid terminations.

    Without terminations either, it marks the higher of two rewards.
    """
    if any(step.success is not None for step in steps):
        return np.array([bool(step.success) for step in steps])
    rewards, terminated = np.array([step.reward for step in steps]), np.array([step.terminated for step in steps])
    if not terminated.any():
        return np.asarray((rewards > np.median(rewards)) & (len(np.unique(rewards)) == 2))
    step_rewards = rewards[~terminated]
    is_rewarded = terminated & (rewards > step_rewards.max(initial=-np.inf))
    if is_rewarded.any() or step_rewards.max(initial=0 if terminated.all() else -np.inf) >= 0:
        return np.asarray(is_rewarded)
    return np.asarray(terminated & (rewards >= np.median(step_rewards)))


def infer_layout(world: World, reader: ComponentReader, steps: list[TrialStep]) -> StateLayout:
    """Return the layout of the states of `world`. `world.settings.position`, if set, names the position."""
    is_goal_observation = not reader.is_dict and is_observation(steps[0].goal, steps[0].observation)
    read_goal = reader.read_components if is_goal_observation else flatten_leaves
    goals = np.array([read_goal(step.goal) for step in steps], np.float32)
    size, given_position = goals.shape[1], world.settings.position
    if given_position and not is_goal_observation and len(given_position) != size:
        raise InputError(
            f"world.position has {len(given_position)} components, but the goals of {world.name} have {size}. "
            "Remove it."
        )
    if reader.is_tabular and is_goal_observation:
        return StateLayout(tuple(range(size)), (), is_goal_observation=True)
    rows = [reader.read_components(step.next_observation) for step in steps]
    if len(set(map(len, rows))) > 1:  # keys of varying length
        return StateLayout(tuple(range(size)), None, is_goal_observation=False)
    components = np.array(rows, object if reader.is_tabular else np.float32)
    if reader.is_dict:
        goals = np.array([flatten_leaves(step.next_observation["desired_goal"]) for step in steps], np.float32)
    available = _drop_copies(components, range(components.shape[1]), goals)
    if reader.is_dict:
        position = list(range(size))
    elif given_position:
        position = given_position
    else:
        trials = TrialArrays(
            np.array([reader.read_components(step.observation) for step in steps], float),
            components.astype(float),
            goals.astype(float),
            np.array([step.reward for step in steps]),
            find_likely_successes(steps),
        )
        if is_goal_observation:
            position = positions.select_relevant_components(trials)
        else:
            position = positions.match_goal_components(trials, available if len(available) >= size else [*range(size)])
    others = [index for index in available if index not in position]
    others = _drop_copies(components, others, components[:, position])
    return StateLayout(tuple(position), tuple(others), is_goal_observation)


def _drop_copies(components: Array, indices: Any, originals: Array) -> list[int]:
    """Return the `indices` whose column of `components` is not a copy of a varying column of `originals`."""
    varying_columns = [column for column in originals.T if (column != column[0]).any()]
    return [index for index in indices if not any((components[:, index] == column).all() for column in varying_columns)]


def infer_goal_space(
    world: World, encoder: LayoutEncoder, steps: list[TrialStep], compute_reward: RewardFunction | None
) -> GoalSpace:
    """Return the goal space that `steps` show. `compute_reward` is the environment's method, if it has one."""
    goals = np.array([encoder.encode_goal(step.goal) for step in steps])
    previous = np.array([encoder.get_position(step.observation) for step in steps])
    reached = np.array([encoder.get_position(step.next_observation) for step in steps])
    distances, previous_distances = (np.linalg.norm(points - goals, axis=1) for points in (reached, previous))
    rewards, terminated = np.array([step.reward for step in steps]), np.array([step.terminated for step in steps])
    has_flags = any(step.success is not None for step in steps)
    diameter = float(np.linalg.norm(np.ptp(np.vstack([previous, reached, goals]), axis=0)))

    exact_radius = 0.0 if world.is_tabular else _measure_radius(compute_reward, steps[0].goal, diameter)
    # A box-shaped goal region is entered at up to √size times the distance of the nearest step that continued.
    entry_distance = math.sqrt(encoder.size) * float(distances[~terminated].min(initial=diameter))
    rewarded_radius = max(entry_distance, MAX_TERMINATION_FRACTION * diameter)
    termination_radius = min(
        max(entry_distance, MIN_TERMINATION_FRACTION * diameter), MAX_TERMINATION_FRACTION * diameter
    )
    is_success = find_likely_successes(steps)
    if not has_flags and exact_radius is not None:
        is_success = distances <= exact_radius
    elif not has_flags and terminated.any():
        is_rewarded = rewards > rewards[~terminated].max(initial=-np.inf)
        is_success &= distances <= np.where(is_rewarded, rewarded_radius, termination_radius)
    elif not has_flags and is_success.any():  # a higher reward marks the goal only if it depends on the distance
        is_success &= distances[is_success].max() < distances[~is_success].min()
    is_ordinary = ~is_success & ~terminated
    nearest_miss = float(distances[is_ordinary].min(initial=np.inf))
    if exact_radius is not None:
        radius = exact_radius
    elif is_success.any():
        radius = float(distances[is_success].max())
    else:
        step_length = float(np.linalg.norm(reached - previous, axis=1).mean())
        radius = min(max(DEFAULT_RADIUS_FRACTION * diameter, step_length), nearest_miss or np.inf)

    step_rewards = rewards[is_ordinary] if is_ordinary.any() else np.array([-1.0])
    step_reward = float(step_rewards.max())
    correlations = [
        compute_correlation(rewards[is_ordinary], values[is_ordinary])
        for values in (distances, distances - previous_distances)
    ]
    is_measured = exact_radius is not None or bool(is_success.any())
    space = GoalSpace(
        encoder.size,
        radius,
        step_reward,
        success_reward=float(np.median(rewards[is_success])) if is_success.any() else float(step_reward >= 0),
        ends_at_goal=bool(terminated[is_success].all()),
        has_step_costs=step_reward < 0 and max(map(abs, correlations)) <= MAX_COST_CORRELATION,
        penalty_threshold=2 * min(0.0, float(step_rewards.min())),
        is_scored_by_distance=is_measured and not (has_flags or terminated[is_success].any()),
        is_success_known=is_measured or has_flags or nearest_miss > DEFAULT_RADIUS_FRACTION * diameter,
    )
    if exact_radius is not None:
        return space
    # Where ordinary steps cost nothing, only a reward can tell the goal from a hazard.
    return dataclasses.replace(
        space, termination_radius=termination_radius * (step_reward < 0), rewarded_radius=rewarded_radius
    )


def is_contradicted(encoder: LayoutEncoder, steps: list[TrialStep]) -> bool:
    """Return whether the successes in `steps` are no nearer to their goals than other steps are.

    The announced value is then a label, such as a goal's index, and not a position.
    """
    is_success = find_likely_successes(steps) & [step.success or step.reward > 0 for step in steps]
    offsets = [encoder.get_position(step.next_observation) - encoder.encode_goal(step.goal) for step in steps]
    distances: FloatArray = np.linalg.norm(offsets, axis=1)
    return bool(is_success.any() and distances[is_success].mean() > distances.mean() * positions.IRRELEVANT_ERROR_RATIO)


def _measure_radius(compute_reward: RewardFunction | None, goal: Any, diameter: float) -> float | None:
    """Return the distance from `goal` at which a sparse `compute_reward` changes, or None if it is dense or fails."""
    if compute_reward is None:
        return None
    direction = np.eye(1, np.size(goal)).reshape(np.shape(goal))

    def is_within_radius(distance: float) -> bool:
        return bool(compute_reward(goal + distance * direction, goal, {}) == compute_reward(goal, goal, {}))

    inside, outside = 1e-4 * diameter, diameter
    try:
        if not is_within_radius(inside) or is_within_radius(outside):
            return None
        for _ in range(30):
            middle = (inside + outside) / 2
            inside, outside = (middle, outside) if is_within_radius(middle) else (inside, middle)
    except Exception:  # it may need the `info` of a real step
        return None
    return inside
