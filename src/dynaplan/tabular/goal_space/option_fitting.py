"""Goal-independent fitting of the landmark options to the learned model, and their repair as it changes."""

import math
from typing import Any

import numpy as np

from dynaplan.core.arrays import BoolArray, IntArray, make_record, make_record_dtype
from dynaplan.core.errors import InputError
from dynaplan.core.saving import stored_as
from dynaplan.subgoals import discrete
from dynaplan.subgoals.landmarks.hierarchy import FIRST_LEVEL_CONFIG, LandmarkHierarchy, build_landmarks
from dynaplan.subgoals.landmarks.repair import repair_landmarks
from dynaplan.subgoals.landmarks.transitions import (
    NO_BASELINES,
    TransitionGraph,
    ValueBaselines,
    build_transition_graph,
)
from dynaplan.subgoals.option import Option
from dynaplan.tabular.adapter.compiled_agent import FIRST_REFIT_STEP, REFIT_GROWTH_FACTOR
from dynaplan.tabular.goal_space import hazards
from dynaplan.tabular.goal_space.algorithm.goals import MAX_GOAL_COUNT
from dynaplan.tabular.goal_space.algorithm.routes import make_route_cache
from dynaplan.tabular.goal_space.tables import GoalSpaceTables
from dynaplan.tabular.models.primitive_model import estimate_dynamics
from dynaplan.tabular.options.sources import OptionSource
from dynaplan.worlds.finite.mdp import Dynamics

MAX_REFIT_INTERVAL = 20_000
"""The maximum steps between refit checks, or the number of tried pairs if that is larger. With shorter intervals,
Python and fitting would take more time than learning."""
VISIT_GROWTH_FACTOR = 2
"""In a stochastic world, a state's options are refitted when its visit count has grown by this factor."""
GOAL_REWARD_GROWTH_FACTOR = 2
"""Option costs value risk and delay by the maximum goal reward. All are refitted when it has grown by this factor."""
MAX_CACHED_NODE_COUNT = 1_000_000
"""The limit on nodes over all cached routes, which bounds their memory at about 100 MB."""
MAX_REFINED_STATES = FIRST_LEVEL_CONFIG.goal_cell_count * FIRST_LEVEL_CONFIG.spacing
"""With landmarks, a route is refined for stochastic transitions in up to this many states near its goal. Without them
it is refined in all states. Outside tasks a recheck must wait for the refinement, so a larger world skips it."""
MAX_SUBGOAL_COUNT = 1000
"""A source that yields more states, as a predicate over a region can, is subsampled evenly to this many."""

FITTING_PROGRESS_DTYPE = stored_as(refit_count="refits")(
    make_record_dtype(next_refit="f8", fitting_backups="i8", refit_count="i8", goal_reward="f8")
)


