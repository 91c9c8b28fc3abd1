"""Measurements of one instance in one photo, from which its track is estimated."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import cv2
import numpy as np

from stages.geometry.cameras import Camera, View
from stages.geometry.instances import Instances

SUPPORT_DIRECTIONS = np.array([(math.sin(k * math.tau / 8), math.cos(k * math.tau / 8)) for k in range(8)])
"""The directions (8, 2), in azimuth and elevation, in which a silhouette's extent is measured."""

STEREO_POINT_COUNT = 16

_MIN_HEIGHT_PX = 10
_MIN_HEIGHT_RAD = 0.012  # a smaller object is over 100 m away, and stays in the static layer
_MIN_STEREO_CONFIDENCE = 0.3
_MIN_AGREEING_POINTS = 5
_FREE_SPACE_WIDTH = 256
_FREE_SPACE_RATIO = 1.15
_MAX_TRANSIENT_FRACTION = 0.35  # windows are transparent
_OCCLUSION_RADIUS_PX = 3
_EXTREME_TOLERANCE = 0.05  # of an object's height; a mask is rounded where it is cut off
_HISTOGRAM_RANGES = [0, 256, 88, 168, 88, 168]  # of L, a and b
_HISTOGRAM_BINS = [8, 5, 5]


@dataclass(frozen=True, eq=False)
class Observation:
    """One instance, in world axes. Angles are radians, so that pinhole photos and panoramas are alike."""

    photo_id: str
    label: int
    category: int
    camera_position: np.ndarray  # (3,)
    ground: np.ndarray  # (4,) the photo's road plane: normal · p + offset is the height of a point p
    azimuth: float  # of the silhouette's center, clockwise from the y axis
    supports: np.ndarray  # (8,) the silhouette's extent along SUPPORT_DIRECTIONS, relative to `azimuth`
    is_truncated: np.ndarray  # (8,) the object may extend farther, behind a border or a nearer object
    pixel_angle: float
    stereo_points: np.ndarray  # (STEREO_POINT_COUNT, 3) on its surface, if it is static; padded with NaN
    appearance: np.ndarray  # the square root of a color histogram, which is a unit vector

    @property
    def angular_height(self) -> float:
        return float(self.supports[0] + self.supports[4])

    def compute_stereo_distance(self) -> float | None:
        """Return the median horizontal distance of `stereo_points`, or None if too few of them agree."""
        distances = np.linalg.norm(self.stereo_points[:, :2] - self.camera_position[:2], axis=1)
        distances = distances[np.isfinite(distances)]
        if len(distances) < _MIN_AGREEING_POINTS:
            return None
        median = float(np.median(distances))
        return (
            median if (np.abs(distances - median) < 1 + 0.1 * median).sum() >= _MIN_AGREEING_POINTS else None
        )


