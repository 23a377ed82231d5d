"""Tabular `goal-space` at its defaults, on seeds that tuning did not use. Not timed.

`MAPS` names a directory of Moving AI maps (https://movingai.com/benchmarks/grids.html). Without it, rooms of the
same sizes are generated.
"""

import os
from pathlib import Path

import numpy as np

from benchmarks.learning import SCHEDULES, make_grazing_goals
from benchmarks.measurement import BenchmarkResult, measure_command, start_run, write_experiment_file
from benchmarks.planning import GOAL_REWARD_ONLY, make_random_layout
from dynaplan.core.episode_log import INTERRUPTED
from dynaplan.dynamic_programming.evaluation import get_evaluator
from dynaplan.experiments.execution.jobs.runs import Run
from dynaplan.settings.experiment import read_experiment

SEED_COUNT, STEP_COUNT, WINDOW_STEPS = 20, 200_000, 1000
RARE_SLIPS = (0.002, 0.005, 0.01, 0.02, 0.05)
UNSEEN_WORLDS = [
    *({"source": name, "kwargs": {"seed": 7}} for name in ("random-mdp", "random-endless", "random-masked")),
    {"source": "deep-sea", "kwargs": {"size": 20, "seed": 7}},
    {"source": "river-swim", "kwargs": {"length": 12}},
    {"source": "hanoi", "slip": 0.1, "kwargs": {"discs": 4}},
    {"source": "many-rooms", "slip": 0.2, "kwargs": {"rooms": 2, "room_size": 5, "seed": 7}},
    {"source": "FrozenLake-v1"},
]
MAX_SCHEDULE_REGRETS = dict(zip(SCHEDULES, [2.45, 2.95, 2.6, 4.7], strict=True))
MAX_CONSTANT_REGRETS = {(0, 0, 1): 0.125, (100, 50, 1): 0.51, (0, 50, 1): 0.39}


def _iterate_finished_runs(world, agent, seed_count, **settings):
    config = start_run(world, agent, **settings).config
    for seed in range(seed_count):
        run = Run(config, seed, {})
        while not run.finished:
            run.advance()
        yield run


def _make_agent_table(source, **settings):
    return {"kind": "goal-space", "options": {"source": source}, **settings}


