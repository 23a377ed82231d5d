"""Fixed policies for the neural `goal-space` agents that version 0.1.0 stored. Only the forward pass is kept.

Their network had an action-value head and, for each subgoal, a discount head and a reward head.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from scipy.special import expit

from dynaplan.core.arrays import Array, Arrays
from dynaplan.core.jax_configuration import use_jax_configuration
from dynaplan.experiments.storage.migrations.fixed_policies.base import FixedPolicy
from dynaplan.neural.goal_space.settings import NeuralGoalSpaceSettings
from dynaplan.neural.networks.features import StateNormalizer, get_dimensions
from dynaplan.neural.networks.heads import compute_dueling_heads, scale_from_unit_interval
from dynaplan.neural.networks.network import TrainState
from dynaplan.neural.observation_encoding import ObservationEncoder
from dynaplan.settings.run import RunSettings
from dynaplan.worlds.world import World

MIN_RELIABLE_OUTPUT = 0.2
"""A head counted as reliable where it predicted at least this fraction of its range."""
GOAL_CHANGE_COOLDOWN_STEPS = 3000
"""The action values were ignored for this many steps after a goal had changed."""


class LegacyNeuralGoalSpacePolicy(FixedPolicy):
    def __init__(self, world: World, run: RunSettings, arrays: Arrays) -> None:
        assert isinstance(run.agent, NeuralGoalSpaceSettings) and run.pretraining is not None
        self.gamma, self._arrays, self._encoder = world.gamma, arrays, ObservationEncoder(world)
        self._dimensions, self._frequencies = get_dimensions(world), run.pretraining.frequencies
        self._normalizer = StateNormalizer(*(arrays[f"places/scale/{name}"] for name in ("centre", "width")))  # type: ignore[arg-type]
        self._subgoals: Any = arrays["places/centres"][: len(arrays["subgoal_values"])]
        self.option_names = [f"to ({', '.join(f'{x:.2f}' for x in position)})" for position in self._subgoals]
        output_size = (1 + 2 * len(self._subgoals)) * (self._dimensions.action_count + 1)
        self._network = self._dimensions.make_network(
            self._dimensions.compute_feature_size(self._frequencies), tuple(run.agent.layers), output_size
        )

    def values(self, observation: Any) -> Array:
        action_values, option_values, _ = self._compute_choice_values(observation, None)
        return np.concatenate([action_values, option_values.max(axis=1)])

    def greedy(self, observation: Any, mask: Array | None = None) -> tuple[int, int]:
        action_values, option_values, ignores_actions = self._compute_choice_values(observation, mask)
        choice_values = np.vstack([np.where(ignores_actions, -np.inf, action_values), option_values])
        head, action = divmod(int(choice_values.argmax()), self._dimensions.action_count)
        return self._encoder.actions[action], head - 1

    @use_jax_configuration
    def _compute_choice_values(self, observation: Any, mask: Array | None) -> tuple[Array, Array, bool]:
        """Return the action values, option values of shape (subgoal, first action), and whether to use only options."""
        arrays, subgoal_count, normalizer = self._arrays, len(self._subgoals), self._normalizer
        states: Any = self._encoder.encode_observation(observation)[None]
        features = normalizer.compute_features(
            states, normalizer.centre[: self._dimensions.position_size], self._frequencies
        )
        packed: Any = arrays["learner/arrays"]
        weights = self._network.convert_stored_state(TrainState(packed, jnp.int32(0))).parameters
        logits = compute_dueling_heads(self._network(weights, features), self._dimensions.action_count)
        unit_outputs = expit(np.asarray(logits)[0].astype(float))

        # The heads were trained with a lower discount, and their predictions were rescaled to the world's γ.
        gamma, training_gamma = float(arrays["rules/gamma"]), float(arrays["rules/discount"])
        rescaled_discounts = unit_outputs[: 1 + subgoal_count] ** (np.log(gamma) / np.log(training_gamma))
        horizon_ratio = (1 - training_gamma) / (1 - gamma)
        training_bounds, return_bounds = arrays["reward_bounds"]
        value_bounds: Any = (
            min(horizon_ratio * training_bounds[0], return_bounds[0]),
            max(horizon_ratio * training_bounds[1], return_bounds[1]),
        )
        training_discount, discount = unit_outputs[1 : 1 + subgoal_count], rescaled_discounts[1:]
        reward = (
            scale_from_unit_interval(unit_outputs[1 + subgoal_count :], training_bounds)
            * horizon_ratio
            * (1 - discount)
            / (1 - training_discount).clip(1e-6)
        )

        subgoal_values = arrays["subgoal_values"]
        is_outside = np.asarray(normalizer.compute_distances(states, self._subgoals))[0] >= arrays["places/radius"]
        reachability = np.where(is_outside & np.isfinite(subgoal_values), training_discount.max(axis=1), 0)
        is_usable = (reachability > 0) & (reachability >= min(MIN_RELIABLE_OUTPUT, reachability.max(initial=0)))
        option_values = np.where(
            is_usable[:, None], reward + discount * np.nan_to_num(subgoal_values)[:, None], -np.inf
        )

        has_changed = int(arrays["steps"]) - int(arrays["places/last_change"]) < GOAL_CHANGE_COOLDOWN_STEPS
        ignores_actions = is_usable.any() and (
            has_changed or unit_outputs[0].max() < MIN_RELIABLE_OUTPUT < reachability.max()
        )
        mask_offsets = np.where(True if mask is None else mask, 0, -np.inf)
        return (
            np.asarray(scale_from_unit_interval(rescaled_discounts[0], value_bounds)) + mask_offsets,
            option_values + mask_offsets,
            bool(ignores_actions),
        )
