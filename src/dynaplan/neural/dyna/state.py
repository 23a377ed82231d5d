"""The state of a neural Dyna agent."""

from typing import NamedTuple

from jax import Array

from dynaplan.core.saving import stored_as
from dynaplan.neural.models.option_models import NeuralOptionModels
from dynaplan.neural.models.primitive_model import NeuralPrimitiveModel
from dynaplan.neural.networks.network import TrainState, UpdateRates
from dynaplan.neural.networks.random_streams import RandomStream
from dynaplan.neural.networks.replay import ReplayBuffer, StratifiedReplay


class NeuralDynaHyperparameters(NamedTuple):
    """The settings that determine no array's shape. They are traced, so a sweep over them needs no recompilation."""

    rates: UpdateRates
    epsilon: Array
    warmup: Array
    reward_scale: Array
    option_rates: UpdateRates
    """With `model_rates`, the rates of models that learn online."""
    model_rates: UpdateRates


@stored_as(hyperparameters="rules", random_stream="random", model_training_replay="experience")
class NeuralDynaState(NamedTuple):
    """A field is None if the agent does not plan with it."""

    hyperparameters: NeuralDynaHyperparameters
    random_stream: RandomStream
    steps: Array
    action_values: TrainState
    real_replay: ReplayBuffer
    """The thesis's B_direct_primitive: real transitions."""
    model_replay: ReplayBuffer | None = None
    """B_model_primitive: the primitive model's outcomes of the real states and actions."""
    option_values: TrainState | None = None
    option_replay: ReplayBuffer | None = None
    """B_model_o: the option models' outcomes from the real states, for all options together."""
    model: NeuralPrimitiveModel | None = None
    options: NeuralOptionModels | None = None
    model_training_replay: StratifiedReplay | None = None
    """The training data of the models, if they learn online."""
