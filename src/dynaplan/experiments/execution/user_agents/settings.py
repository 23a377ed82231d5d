"""Settings classes for user-defined agents."""

from pydantic import ConfigDict

from dynaplan.settings.agents import AgentSettings
from dynaplan.settings.options import OptionSettings


class UserAgentSettings(AgentSettings):
    """Arbitrary keyword arguments for the constructor of the user's class."""

    model_config = ConfigDict(extra="allow")
    factory = "dynaplan.experiments.execution.user_agents.agent:UserAgent"

    @property
    def uses_options(self) -> bool:
        return False


class UserOptionAgentSettings(UserAgentSettings):
    """The settings of a user-defined class whose constructor has the parameter `options`."""

    @property
    def uses_options(self) -> bool:
        return True

    @property
    def uses_pretraining(self) -> bool:
        return True

    def get_pretrained_models(self, options: OptionSettings) -> dict[str, str]:
        return (
            {}
            if options.source == "none"
            else {"options": "dynaplan.neural.models.pretraining.options:OptionPretraining"}
        )
