"""The compiled part of goal-space planning: action selection, and updates of the options and the action values.

The host-side part, in `planning/`, runs whenever `should_pause` is true. It reads `pending_rows` and `tracker`, and
writes `plan` and `flags`.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from dynaplan.core.saving import stored_as
from dynaplan.neural.goal_space.action_values import ActionValueConfig, ActionValueNetwork
from dynaplan.neural.goal_space.host_arrays import HostOrDeviceArray
from dynaplan.neural.goal_space.option_network import GoalConditionedNetwork, OptionConfig, compute_paired_distances
from dynaplan.neural.goal_space.plan_following import CandidateEvaluation, SubgoalPlan, evaluate_candidates
from dynaplan.neural.networks.features import NetworkDimensions
from dynaplan.neural.networks.masks import apply_action_mask
from dynaplan.neural.networks.network import TrainState, UpdateRates
from dynaplan.neural.networks.random_streams import (
    RandomStream,
    convert_bits_to_indices,
    draw_bits,
    sample_epsilon_greedy,
)
from dynaplan.neural.networks.replay import ReplayBuffer, TransitionBatch, pack_transitions, unpack_transitions

MAX_PLANNER_INTERVAL = 256
STALL_STEP_LIMIT = 20
"""An option has failed after this many steps without a new minimum of the total cost."""
MIN_COST_DECREASE = 0.25
GREEDY_STALL_STEP_LIMIT = 5
"""An option's actions are exempt from ε-greedy exploration until it has stalled for this many steps."""
RECENT_FRACTION, RECENT_STEPS = 0.75, 10_000
"""This fraction of an option batch is from the last RECENT_STEPS transitions, so that errors are soon corrected."""
TRAINED_CANDIDATE_COUNT = 8
"""A recent transition that the plan selected trains the option to one of this many best candidates of its cell. Errors
in those options are the ones that cost steps."""
ACTIVE_UPDATE_PERIOD, IDLE_UPDATE_PERIOD = 3, 32
"""The steps between updates of the option network, while the plan is followed and while it is not."""
RANDOM_WALK_RESAMPLE_PROBABILITY = 0.1
"""The probability of a new action at each step of a random walk. Repeating an action covers more distance."""
VALUE_BATCH_SIZE = 64
NO_NODE = NO_CELL = -1


class GoalSpaceHyperparameters(NamedTuple):
    options: OptionConfig
    action_values: ActionValueConfig
    option_rates: UpdateRates
    value_rates: UpdateRates
    epsilon: HostOrDeviceArray


@stored_as(
    max_steps="steps",
    is_plan_preferred="plan_leads",
    is_exploring="explores",
    is_random_walk="wanders",
    is_goal_announced="goal_is_announced",
)
class ControlFlags(NamedTuple):
    """The planner's instructions for the following compiled steps. Each field is a scalar."""

    max_steps: HostOrDeviceArray
    """The maximum number of steps before the planner runs again."""
    is_plan_preferred: HostOrDeviceArray
    """Whether the plan is the preferred controller, which `select_greedy_action` uses."""
    follows_plan: HostOrDeviceArray
    """Whether the plan selects the actions now: as the preferred controller, in a trial, or to explore."""
    is_exploring: HostOrDeviceArray
    """Whether the routes end at rarely visited landmarks instead of goals."""
    is_random_walk: HostOrDeviceArray
    is_goal_announced: HostOrDeviceArray


class ActionSelection(NamedTuple):
    action: Array
    cell: Array
    node: Array
    """The node that `action` leads towards, or NO_NODE if the plan did not select it."""
    cost: Array


@stored_as(min_cost="lowest_cost", stalled_steps="steps_since_lowest", is_planner_due="is_due")
class StallTracker(NamedTuple):
    """Progress along the plan since the planner last ran. Each field is a scalar."""

    steps: HostOrDeviceArray
    min_cost: HostOrDeviceArray
    stalled_steps: HostOrDeviceArray
    has_arrived: HostOrDeviceArray
    is_planner_due: HostOrDeviceArray
    """Whether the planner must run before the next step."""


@stored_as(
    hyperparameters="rules",
    random_stream="random",
    replay="experience",
    flags="orders",
    selection="choice",
    tracker="progress",
    pending_rows="recent",
)
class NeuralGoalSpaceState(NamedTuple):
    hyperparameters: GoalSpaceHyperparameters
    random_stream: RandomStream
    steps: Array
    options: TrainState
    action_values: TrainState
    replay: ReplayBuffer
    cells: Array
    """int32 (RECENT_STEPS,): a ring buffer of each transition's cell, or NO_CELL if the plan did not select it."""
    plan: SubgoalPlan
    flags: ControlFlags
    selection: ActionSelection
    tracker: StallTracker
    pending_rows: Array
    """One row per step since the planner last ran: the packed transition, then the selection's cell and node."""


