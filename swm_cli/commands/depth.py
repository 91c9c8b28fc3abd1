from pathlib import Path
from typing import Annotated

import typer

from swm_cli import display, options
from swm_cli.commands.remembered import Defaults


def command(
    db: options.Db = None,
    poses: Annotated[
        str | None,
        typer.Option(
            metavar="auto|refine|given|da3",
            help="auto (default): keep imported poses and refine the others. "
            "refine: solve poses from the pictures and GPS. given: trust the tags exactly. "
            "da3: poses and depth from Depth Anything 3.",
        ),
    ] = None,
    depth_model: Annotated[
        str | None,
        typer.Option(
            metavar="HUB_ID|FOLDER|stereo",
            help="A transformers depth model to use instead of stereo; with --poses da3, its checkpoint.",
        ),
    ] = None,
    replace_imported_depth: Annotated[
        bool | None,
        typer.Option("--replace-imported-depth", help="Estimate depth also where it was imported."),
    ] = None,
    da3_python: Annotated[
        Path | None,
        typer.Option(envvar="SWM_DA3_PYTHON", help="The Python that Depth Anything 3 is installed for."),
    ] = None,
    config: options.Config = None,
    defaults: Defaults = False,
    ray: options.Ray = None,
    processes: options.Processes = None,
    json: options.Json = False,
) -> None:
    """Find where each photo was taken, and how far away everything in it is."""
    from stages import depth
    from stages.store.database import Database
    from stages.store.settings import load_settings
    from stages.workers import Workers

    settings = depth.DepthSettings.load(
        config, poses=poses, replace_imported_depth=replace_imported_depth, da3_python=da3_python
    )
    if defaults:
        settings = settings.with_defaults()
    database = Database(Database.locate(db))
    if depth_model is not None:
        method = settings.with_fallback(load_settings(database, "depth") or {}).poses
        settings = settings.with_overrides({"da3" if method == "da3" else "stereo": {"model": depth_model}})
    with display.working():
        report = depth.run(database, settings, Workers(ray, processes))
    summary = f"{report.posed} of {report.photos} photos have a pose ({report.method})"
    if report.gps_residual:
        summary += f", a median {report.gps_residual.median_m:.1f} m from their GPS fixes"
    summary += f". Depth maps ({report.depth.method}): {report.depth.made} made, {report.depth.kept} current."
    if database.state("index") != "current":
        summary += f" Next: {database.command('index')}"
    display.finish(report, summary, json)
