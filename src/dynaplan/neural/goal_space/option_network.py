"""A goal-conditioned network for the policy, the reward model and the discount model of the option to any subgoal.

An option succeeds within `radius` of its subgoal, and fails beyond `reach` or when the episode terminates. As in the
thesis's option models, every head is a sigmoid, trained by cross-entropy towards a target scaled to [0, 1].
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dynaplan.core.saving import stored_as
from dynaplan.neural.goal_space.host_arrays import HostOrDeviceArray
from dynaplan.neural.models.goal_conditioning import compute_goal_features, count_goal_features
from dynaplan.neural.networks.features import NetworkDimensions, StateNormalizer
from dynaplan.neural.networks.heads import (
    compute_dueling_heads,
    compute_head_losses,
    scale_from_unit_interval,
    scale_to_unit_interval,
    select_double_q_outputs,
)
from dynaplan.neural.networks.network import TARGET, Network, TrainState, UpdateRates
from dynaplan.neural.networks.random_streams import convert_bits_to_indices
from dynaplan.neural.networks.replay import ReplayBuffer, TransitionBatch, unpack_transitions
from dynaplan.worlds.rollouts.jax_episodes import convert_bits_to_uniform

POLICY_HEAD, DISCOUNT_HEAD, REWARD_HEAD, TERMINAL_REWARD_HEAD = range(4)
HEAD_LOSS_WEIGHTS = np.array([1, 0.2, 0.2, 0.2], np.float32)
"""The policy must be accurate to a fraction of a step; the models tolerate more error."""
SUBGOAL_NOISE_RADII = (1.2, 3.6)
"""The standard deviation, in radii, of a non-hindsight training subgoal: for one row in eight, and for the rest."""
HINDSIGHT_FRACTION, HINDSIGHT_STEPS = 0.25, 10
"""This fraction of subgoals is centred on a state up to HINDSIGHT_STEPS later, and so is known to be reachable."""
TERMINAL_SUCCESS_RADII = 4
"""A termination with a reward above `continuation_value`, within this many radii of a subgoal, counts as an arrival. If
it counted as a failure, like other terminations, the options near a goal would learn to avoid the goal."""


@stored_as(normalizer="scale", terminal_reward_bounds="last_reward_bounds", continuation_value="worth_of_going_on")
class OptionConfig(NamedTuple):
    """The definition of the options, apart from their subgoals."""

    normalizer: StateNormalizer
    radius: HostOrDeviceArray
    reach: HostOrDeviceArray
    policy_discount: HostOrDeviceArray
    action_gap: HostOrDeviceArray
    reward_bounds: HostOrDeviceArray
    """Shape (2,): the minimum and maximum sum of non-terminal rewards."""
    terminal_reward_bounds: HostOrDeviceArray
    """Shape (2,): the range of terminal rewards, whose separate head keeps 10,000 from swamping costs of 1."""
    continuation_value: HostOrDeviceArray
    """The discounted sum of baseline rewards. A terminal reward above it is a success."""

    def remove_reach(self, is_unlimited: Array) -> "OptionConfig":
        """Return the config for one batch, with no limit on the distance to the subgoal where `is_unlimited`."""
        return self._replace(reach=jnp.where(is_unlimited, jnp.inf, self.reach))


class OptionPredictions(NamedTuple):
    """Predicted outcomes of options. Each field is float32 with shape (batch, first action)."""

    steps: HostOrDeviceArray
    """The duration implied by the policy head's value. A nonzero failure probability increases it."""
    discount: HostOrDeviceArray
    reward: HostOrDeviceArray
    terminal_reward: HostOrDeviceArray
    """The discounted reward of terminal transitions, which `reward` excludes."""


