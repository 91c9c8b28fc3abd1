"""Sampling, color coding and encoding of the images on the page."""

import base64
import io
from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image

from stages.geometry.cameras import DepthMap
from stages.geometry.instances import ViewObjects

# The legend in page.html and page.css repeats these values.
_MIN_DISTANCE_M = 2.0
_MAX_DISTANCE_M = 128.0
_SKY_COLOR = (168, 205, 240)
_MASKED_COLOR = (226, 40, 110)
_LOW_CONFIDENCE_COLOR = (245, 170, 30)
_MOVING_COLOR = (240, 60, 50)
_PARKED_COLOR = (0, 190, 220)
_OBJECT_OPACITY = 0.45


def sample_evenly[Item](items: Sequence[Item], max_count: int) -> list[Item]:
    """Return at most `max_count` of `items`, evenly spaced from the first to the last."""
    indices = np.linspace(0, len(items) - 1, min(max_count, len(items))).round().astype(int)
    return [items[index] for index in indices]


def encode_data_url(image: np.ndarray) -> str:
    """Return `image` (H, W, 3 or 4) uint8 as a data URL: RGB as JPEG, which encodes fast, RGBA as WebP."""
    image_format = "jpeg" if image.shape[2] == 3 else "webp"
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, image_format, quality=78, method=2)
    return f"data:image/{image_format};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def render_depth_colors(rgb: np.ndarray, depth: DepthMap) -> np.ndarray:
    """Return `depth` as colors of the shape of `rgb` (H, W, 3), from red (near) to blue (far).

    All photos use the same logarithmic scale.
    """
    distance = _resize_to_image(depth.distance, rgb)
    clipped_distance = distance.clip(_MIN_DISTANCE_M, _MAX_DISTANCE_M)
    scale_value = np.log(_MAX_DISTANCE_M / clipped_distance) / np.log(_MAX_DISTANCE_M / _MIN_DISTANCE_M)
    colors = cv2.applyColorMap((255 * scale_value).astype(np.uint8), cv2.COLORMAP_TURBO)[..., ::-1]
    return np.where(np.isinf(distance)[..., None], np.array(_SKY_COLOR, np.uint8), colors)


def render_mask_overlay(rgb: np.ndarray, valid_mask: np.ndarray, depth: DepthMap | None = None) -> np.ndarray:
    """Return `rgb` (H, W, 3) uint8 in gray, tinted where `valid_mask` (h, w) bool is False.

    With `depth`, the sky and the pixels of low confidence are tinted too.
    """
    image = _convert_to_gray(rgb)
    tints = []
    if depth is not None:
        tints.append((_LOW_CONFIDENCE_COLOR, 0.6 * (1 - _resize_to_image(depth.confidence, rgb)) ** 2))
        tints.append((_SKY_COLOR, np.isinf(_resize_to_image(depth.distance, rgb))))
    tints.append((_MASKED_COLOR, 0.75 * (1 - _resize_to_image(valid_mask.astype(np.uint8), rgb))))
    for color, strength in tints:
        alpha = strength.astype(np.float32)
        image = cv2.blendLinear(image, np.full_like(image, color), 1 - alpha, alpha)
    return image


def render_object_overlay(rgb: np.ndarray, objects: ViewObjects) -> np.ndarray:
    """Return `rgb` (H, W, 3) uint8 in gray, with each tracked instance tinted as moving or parked."""
    rows = objects.tracks.rows
    palette = np.zeros((256, 3), np.uint8)
    palette[rows["label"]] = np.where(rows["is_moving"][:, None], _MOVING_COLOR, _PARKED_COLOR)
    labels = _resize_to_image(objects.labels, rgb)
    # An opaque outline separates adjacent instances.
    is_outline = cv2.morphologyEx(labels, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) > 0
    alpha = (np.isin(labels, rows["label"]) * np.where(is_outline, 1, _OBJECT_OPACITY)).astype(np.float32)
    return cv2.blendLinear(_convert_to_gray(rgb), palette[labels], 1 - alpha, alpha)


def _convert_to_gray(rgb: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)


def _resize_to_image(values: np.ndarray, image: np.ndarray) -> np.ndarray:
    return cv2.resize(values, image.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
