"""Flow matching: x = (1 - sigma) * clean + sigma * noise, where the noise level sigma runs from 1 to 0."""

from collections import deque
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stages.model.config import SamplerConfig

Denoiser = Callable[[Tensor, Tensor, Tensor], Tensor]
"""Maps noisy latents (B, L, 16, h, w), their sigmas (B,) and text tokens (B, N, C) to clean latents."""


def shift_sigma(sigma: Tensor, shift: float) -> Tensor:
    """Move `sigma` toward 1 if `shift` exceeds 1. High noise levels decide the layout and the scenario."""
    return shift * sigma / (1 + (shift - 1) * sigma)


def add_noise(clean: Tensor, noise: Tensor, sigma: Tensor) -> Tensor:
    """Interpolate from `clean` to `noise`, both (B, L, 16, h, w), by `sigma` (B,)."""
    return torch.lerp(clean, noise, sigma.view(-1, 1, 1, 1, 1))


def compute_sigmas(config: SamplerConfig) -> list[float]:
    """Return the noise level at the start of each sampling step of `config`."""
    if config.solver == "unipc":
        return (_create_unipc_solver(config).timesteps / 1000).tolist()
    return shift_sigma(torch.linspace(1, 0, config.steps + 1), config.shift)[:-1].tolist()


def apply_guidance(denoiser: Denoiser, guidance: float, negative_text: Tensor | None = None) -> Denoiser:
    """Add classifier-free guidance away from `negative_text` (1, N, C), which defaults to zeros."""

    def denoise_with_guidance(x: Tensor, sigma: Tensor, text: Tensor) -> Tensor:
        clean = denoiser(x, sigma, text)
        negative = torch.zeros_like(text) if negative_text is None else negative_text.expand_as(text)
        return clean + guidance * (clean - denoiser(x, sigma, negative))

    return denoise_with_guidance if guidance else denoiser


def pin_latents(denoiser: Denoiser, mask: Tensor, latents: Tensor) -> Denoiser:
    """Overwrite the frames in `mask` (B, L) with the clean `latents`, before and after each denoising."""
    mask = mask[..., None, None, None]
    return lambda x, sigma, text: latents.where(mask, denoiser(latents.where(mask, x), sigma, text))


def iter_trajectory(
    denoiser: Denoiser,
    draw_noise: Callable[[], Tensor],
    text: Tensor,
    config: SamplerConfig,
    negative_text: Tensor | None = None,
) -> Iterator[Tensor]:
    """Yield the latents at each of `compute_sigmas(config)`, and then the clean latents.

    A step is a UniPC step or an Euler step. With `config.fresh_noise`, it instead adds new noise from
    `draw_noise` to the clean estimate. A step runs only when its result is requested.
    """
    solver = _create_unipc_solver(config) if config.solver == "unipc" else None
    guided_denoiser = apply_guidance(denoiser, config.guidance, negative_text)
    x = draw_noise()
    yield x
    for step, (sigma, next_sigma) in enumerate(pairwise([*compute_sigmas(config), 0.0])):
        clean = guided_denoiser(x, x.new_full((len(x),), sigma), text)
        if config.fresh_noise:
            x = clean.lerp(draw_noise(), next_sigma)
        elif solver:
            x = solver.step((x - clean) / sigma, solver.timesteps[step], x).prev_sample
        else:
            x = clean.lerp(x, next_sigma / sigma)
        yield x


def sample_latents(
    denoiser: Denoiser,
    draw_noise: Callable[[], Tensor],
    text: Tensor,
    config: SamplerConfig,
    negative_text: Tensor | None = None,
) -> Tensor:
    """Return the clean latents at the end of `iter_trajectory`."""
    return deque(iter_trajectory(denoiser, draw_noise, text, config, negative_text), maxlen=1)[0]


def _create_unipc_solver(config: SamplerConfig) -> Any:
    """Use NVIDIA's schedule, which starts at 0.999 and truncates the network's sigmas to thousandths."""
    from diffusers import UniPCMultistepScheduler

    solver = UniPCMultistepScheduler(
        use_flow_sigmas=True, prediction_type="flow_prediction", flow_shift=config.shift
    )
    solver.set_timesteps(sigmas=np.linspace(0.999, 0, config.steps + 1)[:-1])
    solver.set_begin_index(0)
    return solver
