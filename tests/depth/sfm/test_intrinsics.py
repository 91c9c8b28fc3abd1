import numpy as np
import pytest

from stages.depth.sfm.intrinsics import CameraIntrinsics


@pytest.mark.parametrize(
    "intrinsics",
    [
        CameraIntrinsics("perspective", 0.7, -0.15, 0.03),
        CameraIntrinsics("fisheye", 0.4, 0.03),
        CameraIntrinsics("equirectangular", 0.5 / np.pi),
    ],
)
def test_projection_inverts_unprojection(intrinsics):
    points = np.random.default_rng(0).uniform(-1, 1, (500, 2)) * [0.49, 0.24]
    assert intrinsics.project_directions(intrinsics.unproject_points(points)) == pytest.approx(
        points, abs=1e-5
    )
