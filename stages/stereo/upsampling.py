"""Edge-aware upsampling from one plane per patch to one distance per pixel, and quantization."""

import math
from dataclasses import replace

import numpy as np

from stages.geometry.cameras import DepthMap
from stages.stereo.matching_cost import dot, get_row
from stages.stereo.patches import PatchGrid
from stages.stereo.patchmatch import MAX_DEPTH_M, MIN_DEPTH_M
from stages.store.depths import pack_distance, unpack_distance
from stages.utils.jit import f32, jit_inline, jit_kernel

_WINDOW_SIZE = 4  # Each pixel is filtered over this many patches along each axis.
_WINDOW_AREA = _WINDOW_SIZE * _WINDOW_SIZE
_CODES_PER_STEP = 8  # Merging this many stored distance codes changes a distance by at most 0.16%.
_CONFIDENCE_STEPS = 16


@jit_inline
def _compute_weighted_median(values: np.ndarray, weights: np.ndarray, count: int) -> float:
    """Return the weighted median of the first `count` values. The remaining weights must be 0."""
    median = f32(0)
    min_deviation = f32(1e30)
    for i in range(count):
        deviation = f32(0)
        for j in range(_WINDOW_AREA):
            deviation += weights[j] * abs(values[i] - values[j])
        if deviation < min_deviation:
            median = values[i]
            min_deviation = deviation
    return median


@jit_kernel
def _filter_pixels(
    patches: PatchGrid,
    planes: np.ndarray,
    patch_confidences: np.ndarray,
    image: np.ndarray,
    rays: np.ndarray,
    scene_mask: np.ndarray,
    scratch: np.ndarray,
    output: np.ndarray,
) -> None:
    height, width = scene_mask.shape
    row_count, column_count = patches.index_map.shape
    inverse_depths = scratch[0]
    weights = scratch[1]
    confidences = scratch[2]
    for y in range(height):
        for x in range(width):
            if not scene_mask[y, x]:
                continue
            v = f32((y + 0.5) * row_count / height - 0.5)
            u = f32((x + 0.5) * column_count / width - 0.5)
            top = math.floor(v) - 1
            left = math.floor(u) - 1
            ray = get_row(rays[y], x)
            count = 0
            for row in range(max(top, 0), min(top + _WINDOW_SIZE, row_count)):
                for column in range(max(left, 0), min(left + _WINDOW_SIZE, column_count)):
                    patch = np.int64(patches.index_map[row, column])
                    if patch < 0:
                        continue
                    color = get_row(patches.colors, patch)
                    color_error = abs(f32(image[y, x, 0]) - color[0]) * f32(1 / 30)
                    chroma_error = abs(f32(image[y, x, 1]) - color[1]) + abs(f32(image[y, x, 2]) - color[2])
                    color_error += chroma_error * f32(1 / 12)
                    squared_offset = (f32(row) - v) ** 2 + (f32(column) - u) ** 2
                    affinity = f32(1) / (f32(1) + f32(0.25) * (color_error + f32(0.7) * squared_offset))
                    plane = get_row(planes, patch)
                    at_center = dot(plane, get_row(patches.rays, patch))
                    inverse_depths[count] = min(
                        max(dot(plane, ray), f32(0.5) * at_center), f32(2) * at_center
                    )
                    weights[count] = (affinity * affinity) ** 3
                    confidences[count] = patch_confidences[patch]
                    count += 1
            for i in range(count, _WINDOW_AREA):
                weights[i] = 0
            median = _compute_weighted_median(inverse_depths, weights, count)
            weight_sum = inverse_depth_sum = confidence_sum = f32(1e-30)
            for i in range(count):
                weight = weights[i] * max(
                    f32(1) - abs(inverse_depths[i] - median) / (median * f32(0.08)), f32(0)
                )
                weight_sum += weight
                inverse_depth_sum += weight * inverse_depths[i]
                confidence_sum += weight * confidences[i]
            output[0, y, x] = min(max(weight_sum / inverse_depth_sum, f32(MIN_DEPTH_M)), f32(MAX_DEPTH_M))
            output[1, y, x] = min(confidence_sum / weight_sum, f32(1))


def upsample_planes(
    patches: PatchGrid,
    planes: np.ndarray,
    patch_confidences: np.ndarray,
    image: np.ndarray,
    rays: np.ndarray,
    scene_mask: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the distance in meters and the confidence, both (H, W), of the pixels in `scene_mask` (H, W).

    Each pixel averages the `planes` (N, 3) and `patch_confidences` (N,) near the weighted median of the
    surrounding patches. The weights favor patches of the pixel's color in `image` (H, W, 3) YCrCb, so depth
    discontinuities follow image edges. `rays` (H, W, 3) are the unit rays of the pixels.
    """
    output = np.zeros((2, *scene_mask.shape), f32)
    scratch = np.zeros((3, _WINDOW_AREA), f32)
    _filter_pixels(patches, planes, patch_confidences, image, rays, scene_mask, scratch, output)
    return output[0], output[1]


def quantize_depth(depth: DepthMap) -> DepthMap:
    """Drop the low bits of an estimated `depth`, which are noise and would be two thirds of its file."""
    codes = pack_distance(depth.distance) // _CODES_PER_STEP * _CODES_PER_STEP + _CODES_PER_STEP // 2
    return replace(
        depth,
        distance=np.where(np.isinf(depth.distance), depth.distance, unpack_distance(codes)),
        confidence=np.rint(depth.confidence * _CONFIDENCE_STEPS) / _CONFIDENCE_STEPS,
    )
