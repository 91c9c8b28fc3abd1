import json

import numpy as np
import pytest

from stages.errors import InputError
from stages.formats.route_files import read_route

A = [127.0, 37.5]
B = [127.0, 37.501]
C = [127.001, 37.501]


def make_geometry(geometry_type, coordinates):
    return {"type": geometry_type, "coordinates": coordinates}


def make_feature(geometry_type, coordinates, **properties):
    return {
        "type": "Feature",
        "properties": properties or None,
        "geometry": make_geometry(geometry_type, coordinates),
    }


def make_collection(*features):
    return {"type": "FeatureCollection", "features": features}


def format_points(template):
    return "".join(template.format(lon=lon, lat=lat) for lon, lat in (A, B, C))


@pytest.fixture
def read_text_route(tmp_path):
    def write_and_read(content, suffix="geojson", encoding="utf-8"):
        path = tmp_path / f"route.{suffix}"
        path.write_text(content if isinstance(content, str) else json.dumps(content), encoding=encoding)
        return read_route(path)

    return write_and_read


@pytest.mark.parametrize(
    ("suffix", "content"),
    [
        ("geojson", make_geometry("LineString", [A, [*B, 30], [*C, 30, 1e9]])),
        ("JSON", make_feature("MultiLineString", [[A], [], [A, B, C]])),
        (
            "geojson",
            make_collection(make_feature("Point", C, heading=3), make_feature("LineString", [A, B, C])),
        ),
        (
            "geojson",
            make_collection({"type": "Feature", "geometry": None}, make_feature("MultiPoint", [A, B, C])),
        ),
        ("geojson", make_geometry("MultiLineString", [[[10, 50], [10, 50.0001]], [A, B, C]])),
        ("json", {"code": "Ok", "routes": [{"geometry": make_geometry("LineString", [A, B, C])}]}),
        (
            "gpx",
            '<gpx xmlns="x"><rte><rtept lat="1" lon="1"/></rte><trk/><trk><trkseg>'
            + format_points('<trkpt lat="{lat}" lon="{lon}"/>')
            + "</trkseg></trk></gpx>",
        ),
        ("gpx", "<gpx><rte>" + format_points('<rtept lat="{lat}" lon="{lon}"/>') + "</rte></gpx>"),
        (
            "kml",
            "<kml><LineString><coordinates>"
            + format_points("{lon}, {lat},0 ")
            + "</coordinates></LineString></kml>",
        ),
        (
            "kml",
            '<kml xmlns:gx="x"><gx:Track>'
            + format_points("<gx:coord>{lon} {lat} 0</gx:coord>")
            + "</gx:Track></kml>",
        ),
        ("csv", "lat,lon\n" + format_points("{lat},{lon}\n")),
        (
            "csv",
            "My walk\n\nLongitude (deg); Latitude\n" + format_points("{lon};{lat}\n;\n").replace(".", ","),
        ),
    ],
)
def test_all_formats_give_same_line(read_text_route, suffix, content):
    route = read_text_route(content, suffix, "utf-8-sig")
    assert route.cameras is None
    assert list(dict.fromkeys(map(tuple, route.points[:, ::-1].tolist()))) == [tuple(A), tuple(B), tuple(C)]


def test_typographic_numbers_are_parsed(read_text_route):
    route = read_text_route("lat,lon\n\N{MINUS SIGN}33.5,\N{FULLWIDTH DIGIT SEVEN}0\n-33.501,70\n", "csv")
    assert route.points[0].tolist() == [-33.5, 70]


def test_named_crs_is_converted(read_text_route):
    crs = {"type": "name", "properties": {"name": "urn:ogc:def:crs:EPSG::5179"}}
    route = read_text_route(
        make_geometry("LineString", [[953901.17, 1952032.08], [953901.17, 1952132.08]]) | {"crs": crs}
    )
    assert route.points[0] == pytest.approx([37.5665, 126.9780], abs=1e-6)


@pytest.mark.parametrize("unit", [1e-5, 1e-6])
def test_polyline_precision_is_inferred_from_waypoints(read_text_route, unit):
    # Zigzag coding maps 16 to 32 ("_@") and -2 to 3 ("B").
    waypoints = [{"location": [16 * unit, 16 * unit]}]
    route = read_text_route({"code": "Ok", "waypoints": waypoints, "routes": [{"geometry": "_@_@BA"}]})
    assert route.points == pytest.approx(np.array([[16, 16], [14, 17]]) * unit)


