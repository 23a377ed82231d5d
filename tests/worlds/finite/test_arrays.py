"""`FiniteMDP` from dense and sparse arrays, in the conventions of other MDP toolboxes."""

import tracemalloc

import numpy as np
import pytest
from helpers import train_agent
from scipy import sparse

from dynaplan import FiniteMDP, InputError, solve
from dynaplan.worlds.loading import load_world

TWO_STATE_TRANSITIONS = [[[0, 1]], [[0, 1]]]


def load_outcomes(*arrays):
    return load_world({"source": FiniteMDP(*arrays)}).mdp.outcomes


@pytest.mark.parametrize("sparse_type", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array, sparse.lil_matrix])
def test_sparse_matrices_give_the_same_world_as_dense_ones(sparse_type):
    generator = np.random.default_rng(0)
    transitions = generator.multinomial(4, np.full(5, 0.2), (5, 2)) / 4
    rewards = generator.integers(-1, 2, (5, 2, 5))
    sparse_arrays = [[sparse_type(array[:, action]) for action in range(2)] for array in (transitions, rewards)]
    assert load_outcomes(*sparse_arrays, 0, [4]).tolist() == load_outcomes(transitions, rewards, 0, [4]).tolist()


def test_sparse_matrices_are_not_densified():
    state_count = 100_000
    ring = [sparse.eye_array(state_count, format="csr")[np.roll(np.arange(state_count), shift)] for shift in (1, -1)]
    tracemalloc.start()
    outcomes = load_outcomes(ring, np.arange(state_count))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 1e8
    assert outcomes[["next_state", "reward"]][14:16].tolist() == [(6, 7), (8, 7)]


def test_rounded_rows_are_scaled_to_sum_to_one():
    outcomes = load_outcomes(np.full((7, 1, 7), 0.142857), np.zeros(7), np.full(7, 0.142857))
    np.testing.assert_allclose(outcomes["probability"], 1 / 7, rtol=1e-12)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (([[[0.5, 0.499]], [[0, 1]]], [[0], [0]]), r"transitions\[0, 0\].*0.999"),
        (([[[1.5, -0.5]], [[0, 1]]], [[0], [0]]), r"transitions\[0, 0\]"),
        (([[[0, 1]], [[np.nan, 1]]], [[0], [0]]), r"transitions\[1, 0\]"),
        (([[[0, 1]], [[1]]], [0, 0]), "rows of one length"),
        (([np.eye(2)], [0, 0]), "swapaxes"),
        (([sparse.eye_array(2), sparse.eye_array(3)], [0, 0]), "transitions has shapes"),
        ((sparse.eye_array(2), [0, 0]), "for each action"),
        ((TWO_STATE_TRANSITIONS, [[np.nan], [0]]), "NaN"),
        ((TWO_STATE_TRANSITIONS, [0, 0, 0]), "rewards has shape"),
        ((TWO_STATE_TRANSITIONS, [0, 1], 0, [1]), "never be paid"),
        ((TWO_STATE_TRANSITIONS, [[0], [0]], 7), "start names an unknown state"),
    ],
)
def test_invalid_arrays_raise_specific_input_error(arrays, message):
    with pytest.raises(InputError, match=message):
        load_outcomes(*arrays)


RING_TRANSITIONS = np.eye(4)[[[1], [2], [3], [0]]]


@pytest.mark.parametrize(
    "terminal",
    [
        [0, 0, 0, 1],
        np.array([0.0, 0, 0, 1]),
        np.array([[0], [0], [0], [1]], np.uint8),
        [False, False, False, True],
        {0: False, 3: True},
        3,
        [3.0],
        {3},
        range(3, 4),
        {3: "goal"}.keys(),
    ],
)
def test_terminal_is_a_mask_or_indices(terminal):
    assert load_outcomes(RING_TRANSITIONS, np.zeros(4), 1, terminal)["terminal"].tolist() == [False, False, True]


def test_short_terminal_list_is_indices_and_wrong_length_mask_is_rejected():
    assert load_outcomes(RING_TRANSITIONS, np.zeros(4), 2, [0, 1])["terminal"].tolist() == [False, True]
    for terminal in ([0, 0, 1], [False, True]):
        with pytest.raises(InputError, match=r"mask of shape \(\d,\), with 4 states"):
            load_outcomes(RING_TRANSITIONS, np.zeros(4), 2, terminal)


def test_boolean_start_is_a_mask():
    mdp = load_world({"source": FiniteMDP(RING_TRANSITIONS, np.zeros(4), [False, True, True, False])}).mdp
    assert (mdp.start_states.tolist(), mdp.start_probabilities.tolist()) == ([1, 2], [0.5, 0.5])


def build_dead_end_mdp(form):
    """In state 0, action 0 has reward 9 and may enter a dead end, action 1 is infeasible, and action 2 terminates."""
    transitions, rewards = np.zeros((3, 3, 3)), np.full((3, 3), -np.inf)
    transitions[0, 0], transitions[0, 2, 2], transitions[1, :, 2] = [0, 0.1, 0.9], 1, 1
    rewards[0, [0, 2]] = 9, -1
    if form == "successors":
        return FiniteMDP.from_successors(
            lambda state, action: (
                [
                    (probability, np.array([next_state]), rewards[state[0], action])
                    for next_state, probability in enumerate(transitions[state[0], action])
                    if probability
                ]
                or (state, -np.inf)
            ),
            np.array([0]),
            3,
            lambda state: state[0] == 2,
        )
    if form != "pairs":
        rewards = np.where(transitions > 0, rewards[..., None], -np.inf)
    if form == "sparse":
        rewards = [sparse.csr_array(rewards[:, action]) for action in range(3)]
    return FiniteMDP(transitions, rewards, 0, [2])


@pytest.mark.parametrize("form", ["pairs", "transitions", "sparse", "successors"])
def test_infeasible_actions_and_those_that_risk_a_dead_end_are_masked(form):
    assert load_world({"source": build_dead_end_mdp(form)}).mdp.compute_action_mask()[0].tolist() == [
        False,
        False,
        True,
    ]
    assert solve(build_dead_end_mdp(form)).values.tolist() == [-1, -np.inf, 0]


def test_agents_take_only_feasible_actions():
    assert set(
        train_agent({"source": build_dead_end_mdp("pairs")}, {"kind": "dyna", "epsilon": 1}, steps=50).make_row()[
            "return"
        ]
    ) == {-1}


def test_start_without_feasible_policy_is_rejected():
    with pytest.raises(InputError, match=r"start state 0.*infeasible"):
        load_outcomes(TWO_STATE_TRANSITIONS, [[0], [-np.inf]])
