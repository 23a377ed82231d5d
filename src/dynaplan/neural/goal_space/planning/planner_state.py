"""The state of the host-side planner, which checkpoints store."""

from typing import NamedTuple

import numpy as np

from dynaplan.core.arrays import FloatArray
from dynaplan.core.saving import stored_as
from dynaplan.neural.goal_space.plan_following import CostParameters
from dynaplan.neural.goal_space.planning.arbitration import ControllerStatistics, ControlPeriod
from dynaplan.neural.goal_space.planning.failures import OptionFailures
from dynaplan.neural.goal_space.planning.goals import DiscoveredGoals
from dynaplan.neural.goal_space.planning.landmarks import ContinuousLandmarks
from dynaplan.neural.goal_space.planning.reward_baseline import RewardBaseline
from dynaplan.neural.goal_space.planning.routes import LandmarkEdges


@stored_as(
    reward_baseline="usual",
    trajectory="trail",
    controller_statistics="standings",
    period="turn",
    announced_points="announced",
    last_refit_step="last_refit",
    is_plan_stale="plan_is_stale",
)
class GoalSpacePlannerState(NamedTuple):
    steps: int
    reward_baseline: RewardBaseline
    landmarks: ContinuousLandmarks
    radius: float
    edges: LandmarkEdges
    """The edges between landmarks, as predicted at the last refit."""
    goals: DiscoveredGoals
    failures: OptionFailures
    trajectory: FloatArray
    """The last MAX_TRAVERSAL_STEPS points of the current episode."""
    controller_statistics: ControllerStatistics
    period: ControlPeriod
    announced_points: FloatArray
    """Shape (1, position_size) if a goal has been announced, and otherwise (0, position_size)."""
    announced_reward: float
    """The reward of the last announced goal."""
    last_refit_step: int
    is_plan_stale: bool

    def compute_goal_gains(self) -> FloatArray:
        """Return each goal's expected reward in excess of the baseline."""
        if len(self.announced_points):
            return np.array(
                [max(self.announced_reward - self.reward_baseline.step_reward * self.reward_baseline.horizon, 1e-9)]
            )
        return self.goals.compute_expected_gains(self.steps)

    def get_goal_points(self) -> FloatArray:
        return self.announced_points if len(self.announced_points) else self.goals.points

    @property
    def has_goal(self) -> bool:
        return bool(self.compute_goal_gains().any())

    def compute_cost_parameters(self) -> CostParameters:
        """Value a step at the discounting loss of the best goal, and at least at the mean reward magnitude."""
        delay_cost = self.compute_goal_gains().max(initial=0) / self.reward_baseline.horizon
        return CostParameters(
            np.float32(self.reward_baseline.step_reward),
            np.float32(max(delay_cost, self.reward_baseline.mean_magnitude) or 1),
        )
