"""`swm inspect`"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from stages.errors import InputError
from swm_cli import display, options

if TYPE_CHECKING:
    from stages.inspect import InspectReport
    from stages.store.database import Database

_STATE_STYLES = {"current": "green", "stale": "yellow", "missing": "dim"}
_MAX_LISTED_SIZES = 3


def run_inspect(
    db: options.DatabaseDirectory = None,
    html: Annotated[
        Path | None, Option(metavar="FILE", help="Write an HTML page that works offline.")
    ] = None,
    runs: Annotated[
        list[Path] | None,
        Option("--run", metavar="DIRECTORY", help="A training run for the page. Repeatable."),
    ] = None,
    thumbnails: Annotated[
        int | None, Option(metavar="N", help="Maximum number of thumbnails on the page. Default: 200.")
    ] = None,
    match: Annotated[
        str | None,
        Option(metavar="GLOB", help="Show thumbnails of the photos whose names match. Default: *."),
    ] = None,
    near: Annotated[
        str | None, Option(metavar="LAT,LON", help="Show thumbnails of the photos nearest to this location.")
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an existing page.")] = False,
    as_geojson: Annotated[bool, Option("--geojson", help="Print the photos as GeoJSON on stdout.")] = False,
    config: options.ConfigFile = None,
    as_json: options.AsJson = False,
) -> None:
    """Show what a database contains, which stages are current, and what to run next."""
    from stages import inspect
    from stages.store.database import Database, locate_database

    if as_geojson and as_json:
        raise InputError("--geojson and --json both print on stdout. Choose one.")
    if not html and (runs or match or near or thumbnails is not None):
        raise InputError("--run, --thumbnails, --match and --near are for the page. Add --html FILE.html.")
    settings = inspect.InspectSettings.load(
        config, runs=runs or None, thumbnails=thumbnails, match=match, near=near
    )
    database = Database(locate_database(db))
    if html or not as_geojson:
        with display.show_progress():
            report = inspect.run(database, settings, html, overwrite=overwrite)
        _show_stages(report)
        hint = _format_hint(database, report.next)
        display.show_result(report, f"Wrote {html}. {hint}" if html else hint, as_json)
    if as_geojson:
        sys.stdout.writelines(inspect.geojson(database))


def _format_hint(db: "Database", command: str) -> str:
    """The commands of the other stages need a route, a source or settings that only the user knows."""
    is_complete = command in map(db.format_command, ("depth", "index", "pair"))
    return f"Next: {command}" if is_complete else f"To continue, complete this command: {command}"


def _show_stages(report: "InspectReport") -> None:
    from rich.table import Table
    from rich.text import Text

    largest_entries = ", ".join(
        f"{name} {size}" for name, size in list(report.sizes.items())[:_MAX_LISTED_SIZES]
    )
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold")
    table.add_column()
    table.add_column(overflow="fold")
    for stage, state in report.stages.items():
        table.add_row(stage, Text(state, _STATE_STYLES[state]), report.stage_summaries[stage])
    display.console.print(f"{report.db}: {report.size} ({largest_entries})")
    display.console.print(table)
    if report.results_summary:
        display.console.print(f"It also contains {report.results_summary}.")
