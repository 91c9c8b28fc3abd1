"""Triangulation of many points at once from their observation rays."""

import numpy as np


def sum_by_group(group_indices: np.ndarray, values: np.ndarray, group_count: int) -> np.ndarray:
    """Return the sums (group_count, ...) of the `values` (M, ...) that have equal `group_indices` (M,)."""
    sums = np.zeros((group_count, *values.shape[1:]))
    np.add.at(sums, group_indices, values)
    return sums


def triangulate_points(
    point_indices: np.ndarray, origins: np.ndarray, rays: np.ndarray, point_count: int
) -> np.ndarray:
    """Return the points (point_count, 3) that minimize the angular error to their observations.

    Observation m belongs to point `point_indices[m]`. It starts at `origins[m]` and has the unit direction
    `rays[m]`; both arrays are (M, 3).
    """
    rejections = np.eye(3) - rays[:, :, None] * rays[:, None, :]  # project onto the plane normal to each ray
    weights = np.ones(len(point_indices))
    for _ in range(2):
        weighted = rejections * weights[:, None, None]
        normal_matrices = sum_by_group(point_indices, weighted, point_count) + 1e-12 * np.eye(3)
        right_sides = sum_by_group(point_indices, weighted @ origins[..., None], point_count)
        points = np.linalg.solve(normal_matrices, right_sides)[..., 0]
        # A residual of one meter subtends a larger angle at a near camera than at a distant one.
        weights = 1 / (np.square(points[point_indices] - origins).sum(axis=1) + 1e-6)
        weights = weights / sum_by_group(point_indices, weights, point_count)[point_indices]
    return points


def compute_parallax(point_indices: np.ndarray, rays: np.ndarray, point_count: int) -> np.ndarray:
    """Return the angular dispersion (point_count,) in degrees of each point's unit `rays` (M, 3).

    Ray m belongs to point `point_indices[m]`. For a point with two rays, this is the angle between them.
    """
    ray_counts = np.maximum(np.bincount(point_indices, minlength=point_count), 1)
    mean_rays = sum_by_group(point_indices, rays, point_count) / ray_counts[:, None]
    lengths = np.linalg.norm(mean_rays, axis=1)
    return np.where(lengths > 0, 2 * np.degrees(np.arccos(lengths.clip(0, 1))), 0.0)
