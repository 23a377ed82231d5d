"""Generate settings.md from the settings classes. Run this with `make docs`."""

from pathlib import Path

from dynaplan.api import reference

INTRODUCTION = """\
# Settings

This page lists every key of an [experiment file](experiments.md). A shipped world or an agent's kind may bring other
defaults than those below, so every report lists the settings that its agents really ran with. `dynaplan list` prints
the same in a terminal, and `make docs` writes this page from the code that checks the file.
"""


def format_row(name, default, description):
    cells = [f"`{name}`", f"`{default}`" if default else "", description]
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def render_page():
    sections = [INTRODUCTION]
    for title, settings in (reference.describe_table_settings() | reference.describe_agent_settings()).items():
        heading = f"`{title}`" if title.startswith("[") else title
        rows = [format_row(*setting) for setting in settings]
        sections.append("\n".join([f"## {heading}\n", "| Setting | Default | Meaning |", "|---|---|---|", *rows, ""]))
    return "\n".join(sections)


if __name__ == "__main__":
    Path(__file__).with_name("settings.md").write_text(render_page(), encoding="utf-8")
