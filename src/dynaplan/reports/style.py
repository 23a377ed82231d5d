"""Line styles of agents, and the Matplotlib settings shared by all figures."""

import colorsys
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from dynaplan.analysis.aggregate.names import format_agent_name
from dynaplan.experiments.storage.manifest import Variant

# Okabe and Ito's palette, without its yellow (low contrast on white), plus two of Paul Tol's colors.
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#332288", "#882255", "#444444")
DASHES: tuple[Any, ...] = ("solid", (0, (5, 1.5)), (0, (1.2, 1.2)), (0, (5, 1.2, 1.2, 1.2)), (0, (9, 2)))
OPTIMUM_COLOR = "#999999"
_COLOR_INDEX_BY_KIND = {
    "dyna-options": 0,
    "dyno": 1,
    "dyna": 2,
    "q-learning": 3,
    "ddqn": 3,
    "option-critic": 4,
    "her": 5,
    "goal-space": 6,
}
_DASH_INDICES = (0, 1, 2, 3, 4, 3, 1, 2, 4)
"""The dashes of each color. Only the first is solid, so that a later curve does not hide an equal one."""
_GOLDEN_RATIO = (1 + 5**0.5) / 2

RC_PARAMS: dict[Any, Any] = {
    "text.parse_math": False,  # dollar signs in labels are literal
    "text.usetex": False,
    "pdf.fonttype": 42,  # TrueType; publishers reject Type 3 fonts
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titley": 1.0,  # the automatic position, without the cost of measuring every tick
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "lines.linewidth": 1.5,
}


def escape_legend_label(label: str) -> str:
    """Prefix `label` with a space if it starts with an underscore, since Matplotlib omits such labels from legends."""
    return f" {label}" if label.startswith("_") else label


def assign_line_styles(variants: Sequence[Variant]) -> dict[str, dict[str, Any]]:
    """Return the `color` and `linestyle` of each variant, by name. An agent has the same style in all its worlds."""
    styles = assign_agent_styles({format_agent_name(variant): variant.kind for variant in variants})
    return {variant.name: dict(styles[format_agent_name(variant)]) for variant in variants}


def assign_agent_styles(kinds_by_agent: Mapping[str, str]) -> dict[str, dict[str, Any]]:
    """Return a `linestyle` and a distinct `color` for each agent. The first agent of a kind has that kind's color."""
    indices: dict[str, int] = {}
    for agent, kind in sorted(kinds_by_agent.items(), key=lambda item: item[0] != item[1]):
        if (index := _COLOR_INDEX_BY_KIND.get(kind)) is not None and index not in indices.values():
            indices[agent] = index
    reserved_indices = set(indices.values())
    unused_indices = (index for index in itertools.count() if index not in reserved_indices)
    indices = {agent: indices[agent] if agent in indices else next(unused_indices) for agent in kinds_by_agent}
    colors = list(itertools.islice(_iterate_colors(), max(indices.values(), default=0) + 1))
    return {
        agent: {"color": colors[index], "linestyle": DASHES[_DASH_INDICES[index % len(_DASH_INDICES)]]}
        for agent, index in indices.items()
    }


def _iterate_colors() -> Iterator[str]:
    """Yield `PALETTE`, and then colors whose hues step by the golden ratio, so that none repeats."""
    yield from PALETTE
    for index in itertools.count():
        channels = colorsys.hls_to_rgb((0.22 + index / _GOLDEN_RATIO) % 1, (0.36, 0.58, 0.46)[index % 3], 0.7)
        yield "#" + bytes(round(255 * channel) for channel in channels).hex()
