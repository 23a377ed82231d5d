"""Tests of each principle of the tabular goal-space agent, and of full runs against exact optima."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.toy_text.frozen_lake import MAPS
from helpers import (
    DOWN,
    LEFT,
    RIGHT,
    UP,
    collect_rows,
    make_corridor_env,
    make_run_config,
    run_experiment,
    run_to_completion,
    train_agent,
)

import dynaplan
from dynaplan import InputError, Option, make_agent
from dynaplan.analysis.answer.overall import describe_comparisons
from dynaplan.dynamic_programming.evaluation import get_evaluator
from dynaplan.experiments.execution.jobs.runs import Run

CLIFF = ("." * 12 + "\n") * 3 + "S" + "H" * 10 + "G"
LAKE = "\n".join(MAPS["8x8"]).replace("F", ".")
UNIFORM_TASKS = {"goals": "anywhere", "starts": "anywhere"}


def make_open_layout(side_length):
    return "\n".join(["." * side_length] * side_length)


def make_agent_settings(source, **settings):
    return {"kind": "goal-space", "options": {"source": source}, **settings}


def get_goal_states(agent):
    goals = agent.tables.state.goals
    return sorted(goals.records["state"][: goals.status["count"]].tolist())


def collect_rewards(agent, env, steps):
    """Run `agent` in `env` through the public `act` and `observe`, and return the reward of each step."""
    (observation, _), rewards = env.reset(seed=0), []
    for _ in range(steps):
        action = agent.act(observation)
        next_observation, reward, terminated, truncated, _ = env.step(action)
        agent.observe(observation, action, reward, next_observation, terminated, truncated)
        observation = env.reset()[0] if terminated or truncated else next_observation
        rewards.append(reward)
    return np.array(rewards)


def test_action_values_match_analytic_values_in_corridor():
    agent = make_agent("goal-space", make_corridor_env())
    collect_rewards(agent, make_corridor_env(), 100)
    assert agent.values(2)[[RIGHT, UP, LEFT]] == pytest.approx([-1, -1.9, -2.71])
    assert agent.values(0)[[RIGHT, DOWN]] == pytest.approx([-2.71, -3.439])


@pytest.mark.parametrize(
    "world",
    [
        *("cliff", "slippery-cliff", "lake", "slippery-lake", "river-swim", "deep-sea", "rare-10", "rare-50"),
        *("rare-500", "noisy-corridor", "swamp", "errand", "orchard", "tiny-rewards", "huge-rewards"),
        *("costly-shortcut", "random-mdp", "random-endless", "blocking-maze"),
    ],
)
def test_greedy_policy_is_near_optimal_on_proving_worlds_within_budget(world):
    run = train_agent(world, "goal-space", steps=200_000, evaluations=1)
    row, evaluator = run.make_row(), get_evaluator(run.config.world.mdp, run.config.world_key, *run.get_schedule_time())
    assert row["greedy"][-1] >= evaluator.target_return - 0.05 * evaluator.scale
    assert row["backups"] <= 5 * 200_000 + 20


@pytest.mark.parametrize(("layout", "hole"), [(".....\nSHHHG", -100), (CLIFF, -100), (CLIFF, -1e6), (LAKE, -100)])
def test_exploration_regret_is_bounded_and_holes_are_not_goals(layout, hole):
    run = train_agent({"layout": layout, "hole_reward": hole}, "goal-space", steps=100_000, evaluations=1)
    row = run.make_row()
    is_late = np.cumsum(row["length"])[:-1] > 50_000
    regrets = (row["best"][-1] - row["return"][:-1])[is_late]
    assert 0 < regrets.mean() < 0.05 * abs(row["best"][-1])
    assert np.bincount(np.cumsum(row["length"][:-1][is_late]) // 1000, regrets).max() < 500
    assert get_goal_states(run.agent) == [layout.replace("\n", "").index("G")]


def test_costly_action_is_retried_rarely_but_indefinitely():
    def count_hole_tries(steps):
        agent = train_agent({"layout": "..\nSH\n.G"}, "goal-space", steps=steps).agent
        return agent.tables.state.shared.pair_records["try_count"][2, RIGHT]

    assert 1 <= count_hole_tries(50_000) < count_hole_tries(400_000) < 40


def test_returns_are_equivariant_to_reward_scale():
    def collect_returns(scale):
        goals = [
            {"at": [1, 1], "rewards": [0, 100 * scale], "every": 500},
            {"at": [2, 7], "rewards": [0, 50 * scale], "every": 500, "offset": 250},
            {"at": [6, 9], "rewards": [scale]},
        ]
        run = train_agent({"source": "grazing", "move_reward": -scale, "goals": goals}, "goal-space")
        return run.make_row()["return"]

    for scale in (2.0**-30, 2.0**30):
        np.testing.assert_array_equal(collect_returns(scale), scale * collect_returns(1))


def test_recheck_lowers_regret_on_grazing_world():
    def measure_regret(agent, seeds):
        return 50.62 - np.mean([row["mean_return"] for row in collect_rows("grazing", agent, seeds)])

    assert measure_regret("goal-space", 20) < 3
    assert measure_regret({"kind": "goal-space", "recheck": False}, 5) > 10


class ChangingRewardCorridorEnv(gymnasium.Env):
    """A continuing corridor. The left end has reward 1. The right end has reward 0.5, and 4 after 3,000 steps."""

    observation_space, action_space = spaces.Discrete(9), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.state, self.steps = 4, 0
        return self.state, {}

    def step(self, action):
        self.state, self.steps = min(max(self.state + 2 * action - 1, 0), 8), self.steps + 1
        reward = {0: 1.0, 8: 4.0 if self.steps > 3000 else 0.5}.get(self.state, 0.0)
        return self.state, reward, False, False, {}


def test_reward_change_is_detected_in_continuing_world():
    rewards = collect_rewards(make_agent("goal-space", ChangingRewardCorridorEnv()), ChangingRewardCorridorEnv(), 6000)
    assert 0.9 < rewards[1000:3000].mean() <= 1
    assert rewards[5000:].mean() > 3.7


def test_rare_penalty_does_not_exclude_optimal_action():
    transitions = np.zeros((3, 2, 3))
    transitions[0, 0], transitions[0, 1], transitions[1:, :, 2] = [0, 0.002, 0.998], [0, 0, 1], 1
    world = dynaplan.FiniteMDP(transitions, np.array([[1, 0.5], [-50, -50], [0, 0]]), [1, 0, 0], [2])
    for row in collect_rows(world, "goal-space", 3, steps=50_000):
        assert row["mean_return"] > 0.8


@pytest.mark.parametrize("source", ["none", "landmarks", "goals", "random", "eigen"])
def test_greedy_policy_is_optimal_for_each_option_source(source):
    row = train_agent("maze", make_agent_settings(source), steps=15_000, evaluations=1).make_row()
    assert row["greedy"][-1] == row["best"][-1]


def test_agent_finds_shortest_detour_after_wall_change():
    for row in collect_rows("blocking-maze", "goal-space", 3):
        assert np.median(row["length"][-10:]) == 16


@pytest.mark.parametrize("slip", [0, 0.2])
def test_landmarks_reduce_steps_per_task(slip):
    world = {"layout": make_open_layout(70), "slip": slip, "tasks": UNIFORM_TASKS}
    with_options, without_options = (
        train_agent(
            world, make_agent_settings(source, planning_steps=10), steps=640_000, random_steps=600_000
        ).make_row()
        for source in ("landmarks", "none")
    )
    assert 3 * with_options["steps_per_task"] < without_options["steps_per_task"]


@pytest.mark.parametrize("planning_steps", [0, 1, 10])
@pytest.mark.parametrize("source", ["landmarks", "none"])
def test_look_aheads_stay_within_budget_in_every_segment(source, planning_steps):
    world = {"layout": make_open_layout(20), "slip": 0.1, "tasks": UNIFORM_TASKS}
    run = Run(make_run_config(world, make_agent_settings(source, planning_steps=planning_steps), steps=30_000), 0, {})
    run.driver.segment_steps, backup_counts, step_counts = 50, [0], [0]
    while not run.finished:
        run.advance()
        backup_counts.append(run.agent.get_counters()["backups"])
        step_counts.append(int(run.log.progress["steps"]))
    max_overrun = 30 if planning_steps else 0
    assert (np.diff(backup_counts) <= planning_steps * np.diff(step_counts) + max_overrun).all()
    assert backup_counts[-1] >= planning_steps * 10_000


def test_new_goals_add_no_fitting_backups():
    world = {"layout": make_open_layout(12), "tasks": UNIFORM_TASKS}
    short_row, long_row = (
        train_agent(world, "goal-space", steps=steps, random_steps=20_000).make_row() for steps in (20_100, 90_000)
    )
    assert short_row["fitting_backups"] == long_row["fitting_backups"] > 0


def test_hidden_goal_search_rechecks_former_goals():
    tasks = {"goals": [[0, 0], [0, 19], [19, 19]], "starts": [[19, 0]], "every": 5, "announced": False}
    run = train_agent({"layout": make_open_layout(20), "tasks": tasks}, "goal-space", episodes=200)
    lengths = run.make_row()["length"]
    assert lengths[100:].reshape(-1, 5)[:, 0].mean() < 200  # an exhaustive search takes 1,600 steps
    assert lengths[100:].reshape(-1, 5)[:, 2:].mean() < 35


def test_wall_change_repairs_landmarks_locally():
    world = {"layout": make_open_layout(90), "tasks": {"goals": [[2, 2], [2, 12]], "starts": [[2, 7]]}}
    world["changes"] = [{"step": 500_000, "close": [[row, 5] for row in range(1, 4)]}]
    run = Run(make_run_config(world, make_agent_settings("landmarks", planning_steps=100), episodes=10**6), 0, {})
    run.driver.segment_steps = 2000
    fitting_backups = {}
    for steps in (499_000, 600_000):
        while run.log.progress["steps"] < steps:
            run.advance()
        fitting_backups[steps] = run.agent.get_counters()["fitting_backups"]
    landmarks = run.agent.tables.state.routes.landmarks
    assert fitting_backups[600_000] > fitting_backups[499_000]
    assert landmarks.look_aheads < 25 * 90 * 90  # a full build takes about 60 per state
    assert not run.agent.tables.state.navigation["has_stale_routes"]


def test_default_source_is_landmarks_unless_world_has_options():
    def get_source(world, kind="goal-space"):
        return make_run_config(world, kind, steps=10).run.options.source

    assert [get_source(world) for world in ("maze", "Taxi-v4", "grazing")] == ["landmarks", "landmarks", "goals"]
    assert get_source("maze", "dyno") == "goals"


def test_option_model_and_value_match_analytic_values():
    world = {"layout": "S.......G", "gamma": 0.9}
    agent = train_agent(world, "goal-space", options={"subgoals": [[0, 3]]}, steps=500).agent
    assert agent.option_names == ["to (0, 3)"]
    assert agent.option_model(1, 0) == (pytest.approx(-1.9), pytest.approx(0.81), {3: pytest.approx(0.81)})
    assert agent.values(1)[4] == pytest.approx(agent.values(1)[RIGHT])
    assert agent.greedy(1) == (RIGHT, 0)


def test_user_option_termination_state_becomes_subgoal():
    move_right = Option(lambda state: state < 2, lambda state: RIGHT, lambda state: float(state >= 2))
    agent = make_agent("goal-space", make_corridor_env(layout="S....G"), [move_right])
    collect_rewards(agent, make_corridor_env(layout="S....G"), 250)
    assert agent.option_names == ["to (0, 2)"]


def test_tables_grow_with_hashable_observations():
    env = gymnasium.make("dynaplan/GridWorld-v0", layout=make_open_layout(18).replace(".", "S", 1)[:-1] + "G")
    agent = make_agent("goal-space", env, state=lambda cell: divmod(int(cell), 18))
    collect_rewards(agent, env, 6000)
    assert agent.values(0)[:4].max() == pytest.approx(-(1 - agent.gamma**34) / (1 - agent.gamma))


def test_resumed_task_run_matches_uninterrupted_run():
    run_config = make_run_config(
        {"layout": make_open_layout(12), "slip": 0.1, "tasks": UNIFORM_TASKS}, "goal-space", steps=8000
    )
    original_run, resumed_run = Run(run_config, 0, {}), Run(run_config, 0, {})
    while original_run.log.progress["steps"] < 3000:
        original_run.advance()
    resumed_run.restore(original_run.save())
    np.testing.assert_equal(run_to_completion(original_run).make_row(), run_to_completion(resumed_run).make_row())


def test_answer_reports_fitting_break_even_task_count():
    agents = {"with": make_agent_settings("landmarks"), "without": make_agent_settings("none")}
    budget = {"steps": 120_000, "random_steps": 100_000, "seeds": 5, "score": "steps-per-task"}
    results = run_experiment(
        {"world": {"layout": make_open_layout(30), "tasks": UNIFORM_TASKS}, "agents": agents} | budget
    )
    option_runs, baseline_runs = (
        results.reader.get_finished_runs(entry.candidate) for entry in results.reader.tuned_variants
    )
    extra_backups = option_runs["fitting_backups"].mean() - baseline_runs["fitting_backups"].mean()
    break_even_tasks = np.ceil(
        extra_backups / 5 / (baseline_runs["steps_per_task"].mean() - option_runs["steps_per_task"].mean())
    )
    assert f"repaid after {break_even_tasks:,.0f} tasks." in describe_comparisons(results.reader)[0]


def test_removed_setting_raises_error_with_upgrade_instruction():
    with pytest.raises(InputError, match=r"end_states is no longer a setting\. .* Remove it"):
        make_agent("goal-space", "maze", end_states=4)
