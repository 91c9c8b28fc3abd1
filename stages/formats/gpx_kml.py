"""GPX and KML files, as routes and as timed tracks. Tags match in any namespace, since exporters differ."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

import numpy as np
from defusedxml.ElementTree import fromstring

from stages.errors import InputError
from stages.formats.routes import MAX_FILE_BYTES, Route, build_route_from_lines
from stages.formats.values import parse_finite, parse_location
from stages.geometry.geodesy import to_earth_centered

_Line = tuple[Element, np.ndarray]  # the element of a line, and its latitudes and longitudes (N, 2)

_XML_ERRORS = ParseError, ValueError, LookupError
_MAX_STATIONARY_DISTANCE_M = 10.0  # loggers pause while they are stationary, which is not a gap
_ALTITUDE_RANGE_M = -1000, 10_000


@dataclass(frozen=True, eq=False)
class GpxTrack:
    """The timed points of all tracks and segments of a GPX file, in order of time."""

    times: np.ndarray  # (N,) Unix seconds, strictly ascending; N is at least 2
    lat: np.ndarray  # (N,) degrees
    lon: np.ndarray  # (N,) degrees
    alt: np.ndarray  # (N,) meters; NaN where unknown

    def is_covered(self, times: np.ndarray, max_gap_s: float) -> np.ndarray:
        """Return which of `times` (M,) lie within the track, and in no gap of more than `max_gap_s`."""
        steps_m = np.linalg.norm(np.diff(to_earth_centered(self.lat, self.lon), axis=0), axis=1)
        is_gap = (np.diff(self.times) > max_gap_s) & (steps_m > _MAX_STATIONARY_DISTANCE_M)
        step_indices = (np.searchsorted(self.times, times) - 1).clip(0, len(is_gap) - 1)
        return (times >= self.times[0]) & (times <= self.times[-1]) & ~is_gap[step_indices]

    def interpolate_locations(self, times: np.ndarray) -> np.ndarray:
        """Return latitude, longitude and altitude (M, 3) at `times` (M,). An unknown altitude is NaN."""
        lat = np.interp(times, self.times, self.lat)
        lon = np.interp(times, self.times, np.unwrap(self.lon, period=360))
        has_alt = np.isfinite(self.alt)
        alt = np.interp(times, self.times[has_alt], self.alt[has_alt]) if has_alt.any() else lat * np.nan
        return np.stack([lat, (lon + 180) % 360 - 180, alt], axis=1)


def read_gpx_track(path: Path) -> GpxTrack:
    """Read the track points that have a valid location and a time from the GPX file at `path`."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_FILE_BYTES >> 20} MB.")
        points = _parse_xml(path.read_bytes()).iterfind(".//{*}trkpt")
        rows = np.array([row for point in points if (row := _parse_timed_point(point))], float).reshape(-1, 4)
    except OSError as error:
        raise InputError(f"Cannot read the track {path}: {error.strerror}.") from error
    except _XML_ERRORS as error:
        raise InputError(f"{path} is not a valid GPX track: {error}.") from error
    times, row_indices = np.unique(rows[:, 0], return_index=True)
    if len(times) < 2:
        raise InputError(f"{path} has no track points with times. A planned route cannot locate a video.")
    lat, lon, alt = rows[row_indices, 1:].T
    return GpxTrack(times=times, lat=lat, lon=lon, alt=alt)


def parse_xml_route(data: bytes) -> Route:
    """Parse `data` as a GPX or KML route."""
    try:
        root = _parse_xml(data)
        lines = _find_gpx_lines(root) if root.tag.endswith("gpx") else _find_kml_lines(root)
        parents = {child: parent for parent in root.iter() for child in parent}
        names = [_find_line_name(element, parents) for element, _ in lines]
        return build_route_from_lines([points for _, points in lines], names)
    except _XML_ERRORS as error:
        raise InputError(f"it is not valid GPX or KML ({error})") from error


def _parse_xml(data: bytes) -> Element:
    # Some exporters write white space before the XML declaration.
    return fromstring(data.lstrip())


def _parse_timed_point(point: Element) -> tuple[float | None, ...] | None:
    location = parse_location(point.get("lat"), point.get("lon"))
    time_text = (point.findtext("{*}time") or "").strip()
    if location is None or not time_text:
        return None
    try:
        time = datetime.fromisoformat(time_text)
    except ValueError:
        raise ValueError(f"the time {time_text[:40]!r} is not ISO 8601") from None
    alt = parse_finite(point.findtext("{*}ele"), *_ALTITUDE_RANGE_M)
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp(), *location, alt


def _find_line_name(element: Element | None, parents: dict[Element, Element]) -> str | None:
    """Return the name of the track, route or placemark that contains `element`."""
    while element is not None and not element.tag.endswith(("trk", "rte", "Placemark")):
        element = parents.get(element)
    return None if element is None else element.findtext("{*}name")


def _find_gpx_lines(root: Element) -> list[_Line]:
    """Return tracks, else routes, else waypoints, because planners add a sparse route to a dense track."""
    for line_path, point_tag in (("{*}trk/{*}trkseg", "{*}trkpt"), ("{*}rte", "{*}rtept"), (".", "{*}wpt")):
        lines = [
            (
                line,
                np.array([(point.get("lat"), point.get("lon")) for point in line.iterfind(point_tag)], float),
            )
            for line in root.iterfind(line_path)
        ]
        if any(len(points) for _, points in lines):
            return lines
    return []


def _find_kml_lines(root: Element) -> list[_Line]:
    """Return the line strings and tracks, or else one line through all points."""
    lines = [
        (element, _to_lat_lon(_split_kml_coordinates(element)))
        for element in root.iterfind(".//{*}LineString/{*}coordinates")
    ]
    for track in root.iterfind(".//{*}Track"):
        tuples = (element.text.split() for element in track.iterfind("{*}coord") if element.text)
        lines.append((track, _to_lat_lon(tuples)))
    points = root.iterfind(".//{*}Point/{*}coordinates")
    return lines or [
        (root, _to_lat_lon(values for point in points for values in _split_kml_coordinates(point)))
    ]


def _split_kml_coordinates(element: Element) -> list[list[str]]:
    return [values.split(",") for values in re.sub(", +", ",", element.text or "").split()]


def _to_lat_lon(tuples: Iterable[list[str]]) -> np.ndarray:
    return np.array([(values[1], values[0]) for values in tuples], float)
