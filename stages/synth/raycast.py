"""Ray intersection with one primitive, and the nearest-hit, shadow and occlusion queries on a grid."""

import math
from typing import Any

import numpy as np

from stages.synth.culling import COLUMN_COUNT, CullingGrid, get_bin_range, locate_direction, locate_point
from stages.synth.vector_math import Vec3, add_scaled, apply_affine, compute_dot
from stages.utils.jit import jit_inline, jit_kernel

NO_HIT = 1e30
"""The distance of a ray that hits nothing."""

CONTACT_SHADOW_RADIUS_M = 0.7
"""How far beyond its footprint a primitive darkens the ground."""

# Faces 0 to 5 are the planes +x, -x, +y, -y, +z and -z.
QUADRIC_FACE = 6
INNER_LEAF_FACE = 7


@jit_inline
def hash_integers(a: int, b: int, c: int) -> int:
    """Return a 24-bit hash of three integers."""
    bits = (a * 73856093 + b * 19349663 + c * 83492791) & 0xFFFFFFF
    bits = ((bits ^ (bits >> 13)) * 1274126177) & 0xFFFFFFFF
    return (bits ^ (bits >> 15)) & 0xFFFFFF


@jit_inline
def find_leaf(point: Vec3, leaf_size_m: float) -> int:
    """Return the hash of the leaf at the world `point`, or -1. Leaves are spheres on a rotated lattice."""
    x = (0.8 * point[0] + 0.6 * point[2]) / leaf_size_m
    y = (0.36 * point[0] + 0.8 * point[1] - 0.48 * point[2]) / leaf_size_m
    z = (0.6 * point[1] - 0.48 * point[0] + 0.64 * point[2]) / leaf_size_m
    i, j, k = math.floor(x), math.floor(y), math.floor(z)
    leaf_hash = hash_integers(i, j, k)
    squared_distance = (x - i - 0.5) ** 2 + (y - j - 0.5) ** 2 + (z - k - 0.5) ** 2
    return leaf_hash if squared_distance < 0.1 + (leaf_hash & 255) * (0.36 / 255) else -1


@jit_inline
def _clip_interval(
    near: float, far: float, face: int, plane_distance: float, speed: float, plane_face: int
) -> tuple[float, float, int]:
    """Clip a ray's interval by the half-space whose boundary the ray approaches at `speed`."""
    t = plane_distance / (speed if abs(speed) > 1e-20 else 1e-20)
    is_entering = speed < -1e-20
    is_entry_face = is_entering and t > near
    return (
        t if is_entry_face else near,
        far if is_entering else min(far, t),
        plane_face if is_entry_face else face,
    )


@jit_inline
def intersect_primitive(primitive: Any, origin: Vec3, direction: Vec3) -> tuple[float, int]:
    """Return the distance to `primitive` from `origin` along the unit `direction`, and the hit face."""
    x, y, z = apply_affine(primitive.to_local, origin, 1.0)
    dx, dy, dz = apply_affine(primitive.to_local, direction, 0.0)
    near = -NO_HIT
    far = NO_HIT
    face = 0
    quadric = primitive.quadric
    if quadric[0] > 0:
        weighted_direction = quadric[0] * dx, quadric[1] * dy, quadric[2] * dz
        a = compute_dot(weighted_direction, (dx, dy, dz)) + 1e-20
        b = compute_dot(weighted_direction, (x, y, z))
        discriminant = b * b - a * (quadric[0] * x * x + quadric[1] * y * y + quadric[2] * z * z - 1)
        if discriminant < 0:
            return NO_HIT, 0
        near = (-b - math.sqrt(discriminant)) / a
        far = (-b + math.sqrt(discriminant)) / a
        face = QUADRIC_FACE
        if primitive.leaf_size_m > 0:
            if near > 0 and find_leaf(add_scaled(origin, direction, near), primitive.leaf_size_m) >= 0:
                return near, QUADRIC_FACE
            is_hit = far > 0 and find_leaf(add_scaled(origin, direction, far), primitive.leaf_size_m) >= 0
            return (far if is_hit else NO_HIT), INNER_LEAF_FACE
    taper_x = primitive.taper[0] * 0.5
    taper_y = primitive.taper[1] * 0.5
    half_x = 1 - taper_x * (z + 1)
    half_y = 1 - taper_y * (z + 1)
    near, far, face = _clip_interval(near, far, face, half_x - x, taper_x * dz + dx, 0)
    near, far, face = _clip_interval(near, far, face, half_x + x, taper_x * dz - dx, 1)
    near, far, face = _clip_interval(near, far, face, half_y - y, taper_y * dz + dy, 2)
    near, far, face = _clip_interval(near, far, face, half_y + y, taper_y * dz - dy, 3)
    if near > far or far < 0:
        return NO_HIT, 0
    near, far, face = _clip_interval(near, far, face, 1 - z, dz, 4)
    near, far, face = _clip_interval(near, far, face, 1 + z, -dz, 5)
    return (near if 0 < near < far else NO_HIT), face


