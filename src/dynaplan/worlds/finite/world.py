"""The `World` and the Gymnasium environment of a finite MDP."""

from typing import Any, Literal

import numpy as np
from gymnasium import spaces

from dynaplan.core.arrays import IntArray
from dynaplan.core.errors import InputError
from dynaplan.core.jit import make_box, make_random_state
from dynaplan.settings.world import WorldSettings
from dynaplan.worlds.envs.base import WorldEnv
from dynaplan.worlds.finite import sampling
from dynaplan.worlds.finite.mdp import MARK, Mdp
from dynaplan.worlds.finite.tasks import TaskSequence, TaskSpace
from dynaplan.worlds.rendering import render_map
from dynaplan.worlds.world import World, WorldSpaces


class FiniteWorld(World):
    """A world with known finite dynamics: a map, or an MDP from arrays."""

    mdp: Mdp
    compiled_step: Literal["numba", "jax"] | None = "numba"

    def __init__(self, name: str, settings: WorldSettings, mdp: Mdp) -> None:
        if settings.tasks:
            self.task_space = TaskSpace(name, settings, mdp)
            mdp = self.task_space.mdp
        self.name, self.settings, self.mdp = name, settings, mdp
        self.has_masked_actions = not mdp.is_map and not mdp.compute_action_mask().all()
        self.spaces = WorldSpaces(
            range(mdp.action_count),
            spaces.Discrete(mdp.state_count),
            range(mdp.state_count),
            has_masks=self.has_masked_actions,
        )
        self.gamma, self.episode_limit = mdp.gamma, mdp.episode_limit
        self.limit_random_episodes = mdp.limit_random_episodes
        self.schedule = mdp.schedule
        self.key_material = _get_key_material(settings, mdp)
        if (mdp.cells == MARK).any():
            self.option_defaults = {"source": "marks"}
        elif not (mdp.is_map and len(mdp.goal_states)):
            self.option_defaults = {"source": "eigen"}

    def make_environment(
        self, random_episodes: int = 0, random_steps: int = 0, render_mode: str | None = None
    ) -> WorldEnv:
        return FiniteEnv(self, random_episodes, random_steps, render_mode)


def _get_key_material(settings: WorldSettings, mdp: Mdp) -> Any:
    """Return the parsed data that enters the run key, or None.

    Stored runs may have parsed two inputs differently: a numeric `terminal` mask, and a map header with no `type`.
    """
    terminal = np.asarray(getattr(settings.source, "terminal", ()))
    if terminal.dtype.kind in "iuf" and terminal.size == mdp.state_count:
        return mdp.outcomes["terminal"].copy()
    first_words = (settings.layout or "")[:1000].lower().split()
    return mdp.cells if "height" in first_words and first_words[0] != "type" else None


class FiniteEnv(WorldEnv):
    """Steps with the same Numba functions as a compiled run, so equal seeds give equal transitions.

    `unmasked` defines the outcomes of masked actions. If it is None, a masked action raises a `ValueError`.
    """

    def __init__(
        self,
        world: World,
        random_episodes: int,
        random_steps: int,
        render_mode: str | None,
        unmasked: Mdp | None = None,
    ) -> None:
        assert world.mdp is not None
        super().__init__(world, random_episodes, random_steps, render_mode)
        self.world = unmasked or world.mdp
        self._masks = world.mdp.compute_action_mask().astype(np.int8) if world.has_masked_actions else None
        self._rejects_masked_actions = world.has_masked_actions and unmasked is None
        seed = int(self.np_random.integers(2**62))
        self._random, self._task_space = make_random_state(seed, "world"), world.task_space
        self._tasks = TaskSequence(self._task_space, seed) if self._task_space else None
        self._task_record = sampling.make_task_record(self._task_space)
        self._boxed_arguments = make_box((self.world, self._task_record, self._random))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        state, info = super().reset(seed=seed, options=options)
        return state, info if self._masks is None else info | {"action_mask": self._masks[state]}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self._masks is None:
            return super().step(action)
        if self._rejects_masked_actions and action in self.action_space and not self._masks[self.state, action]:
            raise ValueError(f"the action {action} is masked in state {self.state}")
        state, reward, terminated, truncated, info = super().step(action)
        return state, reward, terminated, truncated, info | {"action_mask": self._masks[state]}

    def _render_frame(self, episodes: int, steps: int) -> IntArray | None:
        if not self.world.is_map:
            return None
        task = self._tasks[self.task_index] if self._tasks and self.task_index is not None else None
        rendered_mdp = (
            self.world._replace(start_states=np.array([task.start]), goal_states=np.array([task.goal]))
            if task
            else self.world
        )
        return np.array(render_map(rendered_mdp, self.state, steps))

    def __getstate__(self) -> dict[str, Any]:
        # A scalar record is read-only after unpickling, so it is stored in an array.
        return vars(self) | {"_boxed_arguments": None, "_task_record": np.array([self._task_record])}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _task_record=state["_task_record"][0])
        self._boxed_arguments = make_box((self.world, self._task_record, self._random))

    def _sample_start_state(self, seed: int | None) -> int:
        if seed is not None:
            self._random[:] = make_random_state(seed, "world")
            self._tasks = TaskSequence(self._task_space, seed) if self._task_space else None
        if self._tasks:
            sampling.set_task(
                self._task_record, self._task_space, None if self.task_index is None else self._tasks[self.task_index]
            )
        return sampling.sample_start_state_boxed(self._boxed_arguments)

    def _get_goal_observation(self) -> int:
        return int(self._task_record["goal"])

    def _get_random_episode_limit(self) -> int:
        assert self._task_space is not None
        return self._task_space.get_episode_limit(is_random=True)

    def _validate_state(self, state: Any) -> int:
        if state not in self.observation_space or not self.world.is_open[state]:
            raise InputError(f"The state {state!r} is not an open cell. Give row × columns + column.")
        return int(state)

    def _apply_action(self, action: int, episodes: int, steps: int) -> tuple[float, bool, int]:
        self.state, reward, terminated, goal = sampling.step_boxed(
            self._boxed_arguments, self.state, action, episodes, steps
        )
        return reward, terminated, goal

    def _get_observation(self) -> int:
        return int(self.state)
