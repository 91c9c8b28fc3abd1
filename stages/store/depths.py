"""Stored depth maps."""

from pathlib import Path

import numpy as np

from stages.geometry.views import DepthMap
from stages.store.damage import decoding, intact
from stages.store.database import Database
from stages.store.files import atomic

EXACT = "exact"
"""The fingerprint of depth that is known by construction and never estimated again."""

IMPORTED = "imported"
"""The fingerprint of depth from `swm exchange import`, which is never estimated again either."""

# Distances are 16-bit steps of 0.035% from 5 cm on; the last code is sky.
_NEAREST_M, _STEP, _SKY = 0.05, 3.5e-4, 65535
_DISTANCES = np.append(_NEAREST_M * np.exp(np.arange(_SKY) * _STEP), np.inf).astype(np.float32)


def pack_distance(distance: np.ndarray) -> np.ndarray:
    return (
        np.rint(np.log(np.maximum(distance, _NEAREST_M) / _NEAREST_M) / _STEP).clip(0, _SKY).astype(np.uint16)
    )


def unpack_distance(codes: np.ndarray) -> np.ndarray:
    return _DISTANCES[codes]


def save_depth(db: Database, id: str, depth: DepthMap, fingerprint: str) -> None:
    with atomic(db.item("depth", id)) as partial:
        np.savez_compressed(
            partial,
            distance=pack_distance(depth.distance),
            confidence=np.rint(depth.confidence * 255).astype(np.uint8),
            usable=depth.usable,
            ground=depth.ground,
            fingerprint=fingerprint,
        )


def load_depth(db: Database, id: str) -> DepthMap:
    with intact(db, "depth", id):
        return read_depth(db.item("depth", id))


def read_depth(file: Path) -> DepthMap:
    """A damaged or missing file is a ValueError."""
    with decoding(ValueError), np.load(file) as stored:
        confidence = stored["confidence"] * np.float32(1 / 255)
        return DepthMap(unpack_distance(stored["distance"]), confidence, stored["usable"], stored["ground"])


def depth_fingerprint(db: Database, id: str) -> str | None:
    """What the stored depth map was made from; None if there is none that can be read."""
    try:
        with decoding(ValueError), np.load(db.item("depth", id)) as stored:
            return str(stored["fingerprint"])
    except ValueError:
        return None
