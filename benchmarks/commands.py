"""Time every command, cold and warm, on a short and a long synthetic street.

Usage: python benchmarks/commands.py [PHOTOS]

"Cold" is the first run after an installation, with an empty kernel cache. "Again" is a rerun that has nothing
to do. The directory PHOTOS adds a column for real photos.
"""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from measure import run_swm

from stages.store.database import Database

SHORT_LENGTH_M = 40
LONG_LENGTH_M = 240
SEED = 11
INCREMENTAL_STAGES = "synth", "ingest", "depth", "index", "interpolate", "pair"
TRAIN_CONFIG = """
steps = 20
batch = 4
validation = 0
decoder.steps = 20
model.layout = {width = 128, height = 64}
"""

# A table row's label and the arguments of swm. Each job must run before the next one is requested.
Job = tuple[str, tuple[object, ...]]


def iter_synthetic_jobs(directory: Path, length_m: float) -> Iterator[Job]:
    """Yield the jobs for a synthetic street of `length_m`. Their output goes into `directory`."""
    db_option = "--db", directory / "truth"
    city_options = "--length", length_m, "--seed", SEED, "--dates", 2, "--clips", 2
    yield "synth", ("synth", *db_option, *city_options, "--photos", directory / "photos")
    yield from iter_photo_jobs(directory, directory / "photos")
    run_swm("index", *db_option)
    yield "pair", ("pair", *db_option, "--targets", 3)
    config_path = directory / "train.toml"
    config_path.write_text(TRAIN_CONFIG)
    yield "train", ("train", *db_option, "--config", config_path, "--out", directory / "run")


def iter_photo_jobs(directory: Path, photo_directory: Path) -> Iterator[Job]:
    """Yield the jobs that start from `photo_directory`. Their output goes into `directory`."""
    db_option = "--db", directory / "db"
    yield "ingest", ("ingest", photo_directory, *db_option)
    yield "depth", ("depth", *db_option)
    yield "index", ("index", *db_option)
    start, end = find_route_ends(Database(directory / "db"))
    generate = "generate", *db_option, "--from", start, "--to", end
    yield "generate, warp", (*generate, "--model", "warp", "--out", directory / "warp.mp4")
    yield "generate, mini", (*generate, "--prompt", "tsunami", "--out", directory / "mini.mp4")
    yield "evaluate", ("evaluate", *db_option, "--holdout", 4)
    yield "interpolate", ("interpolate", *db_option)
    yield "inspect", ("inspect", *db_option, "--html", directory / "page.html")
    yield "check", ("check", *db_option)
    yield "exchange", ("exchange", "export", directory / "exported", *db_option)


def find_route_ends(db: Database) -> tuple[str, str]:
    """Return "LAT,LON" of the first and the last posed photo of the first sequence in `db`."""
    poses = {pose.id: pose for pose in db.poses.list_rows()}
    photos = [photo for photo in db.photos.list_rows() if photo.id in poses]
    first, *_, last = (poses[photo.id] for photo in photos if photo.sequence == photos[0].sequence)
    return f"{first.lat},{first.lon}", f"{last.lat},{last.lon}"


def time_jobs(jobs: Iterator[Job], cold_cache_directory: Path | None = None) -> dict[str, str]:
    """Return the table cell of each job. `cold_cache_directory` is a kernel cache, emptied before each."""
    cells = {}
    for label, arguments in jobs:
        if cold_cache_directory:
            shutil.rmtree(cold_cache_directory, ignore_errors=True)
            cells[label] = f"{run_swm(*arguments, NUMBA_CACHE_DIR=str(cold_cache_directory)).wall_s:.1f}"
        else:
            cells[label] = f"{run_swm(*arguments).wall_s:.1f}"
            if label in INCREMENTAL_STAGES:
                cells[label] += f", again {run_swm(*arguments).wall_s:.1f}"
        print(f"{label}: {cells[label]}", file=sys.stderr)
    return cells


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        cold_jobs = iter_synthetic_jobs(directory / "cold", SHORT_LENGTH_M)
        columns = {
            f"{SHORT_LENGTH_M} m, cold": time_jobs(cold_jobs, directory / "kernels"),
            f"{SHORT_LENGTH_M} m": time_jobs(iter_synthetic_jobs(directory / "short", SHORT_LENGTH_M)),
            f"{LONG_LENGTH_M} m": time_jobs(iter_synthetic_jobs(directory / "long", LONG_LENGTH_M)),
        }
        for index, photos in enumerate(sys.argv[1:]):
            columns[photos] = time_jobs(iter_photo_jobs(directory / f"real{index}", Path(photos)))
    print(f"| Seconds | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for label in next(iter(columns.values())):
        print(f"| `{label}` | {' | '.join(cells.get(label, '') for cells in columns.values())} |")


if __name__ == "__main__":
    main()
