"""A stored run is reused exactly while the files, variables, modules and registrations that it read are unchanged."""

import contextlib
import importlib
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium
import loky
import pytest
from gymnasium.envs.registration import EnvSpec
from helpers import run_experiment

import dynaplan
from dynaplan.experiments.execution.jobs.runs import Run

ENVIRONMENT_SOURCE = """
import functools, glob, importlib, os, pathlib, sqlite3, gymnasium
{top_level}
class Environment(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Discrete(2), gymnasium.spaces.Discrete(2)
    def reset(self, seed=None, options=None):
        return 0, {{}}
    def step(self, action):
        return 1, float({reward}), True, False, {{}}
"""
AGENT_SOURCE = """
import functools, glob, importlib, os, pathlib, sqlite3
{top_level}
class Agent:
    def __init__(self, **settings):
        self.settings = settings
    def act(self, observation):
        return int({action})
    def learn(self, transition):
        pass
"""
READ_FILE = "pathlib.Path('value.txt').read_text()"
ACTION_AS_REWARD = {"source": "chooser:Environment", "episode_limit": 1}


class FirstActionAgent:
    def act(self, observation):
        return 0

    def learn(self, transition):
        pass


def write_environment(path, reward, top_level=""):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(ENVIRONMENT_SOURCE.format(reward=reward, top_level=top_level))


def write_agent(action, top_level=""):
    """Write an agent whose score is the value of the expression `action`. No trial step runs an agent's code."""
    write_environment("chooser.py", "action")
    Path("reader.py").write_text(AGENT_SOURCE.format(action=action, top_level=top_level))


def run_agents(world=ACTION_AS_REWARD, agents=None, **options):
    """Return the score and the key of each agent."""
    experiment = {"seeds": 1, "steps": 3, "world": world, "agents": agents or {"a": {"kind": "reader:Agent"}}}
    results = run_experiment(experiment, **options)
    scores = dict(results.summary().select("agent", "score").rows())
    return [(scores[variant.name], variant.candidates[0].key) for variant in results.reader.manifest.variants]


def run_world(source):
    return run_agents({"source": source, "episode_limit": 1}, {"a": {"kind": FirstActionAgent}})


def assert_tracks_input(set_input, run=run_agents):
    """Assert that the score follows the input, and that the runs of an earlier value of it are reused."""
    results = []
    for value in (0, 1, 1, 0):
        set_input(value)
        run_files = set(Path("out").glob("runs/*"))
        results += run()
        assert results[-1][0] == value
        assert (set(Path("out").glob("runs/*")) == run_files) == (len(results) > 2)
    assert results[0] == results[3] != results[1] == results[2]


def write_value(value):
    Path("value.txt").write_text(str(value))


def set_marker(value):
    Path("marker.flag").touch() if value else Path("marker.flag").unlink(missing_ok=True)


def unload_modules(prefix):
    """Remove the modules whose names start with `prefix` from `sys.modules`, as in a new process."""
    for name in [name for name in sys.modules if name.startswith(prefix)]:
        del sys.modules[name]
    importlib.invalidate_caches()


@pytest.fixture
def site_packages(monkeypatch):
    Path("site-packages").mkdir()
    monkeypatch.syspath_prepend(Path("site-packages").absolute())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield Path("site-packages")
    unload_modules("installed_")


@pytest.mark.parametrize(
    ("action", "top_level"),
    [
        (READ_FILE, ""),
        ("load()", f"load = functools.cache(lambda: {READ_FILE})"),
        ("polars.read_csv('value.txt', has_header=False).item()", "import polars"),
    ],
)
def test_file_read_by_an_agent_is_tracked(action, top_level):
    write_agent(action, top_level)
    assert_tracks_input(write_value)


def test_version_lookup_does_not_depend_on_the_files_of_the_project(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())  # as for a script in the project's directory
    write_agent("bool(importlib.metadata.version('numpy'))", "import importlib.metadata")
    expected = run_agents()
    Path("notes.txt").touch()
    assert run_agents() == expected


