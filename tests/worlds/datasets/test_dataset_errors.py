"""Invalid datasets raise an `InputError` that names the column and the value."""

import re
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

from dynaplan.core.errors import InputError
from dynaplan.worlds.datasets.loading import load_dataset

PLANE, STEERING = spaces.Box(0, 1, (2,)), spaces.Box(-1, 1, (2,))
VALID_ARRAYS = {"observations": np.zeros((4, 2)), "actions": np.zeros((4, 2)), "terminals": [0, 0, 0, 1]}


def replace_element(value):
    array = np.zeros((4, 2))
    array[2, 1] = value
    return array


@pytest.mark.parametrize(
    ("changes", "expected_message"),
    [
        ({"observations": np.zeros((4, 3))}, "'observations' has shape (4, 3); expected (4, 2)"),
        ({"actions": np.zeros(4)}, "'actions' has shape (4,); expected (4, 2)"),
        ({"actions": np.zeros((3, 2))}, "'actions' has 3 rows (shape (3, 2)), and 'observations' has 4"),
        ({"actions": [[0, 0], [0], [0, 0], [0, 0]]}, "'actions' is not an array of one shape"),
        ({"observations": replace_element(np.nan)}, "'observations' holds NaN or an empty cell in row 2, component 1"),
        ({"observations": replace_element(1e300)}, "'observations' holds 1e+300 in row 2"),
        ({"actions": replace_element(1.5)}, "'actions' holds 1.5 in row 2, component 1; expected an element of the"),
        ({"actions": np.full((4, 2), np.nan)}, "'actions' holds NaN"),
        ({"actions": [[0, 0], [0, 0], [np.nan] * 2, [0, 0]], "terminals": [0, 1, 0, 1]}, "'actions' holds NaN"),
        ({"rewards": [0, np.inf, 0, 0]}, "'rewards' holds inf in row 1"),
        ({"rewards": ["0", "high", "0", "0"]}, "'rewards' holds 'high' in row 1"),
        ({"terminals": [0, 2, 0, 1]}, "'terminals' holds 2 in row 1"),
        ({"terminals": [1, 1, 1, 1]}, "it has no transition"),
        ({"actions": None}, "the column 'actions' or 'actions_0' to 'actions_1' is missing; found observations, term"),
        ({"terminals": None}, "a column that ends episodes is missing"),
        ({"observations": None, "obs_0": [0] * 4}, "the column 'obs_1' is missing"),
        ({"Obs": np.zeros((4, 2))}, "'observations' and 'Obs' both name the observations"),
        ({"terminals": None, "episode": [0, 1, 0, 1]}, "Sort the rows by episode and step"),
        ({"observations": np.zeros((0, 2)), "actions": np.zeros((0, 2)), "terminals": []}, "it has no rows"),
    ],
)
def test_invalid_arrays_are_named(changes, expected_message):
    arrays = {name: value for name, value in (VALID_ARRAYS | changes).items() if value is not None}
    with pytest.raises(InputError, match=re.escape(expected_message)):
        load_dataset(arrays, PLANE, STEERING)


@pytest.mark.parametrize("action", [0, 4, 1.5])
def test_action_outside_discrete_space_is_named(action):
    with pytest.raises(
        InputError, match=re.escape(f"holds {action} in row 1; expected an element of Discrete(3, start=1)")
    ):
        load_dataset(VALID_ARRAYS | {"actions": [1, action, 3, 3]}, PLANE, spaces.Discrete(3, start=1))


def test_observations_outside_bounds_get_a_note():
    assert load_dataset(VALID_ARRAYS, PLANE, STEERING).notes == ()
    (note,) = load_dataset(VALID_ARRAYS | {"observations": replace_element(7)}, PLANE, STEERING).notes
    assert note.startswith("Component 1 of 33% of its observations is outside Box")


def test_rounded_action_is_clipped_to_its_bound():
    assert load_dataset(VALID_ARRAYS | {"actions": replace_element(1.00001)}, PLANE, STEERING).actions.max() == 1


@pytest.mark.parametrize(
    ("name", "contents", "expected_message"),
    [
        ("a.csv", b"obs_0,obs_1,action,terminal\n0,0,0,0\n\n0,,0,0\n0,0,0,1\n", "empty cell in line 4, component 1"),
        ("a.csv", b"obs_0,obs_1,action,terminal\n0,0,0,0\n0,0,left,0\n0,0,0,1\n", "'action' holds 'left' in line 3"),
        ("a.csv", b"obs_0,obs_1,action,terminal\n0,0,0,0\n0,0,0,0,0\n", "a.csv is not a table of 4 columns"),
        ("a.csv", b"obs_0,obs_1,action,action\n0,0,0,0\n", "the column 'action' occurs twice"),
        ("a.csv", b"obs_0,obs_1,action,terminal\n", "it has no rows"),
        ("a.csv", b"obs_0,obs_1,action,terminal\r0,(2.5),0,0\r0,0,0,1\r", "'obs_1' holds '(2.5)' in line 2"),
        ("a.tsv", b"obs_0\tobs_1\taction\tterminal\n0.5\t2,500\t0\t0\n0\t0\t0\t1", "'obs_1' holds '2,500'"),
        ("a.csv", b"", "a.csv is empty"),
        ("a.npz", b"not an archive", "a.npz is not a complete .npz archive"),
        ("a.parquet", b"not a table", "a.parquet cannot be read"),
        ("a.pkl", b"", "a.pkl is not a .npz, .parquet or .csv file"),
    ],
)
def test_invalid_file_is_named(name, contents, expected_message, tmp_path):
    (tmp_path / name).write_bytes(contents)
    with pytest.raises(InputError, match=re.escape(expected_message)):
        load_dataset(tmp_path / name, PLANE, spaces.Discrete(2))


def test_missing_source_is_named_and_not_downloaded(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    (tmp_path / "steps.npz").touch()
    with pytest.raises(InputError, match=re.escape("does not exist. Did you mean 'steps.npz'?")):
        load_dataset("step.npz", PLANE, STEERING, 0, tmp_path)
    with pytest.raises(InputError, match="downloads nothing"):
        load_dataset("D4RL/pointmaze/large-v2", PLANE, STEERING, 0, tmp_path)


class TouchOnUnpickle:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_object_array_is_refused_without_unpickling(tmp_path):
    marker = tmp_path / "unpickled"
    np.savez(tmp_path / "a.npz", **VALID_ARRAYS | {"observations": np.array([TouchOnUnpickle(marker)] * 4)})
    with pytest.raises(InputError, match="'observations' holds pickled Python objects"):
        load_dataset(tmp_path / "a.npz", PLANE, STEERING)
    assert not marker.exists()
