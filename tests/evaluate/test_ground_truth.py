import numpy as np
import pytest

from stages.evaluate.ground_truth import compute_cropped_hfov, crop_center
from stages.geometry.cameras import Camera
from stages.geometry.panorama import look


@pytest.mark.parametrize("size", [(120, 40), (50, 70), (80, 60)])
def test_center_crop_matches_cropped_camera(size):
    x, y = np.meshgrid(np.arange(240), np.arange(180))
    gradients = np.dstack([x, y, x * 0]).astype(np.uint8)
    source = Camera(np.eye(3), np.zeros(3), 240, 180, 70)
    target = Camera(np.eye(3), np.zeros(3), *size, compute_cropped_hfov(70, 240 / 180, size))
    errors = np.abs(crop_center(gradients, size).astype(int) - look(gradients, source, target))
    assert errors[1:-1, 1:-1].max() <= 1
