"""Plane estimation for every patch by PatchMatch belief propagation (Besse et al., 2012).

Each patch has a few candidate planes, or particles. A sweep proposes the planes of adjacent patches and
random planes, and keeps the particles of lowest energy. The energy is the sum of the matching cost, a prior
for street scenes, and the messages from the adjacent patches.
"""

import math
from typing import NamedTuple

import numpy as np

from stages.stereo.matching_cost import (
    SCRATCH_SIZE,
    Vector3,
    compute_occlusion_cost,
    compute_patch_cost,
    dot,
    get_row,
)
from stages.stereo.patches import PatchGrid
from stages.stereo.source_views import PackedSources
from stages.utils.jit import f32, jit_inline, jit_kernel

MIN_DEPTH_M = 0.8
MAX_DEPTH_M = 500.0

_PARTICLE_COUNT = 3
_EMPTY = 1e6  # The cost of a particle that has no plane yet.
_LOCAL_PROPOSAL_COUNT = 8  # Proposals that precede those at random depths; see _propose_plane.

# Pairwise terms between two patches of equal color, on the scale of the matching cost.
_DISCONTINUITY_COST = f32(0.27)
_CREASE_COST = f32(0.05)
_OVERHANG_COST = f32(0.3)  # A near surface above a far one.

# Unary terms.
_GROUND_COST = f32(-0.05)
_SLANT_COST = f32(0.06)  # A plane that is neither vertical nor horizontal.
_HORIZONTAL_COST = f32(-0.02)  # A camber, a sidewalk or the hood of a car.
_GRAZING_COST = f32(0.2)
_LATERAL_DISTANCE_COST = f32(0.2)
_DEPTH_PRIOR_COST = f32(0.4)
_GROUND_MISMATCH_WEIGHT = f32(0.6)  # The additional weight of a mismatch on the ground.

# The rows of `street_axes`.
_GROUND, _UP, _FORWARD, _LATERAL = range(4)


class PatchMatchState(NamedTuple):
    """The particles of N patches, K for each, and the priors that they are scored with."""

    planes: np.ndarray  # (N, K, 3) float32
    unary_costs: np.ndarray  # (N, K) float32: matching cost plus prior
    messages: np.ndarray  # (N, K, 4) float32: from each adjacent patch
    energies: np.ndarray  # (N, K) float32: unary cost plus messages
    prior_inverse_depths: np.ndarray  # (N,) float32
    street_axes: np.ndarray  # (4, 3) float32


@jit_inline
def _compare_planes(a: Vector3, b: Vector3, ray: Vector3) -> tuple[float, float]:
    """Return the relative inverse-depth difference along `ray`, and the difference of the normals."""
    first = dot(a, ray)
    second = dot(b, ray)
    cosine_distance = f32(1) - dot(a, b) / math.sqrt(dot(a, a) * dot(b, b))
    depth_difference = (first - second) / (max(first, second, f32(0)) + f32(0.01))
    return depth_difference, math.sqrt(max(cosine_distance, f32(0)))


@jit_inline
def _compute_prior_cost(state: PatchMatchState, patch: int, ray: Vector3, plane: Vector3) -> float:
    """Favor the ground, vertical surfaces and the sparse points; penalize surfaces below the ground."""
    inverse_depth = dot(plane, ray)
    ground = get_row(state.street_axes, _GROUND)
    norm = math.sqrt(dot(plane, plane))
    slant = abs(dot(plane, get_row(state.street_axes, _UP))) / norm
    cost = _SLANT_COST * min(slant * f32(3), f32(1))
    if dot(plane, ground) > f32(0.98) * norm * math.sqrt(dot(ground, ground)):
        cost = _HORIZONTAL_COST
    cost += _GRAZING_COST * max(f32(1) - inverse_depth / norm * f32(25), f32(0))
    if plane[0] == ground[0] and plane[1] == ground[1]:
        cost = _GROUND_COST * min(inverse_depth * f32(12), f32(1))
    below_ground = dot(ground, ray) - inverse_depth * f32(1.08) - f32(0.012)
    cost += min(max(below_ground, f32(0)) / inverse_depth * f32(3), f32(1.5))
    lateral_m = abs(dot(ray, get_row(state.street_axes, _LATERAL))) / inverse_depth
    cost += _LATERAL_DISTANCE_COST * lateral_m / (lateral_m + f32(60))
    prior = state.prior_inverse_depths[patch]
    if prior > 0:
        cost += _DEPTH_PRIOR_COST * min(abs(inverse_depth - prior) / (prior * f32(0.15) + f32(0.002)), f32(1))
    return cost


