"""The per-pixel blend weights of the layers, and their conversion to compositing alphas."""

import cv2
import numpy as np

from stages.geometry.cameras import Camera
from stages.geometry.warp.layers import GroundLayer, Layers
from stages.geometry.warp.projection import get_matrix_column, get_row_origin
from stages.geometry.warp.visibility import compare_depths, detect_transients
from stages.utils.jit import f32, jit_kernel

_HALF_WEIGHT_ANGLE_RAD = 0.5  # a photo whose viewing direction differs by this angle has half the weight
_BASE_BLUR = 0.5  # squared pixels of blur that every photo has
_MIN_COLOR_CONFIDENCE = 0.001  # this also applies to the reflection past a photo's border
_OCCLUSION_PENALTY = 2000.0
_TRANSIENT_WEIGHT = 1e-4  # the factor on the weight of a transient object
_MAX_VOTER_BLUR = 4.0  # squared pixels; a blurrier photo starts to lose its vote
_STATIC_CONFIDENCE = 0.5  # a depth of this confidence was matched in other photos, so its surface is static
_ROAD_TOLERANCE = 0.1  # of the camera's height
_SMOOTHING_WINDOW = (5, 5)
_NEGLIGIBLE_WEIGHT = 0.04  # of a pixel's total; dropping smaller weights saves their texture lookups


def compute_blend_weights(
    camera: Camera, layers: Layers, gains: np.ndarray, ground: GroundLayer
) -> np.ndarray:
    """Return the weights (K, h, w) of `layers` in `camera`. They extend slightly past each layer's surfaces.

    `gains` (K, 3) are the exposure gains, which the detection of transient objects needs.
    """
    occlusion, violation = compare_depths(layers)
    road_inverse_depth = cv2.resize(ground.inverse_depth, occlusion.shape[:0:-1])
    coarse_weights, blur, vote_weights, transient_prior = np.empty((4, *occlusion.shape), np.float32)
    for k, source in enumerate(layers.sources):
        _compute_layer_weight(
            layers.matrices[k],
            f32(source.camera.focal / camera.focal),
            layers.weight[k],
            layers.coarse_inverse_depth[k],
            layers.color_confidence[k],
            occlusion[k],
            coarse_weights[k],
            blur[k],
        )
        _compute_voting_masks(
            layers.coarse_inverse_depth[k],
            road_inverse_depth,
            blur[k],
            violation[k],
            layers.depth_confidence[k],
            layers.in_bounds[k],
            layers.presence[k],
            vote_weights[k],
            transient_prior[k],
        )
    if len(coarse_weights) > 2:
        for k, mask in detect_transients(layers, gains, vote_weights, transient_prior).items():
            coarse_weights[k] *= np.exp(f32(np.log(_TRANSIENT_WEIGHT)) * mask)
    coarse_weights /= coarse_weights.sum(axis=0)
    weights = np.empty_like(layers.inverse_depth)
    for weight, coarse_weight in zip(weights, coarse_weights, strict=True):
        cv2.resize(cv2.blur(coarse_weight, _SMOOTHING_WINDOW), weight.shape[::-1], dst=weight)
    return weights


