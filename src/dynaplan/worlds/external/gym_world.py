"""A user's Gymnasium environment as a world."""

import copy
import dataclasses
import uuid
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from dynaplan.core.arrays import Array, FloatArray
from dynaplan.core.errors import InputError
from dynaplan.core.seeding import GlobalGenerators
from dynaplan.core.transition import Transition
from dynaplan.settings.experiment import ScoreName
from dynaplan.settings.world import WorldSettings
from dynaplan.worlds.adapters.action_repeat import estimate_max_step_length, select_action_repeat
from dynaplan.worlds.adapters.actions import ActionSet, cluster_actions, make_action_set
from dynaplan.worlds.adapters.world import AgentWorld
from dynaplan.worlds.envs.base import WorldEnv
from dynaplan.worlds.external import observations, transition_table
from dynaplan.worlds.external.factory import get_time_limit, make_raw_environment, unwrap_environment
from dynaplan.worlds.external.internal_limits import (
    TRUNCATIONS_TO_CONFIRM,
    InternalLimitError,
    LimitAttribute,
    find_limit_attributes,
)
from dynaplan.worlds.external.trials import TRIAL_STEP_COUNT, TrialStep, collect_trial_steps, measure_internal_limit
from dynaplan.worlds.external.validation import CheckedEnvironment, reset_environment
from dynaplan.worlds.finite.mdp import DEFAULT_EPISODE_LIMIT, DEFAULT_GAMMA
from dynaplan.worlds.goals.detection import detect_goals, select_convention
from dynaplan.worlds.goals.encoders import ComponentReader, LayoutEncoder, StateLayout
from dynaplan.worlds.goals.environment import GoalEnvironment
from dynaplan.worlds.goals.space import GoalEncoder
from dynaplan.worlds.rollouts.python_driver import RandomWalk, run_random_walk
from dynaplan.worlds.world import Environment, World

REPRODUCIBILITY_TRIAL_STEPS = 200
"""Two environments take this many steps with the same seed, to test reproducibility."""
TERMINATION_TRIAL_STEPS = 2000
"""Without a time limit, an episode of this many steps with varying rewards marks the task as continuing."""
MAX_LIMIT_TRIAL_STEPS = 15_000
"""If an internal time limit is not detected within this many steps, a run that reaches it fails."""
PRETRAINING_DEFAULTS = {"steps": 50_000, "option_updates": 10_000, "model_updates": 10_000, "frequencies": 0}
"""Less pretraining than in PinBall, since Python steps are slow. No thin walls call for Fourier features."""


