"""The top-level schema of an experiment file, and its parsing."""

import os
import tomllib
from collections.abc import Iterable, Mapping
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PrivateAttr, ValidationError, model_validator

from dynaplan.core.errors import InputError, format_suggestion
from dynaplan.settings.base import (
    OMIT_DEFAULT,
    NonNegativeInt,
    PositiveInt,
    Settings,
    normalize_key,
    read_text,
    validate_settings,
)

MAX_SEEDS = 1_000_000
FIRST_TUNING_SEED = 1_000_000_000

ScoreName = Literal[
    "return",
    "reward-per-step",
    "greedy-return",
    "steps-to-optimum",
    "steps-per-task",
    "success-rate",
    "steps-to-coverage",
    "states-visited",
]
SeedCount = Annotated[int, Field(ge=1, le=MAX_SEEDS)]
HalfOpenRange = Annotated[list[NonNegativeInt], Field(min_length=2, max_length=2)]


class Claim(Settings):
    text: str = ""
    """The claim in words, for the report."""
    agent: str
    """The label of the agent that the claim is about."""
    better_than: str | None = None
    """Another label: the agent scores higher."""
    similar_to: str | None = None
    """Another label, or `optimum`: the scores differ by less than `margin`."""
    steadier_than: str | None = None
    """Another label: the agent's scores lie nearer to their median."""
    margin: Annotated[float, Field(gt=0)] | None = None
    """For `similar_to`, in units of the score."""
    episodes: HalfOpenRange | None = None
    """Compare mean returns over `[first, end]`, the end left out. By default, the whole score."""
    steps: HalfOpenRange | None = None
    """Compare reward per step over `[first, end]`."""
    goal: NonNegativeInt | None = None
    """Compare the fraction of `episodes` that end at this goal, counted from 0, in place of their mean return."""
    at: dict[str, Any] = Field(default={})
    """Hold the agent's swept or varied settings at these values. A list makes one check of each value."""
    other_at: dict[str, Any] = Field(default={})
    """The same for the other agent."""

    @property
    def relation(self) -> str:
        return next(name for name in ("better_than", "similar_to", "steadier_than") if getattr(self, name))

    @property
    def other(self) -> str:
        return str(getattr(self, self.relation))

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if sum(map(bool, (self.better_than, self.similar_to, self.steadier_than))) != 1:
            raise ValueError("needs exactly one of better_than, similar_to and steadier_than.")
        if bool(self.similar_to) != (self.margin is not None):
            raise ValueError("[margin] goes with similar_to, and only with it.")
        if self.goal is not None and (not self.episodes or self.other == "optimum"):
            raise ValueError("[goal] needs a range of episodes, and another agent to compare with.")
        if self.episodes and self.steps:
            raise ValueError("takes a range of episodes or of steps, not both.")
        if (index_range := self.episodes or self.steps) and index_range[0] >= index_range[1]:
            raise ValueError(f"has the empty range {index_range}. Give [first, end] with first below end.")
        return self


