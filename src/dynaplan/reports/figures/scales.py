"""Axis scales: the zoom to where curves change, logarithmic returns, and limits that panels share."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.scale import SymmetricalLogScale

from dynaplan.analysis.curves import SeedCurves
from dynaplan.core.arrays import FloatArray

LOG_SCALE_THRESHOLD = 5
"""The y axis becomes logarithmic if a mean return is below the optimum by this multiple of its magnitude."""
LEVEL_TOLERANCE = 0.05
"""A curve is level while it stays within this fraction of the height of all curves, or within its own noise."""
NOISE_STANDARD_ERRORS, WINDOW_SIZES = 5, (3, 8, 16)
ZOOM_MARGIN = 1.5
"""The zoomed axis extends this many times as far as the last change, so that every curve is seen to level off."""
MAX_ZOOMED_FRACTION = 0.8
"""A zoom that would keep more than this fraction of the axis is not applied."""
MIN_LINEAR_FRACTION = 0.2
"""The x axis becomes logarithmic if the fastest quarter of the agents are level within this fraction of it."""
MIN_ZOOMED_POINT_COUNT = 8


class Zoom(NamedTuple):
    end: float | None = None
    """The upper limit of the x axis, or None for the end of the curves."""
    detail_end: float | None = None
    """Curves need narrow bins up to this x."""
    is_logarithmic: bool = False


def make_return_scale(curves: Sequence[SeedCurves]) -> SymmetricalLogScale | None:
    """Return a symlog scale if early means are so far below the optimum that a linear axis would flatten the rest."""
    optima = [item.optimum for item in curves if item.optimum is not None]
    magnitude = max((float(np.abs(optimum).max()) for optimum in optima), default=0)
    if not magnitude:
        return None
    threshold = min(optimum.min() for optimum in optima) - LOG_SCALE_THRESHOLD * magnitude
    is_far_below = min(item.y.mean(axis=0).min() for item in curves) < threshold
    return SymmetricalLogScale(None, linthresh=2 * magnitude, linscale=0.6) if is_far_below else None


def find_zoom(curves: Sequence[SeedCurves]) -> Zoom:
    """Return the range of x in which `curves` and their optima still change."""
    if not curves or min(len(item.x) for item in curves) < 2 * MIN_ZOOMED_POINT_COUNT:
        return Zoom()
    scale = make_return_scale(curves)
    transform = scale.get_transform().transform if scale else np.asarray
    tolerance = LEVEL_TOLERANCE * float(np.ptp(transform(np.concatenate([item.y.mean(axis=0) for item in curves]))))
    start, end = min(item.x[0] for item in curves), max(item.x[-1] for item in curves)
    level_starts = []
    for item in curves:
        lines = [item.y.mean(axis=0), *([] if item.optimum is None else [item.optimum])]
        if index := max(_count_changing_points(transform(line), tolerance) for line in lines):
            level_starts.append(max(start + ZOOM_MARGIN * (item.x[index] - start), item.x[MIN_ZOOMED_POINT_COUNT]))
    if not level_starts:
        return Zoom()
    zoomed_end = max(level_starts) if max(level_starts) - start <= MAX_ZOOMED_FRACTION * (end - start) else None
    early_end = float(np.quantile(level_starts, 0.25))
    is_crowded = start > 0 and early_end - start < MIN_LINEAR_FRACTION * ((zoomed_end or end) - start)
    return Zoom(zoomed_end, early_end if is_crowded else zoomed_end, bool(is_crowded))


def _count_changing_points(values: FloatArray, tolerance: float) -> int:
    """Return the index from which every mean of consecutive `values` stays at the level of their last quarter."""
    tail = values[-len(values) // 4 :]
    # The median of successive differences measures noise, and ignores both a trend and a jump.
    noise, count = float(np.median(np.abs(np.diff(tail)))), 0
    for size in WINDOW_SIZES:  # wide windows find a slow trend under noise, and narrow ones a brief change
        deviations = np.convolve(values - tail.mean(), np.ones(size) / size, "valid")
        (indices,) = np.nonzero(np.abs(deviations) > max(tolerance, NOISE_STANDARD_ERRORS * noise / size**0.5))
        count = max(count, int(indices.max(initial=-1)) + 1)
    return count


def share_y_limits(axes: Sequence[Axes]) -> None:
    """Give all `axes` the union of their y limits."""
    limits = [limit for ax in axes for limit in ax.get_ylim()]
    for ax in axes:
        ax.set_ylim(min(limits), max(limits))
