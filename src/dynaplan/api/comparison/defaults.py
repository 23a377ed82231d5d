"""The defaults of `compare` for a world: step budget, seed counts, initial values and option sources."""

from typing import Any

import numpy as np

from dynaplan.analysis.statistics import MIN_SEED_COUNT
from dynaplan.subgoals.discrete import find_doorway_subgoals
from dynaplan.worlds.world import World

DEFAULT_PAIR_COUNT = 2000
"""The assumed number of state-action pairs in a world with unknown dynamics."""
MIN_STEPS, MIN_STOCHASTIC_STEPS, MAX_STEPS = 10_000, 20_000, 5_000_000
STEPS_PER_PAIR = 60
"""Sufficient for Dyna with ten backups per step. Large worlds get more, since values propagate along longer paths."""
SLOW_WORLD_STEP_FRACTION = 1 / 3
"""The fraction of the step budget for a world without `has_fast_steps`, which bounds the wall-clock time."""
NONSTATIONARY_STEP_FACTOR = 5
"""The multiple of the step budget for a nonstationary world, so that a run includes several changes."""
LONG_RUN_STEPS = 200_000
"""Runs with more steps get fewer seeds."""
MAX_DOORWAY_COUNT = 1000
"""A map with more doorways is a maze or has scattered obstacles, so it gets no "rooms" options."""
LOW_PLANNING_STEPS, HIGH_PLANNING_STEPS = 2, 100
"""The values of `planning_steps` at which tabular agents take on new tasks."""
GOAL_EPISODE_COUNT = 50
"""The tasks of each seed in a goal environment."""
GOAL_RANDOM_EPISODE_COUNT, GOAL_RANDOM_STEP_RANGE = 400, (30_000, 300_000)
"""Without a dataset, agents learn from as many random steps as fill this many time limits, within this range. The
time limit is the one measure of a world's size that every environment has."""


def has_environment_goals(world: World) -> bool:
    """Return whether the environment announces goals, so that its own episodes are the new tasks."""
    return world.goals is not None and world.settings.tasks is None


def compute_template_values(world: World) -> dict[str, Any]:
    """Return the variables of the experiment template for `world`."""
    mdp = world.mdp
    if has_environment_goals(world):
        return _compute_goal_template_values(world)
    if not world.is_tabular:
        return {"has_state_sampler": world.state_sampler is not None}

    pair_count = int(mdp.is_open.sum()) * mdp.action_count if mdp else DEFAULT_PAIR_COUNT
    step_count = _compute_step_budget(world, pair_count)
    is_nonstationary = mdp is not None and not mdp.is_stationary
    is_slow = not world.has_fast_steps or step_count > LONG_RUN_STEPS
    return {
        "is_known": mdp is not None and not (is_nonstationary or world.is_continuing or world.settings.tasks),
        "steps": step_count * NONSTATIONARY_STEP_FACTOR if is_nonstationary else step_count,
        "random_steps": min(2 * pair_count, step_count // 10),
        "seeds": 10 if is_slow else 30,
        "tuning_seeds": 2 if is_slow else 8,
        "initial_values": _list_initial_values(world),
    }


def _compute_goal_template_values(world: World) -> dict[str, Any]:
    random_steps = np.clip(GOAL_RANDOM_EPISODE_COUNT * world.episode_limit, *GOAL_RANDOM_STEP_RANGE)
    return {
        "is_tabular": world.is_tabular,
        "seeds": 10 if world.is_tabular else MIN_SEED_COUNT,
        "episodes": GOAL_EPISODE_COUNT,
        "random_steps": int(float(f"{random_steps:.1g}")),
        "planning_steps": [LOW_PLANNING_STEPS, HIGH_PLANNING_STEPS],
    }


def list_option_sources(world: World) -> list[str]:
    """Return the predefined option sources of `world`, then the discovery methods, then the control "random"."""
    predefined = [world.shipped_defaults.get("options", {}).get("source"), world.option_defaults.get("source")]
    if world.has_goal_locations:
        predefined.append("goals")
    if world.cell_layout and 0 < len(find_doorway_subgoals(world.cell_layout)) <= MAX_DOORWAY_COUNT:
        predefined.append("rooms")
    discovered = ["landmarks", "eigen", "random"] if world.is_tabular else ["eigen", "random"]
    return [source for source in dict.fromkeys([*predefined, *discovered]) if source]


def _list_initial_values(world: World) -> list[float]:
    """Return the sweep of `initial_value`.

    Low values keep untried actions from dominating options, and high values make the agent explore.
    """
    pessimistic, optimistic = world.value_range
    if not (pessimistic or optimistic):
        return [0.0, 1.0]
    # `pessimistic` is a fixed point of the update, which gives no incentive to explore, so half of it is included.
    return sorted({pessimistic, pessimistic / 2, 0.0, optimistic})


def _compute_step_budget(world: World, pair_count: int) -> int:
    """Return the number of steps per run, rounded to one significant digit."""
    is_stochastic = world.mdp is not None and np.diff(world.mdp.outcome_offsets).max() > 1
    step_count = (
        pair_count * max(STEPS_PER_PAIR, pair_count**0.5) * (1 if world.has_fast_steps else SLOW_WORLD_STEP_FRACTION)
    )
    step_count = np.clip(step_count, MIN_STOCHASTIC_STEPS if is_stochastic else MIN_STEPS, MAX_STEPS)
    return int(float(f"{round(step_count):.1g}"))
