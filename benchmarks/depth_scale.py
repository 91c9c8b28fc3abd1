"""Time the bookkeeping of `swm depth` in a city: planning a first run, a rerun, and adding 1,000 panoramas.

Usage: python -m benchmarks.depth_scale [PANORAMAS]

The catalog is generated and has no pixels, so SfM and stereo are counted, not run; benchmarks/depth_cost.py
measures their cost. The point and depth files are placeholders that are not synced to disk.
"""

import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from multiprocessing import get_context
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks.city import FRAME, iter_drives
from benchmarks.measure import run_swm
from benchmarks.support.mock_depth import (
    IN_PROCESS,
    PLACEHOLDER_DEPTH,
    PLACEHOLDER_POINTS,
    ingest_rows,
    make_panorama_rows,
    make_pose_result,
    patch_solvers,
)
from stages import depth
from stages.depth.pose_inputs import PoseInputs, batch_indices
from stages.depth.pose_updates import plan_pose_update
from stages.depth.sfm.partition import plan_windows
from stages.geometry.geodesy import to_earth_centered
from stages.stereo import depth_updates
from stages.stereo.method import DepthMethod
from stages.stereo.task_partition import StereoTask
from stages.store.database import Database
from stages.store.depths import save_depth
from stages.store.schema import Photo
from stages.utils.arrays import decode_ids, is_within_radius

ADDED_COUNT = 1000
AFFECTED_RADIUS_M = 250
SETTINGS = depth.DepthSettings(objects=False)  # The catalog has no images.

# It receives the database and the panorama count, and describes its result.
Step = Callable[[Database, int], str]


def iter_sequences(panorama_count: int, suffix: str = "", offset_m: float = 0.0) -> Iterator[list[Photo]]:
    """Yield the rows of each drive, with `suffix` in its name and shifted east and north by `offset_m`."""
    for drive in iter_drives(panorama_count):
        yield make_panorama_rows(drive.name + suffix, FRAME.to_local(*drive.locations.T)[:, :2] + offset_m)


def create_added_photos(panorama_count: int) -> list[Photo]:
    """Return ADDED_COUNT photos of a new date on some of the streets."""
    sequences = islice(iter_sequences(panorama_count, "-later", -1.2), 6, None, 2)
    return list(islice((photo for sequence in sequences for photo in sequence), ADDED_COUNT))


def create_linker(db: Database, item_type: str, placeholder: Path) -> Callable[[str], None]:
    """Return a function that stores the item with a given id as a symbolic link to `placeholder`."""
    for shard in range(256):
        (db.get_path(item_type) / f"{shard:02x}").mkdir(parents=True, exist_ok=True)
    directory = str(db.get_path(item_type))
    return lambda id: os.symlink(placeholder, f"{directory}/{id[:2]}/{id}.npz")  # noqa: PTH211  Path is slow


