"""The acceleration structure of the ray caster.

All primary rays of an image share one origin, and all its shadow rays are parallel. Each family of rays
therefore has a 2D grid, over directions or across the light, in place of a bounding volume hierarchy. A
bin lists the primitives that its rays can hit, and a ray reads one bin.
"""

import math
from typing import NamedTuple

import numpy as np

from stages.synth.vector_math import Vec3, apply_affine
from stages.utils.jit import jit_inline, jit_kernel

COLUMN_COUNT = 256  # A power of two, so that columns wrap around by a bit mask.
ROW_COUNT = 128
_NEAR_FIELD_M = 25.0  # Half of the bins of a parallel grid lie within this distance of the camera.


class CullingGrid(NamedTuple):
    """The primitives of each bin, in compressed sparse row format."""

    bounds: np.ndarray  # (N, 5) per primitive: min and max column, min and max row, min distance
    bin_offsets: np.ndarray  # (ROW_COUNT * COLUMN_COUNT + 1,) into `primitive_indices`
    primitive_indices: np.ndarray


def build_camera_grid(primitives: np.ndarray, camera_center: np.ndarray) -> CullingGrid:
    """Build the grid for rays from `camera_center` (3,). Each bin lists its nearest primitives first."""
    bounds = np.empty((len(primitives), 5), np.float32)
    _compute_angular_bounds(primitives, tuple(camera_center), bounds)
    return _build_grid(bounds, np.argsort(bounds[:, 4]))


def build_parallel_grid(
    primitives: np.ndarray, indices: np.ndarray, camera_center: np.ndarray, direction: Vec3, margin_m: float
) -> CullingGrid:
    """Build the grid for rays along the upward `direction`.

    It contains the primitives at `indices`, in that order, each enlarged by `margin_m`.
    """
    bounds = np.empty((len(primitives), 5), np.float32)
    _compute_parallel_bounds(primitives, tuple(camera_center), direction, margin_m, bounds)
    return _build_grid(bounds, indices)


def _build_grid(bounds: np.ndarray, order: np.ndarray) -> CullingGrid:
    counts = np.zeros(ROW_COUNT * COLUMN_COUNT + 1, np.int32)
    _fill_bins(bounds, order, counts, counts[:0])
    bin_offsets = np.cumsum(counts, dtype=np.int32) - counts
    primitive_indices = np.empty(bin_offsets[-1], np.int32)
    _fill_bins(bounds, order, bin_offsets.copy(), primitive_indices)
    return CullingGrid(bounds, bin_offsets, primitive_indices)


@jit_kernel
def _fill_bins(bounds: np.ndarray, order: np.ndarray, cursors: np.ndarray, output: np.ndarray) -> None:
    """Write each index at the cursor of every bin that it overlaps. With an empty `output`, only count."""
    for index in order:
        for row in range(int(bounds[index, 2]), min(int(bounds[index, 3]) + 1, ROW_COUNT)):
            for column in range(int(bounds[index, 0]), int(bounds[index, 1]) + 1):
                bin_index = np.uint32(row * COLUMN_COUNT + (column & (COLUMN_COUNT - 1)))
                if len(output):
                    output[cursors[bin_index]] = index
                cursors[bin_index] += 1


@jit_inline
def _to_azimuth_column(x: float, y: float) -> float:
    """Return a pseudo-angle, which is monotonic in the azimuth and needs no arctangent."""
    ratio = y / (abs(x) + abs(y) + 1e-12)
    return (1 + ratio if x > 0 else 3 - ratio) * (COLUMN_COUNT / 4)


@jit_inline
def _compress_range(value: float, scale: float, bin_count: int) -> float:
    """Map all real numbers to the range from 0 to `bin_count`, half of which covers -`scale` to `scale`."""
    return (value / (abs(value) + scale + 1e-9) + 1) * (bin_count / 2)


@jit_inline
def locate_direction(direction: Vec3) -> tuple[float, float]:
    """Return the column and row of `direction` in a camera grid."""
    x, y, z = direction
    return _to_azimuth_column(x, y), _compress_range(z, 0.4 * math.sqrt(x * x + y * y), ROW_COUNT)


@jit_inline
def locate_point(point: Vec3, camera_center: Vec3, direction: Vec3) -> tuple[float, float]:
    """Return the column and row of `point` in the parallel grid of `camera_center` and `direction`."""
    x = point[0] - camera_center[0] - point[2] * direction[0] / direction[2]
    y = point[1] - camera_center[1] - point[2] * direction[1] / direction[2]
    return _compress_range(x, _NEAR_FIELD_M, COLUMN_COUNT), _compress_range(y, _NEAR_FIELD_M, ROW_COUNT)


