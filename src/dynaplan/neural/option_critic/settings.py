"""The settings of neural option-critic."""

from typing import Annotated

from pydantic import Field

from dynaplan.neural.settings import ValueNetworkSettings
from dynaplan.settings.base import LayerSizes, PositiveFraction
from dynaplan.settings.option_critic import OptionCriticSettings


class NeuralOptionCriticSettings(ValueNetworkSettings, OptionCriticSettings):
    factory = "dynaplan.neural.option_critic.agent:make_option_critic_agent"

    policy_layers: LayerSizes = Field(default=[64, 64])
    """Hidden layers of the actor, which is one network for the policies and terminations of all options."""
    policy_step_size: PositiveFraction = 1e-3
    """Adam's step size for the actor. It makes one update at each step, on the transitions of the critic's updates."""
    regularization: Annotated[float, Field(ge=0, le=100)] = 0.1
    """The weight of the cross-entropy from uniform policies and terminations, which keeps the actor exploring. Its unit
    is the mean absolute advantage of an action, so it suits any scale of rewards."""

    @property
    def relative_step_cost(self) -> float:
        return self.updates + 1
