"""Proxies and their intersection with rays, against a slow obvious search."""

import numpy as np
import pytest

from stages.geometry.cameras import Camera, compute_rotation
from stages.geometry.instances import CATEGORIES
from stages.objects.proxies import SHAPE_PRIORS, compute_yaw_rotation
from stages.objects.raycasting import PosedProxy
from stages.objects.windows import Window, read_window, write_window


@pytest.mark.parametrize("prior", SHAPE_PRIORS, ids=CATEGORIES)
def test_planes_enclose_and_touch_vertices(prior):
    distances = prior.vertices @ prior.planes[:, :3].T + prior.planes[:, 3]
    np.testing.assert_allclose(distances.max(axis=0), 0, atol=1e-9)
    np.testing.assert_allclose(distances.max(axis=1), 0, atol=1e-9)


@pytest.mark.parametrize("seed", range(4))
def test_ray_hits_match_marching(seed):
    rng = np.random.default_rng(seed)
    prior = SHAPE_PRIORS[seed % 2]
    size = np.array(prior.size, np.float32)
    camera = Camera(compute_rotation(0), np.array([rng.uniform(-2, 2), -8, 2.4]), 32, 24, 60)
    rotation = (camera.rotation.T @ compute_yaw_rotation(rng.uniform(0, 3))).astype(np.float32)
    position = (-camera.position @ camera.rotation).astype(np.float32)
    proxy = PosedProxy(prior.scale_planes(size).astype(np.float32), size, rotation, position)
    surface = proxy.cast_rays(camera, Window(0, 0, 32, 24), (24, 32))

    steps = np.arange(3, 13, 0.02, dtype=np.float32)
    points = (camera.compute_rays()[:, :, None] * steps[:, None] - position) @ rotation
    is_inside = ((points @ proxy.planes[:, :3].T + proxy.planes[:, 3]).max(axis=-1) < 0) & (
        points[..., 2] > 0
    )
    is_hit = is_inside.any(axis=-1)
    assert is_hit.sum() > 20
    np.testing.assert_allclose(surface[is_hit, 3], steps[is_inside.argmax(axis=-1)][is_hit], atol=0.03)
    assert (surface[~is_hit, 4] > 0).mean() > 0.99
    assert surface[..., 2].min() > -1e-3


@pytest.mark.parametrize("left", [-3, 2, 8])
def test_window_wraps_around_seam(left):
    image = np.arange(40).reshape(4, 10)
    window = Window(left, 1, 5, 2)
    values = read_window(image, window)
    np.testing.assert_array_equal(values, np.roll(image, -left, axis=1)[1:3, :5])
    output = np.zeros_like(image)
    write_window(output, window, values)
    np.testing.assert_array_equal(output, image * np.isin(image, values))
