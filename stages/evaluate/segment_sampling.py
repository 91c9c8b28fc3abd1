"""Sampling of segments from the spatial index. A segment is a run of photos that a smooth path can join."""

import math
from collections.abc import Iterator

import numpy as np
from scipy.spatial.distance import cdist

from stages.evaluate.settings import EvaluateSettings
from stages.geometry.cameras import PANORAMA_HFOV
from stages.geometry.geodesy import to_earth_centered
from stages.grounding.neighborhood import MAX_PHOTO_DISTANCE_M, has_view_overlap
from stages.store.spatial_index import SpatialIndex

MAX_DRAWS_PER_SEQUENCE = 200

_MIN_STEP_M = 0.5  # Photos that are closer together were captured while stationary.
_MAX_STEP_M = 2 * MAX_PHOTO_DISTANCE_M
_MAX_HEADING_CHANGE = 60.0  # Degrees between consecutive pinhole photos of a segment.
_COVERAGE_RADIUS_M = 12.0
_MIN_COVERED_FRACTION = 0.8
_MAX_FULL_SCAN_ENTRIES = 50_000  # A larger index is sampled.


def iter_segments(index: SpatialIndex, settings: EvaluateSettings) -> Iterator[np.ndarray]:
    """Yield the entries of disjoint segments of `index` in a seeded order, those of full length first."""
    if len(index.entries) > _MAX_FULL_SCAN_ENTRIES:
        return _sample_segments(index, settings)
    entries = index.entries.take(np.argsort(index.entries["step"]))
    segments = [(length_m, rows) for length_m, rows in _split_entries(entries, settings) if len(rows) > 1]
    order = np.random.default_rng(settings.seed).permutation(len(segments)).tolist()
    order.sort(key=lambda segment_index: -min(segments[segment_index][0], settings.length_m))
    return (entries.take(segments[segment_index][1]) for segment_index in order)


def is_covered_by_other_pass(index: SpatialIndex, segment: np.ndarray) -> bool:
    """Return whether 80% of the entries `segment` have a similar view from another sequence within 12 m."""
    positions = to_earth_centered(segment["lat"], segment["lon"])
    middle = len(segment) // 2
    radius_m = np.linalg.norm(positions - positions[middle], axis=1).max() + _COVERAGE_RADIUS_M
    neighbors = index.entries.take(index.find_rows(segment["lat"][middle], segment["lon"][middle], radius_m))
    neighbors = neighbors[neighbors["sequence"] != segment["sequence"][0]]
    is_match = cdist(positions, to_earth_centered(neighbors["lat"], neighbors["lon"])) <= _COVERAGE_RADIUS_M
    hfovs = np.minimum(segment["hfov"], 90)
    is_match &= has_view_overlap(neighbors, segment["heading"][:, None], hfovs[:, None])
    return bool(is_match.any(axis=1).mean() >= _MIN_COVERED_FRACTION)


def _sample_segments(index: SpatialIndex, settings: EvaluateSettings) -> Iterator[np.ndarray]:
    """Yield segments that start at random photos, reading only the entries around them."""
    rng = np.random.default_rng(settings.seed)
    used_steps = set[int]()
    short_segments = []
    for start_row in rng.integers(len(index.entries), size=MAX_DRAWS_PER_SEQUENCE * settings.sequences):
        start = index.entries[start_row]
        nearby = index.entries.take(
            index.find_rows(start["lat"], start["lon"], settings.length_m + _MAX_STEP_M)
        )
        successors = nearby[(nearby["sequence"] == start["sequence"]) & (nearby["step"] >= start["step"])]
        successors = successors[np.argsort(successors["step"])]
        length_m, rows = next(_split_entries(successors, settings))
        segment = successors[rows]
        steps = segment["step"].tolist()
        if len(segment) < 2 or not used_steps.isdisjoint(steps):
            continue
        used_steps.update(steps)
        if length_m >= settings.length_m or len(segment) == settings.frames:
            yield segment
        else:
            short_segments.append((length_m, segment))
    yield from (segment for _, segment in sorted(short_segments, key=lambda pair: -pair[0]))


def _split_entries(entries: np.ndarray, settings: EvaluateSettings) -> Iterator[tuple[float, list[int]]]:
    """Yield the length in meters and the rows of each segment of `entries`, which are in capture order."""
    positions = to_earth_centered(entries["lat"], entries["lon"])
    is_pinhole = entries["hfov"] != PANORAMA_HFOV
    heading_changes = np.abs((np.diff(entries["heading"]) + 180) % 360 - 180) * is_pinhole[1:]
    is_boundary = (np.diff(entries["sequence"]) != 0) | np.diff(is_pinhole)
    is_boundary |= heading_changes > _MAX_HEADING_CHANGE
    is_boundary |= np.linalg.norm(np.diff(positions, axis=0), axis=1) > _MAX_STEP_M
    rows = [0]
    length_m = 0.0
    for row, starts_segment in enumerate(is_boundary.tolist(), 1):
        if starts_segment or length_m >= settings.length_m or len(rows) == settings.frames:
            yield length_m, rows
            rows = [row]
            length_m = 0.0
        elif (step_m := math.dist(positions[row].tolist(), positions[rows[-1]].tolist())) >= _MIN_STEP_M:
            rows.append(row)
            length_m += step_m
    yield length_m, rows
