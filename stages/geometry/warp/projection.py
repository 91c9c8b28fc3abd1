"""Projection of a target camera's pixels into a source image, in a form that kernels can use."""

import math

import numpy as np

from stages.geometry.cameras import Camera
from stages.utils.jit import f32, jit_inline

NormalizedFocal = tuple[np.float32, np.float32]
"""A pinhole camera's focal length divided by its width and by its height. Zeros denote a panorama."""


def compute_reprojection_matrix(source: Camera, target: Camera, shape: tuple[int, ...]) -> np.ndarray:
    """Return the matrix (3, 4) that maps (column, row, 1, inverse depth) to a ray in the axes of `source`.

    Column and row index a grid of `shape` (h, w) that spans the image of `target`.
    """
    height, width = shape
    step_x = target.width / width / target.focal
    step_y = target.height / height / target.focal
    grid_to_ray = [
        [step_x, 0, step_x * (1 - width) / 2, 0],
        [0, step_y, step_y * (1 - height) / 2, 0],
        [0, 0, 1, 0],
    ]
    grid_to_world = target.rotation @ grid_to_ray
    grid_to_world[:, 3] = target.position - source.position
    return (source.rotation.T @ grid_to_world).astype(np.float32)


def get_normalized_focal(camera: Camera) -> NormalizedFocal:
    """Return the focal length of `camera` in units of its width and of its height; zeros for a panorama."""
    focal = 0.0 if camera.is_panorama else camera.focal
    return f32(focal / camera.width), f32(focal / camera.height)


@jit_inline
def _compute_atan(tangent: float) -> float:
    """Approximate atan on [-1, 1] to 1e-5 radians. Unlike the library function, this can be vectorized."""
    square = tangent * tangent
    return tangent * (
        f32(0.999866)
        + square
        * (f32(-0.3302995) + square * (f32(0.180141) + square * (f32(-0.085133) + square * f32(0.0208351))))
    )


@jit_inline
def project_ray(x: float, y: float, z: float, focal: NormalizedFocal) -> tuple[float, float, float]:
    """Return the image coordinates of the ray (x, y, z), as fractions of the image size, and its scale.

    The scale is the inverse of the ray's z for a pinhole camera, and of its length for a panorama.
    """
    if focal[0] != 0:
        scale = f32(1) / max(z, f32(1e-6))
        return x * scale * focal[0] + f32(0.5), y * scale * focal[1] + f32(0.5), scale
    # The tangents of the half angles stay within [-1, 1].
    horizontal_squared = x * x + z * z + f32(1e-12)
    horizontal = np.sqrt(horizontal_squared)
    length = np.sqrt(horizontal_squared + y * y)
    u = _compute_atan(x / (horizontal + abs(z))) * f32(1 / math.pi)
    v = _compute_atan(y / (horizontal + length)) * f32(2 / math.pi)
    u = u + f32(0.5) if z >= 0 else (f32(1) if x >= 0 else f32(0)) - u
    return u, v + f32(0.5), f32(1) / length


@jit_inline
def get_row_origin(matrix: np.ndarray, row: int) -> tuple[float, float, float]:
    """Return the ray that the reprojection `matrix` gives for column 0 of `row` at infinite depth."""
    return (
        matrix[0, 1] * f32(row) + matrix[0, 2],
        matrix[1, 1] * f32(row) + matrix[1, 2],
        matrix[2, 1] * f32(row) + matrix[2, 2],
    )


@jit_inline
def get_matrix_column(matrix: np.ndarray, column: int) -> tuple[float, float, float]:
    """Return a `column` of `matrix` (3, 4) as scalars, which stay in registers during a loop."""
    return matrix[0, column], matrix[1, column], matrix[2, column]


@jit_inline
def project_span(
    matrix: np.ndarray,
    focal: NormalizedFocal,
    first_column: int,
    row: int,
    inverse_depth: np.ndarray,
    projected: np.ndarray,
) -> None:
    """Project the pixels of `row` from `first_column` on, at `inverse_depth` (n,), into the source image.

    `projected` (3, n) receives the two normalized image coordinates, and the ratio of each point's distance
    from the target to its distance from the source.
    """
    origin_x, origin_y, origin_z = get_row_origin(matrix, row)
    step_x, step_y, step_z = get_matrix_column(matrix, 0)
    baseline_x, baseline_y, baseline_z = get_matrix_column(matrix, 3)
    for i in range(len(inverse_depth)):
        column = f32(np.int32(first_column + i))
        disparity = inverse_depth[i]
        x = origin_x + step_x * column + baseline_x * disparity
        y = origin_y + step_y * column + baseline_y * disparity
        z = origin_z + step_z * column + baseline_z * disparity
        projected[0, i], projected[1, i], projected[2, i] = project_ray(x, y, z, focal)
