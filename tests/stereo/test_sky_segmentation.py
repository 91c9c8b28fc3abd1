import cv2
import numpy as np
import pytest

from stages.geometry.cameras import Camera, compute_rotation
from stages.stereo.sky_segmentation import segment_sky


@pytest.mark.parametrize("gain", [1, 2.5], ids=["overcast", "overexposed"])
def test_sky_is_segmented_in_other_lighting(city, gain):
    date = next(date for date in range(1, 20) if city.get_lighting(date).is_overcast)
    frame = city.render(city.camera(30, 400, 300, 75, pitch=8), date)
    sky_mask = segment_sky(frame.camera, cv2.convertScaleAbs(frame.rgb, alpha=gain))
    assert (sky_mask == np.isinf(frame.distance)).mean() > 0.97


def test_white_facades_are_not_sky(real_data):
    path = sorted((real_data / "strasbourg").rglob("*.jpg"))[1]
    rgb = cv2.resize(cv2.imread(str(path), cv2.IMREAD_REDUCED_COLOR_8), (1280, 640))[..., ::-1].copy()
    sky_mask = segment_sky(Camera(compute_rotation(0), np.zeros(3), 1280, 640, 360), rgb)
    assert sky_mask[:60].mean() > 0.98
    assert sky_mask[170:, 250:450].mean() < 0.002 and sky_mask[170:, 830:1080].mean() < 0.002
