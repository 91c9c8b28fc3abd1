import numpy as np

from stages.utils.arrays import find_indices, take_or_zero


def test_join_yields_zero_for_absent_keys():
    indices = find_indices(np.array([7, 99, 3, 0]), np.array([3, 5, 7]))
    assert indices.tolist() == [2, -1, 0, -1]
    assert take_or_zero(np.array([30, 50, 70]), indices).tolist() == [70, 0, 30, 0]
    assert find_indices(np.array([1]), np.array([], int)).tolist() == [-1]
