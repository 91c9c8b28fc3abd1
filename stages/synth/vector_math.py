"""Arithmetic on 3-tuples, for kernels that must not allocate arrays."""

import numpy as np

from stages.utils.jit import jit_inline

Vec3 = tuple[float, float, float]


@jit_inline
def apply_affine(matrix: np.ndarray, vector: Vec3, w: float) -> Vec3:
    """Transform a point (`w` is 1) or a direction (`w` is 0) by `matrix` (3, 4)."""
    x, y, z = vector
    return (
        matrix[0, 0] * x + matrix[0, 1] * y + matrix[0, 2] * z + matrix[0, 3] * w,
        matrix[1, 0] * x + matrix[1, 1] * y + matrix[1, 2] * z + matrix[1, 3] * w,
        matrix[2, 0] * x + matrix[2, 1] * y + matrix[2, 2] * z + matrix[2, 3] * w,
    )


@jit_inline
def add_scaled(a: Vec3, b: Vec3, scale: float) -> Vec3:
    """Return `a + scale * b`."""
    return a[0] + scale * b[0], a[1] + scale * b[1], a[2] + scale * b[2]


@jit_inline
def scale_vector(vector: Vec3, scale: float) -> Vec3:
    """Return `scale * vector`."""
    return vector[0] * scale, vector[1] * scale, vector[2] * scale


@jit_inline
def mix_vectors(a: Vec3, b: Vec3, weight: float) -> Vec3:
    """Interpolate linearly from `a` at `weight` 0 to `b` at `weight` 1."""
    return a[0] + (b[0] - a[0]) * weight, a[1] + (b[1] - a[1]) * weight, a[2] + (b[2] - a[2]) * weight


@jit_inline
def compute_dot(a: Vec3, b: Vec3) -> float:
    """Return the dot product of `a` and `b`."""
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
