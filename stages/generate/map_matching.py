"""Viterbi map matching of a drawn polyline to the path along which the photos were captured."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.spatial import KDTree

from stages.generate.street_graph import JUNCTION_DISTANCE_M, TRAVEL_HFOV
from stages.geometry import polylines
from stages.grounding.neighborhood import STREET_WIDTH_M, NearbyPhotos, has_view_overlap, is_plausible_slope

_CANDIDATE_COUNT = 24  # segments per point
_BLOCK_SIZE = 128  # points whose costs are computed together
_MIN_SPACING_M = 2.0  # Photos that are closer together, as at a stop, give no direction.
_MIN_SEGMENT_LENGTH_M = _MIN_SPACING_M / 4

# Each cost is the equivalent distance in meters at one point of the polyline.
_CROSSING_COST = 12.0
_FACING_AWAY_COST = 12.0
_SEQUENCE_CHANGE_COST = 40.0
_OFFSET_CHANGE_COST = 4.0  # per meter
_STREET_CHANGE_COST = 1e5


@dataclass(frozen=True, eq=False)
class MapMatch:
    """The position on the photographed path that corresponds to each point of a polyline."""

    positions: np.ndarray  # (N, 3)
    entries: np.ndarray  # (N,) the index entry at which the matched segment starts
    distances_m: np.ndarray  # (N,) horizontal, from the point to its position
    is_on_path: np.ndarray  # (N,) False for a match to an isolated photo, which has no path to follow
    is_past_end: np.ndarray  # (N,) whether the point lies beyond the first or the last photo of its pass

    def snap_points(self, points: np.ndarray, snap_m: float) -> np.ndarray:
        """Move the matched `points` (N, 2) onto the path: fully within `snap_m`, fading out by 1.5x."""
        weights = np.clip(3 - 2 * self.distances_m / snap_m, 0, 1) * self.is_on_path
        return points + weights[:, None] * (self.positions[:, :2] - points)


@dataclass(frozen=True, eq=False)
class MapMatcher:
    """The straight segments between consecutive photos. An isolated photo is a segment of length zero."""

    entries: np.ndarray  # (S,) the index entry at the start of each segment
    origins: np.ndarray  # (S, 3)
    vectors: np.ndarray  # (S, 3) from the start to the end
    starts_pass: np.ndarray  # (S,) bool
    ends_pass: np.ndarray  # (S,) bool

    @classmethod
    def from_photos(cls, photos: NearbyPhotos) -> Self:
        """Build the segments of `photos`, thinned to a spacing of about two meters."""
        is_connected = photos.is_connected_to_next()
        steps_m = np.diff(polylines.compute_arc_lengths(photos.positions))
        distance_bins = np.floor(np.append(0, (is_connected * steps_m).cumsum()) / _MIN_SPACING_M)
        is_first = np.append(True, ~is_connected)
        is_last = np.append(~is_connected, True)
        pass_ends = photos.positions[is_last][is_first.cumsum() - 1]
        is_near_end = np.linalg.norm(photos.positions - pass_ends, axis=1) < _MIN_SPACING_M / 2
        is_selected = is_first | is_last | (np.append(True, np.diff(distance_bins) > 0) & ~is_near_end)
        photos = photos[is_selected]
        is_first = is_first[is_selected]
        is_last = is_last[is_selected]
        starts = np.flatnonzero(is_first | ~is_last)
        ends = starts + ~is_last[starts]
        return cls(
            entries=photos.entries[starts],
            origins=photos.positions[starts],
            vectors=photos.positions[ends] - photos.positions[starts],
            starts_pass=is_first[starts],
            ends_pass=is_last[ends],
        )

    def match_polyline(self, points: np.ndarray, look: float | None) -> MapMatch:
        """Match all `points` (N, 2) jointly, so that they stay in one lane and ignore crossing streets.

        `look` is the camera's yaw from the direction of travel in degrees. If it is None, the directions of
        the streets and of the photos have no cost.
        """
        segments = self._run_viterbi(points, look)
        positions, fractions = self._project_points(points, segments)
        is_on_path = self._lengths_m[segments] >= _MIN_SEGMENT_LENGTH_M
        return MapMatch(
            positions=positions,
            entries=self.entries.take(segments),
            distances_m=np.linalg.norm(positions[:, :2] - points, axis=1),
            is_on_path=is_on_path,
            is_past_end=is_on_path & self._is_past_end(segments, fractions),
        )

    def estimate_altitudes(self, points: np.ndarray) -> np.ndarray:
        """Return the altitude (N,) of the path at each of `points` (N, 2), staying on one level."""
        resampled = polylines.resample_polyline(points, _MIN_SPACING_M / 2)
        altitudes = self.match_polyline(resampled, None).positions[:, 2]
        arc_lengths = polylines.compute_arc_lengths(points)
        return np.interp(arc_lengths, np.linspace(0, arc_lengths[-1], len(resampled)), altitudes)

    @cached_property
    def _midpoint_tree(self) -> KDTree:
        return KDTree((self.origins + self.vectors / 2)[:, :2])

    @cached_property
    def _lengths_m(self) -> np.ndarray:
        return np.hypot(self.vectors[:, 0], self.vectors[:, 1])

    def _run_viterbi(self, points: np.ndarray, look: float | None) -> np.ndarray:
        """Return the segment (N,) of each point on the sequence with the lowest total cost."""
        ranks = np.arange(min(_CANDIDATE_COUNT, len(self.origins))) + 1
        candidates = self._midpoint_tree.query(points, ranks)[1].astype(np.int32)
        heading = polylines.compute_headings(points)
        predecessors = np.zeros(candidates.shape, np.uint8)
        for start in range(0, max(1, len(points) - 1), _BLOCK_SIZE):
            block = slice(start, start + _BLOCK_SIZE + 1)
            emissions, transitions = self._compute_costs(
                points[block], heading[block], candidates[block], look
            )
            if not start:
                total_costs = emissions[0]
            for index, (emission, transition) in enumerate(
                zip(emissions[1:], transitions, strict=True), start + 1
            ):
                transition += total_costs
                predecessors[index] = transition.argmin(axis=1)
                total_costs = transition.min(axis=1) + emission

        segments = np.zeros(len(points), int)
        state = total_costs.argmin()
        for index in reversed(range(len(points))):
            segments[index] = candidates[index, state]
            state = predecessors[index, state]
        return segments

    def _compute_costs(
        self, points: np.ndarray, heading: np.ndarray, candidates: np.ndarray, look: float | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the emission (N, K) and transition (N - 1, K to, K from) costs of `candidates` (N, K)."""
        offsets, fractions = self._project_points(points[:, None], candidates)
        offsets[..., :2] -= points[:, None]
        east, north, up = np.moveaxis(offsets, -1, 0)
        distances = np.hypot(east, north)
        if look is None:
            direction_costs = np.zeros_like(distances)
        else:
            direction_costs = self._compute_direction_costs(candidates, heading[:, None], look)
        run_m = np.hypot(_compute_differences(east), _compute_differences(north))
        rise_m = _compute_differences(up)
        changes_sequence = _compute_differences(self.entries["sequence"][candidates]) != 0
        transitions = _OFFSET_CHANGE_COST * np.hypot(run_m, rise_m) + _SEQUENCE_CHANGE_COST * changes_sequence

        # While its street continues beside it, a polyline does not move to a parallel street or a viaduct.
        angle = np.radians(heading[:, None])
        lateral_shift_m = np.abs(_compute_differences(east * np.cos(angle) - north * np.sin(angle)))
        is_same_street = (lateral_shift_m <= JUNCTION_DISTANCE_M) & is_plausible_slope(
            np.minimum(run_m, JUNCTION_DISTANCE_M), rise_m
        )
        overshoot_m = np.abs(fractions - fractions.clip(0, 1)) * self._lengths_m[candidates]
        is_alongside = overshoot_m <= _MIN_SPACING_M
        is_suitable = is_alongside & (distances <= STREET_WIDTH_M) & (direction_costs < _CROSSING_COST / 2)
        is_suitable &= ~self._is_past_end(candidates, fractions)
        street_continues = (is_same_street & is_suitable[1:, :, None]).any(axis=1, keepdims=True)
        leaves_street = street_continues & ~(is_same_street & is_alongside[1:, :, None])
        return distances + direction_costs, transitions + _STREET_CHANGE_COST * leaves_street

    def _compute_direction_costs(self, segments: np.ndarray, heading: np.ndarray, look: float) -> np.ndarray:
        east, north, _ = np.moveaxis(self.vectors[segments], -1, 0)
        crossing_sine = np.abs(np.sin(np.arctan2(east, north) - np.radians(heading)))
        crossing_sine[self._lengths_m[segments] < _MIN_SEGMENT_LENGTH_M] = 1
        is_facing = has_view_overlap(self.entries.take(segments), heading + look, TRAVEL_HFOV)
        return _CROSSING_COST * crossing_sine + _FACING_AWAY_COST * ~is_facing

    def _project_points(self, points: np.ndarray, segments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the nearest position on each segment, and the unclipped fraction of its length."""
        origins = self.origins[segments]
        vectors = self.vectors[segments]
        dot_products = ((points - origins[..., :2]) * vectors[..., :2]).sum(-1)
        fractions = dot_products / ((vectors[..., :2] ** 2).sum(-1) + 1e-9)
        return origins + fractions.clip(0, 1)[..., None] * vectors, fractions

    def _is_past_end(self, segments: np.ndarray, fractions: np.ndarray) -> np.ndarray:
        return (fractions < 0) & self.starts_pass[segments] | (fractions > 1) & self.ends_pass[segments]


def _compute_differences(values: np.ndarray) -> np.ndarray:
    """Return the differences (N - 1, K to, K from) between the `values` (N, K) of consecutive points."""
    return values[1:, :, None] - values[:-1, None, :]
