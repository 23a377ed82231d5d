"""The schema of `experiment.json`: the runs of an experiment, and the resolved settings of each."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from pydantic import BaseModel, model_validator

from dynaplan.core.errors import InputError
from dynaplan.experiments.storage.files import read_json
from dynaplan.experiments.storage.migrations import FORMAT_VERSION, migrate_settings
from dynaplan.settings.experiment import FIRST_TUNING_SEED, BudgetSettings, Claim, ScoreName

MANIFEST_FILE_NAME = "experiment.json"


class ScoreMetric(NamedTuple):
    column: str
    title: str
    sign: int
    """1 if higher scores are better, −1 if lower scores are."""
    completion_column: str | None = None
    """For a score that is censored at the step budget, the Boolean column that is false where that happened."""


SCORE_METRICS: dict[ScoreName, ScoreMetric] = {
    "return": ScoreMetric("mean_return", "mean return", 1),
    "reward-per-step": ScoreMetric("reward_per_step", "reward per step", 1),
    "greedy-return": ScoreMetric("greedy_return", "mean greedy return", 1),
    "steps-to-optimum": ScoreMetric("steps_to_optimum", "steps to near the optimum", -1, "arrived"),
    "steps-per-task": ScoreMetric("steps_per_task", "steps for each task", -1),
    "steps-to-coverage": ScoreMetric("steps_to_coverage", "steps to visit every state", -1, "covered"),
    "states-visited": ScoreMetric("visited_state_count", "states visited", 1),
    "success-rate": ScoreMetric("success_rate", "success rate", 1),
}


class Candidate(BaseModel):
    """One combination of values for all settings of a run."""

    key: str
    """The run key: a digest of all inputs of its runs, except the seed."""
    values: dict[str, Any]
    """The values of the swept and varied settings, by dotted name."""
    tables: dict[str, str]
    """For each field of `RunSettings`, the key of its table in `Manifest.tables`."""
    world: str
    models: dict[str, str]
    """The key of each pretrained model, by model name."""
    revision: int = 1
    """The revision of the agent's algorithm."""


class Variant(BaseModel):
    """One row of the summary: an agent with one value for each varied setting."""

    label: str
    name: str
    kind: str
    group: str = ""
    varied: dict[str, Any]
    candidates: list[Candidate]

    @property
    def swept_settings(self) -> list[str]:
        return [setting for setting in self.candidates[0].values if setting not in self.varied]

    def find_candidates(self, values: Mapping[str, Any]) -> list[Candidate]:
        """Return the candidates whose swept and varied settings include `values`."""
        return [
            candidate
            for candidate in self.candidates
            if all(candidate.values.get(name) == value for name, value in values.items())
        ]


class VariantSelection(NamedTuple):
    """A variant with the settings in `fixed_values` held fixed, and its other swept settings tuned."""

    variant: Variant
    fixed_values: dict[str, Any]


class Manifest(BaseModel):
    format: int = FORMAT_VERSION
    title: str
    description: str
    world_name: str
    budget: BudgetSettings
    score: ScoreName
    first_seed: int
    seed_count: int
    tuning_seed_count: int
    variants: list[Variant]
    claims: list[Claim]
    tables: dict[str, Any]
    versions: dict[str, str]
    tuning: Literal["grid", "adaptive"] = "grid"
    questions: bool = False
    value_range: tuple[float, float] | None = None
    """The world's lower and upper bounds on values, which limit a sweep of `initial_value`."""
    world_notes: list[str] = []
    """Notes on the worlds for the report, such as that one is not reproducible."""
    world_methods: list[str] = []
    """Descriptions of how the worlds were stepped, where that is not the default."""

    @model_validator(mode="after")
    def _check_tables(self) -> Self:
        for variant in self.variants:
            table_keys = {key for candidate in variant.candidates for key in candidate.tables.values()}
            if not table_keys or not table_keys <= self.tables.keys():
                raise ValueError(
                    f"the settings of {variant.name} are incomplete: "
                    f"missing tables {sorted(table_keys - self.tables.keys())}"
                )
        return self

    @property
    def seeds(self) -> range:
        return range(self.first_seed, self.first_seed + self.seed_count)

    @property
    def tuning_seeds(self) -> range:
        first_seed = FIRST_TUNING_SEED + self.first_seed
        return range(first_seed, first_seed + self.tuning_seed_count)

    @property
    def metric(self) -> ScoreMetric:
        return SCORE_METRICS[self.score]

    def get_settings(self, candidate: Candidate) -> dict[str, Any]:
        """Return the settings tables of `candidate` by group, migrated to the current format."""
        stored_tables = {group: self.tables[key] for group, key in candidate.tables.items()}
        return migrate_settings(stored_tables, self.format)

    def select_variants(self, label: str, fixed_values: Mapping[str, Any]) -> list[VariantSelection]:
        """Return a selection for each variant with this `label` or name that has a candidate with `fixed_values`."""
        return [
            VariantSelection(variant, dict(fixed_values))
            for variant in self.variants
            if label in (variant.label, variant.name) and variant.find_candidates(fixed_values)
        ]

    def list_scored_selections(self) -> list[VariantSelection]:
        """Return the selections that run on the scored seeds: each tuned variant, and the operands of the claims."""
        selections = [VariantSelection(variant, {}) for variant in self.variants]
        for claim in self.claims:
            for first, second in iterate_comparisons(claim):
                selections += self.select_variants(*first) + self.select_variants(*second)
        return selections


def read_manifest(path: Path) -> Manifest | None:
    """Return the manifest at `path`, or None if it is invalid. Raise an InputError if its format is too new."""
    contents = read_json(path)
    if not isinstance(contents, dict) or not isinstance(contents.get("format"), int):
        return None
    if contents["format"] > FORMAT_VERSION:
        raise InputError(
            f"{path.parent} has format version {contents['format']}, and this dynaplan reads up to "
            f"version {FORMAT_VERSION}. Upgrade dynaplan."
        )
    try:
        return Manifest.model_validate(contents)
    except ValueError:
        return None


def iterate_comparisons(claim: Claim) -> Iterator[tuple[tuple[str, dict[str, Any]], tuple[str, dict[str, Any]]]]:
    """Yield the two operands of each comparison in `claim`, each as (label, fixed settings).

    Settings whose values are lists are iterated in parallel.
    """
    values = [*claim.at.values(), *claim.other_at.values()]
    comparison_count = max((len(value) for value in values if isinstance(value, list)), default=1)
    for index in range(comparison_count):
        yield (claim.agent, _select_values(claim.at, index)), (claim.other, _select_values(claim.other_at, index))


def _select_values(settings: Mapping[str, Any], index: int) -> dict[str, Any]:
    """Return `settings` with each list replaced by its element at `index`, modulo its length."""
    return {
        name: value[index % len(value)] if isinstance(value, list) and value else value
        for name, value in settings.items()
    }
