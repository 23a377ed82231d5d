"""Base classes of agent settings. Each agent's subclass is in that agent's package."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from dynaplan.settings.base import Probability, Settings
from dynaplan.settings.options import OptionSettings

PlanWith = Literal["nothing", "actions", "options", "both"]
BackupCount = Annotated[int, Field(ge=0, le=1_000_000)]
BACKUPS_PER_STEP_TIME = 4
"""The approximate number of backups that take as long as one tabular step."""


class AgentSettings(Settings):
    """An agent's settings, and the metadata that is needed to plan its runs without importing its engine."""

    factory: ClassVar[str]
    """The `module:function` that takes the world, the `RunSettings`, the seed, the pretrained models and `batched`."""
    revision: ClassVar[int] = 1
    """Part of the run key. Increment it in a subclass when a change alters the results of that agent's runs."""
    sampled_model_revision: ClassVar[int | None] = None
    """The revision in the keys of models that learn from a world's state sampler, if later ones did not alter them."""
    fixed_policy_class: ClassVar[str | None] = None
    """The `module:Class` of the policy that loads stored agents of revision 1, if their state is incompatible."""
    can_be_batched: ClassVar[bool] = True
    """Whether several runs can execute as one GPU batch, which cannot pause for an individual run."""
    acting_only_fields: ClassVar[frozenset[str]] = frozenset()
    """The fields that do not affect this agent's own pretrained models, and so are left out of their keys."""

    default_option_source: ClassVar[str | None] = None
    """The value of `options.source` if neither the user nor the world sets one."""

    @property
    def uses_options(self) -> bool:
        """Whether the `[options]` table applies to the agent."""
        return True

    @property
    def needs_options(self) -> bool:
        """Whether the agent cannot run with `options.source = "none"`."""
        return False

    @property
    def needs_goals(self) -> bool:
        """Whether the agent runs only in a world that announces goals."""
        return False

    @property
    def uses_pretraining(self) -> bool:
        """Whether the `[pretraining]` table applies to the agent, in a world with vector states."""
        return False

    @property
    def reads_dataset(self) -> bool:
        """Whether the agent's factory reads `pretraining.dataset`. Otherwise each transition is passed to `learn`."""
        return False

    @property
    def needs_rewards(self) -> bool:
        """Whether the agent learns the rewards of a dataset. Otherwise it can learn from step counts alone."""
        return True

    @property
    def user_functions(self) -> dict[str, Any]:
        """The values of the fields that hold a user's function or its `module:function`, by field name."""
        return {}

    @property
    def relative_step_cost(self) -> float:
        """The approximate time of a step, as a multiple of that of a step without planning."""
        return 1

    def can_plan_for_goals(self, is_tabular: bool) -> bool:
        """Return whether the agent plans for an announced goal. If not, an environment's goal is part of its input."""
        return True

    def get_revision(self, options: OptionSettings, has_random_phase: bool) -> int:
        """Return the revision of one run. Override it if a change altered only some of the agent's runs."""
        return self.revision

    def get_pretrained_models(self, options: OptionSettings) -> dict[str, str]:
        """Return the `module:Class` that trains each model before a run, by model name."""
        return {}

    def get_ignored_fields(self) -> dict[str, str]:
        """Return the fields that have no effect given the other fields, each with the reason."""
        return {}


class PlanningAgentSettings(AgentSettings):
    plan_with: PlanWith = "nothing"
    """Which models the agent plans with."""
    epsilon: Probability = 0.1
    """The probability of a random primitive action."""

    @property
    def plans_with_actions(self) -> bool:
        return self.plan_with in ("actions", "both")

    @property
    def plans_with_options(self) -> bool:
        return self.plan_with in ("options", "both")

    @property
    def uses_options(self) -> bool:
        return self.plans_with_options

    def can_plan_for_goals(self, is_tabular: bool) -> bool:
        return is_tabular and self.plan_with != "nothing"
