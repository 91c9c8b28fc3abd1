import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from stages.geometry.cameras import PANORAMA_HFOV, Camera, compute_angles, compute_rotation


def test_angles_have_documented_signs():
    right, down, forward = compute_rotation(90).T
    np.testing.assert_allclose([right, down, forward], [[0, -1, 0], [0, 0, -1], [1, 0, 0]], atol=1e-12)
    assert compute_rotation(0, pitch=30)[2, 2] == pytest.approx(0.5)
    assert compute_rotation(0, roll=30)[2, 0] == pytest.approx(-0.5)


@pytest.mark.parametrize("seed", range(10))
def test_rotation_matches_scipy_and_round_trips(seed):
    heading, pitch, roll = np.random.default_rng(seed).uniform((0, -89, -179), (360, 89, 179))
    body = Rotation.from_euler("ZXY", [-heading, pitch, roll], degrees=True).as_matrix()
    rotation = compute_rotation(heading, pitch, roll)
    np.testing.assert_allclose(rotation, np.stack([body[:, 0], -body[:, 2], body[:, 1]], 1), atol=1e-12)
    assert compute_angles(rotation) == pytest.approx((heading, pitch, roll))


@pytest.mark.parametrize("pitch", [-90, 90])
def test_vertical_camera_rotation_round_trips(pitch):
    rotation = compute_rotation(40, pitch, 25)
    np.testing.assert_allclose(compute_rotation(*compute_angles(rotation)), rotation, atol=1e-9)


@pytest.mark.parametrize("hfov", [50, 120, PANORAMA_HFOV])
def test_projection_inverts_unprojection(hfov):
    camera = Camera(compute_rotation(33, 5, -7), np.array([4.0, -2, 9]), 16, 8, hfov)
    distance = np.random.default_rng(0).uniform(1, 50, (8, 16))
    pixels, projected_distance = camera.project_points(camera.unproject_distances(distance))
    pixel_centers = np.stack(np.meshgrid(np.arange(16), np.arange(8)), -1) + 0.5
    np.testing.assert_allclose(pixels, pixel_centers, atol=1e-4)
    np.testing.assert_allclose(projected_distance, distance, rtol=1e-5)


def test_east_projects_to_three_quarters_of_north_facing_panorama():
    camera = Camera(compute_rotation(0), np.zeros(3), 400, 200, PANORAMA_HFOV)
    assert camera.project_points(np.array([5.0, 0, 5]))[0] == pytest.approx([300, 50])
