"""Short trial episodes in a user's environment, from which its goals and its action repeat are inferred."""

from typing import Any, NamedTuple

import numpy as np

from dynaplan.core.seeding import GlobalGenerators
from dynaplan.worlds.external.internal_limits import TRUNCATIONS_TO_CONFIRM
from dynaplan.worlds.goals.environment import read_goal, read_success_flag
from dynaplan.worlds.rollouts.python_driver import RandomWalk
from dynaplan.worlds.world import Environment, World

TRIAL_STEP_COUNT = 2000
TRIAL_EPISODE_STEPS = 100
"""Episodes are cut this early, so that the trials sample many starts and goals."""
MAX_ACTION_REPEAT = 10
"""The trials hold a `Box` action for this many steps, which bounds the action repeat that they can evaluate."""
MAX_LIMIT_SEARCH_STEPS = 8000


class TrialStep(NamedTuple):
    observation: Any
    next_observation: Any
    goal: Any
    """The goal during the step, in the environment's own form, or None."""
    reward: float
    terminated: bool
    success: bool | None
    """The environment's flag, or None if it gave none."""
    held_steps: int
    """The number of earlier steps with the same sample of the action."""


def measure_internal_limit(environment: Environment, world: World) -> int | None:
    """Return the length at which `environment` itself truncates every long episode of random steps, or None."""
    walk = RandomWalk(environment, world.gamma, 0, world.get_environment_actions())
    required_count = max(TRUNCATIONS_TO_CONFIRM, len(world.settings.reset_options or ()))
    truncated_lengths, max_length = list[int](), 0
    while len(truncated_lengths) < required_count and len(walk.transitions) < MAX_LIMIT_SEARCH_STEPS:
        length = walk.run_episode()
        if not walk.transitions[-1].last:
            return None
        truncated_lengths += [length] * bool(walk.transitions[-1].discount)
        max_length = max(max_length, length)
    return max_length if truncated_lengths == [max_length] * required_count else None


def collect_trial_steps(
    environment: Environment, world: World, convention: str, step_count: int, seed: int = 0
) -> list[TrialStep]:
    """Take `step_count` random steps in `environment`, which announces goals by `convention`."""
    generator, actions, steps = np.random.default_rng(seed), world.get_environment_actions(), list[TrialStep]()
    hold_count, goal = MAX_ACTION_REPEAT if world.action_set else 1, None
    with GlobalGenerators(seed):
        while len(steps) < step_count:
            observation, info = environment.reset(seed=None if steps else seed)
            goal = goal if (new_goal := read_goal(convention, observation, info)) is None else new_goal
            for index in range(TRIAL_EPISODE_STEPS):
                if index % hold_count == 0:
                    mask = info.get("action_mask")
                    action = actions[int(generator.choice(len(actions) if mask is None else np.flatnonzero(mask)))]
                next_observation, reward, terminated, truncated, info = environment.step(action)
                outcome = float(reward), terminated, read_success_flag(info) if goal is not None else None
                steps.append(TrialStep(observation, next_observation, goal, *outcome, index % hold_count))
                if terminated or truncated:
                    break
                observation = next_observation
                goal = observation["desired_goal"] if convention == "desired-goal" else goal
    return steps
