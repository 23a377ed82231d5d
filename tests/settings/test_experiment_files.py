"""Invalid input exits with status 2 and one message before any run; equivalent spellings give the same run keys."""

from pathlib import Path

import pytest
from helpers import invoke_cli
from hypothesis import given
from hypothesis import strategies as st

from dynaplan import Experiment, InputError
from dynaplan.api import reference
from dynaplan.experiments.configuration.experiment_plan import make_plan
from dynaplan.settings.experiment import read_experiment
from dynaplan.settings.planning_study import read_planning_study_tables
from dynaplan.settings.suite import read_suite_source

VALID_EXPERIMENT = 'seeds = 2\nsteps = 100\n[world]\nsource = "four-rooms"\n[agents.dyna]\nepsilon = 0.2\n'


@pytest.mark.parametrize(
    ("old", "new", "expected_text"),
    [
        ("epsilon", "epsilom", ["agents.dyna.epsilom", "Did you mean 'epsilon'"]),
        ("seeds", "sedes", ["Did you mean 'seeds'"]),
        ("agents.dyna", "agents.dynna", ["Did you mean 'dyna'"]),
        ("agents.dyna", "agents.ddqn", ["discrete states", "q-learning"]),
        ("four-rooms", "four-room", ["Did you mean 'four-rooms'"]),
        ("four-rooms", "maps/none.txt", ["maps/none.txt"]),
        ("0.2", "nan", ["agents.dyna.epsilon", "finite"]),
        ("0.2", "1.5", ["agents.dyna.epsilon", "1.5"]),
        ("0.2", "true", ["agents.dyna.epsilon"]),
        ("0.2", "0.2 0.3", ["line 6"]),
        ("epsilon = 0.2", 'bonus = "goal"', ["Did you mean 'goals'"]),
        ("epsilon = 0.2", "sweep.epsilon = []", ["sweep.epsilon", "empty"]),
        ("epsilon = 0.2", "sweep.epsilon = [0.1, 7]", ["epsilon", "7"]),
        ("epsilon = 0.2", "epsilon = 0\nsweep.epsilon = [0.1]", ["twice"]),
        ("epsilon = 0.2", "kappa = 0.5", ["kappa would be ignored", "bonus"]),
        ("epsilon = 0.2", "sweep.kappa = [0.1, 0.5]", ["kappa would be ignored"]),
        ("epsilon = 0.2", "options.count = 3", ["options would be ignored"]),
        ("epsilon = 0.2", 'kind = "no_such_module:Agent"', ["cannot be imported"]),
        ("epsilon = 0.2", 'kind = "dyno"\noptions.subgoals = [[0, 0]]', ["(0, 0) is in a wall"]),
        ("epsilon = 0.2", '[[claims]]\nagent = "dyna"\nbetter_than = "dynaa"', ["claim 1", "Did you mean 'dyna'"]),
        ("epsilon = 0.2", "[pretraining]\nsteps = 1000", ["pretraining would be ignored"]),
        ("seeds = 2", "seeds = 1000000000000", ["seeds", "1000000"]),
        ("seeds = 2", "episodes = 5", ["both given"]),
        ("seeds = 2", "random_steps = 100", ["random_steps must be below"]),
        (
            'steps = 100\n[world]\nsource = "four-rooms"',
            'episodes = 3\n[world]\nsource = "pinball"',
            ["never end", "episode_limit"],
        ),
        (
            "epsilon = 0.2",
            "".join(f"sweep.{name} = {list(range(1, 200))}\n" for name in ("kappa", "planning_steps", "initial_value")),
            ["limits are"],
        ),
    ],
    ids=lambda value: str(value)[:25],
)
def test_invalid_file_exits_with_one_message_before_running(old, new, expected_text):
    Path("experiment.toml").write_text(VALID_EXPERIMENT.replace(old, new))
    result = invoke_cli("run", "experiment.toml")
    assert result.exit_code == 2
    assert result.stderr.count("\n") == 1
    assert all(fragment in result.stderr for fragment in ["experiment.toml", *expected_text]), result.stderr
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        (["run", "grazin"], "Did you mean 'grazing'"),
        (["run", "grazing", "--out", "taken"], "is a file"),
        (["run", "grazing", "--set", "agents.dynoo.epsilon=0"], "Did you mean 'dyno'"),
        (["run", "grazing", "--seeds", "0"], "seeds"),
        (["report", "."], "holds no results"),
        (["solve", "CartPole-v1"], "cannot be solved"),
        (["compare", "taken"], "unknown cell"),
        (["new", "pinbal"], "Did you mean 'pinball'"),
    ],
)
def test_invalid_arguments_exit_with_status_2_and_keep_files(arguments, expected_text):
    Path("taken").write_text("keep me")
    result = invoke_cli(*arguments)
    assert (result.exit_code, expected_text in result.stderr) == (2, True), result.stderr
    assert Path("taken").read_text() == "keep me"


