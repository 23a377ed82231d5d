import numpy as np
import pytest
from helpers import run_experiment

from dynaplan.analysis.optimality_gaps import compute_optimality_gaps
from dynaplan.analysis.result_reader import ResultReader
from dynaplan.core.errors import InputError
from dynaplan.dynamic_programming.evaluation import ReturnEvaluator
from dynaplan.reports.tables.world_tables import build_world_tables
from dynaplan.settings.experiment import read_experiment
from dynaplan.worlds.loading import load_world


def load_mdp(source, **settings):
    return load_world({"source": source, **settings}).mdp


@pytest.mark.parametrize(
    ("source", "expected_return"),
    [
        ("cliff", -13),
        ("lake", 1),
        ("deep-sea", 0.99),
        ("rare-10", 10),
        ("rare-50", 3),
        ("rare-500", 3),
        ("noisy-corridor", 5),
        ("errand", 30 - 6 - 8),
    ],
)
def test_target_return_matches_analytic_optimum(source, expected_return):
    assert ReturnEvaluator(load_mdp(source)).target_return == pytest.approx(expected_return)


def test_river_swim_optimal_reward_per_step_is_six_sevenths():
    assert ReturnEvaluator(load_mdp("river-swim", episode_limit=20_000)).best_return / 20_000 == pytest.approx(
        6 / 7, abs=2e-3
    )


def test_scaled_rewards_scale_evaluator_proportionally():
    tiny, unscaled, huge = (
        ReturnEvaluator(load_mdp(name)).scale for name in ("tiny-rewards", "two-goals", "huge-rewards")
    )
    assert (tiny * 1e9, huge / 1e9) == pytest.approx((unscaled, unscaled))


def test_seed_kwarg_determines_random_world_and_keeps_other_kwargs():
    first, repeated, other = (load_mdp("random-endless", kwargs={"seed": seed}).outcomes for seed in (5, 5, 6))
    assert np.array_equal(first, repeated)
    assert not np.array_equal(first, other)
    assert not other["terminal"].any()
    with pytest.raises(InputError, match=r"world\.kwargs\.sead is not a setting"):
        load_mdp("random-mdp", kwargs={"sead": 1})


def test_step_rejects_masked_action():
    environment = load_world({"source": "random-masked"}).make_environment()
    _, info = environment.reset(seed=0)
    with pytest.raises(ValueError, match="is masked"):
        environment.step(int(info["action_mask"].argmin()))


def test_world_tables_separate_learning_agent_from_frozen_agent(tmp_path):
    worlds = {"world": {"source": ["cliff", "errand", "rare-10", "swamp", "random-masked"]}}
    agents = {
        "dyna": {"vary": worlds, "epsilon": 0.5},
        "frozen": {"kind": "q-learning", "step_size": 1e-9, "initial_value": 1e12, "vary": worlds},
    }
    experiment = read_experiment("proving-ground").copy_with_changes({"agents": agents, "seeds": 2, "steps": 30_000})
    run_experiment(experiment)
    reader = ResultReader(tmp_path / "out")
    near_optimal_table, greedy_table, _ = build_world_tables(reader)
    assert near_optimal_table.columns == ["world", "dyna", "frozen"]
    assert [row[1] for row in near_optimal_table.rows] == [2] * 5
    assert next(row for row in greedy_table.rows if row[0] == "cliff")[2] > 100
    assert all(gaps.learning.min() > 0 for gaps in compute_optimality_gaps(reader))
