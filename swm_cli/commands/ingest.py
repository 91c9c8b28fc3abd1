from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from swm_cli import display, options

_provider = partial(typer.Option, rich_help_panel="From panoramax or mapillary")
_video = partial(typer.Option, rich_help_panel="From a video")
_model = partial(typer.Option, rich_help_panel="From a COLMAP or OpenSfM reconstruction")


def command(
    sources: Annotated[
        list[Path],
        typer.Argument(
            metavar="SOURCE...",
            help="Photos, a folder, a photos.csv, a video, a reconstruction, drives, panoramax or mapillary.",
        ),
    ],
    db: options.Db = None,
    author: Annotated[str | None, typer.Option(help="Whom to credit, where the source names nobody.")] = None,
    licence: Annotated[str | None, typer.Option(help="The licence, where the source gives none.")] = None,
    encoding: Annotated[str | None, typer.Option(help="The encoding of photos.csv, if not UTF-8.")] = None,
    no_blur: Annotated[
        bool, typer.Option("--no-blur", help="Faces and number plates are blurred already.")
    ] = False,
    detector: Annotated[str | None, typer.Option(help="A folder with the model that finds them.")] = None,
    bbox: Annotated[str | None, _provider(help="The area: WEST,SOUTH,EAST,NORTH in degrees.")] = None,
    route: Annotated[Path | None, _provider(help="Take the pictures along this route instead.")] = None,
    radius: Annotated[float | None, _provider(help="Metres to either side of the route.")] = None,
    since: Annotated[str | None, _provider(help="The first day to take, such as 2023-01-01.")] = None,
    until: Annotated[str | None, _provider(help="The last day to take.")] = None,
    panoramas: Annotated[bool | None, _provider("--panoramas", help="Take only 360 pictures.")] = None,
    max_download: Annotated[float | None, _provider(help="Gigabytes to allow. 0 only counts.")] = None,
    api: Annotated[str | None, _provider(help="Another server, such as one Panoramax instance.")] = None,
    gpx: Annotated[Path | None, _video(help="Its track. Default: the GPX file of the same name.")] = None,
    start: Annotated[str | None, _video(help="When it begins. Default: its creation time.")] = None,
    zone: Annotated[str | None, _video(help="The zone of the camera's clock, such as +09:00.")] = None,
    offset: Annotated[float | None, _video(help="Seconds to add to the camera's clock.")] = None,
    rate: Annotated[float | None, _video(help="Real seconds in a second of a time-lapse.")] = None,
    spacing: Annotated[float | None, _video(help="Metres between the frames that are taken.")] = None,
    projection: Annotated[str | None, _video(help="perspective, fisheye or equirectangular.")] = None,
    hfov: Annotated[float | None, _video(help="Degrees across the picture.")] = None,
    images: Annotated[Path | None, _model(help="Its photos. Default: the folder images near it.")] = None,
    origin: Annotated[str | None, _model(help="LAT,LON,ALT, if it is in east-north-up metres.")] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the clips that other settings made of a drive.")
    ] = False,
    ray: options.Ray = None,
    processes: options.Processes = None,
    config: options.Config = None,
    json: options.Json = False,
) -> None:
    """Add geotagged photos, panoramas or driving clips to a database, making it if it is new."""
    from stages import ingest
    from stages.store.database import Database, is_database
    from stages.workers import Workers

    settings = ingest.IngestSettings.load(
        config,
        author=author,
        licence=licence,
        encoding=encoding,
        blur=False if no_blur else None,
        detector=detector,
        bbox=bbox,
        route=route,
        radius_m=radius,
        since=since,
        until=until,
        panoramas_only=panoramas,
        max_download_gb=max_download,
        api=api,
        gpx=gpx,
        start=start,
        zone=zone,
        offset_s=offset,
        rate=rate,
        spacing_m=spacing,
        projection=projection,
        hfov=hfov,
        images=images,
        origin=origin,
        overwrite=overwrite or None,
    )
    workers = Workers(ray, processes)
    with display.working():
        # Sources come first, so that a mistyped one leaves no empty database behind.
        root = Database.locate(db)
        opened = ingest.open_sources(sources, settings, Database.create(root) if is_database(root) else None)
        database = Database.create(root)
        report = ingest.run(database, opened, settings, workers)
    summary = (
        f"{report.added} added, {report.updated} updated, {report.unchanged} unchanged, "
        f"{len(report.skipped)} skipped. Photos in {database.root}: {report.photos}."
    )
    if report.clips:
        clips = f"{report.clips} clips, {report.clips_added} of them new."
        summary = f"{summary} {clips}" if report.sequences else f"{clips} {len(report.skipped)} skipped."
    if report.photos and database.state("depth") != "current":
        summary += f" Next: {database.command('depth')}"
    display.finish(report, summary, json)
