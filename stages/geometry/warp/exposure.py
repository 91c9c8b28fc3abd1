"""Exposure compensation between photos, and compositing of packed texels.

A texel is a uint32 whose bytes are red, green, blue and the sky mask, starting with the lowest.
"""

import numpy as np

from stages.utils.jit import f32, jit_inline

_SAMPLE_STRIDE = 3
_MAX_GAIN = 0.8


def estimate_exposure_gains(texels: np.ndarray, opacity: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the gains (K, 3) for `apply_gain` that make K warped images agree where they overlap.

    `texels` and `opacity` are (K, h, w). The common exposure is the mean of the photos' exposures by
    `weights` (K,), so it changes continuously from one photo to the next.
    """
    layer_count = len(texels)
    samples = np.ascontiguousarray(texels[:, ::_SAMPLE_STRIDE, ::_SAMPLE_STRIDE])
    channels = samples.view(np.uint8).reshape(layer_count, -1, 4).transpose(2, 0, 1)
    colors = np.ascontiguousarray(channels[:3], np.float32) / 255  # (3, K, N)
    visibility = opacity[:, ::_SAMPLE_STRIDE, ::_SAMPLE_STRIDE].reshape(layer_count, -1)
    overlap = visibility @ visibility.T / visibility.shape[1]

    def average_overlaps(values: np.ndarray) -> np.ndarray:
        """Return (3, K, K): the mean of `values` in photo i where photo j overlaps it."""
        return (values * visibility) @ visibility.T / (overlap * visibility.shape[1] + 1e-6)

    brightness = average_overlaps(colors)
    response = average_overlaps(colors * (1 - np.square(np.square(colors))))
    # Least squares over all pairs: brightness + gain * response should be equal for both photos.
    normal_matrix = np.eye(layer_count) * (overlap * response**2).sum(axis=2, keepdims=True)
    normal_matrix = normal_matrix - overlap * response * response.mT
    right_side = (overlap * response * (brightness.mT - brightness)).sum(axis=2, keepdims=True)
    gauge_prior = np.outer(weights, weights) + 1e-5 * np.diag(weights + 1e-3)
    gains = np.linalg.solve(normal_matrix + gauge_prior, right_side)[..., 0].T
    return np.ascontiguousarray(gains.clip(-_MAX_GAIN, _MAX_GAIN), np.float32)


@jit_inline
def unpack_texel(texel: int) -> tuple[float, float, float, float]:
    """Return the red, green, blue and sky channels of `texel`, from 0 to 255."""
    red = texel & 255
    green = (texel >> 8) & 255
    blue = (texel >> 16) & 255
    sky = texel >> 24
    return f32(np.int32(red)), f32(np.int32(green)), f32(np.int32(blue)), f32(np.int32(sky))


@jit_inline
def apply_gain(value: float, gain: float) -> float:
    """Apply `gain` to a channel `value` from 0 to 255. It fades toward 255, so saturated sky stays white."""
    square = value * value * f32(1 / 255**2)
    return min(value + gain * value * (f32(1) - square * square), f32(255))


@jit_inline
def composite_texel(
    background: int, foreground: int, alpha: float, gains: tuple[float, float, float]
) -> np.int32:
    """Composite `foreground`, with its exposure `gains`, over `background` with `alpha` from 0 to 255."""
    old = unpack_texel(background)
    new = unpack_texel(foreground)
    fraction = alpha * f32(1 / 255)
    red = np.int32(old[0] + fraction * (apply_gain(new[0], gains[0]) - old[0]) + f32(0.5))
    green = np.int32(old[1] + fraction * (apply_gain(new[1], gains[1]) - old[1]) + f32(0.5))
    blue = np.int32(old[2] + fraction * (apply_gain(new[2], gains[2]) - old[2]) + f32(0.5))
    sky = np.int32(old[3] + fraction * (new[3] - old[3]) + f32(0.5))
    return np.int32(red | green << 8 | blue << 16 | sky << 24)
