"""The host-side planner: it processes pending transitions, updates its state, and sets the agent's plan and flags."""

import functools

import jax
import numpy as np

from dynaplan.core.arrays import Array, Float32Array, FloatArray, IntArray
from dynaplan.neural.goal_space.action_values import ActionValueConfig, ActionValueNetwork
from dynaplan.neural.goal_space.host_arrays import HostBatch, HostOrDeviceArray, make_host_batch
from dynaplan.neural.goal_space.plan_following import SubgoalPlan
from dynaplan.neural.goal_space.planning import arbitration, plan_construction
from dynaplan.neural.goal_space.planning.failures import MAX_TRAVERSAL_STEPS, make_empty_failures
from dynaplan.neural.goal_space.planning.goals import MAX_GOAL_COUNT, ArrivalBatch, make_empty_goals, record_arrivals
from dynaplan.neural.goal_space.planning.landmark_graph import LandmarkGraphBuilder
from dynaplan.neural.goal_space.planning.landmarks import extend_landmarks
from dynaplan.neural.goal_space.planning.planner_state import GoalSpacePlannerState
from dynaplan.neural.goal_space.planning.reward_baseline import estimate_reward_baseline
from dynaplan.neural.goal_space.planning.routes import LandmarkEdges
from dynaplan.neural.goal_space.updates import (
    MAX_PLANNER_INTERVAL,
    STALL_STEP_LIMIT,
    ControlFlags,
    GoalSpaceAlgorithm,
    GoalSpaceHyperparameters,
    NeuralGoalSpaceState,
    StallTracker,
    make_cell_buffer,
)

REFIT_INTERVAL_FRACTION, MIN_REFIT_INTERVAL, MAX_REFIT_INTERVAL = 0.1, 250, 4000
"""Landmarks are extended and edges predicted again each time that the step count grows by this fraction, with the
interval clipped to these bounds."""
REACH_RADII = 11
"""An option fails at this many radii from its subgoal, which is well beyond the longest edge."""
MAX_OPTION_HORIZON = 100
"""The maximum number of steps that an option's reward bounds allow for."""
RARE_VISIT_FRACTION, RANDOM_WALK_STEPS = 0.25, 24
"""An exploring agent that reaches a landmark with less than this fraction of the mean visit count takes a random walk
of RANDOM_WALK_STEPS."""


