"""Learning performance of the agents, on seeds that tuning did not use. Not timed."""

import numpy as np
import polars as pl

import dynaplan
from benchmarks.measurement import BenchmarkResult, start_run
from dynaplan.analysis.curves import CurveBuilder
from dynaplan.reports.plot_context import PlotContext
from dynaplan.reports.tables.model_tables import build_option_quality_table
from dynaplan.worlds.loading import read_shipped_worlds

SCHEDULES = {
    "the thesis's schedule": [([0, 100], 500, 0), ([0, 50], 500, 250), ([1], 1, 0)],
    "unequal periods": [([0, 100], 300, 100), ([0, 50], 700, 0), ([1], 1, 0)],
    "all three change": [([20, 0, 80], 400, 0), ([40, 10], 650, 0), ([1, 30], 900, 0)],
    "rare large rewards": [([0, 0, 0, 150], 250, 0), ([30], 1, 0), ([0, 60, 0], 550, 0)],
}


def _run_experiment(experiment, output_directory="out", **options):
    return dynaplan.run(experiment, output_directory, report=False, **options)


def _measure_each_agent(results, measure):
    return {
        tuned_variant.variant.name: measure(tuned_variant.candidate) for tuned_variant in results.reader.tuned_variants
    }


def _compute_regrets(results):
    compute_optimal_scores = CurveBuilder(results.reader).compute_optimal_scores
    return _measure_each_agent(
        results,
        lambda candidate: (
            np.mean([*compute_optimal_scores(candidate).values()])
            - results.reader.get_finished_runs(candidate)["mean_return"].mean()
        ),
    )


def _count_near_optimal_runs(results):
    """Return, by agent, the number of runs whose final greedy return is within 2% of the optimum."""

    def count_runs(candidate):
        final_returns = [
            (run["greedy"][-1], run["best"][-1])
            for run in results.reader.iterate_run_records(candidate, "greedy", "best")
        ]
        return sum(greedy >= best - 0.02 * abs(best) for greedy, best in final_returns)

    return _measure_each_agent(results, count_runs)


def make_grazing_goals(schedule):
    return [
        {"at": at, "rewards": rewards, "every": every, "offset": offset}
        for at, (rewards, every, offset) in zip([[1, 1], [2, 7], [6, 9]], schedule, strict=True)
    ]


