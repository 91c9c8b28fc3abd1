"""The sparse points that each posed photo sees: anchors for dense depth."""

import io
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from stages.geometry.rays import parallax, triangulate
from stages.store.damage import decoding, intact
from stages.store.database import Database
from stages.store.files import atomic

MIN_PARALLAX_DEG = 1.0
"""Rays that meet at a smaller angle say too little about a point's distance."""


@dataclass(frozen=True, eq=False)
class Sightings:
    """The rays, from any photo, to the points that one photo sees; in that photo's camera axes and metres."""

    ids: np.ndarray  # (P,) str: the photos that the rays come from
    origins: np.ndarray  # (P, 3) where those photos were taken
    photo: np.ndarray  # (M,) each ray's index into `ids`
    point: np.ndarray  # (M,) the number of each ray's point
    rays: np.ndarray  # (M, 3) unit directions


def pack_points(sightings: Sightings) -> bytes:
    """The bytes of a points file."""
    file = io.BytesIO()
    np.savez_compressed(file, **vars(sightings))
    return file.getvalue()


def write_points(db: Database, id: str, packed: bytes) -> None:
    with atomic(db.item("points", id)) as partial:
        partial.write_bytes(packed)


def remove_points(db: Database, id: str) -> None:
    db.item("points", id).unlink(missing_ok=True)


def load_points(db: Database, id: str, exclude: Collection[str] = ()) -> np.ndarray:
    """The points (N, 3) float32 that a photo sees, in its camera axes and metres.

    They are triangulated without the photos in `exclude`, so a point that needs one of those is left out.
    A photo whose pose was not solved has none.
    """
    if not db.item("points", id).exists() and not (expects_points(db) and db.poses[id].method == "solved"):
        return np.zeros((0, 3), np.float32)
    with intact(db, "points", id):
        seen = read_points(db.item("points", id))
    keep = np.array([other not in exclude for other in seen.ids.tolist()], bool)[seen.photo]
    numbers, point = np.unique(seen.point[keep], return_inverse=True)
    rays = seen.rays[keep].astype(float)
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    xyz = triangulate(point, seen.origins[seen.photo[keep]], rays, len(numbers))
    return xyz[parallax(point, rays, len(numbers)) >= MIN_PARALLAX_DEG].astype(np.float32)


def read_points(file: Path) -> Sightings:
    """A damaged or missing file is a ValueError."""
    with decoding(ValueError), np.load(file) as stored:
        return Sightings(**stored)


def expects_points(db: Database) -> bool:
    """Return whether every photo with a solved pose must have a points file."""
    settings = (db.record("depth") or {}).get("settings") or {}
    return settings.get("poses") in ("auto", "refine")
