"""The capabilities that each kind of world offers."""

import re
from pathlib import Path

import pytest

import dynaplan
from dynaplan.worlds.loading import load_world

CAPABILITIES = (
    "cell_layout",
    "grid_shape",
    "geometry",
    "state_sampler",
    "has_goal_locations",
    "supports_tasks",
    "has_trusted_dynamics",
    "has_markov_observations",
)
BUILT_IN_CAPABILITIES = {"has_goal_locations", "supports_tasks", "has_trusted_dynamics", "has_markov_observations"}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("four-rooms", {"cell_layout", "grid_shape", *BUILT_IN_CAPABILITIES}),
        ("pinball", {"geometry", "state_sampler", *BUILT_IN_CAPABILITIES}),
        ("FrozenLake-v1", {"supports_tasks", "has_markov_observations"}),
        ("CartPole-v1", set()),
    ],
)
def test_world_offers_expected_capabilities(source, expected):
    world = load_world({"source": source})
    assert {name for name in CAPABILITIES if getattr(world, name)} == expected


def test_only_worlds_package_reads_world_kind():
    package = Path(dynaplan.__file__).parent
    paths = [path for path in package.rglob("*.py") if not path.is_relative_to(package / "worlds")]
    assert [path for path in paths if re.search(r"\.is_external\b|world\.board\b", path.read_text())] == []
