"""Conversion of a depth map to an adaptive mesh of right triangles that is cut at depth discontinuities.

Geometry is stored as inverse distance. The sky is then an ordinary value, and the inverse depth of a plane
along a pinhole camera's optical axis is linear in the pixel coordinates.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from stages.geometry.cameras import Camera

_TILE_SIZE = 16  # grid cells along the leg of the largest triangle
_TOLERANCE = 6e-4  # 1/m: under one pixel of parallax for a baseline of 3 m at a focal length of 500 pixels
# The maximum numbers of grid cells and of vertices, which bound the cost of a noisy or very large depth map.
_PINHOLE_LIMITS = 380_000, 15_000
_PANORAMA_LIMITS = 515_000, 45_000
_DISCONTINUITY_FRACTION = 0.06  # of the distance
_GRAZING_PLANE_M = 0.7  # a face whose plane passes closer than this to the camera counts as edge-on


@dataclass(frozen=True, eq=False)
class Mesh:
    vertices: np.ndarray  # (4, V) float32: a unit ray in the photo's camera axes, then its inverse distance
    triangles: np.ndarray  # (T, 3) int32, clockwise in the photo


def build_mesh(camera: Camera, inverse_distance: np.ndarray, camera_height_m: float) -> Mesh:
    """Triangulate the map `inverse_distance` (h, w) of `camera`, which is negative where there is no surface.

    `camera_height_m` is the height above the road. It prevents the distant road from being cut as edge-on.
    """
    max_cells, max_vertices = _PANORAMA_LIMITS if camera.is_panorama else _PINHOLE_LIMITS
    scale = min(1.0, math.sqrt(max_cells / inverse_distance.size))
    row_count, column_count = (
        _TILE_SIZE * math.ceil(length * scale / _TILE_SIZE) for length in inverse_distance.shape
    )
    plane_distance_m = np.clip(camera_height_m / 2, 0.1, _GRAZING_PLANE_M)
    grazing_step = float(camera.width / column_count / camera.focal / plane_distance_m)
    grid = _sample_grid_corners(inverse_distance, row_count, column_count, grazing_step, camera.is_panorama)
    x = np.linspace(0, camera.width, column_count + 1, dtype=np.float32)
    y = np.linspace(0, camera.height, row_count + 1, dtype=np.float32)

    ray_z = 1 if camera.is_panorama else camera.unproject_pixels(x[None], y[:, None])[..., 2]
    errors = _compute_split_errors(np.where(grid < 0, grid, grid / ray_z))
    large_errors = errors[errors > _TOLERANCE]
    tolerance = _TOLERANCE
    if len(large_errors) >= max_vertices:
        tolerance = np.partition(large_errors, -max_vertices)[-max_vertices]
    triangles, is_finest = _triangulate_grid(errors, tolerance)

    corner_values = grid.take(np.ascontiguousarray(triangles.T))
    nearest = corner_values.max(axis=0)
    farthest = corner_values.min(axis=0)
    has_step = nearest - farthest > np.maximum(grazing_step, _DISCONTINUITY_FRACTION * nearest)
    is_cut = is_finest & (has_step | ((farthest == 0) & (nearest > 0)))
    surface_triangles = triangles[~is_cut & (farthest >= 0)]
    is_boundary = is_cut & (farthest >= 0)

    # A triangle across a discontinuity joins the nearer surface, so the photo's own viewpoint shows no gap.
    is_used = np.zeros(grid.size, bool)
    is_used[surface_triangles] = True
    grid_indices = np.concatenate([np.flatnonzero(is_used), triangles[is_boundary].ravel()])
    values = np.concatenate([grid.ravel()[is_used], nearest[is_boundary].repeat(3)])
    rays = camera.unproject_pixels(x[grid_indices % len(x)], y[grid_indices // len(x)])
    surface_indices = np.cumsum(is_used, dtype=np.int32).take(surface_triangles) - 1
    boundary_indices = np.arange(is_used.sum(), len(grid_indices)).reshape(-1, 3)
    return Mesh(
        vertices=np.ascontiguousarray(np.vstack([rays.T, values]), np.float32),
        triangles=np.concatenate([surface_indices, boundary_indices]).astype(np.int32),
    )


def _sample_grid_corners(
    inverse_distance: np.ndarray, row_count: int, column_count: int, grazing_step: float, wraps: bool
) -> np.ndarray:
    """Return values (row_count + 1, column_count + 1), interpolated except across discontinuities."""
    height, width = inverse_distance.shape
    grid_to_pixel = np.array([[width / column_count, 0, -0.5], [0, height / row_count, -0.5]])
    dilated = cv2.dilate(inverse_distance, np.ones((2, 2), np.uint8))
    interpolated, nearest = (
        cv2.warpAffine(
            values,
            transform,
            (column_count + 1, row_count + 1),
            flags=interpolation | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_REPLICATE,
        )
        for values, transform, interpolation in (
            (inverse_distance, grid_to_pixel, cv2.INTER_LINEAR),
            (dilated, grid_to_pixel * [1, 1, 0], cv2.INTER_NEAREST),
        )
    )
    is_continuous = nearest - interpolated < np.maximum(_DISCONTINUITY_FRACTION * nearest, grazing_step) / 2
    corners = np.where(is_continuous, interpolated, nearest)
    if wraps:
        corners[:, -1] = corners[:, 0]
    return corners


def _compute_split_errors(grid: np.ndarray) -> np.ndarray:
    """Return for each grid point the largest error of omitting it and the finer points that depend on it.

    Both triangles on a hypotenuse read the same point, so they split together and no crack opens.
    """
    errors = np.zeros_like(grid)
    for half in 2 ** np.arange(int(math.log2(_TILE_SIZE))):
        step = 2 * half
        corners = grid[::step, ::step]
        for axis_grid, axis_errors in ((grid, errors), (grid.T, errors.T)):
            ends = axis_grid[::step, ::step]
            edge_errors = np.abs(axis_grid[::step, half::step] - (ends[:, :-1] + ends[:, 1:]) / 2)
            if half > 1:
                child_errors = axis_errors[half // 2 :: half, half // 2 :: half]
                child_errors = np.maximum(child_errors[:, ::2], child_errors[:, 1::2])
                edge_errors[:-1] = np.maximum(edge_errors[:-1], child_errors[::2])
                edge_errors[1:] = np.maximum(edge_errors[1:], child_errors[1::2])
            axis_errors[::step, half::step] = edge_errors
        diagonal_sums = np.where(
            _is_split_on_main_diagonal(corners.shape[0] - 1, corners.shape[1] - 1),
            corners[:-1, :-1] + corners[1:, 1:],
            corners[:-1, 1:] + corners[1:, :-1],
        )
        horizontal = errors[::step, half::step]
        vertical = errors[half::step, ::step]
        center_errors = np.abs(grid[half::step, half::step] - diagonal_sums / 2)
        errors[half::step, half::step] = np.max(
            [center_errors, horizontal[:-1], horizontal[1:], vertical[:, :-1], vertical[:, 1:]], axis=0
        )
    return errors


def _is_split_on_main_diagonal(row_count: int, column_count: int) -> np.ndarray:
    """Return which squares (row_count, column_count) are halved from top left to bottom right."""
    return np.equal.outer(np.arange(row_count) % 2, np.arange(column_count) % 2)


def _triangulate_grid(errors: np.ndarray, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
    """Return triangles (T, 3) as flat grid indices, and a mask (T,) of those that are one cell high."""
    tiles = np.arange(errors.size, dtype=np.int32).reshape(errors.shape)[::_TILE_SIZE, ::_TILE_SIZE]
    squares = np.stack([tiles[:-1, :-1], tiles[:-1, 1:], tiles[1:, 1:], tiles[1:, :-1]], axis=-1)
    is_main_diagonal = _is_split_on_main_diagonal(*squares.shape[:2])[..., None]
    squares = np.where(is_main_diagonal, squares, np.roll(squares, 1, axis=-1))
    pending = squares[..., [2, 0, 1, 0, 2, 3]].reshape(-1, 3)  # the first two vertices span the hypotenuse
    finished = []
    for _ in range(2 * int(math.log2(_TILE_SIZE))):
        midpoints = (pending[:, 0] + pending[:, 1]) // 2
        needs_split = errors.ravel()[midpoints] > tolerance
        finished.append(pending[~needs_split])
        start, end, apex = pending[needs_split].T
        midpoints = midpoints[needs_split]
        pending = np.stack([apex, start, midpoints, end, apex, midpoints], axis=-1).reshape(-1, 3)
    triangles = np.concatenate([*finished, pending])
    return triangles, np.arange(len(triangles)) >= len(triangles) - len(pending) - len(finished[-1])