def plan_run_keys(text):
    Path("experiment.toml").write_bytes(text.encode())
    return list(make_plan(read_experiment("experiment.toml")).run_configs)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + VALID_EXPERIMENT.replace("\n", "\r\n\r\n"),
        VALID_EXPERIMENT.replace(" = ", "\t=\t").replace("100", "1e2"),
        VALID_EXPERIMENT.replace("epsilon", "Epsilon")
        .replace("world", "World")
        .replace("four-rooms", "Four-Rooms")
        .replace("dyna", "Dyna"),
        VALID_EXPERIMENT + "planning-steps = 5\n",
    ],
)
def test_whitespace_case_and_spelling_variants_give_same_run_keys(text):
    assert plan_run_keys(text) == plan_run_keys(VALID_EXPERIMENT)


ARBITRARY_VALUES = st.recursive(
    st.booleans()
    | st.integers(-2, 10**13)
    | st.floats()
    | st.sampled_from(["", "goals", "dyno", "eigen", "a:b", "grazing", "rooms"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["at", "kind", "epsilon", "source"]), inner, max_size=2)
    ),
    max_leaves=4,
)
SETTING_KEYS = [
    f"{prefix}{setting.name}"
    for prefix, title in (("", "Top level"), ("world.", "[world]"), ("options.", "[options]"))
    for setting in reference.describe_table_settings()[title]
]
SETTING_KEYS += [
    f"agents.dyno.{name}"
    for name in (
        "kind",
        "sweep",
        "vary",
        "options",
        "world",
        "bonus",
        "end_states",
        "sweep.kind",
        "vary.options.source",
    )
]


@given(st.sampled_from(SETTING_KEYS), ARBITRARY_VALUES)
def test_arbitrary_value_gives_plan_or_one_line_input_error(key, value):
    experiment = Experiment(steps=10, world={"source": "four-rooms"}, agents={"dyno": {}})
    try:
        plan = make_plan(experiment.copy_with_changes({key: value}))
    except InputError as error:
        assert "\n" not in str(error)
    else:
        assert plan.run_configs


@pytest.mark.parametrize(
    "study",
    [name for name in reference.list_studies() if not (read_planning_study_tables(name) or read_suite_source(name))],
)
def test_new_prints_file_with_same_run_keys_as_study(study):
    assert plan_run_keys(invoke_cli("new", study).output) == list(make_plan(read_experiment(study)).run_configs)


def test_grazing_sweep_plans_full_grid():
    manifest = make_plan(read_experiment("grazing-sweep")).manifest
    assert sum(len(variant.candidates) for variant in manifest.variants) == 4 * 5 + 6 * 5 * 25


def test_listed_goal_overrides_only_matching_shipped_goal():
    experiment = Experiment(world={"source": "grazing", "goals": [{"at": [1, 1], "rewards": [7]}]}, agents={"dyna": {}})
    (config,) = make_plan(experiment).run_configs.values()
    assert config.world.schedule.rewards.tolist() == [[7, 0], [0, 50], [1, 0]]
    assert (config.run.budget.episodes, config.run.agent.model) == (3000, "last")


def test_list_shows_studies_worlds_agents_and_settings():
    output = invoke_cli("list").output
    assert all(fragment in output for fragment in ("grazing-sweep", "pinball-hard", "dyna-options", "planning_steps"))
