"""The sidecar file photos.csv, which has one row of metadata per photo."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stages.errors import InputError
from stages.formats.coordinate_csv import POSE_COLUMNS, CsvRow, parse_csv_table, parse_pose_cell
from stages.formats.timestamps import parse_unix_time
from stages.formats.values import InvalidValueError
from stages.ingest.metadata.sidecars import SidecarEntry, read_sidecar_bytes
from stages.ingest.metadata.tag_values import ALTITUDE_RANGE_M
from stages.ingest.source import Tags

log = logging.getLogger(__name__)

CSV_FILE = "photos.csv"

_ALIASES_BY_COLUMN = {
    "file": ("filename", "image", "photo"),
    "time": ("timestamp", "datetime"),
    "projection": (),
    "sequence": (),
    "author": (),
    "licence": ("license",),
    "blurred": (),
}
_TEXT_COLUMNS = {"file", "sequence", "author", "licence"}
_RANGES = {
    "lat": (-90, 90),
    "lon": (-180, 180),
    "alt": ALTITUDE_RANGE_M,
    "heading": (-360, 360),
    "pitch": (-90, 90),
    "roll": (-180, 180),
    "hfov": (1, 360),
}
_PROJECTIONS = {
    "perspective": "perspective",
    "pinhole": "perspective",
    "fisheye": "fisheye",
    "equirectangular": "equirectangular",
    "spherical": "equirectangular",
    "panorama": "equirectangular",
}
_BOOLEANS = {"yes": True, "true": True, "1": True, "no": False, "false": False, "0": False}
_MAX_QUOTED_LENGTH = 60


def read_photos_csv(path: Path, encoding: str) -> list[SidecarEntry]:
    """Return an entry for each row of the file at `path`, which is text in `encoding`.

    An invalid row gives an entry with an `error`. A file that cannot be parsed raises InputError.
    """
    try:
        table = parse_csv_table(
            read_sidecar_bytes(path).decode(encoding),
            str(path),
            required_columns=("file", "lat", "lon"),
            extra_columns=_ALIASES_BY_COLUMN,
            text_columns=_TEXT_COLUMNS,
        )
    except UnicodeError as error:
        raise InputError(
            f"{path} is not {encoding.removesuffix('-sig')} text. Save it as CSV UTF-8, "
            "or name its encoding, as in --encoding utf-16, cp949 or cp1252."
        ) from error
    if table.ignored_titles:
        ignored = ", ".join(table.ignored_titles)
        supported = ", ".join([*_ALIASES_BY_COLUMN, *POSE_COLUMNS])
        log.warning("%s: ignoring the column %s. The supported columns are %s.", path, ignored, supported)
    return [_parse_entry(row, f"{path.name} line {row.line_number}") for row in table.rows]


def _parse_entry(row: CsvRow, location: str) -> SidecarEntry:
    name = row.cells.get("file", "")
    try:
        if row.has_extra_cells:
            raise InvalidValueError(
                "it has more cells than the header; put quotes around values with a comma"
            )
        values = _parse_cells(row.cells)
    except InvalidValueError as error:
        return SidecarEntry(name, location, error=str(error))
    blurred = values.pop("blurred", False)
    values.pop("file", None)
    return SidecarEntry(name, location, Tags(**values), blurred=blurred)


def _parse_cells(cells: Mapping[str, str]) -> dict[str, Any]:
    values = {}
    for column, text in cells.items():
        try:
            values[column] = _parse_cell(cells, column)
        except InvalidValueError as error:
            raise InvalidValueError(f"{column} '{text[:_MAX_QUOTED_LENGTH]}' {error}") from None
    if ("lat" in values) != ("lon" in values):
        raise InvalidValueError("it has only one of lat and lon")
    if values.get("lat") == values.get("lon") == 0:
        raise InvalidValueError("position (0, 0) means that there was no GPS fix")
    return values


def _parse_cell(cells: Mapping[str, str], column: str) -> Any:
    text = cells[column]
    if column in _TEXT_COLUMNS:
        return text
    if column == "time":
        return parse_unix_time(text)
    if column == "projection":
        return _parse_choice(text, _PROJECTIONS, "perspective, fisheye or equirectangular")
    if column == "blurred":
        return _parse_choice(text, _BOOLEANS, "yes or no")
    value = parse_pose_cell(cells, column)
    low, high = _RANGES[column]
    if not low <= value <= high:
        hint = "; are lat and lon swapped?" if column == "lat" and abs(value) <= 180 else ""
        raise InvalidValueError(f"is not between {low} and {high}{hint}")
    return value % 360 if column == "heading" else value


def _parse_choice[Value](text: str, choices: Mapping[str, Value], expected: str) -> Value:
    if text.casefold() not in choices:
        raise InvalidValueError(f"is not {expected}")
    return choices[text.casefold()]
