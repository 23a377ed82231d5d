"""Recording an announced goal in the primitive model."""

import math

from dynaplan.tabular.models.primitive_model import TabularModel
from dynaplan.worlds.world import World


def set_model_goal(model: TabularModel, world: World, goal: int, reward: float | None) -> bool:
    """Set the goal of `model` to the state index `goal`. Return whether the goal or its reward changed.

    If `reward` is None, it defaults to `world.settings.goal_reward`, and then to the reward of the previous goal.
    """
    settings, status = world.settings, model.status
    reward = settings.goal_reward if reward is None else reward
    if goal == status["goal"] and reward in (None, status["goal_reward"]):
        return False
    if reward is not None and not math.isfinite(reward):
        raise FloatingPointError(f"the reward of an announced goal must be finite; got reward {reward}")

    status["goal"] = goal
    if reward is not None:
        status["goal_reward"], status["is_goal_reward_known"] = reward, True
    # Built-in tasks without `goal_reward` give the ordinary step reward. That is unknown for a user's environment.
    status["has_separate_goal_reward"] = (
        status["is_goal_reward_known"] or settings.tasks is None or world.compiled_step is None
    )
    return True
