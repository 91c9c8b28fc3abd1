"""Time the bookkeeping of `swm interpolate` in a generated city. Each clip is a one-pixel placeholder.

Usage: python benchmarks/rerun_interpolate.py [PANORAMAS]
"""

import sys
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
from city import build_catalog
from measure import run_swm

from stages import index, interpolate
from stages.store.clips import INTERPOLATED, Clip, ClipInfo, save_clip
from stages.store.database import Database
from stages.workers import Workers

ADDED_COUNT = 1000


def link_placeholder_clips(
    placeholder_by_shard: dict[str, Path], db: Database, specs: dict[str, object], *_: object
) -> list[str]:
    """Replace `synthesize_clips`. The clips of each shard directory are hard links to its first clip."""
    for clip_id in specs:
        path = db.get_item_path("clips", clip_id)
        if placeholder := placeholder_by_shard.get(clip_id[:2]):
            path.hardlink_to(placeholder)
        else:
            info = ClipInfo(clip_id, INTERPOLATED, 0, 16, 90, "", [])
            pixel = np.ones((1, 1, 1))
            save_clip(db, Clip(info, pixel[..., None], pixel, pixel > 1, np.ones((1, 4))))
            placeholder_by_shard[clip_id[:2]] = path
    return list(specs)


def add_drive(db: Database) -> int:
    """Add a later drive along the first streets, and return its photo count. Its ids are reversed copies."""
    photos = db.photos.find_rows("sequence", ["0-0-0", "0-1-0", "0-2-0"])[:ADDED_COUNT]
    poses = db.poses.get_rows(photo.id for photo in photos).values()
    db.photos.write_rows(
        replace(photo, id=photo.id[::-1], rank=rank, sequence="later", time=2e9)
        for rank, photo in enumerate(photos)
    )
    db.poses.write_rows(replace(pose, id=pose.id[::-1]) for pose in poses)
    for photo in photos:
        depth_path = db.get_item_path("depth", photo.id[::-1])
        depth_path.parent.mkdir(exist_ok=True)
        depth_path.touch()
    db.stages.save_record("ingest", {})
    db.stages.save_record("depth", {})
    index.run(db)
    return len(photos)


def time_interpolation(label: str, db: Database) -> None:
    start = time.perf_counter()
    report = interpolate.run(db, interpolate.InterpolateSettings(), Workers(processes=1))
    print(f"{label}: {time.perf_counter() - start:.1f} s, {report.made:,} of {len(report.clips):,} clips new")


def main(panorama_count: int) -> None:
    with (
        tempfile.TemporaryDirectory() as root,
        patch("stages.interpolate.clip_updates.synthesize_clips", partial(link_placeholder_clips, {})),
    ):
        db = Database.create(root)
        build_catalog(db, panorama_count)
        index.run(db)
        time_interpolation(f"First run on {len(db.photos):,} panoramas", db)
        print(f"The command when it is current: {run_swm('interpolate', '--db', root).wall_s:.2f} s")
        added_count = add_drive(db)
        time_interpolation(f"With {added_count} more", db)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 60_000)
