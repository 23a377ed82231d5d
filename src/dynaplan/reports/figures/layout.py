"""The arrangement of a figure's panels, titles and legends."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dynaplan.reports.figures.scales import share_y_limits
from dynaplan.reports.plot_context import Panel, PlotContext

FIGURE_WIDTH = 9.5
"""In inches."""
# Legend dimensions at the legend's font size, in a figure of width FIGURE_WIDTH.
CHARACTERS_PER_LINE, HANDLE_CHARACTERS, MAX_SIDE_LABEL_LENGTH, LEGEND_ROW_INCHES = 130, 10, 40, 0.18
MAX_STACKED_CHART_COUNT = 4
"""More charts than this form a grid, with one legend."""


def arrange_panels(figure: Figure, context: PlotContext, layout: str, panels: Sequence[Panel]) -> list[Axes]:
    if layout in ("chart", "list", "strip"):
        max_column_count = 1 if len(panels) <= MAX_STACKED_CHART_COUNT else 2 if layout == "list" else 3
    else:
        max_column_count = 3 if len(panels) in (5, 6, 9) else 4
    row_count = math.ceil(len(panels) / max_column_count)
    column_count = math.ceil(len(panels) / row_count)
    width = min(FIGURE_WIDTH, {"picture": 4.4, "list": 7.5}.get(layout, FIGURE_WIDTH) * column_count)
    grid_shape = context.world.grid_shape if context.world else None
    aspect = grid_shape[0] / grid_shape[1] if grid_shape else 1
    height = {
        "chart": 3.8 if row_count == 1 else 2.6,
        "small chart": 1.9,
        "strip": 2.3,
        "list": 0.8 + 0.3 * max(len(item.agents) for item in context.split_by_world().values()),
        "picture": 0.3 + 0.86 * width / column_count * min(max(aspect, 0.2), 1.6),
    }[layout]
    figure.set_size_inches(width, row_count * height)
    figure.set_layout_engine("constrained")
    axes = [figure.add_subplot(row_count, column_count, index + 1) for index in range(len(panels))]
    draw_panels(panels, axes)
    if column_count == 1:
        extra_height = sum(_add_outside_legend(ax, height) for ax in axes)
        figure.set_size_inches(width, row_count * height + extra_height)
    else:
        figure.set_size_inches(width, row_count * height + _add_figure_legend(figure, axes))
    return axes


def _add_figure_legend(figure: Figure, axes: Sequence[Axes]) -> float:
    """Add one legend for all `axes` above them, and return its height in inches."""
    handles = {label: handle for ax in axes for handle, label in zip(*ax.get_legend_handles_labels(), strict=True)}
    if not handles:
        return 0
    column_count = max(1, CHARACTERS_PER_LINE // (max(map(len, handles)) + HANDLE_CHARACTERS))
    figure.legend(
        handles.values(), handles, loc="outside upper center", ncols=column_count, markerscale=2, handlelength=3
    )
    return LEGEND_ROW_INCHES * math.ceil(len(handles) / column_count)


def draw_panels(panels: Sequence[Panel], axes: Sequence[Axes]) -> None:
    for panel, ax in zip(panels, axes, strict=False):
        panel.draw(ax)
        if panel.title:
            ax.set_title(textwrap.fill(panel.title, 32 if ax.get_position().width < 0.5 else 80), parse_math=False)
    for scale_name in {panel.scale_name for panel in panels if panel.scale_name}:
        share_y_limits([ax for panel, ax in zip(panels, axes, strict=False) if panel.scale_name == scale_name])


def _add_outside_legend(ax: Axes, height: float) -> float:
    """Add a legend right of `ax`, or below it if too tall or wide. Return the extra height needed, in inches."""
    labels = ax.get_legend_handles_labels()[1]
    max_label_length = max(map(len, labels), default=0)
    if max_label_length <= MAX_SIDE_LABEL_LENGTH and len(labels) * LEGEND_ROW_INCHES < 0.8 * height:
        add_legend(ax, loc="upper left", bbox_to_anchor=(1.01, 1))
        return 0
    column_count = max(1, CHARACTERS_PER_LINE // (max_label_length + HANDLE_CHARACTERS))
    # `borderaxespad` leaves space for the tick labels and the label of the x axis.
    add_legend(ax, loc="upper center", bbox_to_anchor=(0.5, 0), borderaxespad=4.5, ncols=column_count)
    legend = ax.get_legend()
    for text in legend.get_texts() if legend else []:
        text.set_text(textwrap.fill(text.get_text(), CHARACTERS_PER_LINE - HANDLE_CHARACTERS))
    return (
        LEGEND_ROW_INCHES
        * math.ceil(len(labels) / column_count)
        * math.ceil(max_label_length / (CHARACTERS_PER_LINE - HANDLE_CHARACTERS))
    )


def add_legend(ax: Axes, **legend_options: Any) -> None:
    if ax.get_legend_handles_labels()[0]:
        for text in ax.legend(handlelength=3, **legend_options).get_texts():
            text.set_parse_math(False)
