"""`swm demo`"""

import shlex
from datetime import datetime
from pathlib import Path
from typing import Annotated

from typer import Option

from swm_cli import display, options

CITY_SETTINGS = {"length_m": 48, "dates": 1, "spacing_m": 7, "clips": 0, "gps_noise_m": 0.5}


def run_demo(
    out: Annotated[
        Path,
        Option(metavar="DIRECTORY", help="Output directory for the city and the video. Default: swm-demo."),
    ] = Path("swm-demo"),
    prompt: Annotated[
        str, Option(metavar="TEXT", help="What happens in the street. Default: tsunami.")
    ] = "tsunami",
    seed: Annotated[int, Option(metavar="N", help="Random seed of the city. Default: 0.")] = 0,
    as_json: options.AsJson = False,
) -> None:
    """Photograph a small synthetic city, run the pipeline on the photos, and generate a video."""
    from stages import depth, generate, index, ingest, synth
    from stages.store.database import Database

    city_directory = out / f"city{seed}"
    photo_directory = city_directory / "photos"
    route_path = photo_directory / "route.geojson"
    synth_settings = synth.SynthSettings.load(seed=seed, **CITY_SETTINGS)
    generate_settings = generate.GenerateSettings.load(prompt=prompt)
    with display.show_progress():
        display.console.print(f"1/4 Rendering photos of a synthetic street into {photo_directory}")
        synth.run(Database.create(city_directory / "truth"), synth_settings, photo_directory)
        display.console.print("2/4 Ingesting the photos, which have only noisy GPS and compass tags")
        database = Database.create(city_directory / "db")
        ingest.run(database, [photo_directory], ingest.IngestSettings())
        display.console.print("3/4 Estimating poses and depth")
        depth.run(database, depth.DepthSettings())
        index.run(database)
        display.console.print(f"4/4 Generating '{prompt}'")
        report = generate.run(
            database, route_path, generate_settings, out / f"{datetime.now():%Y%m%d-%H%M%S}.mp4"
        )
    next_command = (
        f"{database.format_command('generate')} --route {shlex.quote(str(route_path))} --prompt snow"
    )
    display.show_result(report, f"Wrote {report.out}. Next: {next_command}", as_json)
