"""Extraction of RootSIFT keypoints for matching, and of line segments for gravity estimation."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from stages.depth.sfm.intrinsics import CameraIntrinsics
from stages.depth.sfm.types import ImageFeatures
from stages.geometry.cameras import PANORAMA_HFOV, Camera, compute_rotation
from stages.geometry.instances import CATEGORIES, Instances
from stages.geometry.panorama import look
from stages.store.database import Database
from stages.store.images import load_mask, load_photo
from stages.store.instances import load_instances
from stages.store.schema import Photo

_FACE_HEADINGS = (0, 90, 180, 270)
_FACE_HFOV = 96.0  # The faces of a panorama overlap, so that no descriptor is cut by a seam.
_MIN_SEGMENT_LENGTH_PX = 20
_MOVING_CATEGORIES = [CATEGORIES.index("cyclist"), CATEGORIES.index("person")]
# Most vehicles are parked, and a photo that they fill cannot be posed without them.
_MIN_STREET_KEYPOINT_FRACTION = 0.8


class _RawFeatures(NamedTuple):
    keypoints: np.ndarray  # (F, 2)
    sizes: np.ndarray  # (F,) diameters in pixels
    orientations: np.ndarray  # (F,)
    descriptors: np.ndarray  # (F, 128)
    line_segments: np.ndarray  # (E, 2, 2)


def extract_features(
    db: Database, photo: Photo, megapixels: float, max_count: int, *, exclude_objects: bool = False
) -> ImageFeatures:
    """Extract up to `max_count` keypoints from `photo` at `megapixels`, or 2.56 times that for a panorama.

    With `exclude_objects`, keypoints on its stored instances are dropped: always on people and cyclists, and
    on vehicles if most keypoints remain.
    """
    is_panorama = photo.projection == "equirectangular"
    width = math.sqrt(megapixels * 1e6 * photo.width / photo.height) * (1.6 if is_panorama else 1)
    gray = cv2.cvtColor(load_photo(db, photo.id, round(width)), cv2.COLOR_RGB2GRAY)
    valid_mask = np.full_like(gray, 255)
    if (stored_mask := load_mask(db, photo.id)) is not None:
        valid_mask = cv2.resize(
            stored_mask.astype(np.uint8), gray.shape[::-1], interpolation=cv2.INTER_NEAREST
        )
    pixel_size = 1 / gray.shape[1]
    if is_panorama:
        intrinsics = CameraIntrinsics.from_metadata(photo)
        faces = _detect_in_faces(gray, valid_mask, intrinsics, max_count // len(_FACE_HEADINGS))
        raw = _RawFeatures(*map(np.concatenate, zip(*faces, strict=True)))
    else:
        raw = _detect_features(gray, valid_mask, max_count)
        center = np.array(gray.shape[::-1]) / 2
        raw = raw._replace(
            keypoints=(raw.keypoints - center) * pixel_size,
            line_segments=(raw.line_segments - center) * pixel_size,
        )
    if exclude_objects and db.get_item_path("instances", photo.id).exists():
        raw = _drop_object_keypoints(raw, load_instances(db, photo.id))
    return ImageFeatures(
        keypoints=raw.keypoints,
        sigmas=pixel_size * np.hypot(0.4, 0.08 * raw.sizes),
        orientations=raw.orientations,
        descriptors=raw.descriptors,
        line_segments=raw.line_segments,
        pixel_size=pixel_size,
    )


def _drop_object_keypoints(raw: _RawFeatures, instances: Instances) -> _RawFeatures:
    """The keypoints of `raw` are relative to the image center, in units of the image width."""
    size = np.array(instances.labels.shape[::-1])
    x, y = (raw.keypoints * size[0] + size / 2).astype(int).clip(0, size - 1).T
    labels = instances.labels[y, x]
    is_selected = ~np.append(False, np.isin(instances.categories, _MOVING_CATEGORIES))[labels]
    if np.count_nonzero(labels == 0) >= _MIN_STREET_KEYPOINT_FRACTION * is_selected.sum():
        is_selected = labels == 0
    return raw._replace(
        keypoints=raw.keypoints[is_selected],
        sizes=raw.sizes[is_selected],
        orientations=raw.orientations[is_selected],
        descriptors=raw.descriptors[is_selected],
    )


def _detect_in_faces(
    gray: np.ndarray, valid_mask: np.ndarray, intrinsics: CameraIntrinsics, max_count: int
) -> Iterator[_RawFeatures]:
    """Yield the features of four pinhole faces of a panorama, in the panorama's normalized coordinates.

    The lateral faces show facades with the same perspective from anywhere on a street.
    """
    panorama = Camera(compute_rotation(0), np.zeros(3), gray.shape[1], gray.shape[0], PANORAMA_HFOV)
    width = round(2 * panorama.focal * math.tan(math.radians(_FACE_HFOV) / 2))

    def map_to_panorama(face: Camera, pixels: np.ndarray) -> np.ndarray:
        rays = face.unproject_pixels(*pixels.reshape(-1, 2).T) @ face.rotation.T @ panorama.rotation
        return intrinsics.project_directions(rays).reshape(pixels.shape)

    for heading in _FACE_HEADINGS:
        face = Camera(compute_rotation(heading), np.zeros(3), width, round(width * 0.9), _FACE_HFOV)
        face_mask = look(valid_mask, panorama, face)
        face_mask[:, np.abs(np.arange(width) + 0.5 - width / 2) > face.focal] = (
            0  # Keep the central 90 degrees.
        )
        raw = _detect_features(look(gray, panorama, face), face_mask, max_count)
        yield raw._replace(
            keypoints=map_to_panorama(face, raw.keypoints),
            line_segments=map_to_panorama(face, raw.line_segments),
        )


def _detect_features(gray: np.ndarray, valid_mask: np.ndarray, max_count: int) -> _RawFeatures:
    """Return the features of a pinhole image, in pixels."""
    # Without equalization, sunlit trees would take all keypoints from the road and the shadows.
    equalized = cv2.createCLAHE(3.0, (6, 6)).apply(gray)
    sift = cv2.SIFT.create(max_count, contrastThreshold=0.02, enable_precise_upscale=True)
    keypoints, histograms = sift.detectAndCompute(equalized, valid_mask)
    attributes = np.array([(*point.pt, point.size, point.angle) for point in keypoints]).reshape(-1, 4)
    histograms = histograms if keypoints else np.zeros((0, 128))
    descriptors = np.sqrt(histograms / np.maximum(histograms.sum(axis=1, keepdims=True), 1))
    return _RawFeatures(
        keypoints=attributes[:, :2] + 0.5,
        sizes=attributes[:, 2],
        orientations=attributes[:, 3],
        descriptors=descriptors.astype(np.float32),
        line_segments=_detect_line_segments(gray, valid_mask) + 0.5,
    )


def _detect_line_segments(gray: np.ndarray, valid_mask: np.ndarray) -> np.ndarray:
    lines = cv2.createLineSegmentDetector(scale=0.6).detect(gray)[0]
    segments = np.zeros((0, 2, 2)) if lines is None else lines.reshape(-1, 2, 2).astype(float)
    x, y = segments.mean(axis=1).clip(0, np.array(gray.shape[::-1]) - 1).astype(int).T
    lengths = np.linalg.norm(segments[:, 1] - segments[:, 0], axis=1)
    return segments[(lengths >= _MIN_SEGMENT_LENGTH_PX) & (valid_mask[y, x] > 0)]
