"""The compiled rules that select a camera's photos from those around it. docs/generate.md lists them.

Throughout, `entries` (N,) are rows of the spatial index in sequence order, `positions` (N, 3) their
positions, `scores` (N,) the preference for their captures, and `rows` indices into all three. A `camera`
is a row (8,) of position, forward direction, heading and horizontal field of view.
"""

import math

import numpy as np
from numba import njit

from stages.grounding.neighborhood import (
    MAX_PHOTO_DISTANCE_M,
    STREET_WIDTH_M,
    has_view_overlap,
    is_consecutive,
    is_plausible_slope,
)
from stages.utils.jit import cached_njit

SEARCH_MARGIN_M = 50.0
"""Photos up to this much farther than the nearest are considered. That is five at a spacing of 20 m."""

# The renderer fades a photo out against the next best, so it needs more candidates than it blends.
_NEAREST_COUNT = 6
_COUNT_PER_DIRECTION = 4
_MAX_CANDIDATES = _NEAREST_COUNT + _COUNT_PER_DIRECTION
_HANDOVER_DISTANCE_M = 6.0  # past the end of a capture, the next capture's photos are used from this far on

_jit_helper = njit(no_cpython_wrapper=True, no_cfunc_wrapper=True)


@cached_njit(nogil=True)
def select_candidates(
    entries: np.ndarray, positions: np.ndarray, scores: np.ndarray, cameras: np.ndarray, radius_m: float
) -> np.ndarray:
    """Return the rows (C, 10) of the photos for each of `cameras` (C, 8), nearest first and padded with -1.

    `entries` must contain all photos within `radius_m`. A camera that needs a larger radius gets no photo.
    """
    selected = np.empty((len(cameras), _MAX_CANDIDATES), np.int64)
    for index in range(len(cameras)):
        rows = find_eligible_rows(entries, positions, cameras[index], radius_m)
        rows = _filter_by_capture(entries, positions, scores, rows, cameras[index])
        _select_nearest(positions, rows, cameras[index], selected[index])
    return selected


@cached_njit(nogil=True)
def find_eligible_rows(
    entries: np.ndarray, positions: np.ndarray, camera: np.ndarray, radius_m: float
) -> np.ndarray:
    """Return the photos on the level and in the street of `camera`: those that face its way, if any do."""
    rows = _find_nearby_rows(positions, camera, radius_m)
    level_row = 0
    min_cost = np.inf
    for row in rows:
        # The height difference counts threefold in deciding which level the camera is on.
        cost = _compute_squared_distance(positions[row], camera) + 9 * (positions[row, 2] - camera[2]) ** 2
        if cost < min_cost:
            level_row = row
            min_cost = cost
    mask = np.empty(len(rows), np.bool_)
    for i, row in enumerate(rows):
        run_m = math.sqrt(_compute_squared_distance(positions[row], positions[level_row]))
        mask[i] = is_plausible_slope(run_m, positions[row, 2] - positions[level_row, 2])
    rows = _filter_by_street(entries, positions, _compress_rows(rows, mask), camera)
    has_facing_photo = False
    for i, row in enumerate(rows):
        mask[i] = has_view_overlap(entries[row], camera[6], camera[7])
        has_facing_photo |= mask[i]
    return _compress_rows(rows, mask) if has_facing_photo else rows


@_jit_helper
def _find_nearby_rows(positions: np.ndarray, camera: np.ndarray, radius_m: float) -> np.ndarray:
    """Return the photos up to SEARCH_MARGIN_M farther than the nearest; none if that exceeds `radius_m`."""
    min_squared = np.inf
    for row in range(len(positions)):
        min_squared = min(min_squared, _compute_squared_distance(positions[row], camera))
    max_distance = math.sqrt(min_squared) + SEARCH_MARGIN_M
    rows = np.empty(len(positions), np.int64)
    count = 0
    for row in range(len(positions) if max_distance <= radius_m else 0):
        rows[count] = row
        count += _compute_squared_distance(positions[row], camera) <= max_distance**2
    return rows[:count]


@_jit_helper
def _filter_by_street(
    entries: np.ndarray, positions: np.ndarray, rows: np.ndarray, camera: np.ndarray
) -> np.ndarray:
    """Keep the passes that come, horizontally, within STREET_WIDTH_M of the closest pass's distance."""
    pass_distances = np.empty(len(rows))
    pass_start = 0
    pass_distance = np.inf
    min_distance = np.inf
    for i, row in enumerate(rows):
        next_row = rows[min(i + 1, len(rows) - 1)]
        rise_m = positions[row, 2] - positions[next_row, 2]
        squared_step = _compute_squared_distance(positions[row], positions[next_row]) + rise_m**2
        is_connected = next_row != row and is_consecutive(entries[row], entries[next_row], squared_step)
        segment_end = positions[next_row if is_connected else row]
        pass_distance = min(pass_distance, _compute_segment_distance(camera, positions[row], segment_end))
        if not is_connected:
            for member in range(pass_start, i + 1):
                pass_distances[member] = pass_distance
            min_distance = min(min_distance, pass_distance)
            pass_start = i + 1
            pass_distance = np.inf
    mask = np.empty(len(rows), np.bool_)
    for i in range(len(rows)):
        mask[i] = pass_distances[i] <= min_distance + STREET_WIDTH_M
    return _compress_rows(rows, mask)


