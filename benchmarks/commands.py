"""Time and peak memory of whole commands on all cores. Compiled code is cached unless a result says otherwise."""

from pathlib import Path

from benchmarks.measurement import BenchmarkResult, measure_command, write_experiment_file, write_random_map


def _check_usage(name, usage, max_seconds=None, max_gigabytes=None):
    target = ", ".join([f"{max_seconds} s"] * bool(max_seconds) + [f"{max_gigabytes} GB"] * bool(max_gigabytes))
    return BenchmarkResult(
        name, str(usage), target, usage.seconds < (max_seconds or 1e9) and usage.gigabytes < (max_gigabytes or 1e9)
    )


def measure_short_commands():
    yield _check_usage("`--help`", min(measure_command("--help") for _ in range(3)), 0.5)
    yield _check_usage("`list`", measure_command("list"))
    yield _check_usage("`new grazing`", measure_command("new", "grazing"))
    yield _check_usage(
        "Refusing 10¹² seeds", measure_command("run", "grazing", "--seeds", 10**12, expected_exit_code=2), 2
    )
    Path("huge.txt").write_text(("." * 4000 + "\n") * 4000)
    yield _check_usage(
        "Refusing a map of 16 million cells", measure_command("solve", "huge.txt", expected_exit_code=2), 2
    )


def measure_grazing():
    cache_directory = str(Path("cache").absolute())
    yield _check_usage(
        "`run grazing`, nothing cached",
        measure_command("run", "grazing", "--out", "a", DYNAPLAN_CACHE=cache_directory),
        60,
    )
    yield _check_usage(
        "`run grazing`", measure_command("run", "grazing", "--out", "b", DYNAPLAN_CACHE=cache_directory), 15
    )
    yield _check_usage("`report` of it", measure_command("report", "b", DYNAPLAN_CACHE=cache_directory))
    yield _check_usage(
        "`watch` of it", measure_command("watch", "b", "--agent", "dyno", DYNAPLAN_CACHE=cache_directory)
    )


def measure_sweep():
    measure_command("run", "grazing", "--out", "warm-up", "--seeds", 2, "--no-report")
    yield _check_usage("`run grazing-sweep`", measure_command("run", "grazing-sweep"), 600, 2)
    yield _check_usage("The same again, with `--no-report`", measure_command("run", "grazing-sweep", "--no-report"), 3)


def measure_compare():
    measure_command("compare", "four-rooms", "--out", "warm-up", "--seeds", 2, "--set", "tuning_seeds=1")
    yield _check_usage("`compare four-rooms`", measure_command("compare", "four-rooms"), 30)
    yield _check_usage("`compare Taxi-v4`", measure_command("compare", "Taxi-v4"), 120)


def measure_benchmark_study():
    study = ("run", "benchmark", "--set", "only=tabular")
    measure_command("compare", "four-rooms", "--out", "warm-up", "--seeds", 2, "--set", "tuning_seeds=1")
    measure_command(*study, "--out", "warm-up-study", "--seeds", 1, "--set", 'only=["tabular*/four-rooms"]')
    reference, usage = measure_command("compare", "four-rooms"), measure_command(*study, "--seeds", 10)
    ratio = usage.seconds / reference.seconds
    yield _check_usage("`run benchmark`, tabular parts, 10 seeds", usage)
    yield BenchmarkResult("Its time over that of `compare four-rooms`", f"{ratio:.1f}×", "20×", ratio <= 20)


def measure_large_map():
    world = write_random_map(316)
    measure_command("solve", "four-rooms")
    yield _check_usage("`solve`, 316×316 cells", measure_command("solve", world), 10)
    yield _check_usage("The same with slip", measure_command("solve", world, "--set", "slip=0.2"), 10)
    subgoals = [[row, column] for row in range(15, 316, 32) for column in range(30, 316, 63)]
    rows = Path(world).read_text().split()
    subgoals = [[row, rows[row].index(".", column)] for row, column in subgoals]
    experiment = write_experiment_file(
        seeds=1, steps=2_000_000, world={"source": world}, options={"subgoals": subgoals}, agents={"dyno": {}}
    )
    usage = measure_command("run", experiment, "--workers", 1)
    yield _check_usage(f"Dyno there with {len(subgoals)} options, 2 million steps", usage, max_gigabytes=2)


def measure_pretraining():
    experiment = write_experiment_file(seeds=1, steps=10, world={"source": "pinball"}, agents={"dyno": {}})
    measure_command("run", experiment, "--out", "warm-up", "--no-report", "--set", "pretraining.option_updates=1")
    yield _check_usage(
        "Default pretraining of PinBall's five options", measure_command("run", experiment, "--no-report"), 120
    )


def measure_pinball_quick():
    usage = measure_command("run", "pinball-quick", DYNAPLAN_CACHE=str(Path("cache").absolute()))
    yield _check_usage("`run pinball-quick`, nothing cached", usage, 300)
