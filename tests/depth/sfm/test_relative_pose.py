import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from stages.depth.sfm.relative_pose import RelativePose, refine_relative_pose
from stages.depth.sfm.types import normalize_vectors


@pytest.mark.parametrize("seed", range(5))
def test_translation_is_recovered_despite_distant_matches_and_outliers(seed):
    rng = np.random.default_rng(seed)
    rotation = Rotation.from_rotvec(rng.normal(0, 0.1, 3)).as_matrix()
    direction = normalize_vectors(rng.normal(size=3))
    first_rays = normalize_vectors(rng.normal(size=(400, 3)))
    points = first_rays * np.r_[rng.uniform(3, 15, 40), np.full(360, 1e6)][:, None]
    rays = np.stack([first_rays, (points - direction) @ rotation], axis=1)
    rays[340:, 1] = rng.normal(size=(60, 3))
    rays = normalize_vectors(normalize_vectors(rays) + rng.normal(0, 4e-4, rays.shape))
    pose = refine_relative_pose(rays, [RelativePose(rotation, -direction)], 2e-3)
    assert np.degrees(np.arccos(pose.direction @ direction)) < 1
