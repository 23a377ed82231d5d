"""User code with deferred annotations (PEP 649) and lazy imports (PEP 810)."""

import sys
from pathlib import Path

import cloudpickle
import gymnasium
import pytest
from helpers import run_experiment

from dynaplan.experiments.execution.workers.pickling import pickle_task
from dynaplan.user_code.fingerprints import compute_fingerprint

SCRIPT_SOURCE = """
lazy import math
lazy import xml.dom.minidom
lazy import absent_package
lazy from fractions import Fraction
import dataclasses, functools, typing

type Alias = Undefined

@dataclasses.dataclass
class Settings[T: Undefined]:
    scale: Undefined = 2

class Pair(typing.NamedTuple):
    first: Undefined
    second: Alias = 1

def decorate(function: Alias):
    @functools.wraps(function)
    def wrapper(*arguments):
        return function(*arguments)
    return wrapper

class Policy:
    limit: Undefined = 1

    @decorate
    def compute(self, value: Undefined, offset: int = 1) -> Undefined:
        if value < 0:
            return absent_package.compute()
        tag = xml.dom.minidom.parseString("<ab/>").firstChild.tagName
        return math.floor(Fraction(value)) * Settings().scale + Pair(0).second + len(tag) + offset
"""
MODULE_SOURCE = """
from typing import TYPE_CHECKING
import dataclasses, gymnasium
if TYPE_CHECKING:
    from absent_package import Undefined

class Corridor(gymnasium.Env):
    metadata = {"render_modes": ["rgb_array"]}
    observation_space, action_space = gymnasium.spaces.Discrete(4), gymnasium.spaces.Discrete(2)
    def __init__(self, length: Undefined = 3):
        self.length = length
    def reset(self, *, seed: Undefined = None, options=None) -> Undefined:
        self.position = 0
        return 0, {}
    def step(self, action: Undefined):
        self.position += 1
        return self.position, -1.0, self.position == self.length, False, {}

gymnasium.register("DeferredCorridor-v0", Corridor)

@dataclasses.dataclass
class Agent:
    gamma: Undefined
    def act(self, observation: Undefined, mask: Undefined = None):
        return 0
    def learn(self, transition: Undefined):
        pass

def get_state(observation: Undefined):
    return int(observation)

def find_subgoals(experience: Undefined, rng: Undefined, count: Undefined):
    return [2]

def choose_backup(view: Undefined):
    return 0, 0
"""


def run_as_script(source):
    namespace = {"__name__": "__main__"}
    exec(source, namespace)
    return namespace


def test_script_class_round_trips_through_pickle_task():
    pickled = pickle_task(run_as_script(SCRIPT_SOURCE)["Policy"])
    policy = cloudpickle.loads(pickled)()
    assert b"xml.dom.minidom" in pickled
    assert policy.compute(3.5) == 3 * 2 + 1 + 2 + 1
    with pytest.raises(ImportError, match="absent_package"):
        policy.compute(-1)


def test_fingerprint_is_unchanged_by_resolving_lazy_imports():
    unused, used = run_as_script(SCRIPT_SOURCE), run_as_script(SCRIPT_SOURCE)
    used["Policy"]().compute(1)
    used["Undefined"] = int
    assert used["Policy"].__annotations__ == {"limit": int}
    assert compute_fingerprint(unused["Policy"]) == compute_fingerprint(used["Policy"])
    for old, new in (("lazy import math", "lazy import cmath as math"), ("Undefined = 2", "Undefined = 3")):
        edited = run_as_script(SCRIPT_SOURCE.replace(old, new))
        assert compute_fingerprint(edited["Policy"]) != compute_fingerprint(used["Policy"])


@pytest.mark.parametrize("source", ["deferred:Corridor", "deferred:DeferredCorridor-v0"])
def test_deferred_annotations_work_in_every_kind_of_user_code(source):
    Path("deferred.py").write_text(MODULE_SOURCE)
    agents = {
        "user": {"kind": "deferred:Agent"},
        "dyna": {"search_control": "deferred:choose_backup"},
        "dyna-options": {"options": {"source": "deferred:find_subgoals"}},
    }
    world = {"source": source, "state": "deferred:get_state", "episode_limit": 5}
    results = run_experiment({"seeds": 1, "steps": 18, "random_steps": 9, "world": world, "agents": agents})
    del gymnasium.registry["DeferredCorridor-v0"]
    assert results.summary()["score"].to_list() == [-3, -3, -3]


@pytest.mark.parametrize("is_script", [False, True])
def test_lazily_imported_module_and_its_data_are_dependencies(is_script):
    Path("lazy_settings.py").write_text("import pathlib\nACTION = int(pathlib.Path('action.txt').read_text())")
    source = "lazy import lazy_settings\nclass Agent:\n    def learn(self, step): pass\n"
    source += "    def act(self, observation): return lazy_settings.ACTION\n"
    Path("lazy_agent.py").write_text(source)
    kind = run_as_script(source)["Agent"] if is_script else "lazy_agent:Agent"
    world = {"layout": "S..G", "episode_limit": 10}
    for action, expected_score in ((3, -3), (3, -3), (2, -10), (3, -3)):
        Path("action.txt").write_text(str(action))
        results = run_experiment({"seeds": 1, "steps": 30, "world": world, "agents": {"lazy": {"kind": kind}}})
        assert results.summary()["score"][0] == expected_score
    assert len(list(Path("out/runs").iterdir())) == 2
    sys.modules.pop("lazy_settings")
