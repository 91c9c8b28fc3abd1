"""Conversion of posed frames to swm's centered cameras, depth maps and east-north-up coordinates."""

import math
from dataclasses import replace

import cv2
import numpy as np

from stages.anonymization import anonymize_image
from stages.errors import InputError
from stages.exchange.format import SKY_DEPTH_M, PosedFolder, PosedFrame
from stages.geometry.cameras import Camera, DepthMap, compute_rotation

_DEFAULT_CAMERA_HEIGHT_M = 2.0
_MIN_GROUND_POINTS = 50
_MAX_GROUND_POINTS = 5000
_MIN_GROUND_RAY_DESCENT = 0.15  # The sine of the angle below the horizon.
_MIN_GROUND_NORMAL_COSINE = 0.9
_INLIER_TOLERANCES = 0.3, 0.15, 0.07, 0.03, 0.03  # Fractions of the camera height, one per iteration.


def estimate_world_up(posed_frames: PosedFolder) -> np.ndarray:
    """Return the approximate up vector (3,) in the world frame of `posed_frames`. It is +z in an export."""
    if posed_frames.metadata:
        return np.array([0.0, 0, 1])
    return _normalize_direction(-np.mean([frame.rotation[:, 1] for frame in posed_frames.frames], 0))


def convert_frame(
    posed_frames: PosedFolder, frame: PosedFrame, world_up: np.ndarray, detector: str | None
) -> tuple[Camera, np.ndarray, DepthMap]:
    """Return the centered camera of `frame`, its image (H, W, 3) uint8 and its depth map.

    The image is anonymized with `detector`, unless that is None. `world_up` (3,) guides the ground plane fit.
    """
    camera, rgb, depth = _center_frame(frame, *posed_frames.load_frame(frame))
    if detector:
        rgb = anonymize_image(rgb, detector)
    return camera, rgb, _create_depth_map(camera, depth, world_up @ camera.rotation)


def align_cameras(cameras: list[Camera], ground_normals: list[np.ndarray], heading: float) -> list[Camera]:
    """Transform `cameras` to an east-north-up frame whose origin is the first camera.

    The median of `ground_normals`, each (3,) in the world frame, becomes up. The first camera gets the
    `heading`, in degrees.
    """
    up = _normalize_direction(np.median(ground_normals, axis=0))
    right = _normalize_direction(np.cross(cameras[0].forward, up))
    rotation = compute_rotation(heading) @ np.array([right, -up, np.cross(up, right)])
    origin = cameras[0].position
    return [
        replace(camera, rotation=rotation @ camera.rotation, position=rotation @ (camera.position - origin))
        for camera in cameras
    ]


def _center_frame(
    frame: PosedFrame, rgb: np.ndarray, depth: np.ndarray
) -> tuple[Camera, np.ndarray, np.ndarray]:
    """Resample `rgb` and `depth` to the widest centered camera with square pixels that the image fills."""
    size = np.array(rgb.shape[1::-1])
    focals = frame.intrinsic_matrix.diagonal()[:2]
    principal_point = frame.intrinsic_matrix[:2, 2]
    pixel_step = focals / focals.min()  # Source pixels per output pixel.
    half_size = np.minimum(principal_point, size - principal_point)
    width, height = np.rint(2 * half_size / pixel_step).astype(int).tolist()
    if min(width, height) < 2:
        raise InputError(f"The principal point of {frame.image_path.name} is outside the image.")

    def resample_image(image: np.ndarray, interpolation: int) -> np.ndarray:
        scale = np.divide(image.shape[1::-1], size)
        offset = (principal_point + (1 - np.array([width, height])) / 2 * pixel_step) * scale - 0.5
        matrix = np.column_stack([np.diag(pixel_step * scale), offset])
        flags = interpolation | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(image, matrix, (width, height), flags=flags, borderMode=cv2.BORDER_REPLICATE)

    hfov = 2 * math.degrees(math.atan(width / 2 / focals.min()))
    camera = Camera(frame.rotation, frame.position, width, height, hfov)
    return camera, resample_image(rgb, cv2.INTER_CUBIC), resample_image(depth, cv2.INTER_NEAREST)


def _create_depth_map(camera: Camera, depth: np.ndarray, up: np.ndarray) -> DepthMap:
    rays = camera.compute_rays()
    valid_mask = depth > 0
    is_surface = valid_mask & (depth < SKY_DEPTH_M)
    distance = np.where(is_surface, depth / rays[..., 2], np.inf).astype(np.float32)
    is_below_horizon = is_surface & (rays @ up < -_MIN_GROUND_RAY_DESCENT)
    points = (rays[is_below_horizon] * distance[is_below_horizon][:, None]).astype(float)
    return DepthMap(
        distance=distance,
        confidence=valid_mask.astype(np.float32),
        usable=valid_mask,
        ground=_fit_ground_plane(points[:: len(points) // _MAX_GROUND_POINTS + 1], up),
    )


def _fit_ground_plane(points: np.ndarray, up: np.ndarray) -> np.ndarray:
    """Fit a roughly horizontal plane (4,) to the lowest `points` (N, 3). Walls and cars are above it."""
    if len(points) < _MIN_GROUND_POINTS:
        return np.append(up, _DEFAULT_CAMERA_HEIGHT_M)
    normal = up
    height = np.percentile(-points @ up, 75)
    for tolerance in _INLIER_TOLERANCES:
        inliers = points[np.abs(points @ normal + height) < tolerance * height]
        if len(inliers) < _MIN_GROUND_POINTS:
            break
        fitted_normal = np.linalg.eigh(np.cov(inliers.T))[1][:, 0]
        if abs(fitted_normal @ up) < _MIN_GROUND_NORMAL_COSINE:
            break
        normal = fitted_normal * np.sign(fitted_normal @ up)
        height = -inliers.mean(axis=0) @ normal
    return np.append(normal, height)


def _normalize_direction(vector: np.ndarray) -> np.ndarray:
    length = np.linalg.norm(vector)
    if length < 1e-6:
        raise InputError(
            "The up direction cannot be estimated. The majority of the cameras must be upright, "
            "and the first must be roughly horizontal."
        )
    return vector / length