@dataclass(frozen=True)
class GoalSpaceAlgorithm:
    """`act` and `learn` over a `NeuralGoalSpaceState`. The fields are static, and determine the array shapes."""

    option_network: GoalConditionedNetwork
    value_network: ActionValueNetwork
    batch_size: int

    @property
    def dimensions(self) -> NetworkDimensions:
        return self.option_network.dimensions

    def evaluate_plan(self, agent: NeuralGoalSpaceState, state: Array, mask: Array) -> CandidateEvaluation:
        config, weights = agent.hyperparameters.options, agent.options.parameters
        return evaluate_candidates(self.option_network, config, weights, agent.plan, state, mask)

    def compute_values(self, agent: NeuralGoalSpaceState, states: Array, masks: Array) -> Array:
        """Return the values of the actions, then of the option to each node, for `states` of shape (1, state_size)."""
        evaluation = self.evaluate_plan(agent, states[0], masks[0])
        learned_values = self.value_network.predict_values(
            agent.hyperparameters.action_values, agent.action_values.parameters, states
        )[0]
        # The learned action values do not depend on an announced goal.
        action_values = jnp.where(
            agent.flags.is_goal_announced, evaluation.values[evaluation.select_action()[1]], learned_values
        )
        option_values = (
            jnp.full(len(agent.plan.positions), -jnp.inf).at[evaluation.nodes].max(evaluation.values.max(axis=1))
        )
        return jnp.concatenate([apply_action_mask(action_values, masks[0]), option_values])[None]

    def select_greedy_action(self, agent: NeuralGoalSpaceState, state: Array, mask: Array) -> tuple[Array, Array]:
        selection = self._select_action(agent, state, mask, agent.flags.is_plan_preferred)
        return selection.action, selection.node

    def act(self, agent: NeuralGoalSpaceState, state: Array, mask: Array) -> tuple[NeuralGoalSpaceState, Array]:
        selection = self._select_action(agent, state, mask, agent.flags.follows_plan)
        is_random_walk = agent.flags.is_random_walk
        can_repeat = mask[agent.selection.action] if self.dimensions.mask_size else True
        greedy_action = jnp.where(is_random_walk & can_repeat, agent.selection.action, selection.action)
        epsilon = jnp.where(
            is_random_walk,
            jnp.where(agent.tracker.steps, RANDOM_WALK_RESAMPLE_PROBABILITY, 1),
            agent.hyperparameters.epsilon,
        )
        is_progressing = (selection.node != NO_NODE) & (agent.tracker.stalled_steps < GREEDY_STALL_STEP_LIMIT)
        epsilon = jnp.where(is_progressing, 0, epsilon)
        random_stream, action = sample_epsilon_greedy(
            agent.random_stream, epsilon, greedy_action, self.dimensions.action_count, mask
        )
        return agent._replace(random_stream=random_stream, selection=selection._replace(action=action)), action

    def learn(self, agent: NeuralGoalSpaceState, step: TransitionBatch) -> NeuralGoalSpaceState:
        """Store `step`, a batch of one transition, and update the networks that are due."""
        row = jnp.append(pack_transitions(step)[0], jnp.stack([agent.selection.cell, agent.selection.node]))
        # Termination at an announced goal is specific to the current task, so it is not stored for replay.
        is_success = (step.discount == 0) & (step.reward > agent.hyperparameters.options.continuation_value)
        should_store = ~(agent.flags.is_goal_announced & is_success)
        cell = jnp.where(agent.selection.node == NO_NODE, NO_CELL, agent.selection.cell)
        agent = agent._replace(
            steps=agent.steps + 1,
            cells=agent.cells.at[agent.replay.added_count % RECENT_STEPS].set(cell),
            replay=agent.replay.add(step, should_store),
            pending_rows=agent.pending_rows.at[agent.tracker.steps].set(row),
            tracker=_advance_tracker(agent),
        )
        update_period = jnp.where(agent.flags.follows_plan, ACTIVE_UPDATE_PERIOD, IDLE_UPDATE_PERIOD)
        first_draw = agent.random_stream.counter

        def draw_random_bits(draw_offset: Array, count: int) -> Array:
            return draw_bits(agent.random_stream.seek_draw(first_draw + draw_offset), count)[1]

        def update_options(index: Array, train_state: TrainState) -> TrainState:
            option_bits = draw_random_bits(index + 1, self.batch_size * (1 + self.option_network.draws_per_transition))
            return self._update_options(agent, train_state, option_bits.reshape(self.batch_size, -1))

        def update_action_values(index: Array, train_state: TrainState) -> TrainState:
            batch = unpack_transitions(
                agent.replay.sample(draw_random_bits(index, VALUE_BATCH_SIZE)), self.dimensions.state_size
            )
            return self.value_network.update(
                agent.hyperparameters.action_values, train_state, batch, agent.hyperparameters.value_rates
            )

        # A loop of zero or one iterations updates in place, whereas XLA would copy the weights for a conditional.
        # The draws depend on the loop index, or XLA would hoist batch preparation out and run it at every step.
        option_update_count = (agent.steps % update_period == 0).astype(jnp.int32)
        value_update_count = 1 - agent.flags.is_goal_announced.astype(jnp.int32)
        return agent._replace(
            random_stream=agent.random_stream.seek_draw(first_draw + 2),
            options=jax.lax.fori_loop(0, option_update_count, update_options, agent.options),
            action_values=jax.lax.fori_loop(0, value_update_count, update_action_values, agent.action_values),
        )

    def should_pause(self, agent: NeuralGoalSpaceState, episode_over: Array) -> Array:
        return jnp.logical_or(agent.tracker.is_planner_due, episode_over)

    def _update_options(self, agent: NeuralGoalSpaceState, train_state: TrainState, random_bits: Array) -> TrainState:
        hyperparameters, ages = agent.hyperparameters, _sample_ages(agent, random_bits[:, 0])
        batch = unpack_transitions(agent.replay.get_recent_rows(ages), self.dimensions.state_size)
        subgoals = self.option_network.sample_subgoals(hyperparameters.options, agent.replay, ages, random_bits[:, 1:])
        plan_subgoals = sample_plan_subgoals(agent, ages, random_bits[:, 1], subgoals)
        # A candidate is beyond `reach` only if its option seeks a jump.
        is_candidate = (plan_subgoals != subgoals).any(axis=1)
        distances = compute_paired_distances(hyperparameters.options.normalizer, batch.state, plan_subgoals)
        config = hyperparameters.options.remove_reach(is_candidate & (distances > hyperparameters.options.reach))
        return self.option_network.update(config, train_state, batch, plan_subgoals, hyperparameters.option_rates)

    def _select_action(
        self, agent: NeuralGoalSpaceState, state: Array, mask: Array, follows_plan: Array
    ) -> ActionSelection:
        def select_from_plan() -> ActionSelection:
            evaluation = self.evaluate_plan(agent, state, mask)
            action, candidate = evaluation.select_action(agent.tracker.stalled_steps)
            return ActionSelection(action, evaluation.cell, evaluation.nodes[candidate], evaluation.costs.min())

        def select_from_values() -> Array:
            config, weights = agent.hyperparameters.action_values, agent.action_values.parameters
            return apply_action_mask(self.value_network.predict_values(config, weights, state[None])[0], mask).argmax()

        no_route = ActionSelection(jnp.int32(0), jnp.int32(0), jnp.int32(NO_NODE), jnp.float32(jnp.inf))
        planned: ActionSelection = jax.lax.cond(follows_plan, select_from_plan, lambda: no_route)
        has_route = jnp.isfinite(planned.cost)
        return planned._replace(
            action=jax.lax.cond(has_route, lambda: planned.action, select_from_values),
            node=jnp.where(has_route & ~agent.flags.is_random_walk, planned.node, NO_NODE),
        )


