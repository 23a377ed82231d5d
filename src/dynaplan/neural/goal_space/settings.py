"""The settings of neural goal-space planning."""

from typing import Annotated

from pydantic import Field

from dynaplan.settings.agents import AgentSettings
from dynaplan.settings.base import BatchSize, LayerSizes, PositiveFraction, Probability
from dynaplan.settings.options import OptionSettings


class NeuralGoalSpaceSettings(AgentSettings):
    factory = "dynaplan.neural.goal_space.agent:make_goal_space_agent"
    revision = 4
    sampled_model_revision = 3
    fixed_policy_class = (
        "dynaplan.experiments.storage.migrations.fixed_policies.neural_goal_space:LegacyNeuralGoalSpacePolicy"
    )
    can_be_batched = False
    default_option_source = "landmarks"
    acting_only_fields = frozenset({"step_size", "epsilon", "batch", "value_layers", "value_step_size"})

    landmarks: Annotated[int, Field(ge=16, le=10_000)] | None = None
    """The number of landmarks over the visited states. By default 400, or on a board a number that suits its ball."""
    step_size: PositiveFraction = 1e-3
    """Adam's step size for the options while acting."""
    polyak: PositiveFraction = 0.05
    """The fraction by which the options' target network moves towards the online one after each update."""
    epsilon: Probability = 0.1
    """The probability of a random action, except while an option is making progress."""
    layers: LayerSizes = Field(default=[128, 128, 64])
    """Hidden layers of the options' one network."""
    batch: BatchSize = 128
    """Transitions in each update of the options while acting, three quarters of them recent."""
    discount: Annotated[float, Field(gt=0, lt=1)] | None = None
    """The discount of the options' policy; their models keep the world's. By default 0.93, or 0.97 without options."""
    value_layers: LayerSizes = Field(default=[64, 64])
    """Hidden layers of the action values' network."""
    value_step_size: PositiveFraction = 1e-3
    """Adam's step size for the action values."""

    @property
    def uses_pretraining(self) -> bool:
        return True

    @property
    def reads_dataset(self) -> bool:
        return True

    @property
    def needs_rewards(self) -> bool:
        return False

    def get_pretrained_models(self, options: OptionSettings) -> dict[str, str]:
        return {"goal-space": "dynaplan.neural.goal_space.pretraining:GoalSpacePretraining"}
