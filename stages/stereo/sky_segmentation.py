"""Sky segmentation with a small bundled U-Net, refined along the image's color edges."""

import math
from collections.abc import Callable
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from scipy.special import expit

from stages.geometry.cameras import Camera
from stages.stereo.patches import compute_grid_rays

CHANNEL_COUNTS = (16, 16, 32, 48, 64)
"""The network's channels after each halving of the resolution."""

_WEIGHTS_PATH = Path(__file__).with_name("sky.npz")
_SATURATION_MARGIN = 0.12  # Color is ignored where the probability is within this margin of 0 or 1.

# The input sizes that the network was trained at.
_PANORAMA_WIDTH = 832
_PINHOLE_PIXEL_COUNT = 224 * 160


def segment_sky(camera: Camera, rgb: np.ndarray) -> np.ndarray:
    """Return the sky mask (H, W) bool of `rgb` (H, W, 3) uint8. `camera` locates the horizon."""
    stride = 2 ** len(CHANNEL_COUNTS)
    if camera.is_panorama:
        width: float = _PANORAMA_WIDTH
    else:
        width = math.sqrt(_PINHOLE_PIXEL_COUNT * camera.width / camera.height)
    size = [
        max(1, round(width * length / camera.width / stride)) * stride
        for length in (camera.width, camera.height)
    ]
    resized = cv2.resize(rgb, size, interpolation=cv2.INTER_AREA)
    if camera.is_panorama:
        wrapped = np.pad(resized, ((0, 0), (stride, stride), (0, 0)), mode="wrap")
        probability = expit(_predict_logits(wrapped))[:, stride // 2 : -stride // 2]
    else:
        probability = expit(_predict_logits(resized))
    output_size = probability.shape[::-1]
    elevation_sine = compute_grid_rays(camera, *output_size) @ camera.rotation[2].astype(np.float32)
    color = cv2.resize(resized, output_size, interpolation=cv2.INTER_AREA).astype(np.float32)
    probability = _remove_false_regions(probability * np.clip(1 + elevation_sine * 30, 0, 1), color)
    return upsample_sky_mask(_fill_holes(probability, color, elevation_sine), rgb)


def upsample_sky_mask(probability: np.ndarray, rgb: np.ndarray) -> np.ndarray:
    """Return the sky mask (H, W) of `rgb` (H, W, 3) from a low-resolution sky `probability` (h, w).

    A pixel near the boundary is assigned to the class whose local mean color is closer to its own.
    """
    size = rgb.shape[1::-1]
    color = rgb.astype(np.float32)
    coarse_color = cv2.resize(color, probability.shape[::-1], interpolation=cv2.INTER_AREA)
    probability = probability.astype(np.float32)

    def compute_color_error(class_probability: np.ndarray) -> np.ndarray:
        weights = (0.1 * class_probability + cv2.erode(class_probability, np.ones((3, 3)))) ** 4
        mean_color = cv2.resize(_compute_local_mean(coarse_color, weights, 1.5), size)
        return cv2.transform(cv2.absdiff(color, mean_color), np.ones((1, 3))) + 12

    sky_error = compute_color_error(probability)
    scene_error = compute_color_error(1 - probability)
    prior = cv2.resize(0.5 * probability + 0.5 * cv2.GaussianBlur(probability, (0, 0), 1.0), size)
    prior = np.clip((prior - _SATURATION_MARGIN) / (1 - 2 * _SATURATION_MARGIN), 0, 1)
    return prior * scene_error**2.5 > (1 - prior) * sky_error**2.5


def _label_regions(mask: np.ndarray) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
    """Return the component labels of `mask`, from 1, and a function that averages a map in each component."""
    _, labels = cv2.connectedComponents(mask.view(np.uint8), connectivity=4)
    areas = np.maximum(np.bincount(labels.ravel()), 1)
    return labels, lambda values: np.bincount(labels.ravel(), values.ravel()) / areas


def _remove_false_regions(probability: np.ndarray, color: np.ndarray) -> np.ndarray:
    """Remove regions of low probability, and gray regions that are much darker than the rest of the sky."""
    is_sky = probability > 0.5
    if not is_sky.any():
        return probability
    labels, average_regions = _label_regions(is_sky)
    red = average_regions(color[..., 0])
    blue = average_regions(color[..., 2])
    max_blue = np.quantile(color[..., 2][is_sky], 0.95)
    is_wall = (average_regions(probability) < 0.7) | ((blue < 0.7 * max_blue) & (blue < 1.4 * red))
    return probability * (1 - cv2.dilate((is_wall[labels] & is_sky).view(np.uint8), np.ones((5, 5))))


def _fill_holes(probability: np.ndarray, color: np.ndarray, elevation_sine: np.ndarray) -> np.ndarray:
    """Fill sky-colored regions above the horizon. The network can mistake a wire or a cloud for a wall."""
    is_scene = probability < 0.7
    labels, average_regions = _label_regions(is_scene)
    sky_color = _compute_local_mean(color, (~is_scene).astype(np.float32), 6)
    is_above_horizon = average_regions(elevation_sine < 0) == 0
    is_hole = is_above_horizon & (average_regions(np.abs(color - sky_color).sum(-1)) < 70)
    return np.where(is_hole[labels] & is_scene, np.float32(1), probability)


def _compute_local_mean(color: np.ndarray, weights: np.ndarray, sigma: float) -> np.ndarray:
    weights = weights + np.float32(1e-12)
    blurred = cv2.GaussianBlur(cv2.merge([color * weights[..., None], weights]), (0, 0), sigma)
    return blurred[..., :3] / blurred[..., 3:]


def _predict_logits(rgb: np.ndarray) -> np.ndarray:
    """Return the network's output (H/2, W/2) for an image whose height and width are multiples of 32."""
    weights = _load_weights()

    def apply_convolution(x: np.ndarray, layer: str, stride: int = 1) -> np.ndarray:
        kernel = weights[f"{layer}.weight"]  # (out, in, k, k)
        margin = kernel.shape[2] // 2
        padded = np.pad(x, ((margin, margin), (margin, margin), (0, 0)))
        windows = np.lib.stride_tricks.sliding_window_view(padded, kernel.shape[2:], axis=(0, 1))
        # With the channels last, the gather copies contiguous memory.
        gathered = windows[::stride, ::stride].transpose(0, 1, 3, 4, 2)
        return np.tensordot(gathered, kernel.transpose(2, 3, 1, 0), 3) + weights[f"{layer}.bias"]

    x = rgb.astype(np.float32) / 128 - 1
    skips = []
    for level in range(len(CHANNEL_COUNTS)):
        x = np.maximum(apply_convolution(x, f"down.{level}", 2), 0)
        x = np.maximum(apply_convolution(x, f"mix.{level}"), 0)
        skips.append(x)
    for level in reversed(range(len(CHANNEL_COUNTS) - 1)):
        x = apply_convolution(x, f"narrow.{level}")
        x = cv2.resize(x, None, fx=2, fy=2, interpolation=cv2.INTER_LINEAR)
        x = np.maximum(apply_convolution(x + skips[level], f"up.{level}"), 0)
    return apply_convolution(x, "out")[..., 0]


@cache
def _load_weights() -> dict[str, np.ndarray]:
    with np.load(_WEIGHTS_PATH) as arrays:
        return {name: array.astype(np.float32) for name, array in arrays.items()}
