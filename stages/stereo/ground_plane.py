"""Estimation of the ground plane under a camera from the photo-consistency of the road surface."""

from collections.abc import Sequence

import numpy as np

from stages.stereo.matching_cost import compute_costs
from stages.stereo.patches import PatchGrid
from stages.stereo.source_views import PackedSources

CANDIDATE_HEIGHTS_M = np.geomspace(0.6, 6.0, 64)
_SAMPLED_PATCH_COUNT = 160


def fit_ground_plane(
    patches: PatchGrid, sources: PackedSources, up: np.ndarray, forward: np.ndarray, heights_m: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return the ground plane (4,), as in `DepthMap`, and the margin of its cost below the median cost.

    `up` and the direction of travel, `forward`, are unit vectors (3,) in camera coordinates. The search
    starts from planes parallel to `forward` at the camera heights `heights_m` (K,).
    """
    lateral = np.cross(forward, up)
    lateral /= np.linalg.norm(lateral)
    up = np.cross(lateral, forward)
    weights = _compute_road_weights(patches, up, lateral)
    if weights.sum() < 1e-3 or not len(sources.focals):
        return np.append(up, np.median(heights_m)), 0.0
    rng = np.random.default_rng(0)
    sampled = rng.choice(len(weights), _SAMPLED_PATCH_COUNT, p=weights / weights.sum())
    patch_indices, counts = np.unique(sampled, return_counts=True)

    # A hypothesis is a row of log height, slope along the road and slope across the road.
    def compute_normals(hypotheses: np.ndarray) -> np.ndarray:
        normals = up + hypotheses[:, 1:2] * forward + hypotheses[:, 2:3] * lateral
        return normals / np.linalg.norm(normals, axis=1, keepdims=True)

    def score_hypotheses(hypotheses: np.ndarray) -> np.ndarray:
        planes = -compute_normals(hypotheses) / np.exp(hypotheses[:, :1])
        patch_costs = compute_costs(patches, patch_indices[None], sources, planes[:, None])
        mean_costs = patch_costs @ counts / _SAMPLED_PATCH_COUNT
        return mean_costs + 0.5 * np.abs(hypotheses[:, 1]) + 0.2 * np.abs(hypotheses[:, 2])

    hypotheses = np.array(
        [(np.log(height), slope, 0) for height in heights_m for slope in (-0.015, 0, 0.015)]
    )
    costs = score_hypotheses(hypotheses)
    median_cost = np.median(costs)
    for jitter_scale in (1.0, 1.0, 0.6, 0.4, 0.2):
        jitter = rng.normal(size=(24, 3)) * (0.04, 0.008, 0.02) * jitter_scale
        hypotheses = hypotheses[costs.argmin()] + np.vstack([np.zeros(3), jitter])
        costs = score_hypotheses(hypotheses)
    best = hypotheses[costs.argmin()]
    return np.append(compute_normals(best[None])[0], np.exp(best[0])), float(median_cost - costs.min())


def _compute_road_weights(patches: PatchGrid, up: np.ndarray, lateral: np.ndarray) -> np.ndarray:
    """Return sampling weights (N,) that favor the driven lane; further out there are curbs and cars."""
    descent = np.maximum(-patches.rays @ up, 1e-3)
    # Both distances are in camera heights.
    lateral_offset = np.abs(patches.rays @ lateral) / descent
    distance = 1 / descent
    lane_weights = 0.02 + np.exp(-((lateral_offset / 1.3) ** 2))
    return lane_weights * (distance < 14) * (distance > 1.3) * patches.texturedness


def compute_median_height(ground_planes: Sequence[np.ndarray], margins: Sequence[float]) -> float:
    """Return the median camera height in meters of `ground_planes`, weighted by their cost `margins`."""
    heights_m = [ground[3] for ground in ground_planes]
    return float(np.quantile(heights_m, 0.5, weights=np.maximum(margins, 1e-6), method="inverted_cdf"))


def intersect_ground(rays: np.ndarray, ground: np.ndarray) -> np.ndarray:
    """Return the distance (...) in meters along `rays` (..., 3) to `ground` (4,); inf above the horizon."""
    descent = -(rays @ ground[:3].astype(np.float32))
    distance = np.where(descent > 1e-4, np.float32(ground[3]) / np.maximum(descent, 1e-4), np.inf)
    return distance.astype(np.float32)
