import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from stages.geometry.cameras import compute_angles, compute_rotation
from stages.ingest.sources.gps_alignment import align_to_fixes


def test_straight_street_with_noisy_fixes_is_aligned_upright():
    rng = np.random.default_rng(0)
    positions = np.outer(np.arange(60) * 3.0, [0.6, 0.8, 0])
    rotations = np.array([compute_rotation(37, -12, roll) for roll in rng.normal(0, 1.5, 60)])
    fixes = positions + rng.normal(0, (3, 3, 6), (60, 3))
    fixes[[5, 40]] += 900
    world_rotation = Rotation.from_rotvec([2.0, 1.0, -0.5]).as_matrix()
    transform = align_to_fixes(0.01 * positions @ world_rotation.T, world_rotation @ rotations, fixes)
    assert transform.scale == pytest.approx(100, rel=0.02)
    angles = compute_angles(transform.rotation @ world_rotation @ compute_rotation(37, -12))
    assert angles == pytest.approx((37, -12, 0), abs=1.5)
