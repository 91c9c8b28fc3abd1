"""The photo-consistency cost of a plane hypothesis for a patch. Almost all matching time is spent here.

A plane is a vector `p` in camera coordinates such that `p . ray` is the inverse distance along a unit ray.
This form needs no special case for panoramas, and the zero vector is the plane at infinity.
"""

import math

import numpy as np

from stages.stereo.patches import PATCH_SIZE, SAMPLE_COUNT, PatchGrid
from stages.stereo.source_views import MIP_COUNT, PackedSources
from stages.utils.jit import f32, jit_inline, jit_kernel

Vector3 = tuple[float, float, float]

# The main term of a cost is 1 - NCC (normalized cross-correlation), so 0 is a perfect match.
_MAX_NCC_COST = f32(0.95)
_MAX_COLOR_COST = f32(0.4)
_GEOMETRIC_WEIGHT = f32(0.45)  # Cost difference between agreeing and disagreeing with a source's depth.
_NOISE_VARIANCE = f32(1.5)  # Added to the luma variance so that textureless patches do not correlate.
_NOT_VISIBLE = f32(9)

# The scratch buffer contains SAMPLE_COUNT texels, then as many u and as many v coordinates.
_U = SAMPLE_COUNT
_V = 2 * SAMPLE_COUNT
SCRATCH_SIZE = 3 * SAMPLE_COUNT


@jit_inline
def dot(a: Vector3, b: Vector3) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@jit_inline
def get_row(array: np.ndarray, index: int) -> Vector3:
    return array[index, 0], array[index, 1], array[index, 2]


@jit_inline
def _compute_atan2_turns(y: float, x: float) -> float:
    """Approximate atan2(y, x) / tau to within 2e-6, in a form that vectorizes."""
    t = min(abs(x), abs(y)) / (max(abs(x), abs(y)) + f32(1e-20))
    s = t * t
    angle = t * (
        f32(0.159134)
        + s * (f32(-0.0525688) + s * (f32(0.0286703) + s * (f32(-0.0135493) + s * f32(0.00331601))))
    )
    angle = f32(0.25) - angle if abs(y) > abs(x) else angle
    angle = f32(0.5) - angle if x < 0 else angle
    return -angle if y < 0 else angle


@jit_inline
def _project_pinhole(x: float, y: float, z: float, focal: Vector3) -> tuple[float, float]:
    inverse_z = f32(1) / max(z, f32(1e-6))
    return x * inverse_z * focal[0] + f32(0.5), y * inverse_z * focal[1] + f32(0.5)


@jit_inline
def _project_equirectangular(x: float, y: float, z: float) -> tuple[float, float]:
    u = _compute_atan2_turns(x, z) + f32(0.5)
    v = _compute_atan2_turns(y, math.sqrt(x * x + z * z)) * f32(2) + f32(0.5)
    return u, v


@jit_inline
def _project_samples(
    samples: np.ndarray, pose: np.ndarray, focal: Vector3, plane: Vector3, scratch: np.ndarray
) -> None:
    """Map a patch into a source through the plane's homography; write (u, v) in [0, 1] to `scratch`."""
    a, b, c = plane
    hx = pose[0, 0] + pose[0, 3] * a, pose[0, 1] + pose[0, 3] * b, pose[0, 2] + pose[0, 3] * c
    hy = pose[1, 0] + pose[1, 3] * a, pose[1, 1] + pose[1, 3] * b, pose[1, 2] + pose[1, 3] * c
    hz = pose[2, 0] + pose[2, 3] * a, pose[2, 1] + pose[2, 3] * b, pose[2, 2] + pose[2, 3] * c
    if focal[0] > 0:
        for i in range(SAMPLE_COUNT):
            ray = samples[i], samples[SAMPLE_COUNT + i], samples[2 * SAMPLE_COUNT + i]
            scratch[_U + i], scratch[_V + i] = _project_pinhole(
                dot(hx, ray), dot(hy, ray), dot(hz, ray), focal
            )
    else:
        for i in range(SAMPLE_COUNT):
            ray = samples[i], samples[SAMPLE_COUNT + i], samples[2 * SAMPLE_COUNT + i]
            scratch[_U + i], scratch[_V + i] = _project_equirectangular(
                dot(hx, ray), dot(hy, ray), dot(hz, ray)
            )


@jit_inline
def _compute_squared_spacing(
    scratch: np.ndarray, first: int, last: int, width: float, height: float
) -> float:
    """Return the squared sample spacing in source pixels along the patch line from `first` to `last`."""
    dx = abs(scratch[_U + last] - scratch[_U + first])
    dx = min(dx, abs(f32(1) - dx)) * width
    dy = (scratch[_V + last] - scratch[_V + first]) * height
    return (dx * dx + dy * dy) * f32(1 / (PATCH_SIZE - 1) ** 2)


