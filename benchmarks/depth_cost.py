"""Measure the CPU time and bytes per photo of poses and dense depth, on a copy of an ingested database.

Usage: python benchmarks/depth_cost.py DB

These are the costs on one street. benchmarks/depth_scale.py counts the work that a grid of streets adds.
"""

import os
import shutil
import sys
import tempfile

from measure import time_call

from stages.depth import DepthSettings
from stages.depth.estimation import update_poses
from stages.stereo import densify
from stages.store.database import Database
from stages.workers import Workers

DERIVED_DIRECTORIES = "depth", "points", "checklists", "clips", "videos", "holdout"


def get_cpu_time() -> float:
    """Return the user and system seconds of this process and its finished children."""
    return sum(os.times()[:4])


def measure_costs(root: str) -> list[str]:
    """Recompute the poses and depth of a copy of the database at `root`, and describe the cost of each."""
    settings = DepthSettings()
    workers = Workers(processes=1)
    lines = []
    with tempfile.TemporaryDirectory() as directory:
        db = Database(
            shutil.copytree(root, f"{directory}/db", ignore=shutil.ignore_patterns(*DERIVED_DIRECTORIES))
        )
        photo_ids = [photo.id for photo in db.photos.list_rows()]
        db.pose_attempts.create_table()
        db.pose_attempts.delete_rows(photo_ids)
        db.stages.invalidate_record("depth")
        for label, item_type, compute in (
            ("Poses", "points", lambda: update_poses(db, settings, workers)),
            ("Dense depth", "depth", lambda: densify(db, settings.stereo, workers)),
        ):
            cpu_s = time_call(compute, get_cpu_time) / len(photo_ids)
            byte_count = sum(path.stat().st_size for path in db.get_path(item_type).glob("*/*"))
            kilobytes = byte_count / len(photo_ids) / 1e3
            lines.append(f"{label}: {cpu_s:.2f} CPU-seconds and {kilobytes:.0f} kB per photo")
    return lines


if __name__ == "__main__":
    measure_costs(sys.argv[1])  # This loads the libraries and compiles the kernels.
    print(*measure_costs(sys.argv[1]), sep="\n")
