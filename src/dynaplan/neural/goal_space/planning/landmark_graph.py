"""Selection of the landmarks and the option radius, and prediction of the edges between landmarks."""

import functools
from dataclasses import dataclass

import jax
import numpy as np

from dynaplan.core.arrays import Array, BoolArray, Float32Array, FloatArray, IntArray
from dynaplan.neural.goal_space.host_arrays import HostBatch
from dynaplan.neural.goal_space.option_network import GoalConditionedNetwork, OptionConfig, OptionPredictions
from dynaplan.neural.goal_space.plan_following import CostParameters, compute_option_costs
from dynaplan.neural.goal_space.planning import diversions
from dynaplan.neural.goal_space.planning.landmarks import ContinuousLandmarks, PointTransitions, sample_landmarks
from dynaplan.neural.goal_space.planning.reward_baseline import RewardBaseline
from dynaplan.neural.goal_space.planning.routes import LandmarkEdges, find_graph_neighbours

RADIUS_TO_COVERAGE_RATIO = 1.3
"""The default option radius, as a multiple of `ContinuousLandmarks.coverage_radius`."""
MAX_NEIGHBOUR_COUNT = 48
"""The maximum out-degree. Neighbours are ranked by distance along observed transitions."""
MAX_EDGE_REACH_FRACTION = 0.85
"""The maximum edge length as a fraction of `reach`. Policies are inaccurate near the limit of their reach."""
MAX_DETOUR_FACTOR = 1.1
"""The maximum ratio of an edge's length along observed transitions to the distance between its ends. The network blurs
the corners of obstacles, so an option that must go round one can get stuck there."""
EDGE_BASE_COST = 2
"""In steps. The minimum of many predictions is biased low, which would favour routes of many short edges."""
LONG_EDGE_STEPS, LONG_EDGE_STEP_PENALTY = 10, 3
"""Long options are predicted less reliably, so each step beyond LONG_EDGE_STEPS adds LONG_EDGE_STEP_PENALTY steps."""
MIN_IN_DEGREE_FRACTION = 0.2
"""A landmark has few predecessors if their number is below this fraction of the median."""
CAPACITY_FACTOR = 1.5
"""When added landmarks bring the total to this multiple of `landmark_count`, all are selected again."""
PREDICTION_BATCH_SIZE = 512


