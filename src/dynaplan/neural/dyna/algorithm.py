"""Algorithm 14 of the thesis. DDQN, Dyna, Dyno and Dyna+options differ only in which models they plan with."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from dynaplan.neural.dyna.state import NeuralDynaState
from dynaplan.neural.dyna.updates import update_action_values, update_option_values
from dynaplan.neural.models.option_models import (
    OptionNetworkPrediction,
    OptionNetworks,
    update_end_states,
    widen_reward_bounds,
)
from dynaplan.neural.models.primitive_model import PrimitiveModelNetworks
from dynaplan.neural.networks.features import NetworkDimensions
from dynaplan.neural.networks.heads import gather_values, select_greedy_actions
from dynaplan.neural.networks.masks import apply_action_mask
from dynaplan.neural.networks.network import TARGET, Network
from dynaplan.neural.networks.random_streams import draw_bits, sample_epsilon_greedy
from dynaplan.neural.networks.replay import ReplayBuffer, TransitionBatch, unpack_transitions
from dynaplan.neural.networks.td_updates import UpdateBatches

MODEL_QUERY_INTERVAL = 16
"""The models predict a block of this many steps at once, which costs about as much as one step."""


@dataclass(frozen=True)
class NeuralDynaAlgorithm:
    """A `NeuralAlgorithm` over `NeuralDynaState`. The fields are the settings that determine array shapes."""

    dimensions: NetworkDimensions
    layers: tuple[int, ...]
    batch_size: int
    updates: int
    model_updates: int = 0
    option_updates: int = 0
    option_count: int = 0
    option_networks: OptionNetworks | None = None
    model_networks: PrimitiveModelNetworks | None = None
    """Also None if the agent replays the simulator's outcomes as its primitive model."""
    online_option_batch_size: int = 0
    """With `online_model_batch_size`, the batch sizes of models that learn online, and otherwise 0."""
    online_model_batch_size: int = 0

    @property
    def action_value_network(self) -> Network:
        return self.dimensions.make_network(self.dimensions.state_size, self.layers, self.dimensions.action_count)

    @property
    def option_value_network(self) -> Network:
        return self.dimensions.make_network(self.dimensions.state_size, self.layers, self.option_count)

    def should_pause(self, agent: NeuralDynaState, episode_over: Array) -> bool:
        return False

    def act(self, agent: NeuralDynaState, state: Array, mask: Array) -> tuple[NeuralDynaState, Array]:
        """The first half of Algorithm 14: a random action with probability ε, and otherwise the greedy one."""
        greedy_action, _ = self.select_greedy_action(agent, state, mask)
        random_stream, action = sample_epsilon_greedy(
            agent.random_stream, agent.hyperparameters.epsilon, greedy_action, self.dimensions.action_count, mask
        )
        return agent._replace(random_stream=random_stream), action

    def learn(self, agent: NeuralDynaState, step: TransitionBatch) -> NeuralDynaState:
        """The second half of Algorithm 14. `step` is a batch of size 1."""
        agent = self._add_to_replays(agent._replace(steps=agent.steps + 1), step)
        agent = self._update_models(agent, step)
        return self._update_values(agent)

    def select_greedy_action(self, agent: NeuralDynaState, state: Array, mask: Array) -> tuple[Array, Array]:
        """Return the action of the greedy choice in `state`, and the index of its option or −1."""
        values = self.compute_values(agent, state[None], mask[None])[0]
        choice = values.argmax()
        if agent.options is None or self.option_networks is None:
            return choice, jnp.array(-1)
        is_option = choice >= self.dimensions.action_count
        option = jnp.maximum(choice - self.dimensions.action_count, 0)
        prediction = self.option_networks.predict_outcomes(
            agent.options, option, state[None], mask[None], is_option[None]
        )
        return jnp.where(is_option, prediction.action[0], choice), jnp.where(is_option, option, -1)

    def compute_values(
        self, agent: NeuralDynaState, states: Array, masks: Array, active_rows: Array | None = None
    ) -> Array:
        """Return the online values of `states`, shape (batch, actions + options). Unavailable choices have −inf.

        The networks skip the rows where `active_rows` is false.
        """
        action_values = self.action_value_network(agent.action_values.parameters, states, active_rows=active_rows)
        action_values = apply_action_mask(action_values, masks)
        if agent.options is None or agent.option_values is None:
            return action_values
        can_start = agent.options.can_start(states)
        has_options = can_start.any(axis=1)
        active_rows = has_options if active_rows is None else active_rows & has_options
        option_values = self.option_value_network(agent.option_values.parameters, states, active_rows=active_rows)
        return jnp.concatenate([action_values, apply_action_mask(option_values, can_start)], axis=1)

    def compute_double_q_values(self, agent: NeuralDynaState, states: Array, masks: Array, active_rows: Array) -> Array:
        """Return the double Q-learning estimate of max q(s′, u′) for each of `states` (van Hasselt et al., 2016).

        The online networks select an action or an option. Only the target network of that kind evaluates the row.
        """
        choices = select_greedy_actions(self.compute_values(agent, states, masks, active_rows))
        is_action = choices < self.dimensions.action_count
        values = self.action_value_network(agent.action_values.parameters, states, TARGET, active_rows & is_action)
        if agent.option_values is not None:
            option_values = self.option_value_network(
                agent.option_values.parameters, states, TARGET, active_rows & ~is_action
            )
            values = jnp.concatenate([values, option_values], axis=1)
        return gather_values(values, choices)

    def _add_to_replays(self, agent: NeuralDynaState, step: TransitionBatch) -> NeuralDynaState:
        """Algorithm 15. Every `MODEL_QUERY_INTERVAL` steps, add the models' outcomes for all of those steps."""
        real_replay = agent.real_replay.add(step)
        block = unpack_transitions(
            real_replay.get_recent_rows(jnp.arange(MODEL_QUERY_INTERVAL)[::-1]), self.dimensions.state_size
        )
        is_due = agent.steps % MODEL_QUERY_INTERVAL == 0
        return agent._replace(
            real_replay=real_replay,
            model_replay=self._add_model_outcomes(agent, block, is_due),
            option_replay=self._add_option_outcomes(agent, block, is_due),
        )

    def _add_model_outcomes(self, agent: NeuralDynaState, block: TransitionBatch, is_due: Array) -> ReplayBuffer | None:
        networks, model = self.model_networks, agent.model
        if agent.model_replay is None:
            return None
        if networks is None or model is None:  # the simulator's outcomes are the real ones
            return agent.model_replay.add(block, is_due)
        outcomes = jax.lax.cond(is_due, lambda: networks.predict_outcomes(model, block), lambda: block)
        return agent.model_replay.add(outcomes, is_due)

    def _add_option_outcomes(
        self, agent: NeuralDynaState, block: TransitionBatch, is_due: Array
    ) -> ReplayBuffer | None:
        networks, options = self.option_networks, agent.options
        if networks is None or options is None or agent.option_replay is None:
            return None
        can_start = options.can_start(block.state).T

        def add_outcomes(
            replay: ReplayBuffer, option: Array, prediction: OptionNetworkPrediction, is_added: Array
        ) -> ReplayBuffer:
            """`prediction` and `is_added` have shape (block,) for one `option`, or (options, block) for a vector."""
            repeated = jax.tree.map(lambda column: jnp.concatenate([column] * option.size), block)
            outcomes = repeated._replace(
                choice=option.repeat(MODEL_QUERY_INTERVAL),
                reward=prediction.reward.ravel(),
                discount=prediction.discount.ravel(),
            )
            return replay.add(outcomes, is_added.ravel())

        def add_single_option(option: Array, replay: ReplayBuffer) -> ReplayBuffer:
            prediction = networks.predict_outcomes(options, option, block.state, block.mask, can_start[option])
            return add_outcomes(replay, option, prediction, can_start[option])

        if self.dimensions.has_fixed_trip_counts:
            prediction = networks.predict_all_outcomes(options, block.state, block.mask)
            return add_outcomes(agent.option_replay, jnp.arange(self.option_count), prediction, can_start & is_due)
        replay: ReplayBuffer = jax.lax.fori_loop(0, is_due * self.option_count, add_single_option, agent.option_replay)
        return replay

    def _update_models(self, agent: NeuralDynaState, step: TransitionBatch) -> NeuralDynaState:
        """Algorithm 19, for models that learn online: update the primitive model and one option on one batch each."""
        if agent.model_training_replay is None:
            return agent
        replay, hyperparameters = agent.model_training_replay.add(step), agent.hyperparameters
        random_stream, random_bits = draw_bits(
            agent.random_stream, self.online_option_batch_size + self.online_model_batch_size
        )
        option_bits, model_bits = jnp.split(random_bits, [self.online_option_batch_size])
        agent = agent._replace(random_stream=random_stream, model_training_replay=replay)
        if agent.options is not None and self.option_networks is not None:
            options = widen_reward_bounds(update_end_states(agent.options, step), step)
            option = agent.steps % self.option_count
            batch = unpack_transitions(replay.all_steps.sample(option_bits), self.dimensions.state_size)
            train_state = self.option_networks.update(
                options, option, options.get_train_state(option), batch, hyperparameters.option_rates
            )
            agent = agent._replace(options=options.replace_train_state(option, train_state))
        if agent.model is not None and self.model_networks is not None:
            model = self.model_networks.update(agent.model, replay, model_bits, hyperparameters.model_rates)
            agent = agent._replace(model=model)
        return agent

    def _update_values(self, agent: NeuralDynaState) -> NeuralDynaState:
        """Run Algorithms 16, 17 and 18, each once its replay buffer holds more than `warmup` rows.

        All bootstrap values are computed in one pass through the networks, before the first update.
        """
        hyperparameters, state_size = agent.hyperparameters, self.dimensions.state_size
        real_row_count, model_row_count = self.updates * self.batch_size, self.model_updates * self.batch_size
        random_stream, random_bits = draw_bits(
            agent.random_stream, real_row_count + model_row_count + self.option_updates * self.batch_size
        )
        real_bits, model_bits, option_bits = jnp.split(random_bits, [real_row_count, real_row_count + model_row_count])

        # Algorithms 16 and 17 are the same update, so the model's batches are appended to the real ones.
        rows = agent.real_replay.sample(real_bits)
        iteration_count = self.updates * (agent.real_replay.added_count > hyperparameters.warmup)
        if agent.model_replay is not None:
            rows = jnp.concatenate([rows, agent.model_replay.sample(model_bits)])
            iteration_count += self.model_updates * (agent.model_replay.added_count > hyperparameters.warmup)
        batches = UpdateBatches(
            unpack_transitions(rows, state_size),
            self.batch_size,
            iteration_count,
            self.dimensions.has_fixed_trip_counts,
        )
        next_values, end_values = self._compute_bootstrap_values(agent, batches)
        action_values = update_action_values(
            self.action_value_network, agent.action_values, batches, next_values, hyperparameters
        )
        agent = agent._replace(random_stream=random_stream, action_values=action_values)
        if agent.option_replay is None or agent.option_values is None:
            return agent

        rows = agent.option_replay.sample(option_bits)
        iteration_count = self.option_updates * (agent.option_replay.added_count > hyperparameters.warmup)
        batches = UpdateBatches(
            unpack_transitions(rows, state_size),
            self.batch_size,
            iteration_count,
            self.dimensions.has_fixed_trip_counts,
        )
        option_values = update_option_values(
            self.option_value_network, agent.option_values, batches, end_values, hyperparameters
        )
        return agent._replace(option_values=option_values)

    def _compute_bootstrap_values(self, agent: NeuralDynaState, batches: UpdateBatches) -> tuple[Array, Array]:
        """Return the values of the next states of the enabled `batches`, and of the options' end states."""
        transitions, enabled_row_count = batches.transitions, batches.iteration_count * batches.batch_size
        states, masks, row_count = transitions.next_state, transitions.next_mask, len(transitions.reward)
        active_rows = (jnp.arange(row_count) < enabled_row_count) & (transitions.discount > 0)
        if agent.options is not None:
            states = jnp.concatenate([states, agent.options.end_states])
            masks = jnp.concatenate([masks, agent.options.compute_end_masks(self.dimensions.mask_size)])
            active_rows = jnp.concatenate([active_rows, jnp.ones(self.option_count, bool)])
        values = self.compute_double_q_values(agent, states, masks, active_rows)
        return values[:row_count], values[row_count:]
