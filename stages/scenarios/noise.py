"""Seeded, tileable noise textures with mean 0 and standard deviation 1."""

from functools import cache
from typing import Literal

import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from scipy.spatial import KDTree
from torch import Tensor

from stages.scenarios.image_ops import sample_bilinear

NoiseType = Literal["fractal", "billow", "cell_edges"]

_TEXTURE_SIZE = 256
_MIP_LEVEL_COUNT = 12  # Each level is blurred half an octave more than the previous one.


def sample_noise(
    noise_type: NoiseType, x: Tensor, y: Tensor, period: float, footprint: Tensor | None = None
) -> Tensor:
    """Sample a noise texture that repeats every `period` at the coordinates `x` and `y` (B, 1, H, W).

    `footprint` is the size of a pixel in the unit of the coordinates. Finer detail is filtered out, because
    it would flicker.
    """
    x = _wrap_coordinate(x, period).mul_(2).sub_(1)
    y = _wrap_coordinate(y, period)
    if footprint is not None:
        footprint_texels = footprint * (_TEXTURE_SIZE / period)
        mip_level = footprint_texels.log2_().mul_(2).round_().clamp_(0, _MIP_LEVEL_COUNT - 1)
        y = y.add_(mip_level, alpha=1 + 1 / _TEXTURE_SIZE)
    y = y.mul_(2 * _TEXTURE_SIZE / (_MIP_LEVEL_COUNT * (_TEXTURE_SIZE + 1) - 1)).sub_(1)
    return sample_bilinear(_create_texture(noise_type, x.device).expand(len(x), -1, -1, -1), x, y)


def _wrap_coordinate(coordinate: Tensor, period: float) -> Tensor:
    cycles = coordinate * (1 / period)
    return cycles.sub_(cycles.floor())


@cache
def _create_texture(noise_type: NoiseType, device: torch.device) -> Tensor:
    """Return the mip levels stacked vertically, each with its first row and column repeated at the end."""
    generators = {
        "fractal": _generate_fractal_noise,
        "billow": _generate_billow_noise,
        "cell_edges": _generate_cell_edge_noise,
    }
    image = _normalize_moments(generators[noise_type](np.random.default_rng(7)))
    sigmas = 0.5 * np.sqrt(2.0 ** np.arange(_MIP_LEVEL_COUNT) - 1)
    mip_levels = [np.pad(gaussian_filter(image, sigma, mode="wrap"), (0, 1), mode="wrap") for sigma in sigmas]
    return torch.tensor(np.concatenate(mip_levels)[None, None], dtype=torch.float32, device=device)


def _normalize_moments(image: np.ndarray) -> np.ndarray:
    return (image - image.mean()) / image.std()


def _generate_fractal_noise(rng: np.random.Generator) -> np.ndarray:
    """Return power-law noise whose largest features span about a fifth of the texture."""
    cycles = np.fft.fftfreq(_TEXTURE_SIZE, 1 / _TEXTURE_SIZE)
    frequency = np.hypot(cycles[:, None], cycles)
    gain = (frequency > 2) * np.hypot(frequency, 4) ** -1.75
    return _normalize_moments(np.fft.ifft2(np.fft.fft2(rng.normal(size=frequency.shape)) * gain).real)


def _compute_worley_distances(rng: np.random.Generator, cells_per_side: int, warp: float) -> np.ndarray:
    """Return the distances (2, S, S), in cell widths, to the two nearest of the random feature points."""
    displacement = np.stack([_generate_fractal_noise(rng), _generate_fractal_noise(rng)])
    positions = np.mgrid[:_TEXTURE_SIZE, :_TEXTURE_SIZE] / _TEXTURE_SIZE + warp * displacement
    tree = KDTree(rng.random((cells_per_side**2, 2)), boxsize=1)
    return np.moveaxis(tree.query(np.moveaxis(positions, 0, -1), k=2)[0], -1, 0) * cells_per_side


def _generate_billow_noise(rng: np.random.Generator) -> np.ndarray:
    """Return four octaves of inverted Worley noise: round bumps with dark creases between them."""
    octaves = [_compute_worley_distances(rng, count, 0.003)[0] * count**-0.6 for count in (6, 14, 32, 70)]
    return -np.sum(octaves, axis=0)


def _generate_cell_edge_noise(rng: np.random.Generator) -> np.ndarray:
    """Return two octaves of bright lines along the edges of warped Voronoi cells."""
    octaves = [_compute_worley_distances(rng, count, 0.011) for count in (8, 19)]
    coarse, fine = (np.exp(-6 * (second_nearest - nearest)) for nearest, second_nearest in octaves)
    return coarse + 0.55 * fine