@jit_kernel
def find_nearest_hit(
    primitives: np.ndarray, grid: CullingGrid, camera_center: Vec3, direction: Vec3
) -> tuple[float, int, int]:
    """Return the distance, the primitive index (-1 for the sky) and the face that a primary ray hits."""
    column, row = locate_direction(direction)
    nearest_distance = NO_HIT
    nearest_index = -1
    nearest_face = 0
    start, end = get_bin_range(grid, column, row)
    for entry in range(start, end):
        index = np.uint32(grid.primitive_indices[np.uint32(entry)])
        bounds = grid.bounds[index]
        if bounds[4] > nearest_distance:
            break
        unwrapped_column = column if column >= bounds[0] else column + COLUMN_COUNT
        if (unwrapped_column <= bounds[1]) & (bounds[2] <= row) & (row <= bounds[3]):
            distance, face = intersect_primitive(primitives[index], camera_center, direction)
            if distance < nearest_distance:
                nearest_distance = distance
                nearest_index = grid.primitive_indices[entry]
                nearest_face = face
    return nearest_distance, nearest_index, nearest_face


@jit_kernel
def is_in_shadow(
    primitives: np.ndarray,
    grid: CullingGrid,
    camera_center: Vec3,
    point: Vec3,
    sun_direction: Vec3,
    include_leaves: bool,
) -> bool:
    """Return whether a primitive lies between `point` and the sun. `grid` is the sun's parallel grid."""
    column, row = locate_point(point, camera_center, sun_direction)
    start, end = get_bin_range(grid, column, row)
    for entry in range(start, end):
        index = np.uint32(grid.primitive_indices[np.uint32(entry)])
        bounds = grid.bounds[index]
        if (bounds[0] <= column) & (column <= bounds[1]) & (bounds[2] <= row) & (row <= bounds[3]):
            primitive = primitives[index]
            can_occlude = include_leaves or primitive.leaf_size_m == 0
            if can_occlude and intersect_primitive(primitive, point, sun_direction)[0] < NO_HIT:
                return True
    return False


@jit_kernel
def compute_sky_visibility(
    primitives: np.ndarray, grid: CullingGrid, camera_center: Vec3, point: Vec3
) -> float:
    """Return the fraction of skylight that reaches the ground at `point`. `grid` is the vertical grid."""
    column, row = locate_point(point, camera_center, (0.0, 0.0, 1.0))
    start, end = get_bin_range(grid, column, row)
    visibility = 1.0
    for entry in range(start, end):
        primitive = primitives[np.uint32(grid.primitive_indices[np.uint32(entry)])]
        x, y, _ = apply_affine(primitive.to_local, point, 1.0)
        x = max((abs(x) - 1) * primitive.half_size[0] + 0.3, 0.0)
        y = max((abs(y) - 1) * primitive.half_size[1] + 0.3, 0.0)
        proximity = max(1 - (x * x + y * y) / (CONTACT_SHADOW_RADIUS_M + 0.3) ** 2, 0.0)
        visibility *= 1 - primitive.contact_shadow * proximity**3
    return visibility