class GymWorld(World):
    """The world of `environment`.

    The constructor reads only its spaces and its first `observation`, and takes no step.
    """

    is_external = True
    pretraining_defaults = PRETRAINING_DEFAULTS
    _limit_attribute: LimitAttribute | None = None
    _layout: StateLayout | None = None

    def __init__(self, name: str, settings: WorldSettings, environment: Any, observation: Any) -> None:
        self.name, self.settings, self.instance_id = name, settings, uuid.uuid4().hex
        self._requested_actions, self._requested_repeat = settings.actions, settings.action_repeat
        self.action_repeat, action_space = settings.action_repeat or 1, environment.action_space
        if isinstance(action_space, spaces.Box):
            self.action_set = make_action_set(action_space, settings.actions, name)
            actions = range(len(self.action_set))
        elif not isinstance(action_space, spaces.Discrete):
            raise InputError(
                f"{name} has {type(action_space).__name__} actions. Wrap it so that they are Discrete or a Box."
            )
        elif settings.actions is not None:
            raise InputError(f"world.actions would be ignored: {name} has Discrete actions. Remove it.")
        else:
            actions = range(int(action_space.start), int(action_space.start + action_space.n))
        self._needs_dataset = not (
            isinstance(action_space, spaces.Discrete) or action_space.is_bounded() or isinstance(settings.actions, list)
        )
        self.spaces = observations.infer_spaces(environment, settings, name, observation, actions)
        self.gamma = settings.gamma or DEFAULT_GAMMA
        self.episode_limit = settings.episode_limit or get_time_limit(environment) or DEFAULT_EPISODE_LIMIT
        self._has_declared_limit = bool(settings.episode_limit or get_time_limit(environment))
        self.option_defaults = {"source": "eigen"}
        self.no_mdp_reason = "it has no table P of its transitions"
        self._trial_rewards = np.zeros(0)
        self._table_rows: FloatArray | None = None
        self.has_table = self._is_presumed_continuing = self._announces_goals = False

    @property
    def is_continuing(self) -> bool:
        return super().is_continuing if self.mdp else self._is_presumed_continuing

    @property
    def default_score(self) -> ScoreName:
        return "success-rate" if self.goals and self.goals.is_success_known else super().default_score

    @property
    def known_rewards(self) -> Array:
        return super().known_rewards if self.mdp else self._trial_rewards

    @property
    def report_notes(self) -> list[str]:
        notes = []
        if not self.is_reproducible:
            notes.append(
                f"Runs on {self.name} cannot be repeated exactly: two of its environments differed under one seed."
            )
        if self.has_table and self.mdp is None:
            notes.append(f"The optimum of {self.name} is left out, because {self.no_mdp_reason}.")
        return notes

    @property
    def method_description(self) -> str:
        sentences = []
        if self._limit_attribute:
            sentences.append(
                f"The attribute {self._limit_attribute.name} of {self.name} is set to {self.episode_limit}."
            )
        if self._layout and not self.is_tabular:
            is_dict = self.settings.goal_convention == "desired-goal"
            position = "achieved_goal" if is_dict else f"components {list(self._layout.position)} of the state"
            sentences.append(f"{self.name} announces goals for {position}.")
        if self.action_set:
            sentences.append(
                f"Agents choose among {len(self.action_set)} actions, {self.action_set.origin}: "
                f"{self.action_set.format_actions()}."
            )
        if self.action_repeat > 1:
            sentences.append(f"They hold an action for {self.action_repeat} steps, each of which is counted.")
        return " ".join(sentences)

    def make_raw_environment(self, render_mode: str | None = None) -> Any:
        """Return a new, unvalidated environment, whose time limits are replaced by `episode_limit`."""
        environment = make_raw_environment(self.settings, render_mode)
        if self._limit_attribute:
            self._limit_attribute.set_limit(environment, self.episode_limit)
        return environment

    def make_environment(
        self, random_episodes: int = 0, random_steps: int = 0, render_mode: str | None = None
    ) -> Environment:
        environment = self._make_checked_environment(render_mode)
        return GoalEnvironment(environment, self) if self.goals else environment

    def _make_checked_environment(self, render_mode: str | None = None) -> CheckedEnvironment:
        environment = self.make_raw_environment(render_mode)
        if self._table_rows is not None and not np.array_equal(
            transition_table.read_rows(self, environment), self._table_rows
        ):
            raise InputError(
                f"{self.name} made an environment whose table P differs from that of the others. Give the factory "
                "one fixed map, or wrap the environment in gymnasium.Wrapper, so that its table is not used."
            )
        return CheckedEnvironment(environment, self)

    def make_state_function(self) -> Callable[[Any], Any]:
        return observations.make_state_function(self.settings, self.spaces)

    def get_environment_actions(self) -> Sequence[Any]:
        return self.action_set or self.spaces.actions

    def make_goal_encoder(self) -> GoalEncoder:
        if self._layout is None:
            return super().make_goal_encoder()
        return LayoutEncoder(ComponentReader(self, self.settings.goal_convention == "desired-goal"), self._layout)

    def make_agent_world(self, has_goal_input: bool) -> World:
        if not (self.goals or self.action_set or self.action_repeat > 1):
            return self
        state_size = len(self._layout.position) + len(self._layout.others or ()) if self._layout else 0
        return AgentWorld(self, has_goal_input, state_size)

    def disable_translation(self, goals: bool, actions: bool) -> World:
        world = copy.copy(self)
        if goals:
            world.goals = world._layout = None
        if actions and self.action_set:
            world.action_set, world.action_repeat = None, 1
        return world

    def fit_actions(self, actions: Array) -> World:
        if self.action_set is None:
            return self
        world, requested = copy.copy(self), self._requested_actions
        is_listed = isinstance(requested, list)
        action_set = self.action_set if is_listed else cluster_actions(self.action_set.space, actions, requested)  # type: ignore[arg-type]
        world._set_actions(action_set, self._requested_repeat or 1)
        world._needs_dataset = False
        return world

    def check_actions(self) -> None:
        if self._needs_dataset:
            raise InputError(
                f"{self.name} has the unbounded actions {self.spaces.action_space}, so no finite set follows from "
                "their bounds. Give pretraining.dataset, or list the actions to choose from in world.actions."
            )

    def infer_goals_and_repeat(self, observation: Any, info: dict[str, Any]) -> None:
        """Detect goals and select the action repeat, given the results of a `reset`.

        This takes trial steps only if the environment has goals, `Box` actions or a repeat. The results go into
        `settings`, so that they are stored with the runs and are part of their keys.
        """
        convention = select_convention(self, observation, info)
        selects_repeat = self.action_set is not None and self._requested_repeat is None
        steps: list[TrialStep] = []
        if (convention != "none" or self.action_set) and not self._has_declared_limit:
            with GlobalGenerators(0), self._make_checked_environment() as environment:
                self.episode_limit = measure_internal_limit(environment, self) or self.episode_limit
        if convention != "none":
            with GlobalGenerators(0), self._make_checked_environment() as environment:
                if detected := detect_goals(self, environment, convention):
                    self.goals, self._layout, steps = detected
                    self._store_goal_settings(convention)
        if (selects_repeat or self.action_repeat > 1) and not steps:
            with GlobalGenerators(0), self._make_checked_environment() as environment:
                steps = collect_trial_steps(environment, self, "none", TRIAL_STEP_COUNT)
        get_position = self.make_state_function() if self.is_tabular else self.make_position_function()
        if selects_repeat:
            self.action_repeat = select_action_repeat(steps, get_position, self.is_tabular, self.episode_limit)
        if self.action_repeat > 1 and not self.is_tabular:
            self.max_step_length = estimate_max_step_length(steps, get_position)
        if self.action_set:
            self._set_actions(self.action_set, self.action_repeat)

    def _store_goal_settings(self, convention: str) -> None:
        assert self._layout is not None
        changes: dict[str, Any] = {"goal_convention": convention}
        if not self.is_tabular:
            self.spaces = dataclasses.replace(self.spaces, position_size=len(self._layout.position))
            changes |= {} if convention == "desired-goal" else {"position": list(self._layout.position)}
        self.settings = self.settings.model_copy(update=changes)

    def _set_actions(self, action_set: ActionSet, repeat: int) -> None:
        self.action_set, self.action_repeat = action_set, repeat
        self.spaces = dataclasses.replace(self.spaces, actions=range(len(action_set)))
        actions = action_set.actions.reshape(len(action_set), -1).astype(float).tolist()
        self.settings = self.settings.model_copy(update={"actions": actions, "action_repeat": repeat})
        self.pretraining_defaults = PRETRAINING_DEFAULTS | {"steps": PRETRAINING_DEFAULTS["steps"] * repeat}

    def probe_environment(self, environment: Any) -> None:
        """Take trial steps to report errors early, and to detect reproducibility, time limits and a valid table `P`."""
        self.has_table = transition_table.has_table(environment) and not self.action_set
        if self.settings.episode_limit:
            self._extend_internal_limit(self.settings.episode_limit)
        outcomes = self._collect_trial_outcomes()
        self.is_reproducible = outcomes == self._collect_trial_outcomes()
        # A built-in environment announces goals only after its random phase, which trial steps may not finish.
        base_env = unwrap_environment(environment)
        builtin_tasks = base_env.source_world.settings.tasks if isinstance(base_env, WorldEnv) else None
        if self._announces_goals or (builtin_tasks and builtin_tasks.announced):
            self.key_material = [self.key_material, "announced_goal"]
        self._trial_rewards = np.array([reward for _, reward, _ in outcomes])
        if self.has_table:
            try:
                self.mdp = transition_table.read_mdp(self, environment, self.make_raw_environment)
                self._table_rows, self.episode_limit = (
                    transition_table.read_rows(self, environment),
                    self.mdp.episode_limit,
                )
            except transition_table.UntrustedTableError as error:
                self.no_mdp_reason = str(error)
        if not (self.mdp or self.goals or self._has_declared_limit):
            transitions = run_random_walk(self, TERMINATION_TRIAL_STEPS, seed=0).transitions
            # With a constant reward, the objective must be a terminal state that the trial did not reach.
            self._is_presumed_continuing = (
                not any(step.last for step in transitions) and len({step.reward for step in transitions}) > 1
            )

    def _collect_trial_outcomes(self) -> list[tuple[Any, float, bool]]:
        compute_state, walk = self.make_state_function(), run_random_walk(self, REPRODUCIBILITY_TRIAL_STEPS, seed=0)
        self._announces_goals = walk.has_announcements
        transitions = walk.transitions
        return [
            (observations.make_hashable(compute_state(step.next_observation)), step.reward, step.last)
            for step in transitions
        ]

    def _extend_internal_limit(self, episode_limit: int) -> None:
        """If `step` itself truncates episodes before `episode_limit`, find the attribute that holds that limit.

        An attribute qualifies if setting it extends the limit, and changes no observation before the limit.
        """
        step_count = min((TRUNCATIONS_TO_CONFIRM + 1) * episode_limit, MAX_LIMIT_TRIAL_STEPS)
        expected_transitions, error = self._run_until_limit(step_count)
        if error is None:
            return
        with GlobalGenerators(0), CheckedEnvironment(self.make_raw_environment(), self) as environment:
            environment.reset(seed=0)
            attributes = find_limit_attributes(environment.inner, error.length)
        for attribute in attributes:
            self._limit_attribute = attribute
            try:
                transitions, remaining_error = self._run_until_limit(step_count)
            except Exception:  # the attribute has another purpose, such as the size of a grid
                continue
            episode_lengths = np.diff(
                [-1, *(index for index, step in enumerate(transitions) if step.last), len(transitions) - 1]
            )
            is_extended = remaining_error is None and episode_lengths.max() > error.length
            if is_extended and _get_prefix(transitions, error.length) == _get_prefix(
                expected_transitions, error.length
            ):
                self.key_material = [self.key_material, *attribute]
                return
        raise error

    def _run_until_limit(self, step_count: int) -> tuple[list[Transition], InternalLimitError | None]:
        """Take `step_count` random steps, or fewer if an episode reaches `episode_limit` or an internal limit."""
        with GlobalGenerators(0), self.make_environment() as environment:
            walk = RandomWalk(environment, self.gamma, 0, self.get_environment_actions())
            try:
                while len(walk.transitions) < step_count:
                    if walk.run_episode() >= self.episode_limit:
                        break
            except InternalLimitError as error:
                return walk.transitions, error
        return walk.transitions, None


def _get_prefix(transitions: list[Transition], length: int) -> list[Any]:
    """Return the first `length` observations, as values that can be compared."""
    return [observations.make_hashable(step.next_observation) for step in transitions[:length]]


def describe_environment_instance(environment: Environment, settings: WorldSettings) -> GymWorld:
    """Return the world of an `environment` that the user steps in their own loop.

    It is reset once, takes trial steps only if it has goals or `Box` actions, and is never closed.
    """
    name = str(environment)
    observation, info = reset_environment(environment, name, None, next(iter(settings.reset_options or ()), None))
    settings = settings.model_copy(update={"source": lambda: _NonClosingWrapper(environment)})
    world = GymWorld(name, settings, environment, observation)
    world.infer_goals_and_repeat(observation, info)
    return world


class _NonClosingWrapper(gymnasium.Wrapper[Any, Any, Any, Any]):
    def close(self) -> None:
        """Do nothing, because the user owns the environment."""