@jit_inline
def _compute_messages(
    patches: PatchGrid, state: PatchMatchState, patch: int, plane: Vector3, messages: np.ndarray
) -> float:
    """Write the adjacent patches' messages about `plane` to `messages` (4,), and return their sum."""
    total = f32(0)
    for direction in range(4):
        neighbor = patches.neighbors[patch, direction]
        min_energy = min_total = f32(_EMPTY)
        messages[direction] = 0
        if neighbor < 0:
            continue
        a = get_row(patches.rays, patch)
        b = get_row(patches.rays, np.int64(neighbor))
        boundary_ray = f32(0.5) * (a[0] + b[0]), f32(0.5) * (a[1] + b[1]), f32(0.5) * (a[2] + b[2])
        for particle in range(_PARTICLE_COUNT):
            if state.unary_costs[neighbor, particle] < _EMPTY:
                # As in tree-reweighted message passing, a weight below 1 limits double counting in loops.
                energy = (
                    f32(0.6) * state.energies[neighbor, particle]
                    - state.messages[neighbor, particle, direction ^ 1]
                )
                step, crease = _compare_planes(plane, get_row(state.planes[neighbor], particle), boundary_ray)
                overhang = max(step if direction == 3 else -step if direction == 2 else f32(0), f32(0))
                discontinuity = min(abs(step) * f32(3), f32(0.7)) + f32(0.6) * min(abs(step), f32(1))
                smoothness = _DISCONTINUITY_COST * discontinuity + _CREASE_COST * crease
                pairwise = smoothness * patches.affinities[patch, direction] + _OVERHANG_COST * min(
                    overhang, f32(1)
                )
                min_energy = min(min_energy, energy)
                min_total = min(min_total, energy + pairwise)
        messages[direction] = min_total - min_energy
        total += messages[direction]
    return total


@jit_inline
def _try_plane(
    patches: PatchGrid,
    sources: PackedSources,
    state: PatchMatchState,
    patch: int,
    plane: Vector3,
    scratch: np.ndarray,
) -> None:
    """Replace the particle at a similar depth, or else the worst one, if `plane` has a lower energy."""
    ray = get_row(patches.rays, patch)
    if not 1 / MAX_DEPTH_M < dot(plane, ray) < 1 / MIN_DEPTH_M:
        return
    replaced = 0
    for particle in range(_PARTICLE_COUNT):
        if state.unary_costs[patch, particle] < _EMPTY:
            step, crease = _compare_planes(plane, get_row(state.planes[patch], particle), ray)
            if abs(step) < 1e-3 and crease < 5e-3:
                return
            if abs(step) < 0.06:
                replaced = particle
                break
        if state.energies[patch, particle] > state.energies[patch, replaced]:
            replaced = particle
    messages = scratch[SCRATCH_SIZE:]
    cost = _compute_prior_cost(state, patch, ray, plane)
    message_sum = _compute_messages(patches, state, patch, plane, messages)
    if cost + message_sum >= state.energies[patch, replaced]:
        return
    matching_cost = compute_patch_cost(patches, patch, sources, plane, scratch)
    cost += matching_cost
    # Car paint and glass can mismatch at their true depth, but the road cannot. A higher penalty for
    # mismatches on the ground keeps cars from being flattened onto it.
    if (
        dot(get_row(state.street_axes, _GROUND), ray) > f32(0.85) * dot(plane, ray)
        and abs(matching_cost - compute_occlusion_cost(patches, patch)) > 1e-5
    ):
        mismatch = max(matching_cost - f32(0.6) * patches.texturedness[patch] - f32(0.1), f32(0))
        cost += _GROUND_MISMATCH_WEIGHT * mismatch
    if cost + message_sum < state.energies[patch, replaced]:
        state.unary_costs[patch, replaced] = cost
        state.energies[patch, replaced] = cost + message_sum
        for axis in range(3):
            state.planes[patch, replaced, axis] = plane[axis]
        for direction in range(4):
            state.messages[patch, replaced, direction] = messages[direction]


