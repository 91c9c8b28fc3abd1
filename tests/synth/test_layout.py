import numpy as np
import pytest

from stages.synth.layout import Centerline, generate_street_network


@pytest.mark.parametrize("seed", range(20))
def test_route_is_long_enough_and_sidewalks_never_fold(seed):
    centerline = Centerline.from_segments(generate_street_network(np.random.default_rng(seed), 400))
    assert centerline.end_m > 440
    for right_m in -10, 10:
        positions, yaw = centerline.interpolate_pose(np.arange(400.0), right_m)
        steps_in_road_frame = np.diff(positions @ (1, 1j)) * np.exp(-1j * yaw[1:])
        assert steps_in_road_frame.real.min() > 0.4
