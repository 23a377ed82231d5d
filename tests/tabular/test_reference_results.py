"""Complete runs against textbook results, the thesis's reference values and exact optima."""

import numpy as np
import polars as pl
import pytest
from helpers import collect_rows, run_experiment, train_agent

from dynaplan.reports.plot_context import PlotContext
from dynaplan.reports.tables.model_tables import build_exact_planning_table


def compute_column_mean(rows, column="mean_return"):
    return np.mean([row[column] for row in rows], axis=0)


@pytest.mark.parametrize(
    ("agent", "reference", "tolerance"),
    [
        ({"kind": "q-learning"}, -7.6, 0.1),
        ({"kind": "dyno", "step_size": 0.7}, 15.9, 4),
        ({"kind": "dyna", "bonus": "uniform"}, 26.4, 0.6),
        ({"kind": "dyna", "bonus": "uniform", "model": "counts"}, 26.4, 0.6),
        ({"kind": "dyno", "bonus": "goals", "step_size": 0.7}, 42.0, 0.7),
        ({"kind": "dyna-options", "bonus": "goals"}, 41.8, 0.8),
    ],
)
def test_grazing_world_scores_match_an_independent_implementation(agent, reference, tolerance):
    assert compute_column_mean(collect_rows("grazing", agent, 40)) == pytest.approx(reference, abs=tolerance)


def test_dyna_maze_learning_speed_matches_textbook():
    episodes = run_experiment("dyna-maze", seeds=200).episodes
    means = episodes.group_by("planning_steps", "episode").agg(pl.col("length").mean()).sort("episode")
    first_short_episode = {
        steps: int(np.argmax(means.filter(planning_steps=steps)["length"] < 25)) + 1 for steps in (0, 5, 50)
    }
    assert first_short_episode == {0: pytest.approx(24, abs=4), 5: pytest.approx(5, abs=1), 50: pytest.approx(3, abs=1)}
    assert episodes["length"].min() == 14
    assert episodes.filter(episode=0)["length"].mean() == pytest.approx(868.7, rel=0.12)


@pytest.mark.parametrize(("study", "expected_min_lengths"), [("blocking-maze", [16, 16]), ("shortcut-maze", [16, 10])])
def test_dyna_q_plus_adapts_to_changed_walls(study, expected_min_lengths):
    results = run_experiment(study)
    remaining_steps = pl.col("length").cum_sum(reverse=True).over("agent", "seed")
    final_episodes = results.episodes.filter(remaining_steps < 500, terminated=True)
    assert final_episodes.group_by("agent").min().sort("agent")["length"].to_list() == expected_min_lengths
    assert results.claims()["verdict"].to_list() == ["holds"]


def test_exact_planning_results_are_stored_or_recomputed_when_missing(monkeypatch):
    reader = run_experiment("four-rooms", seeds=1, set={"tuning_seeds": 1, "steps": 50}).reader
    with monkeypatch.context() as patch:
        patch.delattr("dynaplan.dynamic_programming.option_models.run_value_iteration")
        table = build_exact_planning_table(PlotContext(reader))
    assert [row[1:] for row in table.rows if row[1] != "both"] == [
        ["actions", 14, "0.083798"],
        ["options", 2, "0.083468"],
        ["actions", 16, "0.056287"],
        ["options", 3, "0.020256"],
    ]

    def read_format_1_arrays(*key, read=reader.read_arrays):
        return {name: array for name, array in read(*key).items() if not name.startswith("exact_planning/")}

    monkeypatch.setattr(reader, "read_arrays", read_format_1_arrays)
    assert build_exact_planning_table(PlotContext(reader)).rows == table.rows


@pytest.mark.parametrize(
    ("world", "agent", "seed_count"),
    [("four-rooms", "dyno", 5), ("four-rooms", "goal-space", 2), ("FrozenLake-v1", "dyna", 1)],
)
def test_default_agents_are_near_optimal_with_stochastic_transitions(world, agent, seed_count):
    for row in collect_rows(world, agent, seed_count, steps=200_000, evaluations=1):
        assert row["greedy"][-1] >= row["best"][-1] - 0.02 * abs(row["best"][-1])


def test_last_outcome_model_is_suboptimal_with_stochastic_transitions():
    rows = collect_rows("four-rooms", {"kind": "dyna", "model": "last"}, 3, steps=100_000, evaluations=1)
    assert compute_column_mean(rows, "greedy")[-1] < 1.1 * rows[0]["best"][-1]


@pytest.mark.parametrize("kind", ["dyna", "dyno"])
def test_prioritized_sweeping_starts_from_models_of_random_phase(kind):
    agent = {"kind": kind, "search_control": "prioritized", "planning_steps": 1000, "learn_in_random_phase": False}
    run = train_agent({"source": "dyna-maze", "goal_pays": "next-action"}, agent, steps=50_001, random_steps=50_000)
    assert run.agent.values(2 * 9).max() == pytest.approx(0.95**14)


@pytest.mark.parametrize("kind", ["intra-option-q-learning", "dyna-options", "goal-space"])
def test_agents_with_discovered_options_learn_taxi(kind):
    row = train_agent("Taxi-v4", kind, steps=25_000).make_row()
    assert row["return"][-21:-1].mean() > -100
