"""`swm generate`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import BadParameter, Option

from stages.errors import InputError
from stages.words import counted
from swm_cli import display, options

if TYPE_CHECKING:
    from stages.generate import ManyReport


def command(
    route: Annotated[
        list[Path] | None,
        Option(
            help="A line or exact cameras: GeoJSON, GPX, KML, CSV or an OSRM reply. "
            "For many videos, repeat it or name a folder."
        ),
    ] = None,
    start: Annotated[
        str | None, Option("--from", metavar="LAT,LON", help="With --to: follow the photographed streets.")
    ] = None,
    end: Annotated[str | None, Option("--to", metavar="LAT,LON", help="Where that way ends.")] = None,
    db: options.Db = None,
    prompt: Annotated[str | None, Option(help="What happens in the street, such as 'tsunami'.")] = None,
    prompt_at: Annotated[
        list[str] | None, Option(metavar="METRES:TEXT", help="A new prompt from there on. Repeatable.")
    ] = None,
    start_image: Annotated[Path | None, Option(help="A picture to use as the first frame.")] = None,
    no_blur: options.NoBlur = False,
    detector: options.Detector = None,
    model: Annotated[str | None, Option(help="mini (default), warp (no network) or a checkpoint.")] = None,
    size: Annotated[str | None, Option(metavar="WxH", help="Even width and height.")] = None,
    fps: Annotated[float | None, Option(help="Frames a second.")] = None,
    camera: Annotated[
        str | None, Option(help="drive (default), walk, or free: as drawn, from above.")
    ] = None,
    speed: Annotated[float | None, Option(help="Metres a second along a line.")] = None,
    snap: Annotated[
        float | None, Option(help="Metres a line may move to meet the photos; 0: as drawn.")
    ] = None,
    height: Annotated[float | None, Option(help="Metres above the ground. Default: as the photos.")] = None,
    side: Annotated[float | None, Option(help="Metres to the right of a line; negative for left.")] = None,
    look: Annotated[float | None, Option(help="Degrees to the right of a line's direction.")] = None,
    hfov: Annotated[float | None, Option(help="Degrees across. Default: what the photos show.")] = None,
    pitch: Annotated[float | None, Option(help="Degrees up. Default: as level as the photos allow.")] = None,
    seed: options.Seed = None,
    guidance: Annotated[float | None, Option(help="How strongly the prompt is followed.")] = None,
    device: Annotated[str | None, Option(help="Where the network runs: auto, cpu or cuda.")] = None,
    out: Annotated[
        str | None,
        Option(help="FILE.mp4, or FOLDER/ for PNG frames or the videos of many routes. Default: a new name."),
    ] = None,
    panels: Annotated[
        bool | None, Option("--panels", help="Show the warp, the references and a map beside each frame.")
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an existing output.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Report frames, length and gaps only.")] = False,
    ray: options.Ray = None,
    processes: options.Processes = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """Make a video of a route through the photographed streets."""
    from stages import generate
    from stages.store.database import Database
    from stages.workers import Workers

    if route and not (start or end):
        way: Path | generate.Trip = route[0]
    elif start and end and not route:
        way = generate.Trip.parse(start, end)
    else:
        raise InputError("Give either --route FILE, or both --from LAT,LON and --to LAT,LON.")
    picture = {"prompt": prompt, "model": model, "size": size, "seed": seed, "guidance": guidance}
    motion = {"fps": fps, "speed": speed, "snap": snap, "look": look, "hfov": hfov, "pitch": pitch}
    mount = {"camera": camera, "height": height, "side": side}
    extras = {"prompts": _changes(prompt_at), "start_image": start_image, "device": device, "panels": panels}
    privacy = {"blur": False if no_blur else None, "detector": detector}
    settings = generate.GenerateSettings.load(config, **picture, **motion, **mount, **extras, **privacy)
    database, workers = Database(Database.locate(db)), Workers(ray, processes)
    if route and (len(route) > 1 or route[0].is_dir()):
        with display.working():
            many = generate.run_many(
                database, route, settings, out, overwrite=overwrite, dry_run=dry_run, workers=workers
            )
        return _finish_many(many, dry_run, as_json)
    with display.working():
        report = generate.run(
            database, way, settings, out, overwrite=overwrite, dry_run=dry_run, workers=workers
        )
    video = (
        f"{report.frames} frames ({report.frames / report.fps:.1f} s, {report.length_m:.0f} m, "
        f"{report.hfov:.0f} degrees wide) from {len(report.photos)} photos"
    )
    display.finish(report, f"Would render {video}." if dry_run else f"Wrote {report.out}: {video}.", as_json)


def _finish_many(report: "ManyReport", dry_run: bool, as_json: bool) -> None:
    videos = f"{counted(len(report.videos), 'video')} ({report.frames} frames, {report.length_m:.0f} m)"
    summary = f"Would render {videos}." if dry_run else f"{videos}, {len(report.videos) - report.kept} new."
    display.finish(report, summary, as_json)
    if report.failed:
        reasons = [f"  {failure.route}: {failure.reason}" for failure in report.failed]
        count = f"{len(reasons)} of the {len(reasons) + len(report.videos)} routes gave no video."
        raise InputError("\n".join([count, *reasons]))


def _changes(words: list[str] | None) -> dict[str, str] | None:
    if any(":" not in word for word in words or ()):
        raise BadParameter("write it as METRES:TEXT, such as 40:fog.", param_hint="--prompt-at")
    return dict(word.split(":", 1) for word in words) if words else None
