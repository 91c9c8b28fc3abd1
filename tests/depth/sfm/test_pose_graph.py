from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from stages.depth.sfm.georegistration import align_to_priors
from stages.depth.sfm.pose_graph import optimize_pose_graph
from stages.depth.sfm.types import UP, SfmCameras, SfmImage
from stages.geometry.cameras import Camera


def integrate_steps(steps):
    """Return the positions (N, 3) after horizontal `steps` (N,), which are complex numbers."""
    return np.cumsum(np.c_[steps.real, steps.imag, np.zeros(len(steps))], axis=0)


def test_loop_closure_error_is_distributed_smoothly():
    positions = np.arange(50)[:, None] * [5.0, 0, 0]
    images = [SfmImage(None, None, None, position, np.full(3, 3.0)) for position in positions]
    gap = np.array([2, 3, 1])
    for index in 0, 1, 2, 47, 48, 49:
        anchor = Camera(np.eye(3), positions[index] + gap * (index > 2), 1, 1, 90)
        images[index] = replace(images[index], anchor=anchor)
    cameras = SfmCameras(np.tile(np.eye(3), (50, 1, 1)), positions, [])
    optimized, _ = optimize_pose_graph(images, cameras, np.c_[:49, 1:50])
    assert (optimized.positions - positions)[[2, 47]] == pytest.approx(np.array([0 * gap, gap]), abs=0.02)
    assert np.linalg.norm(np.diff(optimized.positions, 2, axis=0), axis=1).max() < 0.03


@pytest.mark.slow
def test_drifting_windows_stay_smooth_and_near_gps_over_three_kilometers():
    rng = np.random.default_rng(0)
    count = 600
    true_steps = 5 * np.exp(1j * np.cumsum(rng.normal(0, 0.03, count)))
    drift = np.cumsum(rng.normal(1e-3, 1e-3, count) + 1j * rng.normal(3e-4, 3e-4, count))
    true_positions = integrate_steps(true_steps)
    drifted_positions = integrate_steps(true_steps * np.exp(drift))
    drifted_rotations = Rotation.from_rotvec(drift.imag[:, None] * UP).as_matrix()
    gps_sigma = np.array([3.0, 3, 9])
    images = [SfmImage(None, None, None, position, gps_sigma) for position in rng.normal(true_positions, 3)]
    for start in range(0, count, 48):
        window = slice(max(start - 6, 0), start + 64)
        cameras = SfmCameras(drifted_rotations[window], drifted_positions[window], [])
        cameras = align_to_priors(images[window], cameras, UP).transform_cameras(cameras)
        if start:
            chain = np.arange(len(cameras.positions))
            cameras, _ = optimize_pose_graph(images[window], cameras, np.c_[chain[:-1], chain[1:]])
        for index in range(start, min(start + 48, count)):
            offset = index - window.start
            anchor = Camera(cameras.rotations[offset], cameras.positions[offset], 1, 1, 90)
            images[index] = replace(images[index], anchor=anchor)
    errors = np.array([image.prior_position for image in images]) - true_positions
    assert np.linalg.norm(errors, axis=1).max() < 5
    assert np.linalg.norm(np.diff(errors, 2, axis=0), axis=1).max() < 0.06
