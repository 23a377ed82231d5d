"""`act` and `learn` of neural option-critic. The critic and the actor both learn from replayed transitions."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from dynaplan.neural.networks.features import NetworkDimensions
from dynaplan.neural.networks.masks import apply_action_mask
from dynaplan.neural.networks.network import TARGET, Network, TrainState, UpdateRates
from dynaplan.neural.networks.random_streams import RandomStream, draw_bits, sample_epsilon_greedy
from dynaplan.neural.networks.replay import ReplayBuffer, TransitionBatch, unpack_transitions
from dynaplan.neural.networks.td_updates import UpdateBatches, apply_gradient_steps, minimize_td_errors
from dynaplan.neural.option_critic.losses import (
    NO_OPTION,
    ActorOutputs,
    compute_actor_loss,
    compute_arrival_values,
    split_actor_outputs,
)
from dynaplan.worlds.rollouts.jax_episodes import convert_bits_to_uniform


class NeuralOptionCriticHyperparameters(NamedTuple):
    """The settings that determine no array's shape. They are traced, so a sweep over them needs no recompilation."""

    critic_rates: UpdateRates
    actor_rates: UpdateRates
    warmup: Array
    reward_scale: Array
    option_epsilon: Array
    regularization: Array
    deliberation_cost: Array
    relative_deliberation_cost: Array
    """η is `deliberation_cost` plus this multiple of the mean absolute reward per step."""


class OptionExecution(NamedTuple):
    """The call-and-return execution of options."""

    option: Array
    """The option that chose the latest action, or `NO_OPTION`."""
    previous_option: Array
    """The option that arrived in the state of that action, or `NO_OPTION` at the start of an episode."""
    next_state: Array
    """The state in which `option` may continue. `act` gets another one after a reset. It is NaN after a termination."""
    is_pending: Array
    """Whether `learn` has yet to see the outcome of that action."""
    step_count: Array
    start_count: Array
    """With `step_count`, the number of options started and the number of calls of `act`."""


class NeuralOptionCriticState(NamedTuple):
    hyperparameters: NeuralOptionCriticHyperparameters
    random_stream: RandomStream
    critic: TrainState
    actor: TrainState
    replay: ReplayBuffer
    """A row's `choice` is the flat index of (previous option + 1, option, action)."""
    mean_absolute_reward: Array
    execution: OptionExecution


