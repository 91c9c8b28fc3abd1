"""Camera models with lens distortion.

Image points are in normalized coordinates: relative to the image center, in units of the image width.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from stages.geometry.cameras import PANORAMA_HFOV
from stages.store.schema import Photo, Pose, Projection

_DEFAULT_HFOV = {"perspective": 70.0, "fisheye": 130.0, "equirectangular": PANORAMA_HFOV}
_MAX_UNDISTORTED_HFOV = 110.0


@dataclass(frozen=True)
class CameraIntrinsics:
    """A camera model with a centered principal point and OpenCV's radial or fisheye distortion terms."""

    projection: Projection
    focal: float  # Divided by the image width.
    k1: float = 0.0
    k2: float = 0.0

    @classmethod
    def from_metadata(cls, photo: Photo) -> "CameraIntrinsics":
        """Return undistorted intrinsics with the field of view of `photo`, or with a default one."""
        half_hfov = math.radians(photo.hfov or _DEFAULT_HFOV[photo.projection]) / 2
        half_width = math.tan(half_hfov) if photo.projection == "perspective" else half_hfov
        return cls(photo.projection, 0.5 / half_width)

    @classmethod
    def from_pose(cls, photo: Photo, pose: Pose) -> "CameraIntrinsics":
        """Return the intrinsics that are stored in the `pose` of `photo`."""
        if pose.lens_focal:
            return cls(photo.projection, pose.lens_focal, pose.k1, pose.k2)
        return cls.from_metadata(replace(photo, hfov=pose.hfov))

    @property
    def is_panorama(self) -> bool:
        return self.projection == "equirectangular"

    @property
    def parameters(self) -> np.ndarray:
        """The variables (3,) of bundle adjustment: log focal length, k1 and k2."""
        return np.array([math.log(self.focal), self.k1, self.k2])

    def apply_update(self, delta: np.ndarray) -> "CameraIntrinsics":
        """Return intrinsics with `delta` (3,) added to `parameters`. A panorama is returned unchanged."""
        if self.is_panorama:
            return self
        log_focal, k1, k2 = (self.parameters + delta).tolist()
        return CameraIntrinsics(self.projection, math.exp(log_focal), k1, k2)

    def project_directions(self, directions: np.ndarray) -> np.ndarray:
        """Return the image points (M, 2) of `directions` (M, 3) in camera coordinates."""
        x, y, z = directions.T
        if self.is_panorama:
            return np.stack([np.arctan2(x, z), np.arctan2(y, np.hypot(x, z))], axis=1) * self.focal
        off_axis = np.hypot(x, y) + 1e-12
        angle = np.arctan2(off_axis, z)
        undistorted = angle if self.projection == "fisheye" else np.tan(np.minimum(angle, 1.5))
        return directions[:, :2] * (self.focal * self._distort_radius(undistorted) / off_axis)[:, None]

    def unproject_points(self, image_points: np.ndarray) -> np.ndarray:
        """Return the unit rays (M, 3) in camera coordinates through `image_points` (M, 2)."""
        u, v = image_points.T / self.focal
        if self.is_panorama:
            return np.stack([np.cos(v) * np.sin(u), np.sin(v), np.cos(v) * np.cos(u)], axis=1)
        radius = np.hypot(u, v) + 1e-12
        # The polynomial has no closed-form inverse and is not monotonic outside the image, so use a table.
        table = np.linspace(0, 3, 1500)
        undistorted = np.interp(radius, np.maximum.accumulate(self._distort_radius(table)), table)
        angle = undistorted if self.projection == "fisheye" else np.arctan(undistorted)
        return np.stack([u / radius * np.sin(angle), v / radius * np.sin(angle), np.cos(angle)], axis=1)

    def compute_relative_difference(self, other: "CameraIntrinsics") -> float:
        """Return the largest relative difference from `other` in the off-axis angle of an image point."""
        image_points = np.array([[0.1, 0], [0.3, 0], [0.5, 0]])
        angles = np.arccos(self.unproject_points(image_points)[:, 2])
        other_angles = np.arccos(other.unproject_points(image_points)[:, 2])
        return float(np.abs(angles / other_angles - 1).max())

    def to_pose_fields(self, photo: Photo) -> dict[str, float]:
        """Return the intrinsic fields of a `Pose`. Its `hfov` is the widest pinhole that `photo` fills."""
        if self.is_panorama:
            return {"hfov": PANORAMA_HFOV}
        if self.projection == "perspective" and not (self.k1 or self.k2):
            return {"hfov": 2 * math.degrees(math.atan(0.5 / self.focal))}
        ramp = np.linspace(0, 0.5, 17)
        edge = np.full(17, 0.5)
        aspect = np.array([1, photo.height / photo.width])
        border_rays = self.unproject_points(np.stack([np.r_[ramp, edge], np.r_[edge, ramp]], axis=1) * aspect)
        tangents = (border_rays[:, :2] / aspect).max(axis=1) / np.maximum(border_rays[:, 2], 1e-6)
        hfov = min(2 * math.degrees(math.atan(tangents.min())), _MAX_UNDISTORTED_HFOV)
        return {"hfov": hfov, "lens_focal": self.focal, "k1": self.k1, "k2": self.k2}

    def _distort_radius(self, radius: np.ndarray) -> np.ndarray:
        return radius * (1 + radius**2 * (self.k1 + self.k2 * radius**2))


def group_by_intrinsics(
    intrinsics: list[CameraIntrinsics], image_indices: np.ndarray
) -> list[tuple[CameraIntrinsics, np.ndarray]]:
    """Return each distinct value of the per-image `intrinsics` with its rows in `image_indices` (M,)."""
    groups = {model: group for group, model in enumerate(dict.fromkeys(intrinsics))}
    row_groups = np.array([groups[model] for model in intrinsics])[image_indices]
    return [(model, np.flatnonzero(row_groups == group)) for model, group in groups.items()]
