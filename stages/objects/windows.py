"""Rectangular windows of an image, which may cross the seam of a panorama."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from stages.geometry.cameras import Camera

_WINDOW_MARGIN = 0.3  # of an object's height: room for its shadow


class Window(NamedTuple):
    """A rectangle of pixels. In a panorama, its columns may extend past the seam."""

    left: int
    top: int
    width: int
    height: int

    def compute_grid_shape(self, step: float) -> tuple[int, int]:
        """Return the rows and columns of a grid that covers the window with cells of about `step` pixels."""
        return max(2, math.ceil(self.height / step)), max(2, math.ceil(self.width / step))


def read_window(image: np.ndarray, window: Window) -> np.ndarray:
    """Return a copy of the `window` of `image`, wrapping around at its left and right border."""
    rows = image[window.top : window.top + window.height]
    if 0 <= window.left <= image.shape[1] - window.width:
        return rows[:, window.left : window.left + window.width].copy()
    return rows.take(np.arange(window.left, window.left + window.width), axis=1, mode="wrap")


def write_window(image: np.ndarray, window: Window, values: np.ndarray) -> None:
    """Invert `read_window`."""
    rows = image[window.top : window.top + window.height]
    start = window.left % image.shape[1]
    count = min(window.width, image.shape[1] - start)
    rows[:, start : start + count] = values[:, :count]
    rows[:, : window.width - count] = values[:, count:]


def iter_instance_windows(
    camera: Camera, labels: np.ndarray, tracks: np.ndarray
) -> Iterator[tuple[np.void, Window]]:
    """Yield each of `tracks` (N,) TRACK_DTYPE that is in `labels`, the image of `camera`, with its window."""
    is_requested = np.zeros(256, np.uint8)
    is_requested[tracks["label"]] = 1
    pixels = cv2.findNonZero(cv2.LUT(labels, is_requested))
    if pixels is None:
        return
    columns, rows = pixels.reshape(-1, 2).T
    pixel_labels = labels[rows, columns]
    for track in tracks:
        is_instance = pixel_labels == track["label"]
        if is_instance.any():
            yield track, _find_window(camera, rows[is_instance], columns[is_instance])


def _find_window(camera: Camera, rows: np.ndarray, columns: np.ndarray) -> Window:
    """Return a window around the pixels of an instance, with a margin."""
    if camera.is_panorama:
        columns = (columns - columns[0] + camera.width // 2) % camera.width + columns[0] - camera.width // 2
    margin = math.ceil(_WINDOW_MARGIN * (np.ptp(rows) + 10))
    left = int(columns.min()) - margin
    right = min(int(columns.max()) + 1 + margin, left + camera.width)
    if not camera.is_panorama:
        left = max(left, 0)
        right = min(int(columns.max()) + 1 + margin, camera.width)
    top = max(int(rows.min()) - margin // 2, 0)
    return Window(left, top, right - left, min(int(rows.max()) + 1 + margin, camera.height) - top)
