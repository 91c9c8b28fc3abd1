import numpy as np
import pytest

from stages.geometry.cameras import Camera, compute_rotation
from stages.model.camera_embedding import compute_plucker_rays, pack_cameras


@pytest.mark.parametrize("seed", range(5))
def test_plucker_rays_match_camera_rays(seed):
    rng = np.random.default_rng(seed)
    origin, camera = (
        Camera(compute_rotation(*rng.normal(0, 60, 3)), rng.normal(0, 9, 3), 12, 8, rng.uniform(40, 100))
        for _ in range(2)
    )
    rays = compute_plucker_rays(pack_cameras([camera])[None], pack_cameras([origin]), 12, 8)
    direction = camera.compute_rays() @ camera.rotation.T @ origin.rotation
    position = (camera.position - origin.position) @ origin.rotation
    expected = np.concatenate([np.cross(position, direction), direction], -1)
    np.testing.assert_allclose(rays[0, 0].permute(1, 2, 0), expected, atol=1e-4)
