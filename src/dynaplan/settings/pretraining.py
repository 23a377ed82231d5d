"""The `[pretraining]` table."""

from typing import Annotated, Any, Literal

from pydantic import Field

from dynaplan.settings.base import OMIT_DEFAULT, BatchSize, LayerSizes, PositiveFraction, PositiveInt, Settings


class PretrainingSettings(Settings):
    dataset: Annotated[Any, OMIT_DEFAULT] = None
    """Logged transitions that every agent learns from before its first step, in place of random steps: a `.npz`,
    Parquet or CSV file, the id or directory of a Minari dataset, or in Python a dict of arrays."""
    steps: Annotated[int, Field(ge=0, le=10**8)] = 300_000
    """Random steps that the neural models learn from. They are outside the experiment's `steps`. With a `dataset`,
    how many of its first transitions are used; by default all."""
    shared: bool = False
    """Learn one model for all seeds, as the thesis did. Intervals then omit the variance between models."""
    frequencies: Annotated[int, Field(ge=0, le=8)] = 4
    """Octaves of triangle waves of the position among the inputs of options and of a `factored` model."""
    option_layers: LayerSizes = Field(default=[64, 64, 64])
    """Hidden layers of each option's network."""
    option_batch: BatchSize = 128
    """Batch size for options."""
    option_updates: PositiveInt = 60_000
    """Batches for each option."""
    option_step_size: PositiveFraction = 6e-3
    """Adam's step size for options."""
    option_decay: bool = True
    """Whether that step size falls to zero."""
    option_polyak: PositiveFraction = 0.02
    """How far an option's target network moves after each update."""
    policy_discount: Annotated[float, Field(gt=0, lt=1)] = 0.88
    """The discount of option policies. Their reward and discount models keep the world's."""
    action_gap: Annotated[float, Field(ge=0, lt=1)] = 0.5
    """How much option policies widen the gap between their best action and the others. 0 is plain double Q-learning."""
    model_form: Literal["factored", "thesis"] = "factored"
    """The primitive model. `thesis` regresses the raw next state, reward and discount. `factored`
    predicts the change of state, whether the episode ends, and the reward in either case."""
    model_layers: LayerSizes = Field(default=[64, 64, 64])
    """Hidden layers of each of the primitive model's three networks."""
    model_batch: BatchSize = 128
    """Batch size for the primitive model. A quarter of each batch ends an episode."""
    model_updates: PositiveInt = 30_000
    """Batches for each of those networks."""
    model_step_size: PositiveFraction = 2e-3
    """Adam's step size for the primitive model."""
    model_decay: bool = True
    """Whether that step size falls to zero."""
    goal_space_batch: BatchSize = 128
    """Batch size for the one network of the options of `goal-space`, and for that of `her`."""
    goal_space_updates: PositiveInt | None = None
    """Batches for either, and the offline updates of other neural agents with a `dataset` or `frozen`. By default 0.6
    for each transition, or up to 2 for each if that makes at most 60,000. Unless the world is a board, it is at most
    16,000, doubled for each component of a state beyond two."""
    goal_space_step_size: PositiveFraction = 5e-3
    """Adam's step size for either, which falls to zero."""
