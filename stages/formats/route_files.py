"""Reading and writing of route files. docs/generate.md lists the formats."""

import json
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from stages.errors import InputError
from stages.formats.coordinate_csv import CsvRow, parse_csv_table, parse_pose_cell
from stages.formats.geojson import parse_json_route
from stages.formats.gpx_kml import parse_xml_route
from stages.formats.routes import CAMERA_FIELDS, MAX_FILE_BYTES, Route, build_route_from_points
from stages.formats.values import InvalidValueError
from stages.geometry.cameras import Camera
from stages.geometry.geodesy import LocalFrame

ROUTE_SUFFIXES = (".geojson", ".json", ".gpx", ".kml", ".csv")

_CSV_COLUMNS = ("lat", "lon", *CAMERA_FIELDS)


def read_route(path: Path) -> Route:
    """Read the polyline or the exact camera path in the file at `path`. Its suffix selects the format."""
    data = read_route_bytes(path)
    with _translate_errors(path):
        match path.suffix.lower():
            case ".geojson" | ".json":
                return parse_json_route(data)
            case ".gpx" | ".kml":
                return parse_xml_route(data)
            case _:
                return _parse_csv_route(data)


def read_route_bytes(path: Path) -> bytes:
    """Return the content of the route file at `path`, after checking its suffix and size."""
    with _translate_errors(path), path.open("rb") as file:
        if path.suffix.lower() not in ROUTE_SUFFIXES:
            raise InputError(f"its name must end in one of {', '.join(ROUTE_SUFFIXES)}")
        data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise InputError(f"it is larger than the limit of {MAX_FILE_BYTES >> 20} MB")
        return data


def write_camera_path(path: Path, frame: LocalFrame, cameras: Iterable[Camera]) -> None:
    """Write `cameras`, which are in `frame`, to `path` as GeoJSON for `read_route`, one line per camera."""
    with path.open("w", encoding="utf-8") as file:
        file.write('{"type": "FeatureCollection", "features": [')
        for index, camera in enumerate(cameras):
            pose = frame.to_geo_pose(camera)
            coordinates = [round(pose.lon, 9), round(pose.lat, 9), round(pose.alt, 4)]
            angles = {
                "heading": round(pose.heading, 4) % 360,
                "pitch": pose.pitch,
                "roll": pose.roll,
                "hfov": camera.hfov,
            }
            feature = {
                "type": "Feature",
                "geometry": {"type": "Point", "coordinates": coordinates},
                "properties": {name: round(value, 4) for name, value in angles.items()},
            }
            file.write(("," if index else "") + "\n" + json.dumps(feature))
        file.write("\n]}\n")


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    """Complete the parsers' messages, which are clauses about "it", with the name of the file."""
    try:
        yield
    except (InputError, OSError) as error:
        reason = str(error.strerror if isinstance(error, OSError) else error)
        raise InputError(f"Cannot use the route {path}: {reason.removesuffix('.')}.") from error


def _parse_csv_route(data: bytes) -> Route:
    # Only numbers are read, so text in another code page does no harm.
    text = data.decode("utf-8-sig", errors="replace")
    try:
        table = parse_csv_table(text, "it")
    except UnicodeError as error:
        raise InputError("it is not UTF-8 text. Save it as CSV UTF-8") from error
    values = np.array([_parse_csv_row(row) for row in table.rows]).reshape(-1, len(_CSV_COLUMNS))
    return build_route_from_points(values[:, :2], values[:, 2:])


def _parse_csv_row(row: CsvRow) -> list[float]:
    if row.has_extra_cells:
        raise InputError(f"line {row.line_number} has more values than the header has names")
    values = []
    for column in _CSV_COLUMNS:
        if column not in row.cells and column not in CAMERA_FIELDS:
            raise InputError(f"line {row.line_number} has no {column}")
        try:
            values.append(parse_pose_cell(row.cells, column) if column in row.cells else math.nan)
        except InvalidValueError as error:
            cell = row.cells[column][:60]
            raise InputError(f"line {row.line_number} has {cell!r} for {column}, which {error}") from None
    return values
