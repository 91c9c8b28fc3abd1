"""A canvas for drawing decals."""

from collections.abc import Iterable

import cv2
import numpy as np

from stages.synth.primitives import Vector


class DecalCanvas:
    """A square decal, in coordinates from 0 to 1 with y pointing down.

    `texels` (size, size, 5) contains premultiplied RGB, transparency and gloss. A `box` is (x0, y0, x1, y1).
    """

    def __init__(self, size: int = 128) -> None:
        self.size = size
        self.texels = np.zeros((size, size, 5), np.float32)
        self.texels[..., 3] = 1

    def fill_box(self, box: Vector, color: Vector, gloss: float = 0.0) -> None:
        """Fill `box` with an opaque `color`."""
        self._get_region(box)[:] = *color, 0, gloss

    def shade_box(self, box: Vector, top_gain: float, bottom_gain: float | None = None) -> None:
        """Multiply `box` by a vertical gradient, or by `top_gain` alone if `bottom_gain` is None."""
        region = self._get_region(box)
        end_gain = top_gain if bottom_gain is None else bottom_gain
        region *= np.linspace(top_gain, end_gain, len(region), dtype=np.float32)[:, None, None]

    def draw_ellipse(self, box: Vector, color: Vector) -> None:
        """Fill the ellipse that is inscribed in `box`."""
        self._draw_mask(box, cv2.circle(np.zeros((129, 129), np.uint8), (64, 64), 64, 255, -1), color)

    def draw_polygon(self, vertices: Iterable[Vector], color: Vector, gloss: float = 0.0) -> None:
        """Fill the polygon with the (x, y) `vertices`."""
        points = np.rint(np.array(vertices) * 2 * self.size).astype(np.int32)
        mask = cv2.fillPoly(np.zeros((2 * self.size,) * 2, np.uint8), [points], 255)
        self._draw_mask((0, 0, 1, 1), mask, color, gloss)

    def draw_text(self, box: Vector, text: str, color: Vector) -> None:
        """Draw `text`, stretched to fill `box`."""
        mask = np.zeros((80, 60 * len(text)), np.uint8)
        cv2.putText(mask, text, (4, 60), cv2.FONT_HERSHEY_DUPLEX, 1.6, 255, 4, cv2.LINE_AA)
        x, y, width, height = cv2.boundingRect(mask)
        self._draw_mask(box, mask[y : y + height, x : x + width], color)

    def _draw_mask(self, box: Vector, mask: np.ndarray, color: Vector, gloss: float = 0.0) -> None:
        """Composite `color` through a uint8 `mask` that is stretched over `box`."""
        region = self._get_region(box)
        resized_mask = cv2.resize(mask, region.shape[1::-1], interpolation=cv2.INTER_AREA)
        alpha = resized_mask[..., None] / np.float32(255)
        region += alpha * (np.array([*color, 0, gloss], np.float32) - region)

    def _get_region(self, box: Vector) -> np.ndarray:
        left, top, right, bottom = (max(round(edge * self.size), 0) for edge in box)
        return self.texels[top : max(bottom, top + 1), left : max(right, left + 1)]
