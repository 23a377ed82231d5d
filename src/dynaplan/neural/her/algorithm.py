"""`act` and `learn` of `her`. A state ends with its goal, and begins with its position.

Q(s, a, g) is the discounted probability of reaching g. As in the policy of `goal-space`, it is the sigmoid of a dueling
head, and is trained by cross-entropy towards a double Q-learning target.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from dynaplan.neural.her.episode_replay import EpisodeReplay
from dynaplan.neural.models.goal_conditioning import compute_goal_features, count_goal_features
from dynaplan.neural.networks.features import NetworkDimensions, StateNormalizer
from dynaplan.neural.networks.heads import (
    POLICY_HEAD,
    compute_dueling_heads,
    compute_head_losses,
    select_double_q_outputs,
)
from dynaplan.neural.networks.masks import apply_action_mask
from dynaplan.neural.networks.network import ONLINE, TARGET, Network, TrainState, UpdateRates
from dynaplan.neural.networks.random_streams import (
    RandomStream,
    convert_bits_to_indices,
    draw_bits,
    sample_epsilon_greedy,
)
from dynaplan.neural.networks.replay import TransitionBatch, unpack_transitions
from dynaplan.neural.networks.td_updates import UpdateBatches, apply_gradient_steps
from dynaplan.worlds.goals.space import GoalSpace

BITS_PER_ROW = 3
"""The random numbers for one replayed row: one selects it, and two its goal."""
SUCCESS_RADIUS_MARGIN = 1.5
"""A termination within this multiple of the goal's radius is a success, since that radius may be an estimate."""
MIN_FEATURE_RADIUS = 0.01
"""The lower bound of the normalized radius that scales the offset features."""


class HindsightConfig(NamedTuple):
    """The values that define the network's inputs and targets."""

    normalizer: StateNormalizer
    """It covers a state without its goal."""
    discount: Array
    action_gap: Array
    hindsight_fraction: Array


class HindsightHyperparameters(NamedTuple):
    config: HindsightConfig
    rates: UpdateRates
    epsilon: Array
    warmup: Array


class HindsightState(NamedTuple):
    hyperparameters: HindsightHyperparameters
    random_stream: RandomStream
    action_values: TrainState
    replay: EpisodeReplay


