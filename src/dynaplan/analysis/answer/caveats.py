"""Caveats that accompany the answer: missing or failed runs, and the prior knowledge that agents received."""

from collections.abc import Mapping
from typing import Any

from dynaplan.analysis.answer.pairs import has_given_options, list_scored_agents, uses_options
from dynaplan.analysis.answer.questions import open_new_task_results
from dynaplan.analysis.answer.validity import ResultWarning, list_validity_warnings
from dynaplan.analysis.own_options import list_missing_ablations
from dynaplan.analysis.result_reader import ResultReader

SWEEP_ADVICE = "A wider sweep may improve"
ONE_ROUTE_REVISION = 2
"""The revision of tabular `goal-space` whose variant without options cached one route instead of 16."""


def list_warnings(reader: ResultReader) -> list[ResultWarning]:
    texts = [*reader.manifest.world_notes, *list_missing_ablations(reader)]
    new_task_reader = open_new_task_results(reader) if reader.manifest.questions else None
    for runs_reader, unit in [(reader, "runs"), (new_task_reader, "runs on new tasks")]:
        if runs_reader is None:
            continue
        missing_count, total_count = runs_reader.count_missing_runs()
        if missing_count:
            texts.append(f"{missing_count:,} of {total_count:,} {unit} are not finished yet.")
        if failure_count := len(runs_reader.build_failure_frame()):
            texts.append(f"{failure_count:,} {unit} failed. Means cover the others, and so may be too kind.")
    if reader.manifest.format == 1 and reader.manifest.budget.evaluations:
        texts.append(
            "These runs were stored by version 0.1, which counted the steps until a policy first came near the "
            "optimum, even if it left again. Run the experiment again to count from when it stays there."
        )
    if _has_weaker_ablation(reader):
        texts.append(
            "These runs were stored by an earlier version, whose goal-space without options cached one route where "
            "the agent with options cached sixteen. That favours options. Run the experiment again."
        )
    return [
        *list_validity_warnings(reader),
        *(ResultWarning(text, text) for text in texts),
        *_list_boundary_warnings(reader),
    ]


def _list_boundary_warnings(reader: ResultReader) -> list[ResultWarning]:
    """Return one warning if any agent's best value is at a boundary of its sweep."""
    descriptions = [
        f"{tuned_variant.variant.name} ({', '.join(setting_names)})"
        for tuned_variant in reader.tuned_variants
        if (setting_names := reader.list_boundary_settings(tuned_variant))
    ]
    if not descriptions:
        return []
    text = f"A best value lies at the edge of its range, so a wider sweep may do better: {'; '.join(descriptions)}."
    agents = descriptions[0] if len(descriptions) == 1 else f"{len(descriptions)} agents"
    return [ResultWarning(text, f"{SWEEP_ADVICE} {agents}.")]


def _has_weaker_ablation(reader: ResultReader) -> bool:
    """Return whether a tabular `goal-space` agent without options was run at `ONE_ROUTE_REVISION`."""
    return any(
        agent.algorithm == "goal-space"
        and not (agent.has_options or agent.settings["pretraining"])
        and agent.variant.candidates[0].revision == ONE_ROUTE_REVISION
        for agent in list_scored_agents(reader)
    )


def list_provenance_notes(reader: ResultReader) -> list[str]:
    """Return one note per distinct origin of options or pretrained models, with the agents that it applies to."""
    agents_by_note: dict[str, list[str]] = {}
    for tuned_variant in reader.tuned_variants:
        if note := _describe_preparation(
            reader.manifest.get_settings(tuned_variant.candidate or tuned_variant.variant.candidates[0])
        ):
            agents_by_note.setdefault(note, []).append(tuned_variant.variant.name)
    return [f"{note} ({', '.join(agent_names)})" for note, agent_names in agents_by_note.items()]


def _describe_preparation(settings: Mapping[str, Any]) -> str:
    if pretraining := settings["pretraining"]:
        source = "logged transitions" if pretraining.get("dataset") else "random steps"
        note = f"Pretraining took {pretraining['steps']:,} {source}, outside the steps shown."
        if pretraining["shared"]:
            note += " One model serves all seeds, so intervals leave out the variance of the model."
        return f"{note} {_describe_option_origin(settings)}" if has_given_options(settings) else note
    return _describe_option_origin(settings) if uses_options(settings) else ""


def _describe_option_origin(settings: Mapping[str, Any]) -> str:
    options = settings["options"]
    if "own_options" in settings and options["source"] == "none":
        return "Options: the agent's own. Steps spent on learning them are counted."
    if has_given_options(settings):
        source = options["source"]
        return f"Options ({source}) were given: their policies come from the true dynamics, at no cost in steps."
    return f"Options: {options['source']}. Steps spent on learning them are counted."
