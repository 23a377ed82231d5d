"""Rendering figures to PNG and PDF bytes, optionally with a second process."""

import functools
import io
import logging
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from dynaplan.analysis.result_reader import ResultReader
from dynaplan.reports.figures.layout import arrange_panels
from dynaplan.reports.figures.registry import FIGURES, make_figure_panels
from dynaplan.reports.plot_context import PlotContext

FigureFiles = dict[str, bytes]
"""File contents by suffix ("png" or "pdf")."""
DOTS_PER_INCH = 150
_SAVEFIG_OPTIONS: dict[str, Any] = {
    "png": {"pil_kwargs": {"compress_level": 3}},
    "pdf": {"metadata": {"CreationDate": None}},
}
_logger = logging.getLogger(__name__)


def render_figure(context: PlotContext, name: str) -> FigureFiles:
    """Return the files of the figure `name`, or an empty dictionary if it has no panels."""
    panels, files = make_figure_panels(context, name), {}
    with matplotlib.rc_context(context.get_rc_params()):
        if panels:
            figure = Figure(dpi=DOTS_PER_INCH)
            FigureCanvasAgg(figure)
            arrange_panels(figure, context, FIGURES[name].layout, panels)
            _hide_blank_axes(figure)
            files = encode_figure(figure)
    return files


def encode_figure(figure: Figure) -> FigureFiles:
    """Run the layout engine of `figure` once, and encode the figure in each format."""
    figure.get_layout_engine().execute(figure)  # type: ignore[union-attr]
    figure.set_layout_engine(None)  # layout is the slowest step, and `savefig` would repeat it
    files = {}
    for suffix, options in _SAVEFIG_OPTIONS.items():
        figure.savefig(buffer := io.BytesIO(), format=suffix, **options)
        files[suffix] = buffer.getvalue()
    return files


def render_figures(
    context: PlotContext, names: Sequence[str], executor: Executor | None = None
) -> dict[str, FigureFiles]:
    """Return the files of each figure in `names`.

    This process renders from the start of the list, and `executor` from the end. A figure that `executor` does not
    reach, or fails on, is rendered here. A failure is logged as a warning.
    """
    queue, files_by_name = deque(names), dict[str, FigureFiles]()
    worker_lock, errors = threading.Lock(), list[Exception]()

    def dispatch_figures(worker: Executor) -> None:
        directory = context.reader.store.directory
        try:
            is_current = worker.submit(_read_fingerprint, directory).result() == _compute_fingerprint(context.reader)
        except Exception as error:
            errors.append(error)
            return
        while is_current:
            with worker_lock:
                try:
                    name = queue.pop()
                except IndexError:
                    return
                try:
                    files_by_name[name] = worker.submit(_render_from_directory, directory, name).result()
                except Exception as error:
                    errors.append(error)
                    return

    if executor:
        threading.Thread(target=dispatch_figures, args=[executor], daemon=True).start()
    for name in _drain_queue(queue):
        files_by_name[name] = render_figure(context, name)
    with worker_lock:
        # Log here, not in the thread, which also gets an exception when `executor` is shut down after this call.
        for error in errors:
            _logger.warning("Drawing figures failed in a background process, which only costs time: %r", error)
        return {name: files_by_name[name] if name in files_by_name else render_figure(context, name) for name in names}


def _drain_queue(queue: deque[str]) -> Iterator[str]:
    """Pop from the left of `queue` until it is empty. Another thread pops too, so a length check would be a race."""
    with suppress(IndexError):
        while True:
            yield queue.popleft()


def _compute_fingerprint(reader: ResultReader) -> tuple[str, list[str]]:
    """Return the manifest and the run file names, which differ if another command wrote between two reads."""
    return reader.manifest.model_dump_json(), reader.index["file"].unique().sort().to_list()


@functools.cache
def _load_context(directory: Path) -> PlotContext:
    return PlotContext(ResultReader(directory))


def _read_fingerprint(directory: Path) -> tuple[str, list[str]]:
    return _compute_fingerprint(_load_context(directory).reader)


def _render_from_directory(directory: Path, name: str) -> FigureFiles:
    return render_figure(_load_context(directory), name)


def _hide_blank_axes(figure: Figure) -> None:
    """Hide each axis that has neither ticks nor a label. It draws nothing, but still costs layout time."""
    for ax in [inner for outer in figure.axes for inner in (outer, *outer.child_axes)]:
        for axis in (ax.xaxis, ax.yaxis):
            if not (axis.get_label_text() or len(axis.get_majorticklocs()) or len(axis.get_minorticklocs())):
                axis.set_visible(False)
