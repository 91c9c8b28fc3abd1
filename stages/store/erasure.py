"""Erasure of masked pixels."""

import cv2
import numpy as np

_FALLBACK_GRAY = 128


def erase_pixels(rgb: np.ndarray, usable: np.ndarray) -> np.ndarray:
    """Return a copy of `rgb` (H, W, 3) uint8 that depends only on its `usable` (H, W) bool pixels.

    The other pixels are filled smoothly from an image pyramid. A constant color would add an edge, which
    JPEG compression and resampling spread into the usable pixels, and which feature detectors respond to.
    """
    return _fill_pyramid(rgb, usable.astype(np.uint8) * np.uint8(255))


def shrink_mask(usable: np.ndarray, width: int, height: int) -> np.ndarray:
    """Resize a mask (h, w) bool. An output pixel is usable only if all of the area that it covers is."""
    coverage = cv2.resize(
        usable.astype(np.uint8) * np.uint8(255), (width, height), interpolation=cv2.INTER_AREA
    )
    return np.asarray(coverage == 255)


def _fill_pyramid(rgb: np.ndarray, known: np.ndarray) -> np.ndarray:
    """`known` (H, W) uint8 is 255 on the pixels to keep and 0 on the pixels to fill."""
    if known.all():
        return rgb.copy()
    if not known.any():
        return np.full_like(rgb, _FALLBACK_GRAY)
    color_sum, weight = _halve_image(cv2.copyTo(rgb, known)), _halve_image(known)
    coarse = cv2.divide(color_sum, cv2.merge([weight] * 3), scale=255)
    coarse = cv2.blur(_fill_pyramid(coarse, (weight > 0) * np.uint8(255)), (3, 3))
    filled = cv2.resize(coarse, known.shape[::-1], interpolation=cv2.INTER_LINEAR)
    return cv2.copyTo(rgb, known, filled)


def _halve_image(image: np.ndarray) -> np.ndarray:
    height, width = image.shape[:2]
    even = cv2.copyMakeBorder(image, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
    return cv2.resize(even, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
