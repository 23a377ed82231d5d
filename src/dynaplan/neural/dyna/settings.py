"""The settings of the neural Dyna agents."""

from typing import Literal

from dynaplan.neural.settings import UpdateCount, ValueNetworkSettings
from dynaplan.settings.agents import PlanningAgentSettings
from dynaplan.settings.options import OptionSettings


class NeuralDynaSettings(ValueNetworkSettings, PlanningAgentSettings):
    factory = "dynaplan.neural.dyna.agent:make_dyna_agent"

    model_updates: UpdateCount = 1
    """Updates from the primitive model at each step."""
    option_updates: UpdateCount = 1
    """Updates from the option models at each step, over all options."""
    model: Literal["learned", "simulator"] = "learned"
    """The primitive model. `simulator` replays the world's own outcomes, which is the limit of accuracy."""
    replay_pretraining: bool = False
    """Start with the pretraining's random steps in the replay."""

    @property
    def uses_pretraining(self) -> bool:
        return (
            self.replay_pretraining or self.plans_with_options or (self.plans_with_actions and self.model == "learned")
        )

    @property
    def relative_step_cost(self) -> float:
        planning_updates = self.plans_with_actions * self.model_updates + self.plans_with_options * self.option_updates
        return self.updates + planning_updates

    def get_pretrained_models(self, options: OptionSettings) -> dict[str, str]:
        models = {}
        if self.plans_with_options:
            models["options"] = "dynaplan.neural.models.pretraining.options:OptionPretraining"
        if self.plans_with_actions and self.model == "learned":
            models["model"] = "dynaplan.neural.models.pretraining.primitive_model:ModelPretraining"
        return models

    @property
    def needs_options(self) -> bool:
        return self.plans_with_options

    def get_ignored_fields(self) -> dict[str, str]:
        reasons: dict[str, str] = {}
        if not self.plans_with_actions:
            reasons |= dict.fromkeys(["model", "model_updates"], "the agent does not plan with actions")
        if not self.plans_with_options:
            reasons["option_updates"] = "the agent does not plan with options"
        return reasons
