"""`swm exchange`"""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from swm_cli import display, options


def command(
    direction: Annotated[Literal["import", "export"], Argument(help="Into the database, or out of it.")],
    folder: Annotated[Path, Argument(help="Has, or gets, images/, depth/, intrinsics/ and extrinsics/.")],
    db: options.Db = None,
    lat: Annotated[
        float | None, Option(help="Import: the first camera (default 0). Export: see --radius.")
    ] = None,
    lon: Annotated[float | None, Option(help="As --lat.")] = None,
    heading: Annotated[float | None, Option(help="Import: where it looks. Default: north.")] = None,
    radius: Annotated[
        float | None, Option(help="Export: only photos this many metres from --lat, --lon.")
    ] = None,
    no_blur: options.NoBlur = False,
    detector: options.Detector = None,
    as_json: options.Json = False,
) -> None:
    """Import or export posed frames in the folder format of the paper's authors."""
    from stages import exchange
    from stages.store.database import Database

    settings = exchange.ImportSettings.load(
        lat=lat, lon=lon, heading=heading, blur=not no_blur, detector=detector
    )
    root = Database.locate(db)
    with display.working():
        if direction == "export":
            area = None if radius is None else exchange.Area.load(lat=lat, lon=lon, radius=radius)
            report = exchange.export_folder(Database(root), folder, area=area)
            summary = f"Wrote {report.frames} frames from {report.photos} photos to {folder}."
        else:
            frames, database = exchange.PosedFolder(folder), Database.create(root)
            report = exchange.import_folder(database, frames, settings)
            summary = f"Imported {report.frames} frames. Next: {database.command('index')}"
    display.finish(report, summary, as_json)
