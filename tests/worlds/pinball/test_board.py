import gymnasium
import jax
import numpy as np
import pytest
from helpers import REFERENCE_DATA_DIRECTORY, REPOSITORY_ROOT, needs_reference_data
from hypothesis import given
from hypothesis import strategies as st

from dynaplan import InputError
from dynaplan.core.saving import flatten_arrays
from dynaplan.worlds.loading import load_world
from dynaplan.worlds.pinball import physics

BOARD = "ball 0.02\ntarget 0.9 0.2 0.04\nstart 0.2 0.9\npolygon 0.4 0.4 0.6 0.4 0.6 0.6 0.4 0.6\n"


def compute_match_fraction(world, recording_path):
    """Return the fraction of transitions in a CSV from the thesis author's simulator that `simulate_action` matches."""
    rows = np.loadtxt(recording_path, delimiter=",", skiprows=1)
    board = physics.copy_to_device(load_world({"source": world}).board)
    next_states = jax.jit(jax.vmap(physics.simulate_action, (None, 0, 0)))(board, rows[:, :4], rows[:, 4].astype(int))
    return (np.abs(next_states - rows[:, 5:9]).max(axis=1) < 1e-4).mean()


def test_physics_matches_sample_from_reference_simulator():
    assert compute_match_fraction("pinball", REPOSITORY_ROOT / "tests/data/pinball-transitions.csv") == 1


@needs_reference_data
@pytest.mark.parametrize(("world", "name"), [("pinball", "simple"), ("pinball-hard", "hard")])
def test_physics_matches_full_reference_recording(world, name):
    assert compute_match_fraction(world, REFERENCE_DATA_DIRECTORY / f"transitions/pinball_{name}_single.csv") >= 0.995


def step_from_state(state, action, **settings):
    environment = gymnasium.make("dynaplan/PinBall-v0", **settings)
    environment.reset(options={"state": state})
    return environment.step(action)


def test_goal_reward_is_received_on_next_action_by_default():
    assert step_from_state([0.2, 0.9, 0, 0], 0)[1:3] == (-5, False)
    observation, reward, terminated, *_ = step_from_state([0.94, 0.11, 0, -1], 4)
    assert (observation[1], reward, terminated) == (pytest.approx(0.09), -1, False)
    assert step_from_state(observation, 0)[1:3] == (10_000, True)
    assert step_from_state([0.94, 0.11, 0, -1], 4, goal_pays="on-entry")[1:3] == (10_000, True)


def test_duplicate_polygon_reverses_velocity():
    once = step_from_state([0.5, 0.375, 0.5, 0.5], 4, layout=BOARD)[0]
    twice = step_from_state([0.5, 0.375, 0.5, 0.5], 4, layout=BOARD + BOARD.splitlines()[-1])[0]
    assert (np.sign(once[2:]).tolist(), np.sign(twice[2:]).tolist()) == ([1, -1], [-1, -1])


def test_goals_move_and_change_their_reward_on_schedule():
    goals = [{"at": [[0.2, 0.9], [0.9, 0.9]], "rewards": [1, 2, 3], "every": 2, "clock": "steps"}]
    environment = gymnasium.make("dynaplan/PinBall-v0", goals=goals)
    environment.reset(seed=0)
    assert [environment.step(4)[1] for _ in range(6)] == [1, 1, -1, -1, 3, 3]


def test_board_parser_ignores_case_whitespace_and_byte_order_mark(tmp_path):
    (tmp_path / "board.cfg.txt").write_bytes(
        ("\ufeff\n" + BOARD.upper().replace(" ", "\t").replace("\n", " \r\n\r\n")).encode()
    )
    np.testing.assert_equal(
        flatten_arrays(load_world({"source": "board.cfg.txt"}).board),
        flatten_arrays(load_world({"layout": BOARD}).board),
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.4 0.6\n", "0.4\n", "line 4: polygon has an odd count"),
        ("start 0.2 0.9", "start 0.5 0.5", "start .* inside an obstacle"),
        ("target", "traget", "line 2.*Did you mean 'target'"),
        ("ball 0.02", "ball nan", "line 1"),
        ("ball 0.02\n", "", "no 'ball' line"),
    ],
)
def test_invalid_board_raises_specific_input_error(old, new, message):
    with pytest.raises(InputError, match=message):
        load_world({"layout": BOARD.replace(old, new)})


@given(
    st.lists(
        st.tuples(
            st.integers(0, 18), st.sampled_from(["", "0", "1", "-1", "0.4", "inf", "x", "\n", "start", "0.5 0.5"])
        ),
        max_size=3,
    )
)
def test_corrupted_text_gives_valid_board_or_input_error(edits):
    words = BOARD.replace("\n", " \n").split(" ")
    for index, word in edits:
        words[index] = word
    try:
        board = load_world({"layout": " ".join(words)}).board
    except InputError:
        return
    assert np.isfinite(board.nearby_edges).all()
    assert not board.is_blocked(board.start_positions).any()