def _advance_tracker(agent: NeuralGoalSpaceState) -> StallTracker:
    """Return `agent.tracker` advanced by one step with `agent.selection`."""
    tracker, selection, flags = agent.tracker, agent.selection, agent.flags
    has_improved = selection.cost < tracker.min_cost - MIN_COST_DECREASE
    is_stalled = (selection.node != NO_NODE) & ~has_improved
    steps = tracker.steps + 1
    min_cost = jnp.where(has_improved, selection.cost, tracker.min_cost)
    stalled_steps = jnp.where(is_stalled, tracker.stalled_steps + 1, 0)
    has_arrived = flags.is_exploring & ~flags.is_random_walk & agent.plan.is_root[selection.cell]
    has_failed = (stalled_steps >= STALL_STEP_LIMIT) & (agent.plan.landmark_count > 0)
    is_due = (steps >= flags.max_steps) | has_failed | has_arrived
    return StallTracker(steps, min_cost, stalled_steps, has_arrived, is_due)


def make_cell_buffer() -> Array:
    return jnp.full(RECENT_STEPS, NO_CELL, jnp.int32)


def _sample_ages(agent: NeuralGoalSpaceState, random_bits: Array) -> Array:
    """Sample one replay age per element of `random_bits`. The first RECENT_FRACTION of them are below RECENT_STEPS."""
    is_recent = jnp.arange(len(random_bits)) < RECENT_FRACTION * len(random_bits)
    size = agent.replay.size
    return convert_bits_to_indices(random_bits, jnp.where(is_recent, jnp.minimum(size, RECENT_STEPS), size))


def sample_plan_subgoals(
    agent: NeuralGoalSpaceState, ages: Array, random_bits: Array, default_subgoals: Array
) -> Array:
    """Return a top candidate's position for each recent transition that the plan selected, else `default_subgoals`."""
    plan, cells = agent.plan, agent.cells[(agent.replay.added_count - 1 - ages) % RECENT_STEPS]
    candidate_counts = jnp.isfinite(plan.costs_to_go[cells, :TRAINED_CANDIDATE_COUNT]).sum(axis=1)
    nodes = plan.candidates[cells, convert_bits_to_indices(random_bits, candidate_counts)]
    uses_candidate = (ages < RECENT_STEPS) & (cells != NO_CELL) & (candidate_counts > 0)
    return jnp.where(uses_candidate[:, None], plan.positions[nodes], default_subgoals)
