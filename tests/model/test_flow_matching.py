import numpy as np
import pytest
import torch

from stages.model.config import SamplerConfig
from stages.model.flow_matching import add_noise, compute_sigmas, sample_latents


@pytest.mark.parametrize("steps", [1, 2, 7])
def test_euler_sampler_follows_straight_path(steps):
    noise, clean = torch.randn(2, 1, 2, 16, 2, 2, generator=torch.Generator().manual_seed(0))

    def denoise_latents(x, sigma, text):
        torch.testing.assert_close(x, add_noise(clean, noise, sigma))
        return clean

    result = sample_latents(denoise_latents, lambda: noise, torch.ones(1), SamplerConfig(steps=steps))
    torch.testing.assert_close(result, clean)


def test_guidance_extrapolates_from_zero_text():
    config = SamplerConfig(guidance=3)
    result = sample_latents(lambda x, sigma, text: text + 1, lambda: torch.zeros(1), torch.ones(1), config)
    assert result.item() == pytest.approx(2 + 3 * (2 - 1))


def test_guidance_extrapolates_from_negative_text():
    config = SamplerConfig(guidance=7)
    result = sample_latents(
        lambda x, sigma, text: text,
        lambda: torch.zeros(1),
        torch.ones(1),
        config,
        negative_text=torch.tensor([0.5]),
    )
    assert result == 1 + 7 * 0.5


def test_unipc_has_nvidia_sigmas_and_lower_error_than_euler():
    unipc_config = SamplerConfig(steps=35, shift=5, solver="unipc")
    unshifted = np.linspace(0.999, 0, 36)[:-1]
    assert compute_sigmas(unipc_config) == pytest.approx(
        np.floor(5000 * unshifted / (1 + 4 * unshifted)) / 1000
    )

    def denoise_latents(x, sigma, text):
        """For data with unit variance, the exact flow ends at its starting value."""
        return x * (1 - sigma) / ((1 - sigma) ** 2 + sigma**2)

    def measure_error(config):
        return abs(sample_latents(denoise_latents, lambda: torch.ones(1, 1, 1), None, config).item() - 1)

    assert measure_error(unipc_config) < measure_error(SamplerConfig(steps=35, shift=5)) / 2
