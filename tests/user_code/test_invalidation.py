"""Changes to user code and data invalidate stored runs and imported modules."""

import importlib
import os
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium
import loky
import numpy as np
import pytest
from helpers import ProbeEnv, run_experiment

import dynaplan
from dynaplan.experiments.configuration.experiment_plan import make_plan
from dynaplan.experiments.execution.workers import user_files
from dynaplan.user_code.fingerprints import compute_fingerprint
from dynaplan.user_code.modules import set_import_directories
from dynaplan.user_code.recording.hooks import record_dependencies

ENVIRONMENT_SOURCE = """
import functools, pathlib, gymnasium
{top_level}
class Env(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Discrete(2), gymnasium.spaces.Discrete(2)
    def __init__(self, **keywords):
        self.keywords = keywords
    def reset(self, seed=None, options=None):
        return 0, {{}}
    def step(self, action):
        return 1, float({reward}), True, False, {{}}
"""
EXPERIMENT_TOML = 'seeds = 1\nsteps = 5\n[world]\nsource = "reward_env:Env"\n[agents.q-learning]\n'
READ_FILE = "pathlib.Path('reward.txt').read_text()"
READ_PATTERNS = {
    "in a step": {"reward": READ_FILE},
    "on import": {"top_level": f"REWARD = {READ_FILE}", "reward": "REWARD"},
    "once, and cached": {"top_level": f"reward = functools.cache(lambda: {READ_FILE})", "reward": "reward()"},
    "beside the module": {"reward": "pathlib.Path(__file__).with_name('reward.txt').read_text()"},
}


def write_project(directory=".", reward=READ_FILE, top_level=""):
    Path(directory).mkdir(exist_ok=True)
    Path(directory, "reward_env.py").write_text(ENVIRONMENT_SOURCE.format(top_level=top_level, reward=reward))
    Path(directory, "e.toml").write_text(EXPERIMENT_TOML)
    return Path(directory, "e.toml")


def run_and_get_score(experiment, **options):
    return run_experiment(experiment, **options).summary()["score"][0]


def list_run_files():
    return set(Path("out/runs").iterdir())


@pytest.fixture(scope="module")
def persistent_worker(tmp_path_factory):
    """A worker that serves many commands and has a separate working directory, like a Dask worker."""
    with loky.ProcessPoolExecutor(1, initializer=os.chdir, initargs=(tmp_path_factory.mktemp("worker"),)) as executor:
        yield executor


@pytest.fixture(params=["in this process", "on a persistent worker"])
def executor_options(request):
    return {"executor": request.getfixturevalue("persistent_worker")} if "worker" in request.param else {}


@pytest.mark.parametrize("read_pattern", READ_PATTERNS)
def test_edited_data_file_invalidates_runs_and_reverting_restores_them(read_pattern, executor_options):
    experiment = write_project(**READ_PATTERNS[read_pattern])
    for reward in (1, 2):
        Path("reward.txt").write_text(str(reward))
        assert run_and_get_score(experiment, **executor_options) == reward
    run_files_before = list_run_files()
    for reward in (2, 1):
        Path("reward.txt").write_text(str(reward))
        assert run_and_get_score(experiment, **executor_options) == reward
    assert list_run_files() == run_files_before


def test_modules_are_reloaded_per_directory_and_after_an_immediate_edit(executor_options):
    first, second = write_project("first", reward=1), write_project("second", reward=2)
    assert [run_and_get_score(experiment, **executor_options) for experiment in (first, second, first)] == [1, 2, 1]
    write_project("first", reward=3)
    assert run_and_get_score(first, **executor_options) == 3


def test_module_imported_within_a_function_is_part_of_the_key(executor_options):
    experiment = write_project(
        top_level="def reward():\n    from levels import easy\n    return easy.REWARD", reward="reward()"
    )
    Path("levels").mkdir()
    for reward in (1, 2):
        Path("levels/easy.py").write_text(f"REWARD = {reward}")
        assert run_and_get_score(experiment, **executor_options) == reward


def test_preimported_module_is_reimported_after_an_edit_and_supports_reload(monkeypatch):
    experiment = write_project(reward=1)
    set_import_directories(Path("elsewhere").absolute())
    monkeypatch.syspath_prepend(Path.cwd())
    module = importlib.import_module("reward_env")
    write_project(reward=2)
    assert run_and_get_score(experiment) == 2
    assert importlib.reload(module) is module


def test_results_import_the_environment_from_their_project_directory():
    first = run_experiment(write_project("first", reward=1), "one")
    run_experiment(write_project("second", reward=200), "two")
    assert 0 < first.agent("q-learning", seed=5).values(0).max() <= 1


def test_retraining_with_changed_data_logs_a_warning(caplog):
    Path("reward.txt").write_text("1")
    results = run_experiment(write_project(), seeds=2)
    results.agent("q-learning", seed=1)
    assert not caplog.text
    Path("reward.txt").write_text("2")
    results.agent("q-learning", seed=1)
    assert "is not the agent whose run is stored" in caplog.text


