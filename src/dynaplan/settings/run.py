"""All settings that determine a run, apart from its seed, with defaults filled in."""

from typing import Any, NamedTuple

from dynaplan.settings.agents import AgentSettings
from dynaplan.settings.base import OMIT_DEFAULT, Settings
from dynaplan.settings.experiment import BudgetSettings
from dynaplan.settings.options import OptionSettings
from dynaplan.settings.pretraining import PretrainingSettings
from dynaplan.settings.world import WorldSettings

SHARED_MODEL_SEED = 2_000_000_000
"""The pretraining seed if `pretraining.shared` is true. It is outside the ranges of scored and tuning seeds."""


class RunSettings(NamedTuple):
    """The settings of one run. The field names are part of run keys, so they must not change."""

    budget: BudgetSettings
    world: WorldSettings
    kind: Any
    """The name of a built-in agent, a `module:Class` reference, or a class."""
    agent: AgentSettings
    options: OptionSettings
    pretraining: PretrainingSettings | None

    def get_pretraining_seed(self, seed: int) -> int:
        return SHARED_MODEL_SEED if self.pretraining and self.pretraining.shared else seed

    @property
    def dataset(self) -> Any:
        """The `Dataset` that the agent learns from before its first step, or None."""
        return self.pretraining.dataset if self.pretraining else None

    @property
    def has_random_phase(self) -> bool:
        """Whether the agent learns from steps that it did not choose before it acts: random ones, or a dataset."""
        return bool(self.budget.random_steps or self.budget.random_episodes) or self.dataset is not None

    @property
    def revision(self) -> int:
        """The revision of the agent's algorithm that applies to this run."""
        return self.agent.get_revision(self.options, self.has_random_phase)

    @property
    def pretrained_models(self) -> dict[str, str]:
        """The `module:Class` that trains each model in the pretraining stage, by model name."""
        return self.agent.get_pretrained_models(self.options) if self.pretraining else {}


def dump_settings(value: Any) -> Any:
    """Convert settings in `value` to nested dicts. Unlike `model_dump`, this leaves the user's objects intact.

    A loaded dataset becomes the digest of its content, so that keys do not depend on its path or format.
    """
    if isinstance(value, PretrainingSettings) and hasattr(value.dataset, "content_digest"):
        value = value.model_copy(update={"dataset": value.dataset.content_digest})
    if hasattr(value, "model_fields_set"):
        return {name: dump_settings(field) for name, field in value if not _is_omitted(type(value), name, field)}
    return [dump_settings(item) for item in value] if isinstance(value, list) else value


def _is_omitted(schema: type[Settings], name: str, value: Any) -> bool:
    field = schema.model_fields.get(name)
    if field is None or OMIT_DEFAULT not in field.metadata:
        return False
    return type(value) is type(field.default) and bool(value == field.default)