@dataclass(frozen=True)
class NeuralOptionCriticAlgorithm:
    """A `NeuralAlgorithm` over `NeuralOptionCriticState`. The fields are the settings that determine array shapes."""

    dimensions: NetworkDimensions
    option_count: int
    critic_layers: tuple[int, ...]
    actor_layers: tuple[int, ...]
    batch_size: int
    updates: int

    @property
    def critic_network(self) -> Network:
        output_size = self.option_count * self.dimensions.action_count
        return self.dimensions.make_network(self.dimensions.state_size, self.critic_layers, output_size)

    @property
    def actor_network(self) -> Network:
        output_size = self.option_count * (self.dimensions.action_count + 1)
        return self.dimensions.make_network(self.dimensions.state_size, self.actor_layers, output_size)

    def should_pause(self, agent: NeuralOptionCriticState, episode_over: Array) -> bool:
        return False

    def predict(self, agent: NeuralOptionCriticState, states: Array, masks: Array) -> tuple[ActorOutputs, Array]:
        """Return the actor's outputs for `states`, and Q_U with shape (batch, options, actions)."""
        actor = split_actor_outputs(self.actor_network(agent.actor.parameters, states), self.option_count, masks)
        return actor, self.critic_network(agent.critic.parameters, states).reshape(actor.log_policies.shape)

    def compute_values(self, agent: NeuralOptionCriticState, states: Array, masks: Array) -> Array:
        """Return each action's Q_U under the best option, then each option's Q_Ω unless there is only one."""
        actor, action_values = self.predict(agent, states, masks)
        option_values = actor.compute_option_values(action_values)
        best_values = apply_action_mask(action_values[jnp.arange(len(states)), option_values.argmax(axis=1)], masks)
        return jnp.concatenate([best_values, option_values], axis=1) if self.option_count > 1 else best_values

    def select_greedy_action(self, agent: NeuralOptionCriticState, state: Array, mask: Array) -> tuple[Array, Array]:
        """Return the most probable action of the option with the highest value in `state`, and that option."""
        actor, action_values = self.predict(agent, state[None], mask[None])
        option = actor.compute_option_values(action_values)[0].argmax()
        return actor.log_policies[0, option].argmax(), option if self.option_count > 1 else jnp.array(NO_OPTION)

    def act(self, agent: NeuralOptionCriticState, state: Array, mask: Array) -> tuple[NeuralOptionCriticState, Array]:
        """Return an action from the running option's policy. First, with probability β(`state`), choose a new one."""
        execution, (actor, action_values) = agent.execution, self.predict(agent, state[None], mask[None])
        random_stream, new_option = sample_epsilon_greedy(
            agent.random_stream,
            agent.hyperparameters.option_epsilon,
            actor.compute_option_values(action_values)[0].argmax(),
            self.option_count,
        )
        random_stream, random_bits = draw_bits(random_stream, 1 + self.dimensions.action_count)
        samples = convert_bits_to_uniform(random_bits)

        previous_option = jnp.where((state == execution.next_state).all(), execution.option, NO_OPTION)
        termination = jax.nn.sigmoid(actor.termination_logits[0, previous_option])
        starts_option = (previous_option == NO_OPTION) | (samples[0] < termination)
        option = jnp.where(starts_option, new_option, previous_option)
        gumbel_noise = -jnp.log(-jnp.log(samples[1:].clip(1e-20, 1 - 1e-7)))
        execution = execution._replace(
            option=option,
            previous_option=previous_option,
            is_pending=jnp.array(True),
            step_count=execution.step_count + 1,
            start_count=execution.start_count + starts_option,
        )
        action = (actor.log_policies[0, option] + gumbel_noise).argmax()
        return agent._replace(random_stream=random_stream, execution=execution), action

    def learn(self, agent: NeuralOptionCriticState, step: TransitionBatch) -> NeuralOptionCriticState:
        """Add `step`, a batch of size 1, to the replay, and update both networks.

        Both gradients are off-policy, so steps that no call of `act` preceded are assigned to the options in turn.
        """
        execution, step_index = agent.execution, agent.replay.added_count
        option = jnp.where(execution.is_pending, execution.option, step_index % self.option_count)
        previous_option = jnp.where(execution.is_pending, execution.previous_option, option)
        choice = self.encode_choices(previous_option, option, step.choice)
        reward_change = (jnp.abs(step.reward[0]) - agent.mean_absolute_reward) / (step_index + 1)
        can_continue = execution.is_pending & (step.discount[0] > 0)
        agent = agent._replace(
            replay=agent.replay.add(step._replace(choice=choice)),
            mean_absolute_reward=agent.mean_absolute_reward + reward_change,
            execution=execution._replace(
                next_state=jnp.where(can_continue, step.next_state[0], jnp.nan), is_pending=jnp.array(False)
            ),
        )
        return self.update_networks(agent)

    def encode_choices(self, previous_options: Array, options: Array, actions: Array) -> Array:
        """Return the values of a replay buffer's column `choice`."""
        return ((previous_options + 1) * self.option_count + options) * self.dimensions.action_count + actions

    def update_networks(self, agent: NeuralOptionCriticState) -> NeuralOptionCriticState:
        """Make `updates` updates of the critic, for all options, and one of the actor, once the warm-up has ended."""
        params, row_count = agent.hyperparameters, self.updates * self.batch_size
        random_stream, random_bits = draw_bits(agent.random_stream, row_count)
        batch = unpack_transitions(agent.replay.sample(random_bits), self.dimensions.state_size)
        option_pairs, actions = jnp.divmod(batch.choice, self.dimensions.action_count)
        previous_options, options = option_pairs // self.option_count - 1, option_pairs % self.option_count
        batch, is_enabled = batch._replace(choice=actions), agent.replay.added_count > params.warmup
        cost = params.deliberation_cost + params.relative_deliberation_cost * agent.mean_absolute_reward
        cost, is_masked = params.reward_scale * cost, self.dimensions.has_fixed_trip_counts

        shape, enabled_rows = (row_count, self.option_count, -1), jnp.full(row_count, is_enabled)
        bootstrapped_rows = enabled_rows & (batch.discount > 0)
        next_outputs = self.actor_network(agent.actor.parameters, batch.next_state, active_rows=bootstrapped_rows)
        next_values = self.critic_network(agent.critic.parameters, batch.next_state, TARGET, bootstrapped_rows)
        arrival_values = compute_arrival_values(
            split_actor_outputs(next_outputs, self.option_count, batch.next_mask), next_values.reshape(shape), cost
        )
        targets = params.reward_scale * batch.reward[:, None] + batch.discount[:, None] * arrival_values
        critic_batches = UpdateBatches(batch, self.batch_size, self.updates * is_enabled, is_masked)
        critic = minimize_td_errors(self.critic_network, agent.critic, critic_batches, targets, params.critic_rates)

        def compute_loss(outputs: Array) -> Array:
            actor = split_actor_outputs(outputs, self.option_count, batch.mask)
            return compute_actor_loss(actor, action_values, options, previous_options, cost, params.regularization)

        action_values = self.critic_network(critic.parameters, batch.state, active_rows=enabled_rows).reshape(shape)
        actor_batches = UpdateBatches(batch, row_count, 1 * is_enabled, is_masked)
        actor = apply_gradient_steps(
            self.actor_network, agent.actor, actor_batches, compute_loss, (), params.actor_rates
        )
        return agent._replace(random_stream=random_stream, critic=critic, actor=actor)
