"""Gymnasium's toy-text environments, which are stepped in compiled code from their transition table `P`.

Their `step` only samples from `P`, and their `reset` from `initial_state_distrib`, so they need no trial steps.
"""

from typing import Any, Literal

import gymnasium
import numpy as np

from dynaplan.core.arrays import BoolArray
from dynaplan.core.errors import InputError
from dynaplan.settings.world import WorldSettings
from dynaplan.worlds.external import transition_table
from dynaplan.worlds.external.factory import make_raw_environment
from dynaplan.worlds.external.gym_world import GymWorld
from dynaplan.worlds.external.validation import CheckedEnvironment
from dynaplan.worlds.finite.mdp import Dynamics, Mdp, make_stationary_mdp
from dynaplan.worlds.finite.tasks import TaskSpace
from dynaplan.worlds.finite.world import FiniteEnv
from dynaplan.worlds.world import Environment

_TABLE_ARGUMENTS = {
    "gymnasium.envs.toy_text.cliffwalking:CliffWalkingEnv": {"is_slippery"},
    "gymnasium.envs.toy_text.frozen_lake:FrozenLakeEnv": {
        "desc",
        "map_name",
        "is_slippery",
        "success_rate",
        "reward_schedule",
    },
    "gymnasium.envs.toy_text.taxi:TaxiEnv": {"is_rainy", "rainy_probability", "fickle_passenger", "fickle_probability"},
}
"""By entry point, the arguments that affect only `P` and the starts. `is_toy_text` excludes two special values."""
_MAKE_ARGUMENTS = {"max_episode_steps", "disable_env_checker"}


def is_toy_text(settings: WorldSettings) -> bool:
    """Return whether `settings.source` is the id of a toy-text environment whose `P` is fixed and complete.

    A factory never qualifies, because it is arbitrary user code.
    """
    spec = gymnasium.registry.get(settings.source) if isinstance(settings.source, str) else None
    if spec is None or spec.additional_wrappers or settings.state is not None:
        return False
    if not isinstance(spec.entry_point, str) or spec.entry_point not in _TABLE_ARGUMENTS:
        return False
    arguments = spec.kwargs | settings.kwargs
    has_random_map = arguments.get("desc") is None and arguments.get("map_name", "4x4") is None
    are_arguments_known = arguments.keys() <= _TABLE_ARGUMENTS[spec.entry_point] | _MAKE_ARGUMENTS
    return are_arguments_known and not has_random_map and not arguments.get("fickle_passenger")


class ToyTextWorld(GymWorld):
    """Built-in agents step `mdp`. Agents written in Python, and `watch`, step the Gymnasium environment."""

    mdp: Mdp
    compiled_step: Literal["numba", "jax"] | None = "numba"

    @property
    def method_description(self) -> str:
        return (
            f"The built-in agents step {self.name} in compiled code, from its table P, with its own starts, time limit "
            "and any action masks. That draws other random numbers than its step does."
        )

    def probe_environment(self, environment: Any) -> None:
        base_env = environment.unwrapped
        try:
            self.unmasked_dynamics = transition_table.build_dynamics(
                self, transition_table.read_rows(self, environment)
            )
        except transition_table.UntrustedTableError as error:
            raise InputError(f"{self.name} cannot be used, because {error}. Check world.kwargs.") from None
        if not np.isfinite(base_env.initial_state_distrib).all():
            raise InputError(f"{self.name} has no start. Put an S in world.kwargs.desc.")
        if self.settings.tasks:
            self.unmasked_dynamics, goal_reward = _remove_builtin_goal(self.unmasked_dynamics)
            if self.settings.goal_reward is None:
                self.settings = self.settings.model_copy(update={"goal_reward": goal_reward})

        dynamics = self.unmasked_dynamics
        if hasattr(base_env, "action_mask"):
            dynamics = dynamics.remove_masked_actions(
                np.array([base_env.action_mask(state) for state in base_env.P], bool)
            )
            self.has_masked_actions = True
        self.mdp = make_stationary_mdp(dynamics, base_env.initial_state_distrib, self.settings, self.episode_limit)
        self.key_material = self.mdp.outcomes
        if self.settings.tasks:
            self.task_space = TaskSpace(self.name, self.settings, self.mdp)
            self.mdp = self.task_space.mdp
            self.gamma, self.episode_limit = self.mdp.gamma, self.mdp.episode_limit

    def make_environment(
        self, random_episodes: int = 0, random_steps: int = 0, render_mode: str | None = None
    ) -> Environment:
        if self.settings.tasks:
            return _ToyTextTaskEnv(self, random_episodes, random_steps, render_mode)
        return super().make_environment(random_episodes, random_steps, render_mode)


class _ToyTextTaskEnv(FiniteEnv):
    """Steps `world.mdp`, because a toy-text environment cannot move its goal, and uses the original only to render.

    A masked action has the same outcomes as in the original environment.
    """

    def __init__(self, world: ToyTextWorld, random_episodes: int, random_steps: int, render_mode: str | None) -> None:
        unmasked_mdp = world.mdp._replace(**world.unmasked_dynamics._asdict())
        super().__init__(world, random_episodes, random_steps, render_mode, unmasked_mdp)
        self._render_environment = None
        if render_mode:
            self._render_environment = CheckedEnvironment(make_raw_environment(world.settings, render_mode), world)
            self._render_environment.reset(seed=0)

    def close(self) -> None:
        if self._render_environment:
            self._render_environment.close()

    def _render_frame(self, episode_count: int, step_count: int) -> Any:
        assert self._render_environment is not None
        self._render_environment.inner.unwrapped.s = self.state
        return self._render_environment.render()


def _remove_builtin_goal(dynamics: Dynamics) -> tuple[Dynamics, float | None]:
    """Return `dynamics` without the environment's own goal, and the default reward of a task's goal.

    If the goal state has outgoing transitions, as in Taxi and CliffWalking, entering it becomes a nonterminal move.
    FrozenLake's goal is absorbing, so it becomes a hole. The goal reward is None unless the move reward is 0.
    """
    outcomes, origins = dynamics.outcomes.copy(), dynamics.compute_pair_indices() // dynamics.action_count
    is_terminal = outcomes["terminal"].copy()
    is_nonabsorbing: BoolArray = np.bincount(origins, outcomes["next_state"] != origins, dynamics.state_count) > 0
    move_reward = float(np.median(outcomes["reward"][~is_terminal])) if not is_terminal.all() else 0.0
    terminal_rewards = outcomes["reward"][is_terminal & is_nonabsorbing[origins]]

    is_next_nonabsorbing = is_nonabsorbing[outcomes["next_state"]]
    outcomes["terminal"] = is_terminal & ~is_next_nonabsorbing
    outcomes["reward"][is_terminal & is_next_nonabsorbing] = move_reward
    outcomes["reward"][is_terminal & ~is_next_nonabsorbing] = terminal_rewards.min(initial=move_reward)
    has_actions = np.repeat(is_nonabsorbing, dynamics.action_count)
    goal_reward = float(terminal_rewards.max(initial=0)) if move_reward == 0 else None
    return dynamics._replace(outcomes=outcomes).remove_masked_actions(has_actions), goal_reward
