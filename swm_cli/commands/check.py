"""`swm check`"""

from collections import defaultdict
from typing import TYPE_CHECKING

import typer

from swm_cli import display, options

if TYPE_CHECKING:
    from stages.check import Finding

_MAX_LISTED_FILES = 10  # Per repair command.


def run_check(
    db: options.DatabaseDirectory = None,
    ray_address: options.RayAddress = None,
    process_count: options.ProcessCount = None,
    as_json: options.AsJson = False,
) -> None:
    """Read every file of a database, list the corrupt ones, and exit with 1 if there are any."""
    from stages import check
    from stages.store.database import locate_database
    from stages.workers import Workers

    with display.show_progress():
        database = check.open_or_repair_database(locate_database(db))
        report = check.run(database, Workers(ray_address, process_count))
    _show_findings(report.damaged)
    summary = f"Checked {report.checked:,} files; corrupt or missing: {len(report.damaged):,}."
    display.show_result(report, summary, as_json)
    if report.damaged:
        raise typer.Exit(1)


def _show_findings(findings: list["Finding"]) -> None:
    paths_by_repair_hint = defaultdict(list)
    for finding in findings:
        paths_by_repair_hint[finding.remedy].append(finding.file)
    for repair_hint, paths in paths_by_repair_hint.items():
        lines = [f"{path} is corrupt or missing." for path in paths[:_MAX_LISTED_FILES]]
        if len(paths) > len(lines):
            lines.append(f"{len(paths) - len(lines):,} more files are corrupt or missing; --json lists them.")
        display.console.print("\n".join([*lines, f"  {repair_hint}"]), style="yellow")