@_jit_helper
def _filter_by_capture(
    entries: np.ndarray, positions: np.ndarray, scores: np.ndarray, rows: np.ndarray, camera: np.ndarray
) -> np.ndarray:
    """Keep the preferred capture and, past its end, the photos of the second best that lie well beyond it."""
    best = _find_preferred_capture(entries, scores, rows, np.int64(-1))
    if best < 0:  # no capture has two photos here, so dates are mixed
        return rows
    second = _find_preferred_capture(entries, scores, rows, best)
    mask = np.empty(len(rows), np.bool_)
    nearest = positions[best]
    for i, row in enumerate(rows):
        mask[i] = entries[row]["capture"] == entries[best]["capture"]
        if mask[i] and _compute_squared_distance(positions[row], camera) < _compute_squared_distance(
            nearest, camera
        ):
            nearest = positions[row]
    is_past_end = second >= 0
    for i, row in enumerate(rows):
        if mask[i] and _compute_squared_distance(positions[row], nearest) <= (2 * MAX_PHOTO_DISTANCE_M) ** 2:
            is_past_end &= _compute_overshoot(positions[row], nearest, camera) <= 0
    for i, row in enumerate(rows):
        if is_past_end and entries[row]["capture"] == entries[second]["capture"]:
            mask[i] = _compute_overshoot(positions[row], nearest, camera) >= _HANDOVER_DISTANCE_M
    return _compress_rows(rows, mask)


@_jit_helper
def _find_preferred_capture(
    entries: np.ndarray, scores: np.ndarray, rows: np.ndarray, excluded_row: np.int64
) -> np.int64:
    """Return the first row of the capture with the highest score, then the newest, or -1 if there is none.

    The capture of `excluded_row` is ignored. So is one with a single photo here, which has none to fade to.
    """
    best = np.int64(-1)
    for i, row in enumerate(rows):
        capture = entries[row]["capture"]
        if excluded_row >= 0 and capture == entries[excluded_row]["capture"]:
            continue
        if (
            best < 0
            or scores[row] > scores[best]
            or (scores[row] == scores[best] and capture > entries[best]["capture"])
        ):
            for other in rows[i + 1 :]:
                if entries[other]["capture"] == capture:
                    best = row
                    break
    return best


@_jit_helper
def _select_nearest(
    positions: np.ndarray, rows: np.ndarray, camera: np.ndarray, selected: np.ndarray
) -> None:
    """Fill `selected` with the nearest photos, then the nearest ahead or behind, whichever has too few."""
    squared_distances = np.empty(len(rows))
    is_ahead = np.empty(len(rows), np.bool_)
    for i, row in enumerate(rows):
        east = positions[row, 0] - camera[0]
        north = positions[row, 1] - camera[1]
        up = positions[row, 2] - camera[2]
        squared_distances[i] = east**2 + north**2 + up**2
        is_ahead[i] = east * camera[3] + north * camera[4] + up * camera[5] > 0
    ahead_count = behind_count = 0
    for slot in range(_MAX_CANDIDATES):
        nearest = -1
        min_squared = np.inf
        for i in range(len(rows)):
            direction_count = ahead_count if is_ahead[i] else behind_count
            if squared_distances[i] < min_squared and (
                slot < _NEAREST_COUNT or direction_count < _COUNT_PER_DIRECTION
            ):
                nearest = i
                min_squared = squared_distances[i]
        selected[slot] = -1
        if nearest >= 0:
            selected[slot] = rows[nearest]
            squared_distances[nearest] = np.inf
            ahead_count += is_ahead[nearest]
            behind_count += 1 - is_ahead[nearest]


@_jit_helper
def _compress_rows(rows: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Compute `rows[mask]` in place."""
    count = 0
    for i in range(len(rows)):
        rows[count] = rows[i]
        count += mask[i]
    return rows[:count]


@_jit_helper
def _compute_squared_distance(a: np.ndarray, b: np.ndarray) -> float:
    """Return the squared horizontal distance."""
    return (a[0] - b[0]) ** 2 + (a[1] - b[1]) ** 2


@_jit_helper
def _compute_dot_product(point: np.ndarray, start: np.ndarray, end: np.ndarray) -> float:
    """Return the horizontal dot product of `point - start` and `end - start`."""
    return (point[0] - start[0]) * (end[0] - start[0]) + (point[1] - start[1]) * (end[1] - start[1])


@_jit_helper
def _compute_segment_distance(point: np.ndarray, start: np.ndarray, end: np.ndarray) -> float:
    fraction = _compute_dot_product(point, start, end) / (_compute_squared_distance(start, end) + 1e-9)
    fraction = min(max(fraction, 0.0), 1.0)
    east = point[0] - start[0] - fraction * (end[0] - start[0])
    north = point[1] - start[1] - fraction * (end[1] - start[1])
    return math.sqrt(east**2 + north**2)


@_jit_helper
def _compute_overshoot(point: np.ndarray, end: np.ndarray, camera: np.ndarray) -> float:
    """Return how far `point` lies past `end`, in the direction from `end` to `camera`."""
    return _compute_dot_product(point, end, camera) / (
        math.sqrt(_compute_squared_distance(end, camera)) + 1e-9
    )
