import numpy as np
import pytest

from stages.ingest.undistortion import CameraCalibration
from tests.support.landmarks import project_with_distortion


def test_centered_pinhole_image_is_unchanged():
    image = np.eye(160, 240)
    assert CameraCalibration(240, 160, (200, 200), (120, 80)).undistort_image(image) == pytest.approx(image)


@pytest.mark.parametrize("distortion", [(0.3,), (-0.3,), (-0.9,), (0.1, 0, 0.03, -0.02)])
def test_pinhole_camera_is_widest_that_image_fills(distortion):
    calibration = CameraCalibration(240, 160, (200, 210), (126, 75), distortion)
    rays = calibration.pinhole_camera.compute_rays().reshape(-1, 3)
    pixels = project_with_distortion(rays, calibration.focal, calibration.principal_point, *distortion)
    assert (pixels > 0).all() and (pixels < (240, 160)).all()
    margin = min(pixels.min(), ((240, 160) - pixels).min())
    fold_radius = np.sqrt(-1 / (3 * distortion[0])) if distortion[0] < 0 else np.inf
    corner_radius = np.hypot(*rays[0, :2]) / rays[0, 2]
    assert corner_radius < fold_radius
    assert margin < 1.5 or corner_radius > 0.97 * fold_radius
