"""Color and depth for the pixels that no photo observes."""

import cv2
import numpy as np

from stages.geometry.warp.exposure import composite_texel, unpack_texel
from stages.geometry.warp.layers import GroundLayer, Layers
from stages.geometry.warp.source_view import ELEVATION_BIN_COUNT
from stages.utils.jit import f32, jit_inline, jit_kernel

_MIN_CONFIDENCE = 0.1  # added to each observed pixel, so that the inpainting matches the colors at its border
_PYRAMID_DECAY = 0.12  # the factor on a pixel's weight at twice the distance
_BACKGROUND_INVERSE_DEPTH = 0.05  # 1/m; the weight of nearer pixels decreases
_PROFILE_WEIGHT = f32(1e-3)  # of the elevation profile; a pixel with full confidence has 255


def inpaint_holes(
    layers: Layers, alphas: np.ndarray, gains: np.ndarray, inverse_depth: np.ndarray, ground: GroundLayer
) -> tuple[np.ndarray, np.ndarray]:
    """Return color and sky (h/2, w/2, 4) uint8 and inverse depth (h, w) for the holes in a blend of `layers`.

    `alphas` (K, h, w), `gains` (K, 3) and `inverse_depth` (h, w) describe the blend. The road is extended
    along the `ground` plane in the road's colors. Above it, the farther surfaces are extended, because a hole
    beside an object exposes its background. Far from any observed pixel, the elevation profile takes over.
    """
    texels, confidence = _blend_coarse_layers(layers, alphas, gains)
    coarse_inverse_depth, road_inverse_depth, elevation = (
        cv2.resize(image, texels.shape[::-1])
        for image in (inverse_depth, ground.inverse_depth, ground.elevation)
    )
    samples = np.empty((3, *texels.shape, 4), np.float32)
    _split_road_and_background(
        texels, coarse_inverse_depth, confidence, road_inverse_depth, samples.reshape(3, len(texels), -1)
    )
    profile = sum(
        weight * source.elevation_profile
        for weight, source in zip(layers.weight, layers.sources, strict=True)
    )
    rgba = np.zeros((*texels.shape, 4), np.uint8)
    background = np.empty_like(coarse_inverse_depth)
    _merge_samples(*map(propagate_samples, samples), road_inverse_depth, elevation, profile, rgba, background)
    return rgba, np.maximum(cv2.resize(background, inverse_depth.shape[::-1]), ground.inverse_depth)