@pytest.mark.parametrize("read_pattern", ["in a step", "beside the module"])
def test_data_files_are_sent_to_a_worker_without_them(read_pattern, persistent_worker):
    experiment = write_project(**READ_PATTERNS[read_pattern])
    Path("reward.txt").write_text("7")

    def remove_files(stage, fraction):
        for name in ("reward.txt", "reward_env.py"):
            Path(name).unlink(missing_ok=True)

    assert run_and_get_score(experiment, executor=persistent_worker, progress=remove_files) == 7


def test_oversized_missing_data_file_is_named_in_the_failure(persistent_worker, monkeypatch):
    monkeypatch.setattr(user_files, "MAX_SENT_DATA_BYTES", 0)
    Path("reward.txt").write_text("7")
    with pytest.raises(dynaplan.RunFailedError, match=r"reward\.txt is missing on this worker"):
        run_and_get_score(
            write_project(), executor=persistent_worker, progress=lambda *_: Path("reward.txt").unlink(missing_ok=True)
        )


def test_data_file_edited_during_a_command_fails_its_runs(executor_options):
    Path("reward.txt").write_text("1")
    with pytest.raises(dynaplan.RunFailedError, match=r"reward\.txt was edited"):
        run_and_get_score(write_project(), progress=lambda *_: Path("reward.txt").write_text("2"), **executor_options)
    Path("reward.txt").write_text("1")
    assert run_and_get_score("e.toml", **executor_options) == 1


def test_file_named_in_kwargs_is_tracked_without_an_audit_event():
    experiment = write_project(
        top_level="import polars", reward="polars.scan_csv(self.keywords['path']).collect().item()"
    )
    for reward in (1, 2):
        Path("reward.csv").write_text(f"reward\n{reward}\n")
        assert (
            run_and_get_score(experiment, set={"world.kwargs.path": "reward.csv", "world.episode_limit": 1}) == reward
        )


def test_data_files_exclude_written_and_installed_files():
    for name in ("data", "in a thread", "log"):
        Path(name).write_text("1")
    with record_dependencies() as recorder:
        Path("data").read_text()
        with ThreadPoolExecutor(1) as executor:
            executor.submit(Path("in a thread").read_text)
        with Path("log").open("a"):
            Path("log").read_text()
        Path(np.__file__).read_text()
    assert [path.name for path in recorder.data_files] == ["data", "in a thread"]


def test_data_files_are_recorded_under_an_installed_launcher():
    Path("data").write_text("1")
    namespace = {"__name__": "launcher", "record_dependencies": record_dependencies, "Path": Path}
    launcher = "with record_dependencies() as recorder:\n    Path('data').read_text()"
    exec(compile(launcher, "/somewhere/site-packages/launcher.py", "exec"), namespace)
    assert [path.name for path in namespace["recorder"].data_files] == ["data"]


def test_runs_with_an_unseeded_generator_are_reused():
    experiment = write_project(top_level="import numpy; noise = numpy.random.default_rng()", reward="noise.random()")
    assert run_and_get_score(experiment) == run_and_get_score(experiment)
    class_experiment = {
        "seeds": 1,
        "steps": 5,
        "world": {"source": sys.modules["reward_env"].Env},
        "agents": {"q-learning": {}},
    }
    assert run_and_get_score(class_experiment) == run_and_get_score(class_experiment)
    noise = random.Random()
    closure_experiment = class_experiment | {"world": {"source": lambda: ProbeEnv(reward=noise.random())}}
    assert run_and_get_score(closure_experiment) == run_and_get_score(closure_experiment)


def test_changed_registration_changes_the_run_key(monkeypatch):
    def compute_run_keys(reward):
        spec = gymnasium.envs.registration.EnvSpec("Custom-v0", ProbeEnv, kwargs={"reward": reward})
        monkeypatch.setitem(gymnasium.registry, "Custom-v0", spec)
        return set(
            make_plan(dynaplan.Experiment(steps=5, world={"source": "Custom-v0"}, agents={"dyna": {}})).run_configs
        )

    assert compute_run_keys(1.0) == compute_run_keys(1.0) != compute_run_keys(2.0)


class SlottedValue:
    __slots__ = ("value",)

    def __init__(self, value):
        self.value = value

    def get_value(self):
        return self.value


@pytest.mark.parametrize(
    "make_value",
    [
        lambda n: SlottedValue(n).get_value,
        lambda n: SlottedValue(np.r_[np.zeros(2000), n, np.zeros(2000)]),
        lambda n: np.zeros(2, ["i4", "f4"][n]),
        lambda n: np.array([SlottedValue(n)]),
        lambda n: np.random.default_rng(n),
        lambda n: {(0, 0): n, "mixed keys": 0},
        lambda n: lambda: n,
    ],
)
def test_fingerprint_depends_on_object_contents(make_value):
    assert (
        compute_fingerprint(make_value(0)) == compute_fingerprint(make_value(0)) != compute_fingerprint(make_value(1))
    )
