"""`solve`: the exact optimum of a finite world."""

import functools
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dynaplan.core.arrays import FloatArray
from dynaplan.core.errors import InputError
from dynaplan.worlds.finite.mdp import Mdp
from dynaplan.worlds.loading import load_world
lazy from dynaplan.dynamic_programming.evaluation import ReturnEvaluator
lazy from dynaplan.dynamic_programming.infinite_horizon import compute_optimal_values


@dataclass(frozen=True, eq=False)
class Solution:
    """The result of `solve`."""

    states: int
    """The number of states. On a map, the number of open cells."""
    gamma: float
    start_value: float
    """The expected optimal discounted value of the start distribution, with no time limit."""
    values: FloatArray
    """The optimal value of each state. NaN in walls and, if `gamma` is 1, in states that no start leads to."""
    episode_limit: int
    _mdp: Mdp = field(repr=False)

    @functools.cached_property
    def best_return(self) -> float:
        """The maximum expected undiscounted return within `episode_limit` steps, computed on first access."""
        return ReturnEvaluator(self._mdp).best_return


def solve(world: Any, gamma: float | None = None, **settings: Any) -> Solution:
    """Solve `world` with its initial walls and rewards. `gamma` and `settings` are keys of the `[world]` table."""
    loaded_world = load_world({"source": world} | settings | ({} if gamma is None else {"gamma": gamma}))
    mdp = loaded_world.mdp
    if mdp is None:
        raise InputError(
            f"{loaded_world.name} cannot be solved exactly, because {loaded_world.no_mdp_reason}. "
            "Give a map, a FiniteMDP, or an environment that its own transitions describe."
        )
    if loaded_world.settings.tasks:
        raise InputError(f"{loaded_world.name} has an optimum for each task. Remove world.tasks, and give one goal.")
    values = np.where(loaded_world.find_dead_ends(), -np.inf, compute_optimal_values(mdp, mdp.gamma))
    start_value = float(values[mdp.start_states] @ mdp.start_probabilities)
    return Solution(int(mdp.is_open.sum()), mdp.gamma, start_value, values, mdp.episode_limit, mdp)
