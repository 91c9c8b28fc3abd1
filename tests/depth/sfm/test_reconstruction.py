import numpy as np

from stages.depth.sfm.reconstruction import find_false_bridges
from stages.depth.sfm.types import SfmCameras, SfmImage, TwoViewGeometry


def test_weak_false_edge_between_two_streets_is_rejected():
    true_positions = np.array([[5.0 * min(index, 11), 5.0 * max(index - 11, 0), 0] for index in range(20)])
    images = [SfmImage(None, None, None, position, np.full(3, 3.0)) for position in true_positions]
    edges = [
        TwoViewGeometry(index, index + 1, np.zeros((20 if index in (3, 11) else 300, 2)), *[None] * 4)
        for index in range(19)
    ]
    straight_positions = np.arange(20)[:, None] * [5.0, 0, 0]
    is_false = find_false_bridges(images, edges, SfmCameras(None, straight_positions, []))
    assert np.flatnonzero(is_false).tolist() == [11]
    assert not find_false_bridges(images, edges, SfmCameras(None, true_positions, [])).any()
