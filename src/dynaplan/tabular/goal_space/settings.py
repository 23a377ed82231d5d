"""The settings of tabular goal-space planning."""

from collections.abc import Mapping
from typing import ClassVar

from dynaplan.settings.agents import BACKUPS_PER_STEP_TIME, AgentSettings, BackupCount


class TabularGoalSpaceSettings(AgentSettings):
    factory = "dynaplan.tabular.goal_space.agent:make_goal_space_agent"
    revision = 3
    fixed_policy_class = (
        "dynaplan.experiments.storage.migrations.fixed_policies.tabular_goal_space:LegacyTabularGoalSpacePolicy"
    )
    default_option_source = "landmarks"
    removed_fields: ClassVar[Mapping[str, str]] = {
        "end_states": "Since 0.2.0 each option of goal-space has one end, its landmark. Remove it."
    }

    planning_steps: BackupCount = 5
    """Look-aheads for each real step. Sweeps, routes to goals and the search for what to explore all draw on them."""
    recheck: bool = True
    """Go back to goals whose reward may have changed, sooner than exploring would."""

    @property
    def needs_rewards(self) -> bool:
        return False

    @property
    def relative_step_cost(self) -> float:
        return 1 + self.planning_steps / BACKUPS_PER_STEP_TIME
