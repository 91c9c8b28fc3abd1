"""Augmentations that make synthetic streets as noisy and as varied as real ones."""

from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np

from stages.geometry.cameras import DepthMap


def add_depth_noise(depth: DepthMap, strength: float, rng: np.random.Generator) -> DepthMap:
    """Return `depth` with the errors of stereo: low-frequency drift, outlier patches and displaced edges.

    A `strength` of 1 gives about the error of the depth stage.
    """
    height, width = depth.distance.shape

    def draw_noise(cell_count: int) -> np.ndarray:
        coarse = rng.standard_normal((max(2, cell_count * height // width), cell_count), np.float32)
        return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)

    x, y = np.meshgrid(np.arange(width, dtype=np.float32), np.arange(height, dtype=np.float32))
    displacement = strength * width / 800
    map_x = x + displacement * draw_noise(96)
    map_y = y + displacement * draw_noise(96)
    distance = cv2.remap(depth.distance, map_x, map_y, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
    outliers = np.clip(draw_noise(48) - 1.5, 0, 1)
    log_error = strength * (0.02 * draw_noise(12) + 0.01 * draw_noise(64) + 0.4 * outliers * draw_noise(24))
    return replace(depth, distance=distance * np.exp(log_error), confidence=depth.confidence * (1 - outliers))


@dataclass(frozen=True)
class ColorJitter:
    """A camera response with its own exposure, contrast, white balance and saturation."""

    tone_curves: np.ndarray  # (1, 256, 3) uint8
    color_matrix: np.ndarray  # (3, 3)

    @classmethod
    def sample_response(cls, strength: float, rng: np.random.Generator) -> Self:
        """Draw a random response. A `strength` of 0 gives the identity."""
        gamma, exposure, saturation = np.exp(strength * rng.normal(0, (0.25, 0.2, 0.3)))
        white_balance = np.exp(strength * rng.normal(0, 0.05, 3))
        curves = np.linspace(0, 1, 256)[:, None] ** gamma * exposure * white_balance
        return cls(
            tone_curves=np.rint(255 * curves.clip(0, 1)).astype(np.uint8)[None],
            color_matrix=saturation * np.eye(3) + (1 - saturation) / 3,
        )

    def __call__(self, rgb: np.ndarray) -> np.ndarray:
        return cv2.transform(cv2.LUT(rgb, self.tone_curves), self.color_matrix)
