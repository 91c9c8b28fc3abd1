"""The cameras of a video, and a default field of view that the photos cover."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import overload

import numpy as np

from stages.geometry import polylines
from stages.geometry.cameras import PANORAMA_HFOV, Camera, compute_rotation

MAX_DEFAULT_FOV = 80.0
"""The field of view in degrees along the longer side of a frame, if the photos set no limit."""

_MIN_DEFAULT_HFOV = 20.0
_USABLE_FOV_FRACTION = 0.96  # Depth is least accurate at the border of a photo.
_OUTLIER_PERCENT = 25  # of the photos, which may be rotated too far to fill the frame


@dataclass(frozen=True, eq=False)
class CameraPath(Sequence[Camera]):
    """One camera per frame. Cameras are created on demand, so that a long route takes little memory."""

    positions: np.ndarray  # (N, 3) meters in a local frame
    angles: np.ndarray  # (N, 3) degrees: the heading from that frame's y axis, pitch and roll
    hfov: np.ndarray  # (N,) degrees
    size: tuple[int, int]  # width and height in pixels

    @cached_property
    def arc_lengths_m(self) -> np.ndarray:
        """The distance (N,) that the camera has traveled at each frame."""
        return polylines.compute_arc_lengths(self.positions)

    def __len__(self) -> int:
        return len(self.positions)

    @overload
    def __getitem__(self, index: int) -> Camera: ...

    @overload
    def __getitem__(self, index: slice) -> list[Camera]: ...

    def __getitem__(self, index: int | slice) -> Camera | list[Camera]:
        if isinstance(index, slice):
            return [self[frame_index] for frame_index in range(len(self))[index]]
        rotation = compute_rotation(*self.angles[index])
        return Camera(rotation, self.positions[index].copy(), *self.size, float(self.hfov[index]))


def fit_hfov_and_pitch(
    entries: np.ndarray, heading: np.ndarray, slope: np.ndarray, size: tuple[int, int], hfov: float | None
) -> tuple[float, float]:
    """Return the widest hfov and the smallest pitch relative to `slope` that most photos fill, in degrees.

    Each camera has a `heading` (N,), a road `slope` (N,) and the index entry of its photo in `entries` (N,).
    The frames have `size` (W, H). A given `hfov` is returned unchanged.
    """
    aspect = size[0] / size[1]
    max_hfov = _scale_fov(MAX_DEFAULT_FOV, min(1, aspect))
    is_pinhole = entries["hfov"] != PANORAMA_HFOV
    if is_pinhole.sum() <= len(entries) / 2:
        return hfov or max_hfov, 0.0
    entries = entries[is_pinhole]
    half_hfov = entries["hfov"] / 2
    half_vfov = np.degrees(np.arctan(np.tan(np.radians(half_hfov)) / entries["aspect"]))
    yaw_offset = np.abs((entries["heading"] - heading[is_pinhole] + 180) % 360 - 180)
    relative_pitch = entries["pitch"] - slope[is_pinhole]
    lateral_limit = float(np.percentile(half_hfov - yaw_offset, _OUTLIER_PERCENT))
    top = float(np.percentile(relative_pitch + half_vfov, _OUTLIER_PERCENT))
    bottom = float(np.percentile(relative_pitch - half_vfov, 100 - _OUTLIER_PERCENT))
    covered_hfov = _USABLE_FOV_FRACTION * min(2 * lateral_limit, _scale_fov(max(top - bottom, 0), aspect))
    hfov = hfov or round(min(max(covered_hfov, _MIN_DEFAULT_HFOV), max_hfov), 1)
    frame_half_vfov = min(_scale_fov(hfov, 1 / aspect), top - bottom) / 2
    return hfov, round(min(max(0.0, bottom + frame_half_vfov), top - frame_half_vfov), 1)


def _scale_fov(fov: float, factor: float) -> float:
    """Return the field of view of an image side that is `factor` times as long as that with `fov`."""
    return 2 * math.degrees(math.atan(factor * math.tan(math.radians(fov) / 2)))
