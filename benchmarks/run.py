"""Run the benchmarks that need no GPU, in sequence."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import run_swm

BENCHMARK_DIRECTORY = Path(__file__).resolve().parent
MODELS = "warp", "mini"
SCRIPTS_WITHOUT_ARGUMENTS = (
    "splat_baseline",
    "warp",
    "panorama",
    "scenarios",
    "synth",
    "depth",
    "evaluate",
    "pose_accuracy",
    "interpolation",
    "page",
)


def list_jobs(
    photos: Path, db: Path, route: Path, panorama_count: int, drive: Path | None
) -> list[tuple[object, ...]]:
    """Return the script name of each run, followed by its arguments."""
    return [
        *((name,) for name in SCRIPTS_WITHOUT_ARGUMENTS),
        *(("drive_quality", drive, "--model", model) for model in MODELS),
        *(("generate", model, db, route) for model in MODELS),
        *(("mini", check) for check in ("wordings", "drift", "leak")),
        ("steadiness", db, route),
        ("ingest", photos),
        ("privacy", photos),
        ("depth_cost", db),
        ("commands", photos),
        ("retrieval", panorama_count),
        ("depth_scale", panorama_count),
        ("ingest_scale", panorama_count),
        ("rerun_interpolate", panorama_count),
        *(("distance", model) for model in MODELS),
    ]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the scripts to run (default: all)")
    parser.add_argument(
        "--street",
        nargs=2,
        type=Path,
        metavar=("PHOTOS", "ROUTE"),
        help="a photo directory and a route file (default: a synthetic street)",
    )
    parser.add_argument("--drive", type=Path, metavar="DIRECTORY", help="the drive that drive_quality scores")
    parser.add_argument("--panoramas", type=int, default=12_000, help="the size of the generated catalog")
    options = parser.parse_args()
    known_names = {name for name, *_ in list_jobs(Path(), Path(), Path(), 0, None)}
    if unknown_names := set(options.names) - known_names:
        parser.error(
            f"Unknown benchmark {', '.join(sorted(unknown_names))}. "
            f"Choose from {', '.join(sorted(known_names))}."
        )
    if "drive_quality" in options.names and not options.drive:
        parser.error("drive_quality requires --drive DIRECTORY.")
    return options


def main() -> None:
    options = parse_arguments()
    os.environ["PYTHONPATH"] = str(BENCHMARK_DIRECTORY.parent)
    failed_names = []
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        photos, route = options.street or (directory / "photos", directory / "photos" / "route.geojson")
        db = directory / "db"
        for name, *arguments in list_jobs(photos, db, route, options.panoramas, options.drive):
            if options.names and name not in options.names:
                continue
            labels = [argument for argument in arguments if isinstance(argument, str | int)]
            print(f"\n## {name}", *labels, flush=True)
            if name == "drive_quality" and not options.drive:
                print("Skipped, because it requires --drive DIRECTORY.")
                continue
            if {photos, db} & set(arguments) and not options.street and not photos.exists():
                run_swm("synth", "--db", directory / "truth", "--dates", 1, "--clips", 0, "--photos", photos)
            if db in arguments and not db.exists():
                for stage_arguments in ("ingest", photos), ("depth",), ("index",):
                    run_swm(*stage_arguments, "--db", db)
            if subprocess.call([sys.executable, BENCHMARK_DIRECTORY / f"{name}.py", *map(str, arguments)]):
                failed_names.append(name)
    if failed_names:
        sys.exit(f"Failed: {', '.join(failed_names)}")


if __name__ == "__main__":
    main()