class BudgetSettings(Settings):
    episodes: Annotated[int, Field(ge=1, le=10**8)] | None = None
    """Episodes in each run, the random phase included."""
    steps: PositiveInt | None = None
    """Steps in each run, the random phase included. Give this or `episodes`."""
    random_episodes: NonNegativeInt = 0
    """Episodes of a first phase of random actions, which is left out of scores."""
    random_steps: NonNegativeInt = 0
    """The same phase, measured in steps."""
    frozen: Annotated[bool, OMIT_DEFAULT] = False
    """After pretraining and the random phase, agents act greedily and learn no more. They still plan for each goal."""
    evaluations: Annotated[int, Field(ge=0, le=10_000)] = 0
    """How often a run's greedy policy is evaluated exactly. Needs `steps` and a finite, known world."""
    within: Annotated[float, Field(gt=0, lt=1)] = 0.1
    """A greedy return is near the optimum when it falls short by at most this fraction of the sum of |reward| in
    an optimal episode."""
    coverage: Annotated[bool, OMIT_DEFAULT] = False
    """Record how many states each run has visited, which needs `steps` and discrete states. The scores
    `steps-to-coverage` and `states-visited` turn it on."""

    def compute_evaluation_steps(self) -> list[int]:
        """Return the steps of the evaluations, log-spaced over the last 99% of `steps` for uniform relative
        resolution."""
        fractions = (0.01 ** (index / max(1, self.evaluations - 1)) for index in range(self.evaluations))
        return sorted({max(1, round((self.steps or 0) * fraction)) for fraction in fractions})

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.episodes and self.steps:
            raise ValueError("[steps] and episodes are both given. Keep one.")
        if self.random_episodes and self.random_steps:
            raise ValueError("[random_steps] and random_episodes are both given. Keep one.")
        for unit in ("episodes", "steps"):
            if (total := getattr(self, unit)) and getattr(self, f"random_{unit}") >= total:
                raise ValueError(f"[random_{unit}] must be below {unit} ({total}), which includes them.")
        return self


class Experiment(BudgetSettings):
    """The contents of an experiment file. In Python, objects may replace `module:name` references."""

    title: str = ""
    """The report's heading."""
    description: str = ""
    """A paragraph under it."""
    seeds: SeedCount = 30
    """Scored runs of each agent."""
    first_seed: Annotated[int, Field(ge=0, le=FIRST_TUNING_SEED - MAX_SEEDS)] = 0
    """The first of the scored seeds."""
    tuning_seeds: SeedCount | None = None
    """Runs of each swept value, on seeds that are never scored. By default as many as `seeds`."""
    tuning: Literal["grid", "adaptive"] = "grid"
    """`grid` runs every swept combination on every tuning seed. `adaptive` continues with only the best fifth after
    two seeds, and adds a value beyond a best one that lies at the edge of its range."""
    score: ScoreName | None = None
    """What is tuned and compared. By default the mean return; the success rate where the environment announces goals;
    and reward per step on a board and in a world with no terminal state."""
    world: dict[str, Any]
    """The world."""
    options: dict[str, Any] = Field(default={})
    """The options of every agent that uses some."""
    pretraining: dict[str, Any] = Field(default={})
    """How neural models are learned."""
    agents: Annotated[dict[str, dict[str, Any]], Field(min_length=1, max_length=200)]
    """One table for each agent, named by its label."""
    claims: list[Claim] = Field(default=[])
    """Statements for the report to judge."""
    relative_to: str = "."
    """The directory in which paths and your modules are looked for, relative to that of this file."""
    questions: bool = False
    """Answer the three questions of `compare`. That also runs new tasks in the world, and plans for random goals."""

    _origin: str = PrivateAttr(default="experiment")
    _base_directory: Path = PrivateAttr(default_factory=Path.cwd)

    def __init__(self, **settings: Any) -> None:
        try:
            super().__init__(**settings)
        except ValidationError:
            validate_settings(Experiment, settings)

    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]

    @property
    def origin(self) -> str:
        """The name of the source file or study, for error messages."""
        return self._origin

    @property
    def directory(self) -> Path:
        """The directory against which relative paths and the user's modules are resolved."""
        return Path(os.path.normpath(self._base_directory / self.relative_to))

    def copy_with_changes(self, changes: Mapping[str, Any]) -> "Experiment":
        """Return a validated copy with `changes`, which maps dotted keys to values: `{"agents.dyno.epsilon": 0}`."""
        data = {name: getattr(self, name) for name in self.model_fields_set}
        for key, value in changes.items():
            data = _apply_change(data, key, value)
        return validate_experiment(data, self.origin, self._base_directory)


def read_shipped_files(package: str) -> dict[str, str]:
    """Return the text of each TOML file in `package`, a directory of dynaplan, by file stem."""
    toml_files = (file for file in files("dynaplan").joinpath(package).iterdir() if file.name.endswith(".toml"))
    return dict(sorted((file.name.removesuffix(".toml"), file.read_text("utf-8")) for file in toml_files))


