import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from helpers import DOWN, LEFT, RIGHT, UP
from hypothesis import given
from hypothesis import strategies as st

from dynaplan import InputError
from dynaplan.core.saving import flatten_arrays
from dynaplan.worlds.loading import load_world

REFERENCE_MAP = "####\n#S.#\n#H.G\n"


def load_map_mdp(text, **settings):
    return load_world({"layout": text} | settings).mdp


@pytest.mark.parametrize(
    "text",
    [
        "wwww\nwa-w\nwl-g",
        "# # # #\n# S . #\n# * . G  \n\n",
        "#\t#\t#\t#\n#\ts\t.\t#\n#\th\t.\tg",
        "3,4\nXXXX\nXSFX\nXHFG",
        "// a comment\n\n    ####\n    #S #\n    #H G\n",
        "#,#,#,#\n#,S,.,#\n#,H,.,G",
        '"#";"#";"#";"#"\n"#";"S";".";"#"\n"#";"H";".";"G"\n;;;\n',
        "\ufeff####\r\n#S.#\r\n#H.G\r\n",
    ],
)
def test_dialects_give_the_same_world(text, tmp_path):
    (tmp_path / "map.txt").write_bytes(text.encode())
    np.testing.assert_equal(
        flatten_arrays(load_world({"source": "map.txt"}).mdp), flatten_arrays(load_map_mdp(REFERENCE_MAP))
    )


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        ("S..\n.?G", {}, "line 2, column 2"),
        ("S . .\n. ? G", {}, "line 2, column 3"),
        ("S..\n.G", {}, "line 2: 2 cells"),
        ("S#G", {}, "cannot be reached"),
        ("SHG", {}, "cannot be reached"),
        ("...", {}, "no start and no goal.*world.start"),
        ("2,2\nS.G", {}, "line 1: the size"),
        ("S#G", {"start": [0, 1]}, "in a wall"),
        ("S.G", {"goals": [{"at": [4, 0]}]}, "not a cell"),
        ("S.G", {"changes": [{"step": 5, "open": [[0, 1]]}]}, "cannot open"),
        ("S.G", {"kwargs": {"size": 3}}, "would be ignored"),
        (("." * 2000 + "\n") * 1001, {}, "The limit is"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_invalid_map_raises_specific_input_error(text, settings, message):
    with pytest.raises(InputError, match=message):
        load_map_mdp(text, **settings)


@given(st.text("SG.#H-o5 ,\t\n/?", max_size=30) | st.text(max_size=20))
def test_arbitrary_text_gives_normalized_dynamics_or_input_error(text):
    try:
        dynamics = load_map_mdp(text, slip=0.2).build_dynamics()
    except InputError:
        return
    probability_sums = np.bincount(dynamics.compute_pair_indices(), dynamics.outcomes["probability"])
    np.testing.assert_allclose(probability_sums[probability_sums > 0], 1)


def test_default_gamma_and_episode_limit_scale_with_path_length():
    mdp = load_map_mdp("S" + "." * 2000 + "G")
    assert mdp.gamma**2000 > 0.5
    assert mdp.episode_limit > 10 * 2000


def take_actions(environment, actions):
    return [environment.step(action)[:4] for action in actions]


def test_cell_reward_is_received_on_entry_and_hole_terminates():
    environment = gymnasium.make("dynaplan/GridWorld-v0", layout="S -50 G\nH . .")
    environment.reset(seed=0)
    assert take_actions(environment, [UP, RIGHT, UP, RIGHT]) == [
        (0, -1, False, False),
        (1, -50, False, False),
        (1, -1, False, False),
        (2, -1, True, False),
    ]
    environment.reset()
    assert take_actions(environment, [DOWN]) == [(3, -100, True, False)]


def test_grazing_world_rewards_action_in_goal_on_schedule():
    environment = gymnasium.make("dynaplan/GrazingWorld-v0")
    actions_to_first_goal = [UP] * 3 + [RIGHT] + [UP] * 3 + [LEFT] * 2 + [DOWN, RIGHT]
    environment.reset(seed=0)
    goal_rewards = []
    for _ in range(1300):
        steps = take_actions(environment, actions_to_first_goal)
        assert [step[1:3] for step in steps[:-1]] == [(-1, False)] * 10
        goal_rewards.append(steps[-1][1])
        environment.reset()
    assert goal_rewards == [0] * 700 + [100] * 500 + [0] * 100


def test_slip_is_uniform_over_other_directions():
    environment = gymnasium.make("dynaplan/GridWorld-v0", layout="...\n.S.\n..G", slip=0.3)
    environment.reset(seed=1)
    next_states = [environment.reset() and environment.step(UP)[0] for _ in range(5000)]
    np.testing.assert_allclose(np.bincount(next_states)[[1, 3, 5, 7]] / 5000, [0.7, 0.1, 0.1, 0.1], atol=0.02)


@pytest.mark.parametrize("name", ["GrazingWorld", "GridWorld", "PinBall"])
def test_environments_pass_gymnasiums_checks_and_render(name):
    environment = gymnasium.make(f"dynaplan/{name}-v0", render_mode="rgb_array").unwrapped
    check_env(environment)
    environment.reset(seed=0)
    initial_frame = environment.render()
    take_actions(environment, [3] * 5)
    assert (environment.render() != initial_frame).any()
