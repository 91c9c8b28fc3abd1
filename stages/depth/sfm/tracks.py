"""Feature tracks: building them from pairwise matches, triangulating them and removing outliers."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from stages.depth.sfm.intrinsics import group_by_intrinsics
from stages.depth.sfm.types import FeatureTracks, SfmCameras, SfmImage, TwoViewGeometry, normalize_vectors
from stages.geometry.triangulation import compute_parallax, triangulate_points
from stages.store.points import PointObservations

_MIN_PARALLAX_DEG = 0.3
_SUPPORT_RADIUS_FRACTION = 0.1  # Of a point's distance from the camera.


def label_components(node_count: int, pairs: np.ndarray) -> tuple[int, np.ndarray]:
    """Return the number of connected components of the graph with edges `pairs` (L, 2), and their labels."""
    graph = sparse.coo_matrix((np.ones(len(pairs)), tuple(pairs.T)), shape=(node_count, node_count))
    return connected_components(graph, directed=False)


def build_tracks(images: list[SfmImage], edges: list[TwoViewGeometry]) -> FeatureTracks:
    """Link the matches of `edges` into tracks. An image that occurs twice in a track is removed from it."""
    keypoint_counts = [len(image.features.keypoints) for image in images]
    offsets = np.cumsum([0, *keypoint_counts])
    image_indices = np.repeat(np.arange(len(images)), keypoint_counts)
    keypoints = np.vstack([image.features.keypoints for image in images])
    sigmas = np.concatenate([image.features.sigmas for image in images])
    # SIFT reports a location once for each dominant orientation. The first keypoint represents them all.
    _, representatives, location_indices = np.unique(
        np.c_[image_indices, keypoints], axis=0, return_index=True, return_inverse=True
    )
    matches = np.vstack([edge.matches + offsets[[edge.first, edge.second]] for edge in edges])
    _, labels = label_components(len(keypoints), representatives[location_indices][matches])
    point_indices = labels.astype(np.int64)
    order = np.argsort(point_indices, kind="stable")
    tracks = FeatureTracks(
        point_indices=point_indices[order],
        image_indices=image_indices[order],
        keypoints=keypoints[order],
        sigmas=sigmas[order],
    )
    _, groups, group_sizes = np.unique(
        tracks.point_indices * len(images) + tracks.image_indices, return_inverse=True, return_counts=True
    )
    return tracks.select_observations(group_sizes[groups] == 1)


def triangulate_tracks(
    cameras: SfmCameras, tracks: FeatureTracks, max_error: float
) -> tuple[FeatureTracks, np.ndarray]:
    """Return the observations with an error of at most `max_error` sigmas, and their points (P, 3)."""
    focals = np.array([model.focal for model in cameras.intrinsics])
    while True:
        point_indices = tracks.point_indices
        rays = _compute_world_rays(cameras, tracks)
        origins = cameras.positions[tracks.image_indices]
        points = triangulate_points(point_indices, origins, rays, tracks.point_count)
        errors = np.linalg.norm(normalize_vectors(points[point_indices] - origins) - rays, axis=1)
        errors *= focals[tracks.image_indices] / tracks.sigmas
        # An outlier pulls its point away from the inliers, so each iteration removes only the worst one.
        worst_errors = np.zeros(tracks.point_count)
        np.maximum.at(worst_errors, point_indices, errors)
        is_inlier = (errors <= max_error) | (errors < worst_errors[point_indices])
        is_inlier &= (
            compute_parallax(point_indices, rays, tracks.point_count)[point_indices] >= _MIN_PARALLAX_DEG
        )
        if is_inlier.all():
            return tracks, points
        tracks = tracks.select_observations(is_inlier)


def compute_point_offsets(cameras: SfmCameras, tracks: FeatureTracks, points: np.ndarray) -> np.ndarray:
    """Return the world vector (M, 3) from the camera of each observation to its point in `points` (P, 3)."""
    return points[tracks.point_indices] - cameras.positions[tracks.image_indices]


def remove_isolated_points(cameras: SfmCameras, tracks: FeatureTracks, points: np.ndarray) -> FeatureTracks:
    """Remove the `points` (P, 3) with two observations, unless they are near a point with more.

    A window of a facade that is matched with the next one fits two cameras exactly, but is far off the wall.
    """
    is_reliable = np.bincount(tracks.point_indices, minlength=tracks.point_count) >= 3
    support_distances = KDTree(points[is_reliable]).query(points)[0]
    depths = np.linalg.norm(compute_point_offsets(cameras, tracks, points), axis=1)
    return tracks.select_observations(
        support_distances[tracks.point_indices] < _SUPPORT_RADIUS_FRACTION * depths
    )


def collect_observations(
    images: list[SfmImage], cameras: SfmCameras, tracks: FeatureTracks
) -> list[PointObservations]:
    """Return, for each of `images`, all observations of its points, in its camera coordinates."""
    rays = _compute_world_rays(cameras, tracks)
    photo_ids = np.array([image.photo.id for image in images])
    observations = []
    for index, (rotation, position) in enumerate(zip(cameras.rotations, cameras.positions, strict=True)):
        is_visible = np.isin(tracks.point_indices, tracks.point_indices[tracks.image_indices == index])
        observers, observer_indices = np.unique(tracks.image_indices[is_visible], return_inverse=True)
        observations.append(
            PointObservations(
                photo_ids=photo_ids[observers],
                camera_centers=(cameras.positions[observers] - position) @ rotation,
                photo_indices=observer_indices,
                point_indices=tracks.point_indices[is_visible],
                ray_directions=(rays[is_visible] @ rotation).astype(np.float32),
            )
        )
    return observations


def _compute_world_rays(cameras: SfmCameras, tracks: FeatureTracks) -> np.ndarray:
    rays = np.empty((len(tracks.image_indices), 3))
    for model, rows in group_by_intrinsics(cameras.intrinsics, tracks.image_indices):
        rays[rows] = model.unproject_points(tracks.keypoints[rows])
    return np.einsum("mij,mj->mi", cameras.rotations[tracks.image_indices], rays)
