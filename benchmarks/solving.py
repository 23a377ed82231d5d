"""Exact solving: dynaplan on one core against mdpsolver on all. MAP=/path/to/a.map replaces the generated map."""

import json
import os
import subprocess
import time
from pathlib import Path

import numpy as np

import dynaplan
from benchmarks.measurement import PEERS_PYTHON, ROOT, BenchmarkResult
from dynaplan.dynamic_programming.sparse_mdp import build_sparse_mdp
from dynaplan.worlds.finite.generated.many_rooms import RoomSettings, generate_rooms_layout
from dynaplan.worlds.loading import load_world

SLIP, GAMMA = 0.2, 0.999
PEER_SETTINGS = [
    {"algorithm": "mpi", "update": "gs", "parIterLim": 5},
    {"algorithm": "mpi", "update": "standard", "parIterLim": 20, "parallel": True},
]
"""mdpsolver's fastest settings on one core and on several. Value iteration, over-relaxation and other iteration limits
were slower."""


def compare_with_mdpsolver():
    path = _get_map_path()
    task = _make_long_task(path)
    dynaplan.solve("four-rooms")  # loads the compiled code, as the peer's import does
    durations = []
    for _ in range(3):
        start_time = time.perf_counter()
        value = dynaplan.solve(path, GAMMA, slip=SLIP, **task).start_value
        durations.append(time.perf_counter() - start_time)
    solve_seconds = np.median(durations)

    _save_for_peer(load_world({"source": path, "gamma": GAMMA, "slip": SLIP} | task).mdp, "world.npz")
    peer_seconds = min(_measure_peer_seconds(settings, value) for settings in PEER_SETTINGS)
    name = f"`solve` on {Path(path).name}, reading the map included, against mdpsolver"
    yield BenchmarkResult(
        name,
        f"{solve_seconds:.2f} s against {peer_seconds:.1f} s: {peer_seconds / solve_seconds:.1f}×",
        "8×",
        peer_seconds >= 8 * solve_seconds,
    )


def measure_reward_cycle():
    dynaplan.solve("four-rooms")
    for slip in (0, SLIP):
        seconds = [_measure_best_return_seconds(side_length, slip) for side_length in (120, 240)]
        name = f"`best_return` with one `5` cell and slip {slip}, at 120×120 and 240×240"
        yield BenchmarkResult(name, f"{seconds[0]:.2f} s and {seconds[1]:.2f} s")


def _get_map_path():
    if "MAP" in os.environ:
        return str(ROOT / os.environ["MAP"])
    Path("rooms.txt").write_text(generate_rooms_layout(RoomSettings(rooms=40)))
    return "rooms.txt"


def _make_long_task(path):
    """Return settings for a task from the first to the last cell that is reachable from the map's middle open cell."""
    mdp = load_world({"source": path}, needs_task=False).mdp
    open_states = np.flatnonzero(mdp.is_open)
    region = build_sparse_mdp(mdp.build_dynamics()).find_reachable_states(open_states[[len(open_states) // 2]])
    start, goal = (list(divmod(int(state), mdp.cells.shape[2])) for state in region[[0, -1]])
    return {"start": start, "goals": [{"at": goal}], "only_listed_goals": True}


def _save_for_peer(mdp, path):
    """Save `mdp` without its walls, and with an absorbing zero-reward goal, since mdpsolver has no terminal states."""
    dynamics = mdp.build_dynamics()
    dynamics.outcomes["terminal"] = False
    sparse_mdp = build_sparse_mdp(dynamics).restrict_states(np.flatnonzero(mdp.is_open))
    compact_indices = np.cumsum(mdp.is_open) - 1
    sparse_mdp.rewards[compact_indices[mdp.goal_states]] = 0
    matrix = sparse_mdp.successors
    matrix.sum_duplicates()
    arrays = {
        "rewards": sparse_mdp.rewards,
        "probabilities": matrix.data,
        "next_states": matrix.indices,
        "offsets": matrix.indptr,
    }
    np.savez(path, gamma=mdp.gamma, start=compact_indices[mdp.start_states[0]], **arrays)


def _measure_peer_seconds(settings, expected_value):
    command = [PEERS_PYTHON, ROOT / "benchmarks/peers/mdp_solver.py", "world.npz", json.dumps(settings)]
    value, seconds = map(float, subprocess.check_output(command).split()[-2:])
    assert abs(value - expected_value) < 0.01, (settings, value, expected_value)
    return seconds


def _measure_best_return_seconds(side_length, slip):
    cells = np.full((side_length, side_length), ".")
    cells[0, 0], cells[-1, -1], cells[0, -1], cells[side_length // 2, side_length // 2] = "S", "G", "#", "5"
    solution = dynaplan.solve(None, layout="\n".join(map(" ".join, cells)), slip=slip)
    start_time = time.perf_counter()
    assert solution.best_return > 0
    return time.perf_counter() - start_time
