"""The objects in the summary, on the thumbnails and on the map."""

import numpy as np
import pytest

from stages import inspect
from stages.inspect import track_map
from stages.store.instances import load_instances
from tests.support.inspect_page import (
    WAIT_FOR_PAINT,
    decode_data_url,
    get_map_pixel,
    read_page_data,
    write_page,
)
from tests.support.traffic_town import (
    CAR_SIZE,
    MOVING_START,
    PARKED_POSITION,
    PHOTO_COUNT,
    STEP_M,
    create_traffic_town,
)


@pytest.fixture
def town(tmp_path):
    return create_traffic_town(tmp_path / "db")


def to_positions(town, locations):
    return town.frame.to_local(*np.transpose(locations))[:, :2]


def test_summary_counts_objects(town):
    report = inspect.run(town.db, inspect.InspectSettings())
    assert report.objects == {"instances": 14, "tracks": 2, "moving": 1, "missing": 0}
    assert report.stage_summaries["depth"] == "7 of 7 posed, 2 objects (1 moving)"
    town.db.stages.save_record("depth", {"objects": {"instances": 0, "tracks": 0, "moving": 0, "missing": 7}})
    summaries = inspect.run(town.db, inspect.InspectSettings()).stage_summaries
    assert summaries["depth"] == "7 of 7 posed, objects missing in 7 photos"


@pytest.mark.slow
def test_page_has_overlays_footprints_and_polylines(town):
    data = read_page_data(write_page(town.db))
    (footprint,) = data["tracks"]["parked"]
    corners = to_positions(town, footprint)
    assert corners.mean(axis=0) == pytest.approx(PARKED_POSITION[:2], abs=0.02)
    assert np.ptp(corners, axis=0) == pytest.approx(CAR_SIZE[:2], abs=0.03)
    (polyline,) = data["tracks"]["moving"]
    expected = MOVING_START[:2] + np.outer(range(PHOTO_COUNT), [0, STEP_M])
    assert to_positions(town, polyline) == pytest.approx(expected, abs=0.02)
    assert not data["tracks"]["is_partial"]

    thumbnail = data["thumbnails"]["6"]
    assert (thumbnail["moving_count"], thumbnail["parked_count"]) == (1, 1)
    overlay = decode_data_url(thumbnail["objects"]).astype(int)
    labels = load_instances(town.db, list(town.positions)[6]).labels
    redness = [np.median((overlay[..., 0] - overlay[..., 2])[labels == label]) for label in range(3)]
    assert abs(redness[0]) < 5 and redness[1] < -50 and redness[2] > 50


def test_map_has_only_tracks_near_thumbnails_beyond_limit(town, monkeypatch):
    monkeypatch.setattr(track_map, "_MAX_PHOTOS", 2)
    tracks = read_page_data(write_page(town.db, match="a/6.jpg"))["tracks"]
    assert tracks["is_partial"]
    assert to_positions(town, tracks["moving"][0])[:, 1] == pytest.approx([20, 22], abs=0.02)


@pytest.mark.slow
def test_corrupt_tracks_are_reported_on_thumbnail(town):
    town.db.get_item_path("tracks", next(iter(town.positions))).write_bytes(b"corrupt")
    data = read_page_data(write_page(town.db))
    assert "swm depth" in data["thumbnails"]["0"]["error"]
    assert "photo" in data["thumbnails"]["0"]
    assert len(data["tracks"]["moving"][0]) == PHOTO_COUNT - 1


@pytest.mark.slow
def test_browser_draws_tracks_until_their_layer_is_hidden(town, open_page):
    page = open_page(write_page(town.db))
    assert page.locator("#photo figcaption").all_inner_texts() == ["photo", "depth", "mask", "objects"]
    lat, lon, _ = town.frame.to_geodetic(PARKED_POSITION).tolist()

    def read_blueness():
        page.evaluate(WAIT_FOR_PAINT)
        source = "({x, y}) => [...streetMap.canvas.getContext('2d').getImageData(x, y, 1, 1).data]"
        red, _, blue, _ = page.evaluate(source, get_map_pixel(page, lat, lon))
        return blue - red

    page.uncheck("[data-layer=orthophoto]")
    assert read_blueness() > 150
    page.uncheck("[data-layer=tracks]")
    assert read_blueness() < 100
