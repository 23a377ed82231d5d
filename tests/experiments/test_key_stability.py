"""Keys do not depend on the Python names of dynaplan's own code. The literals are those that format 2 stored."""

import dataclasses
from typing import Annotated

import gymnasium
import numpy as np
import pytest
from helpers import make_run_config

import dynaplan
from dynaplan.experiments.configuration import keys
from dynaplan.experiments.configuration.experiment_plan import make_plan
from dynaplan.settings.base import OMIT_DEFAULT, Settings
from dynaplan.settings.run import dump_settings
from dynaplan.user_code.dependencies import hash_dependency
from dynaplan.user_code.fingerprints import compute_fingerprint
from dynaplan.user_code.recording.inputs import Dependency
from dynaplan.user_code.references import compute_settings_fingerprint
from dynaplan.user_code.stable_names import get_stable_name

FINITE_MDP = dynaplan.FiniteMDP([[[1, 0], [0.5, 0.5]], [[0, 1], [0, 1]]], [[-1, -2], [0, 0]], terminal=[1])
PUBLIC_CLASSES = [dynaplan.Transition, dynaplan.Experience, dynaplan.SearchView, dynaplan.FiniteMDP, dynaplan.Option]
OPTION_DIGEST, PUBLIC_CLASSES_DIGEST = "b570a0694da554c94ebc", "6d24f41ab81051e4a749"


@pytest.mark.parametrize(
    ("world", "run_key", "world_key"),
    [
        ({"layout": "S..G"}, "f0ae583d4ece4c6a2eda", "5b5a71db33ec67b99fb1"),
        ({"source": FINITE_MDP}, "be16f9de6dab2cca6780", "34d3303abf1fbe5be2a4"),
        ({"source": "river-swim"}, "6e8ea3d1ee04d0476872", "6f4c7988ac1c30f6f72d"),
        ({"source": "FrozenLake-v1"}, "f99f889309164dc8182c", "cd5a8c37a858554bb974"),
        ({"source": "dynaplan/GrazingWorld-v0"}, "07316bd7664c2aa54bb2", "f477e32d6e8d92e7a7c4"),
    ],
)
def test_keys_are_those_of_format_2(world, run_key, world_key):
    (config,) = make_plan(dynaplan.Experiment(steps=10, world=world, agents={"q-learning": {}})).run_configs.values()
    assert (config.key, config.world_key) == (run_key, world_key)


@pytest.mark.parametrize("is_moved", [False, True])
def test_public_classes_keep_their_digests_in_another_module(is_moved, monkeypatch):
    for public_class in PUBLIC_CLASSES if is_moved else []:
        monkeypatch.setattr(public_class, "__module__", "dynaplan.moved")
    assert compute_fingerprint(PUBLIC_CLASSES) == PUBLIC_CLASSES_DIGEST
    assert compute_fingerprint(dynaplan.Option(bool, int, float, "a")) == OPTION_DIGEST


def test_renamed_dataclass_fields_keep_the_digest():
    option_class = dataclasses.make_dataclass("Option", ["a", "b", "c", "d"], frozen=True, module="dynaplan.moved")
    assert compute_fingerprint(option_class(bool, int, float, "a")) == OPTION_DIGEST
    assert compute_fingerprint(option_class(bool, int, float, "b")) != OPTION_DIGEST


def test_renamed_outcome_fields_keep_the_world_key():
    world = make_run_config("river-swim", "q-learning", steps=10).world
    expected_key, outcomes = keys.make_world_key(world, ""), world.key_material
    renamed_dtype = [(f"renamed_{name}", outcomes.dtype[name]) for name in outcomes.dtype.names]
    world.key_material = outcomes.astype(np.dtype(renamed_dtype))
    assert keys.make_world_key(world, "") == expected_key
    world.key_material["renamed_reward"] += 1
    assert keys.make_world_key(world, "") != expected_key


def test_moved_entry_point_keeps_the_registration_digests(monkeypatch):
    settings = {"source": "dynaplan/GridWorld-v0"}
    registration = Dependency("registration", settings["source"])
    expected_digests = compute_settings_fingerprint(settings), hash_dependency(registration)
    monkeypatch.setattr(gymnasium.spec(settings["source"]), "entry_point", "dynaplan.moved:GridWorldEnv")
    assert (compute_settings_fingerprint(settings), hash_dependency(registration)) == expected_digests


def test_every_public_name_has_a_stable_name():
    for name in dynaplan.__all__:
        assert get_stable_name("dynaplan.moved", getattr(dynaplan, name).__qualname__)[0] != "dynaplan.moved", name


def test_setting_marked_omit_default_is_dumped_only_when_changed():
    class ExtendedSettings(Settings):
        size: int = 1
        repeat: Annotated[int, OMIT_DEFAULT] = 1

    assert dump_settings(ExtendedSettings(repeat=1)) == {"size": 1}
    assert dump_settings(ExtendedSettings(repeat=2)) == {"size": 1, "repeat": 2}
