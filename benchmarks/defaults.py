"""Performance of the tabular Dyna agents with default settings, on seeds that tuning did not use. Not timed."""

import collections

import dynaplan
from benchmarks.measurement import BenchmarkResult
from dynaplan.analysis.optimality_gaps import compute_optimality_gaps
from dynaplan.settings.experiment import read_experiment

MODEL_FREE_KINDS = ["q-learning", "smdp-q-learning", "intra-option-q-learning"]
FIXED_SETTINGS = {kind: {"step_size": 0.5} for kind in MODEL_FREE_KINDS} | {"dyna-q-plus": {"kappa": 0.001}}


def _count_near_optimal_runs(name, kinds, worlds, **changes):
    """Count the runs that end within 5% of the optimum, for each of `kinds` with default and with fixed settings."""
    agents = {}
    for kind in kinds:
        for label, settings in {kind: {}, f"{kind}, fixed": FIXED_SETTINGS[kind]}.items():
            for index, world in enumerate(worlds):
                agents[f"{label} {index}"] = {"kind": kind, "world": world, **settings}
    experiment = read_experiment("proving-ground").copy_with_changes({"agents": agents, "evaluations": 1, **changes})
    all_gaps = compute_optimality_gaps(dynaplan.run(experiment, name, workers=1, report=False).reader)
    is_near_optimal = collections.defaultdict(list)
    for gaps in all_gaps:
        is_near_optimal[gaps.agent.rpartition(" ")[0]] += list(gaps.greedy <= 0.05)
    return [
        BenchmarkResult(f"{label}, {name}", f"{sum(flags)} of {len(flags)}") for label, flags in is_near_optimal.items()
    ]


def evaluate_on_random_worlds():
    worlds = [
        {"source": source, "kwargs": {"seed": seed}}
        for source in ("random-mdp", "random-endless")
        for seed in range(2000, 2012)
    ]
    yield from _count_near_optimal_runs("random worlds", MODEL_FREE_KINDS, worlds, seeds=1)


def evaluate_on_proving_ground():
    """Omit the two worlds with action masks, which step through Python and would take most of the time."""
    sources = read_experiment("proving-ground").agents["dyna"]["vary"]["world"]["source"]
    worlds = [{"source": source} for source in sources if source not in ("Taxi-v4", "random-masked")]
    yield from _count_near_optimal_runs("proving ground", FIXED_SETTINGS, worlds, seeds=5, first_seed=300)
