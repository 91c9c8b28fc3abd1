"""The accuracy of solved poses against the synthetic city's ground truth, in meters and degrees."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.support.posed_street import (
    measure_pose_errors,
    render_sequence,
    sample_handheld_cameras,
    store_photos,
)
from stages.depth.sfm.intrinsics import CameraIntrinsics
from stages.geometry.cameras import PANORAMA_HFOV, compute_rotation
from stages.store.points import load_points
from stages.synth import City

pytestmark = pytest.mark.slow


def rotate_camera(camera, yaw_deg):
    return replace(camera, rotation=camera.rotation @ compute_rotation(0).T @ compute_rotation(yaw_deg))


def assert_accurate_poses(db, city, samples, max_position_m=0.1, max_rotation_deg=0.25):
    errors = measure_pose_errors(db, city, samples)
    assert errors.posed_count == len(samples)
    assert errors.position_m < max_position_m and errors.rotation_deg < max_rotation_deg, errors
    assert errors.tilt_deg < 0.7 and abs(errors.scale - 1) < 0.15, errors


def test_photos_without_heading_are_posed(posed_db, city, samples):
    assert_accurate_poses(posed_db, city, samples[:10])
    assert measure_pose_errors(posed_db, city, samples).map_m < 1.5


def test_sparse_points_match_ground_truth_depth(posed_db, city, samples):
    camera = samples[4].camera
    points = load_points(posed_db, samples[4].photo.id) / measure_pose_errors(posed_db, city, samples).scale
    x, y = camera.project_directions(points).astype(int).T
    ratios = np.linalg.norm(points, axis=1) / city.render(camera).distance[y, x]
    assert len(points) > 100 and np.mean(abs(ratios - 1) < 0.1) > 0.85


def test_two_dates_are_registered_in_one_frame(tmp_path, two_dates, solve_poses):
    city, samples = two_dates
    db = store_photos(tmp_path, samples)
    solve_poses(db)
    assert_accurate_poses(db, city, samples, max_position_m=0.075)  # Relative errors are then below 0.15 m.


def test_later_date_is_registered_despite_gps_offset(tmp_path, two_dates, solve_poses):
    city, samples = two_dates
    solve_poses(store_photos(tmp_path, samples[:4]))
    shifted = [
        sample.replace_metadata(lat=sample.photo.lat + 4e-5, alt=sample.photo.alt + 40)
        for sample in samples[4:]
    ]
    db = store_photos(tmp_path, shifted)
    solve_poses(db)
    errors = measure_pose_errors(db, city, samples)
    assert errors.posed_count == 8 and errors.position_m < 0.075


def test_tilted_panoramas_with_wrong_headings_are_posed(tmp_path, city, solve_poses):
    cameras = sample_handheld_cameras(city, 4, 7, (1024, 512), PANORAMA_HFOV, turn=130, pitch=14, roll=-20)
    samples = render_sequence(city, cameras, gps_sigma_m=0.3)
    samples = [sample.replace_metadata(heading=77.0 * sample.photo.rank) for sample in samples]
    db = store_photos(tmp_path, samples)
    solve_poses(db)
    assert_accurate_poses(db, city, samples)
    assert measure_pose_errors(db, city, samples).map_m < 1


@pytest.mark.parametrize(
    ("intrinsics", "hfov"),
    [
        (CameraIntrinsics("perspective", 0.596, -0.2, 0.05), 80.0),
        (CameraIntrinsics("fisheye", 0.458, 0.03), 125.0),
    ],
    ids=["barrel", "fisheye"],
)
def test_lens_distortion_is_calibrated(tmp_path, city, solve_poses, intrinsics, hfov):
    cameras = sample_handheld_cameras(city, 7, size=(560, 320), hfov=hfov)
    samples = render_sequence(city, cameras, intrinsics=intrinsics)
    db = store_photos(tmp_path, samples)
    solve_poses(db)
    assert_accurate_poses(db, city, samples)
    estimated = CameraIntrinsics.from_pose(samples[0].photo, db.poses.list_rows()[0])
    assert estimated.compute_relative_difference(intrinsics) < 0.02


def test_known_focal_length_is_preserved(posed_db):
    assert posed_db.poses.list_rows()[0].hfov == pytest.approx(70, abs=0.5)


def test_missing_focal_length_is_calibrated_from_rotations(tmp_path, city, solve_poses):
    cameras = sample_handheld_cameras(city, 8, size=(480, 360), hfov=92)
    cameras = [rotate_camera(camera, 10 * (-1) ** index) for index, camera in enumerate(cameras)]
    samples = [sample.replace_metadata(hfov=None) for sample in render_sequence(city, cameras)]
    db = store_photos(tmp_path, samples)
    solve_poses(db)
    assert db.poses.list_rows()[0].hfov == pytest.approx(92, abs=2)
    assert_accurate_poses(db, city, samples, max_rotation_deg=0.5)


def test_matches_on_clouds_do_not_imply_stationary_camera(tmp_path, solve_poses):
    city = City(seed=3, length_m=60)
    samples = render_sequence(city, sample_handheld_cameras(city, 8, size=(480, 360), hfov=95))
    db = store_photos(tmp_path, samples)
    solve_poses(db)
    assert_accurate_poses(db, city, samples, max_position_m=0.15)


def test_stationary_camera_with_traffic_and_pure_rotation_is_posed(tmp_path, city, solve_poses):
    cameras = sample_handheld_cameras(city, 6, size=(480, 360))
    cameras[2:3] = [cameras[2]] * 4 + [rotate_camera(cameras[2], 20)]
    samples = render_sequence(city, cameras)
    db = store_photos(tmp_path, samples)
    solve_poses(db)
    assert_accurate_poses(db, city, samples)


def test_stop_longer_than_window_is_bridged(tmp_path, city, samples, solve_poses):
    stationary = [samples[4].replace_metadata(id=f"wait{index}") for index in range(18)]
    sequence = [*samples[:5], *stationary, *samples[5:9]]
    db = store_photos(tmp_path, [sample.replace_metadata(rank=rank) for rank, sample in enumerate(sequence)])
    solve_poses(db, window=8, features=800)
    errors = measure_pose_errors(db, city, samples)
    assert errors.posed_count == 9 and errors.position_m < 0.2


def test_gps_outliers_repeats_and_missing_altitude_are_tolerated(tmp_path, city, samples, solve_poses):
    samples = [sample.replace_metadata(alt=None) for sample in samples[:10]]
    samples[2] = samples[2].replace_metadata(lat=samples[2].photo.lat + 8e-4)
    last_fix = samples[6].photo
    samples[7:] = [sample.replace_metadata(lat=last_fix.lat, lon=last_fix.lon) for sample in samples[7:]]
    db = store_photos(tmp_path, samples)
    solve_poses(db)
    assert_accurate_poses(db, city, samples)
    assert measure_pose_errors(db, city, samples).map_m < 3


def test_poses_are_continuous_across_windows(tmp_path, city, samples, solve_poses):
    db = store_photos(tmp_path, samples)
    solve_poses(db, window=8)
    assert_accurate_poses(db, city, samples, max_position_m=0.4, max_rotation_deg=0.5)
    for start in range(0, 17, 2):
        assert measure_pose_errors(db, city, samples[start : start + 4]).position_m < 0.06
