"""Figures of the score against a setting: swept settings on the tuning seeds, varied ones on the scored seeds."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullLocator

from dynaplan.analysis import statistics
from dynaplan.analysis.aggregate.names import format_agent_name
from dynaplan.analysis.answer.pairs import ScoredAgent, list_scored_agents, match_baselines
from dynaplan.core.errors import InputError, format_suggestion
from dynaplan.experiments.configuration.experiment_plan import format_setting_value
from dynaplan.experiments.storage.manifest import Candidate, Variant
from dynaplan.reports.figures.learning_figures import BAND_OPACITY, COMPACT_FORMATTER, draw_line_with_band
from dynaplan.reports.plot_context import MAX_PANEL_COUNT, Panel, PlotContext
from dynaplan.reports.style import escape_legend_label

MAX_VALUE_TICK_COUNT = 8
LOG_SCALE_RATIO = 16
"""An axis becomes logarithmic if its largest positive value is at least this multiple of its smallest."""


class ScoreLine(NamedTuple):
    label: str
    style: dict[str, Any]
    points: list[tuple[Any, statistics.Estimate]]
    """(setting value, score) pairs."""


def make_sensitivity_panels(context: PlotContext, setting: str | None = None) -> list[Panel]:
    variants_by_panel: dict[tuple[str, str], list[Variant]] = {}
    for variant, _ in context.tuned_variants:
        for name in variant.swept_settings if len(variant.candidates) > 1 else []:
            if setting in (None, name):
                variants_by_panel.setdefault((name, variant.group if context.is_grouped else ""), []).append(variant)
    lines_by_panel = {
        key: [_make_tuning_line(context, variant, key[0]) for variant in variants]
        for key, variants in sorted(variants_by_panel.items(), key=lambda item: item[0][0])[:MAX_PANEL_COUNT]
    }
    is_logarithmic = _needs_log_scale(context, [line for lines in lines_by_panel.values() for line in lines])

    def draw_panel(name: str, group: str, ax: Axes) -> None:
        for baseline in _list_baselines(context, name, variants_by_panel[name, group]):
            scores = context.reader.tuning.scores.get(baseline.candidate.key)
            score = (
                statistics.bootstrap_mean(np.array(scores)) if scores else _estimate_score(context, baseline.candidate)
            )
            _draw_baseline(context, baseline.name, score, ax)
        _draw_score_lines(context, name, lines_by_panel[name, group], is_logarithmic, ax)

    return [Panel(group, functools.partial(draw_panel, name, group), "score") for name, group in lines_by_panel]


def make_varied_setting_panels(context: PlotContext, setting: str | None = None) -> list[Panel]:
    """Return the panels of each varied setting, with a line per agent and combination of its other varied settings.

    A setting of the agent has a panel for each world. A setting of the world has one panel, and by default only if it
    is numeric: the scores of unrelated worlds do not belong on one axis.
    """
    values = {name: value for agent in context.agents for name, value in agent.tuned_variant.variant.varied.items()}
    if setting is not None and values and setting not in values:
        raise InputError(f"No agent varies '{setting}'. {format_suggestion(setting, values)}")
    panels = []
    for name in (name for name in values if setting in (None, name)):
        if not name.startswith("world."):
            for world, world_context in context.split_by_world().items():
                panels += _make_varied_setting_panel(world_context, name, world)
        elif setting or type(values[name]) in (int, float):
            panels += _make_varied_setting_panel(context, name, "")
    return panels[:MAX_PANEL_COUNT]


def _make_tuning_line(context: PlotContext, variant: Variant, setting: str) -> ScoreLine:
    tuning = context.reader.tuning
    candidates = [candidate for candidate in variant.candidates if tuning.get_mean_score(candidate) is not None]
    best_by_value = {
        format_setting_value(item.values[setting]): item for item in candidates
    }  # fixes the key order to that of the experiment file
    # As in adaptive tuning, a candidate that ran on all seeds ranks above one that was dropped after the first few.
    for candidate in sorted(candidates, key=lambda item: (len(tuning.scores[item.key]), tuning.get_sort_key(item))):
        best_by_value[format_setting_value(candidate.values[setting])] = candidate
    points = [
        (item.values[setting], statistics.bootstrap_mean(np.array(tuning.scores[item.key])))
        for item in best_by_value.values()
    ]
    return ScoreLine(context.get_label(variant.name), context.styles[variant.name], points)


def _make_varied_setting_panel(context: PlotContext, setting: str, world: str) -> list[Panel]:
    """Return the panel of `setting` with the title `world`, or no panel if no agent of `context` varies it."""
    agents = [agent for agent in context.agents if setting in agent.tuned_variant.variant.varied]
    lines: dict[str, ScoreLine] = {}
    for agent in agents:
        variant = agent.tuned_variant.variant
        other_settings = [
            f"{name} {format_setting_value(value)}"
            for name, value in variant.varied.items()
            if name != setting and not (world and name.startswith("world."))
        ]
        label = context.get_label(variant.label) + (f" ({', '.join(other_settings)})" if other_settings else "")
        line = lines.setdefault(label, ScoreLine(label, context.styles[agent.name], []))
        line.points.append((variant.varied[setting], _estimate_score(context, agent.candidate)))

    def draw_panel(ax: Axes) -> None:
        baselines = {
            agent.name: agent.candidate
            for agent in context.agents
            if format_agent_name(variant := agent.tuned_variant.variant) == variant.label
        } | {
            baseline.name: baseline.candidate
            for baseline in _list_baselines(context, setting, [agent.tuned_variant.variant for agent in agents])
        }
        # A horizontal line is one world's score, so it does not span an axis of worlds.
        for name, candidate in {} if setting.startswith("world.") else baselines.items():
            _draw_baseline(context, name, _estimate_score(context, candidate), ax)
        _draw_score_lines(context, setting, list(lines.values()), _needs_log_scale(context, lines.values()), ax)

    return [Panel(world, draw_panel)] if agents else []


def _list_baselines(context: PlotContext, setting: str, variants: Sequence[Variant]) -> list[ScoredAgent]:
    """Return the baselines of `variants` if `setting` is one of the options, except those that are `variants` too."""
    if not setting.startswith("options."):
        return []
    names = {variant.name for variant in variants}
    pairs = match_baselines(list_scored_agents(context.reader))
    baselines = {baseline.name: baseline for agent, baseline in pairs if agent.name in names}
    return [baseline for name, baseline in baselines.items() if name not in names]


def _estimate_score(context: PlotContext, candidate: Candidate) -> statistics.Estimate:
    runs = context.reader.get_finished_runs(candidate)
    return statistics.bootstrap_mean(runs[context.manifest.metric.column].to_numpy())


def _draw_baseline(context: PlotContext, name: str, score: statistics.Estimate, ax: Axes) -> None:
    """Draw the `score` of the agent `name`, which does not depend on the x axis, as a horizontal line and band."""
    style = context.styles[name]
    ax.axhline(score.value, label=escape_legend_label(context.get_label(name)), linewidth=1.2, **style)
    if score.low < score.high:
        ax.axhspan(score.low, score.high, color=style["color"], alpha=BAND_OPACITY / 2, linewidth=0)


def _needs_log_scale(context: PlotContext, lines: Iterable[ScoreLine]) -> bool:
    """Return whether the scores are counts of steps, which are compared by ratio, and span a wide range."""
    means = [score.value for line in lines for _, score in line.points]
    return context.manifest.metric.sign < 0 and bool(means) and max(means) >= LOG_SCALE_RATIO * min(means) > 0


def _draw_score_lines(
    context: PlotContext, setting: str, lines: Sequence[ScoreLine], is_logarithmic: bool, ax: Axes
) -> None:
    values = [value for line in lines for value, _ in line.points]
    is_numeric = all(type(value) in (int, float) for value in values)
    categories = list(dict.fromkeys(map(format_setting_value, values)))
    for index, line in enumerate(line for line in lines if line.points):
        if is_numeric:
            x, scores = zip(*sorted(line.points), strict=True)
            draw_line_with_band(ax, x, np.transpose(scores), line.label, line.style, marker="o", markersize=3)
            continue
        # Categories are unordered, so their points are not connected. Each line gets its own x offset.
        positions = [
            categories.index(format_setting_value(value)) + 0.6 * ((index + 0.5) / len(lines) - 0.5)
            for value, _ in line.points
        ]
        means, lows, highs = np.transpose([score for _, score in line.points])
        ax.vlines(positions, lows, highs, color=line.style["color"], alpha=0.6)
        draw_line_with_band(
            ax, positions, (means, means, means), line.label, line.style | {"linestyle": "none"}, marker="o"
        )
    ax.set(xlabel=setting, ylabel=context.manifest.metric.title)
    ax.xaxis.label.set_parse_math(False)
    if is_logarithmic:
        ax.set_yscale("log")
        ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        ax.yaxis.set_minor_locator(NullLocator())
    ax.yaxis.set_major_formatter(COMPACT_FORMATTER)
    if is_numeric:
        _adapt_x_scale(ax, values)
    else:
        is_crowded = sum(map(len, categories)) > 60
        tick_options: dict[str, Any] = {"rotation": 40, "ha": "right"} if is_crowded else {}
        ax.set_xticks(range(len(categories)), categories, parse_math=False, **tick_options)


def _adapt_x_scale(ax: Axes, values: Sequence[float]) -> None:
    positive_values = sorted(value for value in values if value > 0)
    if not positive_values or positive_values[-1] < LOG_SCALE_RATIO * positive_values[0] or min(values) < 0:
        return
    if min(values) > 0:
        ax.set_xscale("log")
    else:
        ax.set_xscale("symlog", linthresh=positive_values[0], linscale=0.3)
    if len(set(values)) <= MAX_VALUE_TICK_COUNT:
        ax.set_xticks(sorted(set(values)))
    ax.xaxis.set_major_formatter(COMPACT_FORMATTER)
    ax.xaxis.set_minor_formatter("")
