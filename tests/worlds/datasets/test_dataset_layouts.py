"""Each layout and file format of a dataset gives the same transitions."""

import json

import numpy as np
import polars as pl
import pytest
from gymnasium import spaces

from dynaplan.worlds.datasets.loading import load_dataset
from dynaplan.worlds.datasets.storage import flatten_dataset, unflatten_dataset

LINE, THROTTLE = spaces.Box(-np.inf, np.inf, (1,)), spaces.Box(-1, 1, (1,))
PLANE = spaces.Box(-np.inf, np.inf, (2,))
GOAL_SPACE = spaces.Dict(observation=PLANE, achieved_goal=LINE, desired_goal=LINE)
NAN = float("nan")
# Two episodes, through 0, 1, 2 and through 10, 11, 12, 13.
ROWS = {"observations": [0, 1, 2, 10, 11, 12, 13], "actions": [0.5] * 7}
PAIRS = {"observations": [0, 1, 10, 11, 12], "next_observations": [1, 2, 11, 12, 13], "actions": [0.5] * 5}
PADDED_ROWS = ROWS | {"actions": [0.5, 0.5, NAN, 0.5, 0.5, 0.5, NAN]}
EPISODES = [7, 7, 7, 3, 3, 3, 3]


def load_line(source, **options):
    return load_dataset(source, LINE, THROTTLE, **options)


def list_steps(dataset):
    return np.hstack([dataset.observations, dataset.next_observations]).tolist()


def make_flags(count, *indices):
    return np.isin(np.arange(count), indices)


@pytest.mark.parametrize(
    ("arrays", "terminated_indices"),
    [
        pytest.param(ROWS | {"terminals": make_flags(7, 2, 6)}, [], id="ogbench file"),
        pytest.param(ROWS | {"terminals": make_flags(7, 2, 6), "rewards": [-1] * 7}, [], id="ogbench with rewards"),
        pytest.param(PAIRS | {"terminals": [0.0, 1, 0, 0, 1]}, [], id="ogbench.load_dataset"),
        pytest.param(ROWS | {"terminals": [0, 1, 1, 0, 0, 1, 1], "valids": [1, 1, 0, 1, 1, 1, 0]}, [], id="compact"),
        pytest.param(
            PAIRS | {"terminals": make_flags(5, 1, 4), "masks": [1] * 5, "rewards": [-1] * 5}, [], id="single task"
        ),
        pytest.param(PAIRS | {"terminals": make_flags(5, 1), "timeouts": make_flags(5, 4)}, [1], id="d4rl"),
        pytest.param(PAIRS | {"terminals": make_flags(5, 1), "rewards": [-1] * 5}, [1], id="d4rl.qlearning_dataset"),
        pytest.param(PAIRS | {"terminated": make_flags(5, 4), "truncated": make_flags(5, 1)}, [4], id="gymnasium"),
        pytest.param(PAIRS | {"done": make_flags(5, 1, 4)}, [1], id="done, once at the time limit"),
        pytest.param(PAIRS, [], id="no flags"),
        pytest.param(ROWS | {"episode": EPISODES}, [], id="episode identifiers"),
        pytest.param(ROWS | {"step": [0, 1, 2, 0, 1, 2, 3]}, [], id="step numbers"),
        pytest.param(ROWS | {"episode": EPISODES, "terminated": make_flags(7, 1)}, [1], id="minari"),
        pytest.param(PADDED_ROWS | {"terminated": make_flags(7, 1)}, [1], id="flag before a row without action"),
        pytest.param(PADDED_ROWS | {"terminated": make_flags(7, 2)}, [1], id="flag in a row without action"),
    ],
)
def test_layout_gives_transitions_within_episodes(arrays, terminated_indices):
    dataset = load_line(arrays, episode_limit=3)
    assert list_steps(dataset) == [[0, 1], [1, 2], [10, 11], [11, 12], [12, 13]]
    assert np.flatnonzero(dataset.last).tolist() == [1, 4]
    assert np.flatnonzero(dataset.terminated).tolist() == terminated_indices
    assert (dataset.rewards is None) == ("rewards" not in arrays)


