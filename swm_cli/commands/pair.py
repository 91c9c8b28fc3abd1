"""`swm pair`"""

from typing import Annotated

import typer

from stages.words import counted
from swm_cli import display, options
from swm_cli.commands.remembered import Defaults


def command(
    db: options.Db = None,
    targets: Annotated[int | None, typer.Option(help="Consecutive photos in a pair.")] = None,
    references: Annotated[int | None, typer.Option(help="The most references for a run of photos.")] = None,
    min_gap: Annotated[float | None, typer.Option(help="Least seconds from a target to a reference.")] = None,
    same_time: Annotated[
        bool | None,
        typer.Option("--same-time/--no-same-time", help="Allow references from the targets' own capture."),
    ] = None,
    seed: options.Seed = None,
    config: options.Config = None,
    defaults: Defaults = False,
    as_json: options.Json = False,
) -> None:
    """Pair photo runs and clips with references from another capture time, for training."""
    from stages import pair
    from stages.store.database import Database

    settings = pair.PairSettings.load(
        config, targets=targets, references=references, min_gap=min_gap, same_time=same_time, seed=seed
    )
    if defaults:
        settings = settings.with_defaults()
    with display.working():
        report = pair.run(Database(Database.locate(db)), settings)
    summary = (
        f"Paired {counted(report.photo_pairs, 'run')} of photos and {counted(report.clip_pairs, 'clip')}."
    )
    if report.unpaired:
        summary += f" Without references: {report.unpaired}."
    display.finish(report, summary, as_json)
