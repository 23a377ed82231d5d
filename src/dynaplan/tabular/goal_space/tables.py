"""Allocation and growth of the agent's tables, since compiled code cannot allocate."""

import numpy as np

from dynaplan.core.arrays import BoolArray, IntArray, make_record
from dynaplan.subgoals.landmarks.hierarchy import build_landmarks
from dynaplan.subgoals.landmarks.transitions import build_transition_graph
from dynaplan.tabular.adapter.tables import AgentTables, make_model_for_world
from dynaplan.tabular.containers.priority_queue import double_queue_capacity
from dynaplan.tabular.containers.resizing import double_capacity
from dynaplan.tabular.goal_space.algorithm.exploration import NO_PATH, make_exploration_state
from dynaplan.tabular.goal_space.algorithm.goals import make_goal_table
from dynaplan.tabular.goal_space.algorithm.navigation import make_navigation_state
from dynaplan.tabular.goal_space.algorithm.path_search import make_exploration_path
from dynaplan.tabular.goal_space.algorithm.routes import make_route_cache
from dynaplan.tabular.goal_space.algorithm.shared_state import PAIR_RECORD_DTYPE, STATE_RECORD_DTYPE, make_shared_state
from dynaplan.tabular.goal_space.algorithm.sweeping import make_sweep_state
from dynaplan.tabular.goal_space.algorithm.updates import TabularGoalSpaceState
from dynaplan.tabular.goal_space.inspection import get_action_values
from dynaplan.tabular.goal_space.settings import TabularGoalSpaceSettings
from dynaplan.tabular.models.primitive_model import NONE, TabularModel, double_state_capacity, estimate_dynamics
from dynaplan.worlds.world import World


class GoalSpaceTables(AgentTables):
    """Owns the state of the compiled algorithm. Growth and option fitting replace the arrays in `state`."""

    state: TabularGoalSpaceState

    def __init__(self, world: World, settings: TabularGoalSpaceSettings, seed: int) -> None:
        model = make_model_for_world(world, may_average=True)
        gamma = float(world.gamma)
        if gamma == 1 and world.is_continuing and world.episode_limit:  # undiscounted values would diverge
            gamma = 1 - 1 / world.episode_limit
        shared = make_shared_state(model, gamma, settings.planning_steps, seed)
        tasks = world.settings.tasks
        shared.status["has_tasks"] = tasks is not None
        shared.status["has_hidden_tasks"] = model.status["has_separate_goal_reward"] = (
            tasks is not None and not tasks.announced
        )
        if tasks and tasks.announced:  # all goals have the same reward, which the option costs depend on
            shared.status["goal_reward"] = max(0.0, world.settings.goal_reward or 0.0)
        state_count = len(shared.state_values)
        empty_hierarchy = build_landmarks(build_transition_graph(estimate_dynamics(model), shared.status["gamma"]))
        routes, navigation = make_route_cache(empty_hierarchy, 1), make_navigation_state(settings.recheck)
        self.state = TabularGoalSpaceState(
            shared,
            make_sweep_state(state_count),
            make_exploration_state(state_count),
            make_goal_table(),
            routes,
            navigation,
        )

    @property
    def model(self) -> TabularModel:
        return self.state.shared.model

    def _replace_model(self, model: TabularModel) -> None:
        self.state = self.state._replace(shared=self.state.shared._replace(model=model))

    def get_allowed_actions(self, rows: int | slice) -> BoolArray:
        return np.asarray(~self.state.shared.pair_records["is_masked"][rows])

    def reserve_states(self, state_count: int) -> None:
        """Grow the tables until they have more than `state_count` rows."""
        while len(self.state.shared.state_values) <= state_count:
            self.state = _grow_state_tables(self.state)

    def set_allowed_actions(self, states: IntArray, is_allowed: BoolArray) -> None:
        """Mask the actions of `states` outside `is_allowed`. Masked actions keep their models and values."""
        shared = self.state.shared
        shared.pair_records["is_masked"][states] = ~is_allowed
        visited = states[shared.state_records["visits"][states] > 0]
        shared.state_records["has_model_changed"][visited] = True
        shared.state_values[visited] = get_action_values(self.state, visited).max(axis=1)


def _grow_state_tables(agent: TabularGoalSpaceState) -> TabularGoalSpaceState:
    """Return `agent` with twice the rows. This cancels any exploration path; routes cover only the old rows."""
    shared, sweep, explorer = agent.shared, agent.sweep, agent.explorer
    explorer.status["path_kind"] = NO_PATH
    return agent._replace(
        shared=shared._replace(
            model=double_state_capacity(shared.model),
            pair_records=double_capacity(shared.pair_records, make_record(PAIR_RECORD_DTYPE, value=-np.inf)),
            state_records=double_capacity(
                shared.state_records, make_record(STATE_RECORD_DTYPE, return_state=NONE, goal_index=NONE)
            ),
            state_values=double_capacity(shared.state_values),
            known_states=double_capacity(shared.known_states),
        ),
        sweep=sweep._replace(
            queue=double_queue_capacity(sweep.queue), updated_states=double_capacity(sweep.updated_states)
        ),
        explorer=explorer._replace(
            path=make_exploration_path(2 * len(shared.state_values)), frontier=double_capacity(explorer.frontier)
        ),
    )
