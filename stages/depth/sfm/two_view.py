"""Geometric verification: an image pair becomes an edge if its matches agree on one relative pose."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from stages.depth.sfm.intrinsics import CameraIntrinsics
from stages.depth.sfm.matching import PairMatches
from stages.depth.sfm.relative_pose import (
    LARGE_ROTATION,
    RelativePose,
    estimate_from_identity,
    estimate_pure_rotation,
    refine_relative_pose,
)
from stages.depth.sfm.types import SfmImage, TwoViewGeometry, normalize_vectors
from stages.depth.subprocess_client import SubprocessClient
from stages.utils.threading import get_thread_count

# Match counts. About 20 matches can agree by chance, mostly on a large rotation.
_MIN_INLIERS = 18
_MIN_COHERENT_INLIERS = 14
_MIN_PARALLAX_INLIERS = 12
_MIN_LARGE_ROTATION_INLIERS = 32
_RELIABLE_INLIER_COUNT = 150

_NEIGHBOR_COUNT = 8
_MIN_SHARED_NEIGHBORS = 2
_INLIER_THRESHOLD_PX = 2.0
_MIN_STATIONARY_FRACTION = 0.25  # The fraction of all keypoints that must show no parallax.


@dataclass(frozen=True, eq=False)
class _CandidatePair:
    first: int
    second: int
    matches: np.ndarray  # (K, 2)
    rays: np.ndarray  # (K, 2, 3)
    is_coherent: np.ndarray  # (K,) bool
    threshold: float  # Radians.


def verify_matches(
    images: list[SfmImage],
    intrinsics: list[CameraIntrinsics],
    pair_matches: PairMatches,
    ransac: SubprocessClient,
) -> list[TwoViewGeometry]:
    """Return the geometry of each pair in `pair_matches` that has enough inliers.

    `intrinsics` has one entry for each of `images`. `ransac` is a client of scripts/relative_poses.py.
    """
    pairs = _select_candidate_pairs(images, intrinsics, pair_matches)
    if not pairs:
        return []
    extrinsics = ransac(
        rays=np.concatenate([pair.rays[pair.is_coherent] for pair in pairs]),
        match_counts=np.array([pair.is_coherent.sum() for pair in pairs]),
        thresholds=np.array([pair.threshold for pair in pairs]),
        thread_count=np.array(get_thread_count()),
    )["poses"]
    edges = []
    for pair, matrix in zip(pairs, extrinsics, strict=True):
        ransac_pose = RelativePose(matrix[:, :3].T, normalize_vectors(-matrix[:, 3] @ matrix[:, :3]))
        if edge := _verify_pair(images, pair, ransac_pose):
            edges.append(edge)
    return edges


def _select_candidate_pairs(
    images: list[SfmImage], intrinsics: list[CameraIntrinsics], pair_matches: PairMatches
) -> list[_CandidatePair]:
    keypoint_rays = []
    pixel_angles = []
    for image, model in zip(images, intrinsics, strict=True):
        keypoint_rays.append(model.unproject_points(image.features.keypoints))
        pixel_angles.append(image.features.pixel_size / model.focal)
    pairs = []
    for (first, second), matches in pair_matches.items():
        if len(matches) < _MIN_INLIERS:
            continue
        rays = np.stack([keypoint_rays[first][matches[:, 0]], keypoint_rays[second][matches[:, 1]]], axis=1)
        is_coherent = _find_coherent_matches(rays)
        if is_coherent.sum() >= _MIN_COHERENT_INLIERS:
            threshold = _INLIER_THRESHOLD_PX * max(pixel_angles[first], pixel_angles[second])
            pairs.append(_CandidatePair(first, second, matches, rays, is_coherent, threshold))
    return pairs


def _find_coherent_matches(rays: np.ndarray) -> np.ndarray:
    """Return the mask (K,) of matches with common nearest neighbors in both images, which outliers lack."""
    first, second = (
        KDTree(rays[:, column]).query(rays[:, column], _NEIGHBOR_COUNT + 1)[1][:, 1:] for column in (0, 1)
    )
    return (first[:, :, None] == second[:, None]).sum(axis=(1, 2)) >= _MIN_SHARED_NEIGHBORS


def _verify_pair(
    images: list[SfmImage], pair: _CandidatePair, ransac_pose: RelativePose
) -> TwoViewGeometry | None:
    rays = pair.rays
    threshold = pair.threshold
    pair_images = images[pair.first], images[pair.second]
    is_inlier = ransac_pose.compute_residuals(rays) < threshold
    pure_rotation = estimate_pure_rotation(
        rays[is_inlier if is_inlier.sum() >= _MIN_INLIERS else pair.is_coherent]
    )
    fits_rotation = pure_rotation.compute_residuals(rays) < threshold
    initial_poses = [ransac_pose]
    if fits_rotation.sum() > 0.2 * is_inlier.sum():
        initial_poses.append(pure_rotation)
    if is_inlier.sum() < _RELIABLE_INLIER_COUNT:
        initial_poses.append(estimate_from_identity(rays[pair.is_coherent], threshold))
    pose = refine_relative_pose(rays, initial_poses, threshold)
    is_inlier = pose.compute_residuals(rays) < threshold

    # A bus that passes a stationary camera resembles a translation, but most keypoints then do not move.
    parallax_count = (is_inlier & pose.has_parallax(rays, threshold) & ~fits_rotation).sum()
    static_fraction = fits_rotation.sum() / min(len(image.features.keypoints) for image in pair_images)
    is_stationary = static_fraction > _MIN_STATIONARY_FRACTION and fits_rotation.sum() > 2 * parallax_count
    if is_stationary or parallax_count < _MIN_PARALLAX_INLIERS:
        pose = pure_rotation
        is_inlier = fits_rotation

    has_panorama = any(image.intrinsics.is_panorama for image in pair_images)
    is_large_rotation = pose.rotation_angle > LARGE_ROTATION and not has_panorama
    min_inliers = _MIN_LARGE_ROTATION_INLIERS if is_large_rotation else _MIN_INLIERS
    if is_inlier.sum() < min_inliers or (is_inlier & pair.is_coherent).sum() < _MIN_COHERENT_INLIERS:
        return None
    return TwoViewGeometry(
        first=pair.first,
        second=pair.second,
        matches=pair.matches[is_inlier],
        rotation=pose.rotation,
        direction=pose.direction,
        depths=pose.triangulate_depths(rays[is_inlier]),
        is_stationary=bool(is_stationary),
    )
