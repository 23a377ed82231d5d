"""Plan following: at each step, select the action towards the subgoals with the lowest total cost."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from dynaplan.core.saving import stored_as
from dynaplan.neural.goal_space.host_arrays import HostOrDeviceArray
from dynaplan.neural.goal_space.option_network import GoalConditionedNetwork, OptionConfig, OptionPredictions
from dynaplan.neural.networks.masks import apply_action_mask

CANDIDATE_COUNT = 16
"""The number of subgoals evaluated at each step. The CPU kernels take the same time for 16 rows as for one."""
OPTION_COST_WEIGHT = 0.8
"""The weight of an option's cost relative to the cost-to-go after it. A weight below 1 favours distant candidates. A
subgoal specifies no velocity, so targeting a near one would overshoot the next turn."""
ACTION_TEMPERATURE = 8.0
"""Softmax temperature in steps. Candidates this close to the best also affect the action, averaging out errors."""
VALUE_TEMPERATURE = 0.5
"""Softmax temperature in steps for a state's value. It is low because detours would bias the value downwards."""
TEMPERATURE_HALVING_STEPS = 8
"""Candidates can cancel out, so the temperature decays during a stall. It has halved after this many steps."""
MIN_TARGET_RADII = 1.5
"""An option terminates short of its subgoal, but a goal or a landmark's cell must be entered. The target is therefore
extended to this many radii, through a goal that is closer, or through a landmark within one radius."""


@stored_as(baseline_reward="usual_reward", value_per_step="step_worth")
class CostParameters(NamedTuple):
    """The parameters that convert rewards into costs measured in steps."""

    baseline_reward: HostOrDeviceArray
    value_per_step: HostOrDeviceArray
    """The value lost by arriving one step later."""


@stored_as(
    positions="places",
    landmark_count="landmarks",
    node_count="nodes",
    costs_to_go="onward_costs",
    is_root="ends_here",
    cost_parameters="prices",
)
class SubgoalPlan(NamedTuple):
    """The routes, in arrays of fixed shape. The nodes are the landmarks, then the goals, then padding."""

    positions: HostOrDeviceArray
    landmark_count: HostOrDeviceArray
    """A state's *cell* is the index of its nearest landmark."""
    node_count: HostOrDeviceArray
    """The number of landmarks plus goals."""
    values: HostOrDeviceArray
    """float32 (node,): the subgoal values."""
    candidates: HostOrDeviceArray
    """int32 (cell, candidate): the nodes to choose from, lowest total cost first."""
    costs_to_go: HostOrDeviceArray
    """float32 (cell, candidate): the route cost from the candidate, plus the failure penalty of the edge to it."""
    is_root: HostOrDeviceArray
    """bool (cell,): whether routes end in the cell."""
    cost_parameters: CostParameters
    is_format_2: HostOrDeviceArray
    """Whether the plan was stored in format 2 or earlier. It then selects the actions that it did when it was stored:
    no option starts within its radius, and every candidate has a weight."""


class CandidateEvaluation(NamedTuple):
    """The predicted costs and values of a cell's candidates, from one state."""

    cell: Array
    nodes: Array
    costs_to_go: Array
    costs: Array
    """float32 (candidate, first action): the total cost to a root, or inf for an unavailable pair."""
    values: Array
    """float32 (candidate, first action): reward + discount × subgoal value."""

    def select_action(self, stalled_steps: Array | int = 0) -> tuple[Array, Array]:
        """Return the action with the highest softmax weight over the candidates, and its lowest-cost candidate.

        Candidates that are further from a root than the state have no weight. Near a goal they would be the majority.
        """
        temperature = ACTION_TEMPERATURE / (1 + (stalled_steps / TEMPERATURE_HALVING_STEPS) ** 2)
        min_cost = jnp.nan_to_num(self.costs.min())
        weights = jnp.exp((min_cost - self.costs) / temperature) * (self.costs_to_go <= min_cost)[:, None]
        action = weights.sum(axis=0).argmax()
        return action, self.costs[:, action].argmin()

    def compute_state_value(self) -> Array:
        """Return the mean of `values`, weighted by softmin of `costs`. The maximum would select the largest error."""
        probabilities = jax.nn.softmax(-self.costs / VALUE_TEMPERATURE, axis=None)
        mean_value = jnp.where(probabilities > 0, probabilities * self.values, 0).sum()
        return jnp.where(jnp.isfinite(self.costs.min()), mean_value, -jnp.inf)


def compute_option_costs(predictions: OptionPredictions, cost_parameters: CostParameters) -> HostOrDeviceArray:
    """Return the predicted steps, plus the reward shortfall below the baseline and any terminal penalty, in steps."""
    shortfall = (cost_parameters.baseline_reward * predictions.steps - predictions.reward).clip(0) + (
        -predictions.terminal_reward
    ).clip(0)
    return predictions.steps + shortfall / cost_parameters.value_per_step


def evaluate_candidates(
    option_network: GoalConditionedNetwork,
    config: OptionConfig,
    weights: Array,
    plan: SubgoalPlan,
    state: Array,
    mask: Array,
) -> CandidateEvaluation:
    """Evaluate the options from `state` to each candidate of its cell. Actions outside `mask` cost inf."""
    distances = config.normalizer.compute_distances(state[None], plan.positions)[0]
    cell = jnp.where(jnp.arange(len(distances)) < plan.landmark_count, distances, jnp.inf).argmin()
    nodes = plan.candidates[cell]
    states = jnp.broadcast_to(state, (CANDIDATE_COUNT, len(state)))
    is_goal = nodes >= plan.landmark_count
    position = state[: plan.positions.shape[1]]
    target_factor = jnp.where(
        is_goal | (distances[nodes] < config.radius),
        jnp.maximum(MIN_TARGET_RADII * config.radius / distances[nodes].clip(1e-9), 1),
        1,
    )
    predictions = option_network.predict_options(
        config, weights, states, position + target_factor[:, None] * (plan.positions[nodes] - position)
    )

    has_arrived = ~is_goal & ((nodes == cell) | plan.is_format_2) & (distances[nodes] < config.radius)
    costs_to_go = jnp.where(has_arrived, jnp.inf, plan.costs_to_go[cell])
    costs = -apply_action_mask(
        -(OPTION_COST_WEIGHT * compute_option_costs(predictions, plan.cost_parameters) + costs_to_go[:, None]), mask
    )
    values = predictions.reward + predictions.terminal_reward + predictions.discount * plan.values[nodes, None]
    costs_to_go = jnp.where(plan.is_format_2, -jnp.inf, costs_to_go)
    return CandidateEvaluation(cell, nodes, costs_to_go, costs, jnp.where(jnp.isfinite(costs), values, -jnp.inf))
