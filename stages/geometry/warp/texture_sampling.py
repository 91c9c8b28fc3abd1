"""The backward pass of a warp: a photo's mipmaps are sampled through the target's depth buffer."""

from dataclasses import dataclass

import cv2
import numpy as np

from stages.geometry.cameras import Camera
from stages.geometry.warp.exposure import composite_texel
from stages.geometry.warp.projection import (
    NormalizedFocal,
    compute_reprojection_matrix,
    get_normalized_focal,
    project_span,
)
from stages.utils.jit import f32, jit_inline, jit_kernel

_MIP_LEVEL_COUNT = 7
_SPAN_LENGTH = 256  # pixels that are sampled at once, so that their scratch buffers stay in the L1 cache
_GROUP_LENGTH = 16  # pixels that use the same mip levels
# The range of texels per pixel over which one mip level fades into the next.
_FADE_START = 1.5
_FADE_END = 1.9
_LOW_PASS_KERNEL = np.array([0.21, 0.58, 0.21], np.float32)


@dataclass(frozen=True, eq=False)
class Texture:
    """The mipmaps of an image, concatenated. Each level has a border of one pixel.

    Level n > 0 is low-pass filtered for a minification by 2**n, but stored at twice that resolution. At the
    usual resolution, bilinear interpolation would blur by up to one output pixel, and by an amount that
    pulsates as the image moves.
    """

    texels: np.ndarray  # (N,) uint64 with a stride of 4 bytes: R, G, B, A of a texel, then of the next
    levels: np.ndarray  # (L, 3) int32: index of the first texel, then width and height without the border


def build_texture(rgb: np.ndarray, alpha: np.ndarray, wraps: bool) -> Texture:
    """Build mipmaps from `rgb` (H, W, 3) and a fourth channel `alpha` (h, w) of any size, both uint8.

    With `wraps`, the left and right borders are adjacent, as in a panorama.
    """
    halving_counts = np.maximum(np.arange(_MIP_LEVEL_COUNT) - 1, 0)
    sizes = np.maximum(np.array(rgb.shape[1::-1]) >> halving_counts[:, None], 1)
    offsets = np.concatenate([[0], np.cumsum((sizes + 2).prod(axis=1))])
    texels = np.empty((offsets[-1], 4), np.uint8)
    image = cv2.cvtColor(rgb, cv2.COLOR_RGB2RGBA)
    cv2.insertChannel(cv2.resize(alpha, rgb.shape[1::-1]), image, 3)
    for start, end, (width, height) in zip(offsets[:-1], offsets[1:], sizes.tolist(), strict=True):
        level = texels[start:end].reshape(height + 2, width + 2, 4)
        if image.shape[:2] != (height, width):
            image = cv2.resize(image, (width, height))
        level[1:-1, 1:-1] = image
        _fill_border(level, wraps)
        if start:
            cv2.sepFilter2D(level, -1, _LOW_PASS_KERNEL, _LOW_PASS_KERNEL, dst=level)
            _fill_border(level, wraps)
    texel_pairs = np.ndarray(len(texels) - 1, np.uint64, texels, strides=4)
    return Texture(texels=texel_pairs, levels=np.column_stack([offsets[:-1], sizes]).astype(np.int32))


def _fill_border(level: np.ndarray, wraps: bool) -> None:
    level[:, [0, -1]] = level[:, [-2, 1] if wraps else [1, -2]]
    level[[0, -1]] = level[[1, -2]]


def composite_texture(
    canvas: np.ndarray,
    texture: Texture,
    source: Camera,
    target: Camera,
    inverse_depth: np.ndarray,
    alpha: np.ndarray,
    gains: np.ndarray,
) -> None:
    """Sample the `texture` of `source` at `inverse_depth` and composite it over `canvas` in place.

    `canvas` (H, W) uint32 spans the image of `target`. `inverse_depth` (h, w) float32 and `alpha` (h, w)
    uint8 are upsampled to it. `gains` (3,) are the exposure gains.
    """
    zoom = texture.levels[0, 1] / source.width * source.focal / target.focal * target.width / canvas.shape[1]
    size = canvas.shape[1], len(inverse_depth)  # the kernel upsamples vertically, only where it needs to
    texel_pairs = np.empty((2, _SPAN_LENGTH), np.uint64)
    _composite_rows(
        canvas,
        texture.texels,
        texture.levels,
        compute_reprojection_matrix(source, target, canvas.shape),
        get_normalized_focal(source),
        f32(zoom),
        cv2.resize(inverse_depth, size),
        cv2.resize(alpha, size),
        gains,
        np.empty((6, _SPAN_LENGTH), np.float32),
        np.empty((3, _SPAN_LENGTH), np.uint32),
        (np.empty((3, _SPAN_LENGTH), np.uint32), texel_pairs, texel_pairs.view(np.uint32)),
    )


