"""`swm train`"""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Option

from swm_cli import display, options


def run_train(
    out: Annotated[
        Path, Option(metavar="DIRECTORY", help="The run directory. Rerunning the command resumes the run.")
    ],
    roots: Annotated[
        list[Path] | None,
        Option(
            "--db",
            metavar="DIRECTORY",
            help="A database with pairs. Repeatable. Default: SWM_DB, the current directory, "
            "or the only database inside it.",
        ),
    ] = None,
    config: options.ConfigFile = None,
    init: Annotated[
        str | None, Option(metavar="MODEL", help="A model to fine-tune, or to distill by self-forcing.")
    ] = None,
    steps: Annotated[
        int | None, Option(metavar="N", help="Number of optimizer steps. Default: 10000.")
    ] = None,
    device: options.Device = None,
    seed: options.Seed = None,
    as_json: options.AsJson = False,
) -> None:
    """Train a world model or an interpolator, or distill a model into a streaming one."""
    from stages.store.database import Database, locate_database

    # The databases are opened first, so that a mistyped one is reported before torch is imported.
    databases = [Database(root) for root in roots or [locate_database()]]

    from stages import train

    settings = train.TrainSettings.load(config, init=init, steps=steps, device=device, seed=seed)
    with display.show_progress():
        report = train.run(databases, out, settings)
    command_name = "interpolate" if settings.model.task == "interpolator" else "generate"
    summary = (
        f"Trained {report.steps} steps on {sum(report.pairs.values())} pairs. "
        f"To use the model, pass --model {shlex.quote(str(out))} to swm {command_name}."
    )
    display.show_result(report, summary, as_json)
