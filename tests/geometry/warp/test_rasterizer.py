"""The mesh and its rasterization, compared with slow reference implementations."""

import numpy as np
import pytest

from stages.geometry.warp.mesh import Mesh, build_mesh
from stages.geometry.warp.rasterizer import close_cracks, rasterize_mesh
from tests.support.raytraced_street import make_camera, make_panorama_camera, render_view


def cast_rays(triangles, target):
    """Return 1/z of the nearest front face among `triangles` (T, 3, 3), solved per ray and triangle."""
    rays = target.compute_rays().astype(float)
    nearest = np.full(rays.shape[:2], -1.0)
    for triangle in (triangles - target.position) @ target.rotation:
        if np.linalg.det(triangle) > 0:
            weights = (rays / rays[..., 2:]) @ np.linalg.inv(triangle)
            nearest = np.where(
                (weights >= 0).all(axis=-1), np.maximum(nearest, weights.sum(axis=-1)), nearest
            )
    return nearest


@pytest.mark.parametrize("seed", range(6))
def test_rasterizer_matches_ray_casting(seed):
    rng = np.random.default_rng(seed)
    source = make_panorama_camera(heading=40 * seed)
    target = make_camera(*rng.uniform(-2, 2, 3), *rng.uniform(-60, 60, 3), size=(96, 64))
    triangles = rng.uniform(-20, 20, (40, 1, 3)) + rng.uniform(-14, 14, (40, 3, 3))
    distance = np.linalg.norm(triangles, axis=-1).reshape(-1, 1)
    vertices = np.hstack([triangles.reshape(-1, 3), np.ones_like(distance)]) / distance
    mesh = Mesh(np.ascontiguousarray(vertices.T, np.float32), np.arange(120, dtype=np.int32).reshape(-1, 3))
    expected = cast_rays(triangles @ source.rotation.T + source.position, target)
    assert (expected > 0).mean() > 0.05
    assert np.isclose(rasterize_mesh(mesh, source, target, (64, 96)), expected, rtol=1e-3).mean() > 0.998


@pytest.mark.parametrize(
    "source", [make_camera(size=(333, 201), hfov=100), make_panorama_camera(size=(700, 350), heading=180)]
)
def test_mesh_of_noisy_depth_has_no_holes_from_source_position(source):
    view = render_view(source)
    is_outlier = np.random.default_rng(0).random(view.rgb.shape[:2]) < 0.02
    noisy_distance = view.depth.distance * np.where(is_outlier, 0.3, 1)
    mesh = build_mesh(source, (1 / noisy_distance).astype(np.float32), 2.0)
    assert rasterize_mesh(mesh, source, make_camera(), (180, 320)).min() >= 0


def test_cracks_are_closed_and_wide_holes_stay_open():
    row = np.repeat(np.array([0.2, -1, 0.1, -1, 0.1], np.float32), [6, 3, 6, 5, 6])
    closed = close_cracks(np.tile(row, (8, 1)))[4]
    assert np.allclose(closed[6:9], [0.2, 0.15, 0.1])
    assert np.array_equal(closed[9:], row[9:])


def test_triangle_count_is_small_for_planes_and_bounded_for_noise():
    view = render_view(make_camera(size=(1280, 960)))
    assert len(build_mesh(view.camera, 1 / view.depth.distance, 2.0).triangles) < 15_000
    noise = np.random.default_rng(0).uniform(2, 50, view.rgb.shape[:2]).astype(np.float32)
    assert len(build_mesh(view.camera, 1 / noise, 2.0).triangles) < 70_000
