"""`--poses da3`, with a mock of Depth Anything 3 that returns the ground truth."""

import shlex
import sys
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest

from benchmarks.support.posed_street import measure_pose_errors, store_photos
from stages import depth
from stages.depth.settings import Da3Settings, SolverSettings
from stages.errors import InputError
from stages.geometry.cameras import compute_rotation
from stages.store.depths import load_depth
from stages.store.settings import load_settings

pytestmark = pytest.mark.slow

RESOLUTION = 112


def install_mock(directory, city, samples, perturb_camera=lambda index, camera: camera):
    """Write an interpreter and a checkpoint for the views of `samples`, and return settings that use them."""
    python = directory / "python"
    command = shlex.join(["env", f"PYTHONPATH={Path(__file__).with_name('mock_packages')}", sys.executable])
    python.write_text(f'#!/bin/sh\n{command} "$@"\n')
    python.chmod(0o755)
    arrays = {"thumbnail": [], "world_to_camera": [], "z_depth": [], "focal": []}
    for index, sample in enumerate(samples):
        for view in list_view_cameras(sample.camera):
            frame = city.render(view, int(sample.photo.sequence[-1]), 2 * sample.photo.rank)
            predicted = perturb_camera(index, view)
            arrays["thumbnail"].append(cv2.resize(frame.rgb, (16, 16), interpolation=cv2.INTER_AREA))
            arrays["world_to_camera"].append(
                np.c_[predicted.rotation.T, -predicted.position @ predicted.rotation]
            )
            arrays["z_depth"].append(frame.distance * view.compute_rays()[..., 2])
            arrays["focal"].append(view.focal)
    np.savez(directory / "views.npz", **arrays)
    return depth.DepthSettings(
        poses="da3",
        da3_python=python,
        da3=Da3Settings(model=str(directory), resolution=RESOLUTION, views=48),
        solver=SolverSettings(features=1500),
    )


def list_view_cameras(camera):
    if not camera.is_panorama:
        return [camera.resize(RESOLUTION, RESOLUTION * 3 // 4)]
    rotations = (compute_rotation(0).T @ compute_rotation(heading) for heading in range(0, 360, 45))
    return [
        replace(camera, rotation=camera.rotation @ rotation, width=RESOLUTION, height=RESOLUTION, hfov=90)
        for rotation in rotations
    ]


def assert_metric_results(db, city, samples):
    errors = measure_pose_errors(db, city, samples)
    assert errors.position_m < 0.1 and errors.tilt_deg < 0.7 and abs(errors.scale - 1) < 0.2, errors
    sample = samples[3]
    stored = load_depth(db, sample.photo.id)
    expected = city.render(sample.camera.resize(*stored.distance.shape[::-1]), 0, 2 * sample.photo.rank)
    is_near = (expected.distance < 50) & stored.usable
    assert np.mean(abs(stored.distance[is_near] / errors.scale / expected.distance[is_near] - 1) < 0.1) > 0.85
    assert np.isinf(stored.distance[np.isinf(expected.distance)]).mean() > 0.8
    assert stored.ground / [1, 1, 1, errors.scale] == pytest.approx(expected.ground, abs=0.1)


def test_panoramas_are_predicted_in_overlapping_windows(tmp_path, two_dates):
    city, noisy_samples = two_dates
    samples = []
    for sample in noisy_samples:  # A window of four panoramas needs less than 3 m of GPS noise.
        lat, lon, _ = city.frame.to_geodetic(sample.camera.position).tolist()
        samples.append(sample.replace_metadata(lat=round(lat, 5), lon=round(lon, 5)))
    db = store_photos(tmp_path / "db", samples)
    report = depth.run(db, install_mock(tmp_path, city, samples))
    assert (report.method, report.posed) == ("da3", 8)
    assert (report.depth.method, report.depth.made) == (str(tmp_path), 8)
    assert_metric_results(db, city, samples)
    batch_sizes = list(map(int, (tmp_path / "calls.txt").read_text().split()))
    assert len(batch_sizes) > 1 and max(batch_sizes) <= 48 and sum(batch_sizes) > 64


def test_outlier_pose_is_rejected_and_reruns_are_incremental(tmp_path, city, samples):
    def move_one_camera(index, camera):
        return replace(camera, position=camera.position + 60 * (index == 6))

    samples = [sample.replace_metadata(hfov=None) for sample in samples[:10]]
    db = store_photos(tmp_path / "db", samples)
    settings = install_mock(tmp_path, city, samples, move_one_camera)
    report = depth.run(db, settings)
    assert [photo.file for photo in report.unposed] == ["date0_6.jpg"]
    assert db.poses.list_rows()[0].hfov == pytest.approx(70)
    assert_metric_results(db, city, samples)

    assert depth.run(db, settings).depth.made == 0
    db.get_item_path("depth", samples[3].photo.id).unlink()
    assert depth.run(db, settings).depth.made == 1
    assert_metric_results(db, city, samples)


def test_new_weights_with_same_name_invalidate_poses_and_depth(tmp_path, city, samples):
    db = store_photos(tmp_path / "db", samples[:5])
    settings = install_mock(tmp_path, city, samples[:5])
    weights_path = tmp_path / "model.safetensors"
    weights_path.write_bytes(b"first")
    assert depth.run(db, settings).depth.made == 5
    weights_path.write_bytes(b"first")
    assert depth.run(db, settings).redone == 0
    weights_path.write_bytes(b"other")
    report = depth.run(db, depth.DepthSettings(da3_python=settings.da3_python))
    assert (report.method, report.redone, report.depth.made) == ("da3", 5, 5)


def test_missing_package_raises_and_leaves_database_unchanged(posed_db):
    posed_db.stages.save_record("depth", {})
    expected = posed_db.poses.list_rows()
    with pytest.raises(InputError, match=r"No module named 'depth_anything_3'.*--da3-python"):
        depth.run(posed_db, depth.DepthSettings(poses="da3"))
    assert posed_db.stages.get_state("depth") == "current" and posed_db.poses.list_rows() == expected
    assert load_settings(posed_db, "depth")["poses"] == "auto"
