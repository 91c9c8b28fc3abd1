"""Depth from a pretrained monocular model, rescaled to agree with 3D points."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from threading import Lock

import cv2
import numpy as np
from PIL import Image

from stages.errors import InputError
from stages.geometry.cameras import Camera, compute_rotation
from stages.geometry.panorama import look
from stages.stereo.patches import project_to_grid
from stages.store.weights import compute_files_signature, find_model_files

DepthPredictor = Callable[[np.ndarray], np.ndarray]
"""Maps a pinhole image (H, W, 3) uint8 to z-depth (H, W), approximately in meters."""

_MIN_SCALE_POINTS = 12
_FACE_HFOV = 100.0
_FACE_ANGLES = [
    *((heading, 0) for heading in range(0, 360, 60)),
    *((heading, pitch) for pitch in (-60, 60) for heading in (0, 120, 240)),
]


def load_depth_predictor(name: str) -> DepthPredictor:
    """Return the predictor of the previous call, unless `name` or the model's files have changed."""
    return _get_cached_predictor(name, compute_files_signature(find_model_files(name)))


@lru_cache(1)
def _get_cached_predictor(name: str, _files_signature: str) -> DepthPredictor:
    return create_depth_predictor(name)


def create_depth_predictor(name: str) -> DepthPredictor:
    """Load the transformers metric depth model with the Hub id or directory `name`, on a GPU if possible."""
    from transformers import pipeline
    from transformers.utils import logging

    logging.disable_progress_bar()
    try:
        estimator = pipeline("depth-estimation", name, trust_remote_code=False)
    except (OSError, ValueError, ImportError) as error:
        reason = str(error).strip().splitlines()[0]
        raise InputError(f"Cannot load the depth model {name}: {reason}") from error
    if getattr(estimator.model.config, "depth_estimation_type", "metric") != "metric":
        raise InputError(f"The depth model {name} predicts relative depth. Choose a metric model.")
    lock = Lock()

    def predict_depth(rgb: np.ndarray) -> np.ndarray:
        with lock:
            return estimator(Image.fromarray(rgb))["predicted_depth"].float().numpy()

    return predict_depth


def predict_metric_distance(
    predictor: DepthPredictor, camera: Camera, rgb: np.ndarray, *point_sets: np.ndarray
) -> np.ndarray:
    """Return the distance (H, W) in meters along each ray of `camera`, for its image `rgb` (H, W, 3).

    Each of `point_sets` is (N, 3) in camera coordinates. The first set with enough visible points determines
    the scale. A panorama is predicted as overlapping pinhole faces, each with its own scale.
    """
    camera = replace(camera, rotation=np.eye(3), position=np.zeros(3))
    if camera.is_panorama:
        return _predict_panorama(predictor, camera, rgb, point_sets)
    log_distance = _predict_log_distance(predictor, camera, rgb)
    log_scale = _estimate_log_scale(camera, log_distance, point_sets)
    return np.exp(log_distance + np.float32(np.nan_to_num(log_scale)))


def _predict_panorama(
    predictor: DepthPredictor, camera: Camera, rgb: np.ndarray, point_sets: tuple[np.ndarray, ...]
) -> np.ndarray:
    size = camera.width // 3
    faces = [
        Camera(compute_rotation(0).T @ compute_rotation(*angles), np.zeros(3), size, size, _FACE_HFOV)
        for angles in _FACE_ANGLES
    ]
    log_distances = [_predict_log_distance(predictor, face, look(rgb, camera, face)) for face in faces]
    log_scales = np.array(
        [
            _estimate_log_scale(face, log_distance, point_sets)
            for face, log_distance in zip(faces, log_distances, strict=True)
        ]
    )
    has_scale = np.isfinite(log_scales)
    log_scales[~has_scale] = np.median(log_scales[has_scale]) if has_scale.any() else 0
    rays = camera.compute_rays()
    weighted_sum, weight_sum = np.zeros((2, camera.height, camera.width), np.float32)
    for face, log_distance, log_scale in zip(faces, log_distances, log_scales.tolist(), strict=True):
        pixels = np.nan_to_num(face.project_directions(rays @ face.rotation)).clip(0, size).astype(np.float32)
        weights = np.minimum(pixels, size - pixels).prod(-1) ** 2
        sampled = cv2.remap(log_distance, pixels - 0.5, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
        weighted_sum += weights * (sampled + log_scale)
        weight_sum += weights
    return np.exp(weighted_sum / weight_sum)


def _predict_log_distance(predictor: DepthPredictor, camera: Camera, rgb: np.ndarray) -> np.ndarray:
    return np.log(np.nan_to_num(predictor(rgb)).clip(1e-3, 1e4) / camera.compute_rays()[..., 2])


def _estimate_log_scale(
    camera: Camera, log_distance: np.ndarray, point_sets: tuple[np.ndarray, ...]
) -> float:
    """Return the median log ratio for the first set with enough visible points, or NaN."""
    for points in point_sets:
        is_inside, cells = project_to_grid(camera, points @ camera.rotation, log_distance.shape)
        if is_inside.sum() >= _MIN_SCALE_POINTS:
            return float(np.median(np.log(np.linalg.norm(points[is_inside], axis=1)) - log_distance[cells]))
    return np.nan
