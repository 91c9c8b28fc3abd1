"""Local frames, compared with geodesics on the WGS 84 ellipsoid."""

import numpy as np
import pytest
from pyproj import Geod

from stages.geometry.geodesy import GeoPose, LocalFrame

WGS84 = Geod(ellps="WGS84")
ORIGINS = {
    "UTM border in Korea": (37.5, 126.0),
    "equator and UTM border": (0.0, 30.0),
    "antimeridian": (-16.8, 180.0),
    "Svalbard": (78.2, 15.6),
    "near the pole": (-89.9, 0.0),
}


def move_along_geodesic(lat, lon, heading, distance_m):
    lon, lat, _ = WGS84.fwd(*np.broadcast_arrays(lon, lat, heading, distance_m))
    return lat, lon


@pytest.mark.parametrize(("lat", "lon"), [(37.5, 127), (-33.9, -70.7), (69.6, 18.9), (-16.8, 179.99)])
def test_local_frame_preserves_meters_and_compass_headings(lat, lon):
    frame = LocalFrame(lat, lon)
    start = move_along_geodesic(lat, lon, 80, 10_000)
    end = move_along_geodesic(*start, 25, 100)
    pose = GeoPose(*start, 12, 25, 0, 4)
    camera = frame.create_camera(pose, 4, 4, 90)
    np.testing.assert_allclose(camera.position + 100 * camera.forward, frame.to_local(*end, 12), atol=0.005)
    assert vars(frame.to_geo_pose(camera)) == pytest.approx(vars(pose), abs=1e-7)


@pytest.mark.parametrize("origin", ORIGINS.values(), ids=ORIGINS)
def test_local_frame_matches_geodesics(origin):
    frame = LocalFrame(*origin)
    rng = np.random.default_rng(0)
    distances_m = rng.uniform(0, 30_000, 500)
    bearings, headings = rng.uniform(0, 360, (2, 500))
    lat, lon = move_along_geodesic(*origin, bearings, distances_m)
    starts = frame.to_local(lat, lon, 40)
    ends = frame.to_local(*move_along_geodesic(lat, lon, headings, 100), 40)

    assert WGS84.inv(lon, lat, *frame.to_geodetic(starts).T[1::-1])[2].max() < 1e-6
    assert np.abs(np.linalg.norm(ends - starts, axis=1) - 100).max() < 0.0012
    assert (starts[:, 2] == 40).all()
    errors_m = np.abs(np.hypot(*starts.T[:2]) - distances_m)
    assert errors_m[distances_m < 13_000].max() < 0.01
    assert errors_m[distances_m < 25_000].max() < 0.07
    for i in range(50):
        camera = frame.create_camera(GeoPose(lat[i], lon[i], 40, headings[i]), 2, 2, 60)
        assert np.linalg.norm(starts[i] + 100 * camera.forward - ends[i]) < 0.01
        assert abs((frame.to_geo_pose(camera).heading - headings[i] + 180) % 360 - 180) < 1e-6
