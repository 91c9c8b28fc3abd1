import numpy as np
import pytest

from stages.synth.trajectories import TRAJECTORY_TYPES, sample_clip_cameras, sample_panorama_cameras


def compute_step_lengths(vectors):
    return np.linalg.norm(np.diff(vectors, axis=0), axis=1)


def test_panorama_spacing_is_5_to_20_meters(city):
    for date in 0, 1:
        steps = compute_step_lengths(
            [camera.position for camera in sample_panorama_cameras(city, date, 64, 8.0)]
        )
        assert 5 < steps.min() < steps.max() < 20


@pytest.mark.parametrize("trajectory_type", TRAJECTORY_TYPES)
@pytest.mark.slow
def test_clip_trajectories_are_smooth_near_photos_and_collision_free(city, trajectory_type):
    photo_positions = np.array([camera.position for camera in sample_panorama_cameras(city, 0, 64, 8.0)])
    corner_diagonal_m = np.sqrt(2) * (city.style.facade_offset_m + city.style.lane_width_m)
    for seed in range(8):
        rng = city.create_rng("test", seed)
        cameras = sample_clip_cameras(city, trajectory_type, rng, np.arange(60) / 10, (32, 18))
        positions = np.array([camera.position for camera in cameras])
        assert compute_step_lengths(positions).max() < 1.4
        assert compute_step_lengths([camera.forward for camera in cameras]).max() < np.radians(8)
        assert (
            np.linalg.norm(positions[:, None] - photo_positions, axis=2).min(axis=1).max() < corner_diagonal_m
        )
        assert min(frame.distance.min() for frame in city.film(cameras[::12], 10 / 12, traffic=seed)) > 0.3