class GoalSpacePlanner:
    def __init__(
        self,
        algorithm: GoalSpaceAlgorithm,
        graph_builder: LandmarkGraphBuilder,
        gamma: float,
        seed: int,
        batch: HostBatch,
    ) -> None:
        """`batch` holds all transitions observed so far, and must not be empty."""
        self.algorithm, self.graph_builder, self.gamma, self.seed = algorithm, graph_builder, gamma, seed
        self._initial_step_count = len(batch.reward)
        self.uses_landmarks = not algorithm.option_network.is_global
        dimensions = algorithm.dimensions
        baseline = estimate_reward_baseline(batch, dimensions.action_count, gamma)
        landmarks, radius = graph_builder.select_landmarks(batch, baseline, np.random.default_rng([seed, 0]))
        self.state = GoalSpacePlannerState(
            steps=0,
            reward_baseline=baseline,
            landmarks=landmarks,
            radius=radius,
            edges=LandmarkEdges(*np.zeros((len(LandmarkEdges._fields), 0, 0))),
            goals=make_empty_goals(dimensions.position_size, dimensions.state_size),
            failures=make_empty_failures(dimensions.position_size),
            trajectory=np.zeros((0, dimensions.position_size)),
            controller_statistics=arbitration.make_initial_statistics(),
            period=arbitration.start_period(
                arbitration.make_initial_statistics(), starts_episode=True, allow_trial=False
            ),
            announced_points=np.zeros((0, dimensions.position_size)),
            announced_reward=0.0,
            last_refit_step=0,
            is_plan_stale=True,
        )

    def make_initial_plan(self, agent: NeuralGoalSpaceState, random_steps: HostBatch) -> NeuralGoalSpaceState:
        """Return `agent` with its first plan and flags. Its option network must already be pretrained."""
        self._record_goals(random_steps)
        self._predict_edges(agent)
        return self._set_control_flags(agent._replace(plan=self._build_plan(agent)), resets_min_cost=True)

    def process_pending_steps(self, agent: NeuralGoalSpaceState, episode_over: bool) -> NeuralGoalSpaceState:
        """Process `agent.pending_rows`, and return `agent` with new flags and, if necessary, a new plan."""
        tracker = jax.device_get(agent.tracker)
        rows = np.asarray(agent.pending_rows)[: tracker.steps].copy()
        batch = make_host_batch(rows[:, :-2], self.algorithm.dimensions.state_size)
        cells, nodes = rows[:, -2:].T.astype(int)
        has_failed = self.uses_landmarks and tracker.stalled_steps >= STALL_STEP_LIMIT
        previous_state = self.state
        self.state = previous_state._replace(steps=previous_state.steps + len(rows))

        self._record_trajectory(batch, episode_over)
        if has_failed:
            self._record_failure(agent, cells, nodes)
        self._record_goals(batch)
        self._record_visits(batch, has_lost_goal=previous_state.has_goal and not self.state.has_goal)
        self._advance_period(batch, episode_over, resets_statistics=previous_state.has_goal != self.state.has_goal)
        if is_refit_due := self._is_following_plan() and self._is_refit_due():
            agent = self._refit_landmarks(agent)
        agent = agent._replace(hyperparameters=self.fit_hyperparameters(agent.hyperparameters, batch))

        is_stale = (
            previous_state.is_plan_stale
            or is_refit_due
            or self._is_exploring()
            or _has_plan_input_changed(previous_state, self.state)
        )
        self.state = self.state._replace(is_plan_stale=bool(is_stale))
        if is_stale and self._is_following_plan():
            agent = agent._replace(plan=self._build_plan(agent))
        is_random_walk = (
            bool(tracker.has_arrived) and not episode_over and self._should_start_random_walk(agent, cells[-1])
        )
        return self._set_control_flags(
            agent, resets_min_cost=episode_over or has_failed or is_stale, is_random_walk=is_random_walk
        )

    def announce(self, agent: NeuralGoalSpaceState, goal: Array, reward: float | None) -> NeuralGoalSpaceState:
        """Plan for `goal` instead of the discovered goals. If `reward` is None, keep the last announced reward."""
        reward = self.state.announced_reward if reward is None else float(reward)
        self.state = self.state._replace(
            announced_points=self.graph_builder.to_points(goal[None]), announced_reward=reward
        )
        return self._set_control_flags(agent._replace(plan=self._build_plan(agent)), resets_min_cost=True)

    def reset_controller_history(self) -> None:
        """Discard the controller statistics and failures, after steps that did not execute the agent's actions."""
        statistics = arbitration.make_initial_statistics()
        self.state = self.state._replace(
            controller_statistics=statistics,
            period=arbitration.start_period(statistics, starts_episode=False, allow_trial=False),
            failures=make_empty_failures(self.algorithm.dimensions.position_size),
            is_plan_stale=True,
        )

    def fit_hyperparameters(
        self, hyperparameters: GoalSpaceHyperparameters, batch: HostBatch
    ) -> GoalSpaceHyperparameters:
        """Return `hyperparameters` with the current radius, and with reward bounds widened to cover `batch`."""
        is_terminal, horizon = batch.discount == 0, self.state.reward_baseline.horizon
        step_rewards, terminal_rewards = batch.reward[~is_terminal], batch.reward[is_terminal]
        options = hyperparameters.options._replace(
            radius=np.float32(self.state.radius),
            reach=np.float32(REACH_RADII * self.state.radius if self.uses_landmarks else np.inf),
            reward_bounds=_widen_bounds(
                hyperparameters.options.reward_bounds, min(horizon, MAX_OPTION_HORIZON) * step_rewards
            ),
            terminal_reward_bounds=_widen_bounds(hyperparameters.options.terminal_reward_bounds, terminal_rewards),
            continuation_value=np.float32(self.state.reward_baseline.success_threshold),
        )
        value_bounds = (
            options.reward_bounds * np.float32(max(1, horizon / MAX_OPTION_HORIZON)) + options.terminal_reward_bounds
        )
        return hyperparameters._replace(
            options=options, action_values=hyperparameters.action_values._replace(value_bounds=value_bounds)
        )

    # Statistics

    def _record_trajectory(self, batch: HostBatch, episode_over: bool) -> None:
        state = self.state
        trajectory = np.vstack([state.trajectory, self.graph_builder.to_points(batch.state)])
        failures = state.failures.remove_traversed(trajectory, state.radius)
        self.state = state._replace(
            failures=failures, trajectory=trajectory[:0] if episode_over else trajectory[-MAX_TRAVERSAL_STEPS:]
        )

    def _record_failure(self, agent: NeuralGoalSpaceState, cells: IntArray, nodes: IntArray) -> None:
        """Record a failure of the (cell, node) pair that was selected most often during the stall."""
        cell_node_pairs, counts = np.unique(
            np.column_stack([cells, nodes])[-STALL_STEP_LIMIT:], axis=0, return_counts=True
        )
        origin, target = self.graph_builder.to_points(
            np.asarray(agent.plan.positions)[cell_node_pairs[counts.argmax()]]
        )
        self.state = self.state._replace(failures=self.state.failures.add(origin, target))

    def _record_goals(self, batch: HostBatch) -> None:
        state, is_terminal = self.state, batch.discount == 0
        if not len(state.announced_points):
            points, gains = self.graph_builder.to_points(batch.next_state), state.reward_baseline.compute_gains(batch)
            arrivals = ArrivalBatch(points, batch.next_state, batch.reward, gains, is_terminal)
            self.state = state._replace(goals=record_arrivals(state.goals, arrivals, state.radius, state.steps))
        elif (is_success := is_terminal & ~state.reward_baseline.find_hazards(batch)).any():
            self.state = state._replace(announced_reward=float(batch.reward[is_success][-1]))

    def _record_visits(self, batch: HostBatch, has_lost_goal: bool) -> None:
        landmarks = self.state.landmarks
        if has_lost_goal:
            landmarks = landmarks._replace(recent_visits=0 * landmarks.visits)
        if self._can_explore():
            landmarks = landmarks.add_visits(self.graph_builder.to_points(batch.next_state))
        self.state = self.state._replace(landmarks=landmarks)

    def _advance_period(self, batch: HostBatch, episode_over: bool, resets_statistics: bool) -> None:
        state, period = self.state, self.state.period
        period = period._replace(
            steps=period.steps + len(batch.reward),
            reward=period.reward + float(batch.reward.sum()),
            action_cost=period.action_cost + float(state.reward_baseline.action_costs[batch.choice].sum()),
        )
        statistics = arbitration.accrue_trial_budgets(state.controller_statistics, len(batch.reward))
        if resets_statistics:  # returns are not comparable across the discovery or loss of a goal
            statistics = arbitration.make_initial_statistics()
            period = arbitration.start_period(statistics, episode_over, allow_trial=False)
        elif episode_over or period.steps >= period.max_steps:
            statistics = arbitration.record_period(statistics, period, episode_over, is_exploring=not state.has_goal)
            allow_trial = (episode_over or not period.is_trial) and state.steps >= arbitration.WARMUP_STEPS
            period = arbitration.start_period(statistics, episode_over, allow_trial)
        self.state = state._replace(controller_statistics=statistics, period=period)

    # Landmarks

    def _is_refit_due(self) -> bool:
        total_steps = self.state.steps + self._initial_step_count * (not self._is_exploring())
        interval = min(max(REFIT_INTERVAL_FRACTION * total_steps, MIN_REFIT_INTERVAL), MAX_REFIT_INTERVAL)
        return self.state.steps - self.state.last_refit_step >= interval

    def _refit_landmarks(self, agent: NeuralGoalSpaceState) -> NeuralGoalSpaceState:
        """Add landmarks in newly visited regions. At full capacity, select all of them again with a wider spacing."""
        state, graph_builder, state_size = self.state, self.graph_builder, self.algorithm.dimensions.state_size
        rows, added_count = np.asarray(agent.replay.rows), int(agent.replay.added_count)
        new_indices = np.arange(max(0, added_count - state.steps + state.last_refit_step), added_count) % len(rows)
        new_batch = make_host_batch(rows[new_indices], state_size)
        free_capacity = graph_builder.capacity - len(state.landmarks.points)
        transitions = graph_builder.to_point_transitions(new_batch, state.reward_baseline)
        landmarks = extend_landmarks(state.landmarks, transitions.points, new_batch.mask, free_capacity)
        landmarks = landmarks.add_transitions(transitions, landmarks.find_cells(transitions.points))
        self.state = state._replace(landmarks=landmarks, last_refit_step=state.steps)
        if len(landmarks.points) == graph_builder.capacity:
            batch = make_host_batch(rows[:added_count].copy(), state_size)
            generator = np.random.default_rng([self.seed, state.steps])
            landmarks, radius = graph_builder.select_landmarks(batch, state.reward_baseline, generator)
            self.state = self.state._replace(
                landmarks=landmarks._replace(recent_visits=landmarks.visits), radius=radius
            )
            agent = agent._replace(cells=make_cell_buffer())
        self._predict_edges(agent)
        return agent

    def _predict_edges(self, agent: NeuralGoalSpaceState) -> None:
        if self.uses_landmarks:
            state = self.state
            edges = self.graph_builder.build_landmark_edges(
                state.landmarks,
                agent.hyperparameters.options,
                agent.options.parameters,
                state.compute_cost_parameters(),
            )
            self.state = state._replace(edges=edges)

    # Plans and control flags

    def _can_explore(self) -> bool:
        """Whether the plan may explore: no goal is known, and step rewards are neither positive nor dense."""
        baseline = self.state.reward_baseline
        return self.uses_landmarks and not self.state.has_goal and baseline.step_reward <= 0 and not baseline.is_dense

    def _is_following_plan(self) -> bool:
        is_plan_period = self.state.period.controller == arbitration.PLAN_CONTROLLER
        is_exploration_due = self._can_explore() and self.state.steps >= arbitration.WARMUP_STEPS
        return bool(len(self.state.announced_points)) or (
            is_plan_period and (self.state.has_goal or is_exploration_due)
        )

    def _is_exploring(self) -> bool:
        return self._is_following_plan() and not self.state.has_goal

    def _should_start_random_walk(self, agent: NeuralGoalSpaceState, cell: int) -> bool:
        visits = self.state.landmarks.visits
        if not self._is_exploring() or cell >= len(visits):
            return False
        return bool(visits[cell] < RARE_VISIT_FRACTION * visits.mean() or np.asarray(agent.plan.is_root)[cell])

    def _build_plan(self, agent: NeuralGoalSpaceState) -> SubgoalPlan:
        state = self.state = self.state._replace(is_plan_stale=False)
        first_goal_node = len(state.landmarks.points) if self.uses_landmarks else 0
        roots = plan_construction.make_goal_roots(state, first_goal_node, self._compute_goal_values(agent))
        if not self.uses_landmarks:
            return plan_construction.build_direct_plan(self.graph_builder, state, roots)
        config, weights = agent.hyperparameters.options, agent.options.parameters
        goal_edges = self.graph_builder.build_goal_edges(
            state.get_goal_points(), state.landmarks, state.edges, config, weights, state.compute_cost_parameters()
        )
        roots = plan_construction.make_exploration_roots(state) if self._can_explore() else roots
        return plan_construction.build_landmark_plan(self.graph_builder, state, goal_edges, roots)

    def _compute_goal_values(self, agent: NeuralGoalSpaceState) -> FloatArray:
        """Return each goal's value: its reward if it is terminal, and otherwise the maximum action value there."""
        goals = self.state.goals
        if len(self.state.announced_points):
            return np.array([self.state.announced_reward])
        if goals.records["is_terminal"].all():
            return goals.records["reward"]
        states = np.resize(goals.states, (MAX_GOAL_COUNT, goals.states.shape[1])).astype(np.float32)
        values = _predict_state_values(
            self.algorithm.value_network, agent.hyperparameters.action_values, agent.action_values.parameters, states
        )
        return np.where(goals.records["is_terminal"], goals.records["reward"], np.asarray(values)[: len(goals.states)])

    def _set_control_flags(
        self, agent: NeuralGoalSpaceState, resets_min_cost: bool, is_random_walk: bool = False
    ) -> NeuralGoalSpaceState:
        """Return `agent` with new flags and a reset tracker.

        `resets_min_cost` means that new costs are not comparable with `tracker.min_cost`.
        """
        period = self.state.period
        max_steps = min(RANDOM_WALK_STEPS if is_random_walk else MAX_PLANNER_INTERVAL, period.max_steps - period.steps)
        is_announced = bool(len(self.state.announced_points))
        is_plan_preferred = is_announced or (
            self.state.has_goal and self.state.controller_statistics.preferred_controller == arbitration.PLAN_CONTROLLER
        )
        flags = is_plan_preferred, self._is_following_plan(), self._is_exploring(), is_random_walk, is_announced
        min_cost = np.float32(np.inf) if resets_min_cost else agent.tracker.min_cost
        return agent._replace(
            flags=ControlFlags(np.int32(max_steps), *map(np.bool_, flags)),
            tracker=StallTracker(np.int32(0), min_cost, np.int32(0), np.False_, np.False_),
        )


def _has_plan_input_changed(previous_state: GoalSpacePlannerState, next_state: GoalSpacePlannerState) -> bool:
    def get_plan_inputs(state: GoalSpacePlannerState) -> list[Array]:
        return [state.get_goal_points(), state.compute_goal_gains(), state.failures.origins]

    return not all(
        np.array_equal(old, new)
        for old, new in zip(get_plan_inputs(previous_state), get_plan_inputs(next_state), strict=True)
    )


def _widen_bounds(bounds: HostOrDeviceArray, values: Array) -> Float32Array:
    low, high = np.asarray(bounds)
    return np.array([values.min(initial=low), values.max(initial=high)], np.float32)


@functools.partial(jax.jit, static_argnums=0)
def _predict_state_values(
    value_network: ActionValueNetwork, config: ActionValueConfig, weights: jax.Array, states: jax.Array
) -> jax.Array:
    return value_network.predict_values(config, weights, states).max(axis=1)
