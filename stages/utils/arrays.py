"""Vectorized joins and lookups on columns with one entry per photo."""

import numpy as np


def find_indices(keys: np.ndarray, haystack: np.ndarray) -> np.ndarray:
    """Return the index in `haystack` (M,) of each of `keys` (N,), or -1 for a key that is absent."""
    if not len(haystack):
        return np.full(len(keys), -1)
    haystack_order = np.argsort(haystack)
    key_order = np.argsort(keys)  # Sorted keys make the binary searches cache-friendly.
    sorted_indices = np.searchsorted(haystack[haystack_order], keys[key_order]) % len(haystack)
    indices = np.empty(len(keys), int)
    indices[key_order] = haystack_order[sorted_indices]
    return np.where(haystack[indices] == keys, indices, -1)


def take_or_zero(column: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return the entries of `column` (M,) at `indices` (N,), with zero where the index is -1."""
    return np.concatenate([column, np.zeros(1, column.dtype)])[indices]


def decode_ids(ids: np.ndarray) -> list[str]:
    """Convert an (N,) array of ASCII bytes to strings."""
    return [id.decode() for id in ids.tolist()]


def is_within_radius(positions: np.ndarray, centers: np.ndarray, radius_m: float) -> np.ndarray:
    """Return an (N,) mask of the `positions` (N, 3) that are within `radius_m` of any of `centers` (M, 3)."""
    from scipy.spatial import KDTree  # Importing scipy takes longer than a rerun that has no work.

    tree = KDTree(centers, balanced_tree=False)
    distances, _ = tree.query(positions, distance_upper_bound=1.001 * radius_m)
    return np.isfinite(distances)
