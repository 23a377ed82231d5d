"""The scores `steps-to-coverage` and `states-visited`."""

import gymnasium
import pytest
from helpers import RIGHT, make_run_config, run_experiment, train_agent

from dynaplan import InputError


class RightMover:
    def act(self, observation):
        return RIGHT

    def learn(self, transition):
        pass


class CounterEnv(gymnasium.Env):
    """Counts steps, with no end and no table of transitions."""

    observation_space, action_space = gymnasium.spaces.Discrete(1000), gymnasium.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        self.count = 0
        return 0, {}

    def step(self, action):
        self.count += 1
        return self.count, 0.0, False, self.count == 7, {}


@pytest.mark.parametrize(
    ("world", "expected"),
    [
        ({"layout": "S..G"}, (3, True, 4, 4)),
        ({"layout": "S.G.#."}, (2, True, 3, 3)),  # no episode passes the goal or the wall
        ({"layout": "S.....", "goals": [], "episode_limit": 2}, (2, True, 3, 3)),
        ({"layout": ".S.G"}, (10, False, 3, 4)),
    ],
)
def test_coverage_counts_states_that_an_episode_can_reach(world, expected):
    row = train_agent(world, {"kind": RightMover}, steps=10, score="steps-to-coverage").make_row()
    columns = ("steps_to_coverage", "covered", "visited_state_count", "reachable_state_count")
    assert tuple(row[name] for name in columns) == expected
    assert row["visited_counts"][[0, 30, -1]].tolist() == [2, 3, expected[2]]  # after 1, 2 and 10 steps


def test_world_with_unknown_states_is_scored_only_by_states_visited():
    with pytest.raises(InputError, match=r'needs the set of reachable states.*Use "states-visited"'):
        make_run_config(CounterEnv, "q-learning", steps=20, score="steps-to-coverage")
    row = train_agent(CounterEnv, "q-learning", steps=20, score="states-visited").make_row()
    assert (row["visited_state_count"], row.get("covered")) == (8, None)


@pytest.mark.parametrize(
    ("world", "agent", "budget", "message"),
    [("four-rooms", "dyna", {"episodes": 5}, "need a budget of steps"), ("pinball", "ddqn", {}, "has vector states")],
)
def test_coverage_is_rejected_where_it_is_undefined(world, agent, budget, message):
    with pytest.raises(InputError, match=message):
        make_run_config(world, agent, score="states-visited", **budget)


def test_runs_without_coverage_are_not_reused_for_its_score():
    keys = {make_run_config("four-rooms", "dyna", steps=10, score=score).key for score in ("return", "states-visited")}
    assert len(keys) == 2


def test_answer_gives_bound_if_control_never_covers_world():
    corridor_length = 40
    experiment = {
        "seeds": 6,
        "steps": 400,
        "score": "steps-to-coverage",
        "world": {"layout": "S" + "." * corridor_length, "goals": [], "episode_limit": 60},
        "agents": {
            "with-options": {
                "kind": "q-learning",
                "epsilon": 1,
                "exploration": "options",
                "option_probability": 0.5,
                "options": {"subgoals": [[0, corridor_length]]},
            },
            "random-actions": {"kind": "q-learning", "epsilon": 1},
        },
    }
    answer = run_experiment(experiment).answer()
    assert "at least" in answer
    assert "options help here" in answer
    assert "on 6 of 6 seeds" in answer
