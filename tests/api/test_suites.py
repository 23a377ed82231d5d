"""Suites: their expansion into experiments, their results, and the study `benchmark`."""

import json
from pathlib import Path

import pytest
from helpers import RIGHT, invoke_cli, run_experiment

import dynaplan
from dynaplan import InputError
from dynaplan.analysis.answer.pairs import ScoredAgent, match_baselines
from dynaplan.analysis.result_reader import TunedVariant
from dynaplan.api.running import prepare_suite
from dynaplan.core.errors import RunFailedError
from dynaplan.settings.suite import expand_suite, read_suite_source

SUITE = {
    "seeds": 5,
    "tuning_seeds": 1,
    "steps": 300,
    "parts": {
        "learning": {
            "options": {"source": "goals"},
            "agents": {"dyna": {"sweep": {"step_size": [0.5, 1]}}, "dyno": {"sweep": {"step_size": [0.5, 1]}}},
            "worlds": {
                "short": {"world": {"layout": "S..G"}, "episodes": 5},
                "dyna-maze": {"sweep": {"step_size": [0.25, 1]}},
            },
        },
        "exploring": {"score": "states-visited", "agents": {"q-learning": {}}, "worlds": {"cliff": {}}},
    },
}


class RightMover:
    def act(self, observation):
        return RIGHT

    def learn(self, transition):
        pass


class FailingAgent(RightMover):
    def learn(self, transition):
        raise RuntimeError("broken update")


def expand_experiments(changes):
    return {f"{part}/{world}": item for part, world, item in expand_suite(read_suite_source(SUITE), changes)[1]}


def test_world_overrides_part_and_suite():
    short, maze, cliff = expand_experiments({}).values()
    assert (short.world, short.episodes, short.steps) == ({"layout": "S..G"}, 5, None)
    assert (maze.world, maze.steps, maze.options) == ({"source": "dyna-maze"}, 300, {"source": "goals"})
    assert [item.agents["dyno"]["sweep"]["step_size"] for item in (short, maze)] == [[0.5, 1], [0.25, 1]]
    assert (cliff.score, list(cliff.agents)) == ("states-visited", ["q-learning"])


def test_changes_override_every_experiment_and_add_agents():
    experiments = expand_experiments({"steps": 7, "agents.dyno.step_size": 0.1, "agents.mine.kind": "module:Agent"})
    assert {(item.steps, item.agents["mine"]["kind"]) for item in experiments.values()} == {(7, "module:Agent")}
    assert experiments["learning/short"].agents["dyno"] == {"step_size": 0.1, "sweep": {}}
    assert "dyno" not in experiments["exploring/cliff"].agents


@pytest.mark.parametrize(
    ("only", "expected"),
    [
        ("Learn", ["learning/short", "learning/dyna-maze"]),
        (["*/cliff", "learning/s"], ["learning/short", "exploring/cliff"]),
    ],
)
def test_only_selects_experiments_by_prefix(only, expected):
    assert list(expand_experiments({"only": only})) == expected


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"only": "lerning"}, "matches no PART/WORLD.*learning"),
        ({"parts.exploring.worlds": {"../up": {}}}, "'../up', which cannot be a directory's"),
        ({"parts.exploring.worlds.cliff.step": 1}, "exploring/cliff: step is not a setting"),
        ({"parts.exploring.sweep.epsilon": [0, 1]}, "sweep.epsilon would be ignored"),
        ({"agents.q-learning.vary.world.slip": [0, 0.1]}, "run in 2 worlds; expected one"),
        ({"agents.q-learning.kind": "ddqn"}, "exploring/cliff.*not for cliff"),
        ({"questions": True}, "cannot have questions"),
    ],
)
def test_invalid_suite_is_rejected_before_any_file_is_written(changes, message):
    with pytest.raises(InputError, match=message):
        run_experiment(SUITE, set=changes)
    assert not Path("out").exists()


def test_suite_equals_its_experiments_and_accumulates_parts():
    frames = []
    results = run_experiment(
        SUITE, set={"only": "learning", "agents.mine": {"kind": RightMover}}, callback=frames.append
    )
    assert frames[-1]["world"].unique(maintain_order=True).to_list() == ["short", "dyna-maze"]
    separate = run_experiment(expand_experiments({})["learning/dyna-maze"], "separate")
    assert results.parts["learning"]["dyna-maze"].summary().head(2).equals(separate.summary())
    assert results.aggregate().select("part", "agent", "worlds", "baseline").rows() == [
        ("learning", "dyna", 2, None),
        ("learning", "dyno", 2, "dyna"),
        ("learning", "mine", 2, None),
    ]
    assert results.answer().startswith("learning, dyno vs dyna: Yes")

    run_experiment(SUITE, set={"only": "exploring"})
    assert dynaplan.load("out").summary()["world"].to_list() == ["short"] * 3 + ["dyna-maze"] * 3 + ["cliff"]
    output = json.loads(invoke_cli("report", "out", "--json").stdout)
    assert [(row["part"], row["agent"]) for row in output["verdicts"]] == [("learning", "dyno")]
    assert [row["world"] for row in output["world_verdicts"]] == ["short", "dyna-maze"]
    assert "dyno vs dyna" in Path(output["report"]).read_text()


def test_failed_run_does_not_stop_later_experiments():
    with pytest.raises(RunFailedError, match="broken update") as error:
        run_experiment(SUITE, seeds=1, set={"agents.mine.kind": FailingAgent})
    assert error.value.results.failures["world"].to_list() == ["short", "dyna-maze", "cliff"]


def test_suite_does_not_replace_a_user_file():
    Path("out").mkdir()
    Path("out/suite.json").write_text("{}")
    with pytest.raises(InputError, match="dynaplan did not write it"):
        run_experiment(SUITE)


def test_benchmark_pairs_each_method_with_a_controlled_and_equally_tuned_ablation():
    only = ["*/four-rooms", "*/grazing", "*/pinball-hard", "*/CartPole"]
    for item in prepare_suite(read_suite_source("benchmark"), "out", None, {"only": only}).experiments:
        manifest = item.plan.manifest
        agents = [
            ScoredAgent(TunedVariant(variant, variant.candidates[0]), manifest.get_settings(variant.candidates[0]), 0)
            for variant in manifest.variants
        ]
        pairs = list(match_baselines(agents))
        assert len(pairs) == sum(agent.has_options for agent in agents) > 0
        for pair in pairs:
            assert pair.is_controlled, (item.name, pair.agent.name, pair.confounders)
            assert len(pair.agent.variant.candidates) == len(pair.baseline.variant.candidates)
