import json

import pytest

from tests.support.town import Town


@pytest.fixture
def town(tmp_path):
    return Town.create(tmp_path / "db")


@pytest.fixture
def create_town(tmp_path):
    """Return a function that creates a town at a latitude and longitude."""
    return lambda lat, lon: Town.create(tmp_path / "db", lat, lon)


@pytest.fixture
def write_route(town, tmp_path, monkeypatch):
    """Index a 40 m street, change to `tmp_path`, and return a function that writes a route file there."""
    monkeypatch.chdir(tmp_path)
    town.add_street("a", stop=40, with_pixels=True)
    town.build_index()

    def write_geojson(name, positions):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps({"type": "LineString", "coordinates": town.to_lon_lat(positions)}))
        return path

    return write_geojson
