import numpy as np

from stages.depth.sfm.partition import plan_windows
from stages.depth.sfm.view_graph import ViewGraph, get_neighbors
from stages.geometry.geodesy import to_earth_centered


def test_windows_are_bounded_disjoint_connected_and_cover_all_photos():
    lanes, ranks = np.divmod(np.arange(10_000, dtype=np.uint64), 5000)
    is_stale = np.ones(len(lanes), bool)
    adjacency = ViewGraph(to_earth_centered(50 + ranks * 5e-5, 8 + lanes * 5e-5), lanes).build_adjacency(
        is_stale
    )
    assert adjacency.nnz < 20 * len(is_stale)
    covered = set()
    for window in plan_windows(adjacency, is_stale, 64).windows:
        assert len(window.members) <= 64 and covered.isdisjoint(window.members)
        assert not covered or any(
            covered.intersection(get_neighbors(adjacency, index)) for index in window.core
        )
        covered.update(window.core)
    assert len(covered) == len(is_stale)