@pytest.mark.parametrize(
    "action",
    [
        "os.path.exists('marker.flag')",
        "pathlib.Path('marker.flag').is_file()",
        "len(glob.glob('*.flag'))",
        "len(list(pathlib.Path().rglob('*.flag')))",
        "'marker.flag' in os.listdir()",
    ],
)
def test_file_existence_is_tracked(action):
    write_agent(action)
    assert_tracks_input(set_marker)


@pytest.mark.parametrize(
    ("action", "top_level"),
    [
        ("os.getenv('TEST_ACTION')", ""),
        ("ACTION", "ACTION = os.environ['TEST_ACTION']"),
        ("os.environ.copy()['TEST_ACTION']", ""),
        ("os.environ.setdefault('TEST_ACTION', '0')", ""),
    ],
)
def test_environment_variable_is_tracked(action, top_level, monkeypatch):
    write_agent(action, top_level)
    assert_tracks_input(lambda value: monkeypatch.setenv("TEST_ACTION", str(value)))


def test_environment_variable_value_is_not_stored(monkeypatch):
    write_agent("len(os.environ['TEST_TOKEN']) > 0")
    monkeypatch.setenv("TEST_TOKEN", "confidential-value")
    run_agents()
    stored_bytes = b"".join(path.read_bytes() for path in Path("out").rglob("*") if path.is_file())
    assert b"TEST_TOKEN" in stored_bytes and b"confidential-value" not in stored_bytes


def test_dynamically_imported_module_is_tracked():
    write_agent("importlib.import_module('level' + '_one').ACTION")
    assert_tracks_input(lambda value: Path("level_one.py").write_text(f"ACTION = {value}"))


@pytest.mark.parametrize("source", ["installed_world.envs:Environment", lambda: sys.modules["installed_world"].make()])
def test_installed_package_edit_is_tracked(source, site_packages):
    write_environment(site_packages / "installed_world/envs.py", "REWARD", "from .constants import REWARD")
    (site_packages / "installed_world/__init__.py").write_text("from .envs import Environment as make")

    def install_version(value):
        (site_packages / "installed_world/constants.py").write_text(f"REWARD = {value}")
        unload_modules("installed_")
        importlib.import_module("installed_world")

    assert_tracks_input(install_version, lambda: run_world(source))


def test_variable_read_by_a_preimported_package_is_tracked(site_packages, monkeypatch):
    write_environment(site_packages / "installed_world.py", "REWARD", "REWARD = os.environ['TEST_REWARD']")

    def import_package(value):
        monkeypatch.setenv("TEST_REWARD", str(value))
        unload_modules("installed_")
        importlib.import_module("installed_world")

    assert_tracks_input(import_package, lambda: run_world("installed_world:Environment"))


def test_runs_of_a_package_that_was_upgraded_after_its_import_are_not_reused(site_packages, caplog):
    for reward in (0, 1):
        write_environment(site_packages / "installed_world.py", reward)
        assert run_world("installed_world:Environment")[0][0] == 0
    assert "the package installed_world changed after it was loaded" in caplog.text
    unload_modules("installed_")
    assert run_world("installed_world:Environment")[0][0] == 1


def test_registration_used_by_a_factory_is_tracked(monkeypatch):
    write_environment("registered.py", 0, "")
    with Path("registered.py").open("a") as file:
        file.write("def make(reward):\n    return gymnasium.wrappers.TransformReward(Environment(), lambda _: reward)")

    def register_environment(value):
        spec = EnvSpec("Registered-v0", "registered:make", kwargs={"reward": value})
        monkeypatch.setitem(gymnasium.registry, "Registered-v0", spec)

    assert_tracks_input(register_environment, lambda: run_world(lambda: gymnasium.make("Registered-v0")))


