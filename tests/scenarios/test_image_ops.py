"""OpenCV's resampling, which runs on the CPU, against torch's, which runs on a GPU."""

import pytest
import torch
import torch.nn.functional as F

from stages.scenarios.image_ops import downsample_by_two, resize_like, sample_bilinear


@pytest.mark.parametrize("size", [(1, 1), (7, 12), (30, 17)])
def test_resampling_matches_torch(size):
    generator = torch.Generator().manual_seed(0)
    image = torch.rand(2, *size, 3, generator=generator).permute(0, 3, 1, 2)
    for resized in resize_like(image, torch.empty(19, 23)), downsample_by_two(image):
        expected = F.interpolate(image, resized.shape[2:], mode="bilinear")
        torch.testing.assert_close(resized, expected, atol=1e-5, rtol=0)
    x = torch.randn(2, 1, 1, 9, generator=generator)
    y = torch.randn(2, 1, 5, 9, generator=generator)
    grid = torch.stack([x.expand_as(y), y], -1)[:, 0]
    expected = F.grid_sample(image, grid, padding_mode="border", align_corners=True)
    # OpenCV 4 rounds sample positions to 1/32 of a pixel.
    torch.testing.assert_close(sample_bilinear(image, x, y), expected, atol=1 / 32, rtol=0)
