"""Selection of the image pairs to match, from their order in a sequence and their GPS positions."""

from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from stages.utils.arrays import is_within_radius
from stages.utils.hashing import hash_rows

_SPATIAL_RADIUS_M = 40.0
_SEQUENTIAL_RADIUS_M = 300.0  # Consecutive photos are matched even if a GPS position is an outlier.
_SEQUENTIAL_OVERLAP = 3
_NEAREST_COUNT = 2
_CROSS_PASS_COUNT = 5
_CANDIDATE_COUNT = 48
_STATIONARY_RADIUS_M = 2.0
_QUERY_BATCH_SIZE = 20_000

INFLUENCE_RADIUS_M = 2 * _SPATIAL_RADIUS_M
"""The distance up to which a photo affects pairs: it can displace a neighbor of each photo near it."""


class ViewGraph:
    """The candidate pairs of N photos. Spatial pairs are searched only where they are requested.

    `positions` (N, 3), in meters, and `sequence_hashes` (N,) are sorted by sequence and rank.
    """

    def __init__(self, positions: np.ndarray, sequence_hashes: np.ndarray) -> None:
        self._positions = positions
        self._sequence_hashes = sequence_hashes
        self._is_searched = np.zeros(len(positions), bool)
        self._spatial_pairs: list[np.ndarray] = []

    def build_adjacency(self, is_requested: np.ndarray) -> sparse.csr_matrix:
        """Return a symmetric matrix (N, N) with every neighbor of the photos in `is_requested` (N,) bool."""
        unsearched = np.flatnonzero(~self._is_searched)
        if not is_requested.all():
            centers = self._positions[is_requested]
            unsearched = unsearched[is_within_radius(self._positions[unsearched], centers, _SPATIAL_RADIUS_M)]
        for start in range(0, len(unsearched), _QUERY_BATCH_SIZE):
            self._spatial_pairs.append(
                self._find_spatial_pairs(unsearched[start : start + _QUERY_BATCH_SIZE])
            )
        self._is_searched[unsearched] = True
        first, second = np.hstack(
            [
                pairs[:, is_requested[pairs].any(axis=0)]
                for pairs in (self._sequential_pairs, *self._spatial_pairs)
            ]
        )
        photo_count = len(is_requested)
        adjacency = sparse.csr_matrix(
            (np.ones(len(first), bool), (first, second)), (photo_count, photo_count)
        )
        return (adjacency + adjacency.T).sorted_indices()

    def hash_sequence_context(self, photo_hashes: np.ndarray) -> np.ndarray:
        """Mix `photo_hashes` (N,) with those of the photos that affect their pairs by sequence order."""
        context = np.zeros_like(photo_hashes)
        mixed = hash_rows(photo_hashes)
        for photos, neighbors in self._sequential_pairs, self._sequential_pairs[::-1]:
            np.add.at(context, photos, mixed[neighbors])
        # The photos at this offset mark the limits of a pass in _find_spatial_pairs.
        offset = _CANDIDATE_COUNT - 1
        is_same_sequence = self._sequence_hashes[offset:] == self._sequence_hashes[:-offset]
        context[offset:] += photo_hashes[:-offset] * is_same_sequence
        context[:-offset] -= photo_hashes[offset:] * is_same_sequence
        return hash_rows(photo_hashes, self._sequence_hashes, context)

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self._positions)

    @cached_property
    def _sequential_pairs(self) -> np.ndarray:
        """The pairs (2, L) of consecutive photos."""
        # The first photos of consecutive grid cells are paired too, to bridge a stop longer than a window.
        cell_hashes = hash_rows(self._sequence_hashes, *(self._positions // _STATIONARY_RADIUS_M).T)
        first_in_cell = np.sort(np.unique(cell_hashes, return_index=True)[1])
        pairs = []
        for indices, skips_stops in (np.arange(len(self._positions)), False), (first_in_cell, True):
            positions = self._positions[indices]
            sequence_hashes = self._sequence_hashes[indices]
            for offset in range(1, _SEQUENTIAL_OVERLAP + 1):
                first = indices[:-offset]
                second = indices[offset:]
                radius_m = _SEQUENTIAL_RADIUS_M if offset < _SEQUENTIAL_OVERLAP else _SPATIAL_RADIUS_M
                is_pair = np.linalg.norm(positions[offset:] - positions[:-offset], axis=1) < radius_m
                is_pair &= sequence_hashes[offset:] == sequence_hashes[:-offset]
                if skips_stops:
                    is_pair &= second - first > offset  # The other pairs are already listed.
                pairs.append(np.array([first[is_pair], second[is_pair]], np.int32))
        return np.hstack(pairs)

    def _find_spatial_pairs(self, indices: np.ndarray) -> np.ndarray:
        """Pair (2, L) each of `indices` with its nearest photos, and with the nearest of other passes."""
        photo_count = len(self._positions)
        distances, candidates = self._tree.query(
            self._positions[indices], _CANDIDATE_COUNT, distance_upper_bound=_SPATIAL_RADIUS_M
        )
        is_candidate = (candidates < photo_count) & (candidates != indices[:, None])
        has_baseline = is_candidate & (distances > _STATIONARY_RADIUS_M)
        is_same_pass = self._sequence_hashes[candidates % photo_count] == self._sequence_hashes[indices, None]
        is_same_pass &= abs(candidates - indices[:, None]) < _CANDIDATE_COUNT
        is_cross_pass = is_candidate & ~is_same_pass
        rows, columns = np.nonzero(
            (has_baseline & (has_baseline.cumsum(axis=1) <= _NEAREST_COUNT))
            | (is_cross_pass & (is_cross_pass.cumsum(axis=1) <= _CROSS_PASS_COUNT))
        )
        return np.array([indices[rows], candidates[rows, columns]], np.int32)


def get_neighbors(adjacency: sparse.csr_matrix, index: int) -> list[int]:
    """Return the indices of the photos that are paired with photo `index`."""
    return adjacency.indices[adjacency.indptr[index] : adjacency.indptr[index + 1]].tolist()
