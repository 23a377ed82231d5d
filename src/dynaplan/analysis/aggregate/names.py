"""Names of the worlds of an experiment, and of its agents without their world."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from dynaplan.analysis.result_reader import ResultReader
from dynaplan.experiments.configuration.experiment_plan import format_setting_value
from dynaplan.experiments.storage.manifest import Variant


def format_agent_name(variant: Variant) -> str:
    """Return the name of `variant` without its `world.*` settings, which is the same in every world."""
    return _format_name(
        variant.label, {name: value for name, value in variant.varied.items() if not name.startswith("world.")}
    )


def make_world_names(reader: ResultReader) -> dict[str, str]:
    """Return a unique name for each world, by key.

    It is the world's source with its varied settings. Where that is ambiguous, because an agent's table sets its own
    world, it is that agent's group, or else "the world of" that agent.
    """
    names_by_key: dict[str, Sequence[str]] = {}
    for tuned_variant in reader.tuned_variants:
        variant = tuned_variant.variant
        candidate = tuned_variant.candidate or variant.candidates[0]
        settings = {
            name.removeprefix("world."): value for name, value in candidate.values.items() if name.startswith("world.")
        }
        source = str(settings.pop("source", reader.manifest.world_name))
        fallback = f"the world of {variant.name}"
        names_by_key.setdefault(candidate.world, (_format_name(source, settings), variant.group or fallback, fallback))
    counts = Counter(name for names in names_by_key.values() for name in set(names))
    return {key: next(name for name in names if counts[name] == 1) for key, names in names_by_key.items()}


def _format_name(name: str, settings: Mapping[str, Any]) -> str:
    description = ", ".join(f"{key} {format_setting_value(value)}" for key, value in settings.items())
    return f"{name} ({description})" if settings else name
