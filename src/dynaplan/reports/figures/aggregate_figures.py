"""Performance profiles: the distribution of each agent's normalized scores over all its worlds."""

import functools
from collections.abc import Mapping
from typing import Any

from matplotlib.axes import Axes

from dynaplan.analysis.aggregate.names import format_agent_name
from dynaplan.analysis.aggregate.scores import collect_world_scores
from dynaplan.analysis.aggregate.summary import Aggregate, References
from dynaplan.reports.figures.learning_figures import draw_line_with_band
from dynaplan.reports.plot_context import Panel, PlotContext


def make_profile_panels(context: PlotContext, references: References | None = None) -> list[Panel]:
    """Return the profiles of the selected agents. The normalization uses all agents, as in `Results.aggregate`."""
    aggregate = Aggregate(collect_world_scores(context.reader), references)
    names = {format_agent_name(agent.tuned_variant.variant): agent for agent in context.agents}
    agents = {name: agent for name, agent in names.items() if aggregate.list_normalized_scores(name)}
    styles = {name: context.styles[agent.name] for name, agent in agents.items()}
    labels = {name: context.get_label_without_world(agent.tuned_variant.variant) for name, agent in agents.items()}
    return [Panel("", functools.partial(draw_performance_profiles, aggregate, styles, labels=labels))] if agents else []


def draw_performance_profiles(
    aggregate: Aggregate, styles: Mapping[str, dict[str, Any]], ax: Axes, labels: Mapping[str, str] | None = None
) -> None:
    """Draw the profile of each agent in `styles`. `labels` replaces their names in the legend."""
    for agent, (thresholds, band) in aggregate.compute_profiles().items():
        if agent in styles:
            label, world_count = (labels or {}).get(agent, agent), len(aggregate.list_normalized_scores(agent))
            if world_count < len(aggregate.worlds):
                label += f" ({world_count} of {len(aggregate.worlds)} worlds)"
            draw_line_with_band(ax, thresholds, band, label, styles[agent])
    ax.set(xlabel="normalised score τ", ylabel="fraction of runs above τ", ylim=(-0.02, 1.02))
    ax.margins(x=0)
