"""Output shared by all reports: `report.html`, figures as PNG and PDF, and tables as CSV and LaTeX."""

import base64
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from dynaplan.experiments.storage.output_directory import OutputDirectory
from dynaplan.reports.rendering import DOTS_PER_INCH, FigureFiles
from dynaplan.reports.tables.table import MAX_ROW_COUNT, ReportTable
from dynaplan.reports.tables.verdict_table import format_verdict_cells

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("dynaplan.reports"),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
    undefined=jinja2.StrictUndefined,
)
_TEMPLATES.globals["format_verdict_cells"] = format_verdict_cells


class InlineImage(NamedTuple):
    """A PNG file embedded in a page. `width` is in CSS pixels."""

    name: str
    caption: str
    width: int
    base64: str


def make_inline_image(name: str, caption: str, png: bytes) -> InlineImage:
    pixel_width = int.from_bytes(png[16:20])  # the first field of the IHDR chunk
    return InlineImage(name, caption, round(pixel_width * 100 / DOTS_PER_INCH), base64.b64encode(png).decode())


def render_template(template_name: str, **variables: Any) -> str:
    return _TEMPLATES.get_template(template_name).render(max_row_count=MAX_ROW_COUNT, **variables)


def write_figure(outputs: OutputDirectory, name: str, caption: str, files: FigureFiles) -> InlineImage:
    """Write `files` to `figures/{name}.{suffix}`, and return the image to embed in the page."""
    for suffix, data in files.items():
        outputs.write_file(f"figures/{name}.{suffix}", data)
    return make_inline_image(name, caption, files["png"])


def write_table(outputs: OutputDirectory, table: ReportTable, with_latex: bool = True) -> None:
    """Write `table` to `tables/{table.name}.csv` and, if `with_latex`, to `.tex`. Skip a table without rows."""
    if table.rows:
        outputs.write_file(f"tables/{table.name}.csv", table.format_csv().encode())
        if with_latex:
            outputs.write_file(f"tables/{table.name}.tex", table.format_latex().encode())


def write_page(outputs: OutputDirectory, template_name: str, **variables: Any) -> Path:
    """Write `report.html` and return its path. Call this last: it deletes the stale files of an earlier report."""
    path = outputs.write_file("report.html", render_template(template_name, **variables).encode())
    outputs.remove_outdated("report*.html", "figures*/*.png", "figures*/*.pdf", "tables*/*.csv", "tables*/*.tex")
    return path