def compute_layer_alphas(weights: np.ndarray, inverse_depth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Convert `weights` (K, h, w) to the uint8 alphas with which each layer covers the layers before it.

    Also returns the blend (h, w) of `inverse_depth` (K, h, w). A weight counts only where its layer is not
    empty. Where all layers are empty, the blend is negative.
    """
    alphas = np.empty(weights.shape, np.uint8)
    blended = np.empty(weights.shape[1:], np.float32)
    _accumulate_alphas(weights, inverse_depth, np.empty((2, weights.shape[2]), np.float32), alphas, blended)
    return alphas, blended


@jit_kernel
def _accumulate_alphas(
    weights: np.ndarray, inverse_depth: np.ndarray, sums: np.ndarray, alphas: np.ndarray, blended: np.ndarray
) -> None:
    layer_count, height, width = weights.shape
    totals = sums[0]
    running_totals = sums[1]
    for y in range(height):
        for x in range(width):
            totals[x] = f32(0)
            running_totals[x] = f32(0)
            blended[y, x] = f32(-1)
        for k in range(layer_count):
            for x in range(width):
                totals[x] += weights[k, y, x] * f32(inverse_depth[k, y, x] >= f32(0))
        for k in range(layer_count):
            for x in range(width):
                value = inverse_depth[k, y, x]
                weight = weights[k, y, x] * f32(value >= f32(0)) - totals[x] * f32(_NEGLIGIBLE_WEIGHT)
                weight = max(weight, f32(0))
                running_totals[x] += weight
                alpha = weight / max(running_totals[x], f32(1e-30))
                alphas[k, y, x] = np.int32(alpha * f32(255) + f32(0.5))
                mixed = max(alpha * value + (f32(1) - alpha) * max(blended[y, x], f32(0)), f32(0))
                blended[y, x] = mixed if weight > f32(0) else blended[y, x]


@jit_kernel
def _compute_layer_weight(
    matrix: np.ndarray,
    zoom: float,
    view_weight: float,
    inverse_depth: np.ndarray,
    color_confidence: np.ndarray,
    occlusion: np.ndarray,
    weight: np.ndarray,
    blur: np.ndarray,
) -> None:
    """Write a layer's `weight` before voting, and `blur`: the squared size of its pixels in the target."""
    height, width = inverse_depth.shape
    step_x, step_y, step_z = get_matrix_column(matrix, 0)
    baseline_x, baseline_y, baseline_z = get_matrix_column(matrix, 3)
    for row in range(height):
        origin_x, origin_y, origin_z = get_row_origin(matrix, row)
        for i in range(width):
            column = f32(np.int32(i))
            disparity = inverse_depth[row, i]
            target_x = origin_x + step_x * column
            target_y = origin_y + step_y * column
            target_z = origin_z + step_z * column
            x = target_x + baseline_x * disparity
            y = target_y + baseline_y * disparity
            z = target_z + baseline_z * disparity
            target_squared = target_x * target_x + target_y * target_y + target_z * target_z
            source_squared = x * x + y * y + z * z + f32(1e-9)
            dot_product = target_x * x + target_y * y + target_z * z
            angle_squared = f32(2) - f32(2) * dot_product / np.sqrt(target_squared * source_squared)
            footprint = source_squared / (target_squared * zoom * zoom)
            blur[row, i] = footprint
            angle_cost = f32(1) + angle_squared * f32(1 / _HALF_WEIGHT_ANGLE_RAD**2)
            blur_cost = footprint + f32(_BASE_BLUR)
            cost = angle_cost * blur_cost * blur_cost * (f32(1) + f32(_OCCLUSION_PENALTY) * occlusion[row, i])
            weight[row, i] = view_weight * (color_confidence[row, i] + f32(_MIN_COLOR_CONFIDENCE)) / cost


@jit_kernel
def _compute_voting_masks(
    inverse_depth: np.ndarray,
    road_inverse_depth: np.ndarray,
    blur: np.ndarray,
    violation: np.ndarray,
    depth_confidence: np.ndarray,
    in_bounds: np.ndarray,
    presence: float,
    vote_weight: np.ndarray,
    transient_prior: np.ndarray,
) -> None:
    """Write a layer's `vote_weight` and `transient_prior`.

    A layer votes where it is sharp, and either matched or on the road. It may be outvoted where it is
    unmatched, or where another photo sees through it.
    """
    for y in range(road_inverse_depth.shape[0]):
        for x in range(road_inverse_depth.shape[1]):
            static = min(depth_confidence[y, x] * f32(1 / _STATIC_CONFIDENCE), f32(1))
            road = road_inverse_depth[y, x]
            on_road = f32(abs(inverse_depth[y, x] - road) < f32(_ROAD_TOLERANCE) * road)
            sharpness = min(max(f32(2) - blur[y, x] * f32(1 / _MAX_VOTER_BLUR), f32(0)), f32(1))
            vote_weight[y, x] = max(static, on_road) * sharpness * in_bounds[y, x] * presence
            transient_prior[y, x] = min(max(f32(1) - static, violation[y, x]), f32(1)) * in_bounds[y, x]
