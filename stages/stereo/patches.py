"""The overlapping patches of a reference image at one scale. Stereo estimates one plane per patch."""

from typing import NamedTuple

import cv2
import numpy as np

from stages.geometry.cameras import Camera
from stages.stereo.source_views import resize_mask

PATCH_SIZE = 8
SAMPLE_COUNT = PATCH_SIZE * PATCH_SIZE

_STRIDE = 4
# Row and column offsets of the adjacent patches. Direction `d ^ 1` is the opposite of direction `d`.
_DIRECTIONS = ((0, -1), (0, 1), (-1, 0), (1, 0))
_NOISE_VARIANCE = 6.0  # A patch with a lower luma variance is textureless.
_COLOR_WEIGHTS = np.array([1 / 40, 1 / 14, 1 / 14], np.float32)


class PatchGrid(NamedTuple):
    """The N patches that overlap the scene mask, in raster order."""

    samples: np.ndarray  # (N, 5 * SAMPLE_COUNT) float32: ray x, y and z, support weight, zero-mean luma
    rays: np.ndarray  # (N, 3) float32, through the patch center
    colors: np.ndarray  # (N, 3) float32 mean YCrCb
    texturedness: np.ndarray  # (N,) float32: 0 for a uniform patch, approaching 1 with contrast
    is_covisible: np.ndarray  # (N,) bool: False if no source shows the patch, so that any match is false
    cells: np.ndarray  # (N, 2) int32 row and column
    index_map: np.ndarray  # (rows, columns) int32: the inverse of `cells`; -1 where there is no patch
    neighbors: np.ndarray  # (N, 4) int32: the adjacent patch to the left, right, top and bottom, or -1
    affinities: np.ndarray  # (N, 4) float32: the smoothness weight of each adjacent patch


def extract_patches(
    camera: Camera, ycrcb: np.ndarray, scene_mask: np.ndarray, valid_mask: np.ndarray, downscale: float
) -> PatchGrid:
    """Extract the patches of `ycrcb` (H, W, 3) uint8 after shrinking it by the factor `downscale`.

    Only patches that overlap `scene_mask` (H, W) are included. Pixels outside `valid_mask` (H, W) have a
    negligible weight.
    """
    column_count = max(2, round(camera.width / downscale / _STRIDE))
    row_count = max(2, round(camera.height / downscale / _STRIDE))
    size = column_count * _STRIDE, row_count * _STRIDE
    image = cv2.resize(ycrcb, size, interpolation=cv2.INTER_AREA).astype(np.float32)
    coverage = cv2.resize(
        scene_mask.astype(np.float32), (column_count, row_count), interpolation=cv2.INTER_AREA
    )
    has_patch = coverage > 0
    cells = np.argwhere(has_patch).astype(np.int32, order="C")
    index_map = np.full((row_count, column_count), -1, np.int32)
    index_map[has_patch] = np.arange(len(cells))

    def gather_samples(values: np.ndarray) -> np.ndarray:
        margin = (PATCH_SIZE - _STRIDE) // 2
        padded = cv2.copyMakeBorder(values, *[margin] * 4, cv2.BORDER_REPLICATE)
        windows = np.lib.stride_tricks.sliding_window_view(padded, (PATCH_SIZE, PATCH_SIZE))
        return windows[::_STRIDE, ::_STRIDE][has_patch].reshape(-1, SAMPLE_COUNT)

    channels = [gather_samples(channel) for channel in cv2.split(image)]
    scene_samples = gather_samples(resize_mask(scene_mask, *size).astype(np.float32))
    weights = _compute_support_weights(channels, scene_samples)
    weights *= gather_samples(resize_mask(valid_mask, *size).astype(np.float32)) + np.float32(1e-4)
    weights /= weights.sum(1, keepdims=True)
    colors = np.stack([np.einsum("ns,ns->n", weights, channel) for channel in channels], axis=1)
    luma = channels[0] - colors[:, :1]
    variance = np.einsum("ns,ns,ns->n", weights, luma, luma)
    ray_components = [gather_samples(axis) for axis in cv2.split(compute_grid_rays(camera, *size))]
    neighbors = _find_adjacent_patches(index_map, cells, camera.is_panorama)
    contrast = np.abs((colors[neighbors] - colors[:, None]) * _COLOR_WEIGHTS).sum(-1)
    return PatchGrid(
        samples=np.concatenate([*ray_components, weights, luma], axis=1),
        rays=compute_grid_rays(camera, column_count, row_count)[has_patch],
        colors=colors,
        texturedness=variance / (variance + np.float32(2 * _NOISE_VARIANCE)),
        is_covisible=np.ones(len(cells), bool),
        cells=cells,
        index_map=index_map,
        neighbors=neighbors,
        affinities=np.float32(0.25) + np.float32(0.75) * np.exp(-contrast),
    )


def compute_grid_rays(camera: Camera, width: int, height: int) -> np.ndarray:
    """Return the unit rays (height, width, 3) float32 of a grid of any aspect ratio over the whole image."""
    x = (np.arange(width, dtype=np.float32)[None] + 0.5) * np.float32(camera.width / width)
    y = (np.arange(height, dtype=np.float32)[:, None] + 0.5) * np.float32(camera.height / height)
    return camera.unproject_pixels(x, y).astype(np.float32)


def project_to_grid(
    camera: Camera, points: np.ndarray, shape: tuple[int, ...]
) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
    """Project `points` (N, 3) in camera coordinates onto a grid of `shape` that spans the image.

    Returns the mask (N,) of the points inside the image, and the rows and columns of those points.
    """
    coordinates = camera.project_directions(points)[:, ::-1] / (camera.height, camera.width)
    is_inside = ((coordinates >= 0) & (coordinates < 1)).all(1)
    return is_inside, tuple((coordinates[is_inside] * shape).astype(int).T)


def _compute_support_weights(channels: list[np.ndarray], scene_samples: np.ndarray) -> np.ndarray:
    """Return bilateral weights (N, SAMPLE_COUNT) that favor samples on the surface at the patch center."""
    squared_offsets = (np.arange(PATCH_SIZE, dtype=np.float32) - (PATCH_SIZE - 1) / 2) ** 2
    squared_radii = (squared_offsets[:, None] + squared_offsets).ravel()
    center_weights = np.exp(-squared_radii / 2) * (scene_samples + np.float32(1e-4))
    center_weights /= center_weights.sum(1, keepdims=True)
    dissimilarity = squared_radii / 24
    for channel, color_weight in zip(channels, _COLOR_WEIGHTS, strict=True):
        center_color = np.einsum("ns,ns->n", center_weights, channel)[:, None]
        dissimilarity = dissimilarity + np.abs(channel - center_color) * color_weight
    return np.exp(-dissimilarity)


def _find_adjacent_patches(index_map: np.ndarray, cells: np.ndarray, is_panorama: bool) -> np.ndarray:
    padded = np.pad(index_map, 1, constant_values=-1)
    if is_panorama:
        padded[1:-1, 0] = index_map[:, -1]
        padded[1:-1, -1] = index_map[:, 0]
    return np.stack([padded[cells[:, 0] + 1 + dy, cells[:, 1] + 1 + dx] for dy, dx in _DIRECTIONS], axis=1)
