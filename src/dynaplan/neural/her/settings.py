"""The settings of `her`."""

from typing import Annotated

from pydantic import Field

from dynaplan.neural.settings import ReplayCapacity, UpdateCount
from dynaplan.settings.agents import AgentSettings
from dynaplan.settings.base import BatchSize, LayerSizes, NonNegativeInt, PositiveFraction, Probability
from dynaplan.settings.options import OptionSettings


class HindsightSettings(AgentSettings):
    factory = "dynaplan.neural.her.agent:make_hindsight_agent"
    acting_only_fields = frozenset({"step_size", "epsilon", "batch", "updates", "replay", "warmup"})

    discount: Annotated[float, Field(gt=0, lt=1)] = 0.97
    """The discount of its values, whose only reward is 1 for reaching the goal. It replaces the world's γ."""
    hindsight_fraction: Probability = 0.5
    """The fraction of replayed steps whose goal is a later position of their episode. Of the others, half keep their
    own goal, and half get a random visited position."""
    action_gap: Annotated[float, Field(ge=0, lt=1)] = 0.5
    """How much it widens the gap between its best action and the others. 0 is plain double Q-learning."""
    layers: LayerSizes = Field(default=[128, 128, 64])
    """Hidden layers of its network."""
    polyak: PositiveFraction = 0.05
    """The fraction by which the target network moves towards the online one after each update."""
    step_size: PositiveFraction = 1e-3
    """Adam's step size while acting. Pretraining has the updates, batch size and step size of `goal-space`."""
    epsilon: Probability = 0.1
    """The probability of a random action."""
    batch: BatchSize = 128
    """Transitions in each update while acting."""
    updates: UpdateCount = 1
    """Updates at each step."""
    replay: ReplayCapacity = 2_000_000
    """The capacity of the replay buffer, in transitions. It starts with those of pretraining."""
    warmup: NonNegativeInt = 1000
    """The replay buffer is sampled once it holds more transitions than this."""

    @property
    def uses_options(self) -> bool:
        return False

    @property
    def uses_pretraining(self) -> bool:
        return True

    @property
    def reads_dataset(self) -> bool:
        return True

    @property
    def needs_rewards(self) -> bool:
        return False

    @property
    def needs_goals(self) -> bool:
        return True

    @property
    def relative_step_cost(self) -> float:
        return self.updates

    def can_plan_for_goals(self, is_tabular: bool) -> bool:
        return False

    def get_pretrained_models(self, options: OptionSettings) -> dict[str, str]:
        return {"her": "dynaplan.neural.her.pretraining:HindsightPretraining"}
