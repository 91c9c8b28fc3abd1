"""The indexed photos around a location, and the predicates on them that numpy and compiled code share."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba.extending import register_jitable

from stages.geometry.cameras import PANORAMA_HFOV, Camera
from stages.geometry.geodesy import LocalFrame
from stages.store.spatial_index import SpatialIndex

MAX_PHOTO_DISTANCE_M = 25.0
"""A position that is farther than this from every photo lies in a coverage gap."""

STREET_WIDTH_M = 10.0
"""A pass that stays this much farther away than the nearest pass is on another street."""

_MAX_SKIPPED_PHOTOS = 3  # consecutive excluded photos that do not split a pass
_HEIGHT_TOLERANCE_M = 3.0
_MAX_GRADE = 0.12


@dataclass(frozen=True, eq=False)
class NearbyPhotos:
    """Rows of the spatial index, with their positions in a local frame."""

    entries: np.ndarray  # (N,) rows of the index
    positions: np.ndarray  # (N, 3) meters

    @classmethod
    def from_index(cls, index: SpatialIndex, rows: np.ndarray, frame: LocalFrame) -> "NearbyPhotos":
        """Read `rows` (N,) of `index` in sequence order, and convert positions and headings to `frame`."""
        entries = index.entries.take(rows[np.argsort(index.entries["step"][rows])])
        entries["heading"] -= frame.compute_convergence(entries["lat"], entries["lon"])
        return cls(entries, frame.to_local(entries["lat"], entries["lon"], entries["alt"]))

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, selection: np.ndarray) -> "NearbyPhotos":
        # `take` copies whole rows. Indexing would copy them field by field, which is ten times slower.
        rows = np.arange(len(self))[selection]
        return NearbyPhotos(self.entries.take(rows), self.positions[rows])

    @property
    def ids(self) -> list[str]:
        return [photo_id.decode() for photo_id in self.entries["id"].tolist()]

    def is_facing(self, camera: Camera) -> np.ndarray:
        """Return which photos (N,) overlap the horizontal field of view of `camera`."""
        return has_view_overlap(self.entries, math.degrees(math.atan2(*camera.forward[:2])), camera.hfov)

    def is_connected_to_next(self) -> np.ndarray:
        """Return (N - 1,) whether the capture moved from each photo to the next. Such runs are passes."""
        squared_distances = (np.diff(self.positions, axis=0) ** 2).sum(axis=1)
        return is_consecutive(self.entries[:-1], self.entries[1:], squared_distances)


@register_jitable
def is_consecutive(previous: np.ndarray, following: np.ndarray, squared_distance: Any) -> np.ndarray:
    """Return whether the index entries `previous` and `following` are adjacent photos of one pass.

    `squared_distance` is that between them, in square meters.
    """
    is_close = squared_distance <= (2 * MAX_PHOTO_DISTANCE_M) ** 2
    is_adjacent = following["step"] - previous["step"] <= 1 + _MAX_SKIPPED_PHOTOS
    return is_close & is_adjacent & (following["sequence"] == previous["sequence"])


@register_jitable
def has_view_overlap(
    entries: np.ndarray, heading: np.ndarray | float, hfov: np.ndarray | float
) -> np.ndarray:
    """Return which index `entries` overlap a camera with `heading` and `hfov` in degrees.

    The overlap must be at least a quarter of the narrower of the two fields of view.
    """
    heading_difference = np.abs((entries["heading"] - heading + 180) % 360 - 180)
    overlap = (entries["hfov"] + hfov) / 2 - heading_difference
    return (entries["hfov"] == PANORAMA_HFOV) | (overlap >= np.minimum(entries["hfov"], hfov) / 4)


def is_same_level(offsets: np.ndarray) -> np.ndarray:
    """Return which `offsets` (..., 3) a street could follow. The others lead to an overpass or a tunnel."""
    return is_plausible_slope(np.hypot(offsets[..., 0], offsets[..., 1]), offsets[..., 2])


@register_jitable
def is_plausible_slope(run_m: Any, rise_m: Any) -> np.ndarray:
    """Return whether a street can change its height by `rise_m` over the horizontal distance `run_m`."""
    return np.abs(rise_m) <= _HEIGHT_TOLERANCE_M + _MAX_GRADE * run_m
