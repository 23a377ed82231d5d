"""The plan's greedy action in Numba, for queries from Python. A call through XLA takes longer than a MuJoCo step.

It computes what `evaluate_candidates` and `CandidateEvaluation.select_action` do, and a test holds the two equal.
"""

import math
from itertools import pairwise

import jax
import numpy as np

from dynaplan.core.arrays import (
    Array,
    BoolArray,
    Float32Array,
    IntArray,
    RecordArray,
    make_record_array,
    make_record_dtype,
)
from dynaplan.core.jit import jit_entry_point
from dynaplan.neural.cpu_kernels.packing import unpack_parameters
from dynaplan.neural.goal_space.option_network import (
    POLICY_HEAD,
    REWARD_HEAD,
    TERMINAL_REWARD_HEAD,
    GoalConditionedNetwork,
)
from dynaplan.neural.goal_space.plan_following import ACTION_TEMPERATURE, MIN_TARGET_RADII, OPTION_COST_WEIGHT
from dynaplan.neural.goal_space.updates import NO_NODE, NeuralGoalSpaceState
from dynaplan.neural.models.goal_conditioning import TANH_OFFSET_RADII
from dynaplan.neural.networks.features import INPUT_GAIN

SCALARS = make_record_dtype(
    landmark_count="i8",
    octave_count="i8",
    action_count="i8",
    radius="f8",
    log_policy_discount="f8",
    min_reward="f8",
    reward_range="f8",
    min_terminal_reward="f8",
    terminal_reward_range="f8",
    baseline_reward="f8",
    value_per_step="f8",
)


class HostPlanPolicy:
    """A copy of the plan and of the target weights of `agent_state`, on the host."""

    def __init__(self, option_network: GoalConditionedNetwork, agent_state: NeuralGoalSpaceState) -> None:
        self.agent_state, network = agent_state, option_network.network
        inputs = agent_state.hyperparameters.options, agent_state.options.parameters, agent_state.plan
        config, parameters, plan = jax.tree.map(np.array, inputs)
        layers = (unpack_parameters(parameters, network.layer_sizes) if network.uses_kernels else parameters).target
        scalars = make_record_array(
            1,
            SCALARS,
            landmark_count=plan.landmark_count,
            octave_count=option_network.octave_count,
            action_count=option_network.dimensions.action_count,
            radius=config.radius,
            log_policy_discount=np.log(config.policy_discount),
            min_reward=config.reward_bounds[0],
            reward_range=np.ptp(config.reward_bounds),
            min_terminal_reward=config.terminal_reward_bounds[0],
            terminal_reward_range=np.ptp(config.terminal_reward_bounds),
            **plan.cost_parameters._asdict(),
        )
        self.is_applicable = not plan.is_format_2
        self._arguments = (
            scalars,
            np.array(config.normalizer),
            plan.positions,
            plan.candidates,
            plan.costs_to_go,
            np.concatenate([array.ravel() for layer in layers for array in layer]),
            np.array(list(pairwise(network.layer_sizes))),
        )

    def select_action(self, state: Float32Array, mask: BoolArray) -> tuple[int, int]:
        """Return the action and its node, which is NO_NODE if `state` has no route. An empty `mask` allows all."""
        return _select_action(state.copy(), mask, *self._arguments)


@jit_entry_point
def _select_action(
    state: Float32Array,
    mask: BoolArray,
    records: RecordArray,
    normalizer: Float32Array,
    positions: Float32Array,
    candidates: IntArray,
    all_costs_to_go: Float32Array,
    weights: Float32Array,
    layer_shapes: IntArray,
) -> tuple[int, int]:
    scalars, position_size = records[0], positions.shape[1]
    cell, min_distance = 0, np.inf
    for node in range(scalars.landmark_count):
        distance = _compute_squared_distance(state, positions, node, normalizer)
        if distance < min_distance:
            cell, min_distance = node, distance

    nodes, costs_to_go = candidates[cell], all_costs_to_go[cell].copy()
    targets = np.empty((len(nodes), position_size), np.float32)
    for row, node in enumerate(nodes):
        distance = math.sqrt(_compute_squared_distance(state, positions, node, normalizer))
        is_goal, factor = node >= scalars.landmark_count, 1.0
        if is_goal or distance < scalars.radius:
            factor = max(MIN_TARGET_RADII * scalars.radius / max(distance, 1e-9), 1.0)
        if not is_goal and node == cell and distance < scalars.radius:
            costs_to_go[row] = np.inf
        for axis in range(position_size):
            targets[row, axis] = state[axis] + factor * (positions[node, axis] - state[axis])

    features = _compute_features(state, targets, normalizer, scalars.radius, scalars.octave_count, layer_shapes[0, 0])
    costs = _compute_total_costs(_apply_network(features, weights, layer_shapes), costs_to_go, mask, records)
    min_cost = costs.min()
    if not np.isfinite(min_cost):
        return 0, NO_NODE
    action_weights = np.zeros(scalars.action_count)
    for row in range(len(nodes)):
        if costs_to_go[row] <= min_cost:
            for action in range(scalars.action_count):
                action_weights[action] += math.exp((min_cost - costs[row, action]) / ACTION_TEMPERATURE)
    best_action = int(action_weights.argmax())
    return best_action, nodes[costs[:, best_action].argmin()]