def test_file_read_by_a_preimported_module_is_tracked(monkeypatch):
    write_environment("library/preloaded.py", "REWARD", f"REWARD = {READ_FILE}")
    monkeypatch.syspath_prepend(Path("library").absolute())

    def import_module(value):
        write_value(value)
        unload_modules("preloaded")
        importlib.import_module("preloaded")

    assert_tracks_input(import_module, lambda: run_world("preloaded:Environment"))
    unload_modules("preloaded")


def test_cached_file_is_a_dependency_of_every_run_that_may_use_it():
    write_agent("load()", f"load = functools.cache(lambda: {READ_FILE})")
    agents = {name: {"kind": "reader:Agent", "name": name} for name in "ab"}
    for value in (0, 1):
        write_value(value)
        assert [score for score, _ in run_agents(agents=agents)] == [value, value]


def test_unrelated_changes_keep_results(monkeypatch):
    write_agent(f"{READ_FILE} if os.getenv('TEST_USED') is None else 0")
    write_value(1)
    agents = {"reader": {"kind": "reader:Agent"}, "other": {"kind": FirstActionAgent}}
    reader, other = run_agents(agents=agents)
    monkeypatch.setenv("TEST_UNUSED", "1")
    Path("notes.txt").write_text("unrelated")
    Path("unused.py").write_text("")
    os.utime("value.txt", (0, 0))
    assert run_agents(agents=agents) == [reader, other]
    write_value(0)
    assert [result in (reader, other) for result in run_agents(agents=agents)] == [False, True]


@pytest.mark.parametrize(
    "statement",
    [
        "pathlib.Path('log.txt').exists(); open('log.txt', 'a').write('step'); open('log.txt').read()",
        "os.makedirs(f'logs/{len(glob.glob(\"logs/*\"))}')",
        "sqlite3.connect('log.db').executescript('create table if not exists t (x); insert into t values (1)')",
        "os.environ.setdefault('TEST_DEFAULT', '1')",
    ],
)
@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_outputs_are_not_dependencies(statement):
    write_agent("log() or 1", f"def log():\n    {statement}")
    first_results = run_agents(seeds=2)
    os.environ.pop("TEST_DEFAULT", None)
    assert run_agents(seeds=2) == first_results
    os.environ.pop("TEST_DEFAULT", None)


def test_copied_project_reuses_runs_and_tracks_the_copied_files():
    Path("original").mkdir()
    with contextlib.chdir("original"):
        write_agent("pathlib.Path(__file__).with_name('value.txt').read_text()")
        write_value(0)
        original_results = run_agents()
    shutil.copytree("original", "copy")
    with contextlib.chdir("copy"):
        assert run_agents() == original_results
        write_value(1)
        assert run_agents()[0][0] == 1


def test_runs_without_a_record_are_reused_and_then_tracked(monkeypatch):
    write_environment("rewarding.py", "os.environ['TEST_REWARD']")
    monkeypatch.setenv("TEST_REWARD", "0")
    first_results = run_world("rewarding:Environment")
    shutil.rmtree("out/dependencies")  # as in format 2
    assert run_world("rewarding:Environment") == first_results
    assert len(list(Path("out/runs").iterdir())) == 1
    monkeypatch.setenv("TEST_REWARD", "1")
    assert run_world("rewarding:Environment")[0][0] == 1


def test_runs_with_a_damaged_record_are_not_reused():
    write_agent(READ_FILE)
    write_value(0)
    run_agents()
    next(Path("out/dependencies").iterdir()).write_text("{")
    write_value(1)
    assert dynaplan.load("out").summary()["score"][0] == 0
    assert run_agents()[0][0] == 1


def test_file_edited_between_runs_fails_later_runs():
    write_agent(READ_FILE)
    write_value(0)
    with pytest.raises(dynaplan.RunFailedError, match=r"value\.txt was edited"):
        run_agents(seeds=2, progress=lambda stage, fraction: write_value(int(fraction > 0)))
    assert run_agents(seeds=2)[0][0] == 1


