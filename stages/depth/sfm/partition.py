"""The partition of the view graph into overlapping windows, and the order in which they are solved."""

from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from stages.depth.sfm.view_graph import get_neighbors


@dataclass(frozen=True, eq=False)
class SfmWindow:
    """The indices of photos that are reconstructed together."""

    core: np.ndarray  # The photos whose poses are stored.
    overlap: np.ndarray  # Solved to constrain the border of the core, and again in a later window.

    @property
    def members(self) -> np.ndarray:
        return np.r_[self.core, self.overlap]


@dataclass(frozen=True, eq=False)
class WindowSchedule:
    """A sequence of windows over N photos, and their dependencies. `plan_windows` creates it.

    A window is anchored only to photos that were current or that belong to an earlier window, regardless of
    what else has been solved. Its result is therefore the same in any order that respects `schedule_waves`.
    """

    adjacency: sparse.csr_matrix
    windows: list[SfmWindow]
    window_indices: np.ndarray  # (N,) the window whose core contains each photo, or -1

    def schedule_waves(self, is_pending: np.ndarray) -> list[list[int]]:
        """Group the windows with photos in `is_pending` (N,) bool so that each needs only earlier groups."""
        wave_indices = np.full(len(self.windows) + 1, -1)  # The last entry is for photos without a window.
        waves: defaultdict[int, list[int]] = defaultdict(list)
        for window_index, window in enumerate(self.windows):
            if is_pending[window.core].any():
                direct = self._find_earlier_neighbors(window_index, window.members)
                indirect = self._find_earlier_neighbors(window_index, np.unique(direct))
                dependencies = self.window_indices[np.r_[direct, indirect]]
                wave_indices[window_index] = wave_index = wave_indices[dependencies].max(initial=-1) + 1
                waves[wave_index].append(window_index)
        return list(waves.values())

    def select_anchors(self, window_index: int, is_posed: np.ndarray, max_count: int) -> list[int]:
        """Return up to `max_count` photos in `is_posed` (N,) bool: the window's neighbors, then theirs."""
        direct = self._find_earlier_neighbors(window_index, self.windows[window_index].members)
        indirect = self._find_earlier_neighbors(window_index, direct[is_posed[direct]])
        candidates = np.r_[direct, indirect]
        return list(dict.fromkeys(candidates[is_posed[candidates]].tolist()))[:max_count]

    def _find_earlier_neighbors(self, window_index: int, photo_indices: np.ndarray) -> np.ndarray:
        neighbors = self.adjacency[photo_indices].indices
        return neighbors[self.window_indices[neighbors] < window_index]


def plan_windows(adjacency: sparse.csr_matrix, is_stale: np.ndarray, max_size: int) -> WindowSchedule:
    """Cover the photos in `is_stale` (N,) bool with windows of at most `max_size` photos.

    In each connected component, every window but the first is adjacent to an earlier one. `adjacency` (N, N)
    must be complete within two edges of the stale photos.
    """
    windows = list(_iter_windows(adjacency, is_stale, max_size))
    window_indices = np.full(len(is_stale), -1)
    for window_index, window in enumerate(windows):
        window_indices[window.core] = window_index
    return WindowSchedule(adjacency=adjacency, windows=windows, window_indices=window_indices)


def _iter_windows(adjacency: sparse.csr_matrix, is_stale: np.ndarray, max_size: int) -> Iterator[SfmWindow]:
    is_unassigned = is_stale.copy()
    for start in map(int, np.flatnonzero(is_stale)):
        seeds = deque([start])
        while seeds:
            seed = seeds.popleft()
            if not is_unassigned[seed]:
                continue
            members = _search_breadth_first(adjacency, seed, is_unassigned, max_size + 1)
            core_size = len(members) if len(members) <= max_size else max_size * 3 // 4
            core = members[:core_size]
            is_unassigned[core] = False
            yield SfmWindow(
                core=np.array(sorted(core), np.int32),
                overlap=np.array(sorted(members[core_size:max_size]), np.int32),
            )
            seeds.extend(
                neighbor
                for index in core
                for neighbor in get_neighbors(adjacency, index)
                if is_unassigned[neighbor]
            )


def _search_breadth_first(
    adjacency: sparse.csr_matrix, seed: int, is_allowed: np.ndarray, max_count: int
) -> list[int]:
    order = [seed]
    visited = {seed}
    for index in order:
        unvisited = [
            neighbor
            for neighbor in get_neighbors(adjacency, index)
            if is_allowed[neighbor] and neighbor not in visited
        ]
        order.extend(unvisited)
        visited.update(unvisited)
        if len(order) >= max_count:
            break
    return order[:max_count]
