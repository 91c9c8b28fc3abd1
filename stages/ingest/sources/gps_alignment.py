"""Geo-registration of a reconstruction of unknown scale and orientation to the GPS fixes of its photos."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

_FIX_SIGMA_M = 3.0, 3.0, 8.0
# Fixes along a straight street do not constrain the roll. Cameras are seldom rolled, but often pitched.
_ROLL_SIGMA = np.radians(2.0)
_PITCH_SIGMA = np.radians(30.0)


@dataclass(frozen=True, eq=False)
class SimilarityTransform:
    rotation: np.ndarray  # (3, 3)
    scale: float
    translation: np.ndarray  # (3,)

    def transform_points(self, points: np.ndarray) -> np.ndarray:
        """Scale, rotate and then translate `points` (N, 3)."""
        return self.scale * points @ self.rotation.T + self.translation


def compute_median_radius(points: np.ndarray) -> float:
    """Return the median distance of `points` (N, D) from their coordinate-wise median."""
    return float(np.median(np.linalg.norm(points - np.median(points, axis=0), axis=1)))


def align_to_fixes(positions: np.ndarray, rotations: np.ndarray, fixes: np.ndarray) -> SimilarityTransform:
    """Return the transform that moves cameras onto their `fixes` (N, 3), in east-north-up meters.

    The cameras have `positions` (N, 3) and camera-to-world `rotations` (N, 3, 3), and are assumed to be
    roughly upright. The loss is robust to a few outliers among the fixes.
    """
    model_center = np.median(positions, axis=0)
    model_radius = compute_median_radius(positions)
    fix_center = np.median(fixes, axis=0)
    fix_radius = compute_median_radius(fixes)
    up_vectors = -rotations[:, :, 1]
    world_up_vectors = np.broadcast_to([0, 0, 1], up_vectors.shape)
    initial_rotation = Rotation.align_vectors(
        np.vstack([((fixes - fix_center) / fix_radius).clip(-3, 3), world_up_vectors]),
        np.vstack([((positions - model_center) / model_radius).clip(-3, 3), up_vectors]),
    )[0]

    def create_transform(parameters: np.ndarray) -> SimilarityTransform:
        rotation = (Rotation.from_rotvec(parameters[:3]) * initial_rotation).as_matrix()
        scale = float(np.exp(parameters[3]) * fix_radius / model_radius)
        translation = fix_center + fix_radius * parameters[4:] - scale * rotation @ model_center
        return SimilarityTransform(rotation, scale, translation)

    def compute_residuals(parameters: np.ndarray) -> np.ndarray:
        transform = create_transform(parameters)
        roll_sines, _, pitch_sines = (transform.rotation[2] @ rotations).T
        position_residuals = (transform.transform_points(positions) - fixes) / _FIX_SIGMA_M
        return np.r_[position_residuals.ravel(), roll_sines / _ROLL_SIGMA, pitch_sines / _PITCH_SIGMA]

    coarse_parameters = least_squares(compute_residuals, np.zeros(7), loss="soft_l1").x
    return create_transform(least_squares(compute_residuals, coarse_parameters, loss="cauchy", f_scale=2).x)