def plan_first_run(db: Database, panorama_count: int) -> str:
    updater = plan_pose_update(db, SETTINGS, IN_PROCESS)
    window_size = SETTINGS.solver.window
    schedule = plan_windows(updater.adjacency, updater.is_planned, window_size)
    window_count = len(schedule.windows)
    wave_count = len(schedule.schedule_waves(updater.is_stale))
    is_posed = np.ones_like(updater.is_stale)
    shared_count = sum(
        len(window.overlap) + len(schedule.select_anchors(index, is_posed, window_size // 2))
        for index, window in enumerate(schedule.windows)
    )
    return (
        f"{window_count:,} windows in {wave_count:,} waves, so {window_count / wave_count:.0f} at a time; "
        f"a photo is in {1 + shared_count / len(updater.photos.ids):.1f} windows"
    )


def store_placeholder_poses(db: Database) -> PoseInputs:
    """Store a pose and placeholder points for every photo, and return the photos."""
    points_path = db.root / "points.npz"
    points_path.write_bytes(PLACEHOLDER_POINTS)
    link_points = create_linker(db, "points", points_path)
    updater = plan_pose_update(db, SETTINGS, IN_PROCESS)
    updater.start_update()
    with patch("stages.depth.pose_updates.save_points", lambda _db, id, _points: link_points(id)):
        for indices in batch_indices(updater.is_stale):
            results = map(make_pose_result, updater.photos.load_photos(indices))
            updater.store_results(dict(zip(indices.tolist(), results, strict=True)))
    updater.finish_update()
    return updater.photos


def find_affected_ids(photos: PoseInputs, added_photos: list[Photo]) -> set[str]:
    added_positions = to_earth_centered(*np.transpose([(photo.lat, photo.lon) for photo in added_photos]))
    return set(decode_ids(photos.ids[is_within_radius(photos.positions, added_positions, AFFECTED_RADIUS_M)]))


def finish_first_run(db: Database, panorama_count: int) -> str:
    """Finish the stage quickly. The maps far from the added photos share one file, which counts as stale."""
    affected_ids = find_affected_ids(store_placeholder_poses(db), create_added_photos(panorama_count))
    save_depth(db, "placeholder", PLACEHOLDER_DEPTH, "stale")
    link_depth = create_linker(db, "depth", db.get_item_path("depth", "placeholder"))
    run_task = depth_updates._run_task

    def run_affected_task(db: Database, method: DepthMethod, task: StereoTask) -> None:
        if affected_ids.isdisjoint(task.ids):
            for photo_id in task.ids:
                link_depth(photo_id)
        else:
            run_task(db, method, task)

    with patch_solvers(), patch.object(depth_updates, "_run_task", run_affected_task), patch("os.fsync"):
        return f"{depth.run(db, SETTINGS, IN_PROCESS).posed:,} panoramas"


def add_drive(db: Database, panorama_count: int) -> str:
    photos = create_added_photos(panorama_count)
    ingest_rows(db, photos)
    with patch_solvers() as calls, patch("os.fsync"):
        depth.run(db, SETTINGS, IN_PROCESS)
    return (
        f"for {len(photos):,}, {len(calls.posed_ids):,} poses and {len(calls.densified_ids):,} maps counted; "
        f"{len(calls.opened_ids):,} maps opened"
    )


def format_cost(wall_s: float, cpu_s: float, peak_kib: float) -> str:
    return f"{wall_s:.1f} s ({cpu_s:.1f} CPU-seconds), {peak_kib / 1e6:.2f} GB"


def measure_step(step: Step, db: Database, panorama_count: int) -> str:
    start = time.perf_counter()
    cpu_start = time.process_time()
    description = step(db, panorama_count)
    peak_kib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    cost = format_cost(time.perf_counter() - start, time.process_time() - cpu_start, peak_kib)
    return f"{cost}; {description}"


def measure_rerun(db: Database) -> str:
    result = run_swm("depth", "--db", db.root, "--no-objects")
    cost = format_cost(result.wall_s, result.cpu_s, result.peak_bytes / 1024)
    return f"{cost}; {result.report['redone']} poses and {result.report['depth']['made']} maps recomputed"


def main(panorama_count: int) -> None:
    with (
        tempfile.TemporaryDirectory() as root,
        ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as executor,
    ):
        db = Database.create(root)
        db.photos.write_rows(photo for sequence in iter_sequences(panorama_count) for photo in sequence)
        db.stages.save_record("ingest", {})

        def measure_in_new_process(step: Step) -> str:
            return executor.submit(measure_step, step, db, panorama_count).result()

        print(f"Planning: {measure_in_new_process(plan_first_run)}", flush=True)
        print(f"Setting up: {measure_in_new_process(finish_first_run)}", flush=True)
        print(f"Rerun, as a command: {measure_rerun(db)}", flush=True)
        print(f"Adding: {measure_in_new_process(add_drive)}", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 12_000)
