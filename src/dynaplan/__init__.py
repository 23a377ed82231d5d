"""Does planning with options help on your reinforcement-learning problem, and by how much?"""

import importlib.util
import sys
from typing import TYPE_CHECKING, Any

import gymnasium

if TYPE_CHECKING:
    from dynaplan.api.agents import make_agent
    from dynaplan.api.comparison.command import compare
    from dynaplan.api.planning import make_planner, plan
    from dynaplan.api.results import Results, load
    from dynaplan.api.running import run
    from dynaplan.api.shaping import shaped
    from dynaplan.api.solving import solve
    from dynaplan.core.errors import InputError, RunFailedError
    from dynaplan.core.transition import Transition
    from dynaplan.settings.experiment import Experiment
    from dynaplan.subgoals.experience import Experience
    from dynaplan.subgoals.option import Option
    from dynaplan.tabular.dyna.custom_search.search_view import SearchView
    from dynaplan.worlds.finite.arrays import FiniteMDP

# Numba imports `coverage` if it can, and crashes if that is merely a directory on `sys.path`, such as one of results.
if (_coverage_spec := importlib.util.find_spec("coverage")) and _coverage_spec.origin is None:
    sys.modules["coverage"] = None  # type: ignore[assignment]

__version__ = "0.3.0"
__all__ = [
    "Experience",
    "Experiment",
    "FiniteMDP",
    "InputError",
    "Option",
    "Results",
    "RunFailedError",
    "SearchView",
    "Transition",
    "compare",
    "load",
    "make_agent",
    "make_planner",
    "plan",
    "run",
    "shaped",
    "solve",
]

_EXPORT_MODULES = {
    "Experience": "subgoals.experience",
    "Experiment": "settings.experiment",
    "FiniteMDP": "worlds.finite.arrays",
    "InputError": "core.errors",
    "Option": "subgoals.option",
    "Results": "api.results",
    "RunFailedError": "core.errors",
    "SearchView": "tabular.dyna.custom_search.search_view",
    "Transition": "core.transition",
    "compare": "api.comparison.command",
    "load": "api.results",
    "make_agent": "api.agents",
    "make_planner": "api.planning",
    "plan": "api.planning",
    "run": "api.running",
    "shaped": "api.shaping",
    "solve": "api.solving",
}
"""The module that defines each public name. It is imported on first access, so that `import dynaplan` is fast."""


def __getattr__(name: str) -> Any:
    if name not in _EXPORT_MODULES:
        raise AttributeError(f"module 'dynaplan' has no attribute '{name}'")
    return getattr(importlib.import_module(f"dynaplan.{_EXPORT_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


_ENVIRONMENT_MODULE = "dynaplan.worlds.envs.registered"
gymnasium.register("dynaplan/GridWorld-v0", f"{_ENVIRONMENT_MODULE}:GridWorldEnv")
gymnasium.register("dynaplan/PinBall-v0", f"{_ENVIRONMENT_MODULE}:PinBallEnv")
gymnasium.register(
    "dynaplan/GrazingWorld-v0", f"{_ENVIRONMENT_MODULE}:GridWorldEnv", kwargs={"map": "grazing", "random_episodes": 200}
)
