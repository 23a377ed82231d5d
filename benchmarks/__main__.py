"""`python -m benchmarks [GROUP | GROUP.FUNCTION]...` prints each result beside its target, as Markdown.

A benchmark is a public generator function of a group's module. Each runs in a new directory under `runs/benchmarks`,
where its reports stay afterwards.
"""

import contextlib
import importlib
import inspect
import os
import shutil
import sys

from benchmarks.measurement import ROOT

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # a peer's process shares the GPU with this one
TIMED_GROUPS = ["other_libraries", "batches", "engines", "commands", "scaling", "solving", "planning", "features"]


def run_benchmarks(module, function_name):
    for name, function in vars(module).items():
        is_benchmark = inspect.isgeneratorfunction(function) and function.__module__ == module.__name__
        if is_benchmark and not name.startswith("_") and function_name in ("", name):
            shutil.rmtree(directory := ROOT / "runs/benchmarks" / name, ignore_errors=True)
            directory.mkdir(parents=True)
            with contextlib.chdir(directory):
                yield from function()


missed_count = 0
for request in sys.argv[1:] or TIMED_GROUPS:
    group, _, function_name = request.partition(".")
    module = importlib.import_module(f"benchmarks.{group}")
    print(f"\n{module.__doc__}\n\n| | Measured | Target |\n|---|---|---|")
    for result in run_benchmarks(module, function_name):
        missed_count += not result.is_met
        print(
            f"| {result.name} | {result.measured} | {result.target}{'' if result.is_met else ' (**missed**)'} |",
            flush=True,
        )
sys.exit(bool(missed_count))