def test_d4rl_without_next_observations_keeps_terminal_reward_and_drops_timeout_row():
    flags = {"terminals": make_flags(7, 2), "timeouts": make_flags(7, 6)}
    dataset = load_line(ROWS | flags | {"rewards": [0, 0, 5, 0, 0, 0, 9]})
    assert list_steps(dataset) == [[0, 1], [1, 2], [2, 2], [10, 11], [11, 12], [12, 13]]
    assert dataset.rewards.tolist() == [0, 0, 5, 0, 0, 0]
    assert np.flatnonzero(dataset.terminated).tolist() == [2]


@pytest.mark.parametrize(("last_reward", "expected_terminations"), [(0, [0]), (1, [0, 3, 6, 9])])
def test_dones_at_longest_and_most_frequent_length_are_timeouts_unless_rewarded(last_reward, expected_terminations):
    dones = make_flags(10, 0, 3, 6, 9)
    steps = {"observations": np.arange(10), "next_observations": np.arange(1, 11), "actions": np.zeros(10)}
    dataset = load_line(steps | {"dones": dones, "rewards": last_reward * dones})
    assert np.flatnonzero(dataset.terminated).tolist() == expected_terminations


@pytest.mark.parametrize("seed", range(20))
def test_no_transition_crosses_an_episode_boundary(seed):
    generator = np.random.default_rng(seed)
    lengths = np.append(generator.integers(1, 6, 30), 40)
    episodes = np.repeat(np.arange(len(lengths)), lengths)
    is_end, is_termination = np.append(np.diff(episodes) > 0, True), generator.random(len(episodes)) < 0.5
    rows = {"observations": episodes, "actions": np.zeros(len(episodes))}
    d4rl_flags = {"terminals": is_end & is_termination, "timeouts": is_end & ~is_termination}
    for columns in ({"terminals": is_end}, {"episode": episodes}, d4rl_flags, d4rl_flags | {"episode": episodes}):
        dataset = load_line(rows | columns)
        assert (dataset.observations == dataset.next_observations).all()
        assert len(dataset) == (~is_end).sum() + ("timeouts" in columns) * d4rl_flags["terminals"].sum()


def write_minari_dataset(directory, episodes):
    """Write the files of Minari's Arrow storage: a row for each observation, with the other columns padded."""
    for index, columns in enumerate(episodes):
        (directory / "data" / str(index)).mkdir(parents=True)
        pl.DataFrame(columns).write_ipc(directory / "data" / str(index) / "part-0.arrow")
    (directory / "data/metadata.json").write_text(json.dumps({"data_format": "arrow"}))


def test_all_formats_have_the_same_digest(tmp_path, monkeypatch):
    points = np.array([[0, 0.5], [1, 1.5], [2, 2.5], [10, 0.25], [11, 0.75]])
    arrays = {"observations": points, "actions": [1, 0, 0, 1, 0], "rewards": [-1.5, -2, 0, -3, 0]}
    arrays["terminals"] = make_flags(5, 2, 4)
    np.savez_compressed(tmp_path / "steps.npz", **arrays, infos=np.array([{}] * 5))
    frame = pl.DataFrame(arrays)
    frame.write_parquet(tmp_path / "arrays.parquet")
    frame.with_columns(pl.col("observations").arr.to_list()).write_parquet(tmp_path / "lists[1].parquet")
    texts = {
        "plain.csv": "obs_1,obs_0,action,reward,terminal\n.5,0,1,-1.5,0\n1.5,1,0,-2,0\n2.5,2,0,0,1\n"
        ".25,10,1,-3,0\n.75,11,0,0,1",
        "spreadsheet.CSV": "\ufeffLog of 3 May\r\n\r\nEpisode;Obs X;Obs Y;Action;Reward;\r\na;0;0,5;1;-1,5;\r\n"
        "a;1;1,5;0;-2;\r\n;;;;;\r\na;2;2,5;;;\r\nb;10;0,25;1;-3;\r\nb;11;0,75;;;\r\n\r\n",
        "pandas.csv": ',state,action,reward,next_state,truncated\n0,[0.  0.5],1,-1.5,"[1, 1.5]",False\n'
        "1,[1. 1.5],0,-2,[2. 2.5],True\n2,[10. 0.25],1,-3,[11. 0.75],True\n",
    }
    for name, text in texts.items():
        (tmp_path / name).write_bytes(text.encode())
    flags = {"terminations": False, "truncations": False}
    episodes = [frame[rows].drop("terminals").with_columns(**flags) for rows in (slice(3), slice(3, 5))]
    write_minari_dataset(tmp_path / "minari/team/steps-v0", episodes)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))

    paths = ["steps.npz", "arrays.parquet", "lists[1].parquet", *texts, "minari/team/steps-v0", "team/steps-v0"]
    datasets = [load_dataset(source, PLANE, spaces.Discrete(2), 0, tmp_path) for source in [arrays, frame, *paths]]
    assert datasets[0].next_observations.tolist() == [[1, 1.5], [2, 2.5], [11, 0.75]]
    assert {dataset.content_digest for dataset in datasets} == {datasets[0].content_digest}
    changed = load_dataset(arrays | {"rewards": [-1.5, -2, 0, -4, 0]}, PLANE, spaces.Discrete(2))
    assert changed.content_digest != datasets[0].content_digest


