"""Fitting a view to an image of another size, aspect ratio or direction."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

import cv2
import numpy as np

from stages.geometry.cameras import Camera, View, compute_angles, compute_rotation

_SKY_DISTANCE_M = 1e4
_PANORAMA_STEP_DEG = 10  # between the pinhole views of a panorama
_DISTANCE_TOLERANCE_M = 2.0  # views whose distances differ by less count as equally close


class ImageSize(Protocol):
    """Any object with a width and a height in pixels."""

    @property
    def width(self) -> int: ...

    @property
    def height(self) -> int: ...


def get_covering_camera(camera: Camera, size: ImageSize) -> Camera:
    """Return the narrowest camera of `size` whose field of view contains that of `camera`."""
    return _scale_camera(camera, size, min(size.width / camera.width, size.height / camera.height))


def get_cropped_camera(camera: Camera, size: ImageSize) -> Camera:
    """Return the widest camera of `size` whose field of view lies within that of `camera`."""
    return _scale_camera(camera, size, max(size.width / camera.width, size.height / camera.height))


def crop_to_camera(rgb: np.ndarray, camera: Camera) -> np.ndarray:
    """Crop and resize `rgb` (H, W, 3), the image of the covering camera of `camera`, to that of `camera`."""
    center = _get_center_crop(rgb, camera.width, camera.height)
    return _resize_image(rgb[center], camera.width, camera.height)


def composite_center(image: np.ndarray, background: np.ndarray) -> np.ndarray:
    """Return a copy of `background` with `image` in the region that `crop_to_camera` would extract."""
    center = _get_center_crop(background, *image.shape[1::-1])
    composite = background.copy()
    composite[center] = _resize_image(image, *composite[center].shape[1::-1])
    return composite


def resample_depth(view: View, camera: Camera) -> tuple[np.ndarray, np.ndarray]:
    """Resample the depth map of `view` for a `camera` at the same position.

    Returns the distances (H, W) in meters, with the sky far but finite, and the valid mask (H, W).
    """
    depth = view.depth
    rotation = (camera.rotation.T @ view.camera.rotation).astype(np.float32)
    scale = np.divide(depth.distance.shape, view.rgb.shape[:2])[::-1]
    pixels = view.camera.project_directions(camera.compute_rays() @ rotation)
    coordinates = (pixels * scale - 0.5).astype(np.float32)
    inverse_distance, valid_fraction = (
        cv2.remap(values, coordinates, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
        for values in (1 / np.minimum(depth.distance, _SKY_DISTANCE_M), depth.usable.astype(np.float32))
    )
    return 1 / inverse_distance, valid_fraction > 0.5


def get_facing_camera(view: View, target: Camera) -> Camera:
    """Return the pinhole camera, of the size of `target`, through which `view` best matches `target`.

    For a panorama it has the target's orientation, rounded to 10 degrees. For a pinhole photo it is a crop.
    """
    if not view.camera.is_panorama:
        return get_cropped_camera(view.camera, target)
    step = _PANORAMA_STEP_DEG
    angles = (step * (round(angle / step) % (360 // step)) for angle in compute_angles(target.rotation))
    return replace(target, rotation=compute_rotation(*angles), position=view.camera.position)


def find_closest_view(views: Sequence[View], camera: Camera) -> View:
    """Return the view best aligned with `camera` among the `views` at most 2 m farther than the nearest."""
    distances = np.linalg.norm([view.camera.position - camera.position for view in views], axis=1)
    max_distance = distances.min() + _DISTANCE_TOLERANCE_M
    closest = [views[index] for index in distances.argsort(kind="stable") if distances[index] <= max_distance]
    return max(closest, key=lambda view: np.vdot(get_facing_camera(view, camera).rotation, camera.rotation))


def _scale_camera(camera: Camera, size: ImageSize, focal_scale: float) -> Camera:
    hfov = 2 * math.degrees(math.atan(size.width / 2 / (camera.focal * focal_scale)))
    return replace(camera, width=size.width, height=size.height, hfov=hfov)


def _get_center_crop(rgb: np.ndarray, width: int, height: int) -> tuple[slice, ...]:
    """Return the slices of the largest centered region of `rgb` with the aspect ratio `width`:`height`."""
    scale = min(rgb.shape[0] / height, rgb.shape[1] / width)
    margins = (
        int((length - scale * crop_length) / 2 + 0.49)
        for length, crop_length in zip(rgb.shape[:2], (height, width), strict=True)
    )
    return tuple(slice(margin, -margin or None) for margin in margins)


def _resize_image(rgb: np.ndarray, width: int, height: int) -> np.ndarray:
    interpolation = cv2.INTER_AREA if width < rgb.shape[1] else cv2.INTER_CUBIC
    return cv2.resize(rgb, (width, height), interpolation=interpolation)
