"""Tables of the quality of options and learned models."""

from typing import Any

import numpy as np

from dynaplan.analysis.answer.diagnosis import read_diagnosis
from dynaplan.analysis.answer.option_records import (
    OptionTrialColumns,
    OptionTrialRecord,
    concatenate_trials,
    get_option_model_key,
    read_option_records,
)
from dynaplan.analysis.planning.stored import read_exact_planning
from dynaplan.core.arrays import Array
from dynaplan.reports.figures.board_figures import PREDICTION_LABELS
from dynaplan.reports.plot_context import PlotContext, PlottedAgent
from dynaplan.reports.tables.table import ReportTable, make_table


def build_option_quality_table(context: PlotContext) -> ReportTable:
    """Return one row per option, pooled over seeds. Landmarks differ between seeds, so their options share one row."""
    rows = []
    for agent_names, records, are_landmarks in _group_option_records(context):
        if are_landmarks:
            option_count = len(records[0].subgoals)
            rows.append(
                {"used by": agent_names, "option": f"all {option_count}"}
                | _compute_quality_metrics([record.trials for record in records])
            )
            continue
        for option in range(min(len(record.subgoals) for record in records)):
            trials = [record.trials.select_option(option) for record in records]
            rows.append({"used by": agent_names, "option": option + 1} | _compute_quality_metrics(trials))
    return make_table(
        "option-quality",
        "Each option in real steps after pretraining, from states where it can start: on a board, at rest. "
        "One that fails has a real discount of 0.",
        rows,
    )


def build_landmark_option_table(context: PlotContext) -> ReportTable:
    rows = []
    for agent_names, (record, *_), are_landmarks in _group_option_records(context):
        for option, position in enumerate(record.subgoals.tolist()) if are_landmarks else []:
            landmark = {
                "used by": agent_names,
                "landmark": f"({', '.join(f'{coordinate:.3g}' for coordinate in position)})",
            }
            rows.append(landmark | _compute_quality_metrics([record.trials.select_option(option)]))
    rows.sort(key=lambda row: np.inf if row["arrives, %"] is None else row["arrives, %"])
    return make_table(
        "landmark-options", "The option to each landmark of the first seed, the least reliable first.", rows
    )


def _group_option_records(context: PlotContext) -> list[tuple[str, list[OptionTrialRecord], bool]]:
    """Return (agent names, records, whether the subgoals are landmarks) for each pretrained set of options."""
    agents_by_model: dict[str | None, list[PlottedAgent]] = {}
    for agent in context.agents:
        agents_by_model.setdefault(get_option_model_key(agent.candidate), []).append(agent)
    return [
        (", ".join(agent.name for agent in agents), records, "goal-space" in agents[0].candidate.models)
        for agents in agents_by_model.values()
        if (records := read_option_records(context.reader, agents[0].candidate))
    ]


def _compute_quality_metrics(trials_by_seed: list[OptionTrialColumns]) -> dict[str, Any]:
    def compute_mean(values: Array) -> float | None:
        return float(values.mean()) if len(values) else None

    trials = concatenate_trials(trials_by_seed)
    arrival_percentages = [
        100 * float(seed_trials.arrived.mean()) for seed_trials in trials_by_seed if len(seed_trials.arrived)
    ]
    return {
        "trials": len(trials.arrived),
        "arrives, %": compute_mean(100 * trials.arrived),
        "worst seed, %": min(arrival_percentages) if len(arrival_percentages) > 1 else None,
        "predicted discount": compute_mean(trials.predicted_discount),
        "real discount": compute_mean(trials.real_discount),
        "mean absolute error": compute_mean(np.abs(trials.predicted_discount - trials.real_discount)),
    }


def build_option_diagnosis_table(context: PlotContext) -> ReportTable:
    rows = []
    for agent in context.agents:
        if diagnosis := read_diagnosis(context.reader, agent.candidate):
            metrics = {
                "arrive, %": 100 * diagnosis.arrival_rate,
                "chosen, %": 100 * diagnosis.greedy_fraction,
                "cover, %": 100 * diagnosis.coverage,
                "discount error": diagnosis.discount_error,
                "reward error, %": 100 * diagnosis.reward_error,
                "best return alone": diagnosis.options_only_return,
                "best return": diagnosis.best_return,
            }
            rows.append(
                {"agent": agent.name}
                | {name: round(value, 4) for name, value in metrics.items() if not np.isnan(value)}
            )
    caption = (
        "Each agent's options at the end of its first scored run: how often they reach their subgoals, the fraction of "
        "steps from states where one is the greedy choice, the fraction of states where one can start, their models' "
        "errors, and the best return with options alone."
    )
    return make_table("option-diagnosis", caption, rows)


def build_model_error_table(context: PlotContext) -> ReportTable:
    rows = []
    for model in context.list_inspected_models("model"):
        for prediction, label in PREDICTION_LABELS.items():
            errors = np.array([arrays[f"inspection/{prediction}_error"] for arrays in model.seed_arrays])
            reductions: dict[str, Any] = {
                "least": np.nanmin,
                "median": np.nanmedian,
                "mean": np.nanmean,
                "greatest": np.nanmax,
            }
            rows.append(
                {"used by": ", ".join(model.agent_names), "prediction": label}
                | {name: float(reduce(errors)) for name, reduce in reductions.items()}
            )
    return make_table(
        "model-errors",
        "Errors of the primitive model over 6,400 resting states and five actions, outside obstacles.",
        rows,
    )


def build_exact_planning_table(context: PlotContext) -> ReportTable:
    """Return the comparison of Sutton, Precup and Singh (1999), for small grid worlds with room-to-room options."""
    rows, listed_worlds = [], set()
    for agent in context.agents:
        if agent.candidate.world in listed_worlds:
            continue
        for result in read_exact_planning(context.reader, agent.candidate):
            listed_worlds.add(agent.candidate.world)
            rows.append(
                {
                    "world of": agent.name,
                    "planning with": result.planning_with,
                    "sweeps to reach every state": result.sweeps,
                    "start value": f"{result.start_value:.6f}",
                }
            )
    return make_table("exact-planning", "Value iteration with exact models, from the goal's value alone.", rows)