def test_option_source_and_subgoal_predicate_inputs_are_tracked():
    source = f"import pathlib\ndef find(experience, rng):\n    return [1 + int({READ_FILE})]\n"
    Path("parts.py").write_text(source + f"def is_subgoal(state):\n    return state == 1 + int({READ_FILE})\n")
    agents = {
        "source": {"kind": "dyna-options", "options": {"source": "parts:find"}},
        "predicate": {"kind": "dyna-options", "options": {"subgoals": ["parts:is_subgoal"]}},
        "dyna": {},
    }
    keys = []
    for value in (0, 1):
        write_value(value)
        results = run_agents({"layout": "S..G"}, agents, set={"steps": 60, "random_steps": 50})
        keys.append([key for _, key in results])
    assert [before == after for before, after in zip(*keys, strict=True)] == [False, False, True]
    assert len(list(Path("out/dependencies").iterdir())) == 4


def test_checkpoint_is_not_resumed_after_a_dependency_changes(monkeypatch):
    Path("parts.py").write_text("import os\ndef find(experience, rng):\n    return [int(os.environ['TEST_SUBGOAL'])]")
    agents = {"a": {"kind": "dyna-options", "options": {"source": "parts:find"}}}
    restored_keys, restore = [], Run.restore

    def interrupt_at_checkpoint(stage, fraction):
        if any(Path("out").glob("checkpoints/*")):
            raise KeyboardInterrupt

    def run_with_subgoal(subgoal, **options):
        monkeypatch.setenv("TEST_SUBGOAL", str(subgoal))
        return run_agents({"layout": "S..G"}, agents, set={"steps": 60, "random_steps": 50}, **options)[0][1]

    monkeypatch.setattr(Run, "restore", lambda run, state: (restore(run, state), restored_keys.append(run.config.key)))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setenv("DYNAPLAN_CHECKPOINT_SECONDS", "0")
        run_with_subgoal(1, progress=interrupt_at_checkpoint)
    monkeypatch.setenv("DYNAPLAN_CHECKPOINT_SECONDS", "3600")
    run_with_subgoal(2)
    assert restored_keys == []
    assert [run_with_subgoal(1)] == restored_keys


def test_stored_dynamics_change_with_an_environment_variable(monkeypatch):
    write_environment("tabled.py", "REWARD", "REWARD = float(os.environ['TEST_REWARD'])")
    with Path("tabled.py").open("a") as file:
        file.write("    P = {state: {action: [(1.0, 1, REWARD, True)] for action in (0, 1)} for state in (0, 1)}")
    for reward in (1, 2):
        monkeypatch.setenv("TEST_REWARD", str(reward))
        run_world("tabled:Environment")
        reader = dynaplan.load("out").reader
        assert reader.load_world(reader.tuned_variants[0].candidate).mdp.outcomes["reward"].max() == reward


def test_inputs_are_tracked_on_threads():
    write_agent(READ_FILE)
    with ThreadPoolExecutor(2) as executor:
        assert_tracks_input(write_value, lambda: run_agents(executor=executor, workers=2, seeds=3))


def test_inputs_are_tracked_on_a_persistent_worker(tmp_path_factory, monkeypatch, caplog):
    write_agent("load()", f"load = functools.cache(lambda: {READ_FILE})")
    with loky.ProcessPoolExecutor(1, initializer=os.chdir, initargs=(tmp_path_factory.mktemp("worker"),)) as executor:
        assert_tracks_input(write_value, lambda: run_agents(executor=executor))
        write_agent("os.getenv('TEST_ACTION', 0)")
        monkeypatch.setenv("TEST_ACTION", "1")  # after the worker started
        run_agents(executor=executor)
    assert "TEST_ACTION changed after it was loaded, or differs on a worker" in caplog.text
    assert run_agents()[0][0] == 1