@jit_inline
def get_bin_range(grid: CullingGrid, column: float, row: float) -> tuple[int, int]:
    """Return the start and end of one bin in `grid.primitive_indices`."""
    bin_index = min(int(row), ROW_COUNT - 1) * COLUMN_COUNT + (int(column) & (COLUMN_COUNT - 1))
    return grid.bin_offsets[bin_index], grid.bin_offsets[bin_index + 1]


@jit_kernel
def _compute_angular_bounds(primitives: np.ndarray, camera_center: Vec3, bounds: np.ndarray) -> None:
    for index in range(len(primitives)):
        to_world = primitives[index].to_world
        x = to_world[0, 3] - camera_center[0]
        y = to_world[1, 3] - camera_center[1]
        z = to_world[2, 3] - camera_center[2]
        center_column = _to_azimuth_column(x, y)
        min_offset = 0.0
        max_offset = 0.0
        max_distance = 0.0
        for corner_index in range(8):
            cube_corner = (corner_index & 1) * 2.0 - 1, (corner_index & 2) - 1.0, (corner_index & 4) / 2 - 1
            corner = apply_affine(to_world, cube_corner, 0.0)
            offset = _to_azimuth_column(x + corner[0], y + corner[1]) - center_column
            offset -= COLUMN_COUNT * np.rint(offset / COLUMN_COUNT)
            min_offset = min(min_offset, offset)
            max_offset = max(max_offset, offset)
            max_distance = max(max_distance, math.sqrt((x + corner[0]) ** 2 + (y + corner[1]) ** 2))
        min_distance = _compute_footprint_distance(to_world, x, y)
        if max_offset - min_offset >= COLUMN_COUNT / 2 - 0.01:  # The camera is above or below the primitive.
            center_column = 0.0
            min_offset = 0.0
            max_offset = COLUMN_COUNT - 1e-3
        half_height = abs(to_world[2, 0]) + abs(to_world[2, 1]) + abs(to_world[2, 2])
        bottom = z - half_height
        top = z + half_height
        bounds[index, 0] = (center_column + min_offset + COLUMN_COUNT) % COLUMN_COUNT
        bounds[index, 1] = bounds[index, 0] + max_offset - min_offset
        bounds[index, 2] = _compress_range(
            bottom, 0.4 * (min_distance if bottom < 0 else max_distance), ROW_COUNT
        )
        bounds[index, 3] = _compress_range(top, 0.4 * (min_distance if top > 0 else max_distance), ROW_COUNT)
        bounds[index, 4] = math.sqrt(min_distance * min_distance + max(bottom, -top, 0.0) ** 2)


@jit_inline
def _compute_footprint_distance(to_world: np.ndarray, x: float, y: float) -> float:
    """Return the horizontal distance to the rectangle around the footprint of a primitive at (x, y)."""
    # The y axis of a primitive is always horizontal.
    axis_length = math.sqrt(to_world[0, 1] ** 2 + to_world[1, 1] ** 2)
    cos = to_world[0, 1] / axis_length
    sin = to_world[1, 1] / axis_length
    parallel_gap = abs(x * cos + y * sin)
    perpendicular_gap = abs(y * cos - x * sin)
    for axis in range(3):
        parallel_gap -= abs(to_world[0, axis] * cos + to_world[1, axis] * sin)
        perpendicular_gap -= abs(to_world[1, axis] * cos - to_world[0, axis] * sin)
    return math.sqrt(max(parallel_gap, 0.0) ** 2 + max(perpendicular_gap, 0.0) ** 2)


@jit_kernel
def _compute_parallel_bounds(
    primitives: np.ndarray, camera_center: Vec3, direction: Vec3, margin_m: float, bounds: np.ndarray
) -> None:
    for index in range(len(primitives)):
        to_world = primitives[index].to_world
        for axis in range(2):
            shear = direction[axis] / direction[2]
            bin_count = ROW_COUNT if axis else COLUMN_COUNT
            center = to_world[axis, 3] - camera_center[axis] - to_world[2, 3] * shear
            radius = margin_m
            for local_axis in range(3):
                radius += abs(to_world[axis, local_axis] - to_world[2, local_axis] * shear)
            bounds[index, 2 * axis] = _compress_range(center - radius, _NEAR_FIELD_M, bin_count)
            bounds[index, 2 * axis + 1] = _compress_range(center + radius, _NEAR_FIELD_M, bin_count)
