"""Pretraining of the goal-space agent's option network on random transitions.

The action values are not pretrained: from random transitions alone they would overestimate untried actions.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dynaplan.core.arrays import Array as HostArray
from dynaplan.core.arrays import Arrays
from dynaplan.core.saving import stored_as
from dynaplan.neural.goal_space.balanced_sample import BalancedSample, draw_balanced_sample
from dynaplan.neural.goal_space.initialization import initialize_components
from dynaplan.neural.goal_space.option_network import GoalConditionedNetwork, OptionConfig
from dynaplan.neural.goal_space.plan_following import CANDIDATE_COUNT
from dynaplan.neural.models.goal_conditioning import count_pretraining_updates
from dynaplan.neural.models.option_trials import TrialOptionSet, compute_host_distances, run_option_trials
from dynaplan.neural.models.pretraining.base import Pretraining
from dynaplan.neural.models.pretraining.dataset import select_subgoals
from dynaplan.neural.models.pretraining.segments import TrainingSegment
from dynaplan.neural.networks.masks import apply_action_mask
from dynaplan.neural.networks.network import TrainState, UpdateRates
from dynaplan.neural.networks.random_streams import convert_bits_to_indices
from dynaplan.neural.networks.replay import ReplayBuffer, unpack_transitions

BALANCED_SAMPLE_STREAM_ID = 8


@stored_as(given_positions="given_places")
class PretrainedGoalSpace(NamedTuple):
    options: TrainState
    given_positions: Array
    """Shape (count, position_size): the subgoals of `options.source`, which are included among the landmarks."""


class GoalSpacePretraining(Pretraining[PretrainedGoalSpace]):
    stream_name = "GoalSpacePretraining"

    def _initialize_models(self) -> None:
        positions = jnp.zeros((0, self.dimensions.position_size))
        if self.run.options.source not in ("none", "landmarks"):
            positions = select_subgoals(self.world, self.run.options, self.dataset, self.seed)
        self.components = initialize_components(
            self.world, self.run, self.seed, self.dataset, np.asarray(positions), dimensions=self.dimensions
        )
        self.models = PretrainedGoalSpace(self.components.state.options, positions)
        self.balanced_sample = self._draw_balanced_sample()
        self.total_update_count = count_pretraining_updates(
            self.world, self.settings, len(self.dataset.rows), self.components.planner.graph_builder.landmark_count
        )

    def _draw_balanced_sample(self) -> BalancedSample | None:
        """Return None if the transitions are already spread evenly."""
        _, _, planner, batch = self.components
        graph_builder, landmarks = planner.graph_builder, planner.state.landmarks
        if not graph_builder.is_density_uneven or not len(batch.choice):
            return None
        generator = np.random.default_rng([self.seed, BALANCED_SAMPLE_STREAM_ID])
        transitions = graph_builder.to_point_transitions(batch, planner.state.reward_baseline)
        sample = draw_balanced_sample(landmarks, transitions, planner.uses_landmarks, generator)
        return jax.tree.map(jnp.array, sample._replace(jump_subgoals=graph_builder.to_positions(sample.jump_subgoals)))  # type: ignore[no-any-return]

    def make_segment(self, learner_index: int) -> TrainingSegment:
        settings, state = self.settings, self.components.state
        polyak = float(np.asarray(state.hyperparameters.option_rates.polyak))
        update_count, schedule = self._schedule_updates(
            self.update_count, self.total_update_count, settings.goal_space_step_size, True, polyak
        )
        rule = _GoalSpaceUpdateRule(self.components.algorithm.option_network, settings.goal_space_batch)
        inputs = state.hyperparameters.options, state.replay, self.balanced_sample
        return TrainingSegment(rule, update_count, self.models.options, inputs, schedule)

    def _set_learner(self, learner_index: int, train_state: TrainState) -> None:
        self.models = self.models._replace(options=train_state)

    def _evaluate_models(self) -> Arrays:
        """Run option trials along the lowest-cost edges of each cell, which are those that the planner relies on."""
        algorithm, state, planner, _ = self.components
        if not planner.uses_landmarks:
            return {}
        graph_builder, planner_state = planner.graph_builder, planner.state
        config, weights = state.hyperparameters.options, self.models.options.parameters
        edges = graph_builder.build_landmark_edges(
            planner_state.landmarks, config, weights, planner_state.compute_cost_parameters()
        )
        positions, normalizer = (
            graph_builder.to_positions(planner_state.landmarks.points),
            jax.device_get(config.normalizer),
        )

        def list_available_options(state: HostArray) -> HostArray:
            distances = compute_host_distances(state, positions, normalizer)
            cell = distances.argmin()
            is_outside = distances[edges.target[cell]] >= planner_state.radius
            costs = np.where(is_outside & (edges.risk[cell] < 1), edges.cost[cell], np.inf)
            cheapest = np.argsort(costs)[:CANDIDATE_COUNT]
            return np.asarray(edges.target[cell, cheapest[np.isfinite(costs[cheapest])]])

        def predict_step(state: HostArray, mask: HostArray, option: int) -> tuple[int, float]:
            action, discount = np.asarray(
                _predict_action_and_discount(algorithm.option_network, config, weights, state, mask, positions[option])
            )
            return int(action), float(discount)

        option_set = TrialOptionSet(
            positions,
            normalizer,
            np.full(len(positions), planner_state.radius),
            float(config.reach),
            list_available_options,
            predict_step,
        )
        # A dataset took no steps here, so its trials get the minimum budget.
        return run_option_trials(self.world, option_set, 0 if self.run.dataset else self.settings.steps, self.seed)


@functools.partial(jax.jit, static_argnums=0)
def _predict_action_and_discount(
    option_network: GoalConditionedNetwork,
    config: OptionConfig,
    weights: Array,
    state: Array,
    mask: Array,
    position: Array,
) -> Array:
    predictions = option_network.predict_options(config, weights, state[None], position[None])
    action = apply_action_mask(-predictions.steps[0], mask).argmax()
    return jnp.stack([action, predictions.discount[0, action]])


class _GoalSpaceUpdateRule(NamedTuple):
    option_network: GoalConditionedNetwork
    batch_size: int

    @property
    def bit_count(self) -> int:
        return self.batch_size * (1 + self.option_network.draws_per_transition)

    def update(
        self,
        train_state: TrainState,
        inputs: tuple[OptionConfig, ReplayBuffer, BalancedSample | None],
        random_bits: Array,
        rates: UpdateRates,
    ) -> TrainState:
        (config, replay, sample), bits = inputs, random_bits.reshape(self.batch_size, -1)
        if sample is None:
            ages = convert_bits_to_indices(bits[:, 0], replay.size)
            subgoals = self.option_network.sample_subgoals(config, replay, ages, bits[:, 1:])
        else:
            indices = convert_bits_to_indices(bits[:, 0], len(sample.ages))
            ages, jump_subgoals = sample.ages[indices], sample.jump_subgoals[indices]
            subgoals = self.option_network.sample_subgoals(config, replay, ages, bits[:, 1:], jnp.roll(ages, 1))
            subgoals = jnp.where(jnp.isnan(jump_subgoals), subgoals, jump_subgoals)
            config = config.remove_reach(sample.stays_near_jump[indices])
        batch = unpack_transitions(replay.get_recent_rows(ages), self.option_network.dimensions.state_size)
        return self.option_network.update(config, train_state, batch, subgoals, rates)
