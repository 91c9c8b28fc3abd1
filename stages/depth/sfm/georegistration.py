"""Alignment of a reconstruction to gravity, GPS and its anchors by a similarity, and its validation."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from stages.depth.sfm.pose_graph import optimize_pose_graph
from stages.depth.sfm.types import UP, SfmCameras, SfmImage
from stages.geometry.cameras import Camera
from stages.geometry.geodesy import LocalFrame
from stages.store.schema import Pose

MAX_GPS_RESIDUAL_SIGMAS = 5.0

_MAX_UNCORRELATED_RESIDUAL_SIGMAS = 2.0
_MAX_HEADING_SIGMA = 1.0  # Radians.
_ACCURACY_PRIOR_WEIGHT = 2  # The stated GPS accuracy has the weight of this many residuals.
_DEFAULT_HEIGHT_M = {"equirectangular": 2.3, "perspective": 1.5, "fisheye": 1.5}
_DEFAULT_HEIGHT_SIGMA = 0.25  # Relative.
_KNOWN_HEIGHT_SIGMA = 0.03  # Relative.


class ScalePrior(NamedTuple):
    """A measurement of the scale that is independent of GPS."""

    scale: float
    relative_sigma: float


@dataclass(frozen=True)
class Sim3Alignment:
    """A similarity transform from a reconstruction to the map, with its uncertainty."""

    scale: float
    rotation: np.ndarray  # (3, 3)
    translation: np.ndarray  # (3,)
    scale_sigma: float  # Relative to the scale.
    heading_sigma: float  # Radians.

    def transform_cameras(self, cameras: SfmCameras) -> SfmCameras:
        return replace(
            cameras,
            rotations=self.rotation @ cameras.rotations,
            positions=self.scale * cameras.positions @ self.rotation.T + self.translation,
        )


def align_to_priors(
    images: list[SfmImage], cameras: SfmCameras, up: np.ndarray, scale_prior: ScalePrior | None = None
) -> Sim3Alignment:
    """Return the similarity that makes `up` (3,) vertical and fits `cameras` to the images' prior positions.

    If there are anchors, their rotations determine the heading.
    """
    leveling = Rotation.align_vectors(UP, up)[0].as_matrix()
    leveled = cameras.positions @ leveling.T
    priors = np.array([image.prior_position for image in images])
    sigmas = np.array([image.prior_sigma for image in images])
    # In the horizontal plane, a similarity is a multiplication by a complex number.
    factor, weights, scale_sigma = _fit_planar_similarity(
        source=leveled[:, 0] + 1j * leveled[:, 1],
        target=priors[:, 0] + 1j * priors[:, 1],
        sigmas=np.maximum(sigmas[:, 0], 0.1),
    )
    scale = abs(factor)
    heading = np.angle(factor)
    heading_sigma = scale_sigma
    if scale_prior:
        prior_weight = scale_sigma**2 / (scale_sigma**2 + scale_prior.relative_sigma**2)
        scale = scale ** (1 - prior_weight) * scale_prior.scale**prior_weight
        scale_sigma = scale_prior.relative_sigma * prior_weight**0.5
    anchor_offsets = [
        image.anchor.rotation @ (leveling @ rotation).T
        for image, rotation in zip(images, cameras.rotations, strict=True)
        if image.anchor
    ]
    if anchor_offsets:
        total = np.sum(anchor_offsets, axis=0)
        heading = np.arctan2(total[1, 0] - total[0, 1], total[0, 0] + total[1, 1])
        heading_sigma = 0.0
    rotation = Rotation.from_rotvec(heading * UP).as_matrix() @ leveling
    offsets = priors - scale * cameras.positions @ rotation.T
    vertical_offset = np.quantile(offsets[:, 2], 0.5, weights=sigmas[:, 2] ** -2, method="inverted_cdf")
    return Sim3Alignment(
        scale=scale,
        rotation=rotation,
        translation=np.append(np.average(offsets[:, :2], 0, weights), vertical_offset),
        scale_sigma=scale_sigma,
        heading_sigma=heading_sigma,
    )


def _fit_planar_similarity(
    source: np.ndarray, target: np.ndarray, sigmas: np.ndarray
) -> tuple[complex, np.ndarray, float]:
    """Return the factor from complex `source` to `target` (N,), robust weights, and its relative sigma."""
    # One distant outlier would dominate a least-squares fit, so two-point RANSAC initializes the weights.
    first, second = np.random.default_rng(0).integers(len(source), size=(2, 256, 1))
    factors = (target[second] - target[first]) / (source[second] - source[first] + 1e-9)
    sample_residuals = (np.abs(target - target[first] - factors * (source - source[first])) / sigmas) ** 2
    squared_residuals = sample_residuals[np.log1p(sample_residuals / 4).sum(axis=1).argmin()]
    for _ in range(20):
        weights = 1 / (sigmas**2 * (1 + squared_residuals / 4))
        centered_source = source - np.average(source, weights=weights)
        centered_target = target - np.average(target, weights=weights)
        information = weights @ np.abs(centered_source) ** 2 + 1e-18
        factor = weights @ (centered_target * centered_source.conj()) / information + 1e-9
        squared_residuals = (np.abs(centered_target - factor * centered_source) / sigmas) ** 2
    # Small residuals show that the GPS positions are better than their stated accuracy, and vice versa.
    residual_sum = (weights * sigmas**2) @ squared_residuals / 2
    variance = (_ACCURACY_PRIOR_WEIGHT + residual_sum) / (_ACCURACY_PRIOR_WEIGHT + len(source) - 2)
    return factor, weights, float(np.sqrt(variance / information) / abs(factor))


def estimate_scale_from_height(
    images: list[SfmImage], point_offsets: np.ndarray, camera_height_m: float | None
) -> ScalePrior | None:
    """Return the scale that puts the cameras `camera_height_m`, or a default height, above the road.

    `point_offsets` (M, 3) point from the cameras to their 3D points, with z up. The result is None if the
    points contain no road, or if anchors already determine the scale.
    """
    below = point_offsets[-point_offsets[:, 2] > 0.2 * np.linalg.norm(point_offsets[:, :2], axis=1)]
    log_heights = np.sort(np.log(-below[:, 2]))
    if len(log_heights) < 30 or any(image.anchor for image in images):
        return None
    bin_counts = np.searchsorted(log_heights, log_heights + 0.15) - np.arange(len(log_heights))
    mode = int(bin_counts.argmax())
    # The road is the height with the most points, and almost no point is below it.
    if bin_counts[mode] < 0.3 * len(log_heights) or np.mean(log_heights > log_heights[mode] + 0.35) > 0.1:
        return None
    height = float(np.exp(log_heights[mode + bin_counts[mode] // 2]))
    if camera_height_m:
        return ScalePrior(camera_height_m / height, _KNOWN_HEIGHT_SIGMA)
    default_height_m = float(np.median([_DEFAULT_HEIGHT_M[image.photo.projection] for image in images]))
    return ScalePrior(default_height_m / height, _DEFAULT_HEIGHT_SIGMA)


def get_alignment_failure_reason(
    images: list[SfmImage], cameras: SfmCameras, alignment: Sim3Alignment
) -> str | None:
    """Return why the aligned `cameras` must be rejected, or None if they agree with GPS."""
    gps_positions = np.array([image.gps_position[:2] for image in images])
    sigmas = [image.gps_sigma[0] for image in images]
    residuals_m = np.linalg.norm(cameras.positions[:, :2] - gps_positions, axis=1)
    # GPS positions that belong to other photos fit no better than a single point for all cameras would.
    scatter_m = np.linalg.norm(gps_positions - np.median(gps_positions, axis=0), axis=1)
    has_anchors = any(image.anchor for image in images)
    is_uncorrelated = np.median(residuals_m) > 0.6 * np.median(scatter_m) and not has_anchors
    max_sigmas = _MAX_UNCORRELATED_RESIDUAL_SIGMAS if is_uncorrelated else MAX_GPS_RESIDUAL_SIGMAS
    if not np.median(residuals_m / sigmas) < max_sigmas:
        return (
            f"the photos that it matches contradict their GPS fixes by {np.median(residuals_m):.0f} m "
            "(if the fixes are that poor, set solver.gps_accuracy_m)"
        )
    if not alignment.heading_sigma < _MAX_HEADING_SIGMA:
        return "the GPS fixes of the photos that it matches give no direction or scale"
    return None


def compute_geographic_poses(
    images: list[SfmImage], cameras: SfmCameras, pairs: np.ndarray, frame: LocalFrame
) -> list[tuple[Pose, float]]:
    """Join `cameras`, which are in `frame`, to their anchors through the covisible `pairs` (L, 2).

    Returns each image's pose, and the factor by which joining changed the distances around it.
    """
    scales = np.ones(len(images))
    if any(image.anchor for image in images):
        cameras, scales = optimize_pose_graph(images, cameras, pairs)
    poses = []
    for image, rotation, position, intrinsics in zip(
        images, cameras.rotations, cameras.positions, cameras.intrinsics, strict=True
    ):
        intrinsic_fields = intrinsics.to_pose_fields(image.photo)
        geo_pose = frame.to_geo_pose(Camera(rotation, position, 1, 1, intrinsic_fields["hfov"]))
        poses.append(Pose(image.photo.id, "solved", **vars(geo_pose), **intrinsic_fields))
    return list(zip(poses, scales.tolist(), strict=True))