def test_points_with_headings_are_exact_cameras(read_text_route):
    features = (
        make_feature("Point", [*A, 12], heading=0, hfov=70),
        make_feature("Point", B, Heading="90", pitch=-5),
    )
    table = "lat,lon,alt,heading,pitch,hfov\n37.5,127,12,0,,70\n37.501,127,,90,-5\n"
    expected = [[12, 0, np.nan, np.nan, 70], [np.nan, 90, -5, np.nan, np.nan]]
    for route in (read_text_route(make_collection(*features)), read_text_route(table, "csv")):
        assert np.array_equal(route.cameras, expected, equal_nan=True)


@pytest.mark.parametrize(
    ("suffix", "content", "reason"),
    [
        ("geojson", "", "not valid JSON"),
        ("geojson", [A, B], "not GeoJSON"),
        ("geojson", make_geometry("LineString", [A, ["x", 1]]), "not GeoJSON"),
        ("geojson", make_geometry("LineString", [A, [None, 1]]), "point 2 has no latitude"),
        ("geojson", make_geometry("LineString", [A, A]), "two different points"),
        ("geojson", make_geometry("Polygon", [[A, B, C, A]]), "no line"),
        ("geojson", make_geometry("LineString", [A[::-1], B[::-1]]), "swapped"),
        ("geojson", make_geometry("LineString", [[953901, 1952032], [953901, 1952132]]), "crs"),
        ("geojson", make_geometry("LineString", [A, B]) | {"crs": {"properties": {"name": "x"}}}, "unknown"),
        (
            "geojson",
            make_collection(make_feature("Point", A, heading=1), make_feature("Point", B)),
            "point 2 has no heading",
        ),
        ("geojson", make_feature("Point", A, heading=1, hfov=360), "hfov"),
        ("json", {"code": "NoRoute", "message": "Impossible"}, "NoRoute: Impossible"),
        ("gpx", '<!DOCTYPE a [<!ENTITY b "c">]><gpx>&b;</gpx>', "not valid GPX"),
        ("geojson", make_geometry("linestring", [A, B]), "'linestring' is not a GeoJSON type"),
        ("csv", "lat,lon\n37.5,127\n,127\n", "line 3 has no lat"),
        ("csv", "37.5,127\n", "has no column lat, lon"),
        ("csv", "lat,lon\n37.5,127\nnorth,127\n", "line 3 has 'north'"),
        ("csv", "lat,lon\n37,5,127,1\n", "line 2 has more values"),
        ("csv", "lat,lon,latitude\n", "more than one column for lat"),
        ("shp", "", "must end in"),
    ],
)
def test_invalid_file_is_rejected_with_reason(read_text_route, suffix, content, reason):
    with pytest.raises(InputError, match=reason):
        read_text_route(content, suffix)


def test_files_from_real_exporters_are_read(real_data):
    for name in ("gdal.gpx", "gxtrack.kml", "linestring.kml", "multitrackgpx.gpx"):
        assert read_route(real_data / "routes" / name).arc_lengths_m[-1] > 10
    with pytest.raises(InputError, match="no line"):
        read_route(real_data / "routes" / "empty_trk.gpx")


@pytest.mark.parametrize(
    ("suffix", "content"),
    [
        (
            "geojson",
            make_collection(
                make_feature("LineString", [[1, 1], [1, 1.0001]]),
                make_feature("LineString", [A, B, C], name="Home"),
            ),
        ),
        (
            "gpx",
            '<gpx><trk><trkseg><trkpt lat="1" lon="1"/></trkseg></trk><trk><name>Home</name><trkseg>'
            + format_points('<trkpt lat="{lat}" lon="{lon}"/>')
            + "</trkseg></trk></gpx>",
        ),
        (
            "kml",
            "<kml><LineString><coordinates>1,1</coordinates></LineString><Placemark><name>Home</name>"
            f"<LineString><coordinates>{format_points('{lon},{lat} ')}"
            "</coordinates></LineString></Placemark></kml>",
        ),
    ],
)
def test_warning_names_selected_track_and_its_length(read_text_route, caplog, suffix, content):
    read_text_route(content, suffix)
    assert "2 lines" in caplog.text and "'Home', 199 m" in caplog.text
