import json
from pathlib import Path

import numpy as np
import pytest

from stages.errors import InputError
from stages.geometry.geodesy import LocalFrame
from stages.ingest import IngestSettings, open_sources
from stages.ingest.providers.mapillary import Mapillary
from stages.ingest.providers.panoramax import Panoramax
from tests.support.ingestion import ingest_unblurred
from tests.support.photos import SEOUL
from tests.support.provider_server import CAPTURE_TIME, ServedImage, make_graph_error

SECONDS_PER_DAY = 86400


@pytest.fixture
def search_ids(settings):
    def find_ids(provider, **overrides):
        (source,) = open_sources([Path(provider)], IngestSettings.load(**settings | overrides))
        return sorted(int(image.id) for image in source.images)

    return find_ids


def test_boxes_are_split_until_no_response_is_truncated(provider, server, search_ids, monkeypatch):
    monkeypatch.setattr(Panoramax, "max_results", 25)
    monkeypatch.setattr(Mapillary, "max_results", 25)
    locations = np.random.default_rng(0).normal(SEOUL, [0.002, 0.003], (150, 2))
    server.images = [ServedImage(id, *location) for id, location in enumerate(locations.tolist())]
    server.max_images_per_box = 40
    is_inside = ((locations > (37.56, 126.97)) & (locations < (37.57, 126.985))).all(axis=1)
    assert search_ids(provider) == np.flatnonzero(is_inside).tolist()


def test_coincident_images_end_splitting_with_warning(server, search_ids, monkeypatch, caplog):
    monkeypatch.setattr(Panoramax, "max_results", 4)
    server.images = [ServedImage(id, 37.566512, 126.978034) for id in range(6)]
    assert len(search_ids("panoramax")) == 4
    assert "may have more" in caplog.text


def test_pagination_links_are_followed(server, search_ids):
    server.page_size = 3
    assert search_ids("panoramax") == [1, 2, 3, 4]


@pytest.mark.parametrize("center", [SEOUL, (-16.8, 180.0)])
def test_route_selects_images_within_radius(provider, center, server, search_ids, tmp_path):
    frame = LocalFrame(*center)
    vertices = frame.to_geodetic(np.array([[-300.0, 0, 0], [300, 0, 0], [300, 400, 0]]))
    line = {"type": "LineString", "coordinates": vertices[:, [1, 0]].tolist()}
    (tmp_path / "route.geojson").write_text(json.dumps(line))
    positions = [(-200, 18), (100, -18), (318, 350), (-315, 0), (0, 23), (100, 200), (-325, 0)]
    locations = frame.to_geodetic(np.array([(*position, 0.0) for position in positions]))
    server.images = [ServedImage(id, lat, lon) for id, (lat, lon, _) in enumerate(locations.tolist())]
    assert search_ids(provider, bbox=None, route=tmp_path / "route.geojson") == [0, 1, 2, 3]


def test_bbox_can_cross_antimeridian(server, search_ids):
    server.images = [ServedImage(id, -16.8, lon) for id, lon in enumerate([179.999, -179.999, 179.9])]
    assert search_ids("mapillary", bbox="179.995,-16.801,-179.995,-16.799") == [0, 1]


def test_filters_select_entire_days_and_panoramas(provider, server, search_ids):
    for day, image in enumerate(server.images):
        image.time = CAPTURE_TIME + day * SECONDS_PER_DAY
        image.is_panorama = day == 0
    assert search_ids(provider, since="2024-06-01", until="2024-06-02") == [2, 3]
    assert search_ids(provider, until="2024-06-01T20:00:00+09:00") == [1]
    assert search_ids(provider, panoramas_only=True) == [1]
    with pytest.raises(InputError, match=r"no images in this area\. Try without the filters"):
        search_ids(provider, since="2025-01-01")


def test_failed_search_reports_server_error(server, ingest_provider):
    server.inject_fault = lambda path: make_graph_error(500, 1, "An unknown error occurred")
    with pytest.raises(ConnectionError, match=r"Cannot search Mapillary: .* 500 \(An unknown error"):
        ingest_provider("mapillary")
    assert len(server.requests) < 15
    server.inject_fault = lambda path: (200, {"stac_version": "1.0"}, {})
    with pytest.raises(InputError, match="Check --api"):
        ingest_provider("panoramax")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"bbox": None}, "needs a search area"),
        ({"bbox": "37.56,126.97,37.57,126.98"}, "swapped"),
        ({"bbox": "126.98,37.56,126.97,37.57"}, "the limit is 0.2 square degrees"),
        ({"bbox": "126.97,37.57,126.98,37.56"}, "not a box"),
        ({"bbox": "1,2,3"}, "WEST,SOUTH,EAST,NORTH"),
        ({"bbox": "1,2,3,nan"}, "finite"),
        ({"route": "route.gpx"}, "not both"),
        ({"since": "2024"}, "2024-05-31"),
        ({"since": "2024-06-01", "until": "2024-05-01"}, "later than"),
    ],
)
def test_invalid_options_are_rejected_before_any_request(overrides, message, server, ingest_provider):
    with pytest.raises(InputError, match=message):
        ingest_provider("panoramax", **overrides)
    assert server.requests == []


def test_filters_are_rejected_for_directory(db, directory):
    with pytest.raises(InputError, match="panoramax and mapillary"):
        ingest_unblurred(db, directory, since="2024-01-01")
