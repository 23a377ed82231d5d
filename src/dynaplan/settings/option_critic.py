"""The settings that tabular and neural option-critic share."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from dynaplan.settings.agents import AgentSettings
from dynaplan.settings.base import Probability

RELATIVE_DELIBERATION_COST = 0.5
"""η for `deliberation_cost = "auto"`, as a fraction of the mean absolute reward per step."""


class OptionCriticSettings(AgentSettings):
    ablation: ClassVar[Mapping[str, Any]] = {"option_count": 1}
    """The settings that remove the agent's options. A user's agent class declares the same attribute."""
    option_fields: ClassVar[tuple[str, ...]] = ("option_epsilon", "deliberation_cost")
    """The fields that have no effect with one option."""

    option_count: Annotated[int, Field(ge=1, le=256)] = 4
    """The number of options that the agent learns. With 1 it is a flat actor-critic, which is its ablation."""
    option_epsilon: Probability = 0.1
    """The probability that a new option is chosen at random, and not greedily."""
    deliberation_cost: Annotated[float, Field(ge=0)] | Literal["auto"] = "auto"
    """η, which the critic subtracts from the reward whenever an option terminates (Harb et al., 2018). Scores do not
    include it. `auto` is half of the mean absolute reward per step so far."""

    @property
    def uses_options(self) -> bool:
        return False

    def can_plan_for_goals(self, is_tabular: bool) -> bool:
        return False

    @property
    def option_names(self) -> list[str]:
        """The names of the options. A single option is a flat policy, and is not listed."""
        return [f"option {number}" for number in range(1, self.option_count + 1) if self.option_count > 1]

    @property
    def deliberation_cost_terms(self) -> tuple[float, float]:
        """The constant part of η, and the part that is multiplied by the mean absolute reward per step."""
        if self.option_count == 1:
            return 0.0, 0.0
        if self.deliberation_cost == "auto":
            return 0.0, RELATIVE_DELIBERATION_COST
        return float(self.deliberation_cost), 0.0

    def get_ignored_fields(self) -> dict[str, str]:
        return dict.fromkeys(self.option_fields, "option_count is 1") if self.option_count == 1 else {}
