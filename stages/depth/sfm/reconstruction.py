"""Reconstruction of one window, with rejection of the edges and images that are inconsistent."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from stages.depth.sfm.bundle_adjustment import run_bundle_adjustment
from stages.depth.sfm.georegistration import Sim3Alignment, align_to_priors, estimate_scale_from_height
from stages.depth.sfm.gravity import estimate_up_vector
from stages.depth.sfm.intrinsics import CameraIntrinsics
from stages.depth.sfm.matching import PairMatches
from stages.depth.sfm.motion_averaging import average_rotations, average_translations
from stages.depth.sfm.tracks import (
    build_tracks,
    compute_point_offsets,
    label_components,
    remove_isolated_points,
    triangulate_tracks,
)
from stages.depth.sfm.two_view import verify_matches
from stages.depth.sfm.types import UP, FeatureTracks, SfmCameras, SfmImage, TwoViewGeometry, stack_image_pairs
from stages.depth.subprocess_client import SubprocessClient

_MIN_POINTS_PER_IMAGE = 15
_MIN_POINTS_PER_PAIR = 6
_MIN_STRONG_EDGE_MATCHES = 60
_GPS_OUTLIER_SIGMAS = 4.0
_MAX_INTRINSICS_CHANGE = 0.04
_MAX_CALIBRATION_ROUNDS = 3
# For each round of bundle adjustment, the maximum error of an observation in sigmas, and the iterations.
_ADJUSTMENT_ROUNDS = ((30, 12), (8, 12), (4, 20))

_UNMATCHED_REASON = "it shares too few features with the photos near it"
_NO_BASELINE_REASON = "it was taken from the same position as every photo it matches"
_INCONSISTENT_REASON = "its matches contradict each other"


@dataclass(frozen=True, eq=False)
class WindowReconstruction:
    """A connected, consistent set of images, in the window's frame."""

    images: list[SfmImage]
    cameras: SfmCameras
    tracks: FeatureTracks
    alignment: Sim3Alignment  # The last alignment, which has been applied. It carries the uncertainty.
    covisible_pairs: np.ndarray  # (L, 2) image indices


@dataclass(frozen=True, eq=False)
class RejectedImages:
    images: list[SfmImage]
    reason: str


def reconstruct_window(
    images: list[SfmImage], pair_matches: PairMatches, ransac: SubprocessClient, camera_height_m: float | None
) -> list[WindowReconstruction | RejectedImages]:
    """Reconstruct `images` from `pair_matches`. Every image that is not an anchor is in one of the results.

    `ransac` is a client of scripts/relative_poses.py. `camera_height_m` is the known height above the road.
    """
    anchor_intrinsics = {image.camera_key: image.intrinsics for image in images if image.anchor}
    intrinsics = [
        image.intrinsics if image.anchor else anchor_intrinsics.get(image.camera_key, image.intrinsics)
        for image in images
    ]
    for _ in range(_MAX_CALIBRATION_ROUNDS):
        edges = verify_matches(images, intrinsics, pair_matches, ransac)
        results = list(_reconstruct_components(images, intrinsics, edges, camera_height_m, _UNMATCHED_REASON))
        # Verification depends on the intrinsics, so it is repeated if bundle adjustment changed them much.
        previous_intrinsics = intrinsics
        intrinsics = _collect_intrinsics(images, results)
        changes = map(CameraIntrinsics.compute_relative_difference, previous_intrinsics, intrinsics)
        if all(change < _MAX_INTRINSICS_CHANGE for change in changes):
            break
    return results


def _collect_intrinsics(
    images: list[SfmImage], results: list[WindowReconstruction | RejectedImages]
) -> list[CameraIntrinsics]:
    """Return each image's intrinsics from the largest reconstruction that estimated them."""
    reconstructions = [result for result in results if isinstance(result, WindowReconstruction)]
    estimated = {
        image.intrinsics_key: model
        for reconstruction in sorted(reconstructions, key=lambda result: len(result.images))
        for image, model in zip(reconstruction.images, reconstruction.cameras.intrinsics, strict=True)
    }
    return [estimated.get(image.intrinsics_key, image.intrinsics) for image in images]