@jit_inline
def _get_best_plane(state: PatchMatchState, patch: int) -> Vector3:
    best = 0
    for particle in range(1, _PARTICLE_COUNT):
        if state.energies[patch, particle] < state.energies[patch, best]:
            best = particle
    return get_row(state.planes[patch], best)


@jit_inline
def _make_plane(normal: Vector3, ray: Vector3, inverse_depth: float) -> Vector3:
    """Return the plane with `normal` that `ray` intersects at `inverse_depth`."""
    incidence = dot(normal, ray)
    scale = inverse_depth / incidence if abs(incidence) > 1e-4 else f32(0)
    return normal[0] * scale, normal[1] * scale, normal[2] * scale


@jit_inline
def _sample_wall_normal(state: PatchMatchState, uniform: float) -> Vector3:
    """Return the normal of a wall along the street (40%), across it (30%) or at any angle (30%)."""
    angle = f32(0) if uniform < 0.4 else f32(math.pi / 2) if uniform < 0.7 else uniform * f32(math.pi / 0.3)
    a = get_row(state.street_axes, _LATERAL)
    b = get_row(state.street_axes, _FORWARD)
    cos = math.cos(angle)
    sin = math.sin(angle)
    return a[0] * cos + b[0] * sin, a[1] * cos + b[1] * sin, a[2] * cos + b[2] * sin


@jit_inline
def _propose_plane(
    patches: PatchGrid, state: PatchMatchState, patch: int, proposal: int, uniforms: np.ndarray
) -> Vector3:
    """Return a plane hypothesis, from the random numbers `uniforms` (4,).

    Proposals 0 to 3 propagate from the adjacent patches and 4 from a distant one. Proposals 5 and 6 perturb
    the depth and the normal of the best plane, 7 is a wall at its depth, and the rest are random walls.
    """
    ray = get_row(patches.rays, patch)
    best = _get_best_plane(state, patch)
    inverse_depth = dot(best, ray)
    a = uniforms[0] - f32(0.5)
    b = uniforms[1] - f32(0.5)
    if proposal < 5:
        row_count, column_count = patches.index_map.shape
        row = min(max(patches.cells[patch, 0] + round(a * abs(a) * 40), 0), row_count - 1)
        column = min(max(patches.cells[patch, 1] + round(b * abs(b) * 60), 0), column_count - 1)
        other = patches.neighbors[patch, proposal] if proposal < 4 else patches.index_map[row, column]
        return _get_best_plane(state, np.int64(other)) if other >= 0 else best
    if proposal == 5:
        return _make_plane(best, ray, inverse_depth * (f32(1) + a * abs(a) * f32(0.3)))
    if proposal == 6:
        size = math.sqrt(dot(best, best)) * uniforms[2]
        normal = best[0] + a * size, best[1] + b * size, best[2] + (uniforms[3] - f32(0.5)) * size
        return _make_plane(normal, ray, inverse_depth)
    if proposal == 7:
        prior = state.prior_inverse_depths[patch]
        return _make_plane(
            _sample_wall_normal(state, uniforms[2]), ray, prior if prior > 0 else inverse_depth
        )
    random_inverse_depth = f32(0.003) + uniforms[0] * uniforms[0] * (f32(0.2) + f32(0.5) * uniforms[1])
    return _make_plane(_sample_wall_normal(state, uniforms[2]), ray, random_inverse_depth)


