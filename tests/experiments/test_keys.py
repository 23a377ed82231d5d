"""Keys cover every setting. Settings are enumerated from their classes, so a new one is tested automatically."""

from helpers import make_run_config
from hypothesis import given, settings
from hypothesis import strategies as st

from dynaplan.experiments.configuration import keys
from dynaplan.experiments.configuration.agent_kinds import NEURAL_KINDS, TABULAR_KINDS
from dynaplan.settings.run import dump_settings
from dynaplan.user_code.references import compute_settings_fingerprint

KINDS = [("dyna-maze", kind) for kind in TABULAR_KINDS] + [("pinball", kind) for kind in NEURAL_KINDS]
TASK_BOARD = {"source": "pinball", "tasks": {"goals": "anywhere"}}
RUN_CONFIGS = {
    (world, kind): make_run_config(TASK_BOARD if kind == "her" else world, kind, steps=100) for world, kind in KINDS
}


def compute_keys(run, world):
    digests = {name: compute_settings_fingerprint(dump_settings(group)) for name, group in run._asdict().items()}
    world_key = keys.make_world_key(world, digests["world"])
    return keys.make_run_key(run, world_key, digests), keys.make_model_keys(run, world_key, digests)


def iterate_single_changes(run, value):
    for group_name, group in run._asdict().items():
        for name in getattr(type(group), "model_fields", ()):
            yield group_name, name, run._replace(**{group_name: group.model_copy(update={name: value})})


@settings(max_examples=2)
@given(st.floats(1e-9, 1e-8) | st.integers(10**13, 10**14) | st.lists(st.integers(5000, 6000), min_size=1))
def test_changing_any_setting_changes_the_run_key(value):
    for config in RUN_CONFIGS.values():
        changed_keys = [compute_keys(run, config.world)[0] for *_, run in iterate_single_changes(config.run, value)]
        assert compute_keys(config.run, config.world)[0] == config.key
        assert len({config.key, *changed_keys}) == len(changed_keys) + 1


def test_agent_kinds_have_distinct_keys():
    assert len({config.key for config in RUN_CONFIGS.values()}) == len(RUN_CONFIGS)


def test_pretraining_option_and_world_settings_change_model_keys():
    def collect_changed_model_keys(group, name):
        model_keys = set()
        for kind in NEURAL_KINDS:
            config = RUN_CONFIGS["pinball", kind]
            for changed_group, changed_name, run in iterate_single_changes(config.run, 0.123):
                if (changed_group, changed_name) == (group, name):
                    model_keys |= set(compute_keys(run, config.world)[1].values())
        return model_keys

    original_keys = {key for kind in NEURAL_KINDS for key in RUN_CONFIGS["pinball", kind].model_keys.values()}
    for group, name, _ in iterate_single_changes(RUN_CONFIGS["pinball", "dyna-options"].run, 0.123):
        if group in ("options", "world"):
            assert not collect_changed_model_keys(group, name) & original_keys, name
        elif group == "pretraining":
            assert collect_changed_model_keys(group, name) - original_keys, name


def test_agents_share_models_and_action_gap_changes_only_the_options_key():
    default_keys = RUN_CONFIGS["pinball", "dyna-options"].model_keys
    assert default_keys == RUN_CONFIGS["pinball", "dyna"].model_keys | RUN_CONFIGS["pinball", "dyno"].model_keys
    changed_keys = make_run_config("pinball", "dyna-options", steps=100, pretraining={"action_gap": 0}).model_keys
    assert (changed_keys["model"] == default_keys["model"], changed_keys["options"] == default_keys["options"]) == (
        True,
        False,
    )


def test_revision_changes_only_the_keys_of_its_settings_class(monkeypatch):
    settings_class = TABULAR_KINDS["goal-space"].settings_class
    monkeypatch.setattr(settings_class, "revision", settings_class.revision + 1)
    for kind in ("dyna", "goal-space"):
        is_unchanged = make_run_config("dyna-maze", kind, steps=100).key == RUN_CONFIGS["dyna-maze", kind].key
        assert is_unchanged == (kind == "dyna")