@dataclass(frozen=True)
class HindsightAlgorithm:
    """A `NeuralAlgorithm` over `HindsightState`. The fields are the settings that determine the compiled code."""

    dimensions: NetworkDimensions
    goal_space: GoalSpace
    layers: tuple[int, ...]
    octave_count: int
    batch_size: int
    updates: int

    @property
    def network(self) -> Network:
        position_size = self.dimensions.position_size
        input_size = count_goal_features(self.dimensions.state_size - position_size, position_size, self.octave_count)
        return self.dimensions.make_network(input_size, self.layers, self.dimensions.action_count + 1)

    def should_pause(self, agent: HindsightState, episode_over: Array) -> bool:
        return False

    def compute_values(self, agent: HindsightState, states: Array, masks: Array) -> Array:
        """Return minus the steps to the goal that each action's Q implies. The target network is the less noisy one."""
        config = agent.hyperparameters.config
        features = self._compute_features(config, states, states[:, -self.dimensions.position_size :])
        logits = self._compute_logits(agent.action_values, features, TARGET)[:, POLICY_HEAD]
        return apply_action_mask(-jax.nn.log_sigmoid(logits) / jnp.log(config.discount), masks)

    def select_greedy_action(self, agent: HindsightState, state: Array, mask: Array) -> tuple[Array, Array]:
        return self.compute_values(agent, state[None], mask[None])[0].argmax(), jnp.array(-1)

    def act(self, agent: HindsightState, state: Array, mask: Array) -> tuple[HindsightState, Array]:
        greedy_action, _ = self.select_greedy_action(agent, state, mask)
        random_stream, action = sample_epsilon_greedy(
            agent.random_stream, agent.hyperparameters.epsilon, greedy_action, self.dimensions.action_count, mask
        )
        return agent._replace(random_stream=random_stream), action

    def learn(self, agent: HindsightState, step: TransitionBatch) -> HindsightState:
        params, replay = agent.hyperparameters, agent.replay.add(step)
        random_stream, random_bits = draw_bits(agent.random_stream, self.updates * self.batch_size * BITS_PER_ROW)
        random_bits = random_bits.reshape(-1, BITS_PER_ROW)
        ages = convert_bits_to_indices(random_bits[:, 0], replay.transitions.size)
        batches = UpdateBatches(
            self.relabel_transitions(params.config, replay, ages, random_bits[:, 1:]),
            self.batch_size,
            self.updates * (replay.transitions.added_count > params.warmup),
            self.dimensions.has_fixed_trip_counts,
        )
        action_values = self.update_network(params.config, agent.action_values, batches, params.rates)
        return agent._replace(random_stream=random_stream, action_values=action_values, replay=replay)

    def relabel_transitions(
        self, config: HindsightConfig, replay: EpisodeReplay, ages: Array, random_bits: Array
    ) -> TransitionBatch:
        """Return the rows with `ages` for new goals, with the network's input features in place of their states.

        Reaching the new goal pays 1 and ends the episode. A termination at the row's own goal is an ordinary step for
        any other goal, and any other termination is a failure for every goal.
        """
        position_size, goal_space = self.dimensions.position_size, self.goal_space
        batch = unpack_transitions(replay.transitions.get_recent_rows(ages), self.dimensions.state_size)
        goals = replay.sample_goals(ages, random_bits, config.hindsight_fraction, self.dimensions)
        positions, own_goals = batch.next_state[:, :position_size], batch.state[:, -position_size:]

        success_radius = SUCCESS_RADIUS_MARGIN * max(goal_space.radius, goal_space.termination_radius)
        is_near_own_goal = ((positions - own_goals) ** 2).sum(axis=1) <= success_radius**2
        is_terminal = batch.discount == 0
        is_success = is_terminal & is_near_own_goal & (batch.reward >= goal_space.penalty_threshold)
        has_failed = is_terminal & ~is_success
        is_achieved = goal_space.is_achieved(positions, goals) | (is_success & (goals == own_goals).all(axis=1))
        return batch._replace(
            state=self._compute_features(config, batch.state, goals),
            reward=1.0 * (is_achieved & ~has_failed),
            discount=1.0 * ~(is_achieved | has_failed),
            next_state=self._compute_features(config, batch.next_state, goals),
        )

    def update_network(
        self, config: HindsightConfig, train_state: TrainState, batches: UpdateBatches, rates: UpdateRates
    ) -> TrainState:
        """Make one update for each of `batches`, whose transitions are a result of `relabel_transitions`."""
        batch = batches.transitions
        is_enabled = jnp.arange(len(batch.reward)) < batches.iteration_count * batches.batch_size
        online_logits, target_logits = (
            self._compute_logits(train_state, batch.next_state, row, is_enabled & (batch.discount > 0))
            for row in (ONLINE, TARGET)
        )
        next_values = jax.nn.sigmoid(select_double_q_outputs(online_logits, target_logits, batch.next_mask))
        targets = config.discount * (batch.reward[:, None] + batch.discount[:, None] * next_values)

        def compute_loss(outputs: Array, actions: Array, masks: Array, targets: Array) -> Array:
            logits = compute_dueling_heads(outputs, self.dimensions.action_count)
            return compute_head_losses(logits, actions, masks, targets, config.action_gap).mean()

        columns = batch.choice, batch.mask, targets
        return apply_gradient_steps(self.network, train_state, batches, compute_loss, columns, rates)

    def _compute_features(self, config: HindsightConfig, states: Array, goals: Array) -> Array:
        position_size = self.dimensions.position_size
        radius = jnp.maximum(
            self.goal_space.radius / config.normalizer.width[:position_size].mean(), MIN_FEATURE_RADIUS
        )
        return compute_goal_features(config.normalizer, states[:, :-position_size], goals, radius, self.octave_count)

    def _compute_logits(
        self, train_state: TrainState, features: Array, row: int, active_rows: Array | None = None
    ) -> Array:
        """Return the logits of Q, with shape (batch, 1, actions)."""
        outputs = self.network(train_state.parameters, features, row, active_rows)
        return compute_dueling_heads(outputs, self.dimensions.action_count)
