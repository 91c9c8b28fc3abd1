"""The matching kernel against direct geometric computation."""

import numpy as np
import pytest

from stages.geometry.cameras import Camera
from stages.stereo.matching_cost import _compute_atan2_turns, compute_costs
from stages.stereo.patches import extract_patches
from stages.stereo.source_views import build_pyramid, convert_to_ycrcb, pack_sources


def render_plane(camera, plane, wave_vectors):
    """Render the plane `plane . point = 1`, textured with a sum of sine waves, by ray intersection."""
    rays = camera.compute_rays() @ camera.rotation.T
    distances = (1 - plane @ camera.position) / np.maximum(rays @ plane, 1e-3)
    gray = 128 + 12 * np.sin((camera.position + rays * distances[..., None]) @ wave_vectors).sum(-1)
    return gray.clip(0, 255).astype(np.uint8)[..., None].repeat(3, -1)


def test_atan2_approximation_matches_numpy():
    y, x = np.random.default_rng(0).normal(size=(2, 500))
    turns = list(map(_compute_atan2_turns.py_func, y, x))
    assert turns == pytest.approx(np.arctan2(y, x) / (2 * np.pi), abs=4e-6)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("intrinsics", [(200, 120, 90), (640, 320, 360)], ids=["pinhole", "panorama"])
def test_true_plane_has_lowest_cost(seed, intrinsics):
    rng = np.random.default_rng(seed)
    plane = np.append(rng.normal(0, 0.04, 2), 0.125)
    wave_vectors = rng.normal(0, 4, (3, 30))
    reference = Camera(np.eye(3), np.zeros(3), 128, 96, 60)
    source = Camera(np.eye(3), np.array([1.0, 0.2, -1]), *intrinsics)
    mask = np.ones((96, 128), bool)
    patches = extract_patches(
        reference, convert_to_ycrcb(render_plane(reference, plane, wave_vectors)), mask, mask, 1
    )
    sources = pack_sources(
        reference, [source], [build_pyramid(render_plane(source, plane, wave_vectors), mask)]
    )
    scales = np.array([0.5, 0.7, 0.85, 1, 1.15, 1.3, 1.6])
    costs = compute_costs(patches, np.arange(len(patches.rays)), sources, scales[:, None, None] * plane)
    assert (scales[costs.argmin(0)] == 1).mean() > 0.9
