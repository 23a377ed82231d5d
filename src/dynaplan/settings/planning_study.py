"""The schema of a planning study: value iteration on exact models, with and without options, and claims about it."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from dynaplan.core.errors import InputError, format_suggestion
from dynaplan.settings.base import PositiveFloat, Settings, read_text, validate_settings
from dynaplan.settings.experiment import read_shipped_files, replace_nested_value

PlanningMeasure = Literal["look-aheads", "sweeps", "start-value"]


class StudyPlanSettings(Settings):
    world: str
    """The label of a table under `[worlds]`."""
    options: Literal["none", "rooms", "shortest-path", "reward-respecting"] = "none"
    """Options to the doorways of each room, or one of either kind for each of the map's marks."""
    actions: bool = True
    """Whether backups look at the actions too."""
    order: Literal["synchronous", "random", "outwards"] = "synchronous"
    """Back up all states at once, one at a time at random, or in sweeps outwards from the goal."""
    initial_value: float = 0.0
    """The value that every state starts from."""

    @model_validator(mode="after")
    def _check_actions_or_options(self) -> Self:
        if self.options == "none" and not self.actions:
            raise ValueError("[actions] cannot be false without options.")
        return self


class PlanningClaim(Settings):
    text: str
    """The claim in words."""
    plan: str
    """The label of the plan that it is about."""
    measure: PlanningMeasure = "look-aheads"
    """The work until the start's value is near the optimum, the sweeps until every value has moved, or the start's
    final value."""
    below: str | None = None
    """Another label: the measure is lower than that plan's."""
    equals: float | None = None
    """A number: the measure differs from it by no more than `margin`."""
    margin: Annotated[float, Field(ge=0)] = 0.0
    """For `equals`, in units of the measure."""

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if (self.below is None) == (self.equals is None):
            raise ValueError("needs exactly one of below and equals.")
        return self


class PlanningStudy(Settings):
    title: str = "A planning study"
    """The report's heading."""
    description: str = ""
    """A paragraph under it."""
    seeds: Annotated[int, Field(ge=1, le=10_000)] = 30
    """Runs of each plan whose order is random."""
    within: PositiveFloat = 0.05
    """A value is near the optimum when it differs by no more than this fraction of it."""
    worlds: Annotated[dict[str, dict[str, Any]], Field(min_length=1)]
    """One `[world]` table for each label."""
    plans: Annotated[dict[str, StudyPlanSettings], Field(min_length=1, max_length=100)]
    """One table for each way of planning, named by its label."""
    claims: list[PlanningClaim] = Field(default=[])
    """Statements for the report to judge."""

    @model_validator(mode="after")
    def _check_labels(self) -> Self:
        for label, plan in self.plans.items():
            if plan.world not in self.worlds:
                raise ValueError(f"[plans.{label}.world] names no world. {format_suggestion(plan.world, self.worlds)}")
        for claim in self.claims:
            for label in {claim.plan, claim.below or claim.plan} - self.plans.keys():
                raise ValueError(f"[claims] name no plan '{label}'. {format_suggestion(label, self.plans)}")
        return self


def read_planning_study_tables(source: Any) -> dict[str, Any] | None:
    """Return the tables of `source` (a study name, a path or a mapping), or None if it is not a planning study."""
    if isinstance(source, str | Path):
        text = (
            read_text(Path(source))
            if Path(source).is_file()
            else read_shipped_files("studies").get(str(source).lower(), "")
        )
        try:
            source = tomllib.loads(text)
        except (tomllib.TOMLDecodeError, RecursionError):  # `parse_experiment` reports the error
            return None
    return dict(source) if isinstance(source, Mapping) and "plans" in source else None


def validate_planning_study(tables: dict[str, Any], changes: Mapping[str, Any], origin: str) -> PlanningStudy:
    """Apply `changes`, by dotted key, to `tables`, and validate them. Error messages begin with `origin`."""
    for key, value in changes.items():
        tables = replace_nested_value(tables, key.split("."), value)
    try:
        return validate_settings(PlanningStudy, tables)
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None
