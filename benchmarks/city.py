"""Generate a catalog of panoramas on a street grid, to measure the code that reads no pixels.

Usage: python benchmarks/city.py DB [PANORAMAS]

The database has photo rows, poses and empty depth files, but no images.
"""

import hashlib
import math
import sys
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stages.geometry.cameras import PANORAMA_HFOV
from stages.geometry.geodesy import LocalFrame
from stages.store.database import Database
from stages.store.schema import Photo, Pose

FRAME = LocalFrame(37.55, 126.98)
BLOCK_M = 100
SPACING_M = 10
DATE_COUNT = 3
_FIRST_UNIX_TIME = 1_600_000_000


class Drive(NamedTuple):
    """One sequence along a whole street."""

    name: str
    start_time: float
    heading: float
    locations: np.ndarray  # (N, 3) latitude, longitude and altitude


def iter_drives(min_panorama_count: int) -> Iterator[Drive]:
    """Yield the drives of the smallest square grid that has `min_panorama_count` panoramas."""
    street_count = math.ceil(math.sqrt(min_panorama_count * SPACING_M / (2 * DATE_COUNT * BLOCK_M)))
    distances_m = np.arange(0.0, street_count * BLOCK_M, SPACING_M)
    for date in range(DATE_COUNT):
        along_m = distances_m + 3 * date
        for street in range(street_count):
            lateral_m = np.full(len(along_m), street * BLOCK_M + 1.5 * date)
            for direction, east_north in enumerate([(lateral_m, along_m), (along_m, lateral_m)]):
                locations = FRAME.to_geodetic(np.column_stack([*east_north, np.zeros_like(along_m)]))
                locations[:, 2] = 30
                yield Drive(
                    name=f"{date}-{street}-{direction}",
                    start_time=_FIRST_UNIX_TIME + date * 1e7 + (2 * street + direction) * len(along_m),
                    heading=90.0 * direction,
                    locations=locations,
                )


def build_catalog(db: Database, min_panorama_count: int) -> None:
    """Add at least `min_panorama_count` panoramas to `db`, and record ingest and depth as finished."""
    photos = []
    poses = []
    for drive in iter_drives(min_panorama_count):
        orientation = {"heading": drive.heading, "pitch": 0.0, "roll": 0.0, "hfov": PANORAMA_HFOV}
        for rank, (lat, lon, alt) in enumerate(drive.locations.tolist()):
            photo_id = hashlib.sha256(f"{drive.name}/{rank}".encode()).hexdigest()[:20]
            pose_fields = {"lat": lat, "lon": lon, "alt": alt, **orientation}
            photos.append(
                Photo(
                    id=photo_id,
                    name=f"{drive.name}/{rank:05d}.jpg",
                    sequence=drive.name,
                    rank=rank,
                    projection="equirectangular",
                    width=4096,
                    height=2048,
                    time=drive.start_time + rank,
                    **pose_fields,
                )
            )
            poses.append(Pose(photo_id, "given", **pose_fields))
            depth_path = db.get_item_path("depth", photo_id)
            depth_path.parent.mkdir(parents=True, exist_ok=True)
            depth_path.touch()
    db.photos.write_rows(photos)
    db.poses.write_rows(poses)
    db.stages.save_record("ingest", {})
    db.stages.save_record("depth", {})


if __name__ == "__main__":
    build_catalog(Database.create(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 120_000)
