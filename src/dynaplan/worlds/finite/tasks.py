"""`[world.tasks]` in a finite world: the sets of starts and goals, and the task sequence of a seed."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dynaplan.core.arrays import FloatArray, IntArray
from dynaplan.core.errors import InputError
from dynaplan.core.seeding import derive_seed
from dynaplan.settings.world import ANYWHERE, GoalSettings, WorldSettings, to_point_list
from dynaplan.worlds.finite.grid import convert_open_cell_to_state
from dynaplan.worlds.finite.mdp import HOLE, WALL, Mdp, compute_default_episode_limit, compute_default_gamma
from dynaplan.worlds.finite.reachability import Reachability
from dynaplan.worlds.schedule import build_schedule

RANDOM_EPISODE_LIMIT = 100
"""The step limit of random-phase episodes if starts are uniform. A random walk covers a distance of about √steps, so
many short walks try every action of a large map far sooner than one long walk."""
MAX_SAMPLING_ATTEMPTS = 1000
"""A goal is resampled if it equals the previous goal or no start reaches it. After this many attempts, repeats are
accepted; after twice as many, sampling fails."""


class FiniteTask(NamedTuple):
    start: int
    goal: int
    goal_index: int
    """The index in the list of goals, or 0 if `goals` is "anywhere"."""


class TaskSpace:
    """The validated start and goal sets of `settings.tasks` in `goal_free_mdp`."""

    def __init__(self, name: str, settings: WorldSettings, goal_free_mdp: Mdp) -> None:
        assert settings.tasks is not None
        self.name, self.settings = name, settings.tasks
        self.goal_reward = settings.goal_reward
        """The reward for entering the goal, or None to keep the transition's own reward."""
        self.has_listed_goals = self.settings.goals != ANYWHERE

        nonterminal_states = _find_nonterminal_states(goal_free_mdp)
        self.goals = self._resolve_states(self.settings.goals, "goals", goal_free_mdp, nonterminal_states)
        self.mdp = self._apply_starts(goal_free_mdp, nonterminal_states)
        self.has_uniform_starts = (
            len(self.mdp.start_states) >= len(nonterminal_states) and np.ptp(self.mdp.start_probabilities) == 0
        )
        self._reachability = Reachability(self.mdp)
        self._starts_by_component: dict[tuple[int, ...], tuple[IntArray, FloatArray]] = {}

        self._check_tasks(settings, nonterminal_states)
        self.goals = self.goals[self._reachability.find_reachable_states(self.mdp.start_states)[self.goals]]
        self.mdp = self._apply_defaults(settings)

    def get_episode_limit(self, is_random: bool) -> int:
        """Return the step limit of an episode. Random-phase episodes have no goal, so they are always limited."""
        is_short = is_random and self.has_uniform_starts
        return min(self.mdp.episode_limit, RANDOM_EPISODE_LIMIT) if is_short else self.mdp.episode_limit

    def sample_task(self, generator: np.random.Generator, previous_goal: int | None) -> FiniteTask:
        """Sample a goal other than `previous_goal`, then a start from which it is reachable."""
        for attempt in range(2 * MAX_SAMPLING_ATTEMPTS if len(self.goals) else 0):
            index = int(generator.random() * len(self.goals))
            goal = int(self.goals[index])
            may_repeat = len(self.goals) == 1 or attempt >= MAX_SAMPLING_ATTEMPTS
            if (may_repeat or goal != previous_goal) and self._has_start(goal):
                starts, cumulative_weights = self._find_starts_for_goal(goal)
                start = goal
                while start == goal:
                    start = int(starts[cumulative_weights.searchsorted(generator.random() * cumulative_weights[-1])])
                return FiniteTask(start, goal, index if self.has_listed_goals else 0)
        raise InputError(f"{self.name}: no goal of world.tasks can be reached from another state. Open a path to one.")

    def format_state(self, state: int) -> str:
        """Return `state` in the user's notation: "(row, column)" on a map, and otherwise its index."""
        return str(divmod(int(state), self.mdp.cells.shape[2]) if self.mdp.is_map else state)

    def _has_start(self, goal: int) -> bool:
        starts, _ = self._find_starts_for_goal(goal)
        return len(starts) > 1 or (len(starts) == 1 and starts[0] != goal)

    def _find_starts_for_goal(self, goal: int) -> tuple[IntArray, FloatArray]:
        """Return the starts that reach `goal`, and their cumulative probabilities. The result is cached per
        component."""
        component = self._reachability.get_component(goal)
        if component not in self._starts_by_component:
            # Bound the cache: a directed graph can have very many components.
            if len(self._starts_by_component) * len(self.mdp.start_states) > 10**6:
                self._starts_by_component.clear()
            reaches_goal = self._reachability.find_coreachable_states(np.array([goal]))[self.mdp.start_states]
            self._starts_by_component[component] = (
                self.mdp.start_states[reaches_goal],
                self.mdp.start_probabilities[reaches_goal].cumsum(),
            )
        return self._starts_by_component[component]

    def _apply_starts(self, goal_free_mdp: Mdp, nonterminal_states: IntArray) -> Mdp:
        if self.settings.starts is None:
            return goal_free_mdp
        starts = self._resolve_states(self.settings.starts, "starts", goal_free_mdp, nonterminal_states)
        for state in np.setdiff1d(starts, nonterminal_states)[:1]:
            raise InputError(f"{self.name}: world.tasks.starts has the terminal state {state}. Remove it.")
        return goal_free_mdp._replace(start_states=starts, start_probabilities=np.full(len(starts), 1 / len(starts)))

    def _resolve_states(
        self, locations: str | Sequence[Any], key: str, goal_free_mdp: Mdp, nonterminal_states: IntArray
    ) -> IntArray:
        """Return the distinct states of `locations`, in order. `key` is "goals" or "starts", for error messages."""
        description = f"{self.name}: world.tasks.{key}"
        if isinstance(locations, str):
            if not len(nonterminal_states):
                raise InputError(f"{description} has no state to draw from. Check the world.")
            return nonterminal_states
        if goal_free_mdp.is_map:
            states = [
                convert_open_cell_to_state(cells, cell, description)
                for cell in to_point_list(locations)
                for cells in goal_free_mdp.cells
            ]
        else:
            for state in locations:
                if isinstance(state, list) or state != int(state) or not 0 <= state < goal_free_mdp.state_count:
                    raise InputError(
                        f"{description} has {state}, which is no state. "
                        f"Give indices from 0 to {goal_free_mdp.state_count - 1}."
                    )
            states = [int(state) for state in locations]
        return np.array(list(dict.fromkeys(states)))

    def _check_tasks(self, settings: WorldSettings, nonterminal_states: IntArray) -> None:
        for goal in self.goals if self.has_listed_goals else []:
            if not self._has_start(goal):
                raise InputError(
                    f"{self.name}: the goal {self.format_state(goal)} of world.tasks cannot be reached from any other "
                    "state that is a start. Remove it, or open a path to it."
                )
        if isinstance(self.settings.starts, list):
            reaches_goal = self._reachability.find_coreachable_states(self.goals)[self.mdp.start_states]
            for start in self.mdp.start_states[~reaches_goal][:1]:
                raise InputError(
                    f"{self.name}: no goal of world.tasks can be reached from the start {self.format_state(start)}. "
                    "Remove it, or open a path from it."
                )
        outcomes = self.mdp.outcomes
        if not self.goal_reward and not outcomes["reward"][~outcomes["terminal"]].any():
            raise InputError(f"{self.name}: moves are free, so a task's goal gains nothing. Give world.goal_reward.")

    def _apply_defaults(self, settings: WorldSettings) -> Mdp:
        """Return the MDP with the listed goals, for figures, and a discount and episode limit for the longest task."""
        mdp, generator = self.mdp, np.random.default_rng(0)
        # Four samples are very likely to include the largest component of a disconnected world.
        sampled_goals = {self.sample_task(generator, None).goal for _ in range(4)}
        path_length = self._reachability.estimate_max_distance(mdp.start_states, self.goals, sorted(sampled_goals))
        gamma = compute_default_gamma(path_length, settings.slip)
        episode_limit = compute_default_episode_limit(path_length, settings.slip, int(mdp.is_open.sum()))
        if not mdp.is_map:  # the MDP's own defaults allow for steps that make little progress
            gamma, episode_limit = max(gamma, mdp.gamma), max(episode_limit, mdp.episode_limit)
        listed_goals = self.goals if self.has_listed_goals else self.goals[:0]
        return mdp._replace(
            gamma=settings.gamma or gamma,
            episode_limit=settings.episode_limit or episode_limit,
            limit_random_episodes=True,
            goal_states=listed_goals,
            schedule=build_schedule([GoalSettings(at=[[0, 0]])] * len(listed_goals), self.goal_reward or 0.0),
        )


class TaskSequence:
    """The lazily sampled tasks of `seed`. Results store only the seed, so the sampling order must not change."""

    def __init__(self, task_space: TaskSpace, seed: int) -> None:
        self._task_space, self._seed = task_space, seed
        self._tasks: list[FiniteTask] = []

    @functools.cached_property
    def _generator(self) -> np.random.Generator:
        return np.random.Generator(np.random.PCG64(derive_seed(self._seed, "tasks")))

    def __getitem__(self, index: int) -> FiniteTask:
        while len(self._tasks) <= index:
            self._tasks.append(
                self._task_space.sample_task(self._generator, self._tasks[-1].goal if self._tasks else None)
            )
        return self._tasks[index]


def _find_nonterminal_states(mdp: Mdp) -> IntArray:
    """Return the states that "anywhere" denotes: those that are not a wall, a hole or terminal in any layout."""
    if mdp.is_map:
        return np.flatnonzero(((mdp.cells != WALL) & (mdp.cells != HOLE)).all(axis=0))
    return np.flatnonzero(np.diff(mdp.outcome_offsets[:: mdp.action_count]))
