"""The cross-temporal search for references, vectorized over many windows of targets.

Arrays of shape (W, N, K) have an element per window, target and neighboring photo.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from stages.geometry.geodesy import compute_bearing, to_earth_centered
from stages.grounding.neighborhood import (
    MAX_PHOTO_DISTANCE_M,
    STREET_WIDTH_M,
    has_view_overlap,
    is_plausible_slope,
)
from stages.pair.settings import PairSettings
from stages.pair.target_windows import TargetWindows

# The wider search is for windows whose nearest photos are all of their own capture: stops, dense video.
_NEIGHBOR_COUNTS = (24, 384)
# The fraction of a window's targets for which a capture must have a photo. The limit is lower for same-time
# pairs, because the window's own capture has no other photo inside the window.
_MIN_COVERED_FRACTION = 0.9
_MIN_SAME_TIME_COVERED_FRACTION = 0.5
_MAX_BATCH_ELEMENTS = 250_000  # combinations of a target and a photo that are in memory at once


class ReferenceMatch(NamedTuple):
    rows: list[int]  # of the index; every target's nearest photo comes before any second nearest
    gap_s: float  # the minimum time between a target and a reference


class ReferenceMatcher:
    """Searches the index `entries` for references, under the time constraint of `settings`."""

    def __init__(self, entries: np.ndarray, settings: PairSettings) -> None:
        self._entries = entries
        self._settings = settings

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(to_earth_centered(self._entries["lat"], self._entries["lon"]), balanced_tree=False)

    def match_windows(self, windows: TargetWindows) -> list[ReferenceMatch | None]:
        """Return for each of `windows` the photos of the capture nearest in time that covers it, or None."""
        window_count, target_count = windows.lat.shape
        matches: list[ReferenceMatch | None] = [None] * window_count
        pending = np.arange(window_count)
        for neighbor_count in _NEIGHBOR_COUNTS:
            batch_size = max(1, _MAX_BATCH_ELEMENTS // (neighbor_count * target_count))
            retry_indices = []
            for start in range(0, len(pending), batch_size):
                batch = pending[start : start + batch_size]
                batch_matches, is_truncated = self._match_batch(windows[batch], neighbor_count)
                for index, match, can_retry in zip(batch.tolist(), batch_matches, is_truncated, strict=True):
                    matches[index] = match
                    if can_retry and match is None:
                        retry_indices.append(index)
            pending = np.array(retry_indices, int)
        return matches

    def _match_batch(
        self, windows: TargetWindows, neighbor_count: int
    ) -> tuple[list[ReferenceMatch | None], np.ndarray]:
        """Return the matches among each target's nearest photos, and which windows have more within range."""
        targets = to_earth_centered(windows.lat, windows.lon)
        distance, rows = self._tree.query(targets, neighbor_count, distance_upper_bound=MAX_PHOTO_DISTANCE_M)
        is_in_range = np.isfinite(distance)
        max_count = max(1, int(is_in_range.sum(axis=2).max()))
        is_valid = is_in_range[..., :max_count].copy()
        distance = np.minimum(distance[..., :max_count], MAX_PHOTO_DISTANCE_M)
        rows = np.where(is_valid, rows[..., :max_count], 0)
        photos = self._entries.take(rows)
        is_valid &= has_view_overlap(photos, windows.heading[..., None], windows.hfov[..., None])
        is_valid &= is_plausible_slope(distance, photos["alt"] - windows.alt[..., None])
        is_valid &= _is_in_street(windows, photos, distance, is_valid)
        if self._settings.same_time:
            gaps = np.nan_to_num(np.abs(photos["time"] - windows.time[..., None]))
            is_valid &= (rows[..., None] != windows.rows[:, None, None]).all(axis=-1)
            min_fraction = _MIN_SAME_TIME_COVERED_FRACTION
        else:
            # The gap is measured from the whole window, so that a slow window cannot be its own reference.
            start_times = windows.time.min(axis=1)[:, None, None]
            end_times = windows.time.max(axis=1)[:, None, None]
            gaps = np.nan_to_num(np.maximum(start_times - photos["time"], photos["time"] - end_times))
            is_valid &= gaps >= self._settings.min_gap
            min_fraction = _MIN_COVERED_FRACTION
        is_selected = _select_nearest_capture(photos["capture"], gaps, is_valid, min_fraction)
        min_gaps = np.where(is_selected, gaps, np.inf).min(axis=(1, 2))
        return _collect_round_robin(rows, is_selected, min_gaps), is_in_range[..., -1].any(axis=1)


def _is_in_street(
    windows: TargetWindows, photos: np.ndarray, distance: np.ndarray, is_valid: np.ndarray
) -> np.ndarray:
    """Return which neighbors (W, N, K) are about as close to their target's line of travel as the closest."""
    bearing = compute_bearing(windows.lat[..., None], windows.lon[..., None], photos["lat"], photos["lon"])
    angles = np.radians(bearing - windows.course[..., None], dtype=np.float32)
    lateral_offsets = np.nan_to_num(distance * np.abs(np.sin(angles)))
    min_offsets = np.where(is_valid, lateral_offsets, np.inf).min(axis=2, keepdims=True)
    return lateral_offsets <= min_offsets + STREET_WIDTH_M


def _select_nearest_capture(
    captures: np.ndarray, gaps: np.ndarray, is_valid: np.ndarray, min_fraction: float
) -> np.ndarray:
    """Select the valid neighbors of the capture nearest in time that covers `min_fraction` of the targets."""
    is_selected = np.zeros_like(is_valid)
    is_untried = is_valid.copy()
    while len(pending := np.flatnonzero(is_untried.any(axis=(1, 2)))):
        nearest = (
            np.where(is_untried[pending], gaps[pending], np.inf).reshape(len(pending), -1).argmin(axis=1)
        )
        nearest_captures = captures.reshape(len(captures), -1)[pending, nearest]
        is_member = is_untried[pending] & (captures[pending] == nearest_captures[:, None, None])
        is_covering = (is_member.any(axis=2).mean(axis=1) >= min_fraction)[:, None, None]
        is_selected[pending] = is_member & is_covering
        is_untried[pending] &= ~is_member & ~is_covering
    return is_selected


def _collect_round_robin(
    rows: np.ndarray, is_selected: np.ndarray, min_gaps: np.ndarray
) -> list[ReferenceMatch | None]:
    """Order each window's selected photos by their rank at their target, then by target."""
    ranks = np.where(is_selected, is_selected.cumsum(axis=2), is_selected.shape[2] + 1).reshape(len(rows), -1)
    ordered = np.take_along_axis(rows.reshape(len(rows), -1), ranks.argsort(axis=1, kind="stable"), axis=1)
    counts = is_selected.sum(axis=(1, 2)).tolist()
    return [
        ReferenceMatch(list(dict.fromkeys(window_rows[:count].tolist())), gap_s) if count else None
        for window_rows, count, gap_s in zip(ordered, counts, min_gaps.tolist(), strict=True)
    ]
