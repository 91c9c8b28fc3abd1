"""The data types of structure from motion. World coordinates are east, north and up, in meters."""

from dataclasses import dataclass

import numpy as np

from stages.depth.sfm.intrinsics import CameraIntrinsics
from stages.geometry.cameras import Camera
from stages.store.schema import Photo

UP = np.array([0.0, 0.0, 1.0])
_ANCHOR_SIGMA_M = 0.1  # During reconstruction. Pose graph optimization removes the remaining offset.


@dataclass(frozen=True, eq=False)
class ImageFeatures:
    """The F keypoints and E line segments of an image. Lengths are in normalized image coordinates."""

    keypoints: np.ndarray  # (F, 2)
    sigmas: np.ndarray  # (F,) standard deviation of each keypoint's position
    orientations: np.ndarray  # (F,) degrees, 0 to 360
    descriptors: np.ndarray  # (F, 128) float32, of unit length
    line_segments: np.ndarray  # (E, 2, 2) end points
    pixel_size: float  # at the resolution of detection


@dataclass(frozen=True, eq=False)
class SfmImage:
    """A photo in a window. An anchor already has a pose, which constrains the poses of the other images."""

    photo: Photo
    features: ImageFeatures
    intrinsics: CameraIntrinsics  # From the metadata, or from the stored pose of an anchor.
    gps_position: np.ndarray  # (3,) in the window's frame
    gps_sigma: np.ndarray  # (3,) meters
    anchor: Camera | None = None

    @property
    def prior_position(self) -> np.ndarray:
        """The position (3,) of an anchor, or else the GPS position."""
        return self.anchor.position if self.anchor else self.gps_position

    @property
    def prior_sigma(self) -> np.ndarray:
        return np.full(3, _ANCHOR_SIGMA_M) if self.anchor else self.gps_sigma

    @property
    def camera_key(self) -> tuple[object, ...]:
        """Identifies the physical camera."""
        return self.photo.device, self.photo.projection, self.photo.width, self.photo.height, self.photo.hfov

    @property
    def intrinsics_key(self) -> tuple[object, ...]:
        """Images with equal keys share their intrinsics in bundle adjustment."""
        return self.camera_key, self.intrinsics, self.anchor is None

    def compute_gps_residual(self, position: np.ndarray) -> float:
        """Return the horizontal distance from `position` (3,) to the GPS position, in standard deviations."""
        return float(np.linalg.norm((position - self.gps_position)[:2]) / self.gps_sigma[0])


@dataclass(frozen=True, eq=False)
class SfmCameras:
    """The estimated cameras of N images."""

    rotations: np.ndarray  # (N, 3, 3) camera to world
    positions: np.ndarray  # (N, 3)
    intrinsics: list[CameraIntrinsics]


@dataclass(frozen=True, eq=False)
class FeatureTracks:
    """M observations of 3D points, sorted by point. Point indices are consecutive from 0."""

    point_indices: np.ndarray  # (M,)
    image_indices: np.ndarray  # (M,)
    keypoints: np.ndarray  # (M, 2)
    sigmas: np.ndarray  # (M,)

    @property
    def point_count(self) -> int:
        return int(self.point_indices[-1]) + 1 if len(self.point_indices) else 0

    def select_observations(self, mask: np.ndarray) -> "FeatureTracks":
        """Return the observations in `mask` (M,) bool, without the points that then have fewer than two."""
        mask = mask & (np.bincount(self.point_indices, mask)[self.point_indices] >= 2)
        return FeatureTracks(
            point_indices=np.unique(self.point_indices[mask], return_inverse=True)[1],
            image_indices=self.image_indices[mask],
            keypoints=self.keypoints[mask],
            sigmas=self.sigmas[mask],
        )


@dataclass(frozen=True, eq=False)
class TwoViewGeometry:
    """A verified edge of the view graph: the relative pose and the inlier matches of two images."""

    first: int  # Image index.
    second: int
    matches: np.ndarray  # (K, 2) keypoint indices in the first and the second image
    rotation: np.ndarray  # (3, 3) from the second camera's coordinates to the first's
    direction: np.ndarray  # (3,) unit baseline in the first camera's coordinates; zero without parallax
    depths: np.ndarray  # (K, 2) distance of each match from both cameras, in baselines; NaN if uncertain
    is_stationary: bool  # Stronger than a lack of parallax, which distant matches also cause.

    @property
    def has_baseline(self) -> bool:
        return bool(self.direction.any())


def stack_image_pairs(edges: list[TwoViewGeometry]) -> np.ndarray:
    """Return the image indices (L, 2) of `edges`."""
    return np.array([(edge.first, edge.second) for edge in edges], int).reshape(-1, 2)


def normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    """Scale `vectors` (..., D) to unit length. A zero vector stays zero."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
