"""Reference listings of the shipped studies, worlds, agents and settings."""

import json
import tomllib
from typing import NamedTuple

from dynaplan.core.errors import InputError, format_suggestion
from dynaplan.experiments.configuration.agent_kinds import NEURAL_KINDS, TABULAR_KINDS
from dynaplan.settings.base import Settings, get_literal_choices
from dynaplan.settings.experiment import Claim, Experiment, read_shipped_files
from dynaplan.settings.options import OptionSettings
from dynaplan.settings.planning_study import PlanningClaim, PlanningStudy, StudyPlanSettings, read_planning_study_tables
from dynaplan.settings.pretraining import PretrainingSettings
from dynaplan.settings.suite import Suite, SuitePart
from dynaplan.settings.world import GoalSettings, TaskSettings, WallChange, WorldSettings
lazy from dynaplan.worlds.loading import read_shipped_worlds


class SettingDescription(NamedTuple):
    name: str
    default: str
    description: str


def list_studies() -> dict[str, str]:
    """Return the title of each shipped study, by name."""
    return {name: tomllib.loads(text)["title"] for name, text in read_shipped_files("studies").items()}


def list_worlds() -> dict[str, str]:
    """Return the description of each shipped world, by name."""
    return {name: table["description"] for name, table in read_shipped_worlds().items()}


def list_agents() -> dict[str, dict[str, str]]:
    """Return the summary of each built-in agent, by engine and kind."""
    engines = {"Tabular": TABULAR_KINDS, "Neural": NEURAL_KINDS}
    return {engine: {name: kind.summary for name, kind in kinds.items()} for engine, kinds in engines.items()}


def describe_agent_settings() -> dict[str, list[SettingDescription]]:
    kinds_by_class: dict[tuple[str, type[Settings]], list[str]] = {}
    for engine, kinds in {"Tabular": TABULAR_KINDS, "Neural": NEURAL_KINDS}.items():
        for name, kind in kinds.items():
            kinds_by_class.setdefault((engine, kind.settings_class), []).append(name)
    return {
        f"{engine} {names[0] if len(names) == 1 else 'agents'}": describe_settings(settings_class)
        for (engine, settings_class), names in kinds_by_class.items()
    }


def describe_table_settings() -> dict[str, list[SettingDescription]]:
    tables: dict[str, type[Settings]] = {
        "Top level": Experiment,
        "[world]": WorldSettings,
        "[world.tasks]": TaskSettings,
        "[[world.goals]]": GoalSettings,
        "[[world.changes]]": WallChange,
        "[options]": OptionSettings,
        "[pretraining]": PretrainingSettings,
        "[[claims]]": Claim,
        "Suites": Suite,
        "[parts.NAME]": SuitePart,
        "Planning studies": PlanningStudy,
        "[plans.LABEL]": StudyPlanSettings,
        "[[claims]] of planning studies": PlanningClaim,
    }
    return {name: describe_settings(settings_class) for name, settings_class in tables.items()}


def describe_settings(settings_class: type[Settings]) -> list[SettingDescription]:
    settings_class.model_rebuild()
    descriptions = []
    for name, field in settings_class.model_fields.items():
        default = (
            "required"
            if field.is_required()
            else ""
            if field.default in (None, "", [], {})
            else json.dumps(field.default)
        )
        undocumented_choices = [
            choice for choice in get_literal_choices(field.annotation) if f"`{choice}`" not in (field.description or "")
        ]
        choices_sentence = (
            f" One of {', '.join(f'`{choice}`' for choice in get_literal_choices(field.annotation))}."
            if undocumented_choices
            else ""
        )
        descriptions.append(
            SettingDescription(name, default, " ".join((field.description or "").split()) + choices_sentence)
        )
    return descriptions


def read_study_text(name: str) -> str:
    """Return the TOML text of the shipped study `name`, with a header comment that explains the format."""
    texts = read_shipped_files("studies")
    if name.lower() not in texts:
        raise InputError(f"There is no study '{name}'. {format_suggestion(name, texts)}")
    text = texts[name.lower()]
    tables = tomllib.loads(text)
    if "parts" in tables:  # a suite has its own header
        return text
    return (_PLANNING_HEADER if read_planning_study_tables(tables) else _EXPERIMENT_HEADER) + text


_PLANNING_HEADER = """\
# A planning study. Save it, change it, and run it with: dynaplan run FILE
#
# Each [worlds.LABEL] is a world, and each [plans.LABEL] one way of running value iteration in one.
# Paths are relative to this file. `dynaplan list` shows every setting.

"""


_EXPERIMENT_HEADER = """\
# An experiment file. Save it, change it, and run it with: dynaplan run FILE
#
# Each [agents.LABEL] is one agent, whose `kind` is its label unless it says otherwise. Any setting
# can be tuned, as in `sweep.step_size = [0.1, 0.5]`, or reported at each value, as in
# `vary.planning_steps = [0, 5, 50]`. Paths are relative to this file.
# `dynaplan list` shows every world, agent and setting.

"""
