"""Calibrated cameras, and the resampling of their images to a centered pinhole camera."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike

from stages.geometry.cameras import Camera

ROTATION_90_CLOCKWISE = np.array([[0.0, 1, 0], [-1, 0, 0], [0, 0, 1]])
"""The axes of a camera whose image is rotated clockwise by 90 degrees, in its previous axes."""

# A fisheye image is undistorted to at most 110 degrees, because a wider pinhole smears the edges.
_MAX_FISHEYE_TANGENT = math.tan(math.radians(110 / 2))


@dataclass(frozen=True)
class CameraCalibration:
    """Intrinsics in pixels of a `width` x `height` image whose top-left corner is (0, 0)."""

    width: int
    height: int
    focal: tuple[float, float]
    principal_point: tuple[float, float]
    distortion: tuple[float, ...] = ()  # OpenCV's k1, k2, p1, p2, k3 and so on, or k1 to k4 of a fisheye.
    is_fisheye: bool = False

    def __post_init__(self) -> None:
        x, y = self.principal_point
        long_side = max(self.width, self.height)
        is_focal_plausible = all(0.1 * long_side < focal < 100 * long_side for focal in self.focal)
        if not (is_focal_plausible and 0 < x < self.width and 0 < y < self.height and long_side < 1e5):
            raise ValueError("a camera's size, focal length or principal point is not plausible")
        if not np.isfinite(self.distortion).all():
            raise ValueError("a camera's distortion is not finite")

    @property
    def pinhole_camera(self) -> Camera:
        """The widest pinhole camera that the image fills. It has the same optical axis and pose."""
        return _fit_pinhole_camera(self)

    def matches_aspect_ratio(self, width: int, height: int) -> bool:
        """Return whether a `width` x `height` image can come from this camera, possibly after resizing."""
        return abs(height - width * self.height / self.width) <= 1 + 0.005 * height

    def rotate_clockwise(self) -> "CameraCalibration":
        """Return the calibration of the image after a clockwise rotation by 90 degrees."""
        distortion = _pad_distortion(self).tolist()
        if not self.is_fisheye:
            distortion[2:4] = distortion[3], -distortion[2]
        x, y = self.principal_point
        return CameraCalibration(
            width=self.height,
            height=self.width,
            focal=self.focal[::-1],
            principal_point=(self.height - y, x),
            distortion=tuple(distortion),
            is_fisheye=self.is_fisheye,
        )

    def undistort_image(self, image: np.ndarray, interpolation: int = cv2.INTER_CUBIC) -> np.ndarray:
        """Resample `image` (h, w, ...), at any resolution, to `pinhole_camera` at the same scale."""
        maps = _compute_undistortion_maps(self, image.shape[1], image.shape[0])
        return cv2.remap(image, *maps, interpolation, borderMode=cv2.BORDER_REPLICATE)

    def to_payload(self) -> dict[str, Any]:
        return {
            "width": self.width,
            "height": self.height,
            "focal": self.focal,
            "centre": self.principal_point,
            "terms": self.distortion,
            "fisheye": self.is_fisheye,
        }


def _pad_distortion(calibration: CameraCalibration) -> np.ndarray:
    padding = (4 if calibration.is_fisheye else 8) - len(calibration.distortion)
    return np.pad(np.array(calibration.distortion, float), (0, padding))


def _distort_offsets(calibration: CameraCalibration, offsets: np.ndarray) -> np.ndarray:
    """Map pixel `offsets` (N, 2) from the center of the pinhole image to pixels (N, 2) of the real image."""
    rays = np.append(offsets, np.full((len(offsets), 1), calibration.focal[0]), axis=1)[:, None]
    camera_model = cv2.fisheye if calibration.is_fisheye else cv2
    zero = np.zeros((3, 1))
    matrix = _build_camera_matrix(calibration.focal, calibration.principal_point)
    return camera_model.projectPoints(rays, zero, zero, matrix, _pad_distortion(calibration))[0].reshape(
        -1, 2
    )


def _is_visible(calibration: CameraCalibration, offsets: np.ndarray) -> np.ndarray:
    """Return which `offsets` (N, 2) are in the image, before the distortion polynomial folds back into it."""
    pixels = _distort_offsets(calibration, offsets)
    outward_steps = _distort_offsets(calibration, 1.01 * offsets) - pixels
    is_inside = (pixels > -0.01) & (pixels < (calibration.width + 0.01, calibration.height + 0.01))
    return is_inside.all(axis=1) & ((outward_steps * offsets).sum(axis=1) > 0)


def _compute_half_extent(calibration: CameraCalibration, direction: tuple[int, int]) -> float:
    """Return how many pixels the pinhole image can extend to both sides along the axis `direction`."""
    if calibration.is_fisheye:
        max_extent = _MAX_FISHEYE_TANGENT * calibration.focal[0]
    else:
        max_extent = max(calibration.width, calibration.height)
    offsets = np.outer(np.arange(0.5, max_extent, 0.5), direction)
    is_visible = _is_visible(calibration, offsets) & _is_visible(calibration, -offsets)
    return float(np.logical_and.accumulate(is_visible).sum() / 2)


@lru_cache(256)
def _fit_pinhole_camera(calibration: CameraCalibration) -> Camera:
    edge_samples = np.tile(np.linspace(-1, 1, 17), 2)
    edge_signs = np.repeat([-1, 1], 17)
    border = np.stack([np.r_[edge_samples, edge_signs], np.r_[edge_signs, edge_samples]], axis=1)
    half_size = np.array([_compute_half_extent(calibration, axis) for axis in ((1, 0), (0, 1))])
    while half_size.min() > 1 and not _is_visible(calibration, border * half_size).all():
        half_size *= 0.995
    width, height = (max(1, int(2 * extent)) for extent in half_size)
    hfov = 2 * math.degrees(math.atan(width / 2 / calibration.focal[0]))
    return Camera(np.eye(3), np.zeros(3), width, height, hfov)


@lru_cache(4)
def _compute_undistortion_maps(
    calibration: CameraCalibration, width: int, height: int
) -> tuple[np.ndarray, np.ndarray]:
    scale = np.array([width / calibration.width, height / calibration.height])
    pinhole = calibration.pinhole_camera
    size = max(1, round(pinhole.width * scale[0])), max(1, round(pinhole.height * scale[0]))
    pinhole_focal = pinhole.resize(*size).focal
    # OpenCV puts the center of the first pixel at (0, 0).
    distorted_matrix = _build_camera_matrix(
        scale * calibration.focal, scale * calibration.principal_point - 0.5
    )
    pinhole_matrix = _build_camera_matrix((pinhole_focal, pinhole_focal), np.divide(size, 2) - 0.5)
    camera_model = cv2.fisheye if calibration.is_fisheye else cv2
    return camera_model.initUndistortRectifyMap(
        distorted_matrix, _pad_distortion(calibration), np.eye(3), pinhole_matrix, size, cv2.CV_32FC1
    )


def _build_camera_matrix(focal: ArrayLike, principal_point: ArrayLike) -> np.ndarray:
    matrix = np.eye(3)
    matrix[:2, :2] = np.diag(np.asarray(focal))
    matrix[:2, 2] = principal_point
    return matrix
