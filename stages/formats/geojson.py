"""Routes in JSON: GeoJSON documents and OSRM responses."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from pyproj import Transformer
from pyproj.exceptions import ProjError

from stages.errors import InputError
from stages.formats.routes import CAMERA_FIELDS, Route, build_route_from_lines, build_route_from_points

_GEOJSON_TYPES = "Point", "LineString", "Polygon", "GeometryCollection", "Feature", "FeatureCollection"


class _Geometry(NamedTuple):
    type: str  # Point, LineString or Polygon
    coordinates: Any
    properties: dict[str, Any]  # of the enclosing feature, with lowercase keys


def parse_json_route(data: bytes) -> Route:
    """Parse `data` as a GeoJSON document or as the response of an OSRM route or match request."""
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise InputError(f"it is not valid JSON ({error})") from error
    try:
        is_osrm = "type" not in document and document.keys() & {"code", "routes"}
        return _parse_osrm_response(document) if is_osrm else _parse_geojson(document)
    except (AttributeError, LookupError, TypeError, ValueError, OverflowError, RecursionError) as error:
        raise InputError(
            f"it is not GeoJSON or an OSRM response ({type(error).__name__}: {error})"
        ) from error


def _parse_geojson(document: dict[str, Any]) -> Route:
    geometries = list(_iter_geometries(document, {}))
    transformer = _create_transformer(document.get("crs"))
    lines = [geometry for geometry in geometries if geometry.type == "LineString" and geometry.coordinates]
    if lines:
        return build_route_from_lines(
            [_to_lat_lon(line.coordinates, transformer) for line in lines],
            [line.properties.get("name") for line in lines],
        )
    points = [geometry for geometry in geometries if geometry.type == "Point"]
    cameras = [
        [coordinates[2] if len(coordinates) > 2 else None, *map(properties.get, CAMERA_FIELDS[1:])]
        for _, coordinates, properties in points
    ]
    return build_route_from_points(
        _to_lat_lon([point.coordinates for point in points], transformer),
        np.array(cameras, float).reshape(-1, len(CAMERA_FIELDS)),
    )


def _iter_geometries(node: dict[str, Any] | None, properties: dict[str, Any]) -> Iterator[_Geometry]:
    if node is None:
        return
    node_type = node["type"]
    single_type = node_type.removeprefix("Multi")
    if single_type not in _GEOJSON_TYPES:
        raise InputError(f"{node_type[:40]!r} is not a GeoJSON type, such as LineString or FeatureCollection")
    if node_type in ("FeatureCollection", "GeometryCollection"):
        for child in node["features" if node_type == "FeatureCollection" else "geometries"]:
            yield from _iter_geometries(child, properties)
    elif node_type == "Feature":
        feature_properties = {key.lower(): value for key, value in (node.get("properties") or {}).items()}
        yield from _iter_geometries(node["geometry"], feature_properties)
    elif node_type.startswith("Multi"):
        yield from (_Geometry(single_type, coordinates, properties) for coordinates in node["coordinates"])
    else:
        yield _Geometry(node_type, node["coordinates"], properties)


def _to_lat_lon(positions: list[Any], transformer: Transformer | None) -> np.ndarray:
    x, y = np.array([(position[0], position[1]) for position in positions], float).reshape(-1, 2).T
    return np.array(transformer.transform(x.tolist(), y.tolist()) if transformer else (x, y))[::-1].T


def _create_transformer(crs: dict[str, Any] | None) -> Transformer | None:
    """Return the transformer to WGS 84 for a `crs` member. It is obsolete, but GDAL still writes it."""
    if crs is None:
        return None
    name = crs["properties"].get("name") or f"EPSG:{crs['properties']['code']}"
    try:
        return Transformer.from_crs(name, "EPSG:4326", always_xy=True)
    except ProjError as error:
        raise InputError(f"its crs {name!r} is unknown. Export the route in WGS 84 (EPSG:4326)") from error


def _parse_osrm_response(response: dict[str, Any]) -> Route:
    if response.get("code", "Ok") != "Ok":
        raise InputError(f"the router returned {response['code']}: {response.get('message', 'no route')}")
    # Further routes are alternatives, whereas further matchings continue the trace.
    geometries = [route.get("geometry") for route in response.get("matchings") or response["routes"][:1]]
    if None in geometries:
        raise InputError("the response has no geometry. Ask the router for overview=full&geometries=geojson")
    waypoints = response.get("waypoints") or response.get("tracepoints", [])
    locations = [waypoint["location"][::-1] for waypoint in waypoints if waypoint]
    if not locations and any(isinstance(geometry, str) for geometry in geometries):
        raise InputError(
            "the response has no waypoint to determine its polyline's precision. Ask the router for GeoJSON"
        )
    lines = [
        _decode_polyline(geometry, locations[0])
        if isinstance(geometry, str)
        else _parse_geojson(geometry).points
        for geometry in geometries
    ]
    return build_route_from_lines(lines)


def _decode_polyline(text: str, first_waypoint: list[float]) -> np.ndarray:
    """Decode a polyline of 5 or 6 decimals, whichever puts its start nearer to `first_waypoint`."""
    deltas = []
    value = shift = 0
    for byte in text.encode("ascii"):
        value |= ((byte - 63) & 31) << shift
        shift += 5
        if shift > 35:
            raise ValueError("the polyline is corrupt")
        if byte - 63 < 32:
            deltas.append(~(value >> 1) if value & 1 else value >> 1)
            value = shift = 0
    units = np.array(deltas).reshape(-1, 2).cumsum(axis=0)
    return min(units / 1e5, units / 1e6, key=lambda points: np.abs(points[0] - first_waypoint).sum())