def read_experiment(source: str | Path) -> Experiment:
    """Read `source`, the path of an experiment file or the name of a shipped study."""
    studies, path = read_shipped_files("studies"), Path(source)
    if path.is_file() or (isinstance(source, Path) and path.exists()):
        return parse_experiment(read_text(path), str(path), path.resolve().parent)
    if str(source).lower() in studies:
        return parse_experiment(studies[str(source).lower()], str(source).lower(), Path.cwd())
    sibling_files = [str(file) for file in path.parent.glob("*.toml")]
    raise InputError(
        f"{source} is neither a file nor a study. {format_suggestion(str(source), [*studies, *sibling_files])}"
    )


def parse_experiment(text: str, origin: str, directory: Path) -> Experiment:
    try:
        return validate_experiment(tomllib.loads(text), origin, directory)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{origin} is not valid TOML: {error}. 'dynaplan new grazing' prints an example.") from None


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Parse `KEY=VALUE` strings. A value that is not valid TOML is kept as a string."""
    changes = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals or not key.strip():
            raise InputError(f"--set {assignment} needs the form KEY=VALUE, as in agents.dyno.epsilon=0.05.")
        try:
            changes[key.strip()] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            changes[key.strip()] = text.strip()
    return changes


def replace_nested_value(tables: Mapping[str, Any], path: list[str], value: Any) -> dict[str, Any]:
    """Return a copy of `tables` with `value` at the key sequence `path`. Keys match after `normalize_key`."""
    key = next(
        (existing_key for existing_key in tables if normalize_key(existing_key) == normalize_key(path[0])), path[0]
    )
    nested_table = tables.get(key)
    if len(path) > 1:
        value = replace_nested_value(nested_table if isinstance(nested_table, Mapping) else {}, path[1:], value)
    return {**tables, key: value}


def _remove_nested_value(tables: Mapping[str, Any], path: list[str]) -> dict[str, Any]:
    """Return a copy of `tables` without the value at the key sequence `path`."""
    remaining = {name: value for name, value in tables.items() if normalize_key(name) != normalize_key(".".join(path))}
    if len(path) > 1 and isinstance(remaining.get(path[0]), Mapping):
        remaining[path[0]] = _remove_nested_value(remaining[path[0]], path[1:])
    return remaining


def _apply_change(data: dict[str, Any], key: str, value: Any) -> dict[str, Any]:
    """Return a copy of the experiment `data` with `value` at the dotted `key`."""
    table, _, subkey = key.partition(".")
    if table == "agents" and subkey:
        # A label may contain dots, so the longest matching label is used.
        label = max((label for label in data["agents"] if f"{subkey}.".startswith(f"{label}.")), key=len, default="")
        if not label:
            raise InputError(f"{key} names no agent. {format_suggestion(subkey.split('.')[0], data['agents'])}")
        path = [part for part in subkey.removeprefix(label).split(".") if part]
        agent = replace_nested_value(data["agents"][label], path, value) if path else value
        for search in ("sweep", "vary"):  # an explicit value replaces a sweep or variation of the same key
            if path and isinstance(agent.get(search), Mapping):
                agent[search] = _remove_nested_value(agent[search], path)
        return {**data, "agents": {**data["agents"], label: agent}}
    # Setting a budget in one unit removes the one in the other unit.
    exclusive_keys = {"steps": "episodes", "random_steps": "random_episodes"}
    excluded_key = (exclusive_keys | {second: first for first, second in exclusive_keys.items()}).get(key)
    return replace_nested_value(
        {name: old_value for name, old_value in data.items() if name != excluded_key}, key.split("."), value
    )


def validate_experiment(data: Any, origin: str, directory: Path) -> Experiment:
    """Return `data` as an `Experiment`. Error messages begin with `origin`, and paths are relative to `directory`."""
    try:
        experiment = validate_settings(Experiment, data)
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None
    experiment._origin, experiment._base_directory = origin, directory
    return experiment