@jit_entry_point
def _compute_squared_distance(state: Array, positions: Array, node: int, normalizer: Array) -> float:
    total = 0.0
    for axis in range(positions.shape[1]):
        total += ((state[axis] - positions[node, axis]) / normalizer[1, axis]) ** 2
    return float(2 * total / positions.shape[1])


@jit_entry_point
def _compute_features(
    state: Array, targets: Array, normalizer: Array, radius: float, octave_count: int, feature_count: int
) -> Float32Array:
    """Return `compute_goal_features` for `state` and each row of `targets`. `normalizer` has the centre and width."""
    features, position_size = np.empty((len(targets), feature_count), np.float32), targets.shape[1]
    wave_count = position_size * octave_count
    first_offset = len(state) + 4 * wave_count
    for row in range(len(targets)):
        for axis in range(len(state)):
            features[row, axis] = INPUT_GAIN * (state[axis] - normalizer[0, axis]) / normalizer[1, axis]
        for axis in range(position_size):
            centre, width = normalizer[0, axis], normalizer[1, axis]
            for block, coordinate in enumerate((state[axis], targets[row, axis])):
                cycles = (coordinate - centre) / width
                for octave in range(octave_count):
                    column = len(state) + 2 * block * wave_count + axis * octave_count + octave
                    features[row, column] = 4 * abs(cycles - np.rint(cycles)) - 1
                    features[row, column + wave_count] = 4 * abs(cycles + 0.25 - np.rint(cycles + 0.25)) - 1
                    cycles += cycles
            offset = (targets[row, axis] - state[axis]) / width
            features[row, first_offset + axis] = INPUT_GAIN * offset
            features[row, first_offset + position_size + axis] = math.tanh(offset / (TANH_OFFSET_RADII * radius))
    return features


@jit_entry_point
def _apply_network(activations: Float32Array, weights: Float32Array, layer_shapes: IntArray) -> Float32Array:
    """Return the outputs for `activations`. `weights` holds each layer's matrix, followed by its biases."""
    start = 0
    for layer, (input_size, output_size) in enumerate(layer_shapes):
        end = start + input_size * output_size
        activations = np.dot(activations, weights[start:end].reshape(input_size, output_size))
        biases, start = weights[end : end + output_size], end + output_size
        min_output = np.float32(0 if layer < len(layer_shapes) - 1 else -np.inf)
        for row in range(len(activations)):
            for unit in range(len(biases)):
                activations[row, unit] = max(activations[row, unit] + biases[unit], min_output)
    return activations


@jit_entry_point
def _compute_total_costs(outputs: Array, costs_to_go: Array, mask: BoolArray, records: RecordArray) -> Array:
    """Return `CandidateEvaluation.costs` from the dueling heads in `outputs`."""
    scalars, action_count = records[0], records[0].action_count
    costs, heads = np.full((len(outputs), action_count), np.inf), outputs.reshape(len(outputs), -1, action_count + 1)
    for row in range(len(outputs)):
        for head in (POLICY_HEAD, REWARD_HEAD, TERMINAL_REWARD_HEAD):
            heads[row, head, 0] -= heads[row, head, 1:].sum() / action_count
        for action in range(action_count):
            if (len(mask) and not mask[action]) or np.isinf(costs_to_go[row]):
                continue
            logit = heads[row, POLICY_HEAD, 0] + heads[row, POLICY_HEAD, 1 + action]
            steps = (min(logit, 0.0) - math.log1p(math.exp(-abs(logit)))) / scalars.log_policy_discount
            reward, terminal_reward = scalars.min_reward, scalars.min_terminal_reward
            reward += scalars.reward_range / (
                1 + math.exp(-heads[row, REWARD_HEAD, 0] - heads[row, REWARD_HEAD, 1 + action])
            )
            if terminal_reward < 0:
                logit = heads[row, TERMINAL_REWARD_HEAD, 0] + heads[row, TERMINAL_REWARD_HEAD, 1 + action]
                terminal_reward += scalars.terminal_reward_range / (1 + math.exp(-logit))
            shortfall = max(scalars.baseline_reward * steps - reward, 0.0) + max(-terminal_reward, 0.0)
            costs[row, action] = OPTION_COST_WEIGHT * (steps + shortfall / scalars.value_per_step) + costs_to_go[row]
    return costs
