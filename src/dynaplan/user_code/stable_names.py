"""The names under which dynaplan's own classes, functions and fields enter run keys.

Stored runs are identified by these strings, so the values must never change. Moving a definition needs no edit
here. Renaming a class or a function changes its key in `_STABLE_NAMES`. Fields are matched by position, so renaming
one needs no edit, and a new field must be appended.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

_STABLE_NAMES = {
    "Dynamics": "dynaplan.worlds.finite.mdp:Dynamics",
    "Experience": "dynaplan.subgoals.experience:Experience",
    "Experiment": "dynaplan.settings.experiment:Experiment",
    "FiniteMDP": "dynaplan.worlds.finite.arrays:FiniteMDP",
    "GridWorldEnv": "dynaplan.worlds.environments:GridWorldEnv",
    "InputError": "dynaplan.core.errors:InputError",
    "Option": "dynaplan.subgoals.option:Option",
    "PinBallEnv": "dynaplan.worlds.environments:PinBallEnv",
    "Results": "dynaplan.api.results:Results",
    "RunFailedError": "dynaplan.core.errors:RunFailedError",
    "SearchView": "dynaplan.tabular.dyna.search_view:SearchView",
    "Transition": "dynaplan.core.transition:Transition",
    "compare": "dynaplan.api.comparison.command:compare",
    "load": "dynaplan.api.results:load",
    "make_agent": "dynaplan.api.agents:make_agent",
    "make_planner": "dynaplan.api.planning:make_planner",
    "plan": "dynaplan.api.planning:plan",
    "run": "dynaplan.api.running:run",
    "shaped": "dynaplan.api.shaping:shaped",
    "solve": "dynaplan.api.solving:solve",
}
"""The stable "module:name" of each definition, by its current qualified name in any module of dynaplan."""

_STABLE_FIELDS = {
    "FiniteMDP": ("transitions", "rewards", "start", "terminal", "states", "_numbers"),
    "Option": ("initiation", "policy", "termination", "name"),
}
OUTCOME_FIELDS = ("probability", "reward", "next_state", "goal", "terminal")
"""The fields of the outcome array of a finite world."""


def get_stable_name(module_name: str, qualified_name: str) -> tuple[str, str]:
    """Return the module name and the qualified name that identify an installed class or function in a key."""
    if module_name.partition(".")[0] != "dynaplan" or qualified_name not in _STABLE_NAMES:
        return module_name, qualified_name
    stable_module, _, stable_name = _STABLE_NAMES[qualified_name].partition(":")
    return stable_module, stable_name


def get_stable_state(value: Any, state: Any) -> Any:
    """Return the pickled `state` of `value`, with stable field names if it is one of dynaplan's dataclasses."""
    value_type = type(value)
    if value_type.__module__.partition(".")[0] != "dynaplan" or value_type.__qualname__ not in _STABLE_FIELDS:
        return state
    names = [field.name for field in dataclasses.fields(value)]
    stable_names = get_stable_fields(names, _STABLE_FIELDS[value_type.__qualname__])
    return {stable_name: getattr(value, name) for stable_name, name in zip(stable_names, names, strict=True)}


def get_stable_fields(names: Sequence[str], stable_names: Sequence[str]) -> list[str]:
    """Return `stable_names`, followed by those of `names` that were added after them."""
    return [*stable_names, *names[len(stable_names) :]]
