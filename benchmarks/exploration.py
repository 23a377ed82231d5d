"""Steps until every cell of the four rooms has been visited, by agents that never act greedily."""

import dynaplan
from benchmarks.measurement import BenchmarkResult

STEP_COUNT = 150_000


def evaluate_four_rooms():
    no_task = {"only_listed_goals": True, "goals": [], "move_reward": 0}
    explorations = {
        "random actions": {},
        "repeated actions": {"exploration": "repeated-actions"},
        "random options": {"exploration": "options", "options": {"source": "random"}},
        "covering eigenoptions": {"exploration": "options", "options": {"source": "covering-eigen"}},
    }
    experiment = {
        "seeds": 100,
        "steps": STEP_COUNT,
        "score": "steps-to-coverage",
        "world": {"source": "four-rooms", "slip": 0, "episode_limit": 100, **no_task},
        "agents": {label: {"kind": "q-learning", "epsilon": 1, **table} for label, table in explorations.items()},
    }
    results = dynaplan.run(experiment, "coverage")
    for agent, mean, low, high in results.summary().select("agent", "score", "low", "high").rows():
        censored_count = len(results.scores.filter(agent=agent, score=STEP_COUNT))
        yield BenchmarkResult(agent, f"{mean:,.0f} ({low:,.0f} to {high:,.0f}); never on {censored_count} seeds")
    random_steps, *_, covering_steps = results.summary()["score"]
    ratio = random_steps / covering_steps
    yield BenchmarkResult("Covering eigenoptions against random actions", f"{ratio:.1f}× fewer", "4×", ratio >= 4)
