"""Camera-following metrics: generated frames are localized, and compared with the requested cameras."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from stages.evaluate.cases import GroundTruth
from stages.geometry.cameras import Camera

_MAX_IMAGE_SIDE = 640  # For feature detection.
_MAX_KEYPOINTS = 1500
_CONTRAST_THRESHOLD = 0.01
_MATCH_RATIO = 0.8
_REPROJECTION_THRESHOLD_PX = 3.0
_RANSAC_ITERATIONS = 500
_MIN_INLIERS = 15
_SUFFICIENT_INLIERS = 40
_SEARCH_OFFSETS = (0, -1, 1, -2, 2, -4, 4)  # The targets to match a frame with, relative to its index.
_CHUNK_FRAME_COUNT = 77
_MIN_POSES_PER_CHUNK = 4
_MIN_PATH_EXTENT_M = 0.1  # A shorter path is stationary, and has no shape to compare.


@dataclass(frozen=True, eq=False)
class _SiftKeypoints:
    pixels: np.ndarray  # (N, 2) at the full resolution of the image.
    descriptors: np.ndarray  # (N, 128)


@dataclass(frozen=True, eq=False)
class _Landmarks:
    points: np.ndarray  # (N, 3) in world coordinates.
    descriptors: np.ndarray  # (N, 128)


class CameraLocalizer:
    """Localizes images against `targets` seen by `cameras`. Their depth makes the poses metric."""

    def __init__(self, cameras: Sequence[Camera], targets: Sequence[GroundTruth]) -> None:
        self._cameras = cameras
        self._targets = targets
        self._get_landmarks = cache(self._extract_landmarks)

    def estimate_camera(self, rgb: np.ndarray, target_index: int) -> Camera | None:
        """Return the camera of `rgb`, which was generated for `cameras[target_index]`, or None on failure."""
        keypoints = _detect_keypoints(rgb)
        best_camera = None
        best_inlier_count = _MIN_INLIERS - 1
        for offset in _SEARCH_OFFSETS:
            if not 0 <= target_index + offset < len(self._targets):
                continue
            landmarks = self._get_landmarks(target_index + offset)
            camera, inlier_count = _solve_pnp(keypoints, landmarks, self._cameras[target_index])
            if inlier_count > best_inlier_count:
                best_camera = camera
                best_inlier_count = inlier_count
            if best_inlier_count >= _SUFFICIENT_INLIERS:
                break
        return best_camera

    def _extract_landmarks(self, target_index: int) -> _Landmarks:
        """Unproject the keypoints of a target that lie on static surfaces."""
        camera = self._cameras[target_index]
        target = self._targets[target_index]
        geometry = target.geometry
        static_mask = geometry.valid_mask & np.isfinite(geometry.distance)
        if geometry.dynamic_mask is not None:
            static_mask &= ~geometry.dynamic_mask
        keypoints = _detect_keypoints(target.rgb)
        x, y = keypoints.pixels.T
        pixel_indices = y.astype(int), x.astype(int)
        is_static = static_mask[pixel_indices]
        rays = camera.unproject_pixels(x, y)[is_static]
        distances = geometry.distance[pixel_indices][is_static, None]
        points = (rays * distances) @ camera.rotation.T + camera.position
        return _Landmarks(points=points, descriptors=keypoints.descriptors[is_static])


def compute_rotation_error(rotation: np.ndarray, expected: np.ndarray) -> float:
    """Return the angle in degrees between `rotation` and `expected`, both (3, 3)."""
    return math.degrees(Rotation.from_matrix(rotation.T @ expected).magnitude())


def compute_relative_errors(
    estimated: dict[int, Camera], expected: Sequence[Camera]
) -> tuple[dict[int, float], dict[int, float]]:
    """Return the paper's RotErr in degrees and TransErr, each by frame index.

    `estimated` has the localized cameras by their index in `expected`. Poses are relative to the first of
    each chunk, and the path of each chunk is normalized to unit extent.
    """
    rot_err: dict[int, float] = {}
    trans_err: dict[int, float] = {}
    if len(estimated) < 2:
        return rot_err, trans_err
    chunk_count = min(round(len(expected) / _CHUNK_FRAME_COUNT), len(estimated) // _MIN_POSES_PER_CHUNK)
    for chunk in np.array_split(list(estimated), max(1, chunk_count)):
        later_indices = chunk[1:].tolist()
        rotations, positions = _compute_relative_poses([estimated[index] for index in chunk])
        true_rotations, true_positions = _compute_relative_poses([expected[index] for index in chunk])
        rot_err.update(
            zip(later_indices, map(compute_rotation_error, rotations, true_rotations), strict=True)
        )
        extent_m = np.linalg.norm(positions, axis=1).max()
        true_extent_m = np.linalg.norm(true_positions, axis=1).max()
        if true_extent_m > _MIN_PATH_EXTENT_M:
            residuals = positions / max(extent_m, _MIN_PATH_EXTENT_M) - true_positions / true_extent_m
            trans_err.update(zip(later_indices, np.linalg.norm(residuals, axis=1).tolist(), strict=True))
    return rot_err, trans_err


def _compute_relative_poses(cameras: list[Camera]) -> tuple[np.ndarray, np.ndarray]:
    """Return the rotations (N-1, 3, 3) and positions (N-1, 3) of later cameras in the axes of the first."""
    first, *others = cameras
    rotations = first.rotation.T @ np.array([camera.rotation for camera in others])
    positions = (np.array([camera.position for camera in others]) - first.position) @ first.rotation
    return rotations, positions


def _detect_keypoints(rgb: np.ndarray) -> _SiftKeypoints:
    height, width = rgb.shape[:2]
    scale = min(1, _MAX_IMAGE_SIDE / max(width, height))
    size = math.ceil(width * scale), math.ceil(height * scale)
    gray = cv2.resize(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), size, interpolation=cv2.INTER_AREA)
    sift = cv2.SIFT_create(_MAX_KEYPOINTS, contrastThreshold=_CONTRAST_THRESHOLD, enable_precise_upscale=True)
    keypoints, descriptors = sift.detectAndCompute(gray, None)
    pixels = (np.reshape([keypoint.pt for keypoint in keypoints], (-1, 2)) + 0.5) * (width, height) / size
    return _SiftKeypoints(pixels, descriptors if keypoints else np.zeros((0, 128), np.float32))


def _match_landmarks(keypoints: _SiftKeypoints, landmarks: _Landmarks) -> dict[int, int]:
    """Return the index of the best keypoint by landmark index, for the matches that pass the ratio test."""
    if min(len(landmarks.points), len(keypoints.pixels)) < _MIN_INLIERS:
        return {}
    neighbors = cv2.BFMatcher().knnMatch(keypoints.descriptors, landmarks.descriptors, 2)
    matches = [best for best, second in neighbors if best.distance < _MATCH_RATIO * second.distance]
    # One match per landmark, because many keypoints on one landmark would be inliers of a distant camera.
    return {match.trainIdx: match.queryIdx for match in sorted(matches, key=lambda match: -match.distance)}


def _solve_pnp(keypoints: _SiftKeypoints, landmarks: _Landmarks, prior: Camera) -> tuple[Camera, int]:
    """Return the estimated camera, with the intrinsics of `prior`, and its inlier count, or 0 on failure."""
    matches = _match_landmarks(keypoints, landmarks)
    if len(matches) < _MIN_INLIERS:
        return prior, 0
    points = (landmarks.points[list(matches)] - prior.position) @ prior.rotation
    pixels = keypoints.pixels[list(matches.values())]
    intrinsics = prior.intrinsic_matrix
    is_solved, rotation_vector, translation, inliers = cv2.solvePnPRansac(
        points,
        pixels,
        intrinsics,
        None,
        iterationsCount=_RANSAC_ITERATIONS,
        reprojectionError=_REPROJECTION_THRESHOLD_PX * max(prior.width, prior.height) / _MAX_IMAGE_SIDE,
        flags=cv2.SOLVEPNP_SQPNP,
    )
    if not is_solved or len(inliers) < _MIN_INLIERS:
        return prior, 0
    rotation_vector, translation = cv2.solvePnPRefineLM(
        points[inliers], pixels[inliers], intrinsics, None, rotation_vector, translation
    )
    rotation = prior.rotation @ cv2.Rodrigues(rotation_vector)[0].T
    position = prior.position - rotation @ translation[:, 0]
    return replace(prior, rotation=rotation, position=position), len(inliers)
