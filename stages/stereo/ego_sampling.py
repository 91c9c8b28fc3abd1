"""Selection of the photos from which the ego vehicle is detected: a few from each block of a sequence."""

import math
from bisect import bisect
from functools import lru_cache
from itertools import pairwise

import numpy as np
from scipy.ndimage import minimum_filter1d

from stages.store.migrations import get_legacy_block_range
from stages.utils.hashing import hash_rows

MIN_BASELINE_M = 0.5
"""Photos that are closer together than this were taken while stationary, and show no parallax."""

_BLOCK_RADIUS = 32
_SAMPLES_PER_BLOCK = 10


class EgoSampler:
    """The ego mask samples of N photos in capture order. `create_ego_sampler` creates it."""

    def __init__(
        self, id_hashes: np.ndarray, positions: np.ndarray, rig_starts: list[int], block_starts: list[int]
    ) -> None:
        self._id_hashes = id_hashes
        self._positions = positions
        self._rig_starts = rig_starts
        self._block_starts = block_starts
        self._sample_block = lru_cache(1024)(self._sample_range)

    def select_samples(self, index: int) -> tuple[int, ...]:
        """Return the indices of the photos from which the ego mask of photo `index` is computed."""
        return self._sample_block(*_find_range(self._block_starts, index))

    def select_legacy_samples(self, index: int) -> tuple[int, ...]:
        """Return the samples that the depth fingerprints of swm 0.1.0 list for photo `index`."""
        return self._sample_block(*get_legacy_block_range(index, *_find_range(self._rig_starts, index)))

    def hash_samples(self) -> np.ndarray:
        """Return an (N,) uint64 hash of the ids of each photo's samples."""
        block_hashes = [
            hash_rows(self._id_hashes[list(self._sample_block(start, end))]).sum()
            for start, end in pairwise(self._block_starts)
        ]
        return np.repeat(np.array(block_hashes, np.uint64), np.diff(self._block_starts))

    def _sample_range(self, start: int, end: int) -> tuple[int, ...]:
        """Sample evenly among the photos in the range that were taken at distinct positions."""
        positions = self._positions[start:end].tolist()
        offsets = [0]
        for offset, position in enumerate(positions):
            if math.dist(position, positions[offsets[-1]]) >= MIN_BASELINE_M:
                offsets.append(offset)
        selected = np.linspace(0, len(offsets) - 1, min(_SAMPLES_PER_BLOCK, len(offsets))).round().astype(int)
        return tuple(start + offsets[index] for index in selected)


def create_ego_sampler(id_hashes: np.ndarray, rig_hashes: np.ndarray, positions: np.ndarray) -> EgoSampler:
    """Split photos in capture order, with hashes (N,) and `positions` (N, 3) in meters, into blocks.

    This is content-defined chunking: a block starts at each photo whose id hash is the minimum of the 65
    around it, and wherever the rig changes. Blocks have 65 photos on average, and adding or removing a photo
    changes only its own block and the next.
    """
    rig_starts = np.r_[0, np.flatnonzero(rig_hashes[1:] != rig_hashes[:-1]) + 1, len(rig_hashes)]
    priorities = (id_hashes >> 12).astype(float)  # 52 bits are exact in a float.
    minima = np.flatnonzero(priorities == minimum_filter1d(priorities, 2 * _BLOCK_RADIUS + 1))
    next_rig = np.searchsorted(rig_starts, minima, side="right")
    is_interior = (minima - _BLOCK_RADIUS >= rig_starts[next_rig - 1]) & (
        minima + _BLOCK_RADIUS < rig_starts[next_rig]
    )
    block_starts = np.union1d(rig_starts, minima[is_interior])
    return EgoSampler(id_hashes, positions, rig_starts.tolist(), block_starts.tolist())


def _find_range(starts: list[int], index: int) -> tuple[int, int]:
    next_range = bisect(starts, index)
    return starts[next_range - 1], starts[next_range]
