"""Redaction of the heads of people, the license plates of vehicles, and the nadir of a panorama."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from stages.anonymization.detection import BoundingBox

PlateSegmenter = Callable[[np.ndarray], np.ndarray]
"""A function with the signature of `PlateNetwork.predict_probabilities`."""

_NADIR_RADIUS_DEG = 40
_CELLS_PER_HEAD = 2.5
_MIN_CELL_SIZE_PX = 3
_CHARACTERS_PER_VEHICLE_HEIGHT = 18  # A car is as tall as 18 characters of its plate.
_MIN_CHARACTER_HEIGHT_PX = 2.0
_ROOF_FRACTION = 0.3  # The fraction of a vehicle's height that is too high for a plate.
# Plates are searched at two scales, because the box of a truck overestimates the character height and a
# truncated box underestimates it.
_INPUT_CHARACTER_HEIGHTS_PX = 5, 11
_MAX_UPSAMPLING = 1.5
# Hysteresis thresholds: a plate is a connected region above the low one, with a peak above the high one.
_PLATE_LOW_THRESHOLD = 0.4
_PLATE_HIGH_THRESHOLD = 0.8


class _RedactionRegion(NamedTuple):
    box: BoundingBox
    cell_size: float  # The size in pixels of the finest detail that remains.


def redact_image(
    segment_plates: PlateSegmenter,
    rgb: np.ndarray,
    people: Iterable[BoundingBox],
    vehicles: Iterable[BoundingBox],
    is_panorama: bool,
) -> np.ndarray:
    """Return a copy of `rgb` (H, W, 3) uint8 with the heads of `people` and plates of `vehicles` blurred."""
    regions = [_estimate_head_region(person) for person in people]
    for vehicle in vehicles:
        regions += _iter_plate_regions(segment_plates, rgb, vehicle, is_panorama)
    redacted = rgb.copy()
    for box, cell_size in regions:
        _blur_box(redacted, box, max(cell_size, _MIN_CELL_SIZE_PX), is_panorama)
    return redacted


def mask_nadir(valid_mask: np.ndarray) -> np.ndarray:
    """Return a copy of the equirectangular `valid_mask` (H, W) bool that is False around the bottom pole.

    The operator of the camera is there, too distorted for the detector.
    """
    result = valid_mask.copy()
    result[int(len(valid_mask) * (1 - _NADIR_RADIUS_DEG / 180)) :] = False
    return result


def _estimate_head_region(person: BoundingBox) -> _RedactionRegion:
    """Select the top third of a standing person, and more of a seated, lying or truncated one."""
    height = min(person.height, max(person.height / 3, person.width))
    head = replace(person, bottom=person.top + height)
    cell_size = max(person.height / 7, person.width / 2) / _CELLS_PER_HEAD
    return _RedactionRegion(head.add_margin(0, cell_size / 2), cell_size)


def _iter_plate_regions(
    segment_plates: PlateSegmenter, rgb: np.ndarray, vehicle: BoundingBox, is_panorama: bool
) -> Iterator[_RedactionRegion]:
    character_height = vehicle.height / _CHARACTERS_PER_VEHICLE_HEIGHT
    if character_height < _MIN_CHARACTER_HEIGHT_PX:
        return
    body = replace(vehicle, top=vehicle.top + _ROOF_FRACTION * vehicle.height)
    search_box = body.add_margin(2 * character_height, 2 * character_height)
    rows, columns = _get_pixel_indices(rgb, search_box, is_panorama)
    gray = cv2.cvtColor(rgb[np.ix_(rows, columns % rgb.shape[1])], cv2.COLOR_RGB2GRAY)
    size = np.array(gray.shape[::-1])
    for scale in {min(height / character_height, _MAX_UPSAMPLING) for height in _INPUT_CHARACTER_HEIGHTS_PX}:
        input_size = (np.ceil(size * scale / 8) * 8).astype(int).tolist()
        interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
        probabilities = segment_plates(cv2.resize(gray, input_size, interpolation=interpolation))
        stride = size / probabilities.shape[::-1]
        binary_mask = (probabilities > _PLATE_LOW_THRESHOLD).view(np.uint8)
        label_count, labels, stats, _ = cv2.connectedComponentsWithStats(binary_mask)
        for label in range(1, label_count):
            if probabilities[labels == label].max() > _PLATE_HIGH_THRESHOLD:
                top_left = stats[label, :2] * stride + (columns[0], rows[0])
                box = BoundingBox(*top_left, *top_left + stats[label, 2:4] * stride)
                # This is the mean thickness, because a slanted plate is much thinner than its box.
                cell_size = stats[label, cv2.CC_STAT_AREA] / stats[label, 2:4].max() * stride[1]
                yield _RedactionRegion(box.add_margin(cell_size / 2, 0), cell_size)


def _blur_box(rgb: np.ndarray, box: BoundingBox, cell_size: float, is_panorama: bool) -> None:
    """Downsample `box` in place to one color per cell, and feather its border.

    Unlike a Gaussian blur, this cannot be inverted.
    """
    rows, columns = _get_pixel_indices(rgb, box.add_margin(cell_size, cell_size), is_panorama)
    index = np.ix_(rows, columns % rgb.shape[1])
    size = np.array([len(columns), len(rows)])
    patch = rgb[index]
    grid_size = np.maximum(size // cell_size, 1).astype(int).tolist()
    cells = cv2.resize(patch, grid_size, interpolation=cv2.INTER_AREA)
    blurred = cv2.resize(cells, size.tolist(), interpolation=cv2.INTER_CUBIC)
    row_weights = 1 + np.minimum(rows + 0.5 - box.top, box.bottom - rows - 0.5) / cell_size
    column_weights = 1 + np.minimum(columns + 0.5 - box.left, box.right - columns - 0.5) / cell_size
    weights = np.outer(row_weights.clip(0, 1), column_weights.clip(0, 1)).astype(np.float32)
    rgb[index] = cv2.blendLinear(blurred, patch, weights, 1 - weights)


def _get_pixel_indices(rgb: np.ndarray, box: BoundingBox, is_panorama: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows and columns under `box`, at least one of each. A panorama's columns are not clipped."""
    height, width = rgb.shape[:2]
    rows = np.arange(math.floor(box.top), math.floor(box.bottom) + 1)
    columns = np.arange(math.floor(box.left), math.floor(box.right) + 1)
    return np.unique(rows.clip(0, height - 1)), columns if is_panorama else np.unique(
        columns.clip(0, width - 1)
    )