@pytest.mark.parametrize("form", ["nested", "prefixed", "top level", "list of dicts", "struct"])
def test_dict_observations_are_read_by_member(form, tmp_path):
    members = {"observation": np.arange(6).reshape(3, 2), "achieved_goal": [0, 2, 4], "desired_goal": [9, 9, 9]}
    source = {"actions": [0, 1, 0], "terminals": [0, 0, 1]} | {
        "prefixed": {f"observations/{key}": values for key, values in members.items()},
        "top level": members,
        "list of dicts": {"observations": [{key: members[key][row] for key in members} for row in range(3)]},
    }.get(form, {"observations": members})
    if form == "struct":
        pl.DataFrame(source | {"observations": pl.DataFrame(members).to_struct()}).write_parquet(tmp_path / "d.parquet")
        source = tmp_path / "d.parquet"
    dataset = load_dataset(source, GOAL_SPACE, spaces.Discrete(2))
    assert dataset.next_observations["observation"].tolist() == [[2, 3], [4, 5]]
    assert dataset.observations["achieved_goal"].tolist() == [[0], [2]]
    assert unflatten_dataset(flatten_dataset(dataset), GOAL_SPACE).content_digest == dataset.content_digest


def test_missing_desired_goal_is_last_achieved_goal_and_rewards_are_dropped():
    members = {"observation": np.zeros((7, 2)), "achieved_goal": ROWS["observations"]}
    source = ROWS | {"observations": members, "episode": EPISODES, "rewards": [1] * 7}
    dataset = load_dataset(source, GOAL_SPACE, THROTTLE)
    assert dataset.observations["desired_goal"].ravel().tolist() == [2, 2, 13, 13, 13]
    assert dataset.rewards is None


def test_tuple_observations_are_read_from_one_array():
    space = spaces.Tuple([spaces.Discrete(5), spaces.Discrete(2)])
    arrays = {"observations": [[4, 0], [3, 1]], "actions": [0, 0], "terminals": [0, 1]}
    assert [member.tolist() for member in load_dataset(arrays, space, spaces.Discrete(1)).next_observations] == [
        [3],
        [1],
    ]


def test_sample_is_bounded_and_its_own_sample():
    dataset = load_line({"observations": np.arange(50_001), "actions": np.zeros(50_001), "episode": np.zeros(50_001)})
    sample = dataset.get_sample()
    assert len(sample) == 20_000
    assert sample.get_sample() is sample
    assert (sample.last[:-1] == (sample.observations[1:] != sample.next_observations[:-1]).ravel()).all()


def test_file_is_read_again_only_after_it_changes(tmp_path):
    path = tmp_path / "steps.npz"
    np.savez(path, **PAIRS)
    dataset = load_line(path)
    assert load_line(path) is dataset
    np.savez(path, **ROWS, episode=[0] * 7)
    assert len(load_line(path)) == 6
