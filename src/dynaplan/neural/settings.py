"""The settings of the neural agents that learn a value network from a replay buffer."""

from typing import Annotated

from pydantic import Field

from dynaplan.settings.agents import AgentSettings
from dynaplan.settings.base import BatchSize, LayerSizes, NonNegativeInt, PositiveFraction

UpdateCount = Annotated[int, Field(ge=1, le=256)]
ReplayCapacity = Annotated[int, Field(ge=100, le=10**8)]


class ValueNetworkSettings(AgentSettings):
    step_size: PositiveFraction = 1e-3
    """Adam's step size."""
    polyak: PositiveFraction = 2**-6
    """The fraction by which the target network moves towards the online one after each update."""
    layers: LayerSizes = Field(default=[64, 64])
    """Hidden layers of each value network."""
    batch: BatchSize = 64
    """Transitions in each update."""
    updates: UpdateCount = 1
    """Updates from real experience at each step."""
    replay: ReplayCapacity = 1_000_000
    """The capacity of each replay buffer, in transitions."""
    warmup: NonNegativeInt = 1000
    """A replay buffer is sampled once it holds more transitions than this."""
    reward_scale: Annotated[float, Field(gt=0)] = 1.0
    """The factor by which rewards are multiplied before the networks learn from them."""

    @property
    def reads_dataset(self) -> bool:
        return True