class LandmarkOptionFitter:
    """Fits options to the lowest-level landmarks that `source` selects. Policies and models come from experience."""

    def __init__(self, tables: GoalSpaceTables, source: OptionSource, seed: int) -> None:
        self.tables, self.source, self.seed = tables, source, seed
        self.progress = make_record(
            FITTING_PROGRESS_DTYPE, next_refit=math.inf if source.has_random_phase else FIRST_REFIT_STEP
        )

    def refit_options(self) -> None:
        """Repair the options if the model has changed, and set `progress["next_refit"]`."""
        agent, progress = self.tables.state, self.progress
        shared, state_records, steps = agent.shared, agent.shared.state_records, int(agent.shared.status["steps"])
        max_interval = max(MAX_REFIT_INTERVAL, shared.status["tried_pair_count"])
        progress["next_refit"] = max(
            FIRST_REFIT_STEP, math.ceil(min(REFIT_GROWTH_FACTOR * steps, steps + max_interval))
        )

        self._refit_hazard_prior()
        has_changed = state_records["has_model_changed"].copy()
        if shared.model.status["averages_outcomes"] or shared.model.status["averages_rewards"]:
            has_more_visits = state_records["visits"] > VISIT_GROWTH_FACTOR * state_records["fitted_visits"]
            # Some state has always passed the threshold, so that alone does not trigger a refit.
            has_changed |= has_more_visits & (
                has_changed.any() or has_more_visits.sum() > shared.status["known_state_count"] / 4
            )
        has_higher_reward = shared.status["goal_reward"] > GOAL_REWARD_GROWTH_FACTOR * progress["goal_reward"]
        if not has_changed.any() and not has_higher_reward:
            return
        if has_higher_reward:
            progress["goal_reward"] = shared.status["goal_reward"]
        progress["refit_count"] += 1
        landmarks = self._fit_landmarks(has_changed)
        progress["fitting_backups"] += landmarks.look_aheads
        state_records["fitted_visits"][has_changed] = state_records["visits"][has_changed]
        state_records["has_model_changed"] = state_records["is_contradicted"] = False
        self.install_landmarks(landmarks)
        agent.goals.records["is_measured"] = False

    def _refit_hazard_prior(self) -> None:
        shared, sweep_status = self.tables.state.shared, self.tables.state.sweep.status
        old_priors = shared.state_records["hazard_prior"].copy()
        if hazards.fit_hazard_prior(shared):
            self.progress["fitting_backups"] += shared.status["tried_pair_count"]
        if (old_priors != shared.state_records["hazard_prior"]).any() and (
            sweep_status["next_pair"] == sweep_status["pass_end"]
        ):
            sweep_status["next_pair"] = 0
            sweep_status["pass_end"] = shared.status["known_state_count"] * shared.pair_records.shape[1]

    def install_landmarks(self, landmarks: LandmarkHierarchy) -> None:
        """Plan over `landmarks` from now on, and clear the route cache.

        This does not read `options.source`, so all sources that yield no option give the same agent.
        """
        agent, status = self.tables.state, self.tables.state.shared.status
        if not (landmarks.level_count or status["has_tasks"] or status["known_state_count"] <= MAX_REFINED_STATES):
            landmarks = landmarks._replace(transitions=landmarks.transitions._replace(is_stochastic=False))
        route_count = min(MAX_GOAL_COUNT, 1 + MAX_CACHED_NODE_COUNT // len(landmarks.node_states))
        agent.navigation["has_stale_routes"], agent.navigation["needs_selection"] = False, True
        self.tables.state = agent._replace(routes=make_route_cache(landmarks, route_count))

    def _fit_landmarks(self, has_changed: BoolArray) -> LandmarkHierarchy:
        agent, source = self.tables.state, self.source.settings.source
        shared = agent.shared
        dynamics = estimate_dynamics(shared.model).remove_masked_actions(~shared.pair_records["is_masked"])
        transitions = build_transition_graph(
            hazards.add_unseen_hazards(shared, dynamics), shared.status["gamma"], self.progress["goal_reward"]
        )
        transitions = transitions._replace(baselines=self._estimate_baselines(transitions))
        if source == "landmarks":
            return repair_landmarks(agent.routes.landmarks, transitions, has_changed)
        return build_landmarks(
            transitions, np.zeros(0, np.int64) if source == "none" else self._find_subgoal_states(dynamics)
        )

    def _estimate_baselines(self, transitions: TransitionGraph) -> ValueBaselines:
        """Return the baselines for planning by expected value if slips can end in hazards, and else NO_BASELINES.

        Without a goal, the agent would either take ordinary steps for ever, or enter a hazard.
        """
        shared, dynamics = self.tables.state.shared, transitions.dynamics
        if not transitions.is_stochastic:
            return NO_BASELINES
        outcomes = dynamics.outcomes
        hazard_rewards = outcomes["reward"][hazards.is_hazard(shared, outcomes["terminal"], outcomes["next_state"])]
        if not len(hazard_rewards):
            return NO_BASELINES
        no_goal_value = max(shared.status["baseline_reward"] / (1 - shared.status["gamma"]), np.median(hazard_rewards))
        gain = float(self.progress["goal_reward"] - no_goal_value)
        if gain <= 0:
            return NO_BASELINES
        no_goal_values, gains = np.full(dynamics.state_count, no_goal_value), np.full(dynamics.state_count, gain)
        return ValueBaselines(no_goal_values, gains, gain, is_anytime=True)

    def _find_subgoal_states(self, dynamics: Dynamics) -> IntArray:
        """Return the source's subgoal states. For `goals` outside tasks, these are the goals discovered so far."""
        agent, source = self.tables.state, self.source
        if source.settings.source == "goals" and not agent.shared.status["has_tasks"]:
            return np.array(agent.goals.records["origin"][: agent.goals.status["count"]])
        generator = np.random.default_rng([self.seed, self.progress["refit_count"]])
        entries = source.run_discovery(agent.shared.model, generator) if source.uses_discovery else source.user_entries
        locations = [entry for entry in entries if not isinstance(entry, Option)]
        subgoals = discrete.parse_subgoals(locations, source.world, source.state_indexer)
        subgoals += discrete.get_predefined_subgoals(source.world, source.settings, source.state_indexer)
        states = [state for subgoal in subgoals for state in subgoal.states]
        states += [
            end_state
            for entry in entries
            if isinstance(entry, Option)
            for end_state in self._find_termination_states(entry, dynamics)
        ]
        subgoal_states = np.unique(np.array(states, np.int64))
        subgoal_states = subgoal_states[subgoal_states < dynamics.state_count]
        return subgoal_states[:: 1 + len(subgoal_states) // MAX_SUBGOAL_COUNT]

    def _find_termination_states(self, option: Option, dynamics: Dynamics) -> set[int]:
        """Return the states where a user's `option` can first terminate, if each action has its likeliest outcome."""
        shared, actions = self.tables.state.shared, self.source.actions
        observations: Any = self.source.state_indexer.observations
        known_states = shared.known_states[: shared.status["known_state_count"]].tolist()
        stack = [state for state in known_states if option.initiation(observations[state])]
        visited, end_states = set(stack), set()
        while stack:
            state = stack.pop()
            if (action := option.policy(observations[state])) not in actions:
                raise InputError(
                    f"An option gives action {action!r} at {observations[state]!r}. Give one in {actions}."
                )
            pair = state * dynamics.action_count + actions.index(action)
            outcomes = dynamics.outcomes[dynamics.outcome_offsets[pair] : dynamics.outcome_offsets[pair + 1]]
            if not len(outcomes):
                continue
            likeliest_outcome = outcomes[outcomes["probability"].argmax()]
            next_state = int(likeliest_outcome["next_state"])
            if likeliest_outcome["terminal"] or next_state == state:
                end_states.add(state)
            elif option.termination(observations[next_state]) > 0:
                end_states.add(next_state)
            elif next_state not in visited:
                visited.add(next_state)
                stack.append(next_state)
        return end_states
