"""Consistency between layers: occlusion, free-space violations, and transient objects such as traffic."""

import math
from itertools import combinations, permutations

import cv2
import numpy as np

from stages.geometry.warp.exposure import apply_gain, unpack_texel
from stages.geometry.warp.layers import Layers
from stages.geometry.warp.projection import NormalizedFocal, get_normalized_focal, project_ray
from stages.utils.jit import f32, jit_kernel

# Two inverse depths belong to the same surface if they differ by less than the sum of these tolerances.
_RELATIVE_TOLERANCE = 0.15
_ABSOLUTE_TOLERANCE = 0.01  # 1/m
_MIN_OCCLUSION = 0.01  # the strength with which a surface with no depth confidence occludes others

_MAX_VOTING_CELLS = 104 * 60
# Thresholds on the color difference, out of 255. Each decision fades between its threshold and twice that.
_AGREEMENT_THRESHOLD = 8.0
_DISAGREEMENT_THRESHOLD = 10.0
_SUPPORT_WINDOW = (11, 11)
_DISPUTE_WINDOW = (21, 21)
_MIN_SUPPORT = 0.3  # the fraction of a window from which the window starts to be removed
# The dilation of a transient object extends mostly upward, because traffic stands on the road.
_DILATION_KERNEL = np.ones((21, 13), np.uint8)
_DILATION_ANCHOR = (6, 5)


def compare_depths(layers: Layers) -> tuple[np.ndarray, np.ndarray]:
    """Return the occlusion and the free-space violation (K, h/2, w/2) of each of `layers`.

    Occlusion measures how much other layers' surfaces hide a pixel. A free-space violation measures how much
    other photos see through its surface.
    """
    inverse_depth = layers.coarse_inverse_depth
    occlusion, violation = np.zeros((2, *inverse_depth.shape), np.float32)
    solidity = (np.square(layers.depth_confidence) + f32(_MIN_OCCLUSION)) * layers.color_confidence
    for k, other in permutations(range(len(inverse_depth)), 2):
        source = layers.sources[k]
        relative_weight = layers.weight[other] / (layers.weight[other] + layers.weight[k])
        _compare_layer_pair(
            layers.matrices[k],
            get_normalized_focal(source.camera),
            source.max_inverse_distance,
            (inverse_depth[k], inverse_depth[other], solidity[other], occlusion[k], violation[other]),
            layers.presence[other] * relative_weight * relative_weight,
            layers.presence[k],
        )
    return occlusion, violation


def detect_transients(
    layers: Layers, gains: np.ndarray, vote_weights: np.ndarray, transient_prior: np.ndarray
) -> dict[int, np.ndarray]:
    """Find the regions of each layer that two other layers, which agree with each other, contradict.

    `gains` (K, 3) are the exposure gains. `vote_weights` (K, h/2, w/2) says where a layer may vote, and
    `transient_prior` where it may be outvoted. Returns masks (h/2, w/2) from 0 to 1 by layer index, for the
    layers that have a transient. They cover whole patches with a margin, because half a car looks worse than
    a whole one.
    """
    layer_count, height, width = layers.coarse_texels.shape
    scale = min(1.0, math.sqrt(_MAX_VOTING_CELLS / (width * height)))
    size = math.ceil(width * scale), math.ceil(height * scale)
    vote_weights = np.stack([cv2.resize(layer, size) for layer in vote_weights])
    transient_prior = np.stack([cv2.resize(layer, size) for layer in transient_prior])
    differences = _compute_pairwise_differences(layers.coarse_texels, gains, size)
    agreement = np.clip(2 - differences / _AGREEMENT_THRESHOLD, 0, 1)
    disagreement = np.clip(differences / _DISAGREEMENT_THRESHOLD - 1, 0, 1)
    masks = {}
    for k in range(layer_count):
        others = [index for index in range(layer_count) if index != k]
        pairs = list(combinations(others, 2))
        opposition = disagreement[k] * vote_weights
        votes = np.max([agreement[i, j] * np.minimum(opposition[i], opposition[j]) for i, j in pairs], axis=0)
        votes *= transient_prior[k] * (1 - (agreement[k] * vote_weights)[others].max(axis=0))
        support = cv2.blur(votes, _SUPPORT_WINDOW)
        if support.max() <= _MIN_SUPPORT:
            continue
        # Around a parked car that the depth has flattened, the other layers disagree with each other too.
        dispute = np.max(
            [disagreement[i, j] * np.minimum(vote_weights[i], vote_weights[j]) for i, j in pairs], axis=0
        )
        net_support = support - 1.5 * cv2.blur(dispute * (1 - votes), _DISPUTE_WINDOW)
        if net_support.max() > _MIN_SUPPORT:
            mask = np.clip(net_support / _MIN_SUPPORT - 1, 0, 1)
            mask = cv2.dilate(mask, _DILATION_KERNEL, anchor=_DILATION_ANCHOR)
            masks[k] = cv2.resize(cv2.blur(mask, (3, 3)), (width, height))
    return masks


