"""The neural goal-space agent, which calls its host-side planner between compiled steps."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dynaplan.core import saving
from dynaplan.core.agent import OptionPrediction
from dynaplan.core.arrays import Array, Arrays, Float32Array
from dynaplan.core.errors import InputError
from dynaplan.core.jax_configuration import use_jax_configuration
from dynaplan.neural.goal_space.host_policy import HostPlanPolicy
from dynaplan.neural.goal_space.initialization import initialize_components
from dynaplan.neural.goal_space.planning.planner import GoalSpacePlanner
from dynaplan.neural.goal_space.pretraining import PretrainedGoalSpace
from dynaplan.neural.goal_space.updates import NO_NODE, GoalSpaceAlgorithm, NeuralGoalSpaceState
from dynaplan.neural.models.pretraining.dataset import load_pretraining_dataset
from dynaplan.neural.networks.serialization import ARRAY_TEMPLATE, TRAIN_STATE_TEMPLATE, restore_tree
from dynaplan.neural.stall_escape import StallEscapingAgent
from dynaplan.settings.run import RunSettings
from dynaplan.worlds.world import World

MAX_REPLAY_STEPS = 1_000_000
MAX_PLOTTED_POSITIONS = 10_000


class NeuralGoalSpaceAgent(StallEscapingAgent):
    """Option i leads to node i of the plan: first the landmarks, then the known goals. Both grow during learning."""

    algorithm: GoalSpaceAlgorithm
    state: NeuralGoalSpaceState
    _host_policy: HostPlanPolicy | None = None

    def __init__(
        self, algorithm: GoalSpaceAlgorithm, state: NeuralGoalSpaceState, world: World, planner: GoalSpacePlanner
    ) -> None:
        super().__init__(algorithm, jax.tree.map(jnp.array, state), world, planner.seed)
        self.planner = planner
        self._task_reward = world.task_reward
        self._sync_subgoals()

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_host_policy": None}

    def run_host_update(self, episode_over: bool) -> None:
        if episode_over or np.asarray(self.state.tracker.is_planner_due):
            self._run_planner(episode_over)

    @use_jax_configuration
    def _run_planner(self, episode_over: bool) -> None:
        self.state = self.planner.process_pending_steps(self.state, episode_over)
        self._sync_subgoals()

    @use_jax_configuration
    def announce(self, goal: Any, reward: float | None = None) -> None:
        """Plan for `goal`, a position or an observation. `reward` defaults to the world's task reward."""
        dimensions, goal_vector = self.algorithm.dimensions, np.asarray(goal, np.float32)
        if goal_vector.shape != (dimensions.position_size,) or not np.isfinite(goal_vector).all():
            goal_vector = self.encoder.encode_observation(goal)
            if goal_vector.shape != (dimensions.state_size,) or not np.isfinite(goal_vector).all():
                raise InputError(
                    f"A goal must be an observation, or a position of {dimensions.position_size} numbers; "
                    f"got goal={goal!r}."
                )
        reward = self._task_reward if reward is None else reward
        self.state = self.planner.announce(self.state, goal_vector, reward)
        self._sync_subgoals()

    def greedy(self, observation: Any, mask: Array | None = None) -> tuple[int, int]:
        if len(self.planner.state.announced_points):
            if self._host_policy is None or self._host_policy.agent_state is not self._state:
                self._host_policy = HostPlanPolicy(self.algorithm.option_network, self.state)
            state = self.encoder.encode_observation(observation)
            action, node = self._host_policy.select_action(state, self.encoder.record_mask(state, mask))
            if node != NO_NODE and self._host_policy.is_applicable:
                return self.encoder.actions[action], node
        return super().greedy(observation, mask)

    def get_goal_position(self, state: Float32Array) -> Float32Array | None:
        points = self.planner.state.announced_points
        return self.planner.graph_builder.to_positions(points)[0] if len(points) else None

    def refit_options(self) -> None:
        """Process the steps of the random phase, which has just ended, and discard its controller statistics."""
        self._run_planner(episode_over=False)
        self.planner.reset_controller_history()
        self._run_planner(episode_over=False)

    def values(self, observation: Any) -> Array:
        return super().values(observation)[: self.algorithm.dimensions.action_count + len(self._subgoals)]

    @use_jax_configuration
    def potential(self, observation: Any) -> float:
        """Return reward + discount × subgoal value for the options that the plan would follow from `observation`.

        If no option leads towards a known goal, return the maximum action value.
        """
        state = self.encoder.encode_observation(observation)
        value = float(_compute_plan_value(self.algorithm, self.state, state, self.encoder.default_mask))
        if np.isfinite(value):
            return value
        return float(self.values(observation)[: self.algorithm.dimensions.action_count].max())

    @use_jax_configuration
    def option_model(self, observation: Any, option: int) -> OptionPrediction | None:
        graph_builder, config = self.planner.graph_builder, self.state.hyperparameters.options
        state, subgoal = self.encoder.encode_observation(observation), self._subgoals[option]
        distance = np.linalg.norm(graph_builder.to_points(state) - graph_builder.to_points(subgoal))
        if not float(config.radius) <= distance <= float(config.reach):
            return None
        predictions = graph_builder.predict_options(config, self.state.options.parameters, state[None], subgoal[None])
        mask = self.encoder.recent_masks.get_mask(state)
        action = (predictions.steps[0] if mask is None else np.where(mask, predictions.steps[0], np.inf)).argmin()
        reward, discount = (
            (predictions.reward + predictions.terminal_reward)[0, action],
            predictions.discount[0, action],
        )
        end_state = graph_builder.to_states(graph_builder.to_points(subgoal[None]))[0]
        return OptionPrediction(float(reward), float(discount), self.encoder.restore_component_order(end_state))

    def get_counters(self) -> dict[str, int]:
        """Return `option_count`, the number of landmarks. Options to goals are excluded: the ablation has them too."""
        return {"option_count": int(self.state.plan.landmark_count) if self.planner.uses_landmarks else 0}

    def save(self) -> Arrays:
        return super().save() | saving.flatten_arrays(self.planner.state, "planner/")

    def restore(self, arrays: Arrays) -> None:
        super().restore(arrays)
        self.planner.state = saving.unflatten_arrays(self.planner.state, arrays, "planner/")
        self._sync_subgoals()

    def get_plot_data(self) -> Arrays:
        replay = self.state.replay
        stride = max(1, math.ceil(int(replay.size) / MAX_PLOTTED_POSITIONS))
        visited = np.asarray(replay.rows)[: int(replay.size) : stride, : self.algorithm.dimensions.position_size].copy()
        if not self.planner.uses_landmarks:
            return {"visited_positions": visited}
        plan = jax.device_get(self.state.plan)
        cells = np.flatnonzero(np.isfinite(plan.costs_to_go[:, 0]))
        routes = plan.positions[np.column_stack([cells, plan.candidates[cells, 0]])]
        return {"places": self._subgoals, "routes": routes, "visited_positions": visited}

    def _sync_subgoals(self) -> None:
        positions = np.asarray(self.state.plan.positions)[: int(self.state.plan.node_count)]
        if not np.array_equal(positions, self._subgoals):
            self.set_subgoals(positions)


