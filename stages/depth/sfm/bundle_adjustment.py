"""Bundle adjustment with priors on position, gravity and intrinsics, which COLMAP cannot combine.

The solver is Levenberg-Marquardt on the Schur complement. The camera parameters are blocks of three: a
rotation in world coordinates and a translation for each image, followed by each set of shared intrinsics.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse
from scipy.spatial.transform import Rotation

from stages.depth.sfm.gravity import compute_gravity_priors
from stages.depth.sfm.intrinsics import CameraIntrinsics, group_by_intrinsics
from stages.depth.sfm.tracks import compute_point_offsets
from stages.depth.sfm.types import UP, FeatureTracks, SfmCameras, SfmImage
from stages.geometry.triangulation import sum_by_group

_FINITE_DIFFERENCE_STEP = 1e-6
_CAUCHY_SCALE = 2.0  # The residual in sigmas at which an observation or a GPS position has half its weight.
_MIN_RELATIVE_DECREASE = 2e-4
_MAX_INTRINSICS_STEP = 0.3

# Standard deviations of the log focal length and the distortion terms.
_KNOWN_FOCAL_SIGMA = 0.02
_UNKNOWN_FOCAL_SIGMA = 1.0
_DISTORTION_SIGMA = 0.1
# Systematic errors, such as rolling shutter, do not average out, and along a straight street they would bias
# the focal length. Against the prior on the intrinsics, the observations count as at most this many.
_MAX_INDEPENDENT_OBSERVATIONS = 500


def run_bundle_adjustment(
    images: list[SfmImage],
    cameras: SfmCameras,
    tracks: FeatureTracks,
    points: np.ndarray,
    max_iterations: int,
) -> tuple[SfmCameras, np.ndarray]:
    """Return the `cameras` and `points` (P, 3) that minimize the reprojection errors and the prior costs."""
    problem = _build_problem(images, cameras, tracks)
    cost = problem.compute_cost(cameras, points)
    damping = 1e-6
    for _ in range(max_iterations):
        new_cameras, new_points = problem.compute_step(cameras, points, damping)
        new_cost = problem.compute_cost(new_cameras, new_points)
        if not new_cost < cost:  # This also rejects NaN.
            damping = max(damping * 30, 1e-6)
            continue
        relative_decrease = 1 - new_cost / cost
        cameras = new_cameras
        points = new_points
        cost = new_cost
        damping /= 10
        if relative_decrease < _MIN_RELATIVE_DECREASE:
            break
    return cameras, points


@dataclass(frozen=True, eq=False)
class _BundleProblem:
    """N images with G groups of shared intrinsics, so B = 2 N + G blocks, and M observations."""

    images: list[SfmImage]
    tracks: FeatureTracks
    image_groups: np.ndarray  # (N,) the intrinsics group of each image
    group_images: np.ndarray  # (G,) the first image of each group
    group_observation_counts: np.ndarray  # (G,)
    observation_blocks: np.ndarray  # (M, 3) the blocks that each observation depends on
    gravity_priors: np.ndarray  # (N, 3, 3)

    def compute_cost(self, cameras: SfmCameras, points: np.ndarray) -> float:
        residuals = self._compute_residuals(cameras.intrinsics, self._transform_points(cameras, points))
        losses = np.log1p(np.square(residuals / _CAUCHY_SCALE).sum(axis=1))
        _, _, prior_cost = self._linearize_priors(cameras)
        return _CAUCHY_SCALE**2 * float(losses.sum()) + prior_cost

    def compute_step(
        self, cameras: SfmCameras, points: np.ndarray, damping: float
    ) -> tuple[SfmCameras, np.ndarray]:
        """Return the cameras and points after one Levenberg-Marquardt step."""
        point_indices = self.tracks.point_indices
        point_count = len(points)
        block_count = 2 * len(self.images) + len(self.group_images)
        residuals, camera_blocks, point_blocks = self._linearize_observations(cameras, points)
        row_starts = np.arange(len(point_indices) + 1)
        camera_jacobian = sparse.bsr_matrix(
            (camera_blocks.reshape(-1, 2, 3), self.observation_blocks.ravel(), 3 * row_starts),
            (residuals.size, 3 * block_count),
        )
        point_jacobian = sparse.bsr_matrix(
            (point_blocks, point_indices, row_starts), (residuals.size, 3 * point_count)
        )
        prior_residuals, prior_jacobians, _ = self._linearize_priors(cameras)
        camera_jacobian_t = camera_jacobian.T

        point_hessians = sum_by_group(point_indices, point_blocks.swapaxes(1, 2) @ point_blocks, point_count)
        point_damping = np.trace(point_hessians, axis1=1, axis2=2) * (damping + 1e-9) + 1e-12
        point_hessians += np.eye(3) * point_damping[:, None, None]
        inverse_point_hessian = sparse.bsr_matrix(
            (np.linalg.inv(point_hessians), np.arange(point_count), np.arange(point_count + 1))
        )
        coupling = camera_jacobian_t @ point_jacobian
        elimination = coupling @ inverse_point_hessian
        schur = (camera_jacobian_t @ camera_jacobian).toarray()
        schur += np.diag(damping * schur.diagonal() + 1e-9) - (elimination @ coupling.T).toarray()
        schur += linalg.block_diag(*(prior_jacobians.swapaxes(1, 2) @ prior_jacobians))

        point_gradient = point_jacobian.T @ residuals.ravel()
        gradient = camera_jacobian_t @ residuals.ravel() - elimination @ point_gradient
        gradient += np.einsum("bij,bi->bj", prior_jacobians, prior_residuals).ravel()
        delta = -np.linalg.solve(schur, gradient)
        points = points - (inverse_point_hessian @ point_gradient + elimination.T @ delta).reshape(-1, 3)
        return self._update_cameras(cameras, delta.reshape(-1, 3)), points

    def _update_cameras(self, cameras: SfmCameras, deltas: np.ndarray) -> SfmCameras:
        pose_deltas, intrinsics_deltas = np.split(deltas, [2 * len(self.images)])
        intrinsics_deltas = intrinsics_deltas.clip(-_MAX_INTRINSICS_STEP, _MAX_INTRINSICS_STEP)
        return SfmCameras(
            rotations=Rotation.from_rotvec(pose_deltas[::2]).as_matrix() @ cameras.rotations,
            positions=cameras.positions + pose_deltas[1::2],
            intrinsics=[
                model if image.anchor else model.apply_update(intrinsics_deltas[group])
                for image, model, group in zip(
                    self.images, cameras.intrinsics, self.image_groups, strict=True
                )
            ],
        )

    def _transform_points(self, cameras: SfmCameras, points: np.ndarray) -> np.ndarray:
        """Return the point (M, 3) of each observation in its camera's coordinates."""
        offsets = compute_point_offsets(cameras, self.tracks, points)
        return np.einsum("mi,mij->mj", offsets, cameras.rotations[self.tracks.image_indices])

    def _compute_residuals(self, intrinsics: list[CameraIntrinsics], camera_points: np.ndarray) -> np.ndarray:
        """Return the reprojection errors (M, 2) in sigmas."""
        residuals = -self.tracks.keypoints
        for model, rows in group_by_intrinsics(intrinsics, self.tracks.image_indices):
            residuals[rows] += model.project_directions(camera_points[rows])
            if model.is_panorama:
                residuals[rows] -= np.rint(residuals[rows])  # Wrap around the seam.
        return residuals / self.tracks.sigmas[:, None]

    def _linearize_observations(
        self, cameras: SfmCameras, points: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return reweighted residuals (M, 2), camera Jacobians (M, 3, 2, 3) and point Jacobians (M, 2, 3)."""
        camera_points = self._transform_points(cameras, points)
        residuals = self._compute_residuals(cameras.intrinsics, camera_points)
        steps = np.eye(3) * _FINITE_DIFFERENCE_STEP
        perturbed = [self._compute_residuals(cameras.intrinsics, camera_points + step) for step in steps]
        perturbed += [
            self._compute_residuals([model.apply_update(step) for model in cameras.intrinsics], camera_points)
            for step in steps
        ]
        weights = 1 / np.sqrt(1 + np.square(residuals / _CAUCHY_SCALE).sum(axis=1, keepdims=True))
        differences = np.stack(perturbed, axis=2) - residuals[..., None]
        derivatives = differences * (weights[..., None] / _FINITE_DIFFERENCE_STEP)
        point_blocks = derivatives[..., :3] @ cameras.rotations[self.tracks.image_indices].swapaxes(1, 2)
        rotation_blocks = np.cross(point_blocks, compute_point_offsets(cameras, self.tracks, points)[:, None])
        camera_blocks = np.stack([rotation_blocks, -point_blocks, derivatives[..., 3:]], axis=1)
        return residuals * weights, camera_blocks, point_blocks

    def _linearize_priors(self, cameras: SfmCameras) -> tuple[np.ndarray, np.ndarray, float]:
        """Return the priors' residuals (B, 3) in sigmas, Jacobians (B, 3, 3) and total cost."""
        terms = []
        loss_correction = 0.0  # The Cauchy loss minus the square of the reweighted residuals.
        for image, rotation, position, gravity_prior in zip(
            self.images, cameras.rotations, cameras.positions, self.gravity_priors, strict=True
        ):
            terms.append(
                (gravity_prior @ (UP @ rotation), gravity_prior @ rotation.T @ np.cross(np.eye(3), UP))
            )
            residual = (position - image.prior_position) / image.prior_sigma
            # The horizontal and the vertical error each have their own robust loss.
            squared = np.array([residual[:2] @ residual[:2], residual[2] ** 2]) / _CAUCHY_SCALE**2
            weights = 1 / np.sqrt(1 + squared[[0, 0, 1]])
            loss_correction += _CAUCHY_SCALE**2 * (np.log1p(squared) - squared / (1 + squared)).sum()
            terms.append((residual * weights, np.diag(weights / image.prior_sigma)))
        for index, observation_count in zip(self.group_images, self.group_observation_counts, strict=True):
            image = self.images[index]
            focal_sigma = _KNOWN_FOCAL_SIGMA if image.photo.hfov else _UNKNOWN_FOCAL_SIGMA
            sigmas = np.array([focal_sigma, _DISTORTION_SIGMA, _DISTORTION_SIGMA])
            sigmas *= (
                1e-6 if image.anchor else 1 / np.sqrt(1 + observation_count / _MAX_INDEPENDENT_OBSERVATIONS)
            )
            residual = (cameras.intrinsics[index].parameters - image.intrinsics.parameters) / sigmas
            terms.append((residual, np.diag(1 / sigmas)))
        residuals, jacobians = map(np.array, zip(*terms, strict=True))
        return residuals, jacobians, float(np.square(residuals).sum() + loss_correction)


def _build_problem(images: list[SfmImage], cameras: SfmCameras, tracks: FeatureTracks) -> _BundleProblem:
    keys = dict.fromkeys(image.intrinsics_key for image in images)
    groups = {key: group for group, key in enumerate(keys)}
    image_groups = np.array([groups[image.intrinsics_key] for image in images])
    observation_groups = image_groups[tracks.image_indices]
    rotation_blocks = 2 * tracks.image_indices
    return _BundleProblem(
        images=images,
        tracks=tracks,
        image_groups=image_groups,
        group_images=np.unique(image_groups, return_index=True)[1],
        group_observation_counts=np.bincount(observation_groups, minlength=len(groups)),
        observation_blocks=np.c_[rotation_blocks, rotation_blocks + 1, 2 * len(images) + observation_groups],
        gravity_priors=compute_gravity_priors(images, cameras),
    )
