import numpy as np
import torch

from stages.scenarios.polar_grid import find_first_crossing


def test_first_crossing_matches_linear_interpolation():
    values = torch.rand(1, 1, 20, 5, generator=torch.Generator().manual_seed(0)).cumsum(2)
    thresholds = torch.linspace(-1, 14, 31)
    expected = [np.interp(thresholds, column, np.linspace(0, 1, 20)) for column in values[0, 0].T]
    assert np.allclose(find_first_crossing(values, thresholds.view(1, 1, -1, 1))[0, 0].T, expected, atol=1e-5)
