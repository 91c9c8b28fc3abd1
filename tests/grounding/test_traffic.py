import shutil

import numpy as np
import pytest

from stages.errors import InputError
from stages.geometry.warp import Renderer
from stages.grounding import Street, render_path
from tests.support.traffic_town import create_traffic_town, find_visible_cars


@pytest.fixture
def town(tmp_path):
    return create_traffic_town(tmp_path / "db")


def render_frame(town, renderer=None, **options):
    camera = town.make_camera(0, 7).resize(128, 96)
    return next(render_path(Street(town.db, town.frame, **options), [camera], renderer))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("traffic", "expected"), [("recorded", {"parked", "moving"}), ("parked", {"parked"}), ("none", set())]
)
def test_traffic_selects_rendered_objects(town, traffic, expected):
    assert find_visible_cars(render_frame(town, traffic=traffic).rgb) == expected


@pytest.mark.slow
def test_photos_are_unchanged_without_traffic_or_tracks(town):
    expected = render_frame(town, traffic=None).rgb
    assert np.array_equal(render_frame(town, Renderer()).rgb, expected)
    assert not np.array_equal(render_frame(town).rgb, expected)
    for path in town.db.get_path("tracks").rglob("*.npz"):
        path.unlink()
    assert np.array_equal(render_frame(town).rgb, expected)
    shutil.rmtree(town.db.get_path("tracks"))
    assert np.array_equal(render_frame(town).rgb, expected)


def test_renderer_that_would_show_removed_objects_is_rejected(town):
    with pytest.raises(InputError, match="create_renderer"):
        render_frame(town, Renderer(), traffic="none")


def test_unknown_traffic_is_rejected(town):
    with pytest.raises(InputError, match="traffic is 'all'"):
        Street(town.db, town.frame, traffic="all")


@pytest.mark.parametrize(
    ("report", "settings", "message"),
    [
        ({}, None, r"not tracked them yet\. Run: swm depth --db \S+$"),
        ({"objects": {"missing": 7}}, {"objects": True}, "could not load the detector"),
        ({}, {"objects": False}, r"objects disabled\. Run: swm depth --db \S+ --objects$"),
    ],
)
def test_missing_tracks_are_reported_with_reason(town, report, settings, message):
    shutil.rmtree(town.db.get_path("tracks"))
    town.db.stages.save_record("depth", report, settings)
    with pytest.raises(InputError, match=message):
        Street(town.db, town.frame, traffic="parked").load_view(next(iter(town.positions)))
