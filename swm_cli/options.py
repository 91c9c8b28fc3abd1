"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Db = Annotated[
    Path | None,
    typer.Option(help="The database folder. Default: SWM_DB, this folder, or the one database inside it."),
]
Config = Annotated[Path | None, typer.Option(help="A TOML file of settings; options override it.")]
Json = Annotated[bool, typer.Option("--json", help="Print the report as one JSON object on stdout.")]
NoBlur = Annotated[
    bool, typer.Option("--no-blur", help="Do not blur faces and license plates: the input is anonymized.")
]
Detector = Annotated[
    str | None, typer.Option(metavar="MODEL", help="The detector for blurring: a hub id or a directory.")
]
Seed = Annotated[int | None, typer.Option(help="The same seed gives the same result.")]
Ray = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run on the Ray cluster at HOST:PORT, or 'auto'.")
]
Processes = Annotated[
    int | None, typer.Option(help="How many local processes work. Default: one a core, as memory allows.")
]
