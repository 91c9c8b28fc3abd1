"""Loading of photos for stereo: undistorted, at the resolution of the depth map, and with their masks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from stages.geometry.cameras import Camera, DepthMap
from stages.geometry.geodesy import LocalFrame
from stages.stereo.ego_mask import PIXELS_PER_RADIAN, segment_ego_vehicle
from stages.stereo.ground_plane import intersect_ground
from stages.stereo.settings import StereoSettings
from stages.stereo.sky_segmentation import segment_sky
from stages.stereo.source_views import ImagePyramid, build_pyramid, convert_to_ycrcb, resize_mask
from stages.store.database import Database
from stages.store.images import is_user_mask, load_mask, load_posed_photo, undistort_image
from stages.store.schema import Pose


@dataclass(frozen=True, eq=False)
class StereoImage:
    """A posed photo on the pixel grid of its depth map."""

    pose: Pose
    rgb: np.ndarray  # (H, W, 3) uint8
    ycrcb: np.ndarray  # (H, W, 3) uint8
    valid_mask: np.ndarray  # (H, W) bool: False on the ego vehicle and on masked pixels
    sky_mask: np.ndarray  # (H, W) bool
    pyramid: ImagePyramid

    @property
    def scene_mask(self) -> np.ndarray:
        """The pixels (H, W) whose depth has to be estimated."""
        return self.valid_mask & ~self.sky_mask

    def create_camera(self, frame: LocalFrame) -> Camera:
        return frame.create_camera(self.pose.geo, self.rgb.shape[1], self.rgb.shape[0], self.pose.hfov)

    def compose_depth_map(
        self, rays: np.ndarray, distance: np.ndarray, confidence: np.ndarray, ground: np.ndarray
    ) -> DepthMap:
        """Combine `distance` and `confidence` (h, w) along `rays` (h, w, 3) with the masks of this image.

        The sky is at infinity, and invalid pixels have the distance of the `ground` plane (4,).
        """
        size = distance.shape[::-1]
        valid_mask = resize_mask(self.valid_mask, *size)
        sky_mask = resize_mask(self.sky_mask, *size)
        distance = np.where(sky_mask, np.float32(np.inf), distance)
        distance[~valid_mask] = intersect_ground(rays[~valid_mask], ground)
        confidence = np.where(sky_mask, np.float32(0.5), confidence) * valid_mask
        return DepthMap(distance=distance, confidence=confidence, usable=valid_mask, ground=ground)


def load_stereo_image(db: Database, id: str, settings: StereoSettings, ego_mask: np.ndarray) -> StereoImage:
    """Load photo `id`. If the user supplied a mask for it, that replaces `ego_mask` (h, w)."""
    photo = db.photos[id]
    pose = db.poses[id]
    max_pixels = settings.panorama_pixels if photo.projection == "equirectangular" else settings.photo_pixels
    width = min(photo.width, round(math.sqrt(max_pixels * photo.width / photo.height)))
    size = width, max(1, round(width * photo.height / photo.width))
    # An object close to one camera is small in the next, so the pyramid starts at twice the resolution.
    camera, full_rgb = load_posed_photo(db, photo, pose, LocalFrame(pose.lat, pose.lon), 2 * width)
    rgb = cv2.resize(full_rgb, size, interpolation=cv2.INTER_AREA)
    valid_mask = resize_mask(~ego_mask, *size)
    if (stored_mask := load_mask(db, id)) is not None:
        stored_mask = resize_mask(
            undistort_image(stored_mask.astype(np.uint8) * 255, photo, pose) > 127, *size
        )
        valid_mask = stored_mask if is_user_mask(db, id) else stored_mask & valid_mask
    return StereoImage(
        pose=pose,
        rgb=rgb,
        ycrcb=convert_to_ycrcb(rgb),
        valid_mask=valid_mask,
        sky_mask=segment_sky(camera.resize(*size), rgb),
        pyramid=build_pyramid(full_rgb, valid_mask),
    )


def compute_ego_mask(db: Database, sample_ids: Sequence[str]) -> np.ndarray:
    """Return the mask (h, w) of everything that moves with the camera that took the photos `sample_ids`."""
    poses = [db.poses[id] for id in sample_ids]
    frame = LocalFrame(poses[0].lat, poses[0].lon)
    width = max(256, round(math.radians(poses[0].hfov) * PIXELS_PER_RADIAN))
    samples = [load_posed_photo(db, db.photos[pose.id], pose, frame, width) for pose in poses]
    cameras, images = zip(*samples, strict=True)
    erased_mask = np.logical_and.reduce(
        [_load_erased_mask(db, pose, *images[0].shape[1::-1]) for pose in poses]
    )
    return segment_ego_vehicle(cameras, images, segment_sky(cameras[0], images[0]), erased_mask)


def _load_erased_mask(db: Database, pose: Pose, width: int, height: int) -> np.ndarray:
    """Return a mask (height, width) that is True on the masked pixels of the undistorted photo."""
    valid_mask = load_mask(db, pose.id)
    if valid_mask is None:
        return np.zeros((height, width), bool)
    resized = resize_mask(valid_mask, width, height).astype(np.uint8) * 255
    return undistort_image(resized, db.photos[pose.id], pose) <= 127