@jit_kernel
def _composite_rows(
    canvas: np.ndarray,
    texels: np.ndarray,
    levels: np.ndarray,
    matrix: np.ndarray,
    focal: NormalizedFocal,
    zoom: float,
    inverse_depth: np.ndarray,
    alpha: np.ndarray,
    gains: np.ndarray,
    samples: np.ndarray,
    colors: np.ndarray,
    scratch: tuple[np.ndarray, ...],
) -> None:
    """Composite span by span. The rows of the buffer `samples` are: u, v, scale, inverse depth, alpha, knots.

    `colors` is the buffer of `_sample_mipmaps`, and `scratch` that of `_sample_level`.
    """
    height, width = canvas.shape
    channel_gains = gains[0], gains[1], gains[2]
    last_row = len(inverse_depth) - 1
    for y in range(height):
        grid_y = max((y + 0.5) * (last_row + 1) / height - 0.5, 0.0)
        above = int(grid_y)
        below = min(int(grid_y) + 1, last_row)
        fraction = f32(grid_y - int(grid_y))
        for span_index in range((width + _SPAN_LENGTH - 1) // _SPAN_LENGTH):
            left = span_index * _SPAN_LENGTH
            start, end = _find_nonzero_range(
                alpha[above], alpha[below], left, min(left + _SPAN_LENGTH, width)
            )
            if start >= end:
                continue
            span = canvas[y, start:end]
            span_depth = samples[3, : end - start]
            span_alpha = samples[4]
            depth_above = inverse_depth[above, start:]
            depth_below = inverse_depth[below, start:]
            alpha_above = alpha[above, start:]
            alpha_below = alpha[below, start:]
            for i in range(len(span)):
                span_depth[i] = depth_above[i] + fraction * (depth_below[i] - depth_above[i])
                span_alpha[i] = f32(alpha_above[i]) + fraction * (f32(alpha_below[i]) - f32(alpha_above[i]))
            project_span(matrix, focal, start, y, span_depth, samples)
            _sample_mipmaps(texels, levels, zoom, samples, len(span), colors, scratch)
            for i in range(len(span)):
                span[i] = composite_texel(span[i], colors[0, i], span_alpha[i], channel_gains)


@jit_inline
def _find_nonzero_range(above: np.ndarray, below: np.ndarray, start: int, end: int) -> tuple[int, int]:
    """Return the range of whole groups from `start` to `end` that contains all nonzeros of two rows."""
    upper = above[start:end]
    lower = below[start:end]
    first = np.int32(_SPAN_LENGTH)
    last = np.int32(-1)
    for i in range(len(upper)):
        first = min(first, np.int32(i) if upper[i] | lower[i] else np.int32(_SPAN_LENGTH))
        last = max(last, np.int32(i) if upper[i] | lower[i] else np.int32(-1))
    first_offset = int(first) & -_GROUP_LENGTH
    end_offset = (int(last) + _GROUP_LENGTH) & -_GROUP_LENGTH
    return start + first_offset, min(start + end_offset, end)


@jit_inline
def _sample_mipmaps(
    texels: np.ndarray,
    levels: np.ndarray,
    zoom: float,
    samples: np.ndarray,
    pixel_count: int,
    colors: np.ndarray,
    scratch: tuple[np.ndarray, ...],
) -> None:
    """Fill `colors[0]` from fine to coarse levels. The scales at a group's ends (knots) select its levels.

    `colors[1]` receives the coarser level. `colors[2]` is 256 for pixels that have no color yet, else 0.
    """
    group_count = (pixel_count + _GROUP_LENGTH - 1) // _GROUP_LENGTH
    knots = samples[5]
    scale = zoom
    min_scale = f32(1e9)
    max_scale = f32(0)
    for group in range(group_count + 1):
        index = min(group * _GROUP_LENGTH, pixel_count - 1)
        scale = min(samples[2, index] * zoom, f32(1e6)) if samples[3, index] >= f32(0) else scale
        knots[group] = scale
        min_scale = min(min_scale, scale)
        max_scale = max(max_scale, scale)
    is_first = True
    for level in range(_MIP_LEVEL_COUNT):
        low = f32(_FADE_START / 2 * (1 << level) if level else -1.0)
        high = f32(_FADE_END * (1 << level) if level < _MIP_LEVEL_COUNT - 1 else 1e9)
        if max_scale <= low or min_scale >= high:
            continue
        start = pixel_count
        end = 0
        for group in range(group_count):
            if max(knots[group], knots[group + 1]) > low and min(knots[group], knots[group + 1]) < high:
                start = min(start, group * _GROUP_LENGTH)
                end = min(group * _GROUP_LENGTH + _GROUP_LENGTH, pixel_count)
        finer = colors[0, start:end]
        coarser = colors[1, start:end]
        min_weights = colors[2, start:end]
        output = finer if is_first else coarser
        _sample_level(texels, levels[level], samples[0, start:], samples[1, start:], scratch, output)
        if is_first:
            for i in range(pixel_count):
                colors[2, i] = 256 * ((i < start) | (i >= end))
        else:
            scales = samples[2, start:]
            slope = f32(512 / (_FADE_END - _FADE_START)) / f32(1 << level)
            for i in range(len(finer)):
                weight = np.int32(min((scales[i] * zoom - low) * slope, f32(256)))
                finer[i] = _mix_texels(finer[i], coarser[i], np.uint32(max(weight, np.int32(min_weights[i]))))
                min_weights[i] = 0
        is_first = False


@jit_inline
def _sample_level(
    texels: np.ndarray,
    level: np.ndarray,
    u: np.ndarray,
    v: np.ndarray,
    scratch: tuple[np.ndarray, ...],
    output: np.ndarray,
) -> None:
    """Sample one mip `level` bilinearly at normalized `u`, `v`. Only the middle loop cannot be vectorized."""
    taps, pairs, singles = scratch  # `singles` is `pairs`, viewed as single texels
    first_texel = level[0]
    stride = level[1] + 2
    width = f32(256 * level[1])  # the coordinates have 8 fractional bits
    height = f32(256 * level[2])
    for i in range(len(output)):
        x = np.int32(_reflect_coordinate(u[i]) * width + f32(128.5))
        y = np.int32(_reflect_coordinate(v[i]) * height + f32(128.5))
        taps[0, i] = first_texel + (y >> 8) * stride + (x >> 8)
        taps[1, i] = x & 255
        taps[2, i] = y & 255
    for i in range(len(output)):
        index = np.uint64(taps[0, i])
        upper_pair = texels[index]
        lower_pair = texels[index + np.uint64(stride)]
        pairs[0, i] = upper_pair
        pairs[1, i] = lower_pair
    for i in range(len(output)):
        left = np.uint64(2 * i)
        right = np.uint64(2 * i + 1)
        upper = _mix_texels(singles[0, left], singles[0, right], taps[1, i])
        lower = _mix_texels(singles[1, left], singles[1, right], taps[1, i])
        output[i] = _mix_texels(upper, lower, taps[2, i])


@jit_inline
def _mix_texels(a: np.uint32, b: np.uint32, weight: np.uint32) -> np.uint32:
    """Interpolate from `a` to `b` by `weight` / 256, with two channels per multiplication."""
    mask = np.uint32(0x00FF00FF)
    rounding = np.uint32(0x00800080)
    complement = np.uint32(256 - weight)
    shift = np.uint32(8)
    even = np.uint32((a & mask) * complement + (b & mask) * weight + rounding)
    odd = np.uint32(((a >> shift) & mask) * complement + ((b >> shift) & mask) * weight + rounding)
    return np.uint32(((even >> shift) & mask) | (odd & ~mask))


@jit_inline
def _reflect_coordinate(coordinate: float) -> float:
    """Reflect a normalized `coordinate` at the image borders 0 and 1."""
    return max(f32(1) - abs(f32(1) - abs(coordinate)), f32(0))