def compute_free_space(view: View) -> np.ndarray:
    """Return a coarse map (h, w) of the distance up to which `view` shows empty space."""
    depth = view.depth
    stride = max(1, depth.distance.shape[1] // _FREE_SPACE_WIDTH)
    distance = np.where(depth.usable, np.minimum(depth.distance, np.float32(1e4)), np.float32(0))
    nearest = cv2.erode(distance, np.ones((2 * stride + 1,) * 2, np.uint8))
    return nearest[stride // 2 :: stride, stride // 2 :: stride].copy()


def discard_transient_points(observation: Observation, camera: Camera, free_space: np.ndarray) -> Observation:
    """Remove all stereo points if `camera`, with its `free_space`, sees through many at another time.

    Exact and monocular depth are as confident on a moving object as on a parked one.
    """
    pixels, distances = camera.project_points(observation.stereo_points)
    fractions = pixels / (camera.width, camera.height)
    is_transient = ((fractions >= 0) & (fractions < 1)).all(axis=1)
    columns, rows = (fractions[is_transient] * free_space.shape[::-1]).astype(int).T
    is_transient[is_transient] = free_space[rows, columns] > _FREE_SPACE_RATIO * distances[is_transient] + 0.5
    if is_transient.sum() <= _MAX_TRANSIENT_FRACTION * np.isfinite(distances).sum():
        return observation
    return replace(observation, stereo_points=np.full_like(observation.stereo_points, np.nan))


def iter_observations(view: View, instances: Instances) -> Iterator[Observation]:
    """Yield an observation for each of the undistorted `instances` of `view` that is not too small."""
    labels = instances.labels
    camera = view.camera.resize(*labels.shape[::-1])
    valid_mask = cv2.resize(
        view.depth.usable.view(np.uint8), labels.shape[::-1], interpolation=cv2.INTER_NEAREST
    )
    all_rows, all_columns = np.nonzero(labels)
    all_labels = labels[all_rows, all_columns]
    bottom_rows = np.zeros(256, int)
    np.maximum.at(bottom_rows, all_labels, all_rows)
    ground = view.depth.compute_world_ground(camera)

    for label in np.unique(all_labels).tolist():
        rows = all_rows[all_labels == label]
        columns = all_columns[all_labels == label]
        if np.ptp(rows) < max(_MIN_HEIGHT_PX, _MIN_HEIGHT_RAD * camera.focal):
            continue
        if valid_mask[rows, columns].mean() < 0.5:  # the ego vehicle
            continue
        rays = camera.unproject_pixels(columns + 0.5, rows + 0.5) @ camera.rotation.T
        azimuth = math.atan2(*rays[:, :2].sum(axis=0))
        relative_azimuths = (np.arctan2(rays[:, 0], rays[:, 1]) - azimuth + math.pi) % math.tau - math.pi
        extents = SUPPORT_DIRECTIONS @ np.stack([relative_azimuths, np.arcsin(rays[:, 2])])
        supports = extents.max(axis=1)
        # Of two objects on the ground, the one that reaches lower in the image is nearer.
        is_occluder = bottom_rows > bottom_rows[label]
        is_cut = _find_cut_pixels(rows, columns, labels, is_occluder, valid_mask, camera.is_panorama)
        is_extreme = extents > supports[:, None] - (1.5 + _EXTREME_TOLERANCE * np.ptp(rows)) / camera.focal
        yield Observation(
            photo_id=view.id,
            label=label,
            category=int(instances.categories[label - 1]),
            camera_position=camera.position,
            ground=ground,
            azimuth=azimuth,
            supports=supports + 0.5 / camera.focal,
            is_truncated=(is_extreme & is_cut).any(axis=1),
            pixel_angle=1 / camera.focal,
            stereo_points=_sample_stereo_points(
                view, rows / labels.shape[0], columns / labels.shape[1], rays
            ),
            appearance=_compute_appearance(view.rgb, rows / labels.shape[0], columns / labels.shape[1]),
        )


def _find_cut_pixels(
    rows: np.ndarray,
    columns: np.ndarray,
    labels: np.ndarray,
    is_occluder: np.ndarray,
    valid_mask: np.ndarray,
    is_panorama: bool,
) -> np.ndarray:
    """Return which pixels are next to the image border, an invalid pixel, or a label with `is_occluder`."""
    height, width = labels.shape
    is_cut = np.zeros(len(rows), bool)
    for step_y, step_x in (-1, 0), (1, 0), (0, -1), (0, 1):
        y = rows + step_y * _OCCLUSION_RADIUS_PX
        x = columns + step_x * _OCCLUSION_RADIUS_PX
        is_cut |= (y < 0) | (y >= height) | (((x < 0) | (x >= width)) & (not is_panorama))
        neighbors = y % height, x % width
        is_cut |= is_occluder[labels[neighbors]] | (valid_mask[neighbors] == 0)
    return is_cut


def _sample_stereo_points(view: View, y: np.ndarray, x: np.ndarray, rays: np.ndarray) -> np.ndarray:
    """Return matched world points at evenly spaced pixels; `y` and `x` are fractions of the image size."""
    depth = view.depth
    samples = np.linspace(0, len(rays) - 1, STEREO_POINT_COUNT + 2)[1:-1].astype(int)
    height, width = depth.distance.shape
    cells = (y[samples] * height).astype(int), (x[samples] * width).astype(int)
    distances = depth.distance[cells]
    is_matched = (depth.confidence[cells] > _MIN_STEREO_CONFIDENCE) & np.isfinite(distances)
    return view.camera.position + rays[samples] * np.where(is_matched, distances, np.nan)[:, None]


def _compute_appearance(rgb: np.ndarray, y: np.ndarray, x: np.ndarray) -> np.ndarray:
    colors = rgb[(y * rgb.shape[0]).astype(int), (x * rgb.shape[1]).astype(int)]
    lab = cv2.cvtColor(colors[None], cv2.COLOR_RGB2Lab)
    lab[..., 1:] = lab[..., 1:].clip(_HISTOGRAM_RANGES[2], _HISTOGRAM_RANGES[3] - 1)
    histogram = cv2.calcHist([lab], [0, 1, 2], None, _HISTOGRAM_BINS, _HISTOGRAM_RANGES).ravel()
    return np.sqrt(histogram / histogram.sum())
