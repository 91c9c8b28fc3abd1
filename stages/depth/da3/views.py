"""Conversion of photos to the network's equally sized pinhole views, and of its depth back to each photo."""

from dataclasses import dataclass

import cv2
import numpy as np

from stages.depth.sfm.types import SfmImage
from stages.geometry.cameras import PANORAMA_HFOV, Camera, compute_rotation
from stages.geometry.panorama import look
from stages.store.database import Database
from stages.store.images import load_photo, undistort_image
from stages.store.schema import Pose

VIEWS_PER_PANORAMA = 8
VIT_PATCH_SIZE = 14
_PANORAMA_VIEW_HFOV = 90.0


@dataclass(frozen=True, eq=False)
class PinholeViews:
    """The V views of one photo, which have the same size and field of view."""

    images: np.ndarray  # (V, h, w, 3) uint8
    rotations: np.ndarray  # (V, 3, 3) from each view's camera coordinates to the photo's
    hfov: float


def extract_views(db: Database, image: SfmImage, resolution: int) -> PinholeViews:
    """Return the undistorted `image`, or a ring of views of a panorama, with `resolution` as longer side."""
    photo = image.photo
    if not image.intrinsics.is_panorama:
        # Undistortion uses only the intrinsic fields of a pose.
        pose = Pose(photo.id, "given", 0, 0, 0, 0, 0, 0, **image.intrinsics.to_pose_fields(photo))
        longer_side = max(photo.width, photo.height)
        size = [max(1, round(length * resolution / longer_side)) for length in (photo.width, photo.height)]
        rgb = undistort_image(load_photo(db, photo.id, 2 * size[0]), photo, pose)
        resized = cv2.resize(rgb, size, interpolation=cv2.INTER_AREA)
        return PinholeViews(images=resized[None], rotations=np.eye(3)[None], hfov=pose.hfov)
    rgb = load_photo(db, photo.id, 4 * resolution)
    panorama = Camera(np.eye(3), np.zeros(3), rgb.shape[1], rgb.shape[0], PANORAMA_HFOV)
    headings = [360 * index / VIEWS_PER_PANORAMA for index in range(VIEWS_PER_PANORAMA)]
    rotations = np.array([compute_rotation(0).T @ compute_rotation(heading) for heading in headings])
    images = [
        look(rgb, panorama, Camera(rotation, np.zeros(3), resolution, resolution, _PANORAMA_VIEW_HFOV))
        for rotation in rotations
    ]
    return PinholeViews(images=np.array(images), rotations=rotations, hfov=_PANORAMA_VIEW_HFOV)


def stack_views(photo_views: list[PinholeViews]) -> tuple[np.ndarray, list[tuple[slice, ...]]]:
    """Return all views as one batch (V, H, W, 3), and the slices of each photo's views in it.

    The views are centered and padded with black, because the network would crop views of different sizes.
    """
    shapes = np.array([views.images.shape[:3] for views in photo_views])
    padded_size = -(-shapes[:, 1:].max(axis=0) // VIT_PATCH_SIZE) * VIT_PATCH_SIZE
    starts = np.c_[np.cumsum(shapes[:, 0]) - shapes[:, 0], (padded_size - shapes[:, 1:]) // 2]
    regions = [tuple(map(slice, start, start + shape)) for start, shape in zip(starts, shapes, strict=True)]
    batch = np.zeros((shapes[:, 0].sum(), *padded_size, 3), np.uint8)
    for views, region in zip(photo_views, regions, strict=True):
        batch[region] = views.images
    return batch, regions


def merge_view_depths(
    views: PinholeViews, z_depths: np.ndarray, confidences: np.ndarray, camera: Camera
) -> tuple[np.ndarray, np.ndarray]:
    """Blend `z_depths` and `confidences` (V, h, w) into the distance and confidence (H, W) of `camera`.

    Above and below the ring of a panorama, its border is extended as a vertical wall with zero confidence.
    """
    rays = camera.compute_rays()
    hfov = views.hfov if camera.is_panorama else camera.hfov
    view_camera = Camera(np.eye(3), np.zeros(3), z_depths.shape[2], z_depths.shape[1], hfov)
    inverse_depth_sum, confidence_sum, weight_sum = np.zeros((3, camera.height, camera.width), np.float32)
    for rotation, z_depth, confidence in zip(views.rotations, z_depths, confidences, strict=True):
        view_rays = rays @ rotation.astype(np.float32)
        pixels = np.nan_to_num(view_camera.project_directions(view_rays), nan=-1.0).astype(np.float32)
        weights = np.maximum(1 - np.abs(2 * pixels[..., 0] / view_camera.width - 1), 0) ** 4 + np.float32(
            1e-20
        )
        is_inside = (pixels[..., 1] >= 0) & (pixels[..., 1] <= view_camera.height)
        channels = np.dstack([1 / z_depth, confidence])
        sampled = cv2.remap(channels, pixels - 0.5, None, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
        inverse_depth_sum += weights * sampled[..., 0] * np.maximum(view_rays[..., 2], 0)
        confidence_sum += weights * sampled[..., 1] * is_inside
        weight_sum += weights
    with np.errstate(divide="ignore", over="ignore"):
        return weight_sum / inverse_depth_sum, confidence_sum / weight_sum
