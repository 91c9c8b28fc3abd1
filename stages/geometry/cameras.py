"""Pinhole and panoramic cameras in a local east-north-up frame, and the images that belong to them."""

import math
from dataclasses import dataclass, replace

import numpy as np

from stages.geometry.instances import ViewObjects

PANORAMA_HFOV = 360.0
"""The `hfov` of an equirectangular camera."""

_CAMERA_TO_BODY = np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]])


def compute_rotation(heading: float, pitch: float = 0.0, roll: float = 0.0) -> np.ndarray:
    """Return the camera-to-world rotation (3, 3) of a camera whose axes are right, down and forward.

    `heading`, `pitch` and `roll` are in degrees. `heading` runs clockwise from the world's y axis.
    """
    angles = np.radians([heading, pitch, roll])
    cos_heading, cos_pitch, cos_roll = np.cos(angles)
    sin_heading, sin_pitch, sin_roll = np.sin(angles)
    heading_rotation = np.array([[cos_heading, sin_heading, 0], [-sin_heading, cos_heading, 0], [0, 0, 1]])
    pitch_rotation = np.array([[1, 0, 0], [0, cos_pitch, -sin_pitch], [0, sin_pitch, cos_pitch]])
    roll_rotation = np.array([[cos_roll, 0, sin_roll], [0, 1, 0], [-sin_roll, 0, cos_roll]])
    return heading_rotation @ pitch_rotation @ roll_rotation @ _CAMERA_TO_BODY


def compute_angles(rotation: np.ndarray) -> tuple[float, float, float]:
    """Return the heading, pitch and roll in degrees of a camera-to-world `rotation` (3, 3).

    The roll of a camera that points straight up or down is defined as 0.
    """
    right, down, forward = rotation.T
    horizontal_length = math.hypot(forward[0], forward[1])
    if horizontal_length < 1e-9:
        heading = math.atan2(-right[1], right[0])
        roll = 0.0
    else:
        heading = math.atan2(forward[0], forward[1])
        roll = math.atan2(-right[2], -down[2])
    pitch = math.atan2(forward[2], horizontal_length)
    return math.degrees(heading) % 360, math.degrees(pitch), math.degrees(roll)


@dataclass(frozen=True, eq=False)
class Camera:
    """A pinhole camera with square pixels and a centered principal point, or an equirectangular camera.

    The top-left corner of the image has pixel coordinates (0, 0), so pixel centers are at half-integers.
    """

    rotation: np.ndarray  # (3, 3) camera to world
    position: np.ndarray  # (3,) meters
    width: int
    height: int
    hfov: float  # degrees

    @property
    def is_panorama(self) -> bool:
        return self.hfov == PANORAMA_HFOV

    @property
    def focal(self) -> float:
        """The focal length in pixels, which equals the pixels per radian at the image center."""
        if self.is_panorama:
            return self.width / math.tau
        return self.width / 2 / math.tan(math.radians(self.hfov) / 2)

    @property
    def forward(self) -> np.ndarray:
        """The optical axis (3,) in world axes."""
        return self.rotation[:, 2]

    @property
    def intrinsic_matrix(self) -> np.ndarray:
        """The calibration matrix K (3, 3) of a pinhole camera."""
        return np.array([[self.focal, 0, self.width / 2], [0, self.focal, self.height / 2], [0, 0, 1]])

    def resize(self, width: int, height: int) -> "Camera":
        """Return a camera of `width` by `height` pixels with the same pose and horizontal field of view."""
        return replace(self, width=width, height=height)

    def compute_rays(self) -> np.ndarray:
        """Return the unit directions (H, W, 3) float32 through the pixel centers, in camera axes."""
        x = np.arange(self.width, dtype=np.float32)[None] + 0.5
        y = np.arange(self.height, dtype=np.float32)[:, None] + 0.5
        return self.unproject_pixels(x, y)

    def unproject_pixels(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return the unit directions (..., 3), in camera axes, through the pixel coordinates `x` and `y`."""
        u = (x - self.width / 2) / self.focal
        v = y - self.height / 2
        if self.is_panorama:
            v = v * (math.pi / self.height)
            components = np.cos(v) * np.sin(u), np.sin(v), np.cos(v) * np.cos(u)
        else:
            v = v / self.focal
            z = 1 / np.sqrt(u * u + v * v + 1)
            components = u * z, v * z, z
        return np.stack(np.broadcast_arrays(*components), axis=-1)

    def project_directions(self, directions: np.ndarray) -> np.ndarray:
        """Return the pixel coordinates (..., 2) of `directions` (..., 3) in camera axes.

        Directions behind a pinhole camera give NaN.
        """
        x, y, z = np.moveaxis(directions, -1, 0)
        if self.is_panorama:
            u = np.arctan2(x, z) * self.focal
            v = np.arctan2(y, np.hypot(x, z)) * (self.height / math.pi)
        else:
            scale = self.focal / np.where(z > 1e-9, z, np.nan)
            u = x * scale
            v = y * scale
        return np.stack([u + self.width / 2, v + self.height / 2], axis=-1)

    def unproject_distances(self, distance: np.ndarray) -> np.ndarray:
        """Return the world points (H, W, 3) that lie `distance` (H, W) meters along each pixel's ray."""
        return (self.compute_rays() * distance[..., None]) @ self.rotation.T + self.position

    def project_points(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the pixel coordinates (..., 2) and distances (...) in meters of world `points` (..., 3)."""
        camera_points = (points - self.position) @ self.rotation
        return self.project_directions(camera_points), np.linalg.norm(camera_points, axis=-1)


@dataclass(frozen=True, eq=False)
class DepthMap:
    """The geometry of one photo. It spans the photo's field of view, at a resolution of its own."""

    distance: np.ndarray  # (h, w) float32 meters along the ray; inf is sky; never NaN
    confidence: np.ndarray  # (h, w) float32; 0 for an extrapolated value, 1 for a certain match
    usable: np.ndarray  # (h, w) bool; False on the ego vehicle, logos and padding
    ground: np.ndarray  # (4,) the road plane in camera axes: unit normal (up), then camera height

    def compute_world_ground(self, camera: Camera) -> np.ndarray:
        """Return the road plane (4,) in the world of `camera`: normal · p + offset is a point's height."""
        normal = camera.rotation @ self.ground[:3]
        return np.append(normal, self.ground[3] - normal @ camera.position)

    def compute_road_inverse_distance(self, rays: np.ndarray) -> np.ndarray:
        """Return 1/meters (...) to the road along `rays` (..., 3) in camera axes; negative above it."""
        return rays @ (self.ground[:3] / -max(self.ground[3], 0.1)).astype(np.float32)


@dataclass(frozen=True, eq=False)
class View:
    """A posed, undistorted photo with its depth map."""

    id: str
    camera: Camera  # has the size of `rgb`
    rgb: np.ndarray  # (H, W, 3) uint8
    depth: DepthMap
    objects: ViewObjects | None = None  # None if no objects have been separated from the street
    inpainted: np.ndarray | None = None  # bool, like `depth.usable`: True where an object has been removed


@dataclass(frozen=True, eq=False)
class Frame:
    """One rendered pinhole image. Pixels that no photo observes are inpainted."""

    camera: Camera
    rgb: np.ndarray  # (H, W, 3) uint8
    distance: np.ndarray  # (h, w) float32 meters along the ray; inf is sky; may be coarser than `rgb`
    seen: np.ndarray  # (h, w) float32; 0 where the color is inpainted, 1 where a photo observes it
    ground: np.ndarray  # (4,) as in DepthMap