@dataclass(frozen=True)
class LandmarkGraphBuilder:
    """Selects landmarks and builds their edges for one run. `centre` and `width` are the state normalizer's."""

    option_network: GoalConditionedNetwork
    landmark_count: int
    given_positions: Float32Array
    given_radius: float | None
    centre: Float32Array
    width: Float32Array
    is_density_uneven: bool
    """Whether the transitions come from episodes, which visit some regions far more often than others."""

    @property
    def capacity(self) -> int:
        return len(self.given_positions) + int(CAPACITY_FACTOR * self.landmark_count)

    def to_points(self, states: Array) -> FloatArray:
        """Return the positions of `states`, scaled so that Euclidean distance matches `StateNormalizer`'s."""
        return np.asarray(states[..., : self.option_network.dimensions.position_size] / self._position_scale, float)

    def to_positions(self, points: FloatArray) -> Float32Array:
        return np.asarray(points * self._position_scale, np.float32)

    def to_states(self, points: FloatArray) -> Float32Array:
        """Return states at `points`, with the other components at `centre`. On a board, the ball is then at rest."""
        states = np.tile(self.centre, (len(points), 1))
        states[:, : points.shape[1]] = self.to_positions(points)
        return states

    def to_point_transitions(self, batch: HostBatch, baseline: RewardBaseline) -> PointTransitions:
        points, next_points = self.to_points(batch.state), self.to_points(batch.next_state)
        return PointTransitions(points, batch.choice, next_points, baseline.find_hazards(batch))

    def select_landmarks(
        self, batch: HostBatch, baseline: RewardBaseline, generator: np.random.Generator
    ) -> tuple[ContinuousLandmarks, float]:
        """Return landmarks that cover `batch.state`, and the radius of their options."""
        transitions, given_points = self.to_point_transitions(batch, baseline), self.to_points(self.given_positions)
        landmarks = sample_landmarks(
            transitions.points, batch.mask, self.landmark_count, given_points, generator, self.is_density_uneven
        )
        step_lengths = np.linalg.norm(transitions.next_points - transitions.points, axis=1)
        step_lengths = step_lengths[step_lengths > 0] if step_lengths.any() else np.ones(1)
        # If states are few or lie on a lattice, all may be landmarks, which would give a coverage radius of 0.
        coverage_radius = max(landmarks.coverage_radius, float(np.median(step_lengths)) / 2)
        radius = self.given_radius or RADIUS_TO_COVERAGE_RATIO * coverage_radius
        cells, cell_count = landmarks.find_cells(transitions.points), len(landmarks.points)
        min_jump_length = diversions.compute_min_jump_length(step_lengths, radius)
        landmarks = landmarks._replace(
            visits=np.bincount(cells, minlength=cell_count).astype(float),
            coverage_radius=coverage_radius,
            diversions=diversions.make_empty_counts(
                cell_count, self.option_network.dimensions.action_count, min_jump_length
            ),
        )
        return landmarks.add_transitions(transitions, cells), radius

    def build_landmark_edges(
        self,
        landmarks: ContinuousLandmarks,
        config: OptionConfig,
        weights: jax.Array,
        cost_parameters: CostParameters,
    ) -> LandmarkEdges:
        """Return edges of shape (landmark, edge): to the landmark itself, to its neighbours, and last into a jump.

        The network can predict a path through a wall, so an edge requires a chain of observed transitions.
        """
        neighbours, lengths = find_graph_neighbours(landmarks.points, landmarks.links, MAX_NEIGHBOUR_COUNT)
        jump_origins, jump_targets = landmarks.diversions.find_jump_options(landmarks.links)
        has_jump = jump_targets != diversions.NO_JUMP
        targets = np.column_stack([neighbours, jump_targets.clip(0)])
        distances = np.linalg.norm(landmarks.points[neighbours] - landmarks.points[:, None], axis=2)
        is_direct = lengths <= MAX_DETOUR_FACTOR * distances + 1e-9
        exists = np.column_stack([is_direct & (lengths < MAX_EDGE_REACH_FRACTION * float(config.reach)), has_jump])
        edges = self._build_edges(
            landmarks, targets, exists, landmarks.points, neighbours, config, weights, cost_parameters
        )
        edges.risk[has_jump, -1], edges.risk_cell[has_jump, -1] = 1, jump_origins[has_jump]
        # The network's prediction is inaccurate for a rare jump, which takes at least its mean waiting time.
        waiting_steps = 1 / landmarks.diversions.estimate_rates(landmarks.links)[jump_origins[has_jump]].max(axis=1)
        edges.cost[has_jump, -1] = np.maximum(edges.cost[has_jump, -1], waiting_steps)
        return edges

    def build_goal_edges(
        self,
        goal_points: FloatArray,
        landmarks: ContinuousLandmarks,
        landmark_edges: LandmarkEdges,
        config: OptionConfig,
        weights: jax.Array,
        cost_parameters: CostParameters,
    ) -> LandmarkEdges:
        """Return edges of shape (landmark, goal). A goal has an edge from each predecessor of its nearest landmark.

        That landmark may have few predecessors, as where episodes only start. The goal then has those of the landmark's
        neighbours too, up to the first that has many.
        """
        landmark_count, neighbours = len(landmarks.points), landmark_edges.target[:, :MAX_NEIGHBOUR_COUNT]
        has_edge = np.zeros((landmark_count, landmark_count), bool)
        is_neighbour = np.isfinite(landmark_edges.cost[:, :MAX_NEIGHBOUR_COUNT])
        has_edge[np.nonzero(is_neighbour)[0], neighbours[is_neighbour]] = True
        in_degrees, exists = has_edge.sum(axis=0), np.zeros((landmark_count, len(goal_points)), bool)
        for goal, cells in enumerate(neighbours[landmarks.find_cells(goal_points)]):
            last_index = np.argmax(in_degrees[cells] >= MIN_IN_DEGREE_FRACTION * np.median(in_degrees))
            exists[:, goal] = has_edge[:, cells[: last_index + 1]].any(axis=1)
        targets = np.tile(landmark_count + np.arange(len(goal_points)), (landmark_count, 1))
        points = np.vstack([landmarks.points, goal_points])
        return self._build_edges(landmarks, targets, exists, points, neighbours, config, weights, cost_parameters)

    def predict_options(
        self, config: OptionConfig, weights: jax.Array, states: Array, positions: Array
    ) -> OptionPredictions:
        """Predict the option for each row of `states` and `positions`, in fixed-size batches to avoid recompilation."""
        padded_count = -(-max(len(states), 1) // PREDICTION_BATCH_SIZE) * PREDICTION_BATCH_SIZE
        pairs = np.resize(
            np.column_stack([states, positions]).astype(np.float32),
            (padded_count, states.shape[1] + positions.shape[1]),
        )
        batches = [
            _predict_batch(self.option_network, config, weights, chunk)
            for chunk in np.split(pairs, padded_count // PREDICTION_BATCH_SIZE)
        ]
        return OptionPredictions(*np.concatenate([np.asarray(batch) for batch in batches], axis=1)[:, : len(states)])

    def _build_edges(
        self,
        landmarks: ContinuousLandmarks,
        targets: IntArray,
        exists: BoolArray,
        points: FloatArray,
        neighbours: IntArray,
        config: OptionConfig,
        weights: jax.Array,
        cost_parameters: CostParameters,
    ) -> LandmarkEdges:
        """Return the model of each edge where `exists`, for its best first action.

        Its risk is from the cells in its origin's row of `neighbours`.
        """
        origins = np.nonzero(exists)[0]
        predictions = self.predict_options(
            config, weights, self.to_states(points[origins]), self.to_positions(points[targets[exists]])
        )
        costs = (
            compute_option_costs(predictions, cost_parameters)
            + LONG_EDGE_STEP_PENALTY * (predictions.steps - LONG_EDGE_STEPS).clip(0)
            + EDGE_BASE_COST
        )
        if landmarks.masks.shape[1]:
            costs = np.where(landmarks.masks[origins], costs, np.inf)
        models = np.stack([costs, predictions.reward + predictions.terminal_reward, predictions.discount])
        reward, discount, risk = np.zeros((3, *targets.shape))
        edges = LandmarkEdges(targets, np.full(targets.shape, np.inf), reward, discount, risk, np.zeros_like(targets))
        rows, actions = np.arange(len(costs)), costs.argmin(axis=1)
        for column, model in zip(edges[1:4], models, strict=True):
            column[exists] = model[rows, actions]
        if len(landmarks.diversions.events):
            cells, rates = neighbours[origins], landmarks.diversions.estimate_rates(landmarks.links)
            edges.risk[exists], columns = diversions.estimate_path_risks(
                points[origins],
                points[targets[exists]],
                predictions.steps[rows, actions],
                points[cells],
                rates[cells, actions[:, None]],
                RADIUS_TO_COVERAGE_RATIO * landmarks.coverage_radius,
            )
            edges.risk_cell[exists] = cells[rows, columns]
        return edges

    @property
    def _position_scale(self) -> Array:
        position_size = self.option_network.dimensions.position_size
        return np.asarray(self.width[:position_size] * np.sqrt(position_size / 2))


@functools.partial(jax.jit, static_argnums=0)
def _predict_batch(
    option_network: GoalConditionedNetwork, config: OptionConfig, weights: jax.Array, pairs: jax.Array
) -> jax.Array:
    state_size = option_network.dimensions.state_size
    return jax.numpy.stack(
        option_network.predict_options(config, weights, pairs[:, :state_size], pairs[:, state_size:])
    )