@jit_inline
def _compute_ncc(
    samples: np.ndarray, quads: np.ndarray, width: int, height: int, scratch: np.ndarray
) -> tuple[float, float, float]:
    """Return the visible fraction of the patch, its weighted NCC, and the source's mean luma."""
    texels = scratch.view(np.int32)
    for i in range(SAMPLE_COUNT):
        x = min(max(scratch[_U + i] * f32(width) - f32(0.5), f32(0)), f32(width - 1))
        y = min(max(scratch[_V + i] * f32(height) - f32(0.5), f32(0)), f32(height - 1))
        is_inside = max(abs(scratch[_U + i] - f32(0.5)), abs(scratch[_V + i] - f32(0.5))) < f32(0.5)
        left = np.floor(x)
        top = np.floor(y)
        texels[i] = np.int32(np.int32(top) * np.int32(width) + np.int32(left))
        scratch[_U + i] = x - left if is_inside else f32(-1)
        scratch[_V + i] = y - top
    for i in range(SAMPLE_COUNT):
        texels[i] = quads[np.uint32(texels[i])]
    weight_sum = reference_sum = reference_squares = source_sum = source_squares = product_sum = f32(0)
    for i in range(SAMPLE_COUNT):
        quad = texels[i]
        x = scratch[_U + i]
        y = scratch[_V + i]
        top_left = f32(np.int32(quad & 255))
        top_right = f32(np.int32((quad >> 8) & 255))
        bottom_left = f32(np.int32((quad >> 16) & 255))
        bottom_right = f32(np.int32((quad >> 24) & 255))
        upper = top_left + (top_right - top_left) * x
        source_luma = upper + (bottom_left + (bottom_right - bottom_left) * x - upper) * y
        weight = samples[3 * SAMPLE_COUNT + i]
        reference_luma = samples[4 * SAMPLE_COUNT + i]
        weight = weight if min(x, top_left - f32(1)) >= 0 else f32(0)
        weight_sum += weight
        reference_sum += weight * reference_luma
        reference_squares += weight * reference_luma * reference_luma
        source_sum += weight * source_luma
        source_squares += weight * source_luma * source_luma
        product_sum += weight * source_luma * reference_luma
    scale = f32(1) / max(weight_sum, f32(1e-6))
    reference_mean = reference_sum * scale
    source_mean = source_sum * scale
    reference_variance = reference_squares * scale - reference_mean * reference_mean + _NOISE_VARIANCE
    source_variance = source_squares * scale - source_mean * source_mean + _NOISE_VARIANCE
    variance_product = reference_variance * source_variance
    ncc = (product_sum * scale - reference_mean * source_mean) / math.sqrt(variance_product)
    return weight_sum, ncc, source_mean


@jit_inline
def compute_occlusion_cost(patches: PatchGrid, patch: int) -> float:
    """Return the cost of a plane that is visible in no source, slightly below the cost of a mismatch."""
    return patches.texturedness[patch] * f32(0.8) + f32(0.6) * _MAX_COLOR_COST


@jit_inline
def _select_mip_level(scratch: np.ndarray, width: float, height: float) -> tuple[int, float]:
    """Return the mip level for the projected samples, and the fraction of their detail that it resolves."""
    middle = PATCH_SIZE // 2
    row_start = middle * PATCH_SIZE
    footprint = _compute_squared_spacing(scratch, row_start, row_start + PATCH_SIZE - 1, width, height)
    footprint *= _compute_squared_spacing(scratch, middle, SAMPLE_COUNT - middle, width, height)
    mip_level = 0
    while footprint > f32(6) and mip_level < MIP_COUNT - 1:
        mip_level += 1
        footprint *= f32(1 / 16)
    return mip_level, min(math.sqrt(math.sqrt(footprint)) * f32(10), f32(1))


@jit_inline
def _compute_color_error(color: Vector3, exposure: Vector3, luma: float, chroma: np.ndarray) -> float:
    """Return the difference, from 0 to 1, between a source's color and a patch's `color` at `exposure`."""
    expected_luma = color[0] * exposure[0]
    chroma_error = abs(f32(chroma[0]) - color[1] - exposure[1]) + abs(f32(chroma[1]) - color[2] - exposure[2])
    luma_error = abs(luma - expected_luma) / (luma + expected_luma + f32(40))
    return min(luma_error * f32(4) + chroma_error * f32(1 / 30), f32(1))


