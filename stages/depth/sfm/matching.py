"""Descriptor matching between pairs of images."""

import numpy as np

from stages.depth.sfm.types import ImageFeatures, SfmImage
from stages.utils.progress import track_progress
from stages.utils.threading import get_thread_count, map_in_threads

PairMatches = dict[tuple[int, int], np.ndarray]
"""The matched keypoint indices (K, 2) of each pair of image indices."""

_MAX_DISTANCE_RATIO = 0.88
_ORIENTATION_BIN_DEG = 15
_MAX_ORIENTATION_CHANGE_DEG = 32
_STATIC_RADIUS_PX = 1.5


def match_pairs(images: list[SfmImage], pairs: np.ndarray) -> PairMatches:
    """Match the features of the `pairs` (L, 2) of indices into `images`."""
    calls = ((images[first].features, images[second].features) for first, second in pairs)
    matches = map_in_threads(match_features, calls, get_thread_count(), buffer_size=len(pairs))
    tracked = track_progress(matches, "Matching features", len(pairs))
    return dict(zip(map(tuple, pairs.tolist()), tracked, strict=True))


def match_features(first: ImageFeatures, second: ImageFeatures) -> np.ndarray:
    """Return the keypoint indices (K, 2) of mutual nearest neighbors that pass the ratio test, best first."""
    nearest = np.zeros(len(first.keypoints), int)
    best_similarity = np.zeros(len(first.keypoints))
    runner_up_of_first = np.ones(len(first.keypoints))
    runner_up_of_second = np.zeros(len(second.keypoints))
    # Street photos are roughly upright, so only keypoints with similar orientations are compared.
    orientation_bins = first.orientations // _ORIENTATION_BIN_DEG
    for orientation_bin in np.unique(orientation_bins):
        rows = np.flatnonzero(orientation_bins == orientation_bin)
        offsets_deg = (second.orientations - (orientation_bin + 0.5) * _ORIENTATION_BIN_DEG + 180) % 360 - 180
        columns = np.flatnonzero(np.abs(offsets_deg) < _ORIENTATION_BIN_DEG / 2 + _MAX_ORIENTATION_CHANGE_DEG)
        if len(columns) < 2:
            continue
        similarity = first.descriptors[rows] @ second.descriptors[columns].T
        best_entries = np.arange(len(rows)), similarity.argmax(axis=1)
        nearest[rows] = columns[best_entries[1]]
        best_similarity[rows] = similarity[best_entries]
        similarity[best_entries] = -1
        runner_up_of_first[rows] = similarity.max(axis=1)
        runner_up_of_second[columns] = np.maximum(runner_up_of_second[columns], similarity.max(axis=0))
    indices = np.flatnonzero(best_similarity > 0)
    runner_up = np.maximum(runner_up_of_first[indices], runner_up_of_second[nearest[indices]])
    indices = indices[1 - best_similarity[indices] < _MAX_DISTANCE_RATIO**2 * (1 - runner_up)]
    indices = indices[np.argsort(-best_similarity[indices], kind="stable")]
    matches = np.stack([indices, nearest[indices]], axis=1)
    # SIFT reports a location once for each dominant orientation. Keep the best match of each location.
    for column, keypoints in enumerate((first.keypoints, second.keypoints)):
        matches = matches[np.sort(np.unique(keypoints[matches[:, column]], axis=0, return_index=True)[1])]
    return _remove_static_matches(matches, first, second)


def _remove_static_matches(matches: np.ndarray, first: ImageFeatures, second: ImageFeatures) -> np.ndarray:
    """Remove matches with no displacement (the ego vehicle, a logo), unless the camera is stationary."""

    def count_cells(keypoints: np.ndarray) -> int:
        return len(np.unique(np.floor(keypoints * 16), axis=0))

    matched = first.keypoints[matches[:, 0]]
    displacements = np.linalg.norm(matched - second.keypoints[matches[:, 1]], axis=1)
    is_static = displacements < _STATIC_RADIUS_PX * first.pixel_size
    is_stationary = count_cells(matched[is_static]) > 0.5 * count_cells(first.keypoints)
    return matches if is_stationary else matches[~is_static]