def _reconstruct_components(
    images: list[SfmImage],
    intrinsics: list[CameraIntrinsics],
    edges: list[TwoViewGeometry],
    camera_height_m: float | None,
    isolation_reason: str,
) -> Iterator[WindowReconstruction | RejectedImages]:
    """Reconstruct each connected component. If that reveals outlier edges, recurse without them."""
    component_count, labels = label_components(len(images), stack_image_pairs(edges))
    for label in range(component_count):
        new_indices = {old: new for new, old in enumerate(np.flatnonzero(labels == label).tolist())}
        component_images = [images[index] for index in new_indices]
        component_intrinsics = [intrinsics[index] for index in new_indices]
        component_edges = [
            replace(edge, first=new_indices[edge.first], second=new_indices[edge.second])
            for edge in edges
            if edge.first in new_indices
        ]
        if all(image.anchor for image in component_images):
            continue
        if not any(edge.has_baseline for edge in component_edges):
            yield RejectedImages(
                component_images, _NO_BASELINE_REASON if component_edges else isolation_reason
            )
            continue
        result = _reconstruct_component(
            component_images, component_intrinsics, component_edges, camera_height_m
        )
        if isinstance(result, WindowReconstruction):
            yield result
        else:
            inliers = [edge for edge, is_inlier in zip(component_edges, result, strict=True) if is_inlier]
            yield from _reconstruct_components(
                component_images, component_intrinsics, inliers, camera_height_m, _INCONSISTENT_REASON
            )


def _reconstruct_component(
    images: list[SfmImage],
    intrinsics: list[CameraIntrinsics],
    edges: list[TwoViewGeometry],
    camera_height_m: float | None,
) -> WindowReconstruction | np.ndarray:
    """Return the reconstruction or, if some of `edges` are outliers, their inlier mask (L,)."""
    rotations, is_inlier = average_rotations(len(images), edges)
    if not is_inlier.all():
        return is_inlier
    positions, is_inlier = average_translations(images, edges, rotations)
    if not is_inlier.all():
        return is_inlier
    cameras = SfmCameras(rotations=rotations, positions=positions, intrinsics=intrinsics)
    cameras = align_to_priors(images, cameras, estimate_up_vector(images, cameras)).transform_cameras(cameras)

    all_tracks = build_tracks(images, edges)
    for max_error, max_iterations in _ADJUSTMENT_ROUNDS:
        tracks, points = triangulate_tracks(cameras, all_tracks, max_error)
        if tracks.point_count < _MIN_POINTS_PER_IMAGE:
            return np.zeros(len(edges), bool)
        cameras, _ = run_bundle_adjustment(images, cameras, tracks, points, max_iterations)
    tracks, points = triangulate_tracks(cameras, all_tracks, max_error)
    pairs = stack_image_pairs(edges)
    is_covisible = _find_covisible_pairs(len(images), pairs, tracks)
    if label_components(len(images), pairs[is_covisible])[0] > 1:
        return is_covisible

    point_offsets = compute_point_offsets(cameras, tracks, points)
    scale_prior = estimate_scale_from_height(images, point_offsets, camera_height_m)
    alignment = align_to_priors(images, cameras, UP, scale_prior)
    tracks = remove_isolated_points(cameras, tracks, points)
    cameras = alignment.transform_cameras(cameras)
    is_false_bridge = find_false_bridges(images, edges, cameras)
    if is_false_bridge.any():
        return ~is_false_bridge
    return WindowReconstruction(
        images=images,
        cameras=cameras,
        tracks=tracks,
        alignment=alignment,
        covisible_pairs=pairs[is_covisible],
    )


def _find_covisible_pairs(image_count: int, pairs: np.ndarray, tracks: FeatureTracks) -> np.ndarray:
    """Return the mask (L,) of the `pairs` whose images have enough points, each and in common."""
    visibility = sparse.csr_matrix(
        (np.ones(len(tracks.image_indices)), (tracks.image_indices, tracks.point_indices)),
        (image_count, tracks.point_count),
    )
    common_counts = (visibility @ visibility.T).toarray()
    has_points = common_counts.diagonal() >= _MIN_POINTS_PER_IMAGE
    return has_points[pairs].all(axis=1) & (common_counts[*pairs.T] >= _MIN_POINTS_PER_PAIR)


def find_false_bridges(
    images: list[SfmImage], edges: list[TwoViewGeometry], cameras: SfmCameras
) -> np.ndarray:
    """Return the mask (L,) of the weak `edges` that alone attach a cluster far from its GPS positions.

    A false edge between two clusters is in no cycle, so only GPS can reveal it.
    """
    residuals = np.array(list(map(SfmImage.compute_gps_residual, images, cameras.positions)))
    pairs = stack_image_pairs(edges)
    is_strong = np.array([len(edge.matches) >= _MIN_STRONG_EDGE_MATCHES for edge in edges])
    _, clusters = label_components(len(images), pairs[is_strong])
    outlier_counts = np.bincount(clusters, residuals > _GPS_OUTLIER_SIGMAS)
    is_displaced = outlier_counts > np.maximum(0.25 * np.bincount(clusters), 1)
    return (clusters[pairs[:, 0]] != clusters[pairs[:, 1]]) & is_displaced[clusters[pairs]].any(axis=1)
