"""The capture time at a camera's position."""

from dataclasses import replace

import numpy as np
import pytest

from stages.geometry.cameras import View
from stages.geometry.instances import TRACK_DTYPE, PhotoTracks, ViewObjects
from stages.objects.timeline import estimate_clock
from tests.support.raytraced_street import make_camera


def make_view(y, time, sequence="front"):
    objects = ViewObjects(np.zeros((1, 1), np.uint8), PhotoTracks(time, np.zeros(0, TRACK_DTYPE)), sequence)
    return View(f"{sequence} {y}", make_camera(y=y), None, None, objects)


@pytest.mark.parametrize(("y", "expected"), [(0, 10), (2, 10.5), (7, 12), (-2, 9.5), (13, 14), (100, 15)])
def test_time_is_interpolated_along_reference_sequence(y, expected):
    views = [make_view(4, 11), make_view(0, 10), make_view(10, 13), make_view(5, 500, "another date")]
    views.append(replace(make_view(6, 0), objects=None))
    assert estimate_clock(make_camera(x=1.5, y=y), views[0], views).time == pytest.approx(expected)


def test_single_photo_gives_its_own_time():
    view = make_view(0, 10)
    assert estimate_clock(make_camera(y=3), view, [view]).time == 10