def _compute_discounting_regret(schedule):
    """Return the regret on `schedule` of an agent that knows every reward, and selects its goal with γ = 0.95."""
    episodes, distances = np.arange(2800), np.array([10, 11, 7])
    goal_rewards = np.transpose(
        [np.take(rewards, (episodes + offset) // every, mode="wrap") for rewards, every, offset in schedule]
    )
    selected_goals = (0.95**distances * (goal_rewards + 20)).argmax(axis=1)
    return np.mean((goal_rewards - distances).max(axis=1) - (goal_rewards - distances)[episodes, selected_goals])


def evaluate_on_stochastic_worlds():
    for world, kind in [("FrozenLake-v1", "dyna"), ("four-rooms", "dyno")]:
        results = _run_experiment(
            {"steps": 200_000, "evaluations": 1, "world": {"source": world}, "agents": {kind: {}}}
        )
        count = _count_near_optimal_runs(results)[kind]
        yield BenchmarkResult(
            f"{kind} on {world}: seeds of 30 within 2% after 200,000 steps", str(count), "27", count >= 27
        )


def evaluate_on_classic_control():
    for world, min_return in [("CartPole-v1", 195), ("Acrobot-v1", -120)]:
        results = _run_experiment({"seeds": 5, "steps": 60_000, "world": {"source": world}, "agents": {"ddqn": {}}})
        late_episodes = results.episodes.filter(pl.col("length").cum_sum().over("seed") > 45_000, cut_short=False)
        returns = late_episodes.group_by("seed").agg(pl.col("return").mean())["return"]
        measured = f"{returns.mean():.0f}, worst seed {returns.min():.0f}"
        yield BenchmarkResult(
            f"ddqn on {world}: return over steps 45,000–60,000", measured, str(min_return), returns.mean() >= min_return
        )


def evaluate_pretrained_options():
    results = _run_experiment({"seeds": 3, "steps": 10, "world": {"source": "pinball"}, "agents": {"dyno": {}}})
    table = build_option_quality_table(PlotContext(results.reader))
    for row in (dict(zip(table.columns, row, strict=True)) for row in table.rows):
        success_rate, worst_success_rate, error = row["arrives, %"], row["worst seed, %"], row["mean absolute error"]
        measured = f"arrives {success_rate:.1f}% (worst seed {worst_success_rate:.1f}%), discount error {error:.3f}"
        yield BenchmarkResult(
            f"Default pretraining, option {row['option']}",
            measured,
            "95%, 0.05",
            worst_success_rate >= 95 and error < 0.05,
        )


def evaluate_changing_rewards():
    for name, schedule in SCHEDULES.items():
        regrets = _compute_regrets(_run_experiment("beyond-grazing", set={"world.goals": make_grazing_goals(schedule)}))
        regret, no_option_regret = regrets["goal-space"], regrets["goal-space-without-options"]
        fixed_regret, tuned_regret = (
            min(regrets[label] for label in regrets if label.endswith(suffix)) for suffix in ("-goals", "-epsilon")
        )
        max_fixed_ratio, max_tuned_ratio = (0.39, 0.67) if name == "all three change" else (0.33, 0.5)
        yield BenchmarkResult(
            f"Regret with {name} ({_compute_discounting_regret(schedule):.2f} is due to γ alone)",
            f"{regret:.2f} (no options {no_option_regret:.2f}) against {fixed_regret:.2f}, "
            f"or {tuned_regret:.2f} with ε tuned: {regret / fixed_regret:.2f} and {regret / tuned_regret:.2f}",
            f"{max_fixed_ratio} and {max_tuned_ratio}",
            regret <= max_fixed_ratio * fixed_regret and regret <= max_tuned_ratio * tuned_regret,
        )


def evaluate_discovered_options():
    for world, steps, min_initial_value, max_ratio in [
        ("four-rooms", 40_000, -100, 1.4),
        ("maze", 250_000, -200, 0.1),
        ("Taxi-v4", 15_000, -100, 0.6),
    ]:
        sweep = {"epsilon": [0, 0.1, 0.3], "initial_value": [min_initial_value, 0, 20], "step_size": [0.5, 1]}
        eigen = {"kind": "goal-space", "options": {"source": "eigen"}}
        agents = {"ours": eigen, "bare": eigen | {"options": {"source": "none"}}, "dyna": {"sweep": sweep}}
        tables = {"world": {"source": world}, "seeds": 20, "tuning_seeds": 15 if world == "four-rooms" else 4}
        results = _run_experiment(
            tables | {"agents": agents, "steps": steps, "score": "steps-to-optimum", "evaluations": 50}
        )
        option_steps, no_option_steps, dyna_steps = results.summary()["score"]
        final_settings = {
            "agents": {"ours": eigen},
            "steps": 200_000 if world == "four-rooms" else steps,
            "evaluations": 1,
        }
        near_optimal_count = _count_near_optimal_runs(_run_experiment(tables | final_settings))["ours"]
        yield BenchmarkResult(
            f"Steps to within 10% on {world}",
            f"{option_steps:,.0f} (no options {no_option_steps:,.0f}) against {dyna_steps:,.0f}: "
            f"{option_steps / dyna_steps:.2f}; {near_optimal_count} of 20 end within 2%",
            f"{max_ratio}; all",
            option_steps <= max_ratio * dyna_steps and near_optimal_count == 20,
        )


def evaluate_prioritized_sweeping():
    """Count backups on the Dyna maze at increasing resolutions, as in example 8.4 of Sutton and Barto (2018)."""
    world = read_shipped_worlds()["dyna-maze"]["world"]
    for scale in (1, 2, 4, 8):
        cells = np.array([list(row) for row in world["layout"].split()]).repeat(scale, 0).repeat(scale, 1)
        cells[tuple(np.argwhere(cells == "S")[1:].T)] = "."
        scaled_world = world | {"layout": "\n".join(map("".join, cells))}
        optimal_value = dynaplan.solve(None, **scaled_world).start_value
        uniform, prioritized = (
            np.mean(
                [_count_backups_to_optimum(scaled_world, optimal_value, search_control, seed) for seed in range(20)]
            )
            for search_control in ("uniform", "prioritized")
        )
        yield BenchmarkResult(
            f"Backups to the shortest path, {(cells != '#').sum():,} cells",
            f"{prioritized:,.0f} against {uniform:,.0f}: {uniform / prioritized:.1f}× fewer",
            "5×",
            uniform >= 5 * prioritized,
        )


def _count_backups_to_optimum(world, optimal_value, search_control, seed):
    """Count planning backups and direct updates until the start state has `optimal_value`.

    A random phase trains only the model, so that the count does not depend on exploration.
    """
    agent = {"kind": "dyna", "search_control": search_control, "learn_in_random_phase": False}
    run = start_run(world, agent, seed, steps=10**7, random_steps=2_000_000)
    while not run.finished and run.agent.values(run.config.world.mdp.start_states[0]).max() < optimal_value * (
        1 - 1e-9
    ):
        if run.log.progress["acting"]:
            run.driver.segment_steps = 10 + run.get_schedule_time()[1] // 100
        run.advance()
    assert not run.finished
    return run.agent.get_counters()["backups"] + run.get_schedule_time()[1]
