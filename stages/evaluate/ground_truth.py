"""Pinhole test cameras for stored photos and clips, and the ground truth that those cameras see."""

import math
from dataclasses import replace
from functools import partial

import cv2
import numpy as np

from stages.evaluate.cases import FrameGeometry, GroundTruth
from stages.evaluate.settings import MIN_IMAGE_SIDE
from stages.geometry.cameras import PANORAMA_HFOV, Camera
from stages.geometry.geodesy import LocalFrame
from stages.geometry.panorama import look
from stages.store.clips import Clip, load_clip
from stages.store.database import Database
from stages.store.depths import load_depth
from stages.store.images import load_posed_photo
from stages.store.schema import Photo, Pose
from stages.store.tracks import load_view_objects

_MAX_DEFAULT_PIXELS = 832 * 480
_PANORAMA_VIEW_FOV = 90.0  # Degrees along the longer side, so that four views cover a full circle.
_PANORAMA_VIEW_ASPECT = 832 / 480


def compute_default_size(width: float, height: float) -> tuple[int, int]:
    """Return `width` and `height` as even numbers, scaled down to at most the pixel count of 832x480."""
    half_scale = min(1, math.sqrt(_MAX_DEFAULT_PIXELS / (width * height))) / 2
    return (
        max(MIN_IMAGE_SIDE, 2 * round(width * half_scale)),
        max(MIN_IMAGE_SIDE, 2 * round(height * half_scale)),
    )


def compute_cropped_hfov(hfov: float, aspect: float, size: tuple[int, int]) -> float:
    """Return the horizontal field of view in degrees after `crop_center` to `size` (width, height).

    The original is a pinhole image with `hfov` degrees, whose width over its height is `aspect`.
    """
    width_fraction = min(1, size[0] / size[1] / aspect)
    return 2 * math.degrees(math.atan(width_fraction * math.tan(math.radians(hfov) / 2)))


def crop_center(image: np.ndarray, size: tuple[int, int], interpolation: int = cv2.INTER_AREA) -> np.ndarray:
    """Return the largest centered crop of `image` with the aspect ratio of `size`, resized to `size`.

    Unlike `framing.crop_to_camera`, this takes the `interpolation`, which depth and masks depend on.
    """
    height, width = image.shape[:2]
    scale = min(width / size[0], height / size[1])
    margin_x = round((width - size[0] * scale) / 2)
    margin_y = round((height - size[1] * scale) / 2)
    crop = image[margin_y : height - margin_y, margin_x : width - margin_x]
    return cv2.resize(crop, size, interpolation=interpolation)


def create_photo_camera(
    photo: Photo, pose: Pose, frame: LocalFrame, size: tuple[int, int] | None, yaw: float = 0.0
) -> Camera:
    """Return a pinhole camera of `size` in `frame`, at the `pose` of `photo`.

    A pinhole photo gives its cropped camera. A panorama gives a horizontal view `yaw` degrees to the right of
    its heading. If `size` is None, it follows from the resolution of the photo.
    """
    if pose.hfov != PANORAMA_HFOV:
        size = size or compute_default_size(photo.width, photo.height)
        hfov = compute_cropped_hfov(pose.hfov, photo.width / photo.height, size)
        return frame.create_camera(pose.geo, *size, hfov)
    view_width = photo.width / math.pi
    size = size or compute_default_size(view_width, view_width / _PANORAMA_VIEW_ASPECT)
    horizontal_pose = replace(pose.geo, heading=pose.heading + yaw, pitch=0.0, roll=0.0)
    return frame.create_camera(horizontal_pose, *size, compute_cropped_hfov(_PANORAMA_VIEW_FOV, 1, size))


def load_photo_targets(
    db: Database, photo_id: str, frame: LocalFrame, cameras: list[Camera]
) -> list[GroundTruth]:
    """Return what each of `cameras` in `frame` sees of the photo `photo_id`.

    The cameras come from `create_photo_camera`. For a panorama, they may have any orientation.
    """
    photo = db.photos[photo_id]
    pose = db.poses[photo_id]
    source, rgb = load_posed_photo(db, photo, pose, frame)
    moving_mask = _load_moving_mask(db, photo, pose)
    return [
        GroundTruth(
            rgb=_resample_photo(rgb, source, camera),
            load_geometry=partial(_load_photo_geometry, db, photo_id, source, camera),
            moving_mask=None if moving_mask is None else _resample_nearest([moving_mask], source, camera)[0],
        )
        for camera in cameras
    ]


def load_clip_targets(
    db: Database, clip_id: str, frame_count: int, size: tuple[int, int]
) -> list[GroundTruth]:
    """Return the first `frame_count` frames of the clip `clip_id`, cropped to `size` (width, height)."""
    clip = load_clip(db, clip_id)
    return [
        GroundTruth(
            rgb=crop_center(clip.rgb[index], size),
            load_geometry=partial(_crop_clip_geometry, clip, index, size),
            moving_mask=_crop_moving_mask(clip, index, size),
        )
        for index in range(frame_count)
    ]


def _resample_photo(rgb: np.ndarray, source: Camera, camera: Camera) -> np.ndarray:
    if source.is_panorama:
        return look(rgb, source, camera)
    return crop_center(rgb, (camera.width, camera.height))


def _load_moving_mask(db: Database, photo: Photo, pose: Pose) -> np.ndarray | None:
    objects = load_view_objects(db, photo, pose)
    if objects is None:
        return None
    rows = objects.tracks.rows
    return np.isin(objects.labels, rows["label"][rows["is_moving"]])


def _resample_nearest(arrays: list[np.ndarray], source: Camera, camera: Camera) -> list[np.ndarray]:
    """Return what `camera` sees of the float32 or bool `arrays` (h, w), which span the image of `source`."""
    rays = camera.compute_rays() @ (camera.rotation.T @ source.rotation)
    pixels = source.project_directions(rays) * arrays[0].shape[::-1] / (source.width, source.height)
    coordinates = (pixels - 0.5).astype(np.float32)
    remap = partial(
        cv2.remap,
        map1=coordinates,
        map2=None,
        interpolation=cv2.INTER_NEAREST,
        borderMode=cv2.BORDER_REPLICATE,
    )
    return [
        remap(array.view(np.uint8)).view(bool) if array.dtype == bool else remap(array) for array in arrays
    ]


def _load_photo_geometry(db: Database, photo_id: str, source: Camera, camera: Camera) -> FrameGeometry:
    depth = load_depth(db, photo_id)
    distance, valid_mask = _resample_nearest([depth.distance, depth.usable], source, camera)
    return FrameGeometry(distance=distance, valid_mask=valid_mask, dynamic_mask=None)


def _crop_moving_mask(clip: Clip, frame_index: int, size: tuple[int, int]) -> np.ndarray:
    return crop_center(clip.moving[frame_index] * np.uint8(255), size) > 0


def _crop_clip_geometry(clip: Clip, frame_index: int, size: tuple[int, int]) -> FrameGeometry:
    dynamic_mask = _crop_moving_mask(clip, frame_index, size)
    return FrameGeometry(
        distance=crop_center(clip.distance[frame_index], size, cv2.INTER_NEAREST_EXACT),
        valid_mask=np.ones_like(dynamic_mask),
        dynamic_mask=dynamic_mask,
    )
