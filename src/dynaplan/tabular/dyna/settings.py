"""The settings of the tabular Dyna agents."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from dynaplan.core.errors import format_suggestion
from dynaplan.settings.agents import BACKUPS_PER_STEP_TIME, BackupCount, PlanningAgentSettings
from dynaplan.settings.base import OMIT_DEFAULT, PositiveFraction, Probability
from dynaplan.settings.options import OptionSettings

SEARCH_CONTROLS = ("uniform", "prioritized", "trajectory")


class TabularDynaSettings(PlanningAgentSettings):
    factory = "dynaplan.tabular.dyna.factory:make_dyna_agent"

    step_size: PositiveFraction | Literal["auto"] = 1.0
    """α. With the `counts` model, backups are expectations and need no averaging. Agents without a model have
    `auto`: each value's α starts at 0.9, and decays as its TD errors change sign."""
    initial_value: float = 0.0
    """The initial value of every action."""
    planning_steps: BackupCount = 5
    """Planning steps after each real one. With both models, a step backs up an action and an option."""
    search_control: Any = "uniform"
    """What is backed up: `uniform` (visited states at random), `prioritized` (by prioritized sweeping), `trajectory`
    (along simulated on-policy trajectories), or `module:function` for a function of your own that chooses."""
    bonus: Literal["none", "uniform", "goals"] = "none"
    """Where planning adds κ√τ: nowhere, everywhere, or to choices that end the episode."""
    kappa: Annotated[float, Field(ge=0)] | Literal["auto"] = 1e-3
    """κ, the scale of the bonus. Planners have `auto`: a fraction of the mean absolute reward per step so far."""
    untried_actions: Literal["skip", "stay"] = "skip"
    """`stay` models an untried action as a self-loop with reward 0, so that it receives the bonus."""
    model: Literal["counts", "last"] = "counts"
    """The primitive model: outcome counts with change detection, or the thesis's last outcome."""
    option_model: Literal["joint", "separate", "thesis"] = "joint"
    """`joint` models the discounted end state. `separate` models discount and end state apart, and
    `thesis` also leaves out the last step's discount, as Algorithm 12 prints it."""
    end_states: Annotated[int, Field(ge=2, le=256)] = 8
    """The maximum number of end states that an option model keeps for each start state. Beyond it, those with the
    smallest weights are merged without bias."""
    option_learning: Literal["none", "smdp", "intra-option"] = "none"
    """How option values learn from real steps, with no model."""
    execution: Literal["each-step", "to-termination", "interrupting"] = "each-step"
    """How long a chosen option runs: for one step, to its end, or until another choice has a higher value. `smdp`
    learns an option's value from the steps until it ends or another choice interrupts it."""
    exploration: Annotated[Literal["actions", "repeated-actions", "options"], OMIT_DEFAULT] = "actions"
    """What ε draws: an action, an action that is repeated for n steps with probability proportional to 1 / n², or
    sometimes an option, which then runs to its end."""
    option_probability: Annotated[Probability, OMIT_DEFAULT] = 0.05
    """With `exploration = "options"`, the fraction of ε's draws that start an option, where one can start."""
    learn_in_random_phase: bool = True
    """Whether values learn, and planning runs, in the random phase. Models always learn."""

    @field_validator("search_control")
    @classmethod
    def _validate_search_control(cls, value: Any) -> Any:
        if callable(value) or (isinstance(value, str) and ":" in value):
            return value
        name = str(value).strip().lower()
        if name not in SEARCH_CONTROLS:
            suggestion = format_suggestion(name, SEARCH_CONTROLS)
            raise ValueError(f"cannot be {value!r}. {suggestion} For a custom search control, use module:function.")
        return name

    def get_revision(self, options: OptionSettings, has_random_phase: bool) -> int:
        """Return the revision. A change to the algorithm raises it only for the settings whose rows it can alter."""
        needs_experience = options.is_discovered or options.dynamics == "learned"
        refits_online = bool(options.online) or (needs_experience and not has_random_phase)
        shares_budget = self.plan_with == "both" and self.search_control != "uniform"
        interrupts_options = self.option_learning == "smdp" and self.execution == "each-step"
        queues_untried_actions = (
            self.search_control == "prioritized" and self.bonus != "none" and self.untried_actions == "stay"
        )
        has_map_policies = options.source in ("none", "goals", "marks", "rooms") and not options.online
        may_learn_policies = options.dynamics == "learned" or not (options.dynamics or has_map_policies)
        fits_policies_to_counts = self.plan_with == "nothing" and self.option_learning != "none" and may_learn_policies
        changes = refits_online, shares_budget or interrupts_options or queues_untried_actions, fits_policies_to_counts
        return self.revision + sum(changes)

    @property
    def user_functions(self) -> dict[str, Any]:
        return {} if self.search_control in SEARCH_CONTROLS else {"search_control": self.search_control}

    @property
    def has_option_values(self) -> bool:
        return self.plans_with_options or self.option_learning != "none"

    @property
    def uses_options(self) -> bool:
        return self.has_option_values or self.exploration == "options"

    @property
    def relative_step_cost(self) -> float:
        return 1 + self.planning_steps * (self.plans_with_actions + self.plans_with_options) / BACKUPS_PER_STEP_TIME

    def get_ignored_fields(self) -> dict[str, str]:
        reasons = {}
        if self.bonus == "none":
            reasons["kappa"] = 'bonus is "none"'
        if self.bonus == "none" and self.search_control == "prioritized":
            reasons["untried_actions"] = 'prioritized sweeping reaches them only by a bonus, and bonus is "none"'
        if not self.plans_with_actions:
            reasons["untried_actions"] = "the agent does not plan with actions"
        if not self.plans_with_options:
            reasons |= dict.fromkeys(["option_model", "end_states"], "the agent does not plan with options")
        if not self.has_option_values:
            reasons["execution"] = "options serve only to explore" if self.uses_options else "the agent has no options"
        if self.exploration != "options":
            reasons["option_probability"] = f'exploration is "{self.exploration}"'
        if self.plan_with == "nothing":
            planning_fields = ["planning_steps", "search_control", "bonus", "kappa", "model"]
            reasons |= dict.fromkeys(planning_fields, "the agent does not plan")
        return reasons
