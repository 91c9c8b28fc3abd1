import numpy as np
import pytest

from stages.geometry.panorama import look
from tests.support.raytraced_street import make_camera, make_panorama_camera


def render_directions(camera):
    """Return an image whose colors encode the world direction of each pixel."""
    return np.rint(127.5 + 127 * camera.compute_rays() @ camera.rotation.T).astype(np.uint8)


@pytest.mark.parametrize("seed", range(12))
def test_each_pixel_samples_its_direction(seed):
    heading, pitch, roll = np.random.default_rng(seed).uniform(-180, 180, 3)
    size = [(500, 250), (1402, 701)][seed % 2]
    source = make_panorama_camera(size=size, heading=seed * 50, pitch=seed, roll=-seed)
    target = make_camera(5, 5, heading=heading, pitch=pitch / 2, roll=roll, size=(96, 54), hfov=40 + 6 * seed)
    image = look(render_directions(source), source, target)
    assert np.abs(image.astype(int) - render_directions(target)).max() <= 2


@pytest.mark.parametrize(("heading", "pitch"), [(180, 0), (-179, 0), (0, 90), (77, -90)])
def test_seam_and_poles_have_no_artifacts(heading, pitch):
    source = make_panorama_camera()
    target = make_camera(heading=heading, pitch=pitch, size=(200, 200))
    image = look(render_directions(source), source, target)
    assert np.abs(image.astype(int) - render_directions(target)).max() <= 2


def test_identical_pinhole_camera_returns_same_image():
    rgb = np.random.default_rng(0).integers(0, 256, (180, 320, 3), np.uint8)
    assert np.array_equal(look(rgb, make_camera(heading=33), make_camera(heading=33)), rgb)


@pytest.mark.parametrize("heading", [40, 180])
def test_pixels_outside_pinhole_source_are_black(heading):
    source = make_camera()
    target = make_camera(heading=heading)
    image = look(np.full((180, 320, 3), 200, np.uint8), source, target)
    pixels = source.project_directions(target.compute_rays() @ target.rotation.T @ source.rotation)
    is_inside = ((pixels > 0) & (pixels < (320, 180))).all(axis=-1)
    assert np.array_equal(image[..., 0], 200 * is_inside)


def test_fine_detail_is_averaged_without_aliasing():
    stripes = np.zeros((1024, 2048, 3), np.uint8)
    stripes[:, ::2] = 200
    image = look(stripes, make_panorama_camera(size=(2048, 1024)), make_camera(heading=12, size=(128, 72)))
    assert np.abs(image.astype(int) - 100).max() <= 1
