"""Reprojection of a panorama or a pinhole image to a pinhole camera at the same position."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import cv2
import numpy as np

from stages.geometry.cameras import Camera
from stages.geometry.warp.projection import (
    NormalizedFocal,
    compute_reprojection_matrix,
    get_normalized_focal,
    project_span,
)
from stages.utils.jit import f32, jit_kernel

_Intrinsics = tuple[int, int, float]  # width, height, hfov

_OUTSIDE_COORDINATE = -9  # `cv2.remap` returns black for it


@dataclass(frozen=True, eq=False)
class _Remapping:
    """The window of the source that a view needs, how often to halve it, and the maps for `cv2.remap`."""

    rows: slice
    columns: slice  # may extend past either end of a panorama
    mip_level: int
    maps: tuple[np.ndarray, np.ndarray]


def look(rgb: np.ndarray, source: Camera, target: Camera) -> np.ndarray:
    """Reproject `rgb` (H, W, 3), the image of `source`, to the orientation and size of the pinhole `target`.

    The positions of both cameras are ignored. Pixels outside a pinhole `source` are black.
    """
    # Rounding, and turning -0.0 into 0.0, lets equal relative rotations share a cache entry.
    rotation = np.round(source.rotation.T @ target.rotation, 9) + 0.0
    height, width = rgb.shape[:2]
    remapping = _build_remapping(
        rotation.tobytes(), (width, height, source.hfov), (target.width, target.height, target.hfov)
    )
    band = rgb[remapping.rows]
    start = remapping.columns.start
    stop = remapping.columns.stop
    pieces = [
        band[:, max(start - offset, 0) : stop - offset]
        for offset in range(start // width * width, stop, width)
    ]
    window = pieces[0] if len(pieces) == 1 else np.hstack(pieces)
    for _ in range(remapping.mip_level):
        window = cv2.resize(window, (max(1, window.shape[1] // 2), max(1, window.shape[0] // 2)))
    return cv2.remap(window, *remapping.maps, cv2.INTER_LINEAR)


def reproject_mask(mask: np.ndarray, source: Camera, target: Camera) -> np.ndarray:
    """Reproject a boolean `mask` of any size as `look` does. Partly covered pixels are True."""
    return look(cv2.cvtColor(mask.astype(np.uint8) * 255, cv2.COLOR_GRAY2RGB), source, target)[..., 0] > 0


@lru_cache(maxsize=16)
def _build_remapping(
    rotation_bytes: bytes, source_intrinsics: _Intrinsics, target_intrinsics: _Intrinsics
) -> _Remapping:
    source = Camera(np.eye(3), np.zeros(3), *source_intrinsics)
    target = Camera(np.frombuffer(rotation_bytes).reshape(3, 3), np.zeros(3), *target_intrinsics)
    # A panorama is first rotated to face the target, which puts its seam behind the camera.
    yaw = math.atan2(target.forward[0], target.forward[2]) if source.is_panorama else 0.0
    rotated_source = replace(source, rotation=cv2.Rodrigues(np.array([0.0, yaw, 0.0]))[0])
    coordinates = np.empty((2, target.height, target.width), np.float32)
    _project_grid(
        compute_reprojection_matrix(rotated_source, target, coordinates.shape[1:]),
        get_normalized_focal(source),
        np.zeros(target.width, np.float32),
        np.empty((3, target.width), np.float32),
        coordinates,
    )

    mip_level = max(0, math.floor(math.log2(source.focal / target.focal) + 0.1))
    columns, x = _compute_window(
        coordinates[0], source.width, mip_level, yaw * source.focal, source.is_panorama
    )
    rows, y = _compute_window(coordinates[1], source.height, mip_level, 0.0, wraps=False)
    if not source.is_panorama:
        x[((coordinates == 0) | (coordinates == 1)).any(axis=0)] = _OUTSIDE_COORDINATE
    return _Remapping(
        rows=rows, columns=columns, mip_level=mip_level, maps=cv2.convertMaps(x, y, cv2.CV_16SC2)
    )


def _compute_window(
    coordinates: np.ndarray, size: int, mip_level: int, shift: float, wraps: bool
) -> tuple[slice, np.ndarray]:
    """Return the pixel range that normalized `coordinates` touch along one axis of `size` pixels.

    Also returns their pixel coordinates within that range after it is downsampled to `mip_level`.
    """
    step = 1 << mip_level
    start = (math.floor((coordinates.min() * size + shift) / step) - 1) * step
    stop = (math.ceil((coordinates.max() * size + shift) / step) + 1) * step
    if not wraps:
        start = max(start, 0)
        stop = min(stop, size)
    length = max(1, (stop - start) >> mip_level)
    scale = length / (stop - start)
    pixels = coordinates * np.float32(size * scale)
    pixels += np.float32((shift - start) * scale - 0.5)
    return slice(start, stop), pixels.clip(0, length - 1, out=pixels)


@jit_kernel
def _project_grid(
    matrix: np.ndarray,
    focal: NormalizedFocal,
    inverse_depth: np.ndarray,
    projected: np.ndarray,
    coordinates: np.ndarray,
) -> None:
    """Write the normalized source `coordinates` (2, H, W) of each target pixel, clamped to [0, 1]."""
    _, height, width = coordinates.shape
    for y in range(height):
        project_span(matrix, focal, 0, y, inverse_depth, projected)
        for axis in range(2):
            for x in range(width):
                coordinates[axis, y, x] = min(max(projected[axis, x], f32(0)), f32(1))
