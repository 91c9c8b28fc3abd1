import numpy as np
import pytest

from stages.geometry.cameras import Camera, Frame, compute_rotation

# The road, the side walls, the two bands of the end wall, and the sky.
PALETTE = np.uint8([(120, 120, 120), (170, 70, 60), (40, 130, 50), (230, 230, 230), (130, 180, 250)])


def _render_street(
    size=(256, 144),
    camera_height=1.6,
    angles=(0, 0, 0),
    north_m=0.0,
    origin=(0, 0, 0),
    road_noise_m=0.0,
    length_m=60.0,
):
    """Render a gray road that runs north between red walls 12 m apart, to a green and white wall."""
    camera = Camera(compute_rotation(*angles), np.array([0, north_m, camera_height]) + origin, *size, 75)
    east, north, up = np.moveaxis(camera.compute_rays() @ camera.rotation.T, -1, 0)
    road_height = np.random.default_rng(0).uniform(-road_noise_m, road_noise_m, up.shape)
    planes = (camera_height - road_height, -up), (6, abs(east)), (length_m - north_m, north)
    hit_distances = np.stack([plane_distance / np.maximum(speed, 1e-9) for plane_distance, speed in planes])
    hit_distances[hit_distances < 0] = np.inf  # A camera below the road sees through it.
    distance = hit_distances.min(0)
    labels = hit_distances.argmin(0)
    height = camera_height + distance * up
    labels[(labels == 2) & (height % 4 > 2)] = 3
    labels[height > 9] = 4
    distance = np.where(labels == 4, np.inf, distance).astype(np.float32)
    ground = np.append(camera.rotation[2], camera_height)
    return Frame(camera, PALETTE[labels], distance, np.ones_like(distance), ground)


@pytest.fixture(scope="session")
def render_street():
    return _render_street
