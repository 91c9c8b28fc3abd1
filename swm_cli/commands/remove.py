"""`swm remove`"""

from typing import Annotated

import typer

from swm_cli import display, options


def command(
    photos: Annotated[
        list[str] | None, typer.Argument(metavar="[PHOTO...]", help="A source file's name, or a photo id.")
    ] = None,
    db: options.Db = None,
    bbox: Annotated[
        str | None, typer.Option(help="Also the photos taken inside WEST,SOUTH,EAST,NORTH, in degrees.")
    ] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Let ingest add these removed photos again.")] = False,
    as_json: options.Json = False,
) -> None:
    """Delete photos and all that was derived from them. Ingest does not add them again."""
    from stages import remove
    from stages.store.database import Database
    from stages.words import counted

    settings = remove.RemoveSettings.load(bbox=bbox, undo=undo)
    with display.working():
        database = Database(Database.locate(db))
        report = remove.run(database, photos or [], settings)
    for video in report.videos:
        display.console.print(
            f"{video} used a removed photo. Delete it or generate it again.", style="yellow"
        )
    if undo:
        summary = (
            f"{counted(report.restored, 'photo')} can be added again. Next: {database.command('ingest')}"
        )
    else:
        summary = (
            f"Removed {counted(report.removed, 'photo')} and {counted(report.clips_removed, 'clip')}. "
            f"Photos in {database.root}: {report.photos}."
        )
        if report.photos and database.state("depth") != "current":
            summary += f" Next: {database.command('depth')}"
    display.finish(report, summary, as_json)
