"""Pretrained options as `Option` objects, for the user's own agent."""

import functools
import math
from typing import Any

import jax
import numpy as np
from jax import Array

from dynaplan.core.arrays import Array as HostArray
from dynaplan.core.arrays import Arrays
from dynaplan.core.jax_configuration import use_jax_configuration
from dynaplan.core.transition import Transition
from dynaplan.neural.models.option_models import (
    NeuralOptionModels,
    OptionNetworks,
    make_option_networks,
    restore_option_models,
)
from dynaplan.neural.networks.features import get_dimensions
from dynaplan.neural.observation_encoding import ObservationEncoder
from dynaplan.settings.run import RunSettings
from dynaplan.subgoals.option import Option
from dynaplan.worlds.world import World


class NeuralOptionSupplier:
    """Supplies fixed options. It observes a run only to record the action masks that their policies must respect."""

    next_refit = math.inf

    @use_jax_configuration
    def __init__(self, world: World, run: RunSettings, arrays: Arrays) -> None:
        assert run.pretraining is not None
        self.needs_experience = world.spaces.has_masks
        self._networks = make_option_networks(get_dimensions(world), run.pretraining)
        self._models = restore_option_models(self._networks, arrays)
        self._encoder = ObservationEncoder(world)
        # A user's agent receives the results of the `state` function if there is one, and otherwise observations.
        self._encode_state = (
            self._encoder.reorder_components if world.settings.state else self._encoder.encode_observation
        )

    def get_options(self) -> list[Option]:
        return [
            Option(
                functools.partial(self._can_start, option),
                functools.partial(self._select_action, option),
                functools.partial(self._get_termination_probability, option),
                f"to {position.round(2).tolist()}",
            )
            for option, position in enumerate(np.asarray(self._models.subgoals, float))
        ]

    def record_mask(self, observation: Any, mask: HostArray) -> None:
        self._encoder.record_mask(self._encoder.encode_observation(observation), mask)

    def observe_transition(self, transition: Transition) -> None:
        if transition.next_mask is not None:
            self.record_mask(transition.next_observation, transition.next_mask)

    def announce(self, goal: Any, reward: float | None = None) -> None:
        """Do nothing: the options lead to subgoals, and do not depend on `goal`."""

    def refit_options(self) -> None:
        """Do nothing: the options are fixed after pretraining."""

    def _can_start(self, option: int, state: Any) -> bool:
        return bool(_can_option_start(self._models, option, self._encode_state(state)))

    def _get_termination_probability(self, option: int, state: Any) -> float:
        return float(not self._can_start(option, state))

    def _select_action(self, option: int, state: Any) -> int:
        vector = self._encode_state(state)
        mask = self._encoder.recent_masks.get_mask(vector)
        return self._encoder.actions[int(_select_option_action(self._networks, self._models, option, vector, mask))]


@use_jax_configuration
@jax.jit
def _can_option_start(models: NeuralOptionModels, option: int, state: Array) -> Array:
    return models.can_start(state[None])[0, option]


@use_jax_configuration
@functools.partial(jax.jit, static_argnums=0)
def _select_option_action(
    networks: OptionNetworks, models: NeuralOptionModels, option: int, state: Array, mask: Array | None
) -> Array:
    return networks.predict_outcomes(models, option, state[None], mask).action[0]
