"""Routes and photos.csv share one reader, so each spelling must work for both."""

import numpy as np
import pytest

from stages.errors import InputError
from stages.formats.coordinate_csv import POSE_COLUMNS, parse_csv_table, parse_pose_cell
from stages.formats.route_files import read_route

CLEAN = "file,lat,lon,alt,heading,pitch,hfov\na.jpg,37.5,-126.25,1234.5,0,,80\n"
EXPECTED = {"lat": 37.5, "lon": -126.25, "alt": 1234.5, "heading": 0, "hfov": 80}
SPELLINGS = {
    "clean": CLEAN,
    "excel utf-8": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".5", ",5").replace(".25", ",25"),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "padded": CLEAN.replace(",", " , "),
    "title, empty rows and comment": "Survey,,\n,,\n" + CLEAN + ",,,,,,\n\n# checked\n",
    "long preamble": "# note\n" * 40 + CLEAN,
    "trailing commas": CLEAN.replace("\n", ",,\n"),
    "typed header": CLEAN.replace(
        "file,lat,lon,alt", "File Name,Latitude (WGS84),LONGITUDE,Altitude [metres]"
    ),
    "concatenated files": CLEAN * 2,
    "thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "units": CLEAN.replace("1234.5", "1234.5 m").replace(",80", ",80°"),
    "typographic minus": CLEAN.replace("-126", "\N{MINUS SIGN}126"),
    "hemispheres": CLEAN.replace("37.5,-126.25", "37°30'N,126.25° W"),
    "seconds": CLEAN.replace("37.5", "37°30'00.0N"),
    "missing value": CLEAN.replace(",,", ",N/A,"),
}


def parse_photo_table(text):
    return parse_csv_table(
        text,
        "photos.csv",
        required_columns=("file", "lat", "lon"),
        extra_columns={"file": ("filename",)},
        text_columns={"file"},
    )


@pytest.mark.parametrize("text", SPELLINGS.values(), ids=SPELLINGS)
def test_photo_table_accepts_spelling(text):
    *_, row = parse_photo_table(text).rows
    assert row.cells["file"] == "a.jpg"
    assert {
        column: parse_pose_cell(row.cells, column) for column in row.cells.keys() & POSE_COLUMNS
    } == EXPECTED


@pytest.mark.parametrize("text", SPELLINGS.values(), ids=SPELLINGS)
def test_route_accepts_spelling(tmp_path, text):
    path = tmp_path / "route.csv"
    path.write_bytes(text.encode())
    route = read_route(path)
    for row in np.hstack([route.points, route.cameras]):
        np.testing.assert_array_equal(row, [37.5, -126.25, 1234.5, 0, np.nan, np.nan, 80])


def test_table_reports_unknown_titles_line_numbers_and_extra_cells():
    table = parse_photo_table("file,lat,lon,rol\n\nnull,1,2\n#1.jpg,1,2,3,4\n")
    assert table.ignored_titles == ["rol"]
    rows = [(row.line_number, row.cells["file"], row.has_extra_cells) for row in table.rows]
    assert rows == [(3, "null", False), (4, "#1.jpg", True)]


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (CLEAN.replace("1234.5", '"1,234"').encode(), "could be thousands"),
        (b'lat,lon,name\n1,2,"A\n3,4,B\n', "unclosed quote"),
        (CLEAN.encode("utf-16"), "Save it as CSV UTF-8"),
    ],
)
def test_ambiguous_route_is_rejected(tmp_path, data, reason):
    (tmp_path / "route.csv").write_bytes(data)
    with pytest.raises(InputError, match=reason):
        read_route(tmp_path / "route.csv")


@pytest.mark.parametrize("lat", ["37", "37.5"])
def test_altitude_with_three_decimals_is_not_ambiguous(lat):
    assert parse_pose_cell({"lat": lat, "alt": "1.234"}, "alt") == 1.234