def _blend_coarse_layers(
    layers: Layers, alphas: np.ndarray, gains: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the blended texels (h/2, w/2) uint32, and the highest confidence in each, from 0 to 255."""
    shape = layers.coarse_texels.shape[1:]
    texels = np.zeros(shape, np.uint32)
    confidence = np.zeros(shape, np.float32)
    for k, alpha in enumerate(alphas):
        _composite_coarse_layer(
            layers.coarse_texels[k],
            layers.coarse_inverse_depth[k],
            layers.color_confidence[k],
            cv2.resize(alpha, shape[::-1]),
            gains[k],
            texels,
            confidence,
        )
    return texels, confidence


def propagate_samples(weighted: np.ndarray) -> np.ndarray:
    """Sum the Gaussian pyramid of `weighted` with decaying weights, so that near samples dominate."""
    height, width = weighted.shape[:2]
    if max(height, width) <= 4:
        return weighted
    coarser = cv2.pyrUp(propagate_samples(cv2.pyrDown(weighted)), dstsize=(width, height))
    return cv2.scaleAdd(coarser, _PYRAMID_DECAY, weighted)


@jit_kernel
def _composite_coarse_layer(
    texels: np.ndarray,
    inverse_depth: np.ndarray,
    confidence: np.ndarray,
    alpha: np.ndarray,
    gains: np.ndarray,
    canvas: np.ndarray,
    max_confidence: np.ndarray,
) -> None:
    """Composite one layer over `canvas`. The first layer that observes a pixel is opaque there."""
    channel_gains = gains[0], gains[1], gains[2]
    for y in range(canvas.shape[0]):
        for x in range(canvas.shape[1]):
            visibility = f32(inverse_depth[y, x] >= f32(0))
            opacity = max(f32(alpha[y, x]), f32(255 * (max_confidence[y, x] == 0)))
            canvas[y, x] = composite_texel(canvas[y, x], texels[y, x], visibility * opacity, channel_gains)
            max_confidence[y, x] = max(
                max_confidence[y, x],
                visibility * min(confidence[y, x] + f32(_MIN_CONFIDENCE), f32(1)) * f32(255),
            )


@jit_kernel
def _split_road_and_background(
    texels: np.ndarray,
    inverse_depth: np.ndarray,
    confidence: np.ndarray,
    road_inverse_depth: np.ndarray,
    samples: np.ndarray,
) -> None:
    """Write three premultiplied images to `samples` (3, h, 4 w).

    They are the road's color and weight, the background's color and weight, and the background's inverse
    depth and sky mask.
    """
    for y in range(texels.shape[0]):
        for x in range(texels.shape[1]):
            red, green, blue, sky = unpack_texel(texels[y, x])
            surface = inverse_depth[y, x] * (f32(1) - sky * f32(1 / 255))
            road_ratio = road_inverse_depth[y, x] / (inverse_depth[y, x] + f32(1e-6))
            on_road = min(max(road_ratio * f32(10) - f32(8), f32(0)), f32(1))
            falloff = f32(_BACKGROUND_INVERSE_DEPTH) / (surface + f32(_BACKGROUND_INVERSE_DEPTH))
            road_weight = confidence[y, x] * on_road
            weight = confidence[y, x] * (f32(1) - on_road) * falloff * falloff * falloff * falloff
            offset = np.uint64(4 * x)
            _store_pixel(
                samples[0, y], offset, road_weight * red, road_weight * green, road_weight * blue, road_weight
            )
            _store_pixel(samples[1, y], offset, weight * red, weight * green, weight * blue, weight)
            _store_pixel(samples[2, y], offset, weight * surface, weight * sky, f32(0), f32(0))


@jit_inline
def _store_pixel(row: np.ndarray, offset: int, a: float, b: float, c: float, d: float) -> None:
    """Store four channels in a flat `row`, where the compiler knows their stride and can vectorize."""
    row[offset] = a
    row[offset + np.uint64(1)] = b
    row[offset + np.uint64(2)] = c
    row[offset + np.uint64(3)] = d


@jit_kernel
def _merge_samples(
    road_color: np.ndarray,
    background_color: np.ndarray,
    background_geometry: np.ndarray,
    road_inverse_depth: np.ndarray,
    elevation: np.ndarray,
    profile: np.ndarray,
    rgba: np.ndarray,
    inverse_depth: np.ndarray,
) -> None:
    """Normalize the propagated samples into `rgba` and `inverse_depth`. The road wins where it is nearer."""
    for y in range(inverse_depth.shape[0]):
        for x in range(inverse_depth.shape[1]):
            position = (elevation[y, x] + f32(1)) * f32(ELEVATION_BIN_COUNT / 2) - f32(0.5)
            position = min(max(position, f32(0)), f32(ELEVATION_BIN_COUNT - 1.001))
            index = np.uint32(position)
            upper_weight = (position - f32(index)) * _PROFILE_WEIGHT
            lower_weight = _PROFILE_WEIGHT - upper_weight
            road_scale = f32(1) / (road_color[y, x, 3] + _PROFILE_WEIGHT)
            background_scale = f32(1) / (background_color[y, x, 3] + _PROFILE_WEIGHT)
            prior = lower_weight * profile[index, 3] + upper_weight * profile[index + 1, 3]
            surface = (background_geometry[y, x, 0] + prior) * background_scale
            inverse_depth[y, x] = surface
            road_ratio = road_inverse_depth[y, x] / (surface + f32(1e-3))
            on_road = min(max((road_ratio - f32(0.85)) * f32(4), f32(0)), f32(1))
            rgba[y, x, 3] = np.int32(background_geometry[y, x, 1] * background_scale * (f32(1) - on_road))
            for channel in range(3):
                prior = lower_weight * profile[index, channel] + upper_weight * profile[index + 1, channel]
                road = (road_color[y, x, channel] + prior) * road_scale
                background = (background_color[y, x, channel] + prior) * background_scale
                rgba[y, x, channel] = np.int32(background + on_road * (road - background) + f32(0.5))
