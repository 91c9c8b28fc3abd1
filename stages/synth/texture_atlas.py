"""An atlas of square tiles that are stored as ripmaps, and its anisotropic lookup.

A ripmap halves the width and the height independently. A facade that is seen at a grazing angle therefore
stays sharp vertically, where a mipmap would blur it.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import cv2
import numpy as np

from stages.synth.primitives import TileRange
from stages.utils.jit import jit_inline

BilinearTaps = tuple[int, int, int, int, float, float]
"""The offsets of the top row, bottom row, left column and right column, then the x and y weights."""

_FLOOR_LOG2 = np.log2(np.arange(1025).clip(1)).astype(np.int64)


class TextureAtlas(NamedTuple):
    """The ripmaps of all tiles in one buffer."""

    texels: np.ndarray  # Flat uint8.
    tiles: np.ndarray  # (N, 3) per tile: offset in `texels`, size and channel count


class AtlasBuilder:
    """Collects tiles: grayscale arrays (S, S) in which 0.5 is neutral, or decals (S, S, 5)."""

    def __init__(self) -> None:
        self._ripmaps: list[np.ndarray] = []

    def add_tiles(self, tiles: Iterable[np.ndarray]) -> TileRange:
        """Add `tiles`, which have values from 0 to 1, and return their range of indices."""
        first_index = len(self._ripmaps)
        self._ripmaps += [_build_ripmap(tile) for tile in tiles]
        return first_index, len(self._ripmaps) - first_index

    def add_tile(self, tile: np.ndarray) -> int:
        """Add one tile and return its index."""
        return self.add_tiles([tile])[0]

    def build_atlas(self) -> TextureAtlas:
        """Pack the collected tiles into one buffer."""
        offsets = np.cumsum([0] + [ripmap.size for ripmap in self._ripmaps[:-1]])
        tiles = [
            (offset, len(ripmap) // 2, ripmap.shape[2])
            for offset, ripmap in zip(offsets, self._ripmaps, strict=True)
        ]
        return TextureAtlas(np.concatenate([ripmap.ravel() for ripmap in self._ripmaps]), np.array(tiles))


def _build_ripmap(tile: np.ndarray) -> np.ndarray:
    """Return (2S, 2S, C) uint8. The level of width w and height h starts at column 2(S - w), row 2(S - h)."""
    size = len(tile)
    ripmap = np.empty((2 * size, 2 * size, tile.size // size**2), np.uint8)
    ripmap[:size, :size] = np.atleast_3d(tile.clip(0, 1) * 255 + 0.5)
    ripmap[-1] = 0
    ripmap[:, -1] = 0
    for rows in ripmap[:size].swapaxes(0, 1), ripmap:
        start = 0
        count = size
        while count > 1:
            even_rows = rows[start : start + count : 2]
            odd_rows = rows[start + 1 : start + count : 2]
            start += count
            count //= 2
            mean = cv2.addWeighted(even_rows.reshape(count, -1), 0.5, odd_rows.reshape(count, -1), 0.5, 0)
            rows[start : start + count] = mean.reshape(even_rows.shape)
    return ripmap


@jit_inline
def _locate_texels(coordinate: float, footprint: float, size: int) -> tuple[int, int, float]:
    """Return the two texels around `coordinate` and their weight, at the level that matches `footprint`."""
    level_size = size >> _FLOOR_LOG2[np.uint64(min(footprint * 1.3, 1.0) * size)]
    position = coordinate * level_size - 0.5
    lower = math.floor(position)
    level_start = 2 * (size - level_size)
    wrap_mask = level_size - 1
    return level_start + (lower & wrap_mask), level_start + ((lower + 1) & wrap_mask), position - lower


@jit_inline
def compute_taps(atlas: TextureAtlas, tile: int, u: float, v: float, du: float, dv: float) -> BilinearTaps:
    """Locate the texels of `tile` for a pixel at (`u`, `v`) that covers `du` by `dv` of the tile."""
    offset = atlas.tiles[tile, 0]
    size = atlas.tiles[tile, 1]
    channel_count = atlas.tiles[tile, 2]
    left, right, x_weight = _locate_texels(u, du, size)
    top, bottom, y_weight = _locate_texels(v, dv, size)
    row_stride = 2 * size * channel_count
    return (
        offset + top * row_stride,
        offset + bottom * row_stride,
        left * channel_count,
        right * channel_count,
        x_weight,
        y_weight,
    )


@jit_inline
def sample_channel(atlas: TextureAtlas, taps: BilinearTaps, channel: int) -> float:
    """Return the bilinearly interpolated value, from 0 to 1, of `channel` at `taps`."""
    top, bottom, left, right, x_weight, y_weight = taps
    texels = atlas.texels
    left += channel
    right += channel
    upper = texels[np.uint64(top + left)] * (1 - x_weight) + texels[np.uint64(top + right)] * x_weight
    lower = texels[np.uint64(bottom + left)] * (1 - x_weight) + texels[np.uint64(bottom + right)] * x_weight
    return (upper + (lower - upper) * y_weight) / 255