def _compute_late_regrets(run, evaluator):
    """Return the mean regret in the second half of `run`, and that of its worst window, relative to the scale."""
    row = run.make_row()
    end_steps = np.cumsum(row["length"])
    is_late = (end_steps > STEP_COUNT / 2) & (row["ending"] != INTERRUPTED)
    regrets = (evaluator.target_return - row["return"][is_late]) / evaluator.scale
    _, window_indices = np.unique(end_steps[is_late] // WINDOW_STEPS, return_inverse=True)
    return regrets.mean(), (np.bincount(window_indices, regrets) / np.bincount(window_indices)).max()


def _count_near_optimal(runs):
    """Return the number of `runs` whose final greedy policy is within 5% of the optimum."""
    config = runs[0].config
    evaluator = get_evaluator(config.world.mdp, config.world_key, *runs[0].get_schedule_time())
    return sum(run.make_row()["greedy"][-1] >= evaluator.target_return - 0.05 * evaluator.scale for run in runs)


def _evaluate_world(world):
    goal_space_runs = list(_iterate_finished_runs(world, "goal-space", SEED_COUNT, steps=STEP_COUNT, evaluations=1))
    mdp, name = goal_space_runs[0].config.world.mdp, " ".join(map(str, world.values()))
    evaluator = get_evaluator(mdp, goal_space_runs[0].config.world_key, *goal_space_runs[0].get_schedule_time())
    near_optimal_count = _count_near_optimal(goal_space_runs)
    mean_return, dyna_mean_return = (
        np.mean([run.make_row()["mean_return"] for run in runs])
        for runs in (goal_space_runs, _iterate_finished_runs(world, "dyna", SEED_COUNT, steps=STEP_COUNT))
    )
    advantage = (mean_return - dyna_mean_return) / evaluator.scale
    measured, target = f"{near_optimal_count} seeds within 5%; return {advantage:+.1%} on dyna's", "19; −5%"
    is_met = near_optimal_count >= SEED_COUNT - 1 and advantage >= -0.05
    if mdp.is_map and not len(mdp.layout_change_steps):
        mean_regrets, worst_regrets = np.transpose([_compute_late_regrets(run, evaluator) for run in goal_space_runs])
        measured += f"; late regret {mean_regrets.mean():.1%}, worst window {worst_regrets.max():.0%}"
        target, is_met = target + "; 5%, 50%", is_met and mean_regrets.mean() < 0.05 and worst_regrets.max() <= 0.5
    return BenchmarkResult(name, measured, target, is_met)


def evaluate_on_proving_ground():
    for name in read_experiment("proving-ground").agents["goal-space"]["vary"]["world"]["source"]:
        yield _evaluate_world({"source": name})


def evaluate_on_unseen_worlds():
    for world in UNSEEN_WORLDS:
        yield _evaluate_world(world)


def evaluate_rare_hazards():
    """On these maps the shortest way runs beside holes, and whether it is the best depends on the slip."""
    cliff = "\n".join(["." * 16] * 4 + ["S" + "H" * 14 + "G"])
    bridge = "\n".join(["." * 10, ".########.", ".HHHHHHHH.", "S........G", "#HHHHHHHH#"])
    lake = make_random_layout(18, {"H": 0.12}).replace("S", ".")
    for name, world in {
        "a cliff": {"layout": cliff},
        "a bridge": {"layout": bridge},
        "scattered holes of −1,000": {"layout": f"S{lake[1:-1]}G", "hole_reward": -1000},
    }.items():
        counts = [
            _count_near_optimal(
                list(
                    _iterate_finished_runs(
                        world | {"slip": slip}, "goal-space", SEED_COUNT, steps=STEP_COUNT, evaluations=1
                    )
                )
            )
            for slip in RARE_SLIPS
        ]
        name = f"Seeds within 5% beside {name}, at slips {', '.join(map(str, RARE_SLIPS))}"
        yield BenchmarkResult(name, ", ".join(map(str, counts)), "19", min(counts) >= SEED_COUNT - 1)


def evaluate_goals_among_hazards():
    """A new goal in each episode, on a lake of 60 × 60 cells that the agent has learned from random steps."""
    layout, random_steps = make_random_layout(60, {"H": 0.08}).replace("S", "."), 700_000
    world = {"layout": layout, "slip": 0.1, "gamma": 0.99, "tasks": {"goals": "anywhere", "starts": "anywhere"}}
    for planning_steps in (10, 100):
        rates = {}
        for source in ("landmarks", "none"):
            agent, budget = _make_agent_table(source, planning_steps=planning_steps), {"random_steps": random_steps}
            runs = _iterate_finished_runs(world | GOAL_REWARD_ONLY, agent, 5, steps=random_steps + 60_000, **budget)
            rows = [run.make_row() for run in runs]
            is_counted = [(np.cumsum(row["length"]) > random_steps) & (row["ending"] != INTERRUPTED) for row in rows]
            rates[source] = np.mean([row["return"][mask].mean() for row, mask in zip(rows, is_counted, strict=True)])
        measured = f"{rates['landmarks']:.0%} against {rates['none']:.0%} without options"
        yield BenchmarkResult(f"Goals reached among holes, with {planning_steps} backups a step", measured)


def _get_map_world(name, rooms):
    if "MAPS" in os.environ:
        return name, {"source": str(Path(os.environ["MAPS"]) / name)}
    return f"{rooms}×{rooms} rooms", {"source": "many-rooms", "kwargs": {"rooms": rooms}}


def evaluate_announced_goals():
    """The random phase tries every action at least once, or ten times with slip. The result shows the minimum."""
    for name, rooms, slip, random_steps, min_speedup in [
        ("den520d.map", 18, 0, 4_000_000, 5),
        ("den520d.map", 18, 0.2, 8_000_000, 3),
        ("ost000a.map", 40, 0, 26_000_000, 15),
    ]:
        name, world = _get_map_world(name, rooms)
        world |= {"slip": slip, "tasks": {"goals": "anywhere", "starts": "anywhere"}}
        steps, min_visit_count = {}, np.inf
        for source, acting_steps in [("landmarks", 60_000), ("none", 1_000_000)]:
            budget, steps[source] = {"steps": random_steps + acting_steps, "random_steps": random_steps}, []
            for run in _iterate_finished_runs(world, _make_agent_table(source, planning_steps=10), 5, **budget):
                shared_state = run.agent.tables.state.shared
                min_visit_count = min(
                    min_visit_count, shared_state.model.pairs["count"][shared_state.state_records["is_known"]].min()
                )
                steps[source].append(run.make_row()["steps_per_task"])
        steps_with_options, steps_without_options = np.mean(steps["landmarks"]), np.mean(steps["none"])
        yield BenchmarkResult(
            f"Steps for each task on {name}, slip {slip} (each action tried {min_visit_count:.0f} times or more)",
            f"{steps_with_options:,.0f} against {steps_without_options:,.0f} without options: "
            f"{steps_without_options / steps_with_options:.1f}×",
            f"{min_speedup}×",
            steps_without_options >= min_speedup * steps_with_options,
        )


def measure_memory():
    name, world = _get_map_world("ost000a.map", 40)
    for slip in (0, 0.2):
        world |= {"slip": slip, "tasks": {"goals": "anywhere", "starts": "anywhere"}}
        budget = {"seeds": 1, "steps": 6_050_000, "random_steps": 6_000_000}
        file = write_experiment_file(world=world, agents={"goal-space": {}}, **budget)
        peak_gigabytes = measure_command("run", file, "--out", f"slip-{slip}", "--workers", 1, "--no-report").gigabytes
        yield BenchmarkResult(
            f"Peak memory on {name}, slip {slip}", f"{peak_gigabytes:.2f} GB", "2 GB", peak_gigabytes <= 2
        )


def evaluate_unannounced_changes():
    """Each of four goals in turn has reward 1,000 for 20 episodes, while the others have reward 0."""
    name, world = _get_map_world("ost003d.map", 12)
    has_map_files = "MAPS" in os.environ
    start = [141, 87] if has_map_files else [65, 65]
    cells = (
        [[122, 172], [88, 174], [94, 144], [166, 144]] if has_map_files else [[5, 5], [5, 115], [115, 115], [115, 5]]
    )
    goals = [
        {"at": cell, "rewards": [1000 * (cell is other_cell) for other_cell in cells], "every": 20} for cell in cells
    ]
    world |= {"start": start, "goals": goals, "only_listed_goals": True, "gamma": 0.999}
    regrets = {}
    for source in ("landmarks", "none"):
        returns = []
        for run in _iterate_finished_runs(world, _make_agent_table(source), SEED_COUNT, steps=1_000_000):
            row, config = run.make_row(), run.config
            returns.append(row["return"][(np.cumsum(row["length"]) > 500_000) & (row["ending"] != INTERRUPTED)].mean())
        optimal_returns = [
            get_evaluator(config.world.mdp, config.world_key, 20 * period, 0).best_return for period in range(4)
        ]
        regrets[source] = np.mean(optimal_returns) - np.mean(returns)
    regret, regret_without_options = regrets.values()
    measured = (
        f"{regret:.0f} against {regret_without_options:.0f} without options: {regret / regret_without_options:.2f}"
    )
    yield BenchmarkResult(
        f"Regret over the second half on {name}",
        measured,
        "0.25, and 255",
        4 * regret <= regret_without_options and regret < 255,
    )


def evaluate_on_grazing_world():
    constant_schedules = {rewards: [([reward], 1, 0) for reward in rewards] for rewards in MAX_CONSTANT_REGRETS}
    for name, schedule in (SCHEDULES | constant_schedules).items():
        episodes = np.arange(2800)
        goal_rewards = [
            np.take(rewards, (episodes + offset) // period_length, mode="wrap")
            for rewards, period_length, offset in schedule
        ]
        optimal_return = (np.transpose(goal_rewards) - [10, 11, 7]).max(axis=1).mean()
        runs = _iterate_finished_runs({"source": "grazing", "goals": make_grazing_goals(schedule)}, "goal-space", 100)
        regrets = optimal_return - np.array([run.make_row()["mean_return"] for run in runs])
        max_regret = (MAX_SCHEDULE_REGRETS | MAX_CONSTANT_REGRETS)[name]
        measured = f"{regrets.mean():.3f} ± {2 * regrets.std() / len(regrets) ** 0.5:.3f}"
        yield BenchmarkResult(
            f"Regret on GrazingWorld with {name}", measured, str(max_regret), regrets.mean() <= max_regret
        )
