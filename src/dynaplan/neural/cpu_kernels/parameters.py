"""The parameter types and Adam's constants, which the CPU kernels and the pure JAX implementation share."""

from typing import NamedTuple

from jax import Array
from jax.typing import ArrayLike

ADAM_BETA1, ADAM_BETA2, ADAM_EPSILON = 0.9, 0.999, 1e-8
"""Adam's β₁, β₂ and ε (Kingma and Ba, 2015)."""


class DenseLayer(NamedTuple):
    weights: Array
    """Shape (inputs, outputs)."""
    biases: Array


type DenseLayers = tuple[DenseLayer, ...]


class DenseParameters(NamedTuple):
    """The parameters of the online and the target network, and Adam's two moments."""

    online: DenseLayers
    target: DenseLayers
    first_moment: DenseLayers
    second_moment: DenseLayers


class UpdateFactors(NamedTuple):
    """The scalars of one update. Adam's bias corrections are folded into `step_size` and `epsilon`."""

    step_size: ArrayLike
    epsilon: ArrayLike
    polyak: ArrayLike
