"""CSV tables with coordinates, as programs, spreadsheets and people write them."""

import csv
import io
import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from stages.errors import InputError
from stages.formats.values import InvalidValueError, decode_text, parse_coordinate, parse_number

POSE_COLUMNS: Mapping[str, Sequence[str]] = {
    "lat": ("latitude",),
    "lon": ("longitude", "lng", "long"),
    "alt": ("altitude",),
    "heading": (),
    "pitch": (),
    "roll": (),
    "hfov": (),
}
"""The columns that every table may have, each with its aliases."""

_DELIMITERS = ",;\t|"
_HEADER_SEARCH_LENGTH = 100_000  # characters
_UNIT_PATTERN = r"[(\[](°|deg|degrees|m|metres|meters|utc|wgs ?84)[)\]]"
_MISSING_VALUES = {"", "-", "na", "n/a", "#n/a", "nan", "null", "none", r"\n"}
_HEMISPHERES = {"lat": "NS", "lon": "EW"}


class CsvRow(NamedTuple):
    line_number: int  # of the row's last line, counted from 1
    cells: dict[str, str]  # by column; missing values are omitted
    has_extra_cells: bool  # the row has values beyond the last title of the header


class CsvTable(NamedTuple):
    ignored_titles: list[str]  # the header's titles that name no known column
    rows: Iterator[CsvRow]


@dataclass(frozen=True)
class _Header:
    delimiter: str
    line_number: int
    titles: list[str]
    columns: list[str | None]  # for each title; None if it is unknown


def parse_csv_table(
    text: str,
    source_name: str,
    *,
    required_columns: Sequence[str] = ("lat", "lon"),
    extra_columns: Mapping[str, Sequence[str]] | None = None,
    text_columns: Collection[str] = (),
) -> CsvTable:
    """Parse the CSV `text`. Its header is the first line that names all of `required_columns`.

    The known columns are `POSE_COLUMNS` and `extra_columns`, which maps names to aliases. Titles match
    regardless of case, punctuation and units. Placeholders such as "N/A" count as missing values, except in
    `text_columns`. Empty lines, comments and repetitions of the header are skipped.

    Raises InputError with a message that starts with `source_name`, also while the rows are iterated. Raises
    UnicodeError for NUL characters before the end of the header, as in wrongly decoded UTF-16.
    """
    columns_by_title = {
        title: column
        for column, aliases in {**POSE_COLUMNS, **(extra_columns or {})}.items()
        for title in (column, *aliases)
    }
    header = _find_header(text, source_name, required_columns, columns_by_title)
    for column in header.columns:
        if column and header.columns.count(column) > 1:
            raise InputError(f"{source_name} has more than one column for {column}. Remove all but one.")
    ignored_titles = [
        title
        for title, column in zip(header.titles, header.columns, strict=True)
        if title.strip() and not column
    ]
    rows = _iter_data_rows(text, source_name, header, len(required_columns), text_columns)
    return CsvTable(ignored_titles=ignored_titles, rows=rows)


def parse_pose_cell(cells: Mapping[str, str], column: str) -> float:
    """Parse `cells[column]`, where `column` is one of `POSE_COLUMNS`, as degrees or meters.

    Raises InvalidValueError for a malformed or ambiguous value. The range is not checked.
    """
    text = cells[column]
    if column in _HEMISPHERES:
        return parse_coordinate(text, _HEMISPHERES[column])
    if column == "alt" and _has_ambiguous_separator(text, cells.get("lat", ".")):
        raise InvalidValueError("could be thousands or a decimal; write it with no separator")
    return parse_number(text)


def _has_ambiguous_separator(alt: str, lat: str) -> bool:
    """Return whether `alt` is like "1,234", with a separator that is not the decimal mark of `lat`."""
    match = re.fullmatch(r"[1-9]([.,])\d{3}", alt)
    lat_marks = "." if lat.lstrip("-").isdigit() else lat  # programs write whole degrees with no mark
    return match is not None and match[1] not in lat_marks


def _find_header(
    text: str, source_name: str, required_columns: Sequence[str], columns_by_title: Mapping[str, str]
) -> _Header:
    """Find the delimiter that splits a line near the top into titles of all required columns."""
    missing = set(required_columns)
    for delimiter in _DELIMITERS:
        for line_number, titles in _iter_rows(text[:_HEADER_SEARCH_LENGTH], source_name, delimiter):
            if any("\0" in title for title in titles):
                raise UnicodeError(f"Line {line_number} contains NUL characters.")
            columns = [columns_by_title.get(_normalize_title(title)) for title in titles]
            missing = min(missing, set(required_columns).difference(columns), key=len)
            if not missing:
                return _Header(delimiter=delimiter, line_number=line_number, titles=titles, columns=columns)
    raise InputError(
        f"{source_name} has no column {', '.join(sorted(missing))}. "
        f"Its header needs {', '.join(required_columns[:-1])} and {required_columns[-1]}."
    )


def _normalize_title(title: str) -> str:
    return re.sub(rf"{_UNIT_PATTERN}|[\W_]", "", unicodedata.normalize("NFKC", title).casefold())


def _iter_rows(text: str, source_name: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            yield reader.line_num, cells
    except csv.Error as error:
        raise _create_syntax_error(source_name, str(error)) from error


def _iter_data_rows(
    text: str, source_name: str, header: _Header, min_cell_count: int, text_columns: Collection[str]
) -> Iterator[CsvRow]:
    for line_number, cells in _iter_rows(text, source_name, header.delimiter):
        if line_number <= header.line_number or not _is_data_row(cells, header, min_cell_count):
            continue
        if any(cell.partition("\n")[2].count(header.delimiter) > 1 for cell in cells):
            raise _create_syntax_error(source_name, f"the cell that ends on line {line_number} contains rows")
        values = {
            column: decode_text(cell).strip()
            for column, cell in zip(header.columns, cells, strict=False)
            if column
            and cell.strip()
            and (column in text_columns or cell.strip().casefold() not in _MISSING_VALUES)
        }
        has_extra_cells = any(cell.strip() for cell in cells[len(header.columns) :])
        yield CsvRow(line_number=line_number, cells=values, has_extra_cells=has_extra_cells)


def _is_data_row(cells: list[str], header: _Header, min_cell_count: int) -> bool:
    """Return False for an empty row, a repeated header, or a comment. A file name can start with "#" too."""
    filled_count = sum(bool(cell.strip()) for cell in cells)
    if not filled_count or cells == header.titles:
        return False
    return not (cells[0].startswith("#") and filled_count < min_cell_count)


def _create_syntax_error(source_name: str, reason: str) -> InputError:
    return InputError(f"{source_name} is not valid CSV ({reason}). Look for an unclosed quote.")
