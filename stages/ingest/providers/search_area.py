"""The area to download: boxes that cover it, and an exact test for the images that a search returns."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from stages.errors import InputError
from stages.formats.routes import Route
from stages.geometry.geodesy import EARTH_RADIUS_M, to_earth_centered
from stages.geometry.polylines import resample_polyline

MAX_BOXES = 2500
MAX_ROUTE_M = 200_000

_MAX_BOX_DEG = 0.009  # Mapillary rejects a box with a side of 0.01 degrees.
_CORRIDOR_CELL_DEG = 0.003  # It divides 180, so that no cell crosses the antimeridian.
_ROUTE_STEP_M = 2.0
_BBOX_ORDER_HINT = "The order is WEST,SOUTH,EAST,NORTH, with longitude first."


class GeoBox(NamedTuple):
    """A bounding box in degrees that does not cross the antimeridian."""

    west: float
    south: float
    east: float
    north: float

    def __str__(self) -> str:
        return ",".join(f"{degrees:.7f}" for degrees in self)

    def split_grid(self, column_count: int, row_count: int) -> list["GeoBox"]:
        """Split the box into `column_count` by `row_count` equal boxes."""
        columns = pairwise(np.linspace(self.west, self.east, column_count + 1).tolist())
        rows = pairwise(np.linspace(self.south, self.north, row_count + 1).tolist())
        return [GeoBox(west, south, east, north) for (west, east), (south, north) in product(columns, rows)]


@dataclass(frozen=True)
class SearchArea:
    boxes: list[GeoBox]  # They cover the area, and each is small enough for one request.
    contains_location: Callable[[float, float], bool]  # It takes latitude and longitude in degrees.


def create_box_area(west: float, south: float, east: float, north: float) -> SearchArea:
    """Return the area of a box in degrees. As in GeoJSON, it crosses the antimeridian if `west` > `east`."""
    if max(abs(south), abs(north)) > 90 >= max(abs(west), abs(east)):
        raise InputError(f"In --bbox, latitude and longitude look swapped. {_BBOX_ORDER_HINT}")
    if not (-90 <= south < north <= 90 and max(abs(west), abs(east)) <= 180 and west != east):
        raise InputError(f"--bbox is not a box in degrees. {_BBOX_ORDER_HINT}")
    lon_ranges = [(west, east)] if west < east else [(west, 180.0), (-180.0, east)]
    column_counts = [math.ceil((end - start) / _MAX_BOX_DEG) for start, end in lon_ranges]
    row_count = math.ceil((north - south) / _MAX_BOX_DEG)
    if sum(column_counts) * row_count > MAX_BOXES:
        raise InputError(
            f"--bbox spans {(east - west) % 360 or 360:.2f} by {north - south:.2f} degrees, and the "
            f"limit is {MAX_BOXES * _MAX_BOX_DEG**2:.1f} square degrees. {_BBOX_ORDER_HINT}"
        )
    boxes = []
    for (start, end), column_count in zip(lon_ranges, column_counts, strict=True):
        boxes += GeoBox(start, south, end, north).split_grid(column_count, row_count)

    def contains_location(lat: float, lon: float) -> bool:
        return south <= lat <= north and any(start <= lon <= end for start, end in lon_ranges)

    return SearchArea(boxes, contains_location)


def create_route_corridor(route: Route, radius_m: float) -> SearchArea:
    """Return the area within `radius_m` of `route`."""
    length_m = route.arc_lengths_m[-1]
    if length_m > MAX_ROUTE_M:
        raise InputError(
            f"The route is {length_m / 1000:.0f} km long, and the limit for a download is "
            f"{MAX_ROUTE_M // 1000} km."
        )
    points = resample_polyline(to_earth_centered(*route.points.T), _ROUTE_STEP_M)
    points *= EARTH_RADIUS_M / np.linalg.norm(points, axis=1, keepdims=True)
    tree = KDTree(points)

    def contains_location(lat: float, lon: float) -> bool:
        return bool(tree.query(to_earth_centered(lat, lon))[0] <= radius_m)

    return SearchArea(_find_covering_cells(points, radius_m + _ROUTE_STEP_M), contains_location)


def _find_covering_cells(points: np.ndarray, radius_m: float) -> list[GeoBox]:
    """Return the grid cells within `radius_m` of the Earth-centered `points` (N, 3)."""
    lat = np.degrees(np.arctan2(points[:, 2], np.hypot(points[:, 0], points[:, 1])))
    lon = np.degrees(np.arctan2(points[:, 1], points[:, 0]))
    offsets_deg = np.degrees(np.linspace(-1, 1, 5) * radius_m / EARTH_RADIUS_M)
    cells: set[tuple[float, float]] = set()
    for east, north in product(offsets_deg, offsets_deg):
        wrapped_lon = (lon + east / np.cos(np.radians(lat)) + 180) % 360 - 180
        cells.update(zip(wrapped_lon // _CORRIDOR_CELL_DEG, (lat + north) // _CORRIDOR_CELL_DEG, strict=True))
    return [GeoBox(*(_CORRIDOR_CELL_DEG * index for index in (x, y, x + 1, y + 1))) for x, y in sorted(cells)]