@jit_kernel
def _run_sweep(
    patches: PatchGrid,
    sources: PackedSources,
    state: PatchMatchState,
    order: np.ndarray,
    seed_planes: np.ndarray,
    proposal_count: int,
    uniforms: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """For each patch in `order`, update its messages, then try its `seed_planes` (N, G, 3) and proposals."""
    cursor = 0
    for patch in order:
        for particle in range(_PARTICLE_COUNT):
            if state.unary_costs[patch, particle] < _EMPTY:
                message_sum = _compute_messages(
                    patches,
                    state,
                    patch,
                    get_row(state.planes[patch], particle),
                    state.messages[patch, particle],
                )
                state.energies[patch, particle] = state.unary_costs[patch, particle] + message_sum
        for proposal in range(-seed_planes.shape[1], proposal_count):
            cursor = (cursor + 1) % len(uniforms)
            if proposal < 0:
                plane = get_row(seed_planes[patch], proposal)
            else:
                plane = _propose_plane(patches, state, patch, proposal, uniforms[cursor])
            _try_plane(patches, sources, state, patch, plane, scratch)


def run_patchmatch(
    patches: PatchGrid,
    sources: PackedSources,
    street_axes: np.ndarray,
    initial_planes: np.ndarray,
    prior_inverse_depths: np.ndarray,
    sweep_count: int,
    random_proposal_count: int,
) -> np.ndarray:
    """Return the best plane (N, 3) of each patch, starting from `initial_planes` (N, G, 3).

    `street_axes` (4, 3) contains the ground plane and the unit vectors up, along and across the street, in
    camera coordinates. `prior_inverse_depths` (N,) is in 1/m, and 0 for a patch without a prior. Each of
    `sweep_count` sweeps tries `random_proposal_count` planes at random depths on every patch.
    """
    patch_count = len(patches.rays)
    state = PatchMatchState(
        planes=np.zeros((patch_count, _PARTICLE_COUNT, 3), f32),
        unary_costs=np.full((patch_count, _PARTICLE_COUNT), _EMPTY, f32),
        messages=np.zeros((patch_count, _PARTICLE_COUNT, 4), f32),
        energies=np.full((patch_count, _PARTICLE_COUNT), _EMPTY, f32),
        prior_inverse_depths=prior_inverse_depths,
        street_axes=street_axes,
    )
    scratch = np.empty(SCRATCH_SIZE + 4, f32)  # The last four elements receive messages.
    ground = np.broadcast_to(street_axes[_GROUND], (patch_count, 1, 3)).copy()
    seed_planes = np.concatenate([ground, initial_planes], axis=1, dtype=f32)
    no_uniforms = np.zeros((1, 4), f32)
    _run_sweep(patches, sources, state, np.arange(patch_count), seed_planes, 0, no_uniforms, scratch)

    # A patch for which every seed is out of range starts from a distant plane that faces the camera.
    uninitialized = np.flatnonzero(state.unary_costs[:, 0] == _EMPTY)
    distant_planes = patches.rays[:, None] * f32(2 / MAX_DEPTH_M)
    _run_sweep(patches, sources, state, uninitialized, distant_planes, 0, no_uniforms, scratch)

    rng = np.random.default_rng(0)
    rows, columns = patches.cells.T
    proposal_count = _LOCAL_PROPOSAL_COUNT + random_proposal_count
    for sweep in range(sweep_count):
        row_sign, column_sign = ((-1, 1), (1, -1), (-1, -1), (1, 1))[sweep % 4]
        order = np.lexsort((columns * column_sign, rows * row_sign))
        _run_sweep(
            patches, sources, state, order, ground, proposal_count, rng.random((8191, 4), f32), scratch
        )
    return state.planes[np.arange(patch_count), state.energies.argmin(1)]