@functools.partial(jax.jit, static_argnums=0)
def _compute_plan_value(
    algorithm: GoalSpaceAlgorithm, agent_state: NeuralGoalSpaceState, state: jax.Array, mask: jax.Array
) -> jax.Array:
    return algorithm.evaluate_plan(agent_state, state, mask).compute_state_value()


@use_jax_configuration
def make_goal_space_agent(
    world: World, run: RunSettings, seed: int, models: Mapping[str, Arrays], batched: bool = False
) -> NeuralGoalSpaceAgent:
    assert run.pretraining is not None
    pretrained = restore_tree(PretrainedGoalSpace(TRAIN_STATE_TEMPLATE, ARRAY_TEMPLATE), models["goal-space"])
    dataset = load_pretraining_dataset(world, run, run.get_pretraining_seed(seed))
    extra_capacity = min(run.budget.steps or MAX_REPLAY_STEPS, MAX_REPLAY_STEPS)
    algorithm, state, planner, random_steps = initialize_components(
        world, run, seed, dataset, np.asarray(pretrained.given_positions), extra_capacity
    )
    state = state._replace(options=algorithm.option_network.network.convert_stored_state(pretrained.options))
    return NeuralGoalSpaceAgent(algorithm, planner.make_initial_plan(state, random_steps), world, planner)
