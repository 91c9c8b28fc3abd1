"""Refinement of the relative pose of two cameras, from matched rays and initial estimates.

Clouds and a distant skyline fit every translation. If they are most of the matches, five-point RANSAC returns
the correct rotation with an arbitrary translation, so the translation is estimated again from the matches
that show parallax.

Matched `rays` are (K, 2, 3) unit vectors, each in its own camera's coordinates. Angles are in radians.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from stages.depth.sfm.types import normalize_vectors

LARGE_ROTATION = np.radians(25)

_LARGE_ROTATION_PENALTY = 0.3
_RANSAC_TRIALS = 128
_MAX_RANSAC_MATCHES = 300
_MIN_PARALLAX_THRESHOLDS = 2.5  # In multiples of the inlier threshold.
_MIN_TRIANGULATION_ANGLE = np.radians(0.7)


@dataclass(frozen=True, eq=False)
class RelativePose:
    """The pose of the second camera in the first camera's coordinates, up to scale."""

    rotation: np.ndarray  # (3, 3)
    direction: np.ndarray  # (3,) unit translation, or zero for a pure rotation

    @property
    def rotation_angle(self) -> float:
        return float(np.arccos(np.clip((np.trace(self.rotation) - 1) / 2, -1, 1)))

    def rotate_rays(self, rays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the first and the second of the matched `rays`, both (K, 3) in the first camera's axes."""
        return rays[:, 0], rays[:, 1] @ self.rotation.T

    def compute_parallax(self, rays: np.ndarray) -> np.ndarray:
        """Return the angles (K,) between the matched `rays` after compensating for the rotation."""
        first, second = self.rotate_rays(rays)
        return np.linalg.norm(first - second, axis=1)

    def has_parallax(self, rays: np.ndarray, threshold: float) -> np.ndarray:
        """Return the mask (K,) of the matches whose parallax is well above the inlier `threshold`."""
        return self.compute_parallax(rays) > _MIN_PARALLAX_THRESHOLDS * threshold

    def compute_residuals(self, rays: np.ndarray) -> np.ndarray:
        """Return the angles (K,) by which `rays` fail to meet in front of both cameras or at infinity."""
        if not self.direction.any():
            return self.compute_parallax(rays)
        return _compute_epipolar_errors(*self.rotate_rays(rays), self.direction[None])[:, 0]

    def triangulate_depths(self, rays: np.ndarray) -> np.ndarray:
        """Return each match's distance (K, 2) from both cameras, in baselines; NaN if it is uncertain."""
        first, second = self.rotate_rays(rays)
        cosine = (first * second).sum(axis=1)
        first_along = first @ self.direction
        second_along = second @ self.direction
        depths = np.stack([first_along - cosine * second_along, cosine * first_along - second_along], axis=1)
        depths /= np.maximum(1 - cosine**2, 1e-12)[:, None]
        depths[(cosine > np.cos(_MIN_TRIANGULATION_ANGLE)) | (depths <= 0).any(axis=1)] = np.nan
        return depths


def estimate_pure_rotation(rays: np.ndarray) -> RelativePose:
    """Return the rotation that best aligns the half of the matched `rays` with the least parallax."""
    is_distant = np.ones(len(rays), bool)
    for _ in range(4):
        u, _, vt = np.linalg.svd(rays[is_distant, 0].T @ rays[is_distant, 1])
        u[:, 2] *= np.linalg.det(u @ vt)
        pose = RelativePose(u @ vt, np.zeros(3))
        parallax = pose.compute_parallax(rays)
        is_distant = parallax <= np.median(parallax)
    return pose


def estimate_from_identity(rays: np.ndarray, threshold: float) -> RelativePose:
    """Fit a pose to `rays`, starting from no rotation, with decreasing multiples of `threshold`."""
    pose = RelativePose(np.eye(3), np.zeros(3))
    for factor in 16, 5:
        pose = _fit_pose(pose, rays, factor * threshold)
    return pose


def refine_relative_pose(
    rays: np.ndarray, initial_poses: list[RelativePose], threshold: float
) -> RelativePose:
    """Refine each of `initial_poses`, and return the result with the most `rays` within `threshold`."""

    def score_pose(pose: RelativePose) -> float:
        # Matches on a single wall also fit a second pose, which rotates sharply towards the wall.
        support = np.maximum(1 - np.square(pose.compute_residuals(rays) / threshold), 0).sum()
        return support * (1 - _LARGE_ROTATION_PENALTY * min(pose.rotation_angle / LARGE_ROTATION, 1))

    return max((_fit_pose(pose, rays, threshold) for pose in initial_poses), key=score_pose)


def _fit_pose(initial_pose: RelativePose, rays: np.ndarray, threshold: float) -> RelativePose:
    return _optimize_pose(_estimate_direction(initial_pose, rays, threshold), rays, threshold)


def _estimate_direction(pose: RelativePose, rays: np.ndarray, threshold: float) -> RelativePose:
    """Run two-point RANSAC: with a known rotation, two matches with parallax determine the translation."""
    rays = rays[pose.has_parallax(rays, threshold)]
    if len(rays) < 2:
        return pose
    rng = np.random.default_rng(0)
    rays = rng.permutation(rays)[:_MAX_RANSAC_MATCHES]
    first, second = pose.rotate_rays(rays)
    sample_a, sample_b = rng.integers(len(rays), size=(2, _RANSAC_TRIALS))
    normals = np.cross(first, second)
    directions = np.cross(normals[sample_a], normals[sample_b])
    directions *= np.sign((directions * (first - second)[sample_a]).sum(axis=1, keepdims=True))
    directions = normalize_vectors(np.vstack([pose.direction, directions]))
    errors = _compute_epipolar_errors(first, second, directions)
    costs = np.square(np.minimum(errors, 2 * threshold)).sum(axis=0)
    return RelativePose(pose.rotation, directions[costs.argmin()])


def _optimize_pose(pose: RelativePose, rays: np.ndarray, threshold: float) -> RelativePose:
    """Take reweighted Gauss-Newton steps on the epipolar error."""
    if not pose.direction.any():
        return pose
    for kernel_width in 2, 1, 1, 0.7:
        first, second = pose.rotate_rays(rays)
        direction = pose.direction
        normals = np.cross(first, second)
        variance = 2 - (first @ direction) ** 2 - (second @ direction) ** 2 + 1e-4
        weights = np.exp(-np.square(pose.compute_residuals(rays) / (kernel_width * threshold))) / variance
        tangent_basis = np.linalg.svd(direction[None])[2][1:]
        jacobian = np.c_[np.cross(second, np.cross(direction, first)), normals @ tangent_basis.T]
        weighted = jacobian.T * weights
        delta = -np.linalg.solve(weighted @ jacobian + 1e-9 * np.eye(5), weighted @ (normals @ direction))
        pose = RelativePose(
            rotation=Rotation.from_rotvec(delta[:3]).as_matrix() @ pose.rotation,
            direction=normalize_vectors(direction + delta[3:] @ tangent_basis),
        )
    return pose


def _compute_epipolar_errors(first: np.ndarray, second: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Return angular errors (K, T) of rays (K, 3) in common axes, for each of `directions` (T, 3)."""
    first_along = first @ directions.T
    second_along = second @ directions.T
    normalizer = np.sqrt(np.maximum(1 - (first_along**2 + second_along**2) / 2, 1e-9))
    parallax = np.linalg.norm(first - second, axis=1, keepdims=True)
    errors = np.minimum(np.abs(np.cross(first, second) @ directions.T) / normalizer, parallax)
    # Cheirality: a point in front of both cameras moves away from the direction of travel.
    return np.where(first_along > second_along, errors, parallax)
