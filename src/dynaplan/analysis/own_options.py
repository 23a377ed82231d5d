"""Statistics of the options that an agent learns itself, as option-critic does."""

from dynaplan.analysis.result_reader import ResultReader
from dynaplan.core.arrays import FloatArray
from dynaplan.experiments.storage.manifest import Candidate

MIN_EXTENDED_LENGTH = 1.5
"""Options with a lower mean length are reported as having shrunk to single steps."""


def read_option_lengths(reader: ResultReader, candidate: Candidate) -> FloatArray:
    """Return the mean steps from an option's start to its end, for each finished run that counted its options."""
    runs = reader.get_finished_runs(candidate).drop_nulls(["option_uses", "option_starts"])
    runs = runs.filter(runs["option_starts"] > 0)
    return (runs["option_uses"] / runs["option_starts"]).to_numpy()


def describe_option_length(reader: ResultReader, candidate: Candidate) -> list[str]:
    """Return one sentence on the mean length of the options of `candidate`, or none if it is unknown."""
    lengths = read_option_lengths(reader, candidate)
    if not len(lengths):
        return []
    remark = ", so they are hardly more than actions" if lengths.mean() < MIN_EXTENDED_LENGTH else ""
    return [f"Its options last {lengths.mean():.1f} steps on average{remark}."]


def list_missing_ablations(reader: ResultReader) -> list[str]:
    """Return a warning if an agent has options of its own, and no agent of the experiment is its ablation."""
    names = [
        variant.name
        for variant in reader.manifest.variants
        if reader.manifest.get_settings(variant.candidates[0]).get("own_options", {}).get("ablations") == []
    ]
    return [f"No ablation was run for {', '.join(names)}. For a verdict, set with_ablation = true."] if names else []
