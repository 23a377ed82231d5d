"""The settings of tabular option-critic."""

from typing import Literal

from dynaplan.settings.base import PositiveFloat, PositiveFraction, Probability
from dynaplan.settings.option_critic import OptionCriticSettings


class TabularOptionCriticSettings(OptionCriticSettings):
    factory = "dynaplan.tabular.option_critic.agent:make_option_critic_agent"
    option_fields = (*OptionCriticSettings.option_fields, "termination_step_size", "critic_updates")

    step_size: PositiveFraction = 0.5
    """α, the critic's step size."""
    critic_updates: Literal["all-options", "running-option"] = "all-options"
    """Whose values learn from a step: those of `all-options`, or of the `running-option` alone, as in the paper."""
    policy_step_size: PositiveFloat = 0.3
    """The step size of the logits of the options' policies. Advantages are in units of the mean absolute reward per
    step so far, so it suits any scale of rewards."""
    termination_step_size: PositiveFloat = 0.25
    """The step size of the logits of the options' terminations, in the same units."""
    epsilon: Probability = 0.1
    """A policy's logits are clipped so that each action is at least ε / (number of actions) times as probable as the
    most probable one. 0 leaves them unbounded, as in the paper."""
    initial_value: float = 0.0
    """The initial value of every action under every option."""

    @property
    def relative_step_cost(self) -> float:
        return 3
