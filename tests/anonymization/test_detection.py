"""Tiled detection, with a mock detector that finds saturated colors."""

import numpy as np
import pytest

from stages.anonymization.detection import detect_in_tiles, select_people_and_vehicles
from tests.support.detections import detect_colors


@pytest.mark.parametrize("left", [0, 2400, 4100, 5745])
@pytest.mark.slow
def test_distant_person_is_detected_at_any_panorama_longitude(left):
    rgb = np.zeros((2880, 5760, 3), np.uint8)
    rgb[1400:1490, np.arange(left, left + 30) % 5760, 0] = 255
    people, vehicles = select_people_and_vehicles(detect_in_tiles(detect_colors, rgb, True))
    boxes = np.array([(box.left % 5760, box.top, box.width, box.height) for box in people])
    assert not vehicles and np.abs(boxes - (left, 1400, 30, 90)).max(axis=1).min() < 6


def test_corner_of_large_photo_is_searched():
    rgb = np.zeros((3000, 4000, 3), np.uint8)
    rgb[-90:, -120:, 1] = 255
    (box,) = select_people_and_vehicles(detect_in_tiles(detect_colors, rgb, False))[1]
    assert (box.left, box.top, box.right, box.bottom) == pytest.approx((3880, 2910, 4000, 3000), abs=4)
