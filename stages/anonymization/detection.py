"""Tiled detection of people and vehicles in images of any size, including panoramas."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

ObjectDetector = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""A function with the signature of `DetrDetector.detect_objects`."""

_PERSON_CLASS = 1
_VEHICLE_CLASSES = [3, 4, 6, 7, 8]  # COCO's car, motorcycle, bus, train and truck.
# A false person is blurred, whereas a false vehicle is only searched for plates.
_PERSON_THRESHOLD = 0.5
_VEHICLE_THRESHOLD = 0.3
_MIN_DETECTABLE_HEIGHT_PX = 44  # From this height in its input, the detector finds most people.
_MIN_IDENTIFIABLE_HEIGHT_PX = 80  # From this height of a person or vehicle, a face or plate is legible.
_MIN_SCALE = _MIN_DETECTABLE_HEIGHT_PX / _MIN_IDENTIFIABLE_HEIGHT_PX
_DEFAULT_INPUT_SIDE = 896  # The long side of the detector's input.
_MAX_INPUT_SIDE = 1152  # The input grows up to this size to maintain _MIN_SCALE.
_TILE_SIDE = round(_MAX_INPUT_SIDE / _MIN_SCALE)
_TILE_OVERLAP = 1 / 8
_HORIZON_BAND = 0.35, 0.63  # The rows of a panorama that contain distant objects, as fractions of its height.


@dataclass(frozen=True)
class BoundingBox:
    """A box in pixels. In a panorama, `right` may be beyond the seam."""

    left: float
    top: float
    right: float
    bottom: float

    @property
    def width(self) -> float:
        return self.right - self.left

    @property
    def height(self) -> float:
        return self.bottom - self.top

    def add_margin(self, horizontal: float, vertical: float) -> "BoundingBox":
        """Return this box, extended by these numbers of pixels on each side."""
        return BoundingBox(
            self.left - horizontal, self.top - vertical, self.right + horizontal, self.bottom + vertical
        )


class Detections(NamedTuple):
    """The N raw outputs of the detector for all tiles of an image. An object can have several."""

    probabilities: np.ndarray  # (N, 92) of the COCO classes
    boxes: np.ndarray  # (N, 4) left, top, right and bottom in pixels, as in BoundingBox
    tiles: np.ndarray  # (N, 4) the part of the image that the detector saw, in the same form
    is_reliable: np.ndarray  # (N,) bool; False for a small box in the full image, which a tile resolves


def detect_in_tiles(detect_objects: ObjectDetector, rgb: np.ndarray, is_panorama: bool) -> Detections:
    """Run `detect_objects` on all of `rgb` (H, W, 3) uint8, and on tiles of it if it is large."""
    results = []
    windows = _plan_windows(rgb.shape[0], rgb.shape[1], is_panorama)
    for index, (rows, columns) in enumerate(windows):
        size = np.array([len(columns), len(rows)])
        scale = max(_DEFAULT_INPUT_SIDE / size.max(), _MIN_SCALE if size.max() <= _TILE_SIDE else 0)
        input_size = np.ceil(size * min(1, scale)).astype(int)
        window = rgb[rows.start : rows.stop].take(columns, axis=1, mode="wrap")
        window = cv2.resize(window, input_size.tolist(), interpolation=cv2.INTER_AREA)
        probabilities, corners = detect_objects(window)
        is_reliable = np.ones(len(corners), bool)
        if index == 0 and len(windows) > 1:
            is_reliable = np.ptp(corners[..., 1], axis=1) * input_size[1] >= _MIN_DETECTABLE_HEIGHT_PX
        boxes = (corners * size + (columns.start, rows.start)).reshape(-1, 4)
        tiles = np.tile([columns.start, rows.start, columns.stop, rows.stop], (len(boxes), 1))
        results.append(Detections(probabilities, boxes, tiles, is_reliable))
    return Detections(*map(np.concatenate, zip(*results, strict=True)))


def select_people_and_vehicles(detections: Detections) -> tuple[list[BoundingBox], list[BoundingBox]]:
    """Return the boxes in which faces and in which license plates are redacted."""
    probabilities = detections.probabilities * detections.is_reliable[:, None]
    is_person = probabilities[:, _PERSON_CLASS] > _PERSON_THRESHOLD
    is_vehicle = probabilities[:, _VEHICLE_CLASSES].sum(axis=1) > _VEHICLE_THRESHOLD
    people = [BoundingBox(*box) for box in detections.boxes[is_person].tolist()]
    vehicles = [BoundingBox(*box) for box in detections.boxes[is_vehicle].tolist()]
    return people, vehicles


def _plan_windows(height: int, width: int, is_panorama: bool) -> list[tuple[range, range]]:
    """Return the rows and columns of the full image, followed by overlapping tiles if it is too large."""
    rows = range(height)
    columns = range(round(width * (1 + _TILE_OVERLAP)) if is_panorama else width)
    windows = [(rows, columns)]
    if max(len(rows), len(columns)) > _TILE_SIDE:
        if is_panorama:
            rows = range(*(round(fraction * height) for fraction in _HORIZON_BAND))
        windows += [
            (tile_rows, tile_columns)
            for tile_rows in _split_range(rows)
            for tile_columns in _split_range(columns)
        ]
    return windows


def _split_range(indices: range) -> list[range]:
    length = min(len(indices), _TILE_SIDE)
    count = math.ceil((len(indices) - length) / (length * (1 - _TILE_OVERLAP))) + 1
    starts = np.linspace(indices.start, indices.stop - length, count).astype(int).tolist()
    return [range(start, start + length) for start in starts]
