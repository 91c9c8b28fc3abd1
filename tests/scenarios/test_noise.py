import pytest
import torch

from stages.scenarios.noise import sample_noise


@pytest.mark.parametrize("noise_type", ["fractal", "billow", "cell_edges"])
def test_noise_is_periodic_and_filtered_by_footprint(noise_type):
    x, y = 10 * torch.rand(2, 1, 1, 60, 60, generator=torch.Generator().manual_seed(0))
    unfiltered = sample_noise(noise_type, x, y, 10.0)
    assert unfiltered.std() == pytest.approx(1, abs=0.1)
    assert torch.allclose(sample_noise(noise_type, x - 30, y + 10, 10.0), unfiltered, atol=0.01)
    assert sample_noise(noise_type, x, y, 10.0, footprint=torch.full_like(x, 5.0)).std() < 0.5
