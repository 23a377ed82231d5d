"""The output of `dynaplan list`."""

from collections.abc import Iterable

from rich.console import Console
from rich.table import Table

from dynaplan.api import reference


def show_reference() -> None:
    console = Console(markup=False, highlight=False)

    def print_section(title: str, rows: Iterable[tuple[str, ...]]) -> None:
        table = Table(box=None, show_header=False)
        table.add_column(no_wrap=True)
        for row in rows:
            table.add_row(*(cell.replace("`", "") for cell in row))
        console.print(title, style="bold")
        console.print(table, "")

    print_section("Studies", reference.list_studies().items())
    print_section("Worlds", reference.list_worlds().items())
    for engine, kinds in reference.list_agents().items():
        print_section(f"{engine} agents", kinds.items())
    for title, settings in (reference.describe_agent_settings() | reference.describe_table_settings()).items():
        print_section(f"Settings and defaults: {title}", settings)