def _compute_pairwise_differences(texels: np.ndarray, gains: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Return the smoothed color differences (K, K, size[1], size[0]) between the layers `texels`."""
    layer_count, height, width = texels.shape
    resized = [
        cv2.resize(layer.view(np.uint8).reshape(height, width, 4), size).view(np.uint32).ravel()
        for layer in texels
    ]
    differences = np.zeros((layer_count, layer_count, *size[::-1]), np.float32)
    for i, j in combinations(range(layer_count), 2):
        _compute_color_difference(resized[i], resized[j], gains[i], gains[j], differences[i, j].ravel())
        differences[j, i] = differences[i, j] = cv2.blur(differences[i, j], (3, 3))
    return differences


@jit_kernel
def _compute_color_difference(
    texels_a: np.ndarray, texels_b: np.ndarray, gains_a: np.ndarray, gains_b: np.ndarray, output: np.ndarray
) -> None:
    for i in range(len(output)):
        color_a = unpack_texel(texels_a[i])
        color_b = unpack_texel(texels_b[i])
        output[i] = f32(1 / 3) * (
            abs(apply_gain(color_a[0], gains_a[0]) - apply_gain(color_b[0], gains_b[0]))
            + abs(apply_gain(color_a[1], gains_a[1]) - apply_gain(color_b[1], gains_b[1]))
            + abs(apply_gain(color_a[2], gains_a[2]) - apply_gain(color_b[2], gains_b[2]))
        )


@jit_kernel
def _compare_layer_pair(
    matrix: np.ndarray,
    focal: NormalizedFocal,
    source_inverse_distance: np.ndarray,
    grids: tuple[np.ndarray, ...],
    occlusion_weight: float,
    violation_weight: float,
) -> None:
    """Let the other layer's nearer surface occlude this layer, unless this layer's photo sees through it."""
    inverse_depth, other_inverse_depth, other_solidity, occlusion, other_violation = grids
    source_height, source_width = source_inverse_distance.shape
    for row in range(inverse_depth.shape[0]):
        for i in range(inverse_depth.shape[1]):
            other = other_inverse_depth[row, i]
            tolerance = f32(_RELATIVE_TOLERANCE) * other + f32(_ABSOLUTE_TOLERANCE)
            if other - abs(inverse_depth[row, i]) <= tolerance:
                continue
            separation = min((other - inverse_depth[row, i]) / tolerance - f32(1), f32(1))
            x = matrix[0, 0] * f32(i) + matrix[0, 1] * f32(row) + matrix[0, 2] + matrix[0, 3] * other
            y = matrix[1, 0] * f32(i) + matrix[1, 1] * f32(row) + matrix[1, 2] + matrix[1, 3] * other
            z = matrix[2, 0] * f32(i) + matrix[2, 1] * f32(row) + matrix[2, 2] + matrix[2, 3] * other
            u, v, _ = project_ray(x, y, z, focal)
            observed = f32(1e3)
            if 0 <= u < 1 and 0 <= v < 1:
                observed = source_inverse_distance[int(v * source_height), int(u * source_width)]
            if observed * np.sqrt(x * x + y * y + z * z) < other * f32(1 - _RELATIVE_TOLERANCE):
                other_violation[row, i] += violation_weight * separation
            else:
                occlusion[row, i] += occlusion_weight * separation * other_solidity[row, i]