@jit_inline
def _compute_source_cost(
    patches: PatchGrid, patch: int, sources: PackedSources, source: int, plane: Vector3, scratch: np.ndarray
) -> float:
    """Return the cost of `plane` for `patch` in one source, or _NOT_VISIBLE."""
    pose = sources.relative_poses[source]
    ray = get_row(patches.rays, patch)
    inverse_depth = dot(plane, ray)
    x = dot(get_row(pose, 0), ray) + pose[0, 3] * inverse_depth
    y = dot(get_row(pose, 1), ray) + pose[1, 3] * inverse_depth
    z = dot(get_row(pose, 2), ray) + pose[2, 3] * inverse_depth
    focal = sources.focals[source, 0], sources.focals[source, 1], f32(0)
    u, v = _project_pinhole(x, y, z, focal) if focal[0] > 0 else _project_equirectangular(x, y, z)
    translation = pose[0, 3], pose[1, 3], pose[2, 3]
    rotated_plane = dot(get_row(pose, 0), plane), dot(get_row(pose, 1), plane), dot(get_row(pose, 2), plane)
    # The second test is back-face culling.
    if not (0 <= u < 1 and 0 <= v < 1) or dot(translation, rotated_plane) < f32(-0.97):
        return _NOT_VISIBLE

    samples = patches.samples[patch]
    _project_samples(samples, pose, focal, plane, scratch)
    mips = sources.mips
    mip_level, detail = _select_mip_level(scratch, f32(mips[source, 0, 1]), f32(mips[source, 0, 2]))
    offset = mips[source, mip_level, 0]
    width = mips[source, mip_level, 1]
    height = mips[source, mip_level, 2]
    visible_fraction, ncc, luma = _compute_ncc(samples, sources.quads[offset:], width, height, scratch)
    if visible_fraction < 0.5:
        return _NOT_VISIBLE
    chroma = sources.chroma[offset + int(v * height) * width + int(u * width)]
    cost = patches.texturedness[patch] * (_MAX_NCC_COST + detail * min(f32(1) - ncc - _MAX_NCC_COST, f32(0)))
    cost += _MAX_COLOR_COST * _compute_color_error(
        get_row(patches.colors, patch), get_row(sources.exposures, source), luma, chroma
    )

    # Geometric consistency with the source's own inverse depth (channel 0) and confidence (channel 1).
    row_count, column_count = sources.depths.shape[1:3]
    source_depth = sources.depths[source, int(v * row_count), int(u * column_count)]
    expected = inverse_depth / math.sqrt(x * x + y * y + z * z)
    depth_error = (expected - source_depth[0]) / (max(expected, source_depth[0]) * f32(0.08) + f32(0.002))
    if depth_error < -1:  # The patch is occluded in the source.
        return cost + source_depth[1] * min(compute_occlusion_cost(patches, patch) - f32(0.05) - cost, f32(0))
    return cost + source_depth[1] * _GEOMETRIC_WEIGHT * (min(abs(depth_error), f32(1)) - f32(0.5))


@jit_inline
def compute_patch_cost(
    patches: PatchGrid, patch: int, sources: PackedSources, plane: Vector3, scratch: np.ndarray
) -> float:
    """Return the cost of `plane` for the patch with index `patch`.

    Only the two best sources count, because the patch may be occluded in the others. `scratch` is a float32
    buffer of at least SCRATCH_SIZE elements.
    """
    best = second = _NOT_VISIBLE
    for source in range(len(sources.focals) if patches.is_covisible[patch] else 0):
        cost = _compute_source_cost(patches, patch, sources, source, plane, scratch)
        best, second = min(best, cost), min(second, max(best, cost))
    occlusion_cost = compute_occlusion_cost(patches, patch)
    if best == _NOT_VISIBLE:
        return occlusion_cost
    if second < _NOT_VISIBLE:
        second = min(second, best + f32(0.5))
    else:
        second = max(best, f32(0.5) * (best + occlusion_cost))
    return f32(0.55) * best + f32(0.45) * second


@jit_kernel
def _fill_costs(
    patches: PatchGrid,
    patch_indices: np.ndarray,
    sources: PackedSources,
    planes: np.ndarray,
    scratch: np.ndarray,
    costs: np.ndarray,
) -> None:
    for i in range(len(patch_indices)):
        costs[i] = compute_patch_cost(
            patches, np.int64(patch_indices[i]), sources, get_row(planes, i), scratch
        )


def compute_costs(
    patches: PatchGrid, patch_indices: np.ndarray, sources: PackedSources, planes: np.ndarray
) -> np.ndarray:
    """Return the costs (...) of `planes` (..., 3) for `patch_indices` (...), which are broadcast together."""
    shape = np.broadcast_shapes(patch_indices.shape, planes.shape[:-1])
    flat_planes = np.broadcast_to(planes, (*shape, 3)).astype(f32, order="C").reshape(-1, 3)
    flat_indices = np.broadcast_to(patch_indices, shape).flatten()
    costs = np.empty(len(flat_planes), f32)
    _fill_costs(patches, flat_indices, sources, flat_planes, np.empty(SCRATCH_SIZE, f32), costs)
    return costs.reshape(shape)
