"""The route that a file describes, and the validation that all route formats share."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

from stages.errors import InputError
from stages.geometry.geodesy import to_arc_length, to_earth_centered

log = logging.getLogger(__name__)

CAMERA_FIELDS = ("alt", "heading", "pitch", "roll", "hfov")
HFOV_RANGE = 1.0, 170.0
MAX_FILE_BYTES = 64 * 2**20
"""The size limit of a route or track file."""

_MAX_JOIN_DISTANCE_M = 50.0  # a line that starts this close to the end of the previous line continues it
_MAX_CAMERA_STEP_M = 3.0  # points with headings that are farther apart are more likely a GPS log


@dataclass(frozen=True, eq=False)
class Route:
    """A polyline to follow or, with `cameras`, one exact camera per point."""

    points: np.ndarray  # (N, 2) latitude, longitude
    cameras: np.ndarray | None = None  # (N, 5) CAMERA_FIELDS; NaN where the file has no value

    @property
    def arc_lengths_m(self) -> np.ndarray:
        """The distance (N,) along the route from its start to each point, on a spherical Earth."""
        chords = np.linalg.norm(np.diff(to_earth_centered(*self.points.T), axis=0), axis=1)
        return np.append(0, to_arc_length(chords).cumsum())


def build_route_from_lines(lines: list[np.ndarray], names: Sequence[object] = ()) -> Route:
    """Join the `lines` (N, 2) of latitude and longitude that continue each other; return the longest result.

    `names` identifies the lines in the warning that is logged if some of them are dropped.
    """
    chains: list[list[np.ndarray]] = []
    labels = []
    for line_number, (line, name) in enumerate(zip_longest(lines, names), 1):
        if not len(line):
            continue
        _validate_points(line)
        if (
            chains
            and Route(np.array([chains[-1][-1][-1], line[0]])).arc_lengths_m[-1] <= _MAX_JOIN_DISTANCE_M
        ):
            chains[-1].append(line)
        else:
            chains.append([line])
            labels.append(repr(str(name).strip()[:60]) if name else f"number {line_number}")
    if not chains:
        raise InputError("it contains no line (a LineString or a track) and no points")
    routes = [Route(np.concatenate(chain)) for chain in chains]
    lengths_m = [route.arc_lengths_m[-1] for route in routes]
    longest = int(np.argmax(lengths_m))
    if lengths_m[longest] == 0:
        raise InputError("a line needs two different points, and a single camera needs a heading")
    if len(routes) > 1:
        log.warning(
            f"The file contains {len(routes)} lines that do not join. "
            f"Using the longest: {labels[longest]}, {lengths_m[longest]:.0f} m."
        )
    return routes[longest]


def build_route_from_points(points: np.ndarray, cameras: np.ndarray) -> Route:
    """Return an exact camera path if `cameras` (N, 5) has headings, else a line through `points` (N, 2)."""
    _, heading, pitch, _, hfov = cameras.T
    if np.isnan(heading).all():
        return build_route_from_lines([points])
    _reject_points(
        np.isnan(heading), "has no heading. Give every point one for exact cameras, or none for a line"
    )
    _reject_points(np.isinf(cameras).any(axis=1), "has an infinite value")
    _reject_points(np.abs(pitch) > 90, "has a pitch outside -90 to 90 degrees")
    low, high = HFOV_RANGE
    _reject_points((hfov < low) | (hfov > high), f"has an hfov outside {low:.0f} to {high:.0f} degrees")
    _validate_points(points)
    route = Route(points, cameras)
    if len(points) > 1 and (step_m := np.median(np.diff(route.arc_lengths_m))) > _MAX_CAMERA_STEP_M:
        log.warning(
            f"The points have headings, so each is one frame, and they lie {step_m:.0f} m apart. "
            "For a smooth drive along them, remove the headings."
        )
    return route


def _validate_points(points: np.ndarray) -> None:
    _reject_points(~np.isfinite(points).all(axis=1), "has no latitude or no longitude")
    lat, lon = np.abs(points.T)
    if 90 < lat.max() <= 180 and lon.max() <= 90:
        _reject_points(lat > 90, "has a latitude beyond 90 degrees: latitude and longitude look swapped")
    _reject_points(
        (lat > 90) | (lon > 180),
        "is not in degrees. Export the route in WGS 84 (EPSG:4326), or as GeoJSON with a crs member",
    )


def _reject_points(is_invalid: np.ndarray, problem: str) -> None:
    if is_invalid.any():
        raise InputError(f"point {is_invalid.argmax() + 1} {problem}")
