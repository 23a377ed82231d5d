"""Generated worlds, and worlds from successor functions."""

import numpy as np
import pytest
from helpers import REPOSITORY_ROOT, run_experiment
from scipy import ndimage

import dynaplan
from dynaplan import FiniteMDP, InputError, solve
from dynaplan.worlds.finite.mdp import WALL
from dynaplan.worlds.loading import load_world


@pytest.mark.parametrize(("rooms", "shut", "door_count"), [(1, 0.2, 0), (6, 0, 60), (6, 0.2, 48), (6, 1, 35)])
def test_many_rooms_is_connected_for_any_closed_door_fraction(rooms, shut, door_count):
    (cells,) = load_world({"source": "many-rooms", "kwargs": {"rooms": rooms, "shut": shut}}).mdp.cells
    assert (cells != WALL).sum() == 81 * rooms**2 + door_count
    assert ndimage.label(cells != WALL)[1] == 1


@pytest.mark.parametrize("discs", [1, 2, 7])
def test_hanoi_start_value_matches_optimal_move_count(discs):
    solution = solve("hanoi", 1, kwargs={"discs": discs})
    assert (solution.states, solution.start_value) == (3**discs, 1 - 2**discs)


def move_disc(pegs, pair):
    """Make the legal move between the two pegs in `pair`. Each of `pegs` is a tuple of discs, with the top one last."""
    source, target = sorted(pair, key=lambda peg: pegs[peg][-1:] or (9,))
    next_pegs = list(pegs)
    next_pegs[source], next_pegs[target] = pegs[source][:-1], pegs[target] + pegs[source][-1:]
    return tuple(next_pegs)


def test_hanoi_from_successors_matches_shipped_world():
    pairs = [(0, 1), (0, 2), (1, 2)]

    def get_successors(pegs, selected_pair):
        return [(0.8 if pair == selected_pair else 0.1, move_disc(pegs, pair), -1) for pair in pairs]

    world = FiniteMDP.from_successors(get_successors, ((2, 1, 0), (), ()), pairs, lambda pegs: len(pegs[2]) == 3)
    actual_values, expected_values = solve(world, 0.9).values, solve("hanoi", 0.9, slip=0.2, kwargs={"discs": 3}).values
    assert len(world.states) == 27
    for pegs in world.states:
        state = sum(peg * 3**disc for peg, discs in enumerate(pegs) for disc in discs)
        assert actual_values[world.number_of(pegs)] == pytest.approx(0 if state == 26 else expected_values[state])


def test_solve_resolves_example_from_working_directory(monkeypatch):
    monkeypatch.chdir(REPOSITORY_ROOT / "examples")
    # Six moves to the key, then twelve through the door. Each succeeds with probability 0.9.
    assert solve("key_and_door:world", 1).start_value == pytest.approx(-18 / 0.9)


@pytest.mark.parametrize("source", ["hanoi", "many-rooms"])
def test_stored_agent_of_generated_world_loads(source):
    kwargs = {"discs": 2} if source == "hanoi" else {"rooms": 2, "room_size": 2}
    world = {"source": source, "kwargs": kwargs, "slip": 0.1}
    results = run_experiment({"seeds": 1, "steps": 500, "world": world, "agents": {"dyna": {}}})
    start = load_world(world).mdp.start_states[0]
    assert np.max(dynaplan.load(results.directory).agent("dyna").values(start)) < -1


@pytest.mark.parametrize(
    ("world", "message"),
    [
        ({"source": "hanoi", "kwargs": {"discs": 64}}, "too large for memory"),
        ({"source": "many-rooms", "kwargs": {"rooms": 10**6}}, "The limit is"),
        ({"source": "hanoi", "kwargs": {"disks": 3}}, "world.kwargs.disks.*Did you mean 'discs'"),
        ({"source": "hanoi", "hole_reward": 3}, "would be ignored"),
    ],
)
def test_invalid_generator_settings_are_rejected(world, message):
    with pytest.raises(InputError, match=message):
        load_world(world)


@pytest.mark.parametrize(
    ("successors", "message"),
    [
        (lambda state, action: (state + 1, -1), "more than 100 states"),
        (lambda state, action: state, r"Return \(next state, reward\)"),
        (lambda state, action: ([state], -1), "not hashable"),
        (lambda state, action: [(0.5, state, -1)], "sum to 1"),
        (lambda state, action: (state, np.nan), "finite"),
    ],
)
def test_invalid_successor_function_raises_specific_input_error(successors, message):
    with pytest.raises(InputError, match=message):
        FiniteMDP.from_successors(successors, 0, 2, max_states=100)