@dataclass(frozen=True)
class GoalConditionedNetwork:
    dimensions: NetworkDimensions
    hidden_sizes: tuple[int, ...]
    octave_count: int
    is_global: bool
    """Whether training subgoals cover all visited states, as the agent without options requires."""

    @property
    def network(self) -> Network:
        input_size = count_goal_features(self.dimensions.state_size, self.dimensions.position_size, self.octave_count)
        return self.dimensions.make_network(
            input_size, self.hidden_sizes, len(HEAD_LOSS_WEIGHTS) * (self.dimensions.action_count + 1)
        )

    def predict_options(
        self, config: OptionConfig, weights: Array, states: Array, subgoals: Array
    ) -> OptionPredictions:
        """Predict the option from each row of `states` to the same row of `subgoals`.

        This uses the target network, whose averaged weights are less noisy than the online ones.
        """
        outputs = self.network(weights, self._compute_features(config, states, subgoals), TARGET)
        logits = compute_dueling_heads(outputs, self.dimensions.action_count)
        unit_outputs = jax.nn.sigmoid(logits)
        return OptionPredictions(
            steps=jax.nn.log_sigmoid(logits[:, POLICY_HEAD]) / jnp.log(config.policy_discount),
            discount=unit_outputs[:, DISCOUNT_HEAD],
            reward=scale_from_unit_interval(unit_outputs[:, REWARD_HEAD], config.reward_bounds),
            terminal_reward=scale_from_unit_interval(
                unit_outputs[:, TERMINAL_REWARD_HEAD], config.terminal_reward_bounds
            ),
        )

    @property
    def draws_per_transition(self) -> int:
        """The number of columns of `random_bits` that `sample_subgoals` consumes."""
        return 2 + self.dimensions.position_size

    def update(
        self,
        config: OptionConfig,
        train_state: TrainState,
        batch: TransitionBatch,
        subgoals: Array,
        rates: UpdateRates,
    ) -> TrainState:
        """Apply one double Q-learning step to every head. The model heads evaluate the policy's greedy action."""
        network, action_count = self.network, self.dimensions.action_count
        arrived, continues = compute_option_termination(config, batch, subgoals)

        next_features = self._compute_features(config, batch.next_state, subgoals)
        online_logits = compute_dueling_heads(
            network(train_state.parameters, next_features, active_rows=continues), action_count
        )
        target_logits = compute_dueling_heads(
            network(train_state.parameters, next_features, TARGET, continues), action_count
        )
        next_outputs = jax.nn.sigmoid(select_double_q_outputs(online_logits, target_logits, batch.next_mask))
        targets = compute_option_targets(config, batch, next_outputs, arrived, continues)

        def compute_loss(outputs: Array) -> Array:
            head_losses = compute_head_losses(
                compute_dueling_heads(outputs, action_count), batch.choice, batch.mask, targets, config.action_gap
            )
            return jnp.mean((head_losses * HEAD_LOSS_WEIGHTS).sum(axis=1))

        return network.apply_gradient_step(
            train_state, self._compute_features(config, batch.state, subgoals), compute_loss, rates
        )

    def sample_subgoals(
        self,
        config: OptionConfig,
        replay: ReplayBuffer,
        ages: Array,
        random_bits: Array,
        distant_ages: Array | None = None,
    ) -> Array:
        """Return a training subgoal for each age in `ages`, with shape (batch, position_size).

        If `is_global`, half of them are near the transitions with `distant_ages`, by default a uniform sample.
        """
        position_size, rows = self.dimensions.position_size, np.arange(len(ages))
        is_hindsight = rows % round(1 / HINDSIGHT_FRACTION) == 0
        centre_ages = jnp.maximum(ages - is_hindsight * convert_bits_to_indices(random_bits[:, 0], HINDSIGHT_STEPS), 0)
        if self.is_global:
            if distant_ages is None:
                distant_ages = convert_bits_to_indices(random_bits[:, 1], replay.size)
            centre_ages = jnp.where(rows % 2 == 1, distant_ages, centre_ages)
        centre_batch = unpack_transitions(replay.get_recent_rows(centre_ages), self.dimensions.state_size)
        centres = centre_batch.next_state[:, :position_size]
        noise_scales = np.where(is_hindsight, 0.5, np.where(rows % 8 == 2, *SUBGOAL_NOISE_RADII))[:, None]
        noise = jax.scipy.special.ndtri(convert_bits_to_uniform(random_bits[:, 2:]).clip(1e-4))
        return jnp.asarray(centres + noise_scales * config.radius * config.normalizer.width[:position_size] * noise)

    def _compute_features(self, config: OptionConfig, states: Array, subgoals: Array) -> Array:
        return compute_goal_features(config.normalizer, states, subgoals, config.radius, self.octave_count)


def compute_option_termination(config: OptionConfig, batch: TransitionBatch, subgoals: Array) -> tuple[Array, Array]:
    """Return two bool arrays of shape (batch,): whether the option arrived, and whether it continues."""
    distance = compute_paired_distances(config.normalizer, batch.next_state, subgoals)
    is_terminal_success = (batch.discount == 0) & (batch.reward > config.continuation_value)
    arrived = distance < config.radius * jnp.where(is_terminal_success, TERMINAL_SUCCESS_RADII, 1)
    return arrived, (batch.discount > 0) & ~arrived & (distance <= config.reach)


def compute_option_targets(
    config: OptionConfig, batch: TransitionBatch, next_outputs: Array, arrived: Array, continues: Array
) -> Array:
    """Return one-step targets in [0, 1] with shape (batch, head).

    `next_outputs` has the same shape, and holds the sigmoid outputs for the next state's greedy action.
    """
    is_terminal = batch.discount == 0
    bootstrap_discount = continues * batch.discount
    reward = ~is_terminal * batch.reward + bootstrap_discount * scale_from_unit_interval(
        next_outputs[:, REWARD_HEAD], config.reward_bounds
    )
    terminal_reward = is_terminal * batch.reward + bootstrap_discount * scale_from_unit_interval(
        next_outputs[:, TERMINAL_REWARD_HEAD], config.terminal_reward_bounds
    )
    return jnp.column_stack(
        [
            config.policy_discount * (arrived + continues * next_outputs[:, POLICY_HEAD]),
            batch.discount * arrived + bootstrap_discount * next_outputs[:, DISCOUNT_HEAD],
            scale_to_unit_interval(reward, config.reward_bounds),
            scale_to_unit_interval(terminal_reward, config.terminal_reward_bounds),
        ]
    )


def compute_paired_distances(normalizer: StateNormalizer, states: Array, positions: Array) -> Array:
    """Return the distance from each row of `states` to the same row of `positions`, with shape (batch,)."""
    return jax.vmap(lambda state, position: normalizer.compute_distances(state[None], position[None])[0, 0])(
        states, positions
    )
