from pathlib import Path
from typing import Annotated

import typer

from swm_cli import display, options
from swm_cli.commands.remembered import Defaults


def command(
    db: Annotated[Path, typer.Option(envvar="SWM_DB", help="The database folder to make.")],
    seed: options.Seed = None,
    length: Annotated[float | None, typer.Option(help="Metres of street to photograph.")] = None,
    dates: Annotated[int | None, typer.Option(help="How many times the street is photographed.")] = None,
    clips: Annotated[int | None, typer.Option(help="How many video clips to film.")] = None,
    photos: Annotated[
        Path | None, typer.Option(help="Also export the panoramas, photos.csv and a route to this folder.")
    ] = None,
    carla: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Record the town of a CARLA server instead.")
    ] = None,
    config: options.Config = None,
    defaults: Defaults = False,
    as_json: options.Json = False,
) -> None:
    """Build a synthetic city: panoramas with exact poses and depth, and video clips."""
    from stages import synth
    from stages.errors import InputError
    from stages.store.database import Database
    from stages.synth.carla import run as record

    settings = synth.SynthSettings.load(config, seed=seed, length_m=length, dates=dates, clips=clips)
    if carla is not None and (photos or length):
        raise InputError("--photos and --length are for the procedural city, not for --carla.")
    if defaults:
        settings = settings.with_defaults()
    with display.working():
        database = Database.create(db)
        report = synth.run(database, settings, photos) if carla is None else record(database, settings, carla)
    summary = f"{report.panoramas} panoramas and {report.clips} clips. Next: {database.command('index')}"
    display.finish(report, summary, as_json)
