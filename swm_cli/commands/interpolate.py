"""`swm interpolate`"""

from typing import Annotated

from typer import Option

from stages.words import counted
from swm_cli import display, options
from swm_cli.commands.remembered import Defaults


def command(
    db: options.Db = None,
    method: Annotated[str | None, Option(help="freeze, concat, or render for no network.")] = None,
    model: Annotated[str | None, Option(help="An interpolator from swm train. Default: bundled.")] = None,
    size: Annotated[str | None, Option(metavar="WxH", help="Even width and height.")] = None,
    step: Annotated[float | None, Option(help="Metres between frames.")] = None,
    device: Annotated[str | None, Option(help="Where the network runs: auto, cpu or cuda.")] = None,
    seed: options.Seed = None,
    ray: options.Ray = None,
    processes: options.Processes = None,
    config: options.Config = None,
    defaults: Defaults = False,
    as_json: options.Json = False,
) -> None:
    """Fill the gaps between photos with video, as clips for training."""
    from stages import interpolate
    from stages.store.database import Database
    from stages.workers import Workers

    settings = interpolate.InterpolateSettings.load(
        config, method=method, model=model, size=size, step_m=step, device=device, seed=seed
    )
    if defaults:
        settings = settings.with_defaults()
    with display.working():
        database = Database(Database.locate(db))
        report = interpolate.run(database, settings, Workers(ray, processes))
    clips = counted(len(report.clips), "clip")
    summary = f"{clips} of {report.frames} frames in all ({report.method}), {report.made} new."
    # As a dict, since the clips of a city take a second to copy out of a dataclass.
    display.finish(vars(report), f"{summary} Next: {database.command('pair')}", as_json)
