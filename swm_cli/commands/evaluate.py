"""`swm evaluate`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from swm_cli import display, options

if TYPE_CHECKING:
    from stages.evaluate import EvaluateReport


def command(
    db: options.Db = None,
    model: Annotated[
        list[str] | None, Option(help="warp (default), nearest, mini or a checkpoint. Can be repeated.")
    ] = None,
    holdout: Annotated[int | None, Option(metavar="N", help="Score every Nth photo as a still.")] = None,
    size: Annotated[str | None, Option(metavar="WxH", help="Default: the shape of the truth.")] = None,
    sequences: Annotated[int | None, Option(help="Test sequences, at most.")] = None,
    frames: Annotated[int | None, Option(help="Frames of a test sequence, at most.")] = None,
    length: Annotated[float | None, Option(help="Metres of a test sequence through photos.")] = None,
    fps: Annotated[float | None, Option(help="Frames a second of a test sequence through photos.")] = None,
    source: Annotated[str | None, Option(help="clips or photos. Default: clips if there are any.")] = None,
    metrics: Annotated[
        str | None,
        Option(help="all, or some of psnr,ssim,mpsnr,mlpips,pose,flicker,imaging,fid,fvd,fd_dinov2."),
    ] = None,
    ablations: Annotated[
        str | None,
        Option(
            help="More rows for each network: all, or some of "
            "no-geometric, no-semantic, no-sink, first-frame-sink, first-position-sink, k=N."
        ),
    ] = None,
    videos: Annotated[
        list[Path] | None, Option(help="A folder of videos made by another system. Can be repeated.")
    ] = None,
    save: Annotated[Path | None, Option(help="A new folder for each frame beside its truth.")] = None,
    export: Annotated[
        Path | None, Option(help="Score nothing: write the tests to a new folder, for another system.")
    ] = None,
    seed: options.Seed = None,
    device: Annotated[str | None, Option(help="Where the networks run: auto, cpu or cuda.")] = None,
    ray: options.Ray = None,
    processes: options.Processes = None,
    config: options.Config = None,
    markdown: Annotated[bool, Option("--markdown", help="Print the table as Markdown on stdout.")] = False,
    as_json: options.Json = False,
) -> None:
    """Score models on photos and clips that they are not given."""
    from stages import evaluate
    from stages.errors import InputError
    from stages.store.database import Database
    from stages.workers import Workers

    if markdown and as_json:
        raise InputError("--markdown and --json both print on stdout. Choose one.")
    tests = {"holdout": holdout, "source": source, "sequences": sequences}
    path = {"frames": frames, "length_m": length, "fps": fps}
    rows = {"models": model or None, "videos": videos or None, "ablations": ablations, "seed": seed}
    settings = evaluate.EvaluateSettings.load(
        config, size=size, metrics=metrics, device=device, **tests, **path, **rows
    )
    database, workers = Database(Database.locate(db)), Workers(ray, processes)
    if export:
        with display.working():
            written = evaluate.export(database, settings, export, workers)
        summary = [*written.notes, f"Wrote {len(written.sequences)} tests to {export}."]
        return display.finish(written, "\n".join(summary), as_json)
    with display.working():
        report = evaluate.run(database, settings, save, workers)
    if markdown:
        print(display.escape_controls(evaluate.markdown(report)))
    else:
        _show(report)
    display.finish(report, f"{report.model}: PSNR {report.psnr:.2f} dB, SSIM {report.ssim:.3f}.", as_json)


def _show(report: "EvaluateReport") -> None:
    from rich.table import Column, Table
    from rich.text import Text

    from stages.evaluate import cells, footnotes

    # A few columns at a time, so that a narrow terminal cuts no figure.
    head, *body = lines = [list(map(display.escape_controls, line)) for line in cells(report)]
    first, *others = (max(map(len, column)) + 2 for column in zip(*lines, strict=True))
    across = max(1, (display.console.width - first) // max(others))
    for start in range(1, len(head), across):
        table, shown = Table(Column(overflow="fold"), box=None), slice(start, start + across)
        for heading in head[shown]:
            table.add_column(Text(heading), justify="right", overflow="fold")
        for line in body:
            table.add_row(*map(Text, [line[0], *line[shown]]))
        display.console.print(table, "")
    for note in footnotes(report):
        display.console.print(note)
