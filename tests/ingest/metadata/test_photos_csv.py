"""The sidecar file photos.csv."""

import unicodedata

import pytest

from stages.errors import InputError
from tests.support.photos import SEOUL, make_image, to_unix_time, write_photo

NAME = "세종 1.jpg"
CANONICAL_CSV = f"file,lat,lon,alt,time,heading,hfov\n{NAME},37.5,-126.25,1234.5,2024-05-31T12:00:00Z,0,80\n"
TIME = "2024-05-31T12:00:00Z"
CSV_VARIANTS = {
    "canonical": CANONICAL_CSV,
    "excel utf-8": "\ufeff" + CANONICAL_CSV.replace("\n", "\r\n"),
    "old mac": CANONICAL_CSV.replace("\n", "\r"),
    "semicolons and decimal commas": CANONICAL_CSV.replace(",", ";")
    .replace(".5", ",5")
    .replace(".25", ",25"),
    "sep line": "sep=;\n" + CANONICAL_CSV.replace(",", ";"),
    "tabs": CANONICAL_CSV.replace(",", "\t"),
    "padded": CANONICAL_CSV.replace(",", " , "),
    "title and empty rows": "Survey,,\n,,\n" + CANONICAL_CSV + ",,,,,,\n\n# checked\n",
    "trailing commas": CANONICAL_CSV.replace("\n", ",,\n"),
    "typed header": CANONICAL_CSV.replace("file,lat,lon,alt", "File Name,Latitude,LONGITUDE,Altitude (m)"),
    "joined files": CANONICAL_CSV * 2,
    "thousands": CANONICAL_CSV.replace("1234.5", '"1,234.5"'),
    "typographic minus": CANONICAL_CSV.replace("-126", "\N{MINUS SIGN}126"),
    "hemispheres": CANONICAL_CSV.replace("37.5,-126.25", "37°30'N,126.25° W"),
    "decomposed name": unicodedata.normalize("NFD", CANONICAL_CSV),
    "windows path": CANONICAL_CSV.replace(NAME, rf"C:\Users\kim\photos\{NAME.upper()}"),
    "dot path": CANONICAL_CSV.replace(NAME, f"./{NAME}"),
}


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *((text, "utf-8") for text in CSV_VARIANTS.values()),
        (CANONICAL_CSV, "utf-16"),
        (CANONICAL_CSV, "cp949"),
    ],
    ids=[*CSV_VARIANTS, "utf-16", "cp949"],
)
@pytest.mark.slow
def test_all_csv_dialects_give_same_result(directory, ingest_single_photo, text, encoding):
    write_photo(directory / NAME, gps={"GPSImgDirection": 45, "GPSAltitude": 3})
    (directory / "Photos.CSV").write_bytes(text.encode(encoding))
    photo = ingest_single_photo() if encoding == "utf-8" else ingest_single_photo(encoding=encoding)
    assert (photo.lat, photo.lon, photo.alt, photo.heading, photo.hfov) == (37.5, -126.25, 1234.5, 0, 80)
    assert photo.time == to_unix_time(TIME)


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("37.5,-126.25", "126.25,37.5", "swapped"),
        ("37.5,-126.25", "0,0", "no GPS fix"),
        ("37.5", "", "only one of lat and lon"),
        ("37.5", "#DIV/0!", "lat '#DIV/0!' is not a number"),
        ("37.5", "37.5 E", "one of N and S"),
        ("37.5", "37,5", "more cells"),
        ("1234.5", '"1,234"', "thousands"),
        (TIME, "03/05/2024 13:00", "leaves the day or the month open"),
        (TIME, "00:00.5", "leaves the day or the month open"),
        (TIME, "45443.5", "day count"),
        (TIME, "1.71474E+09", "is not a date and time"),
        (TIME, "2024-05-31 12:00 CST", "zone name CST"),
        (",80", ",400", "between 1 and 360"),
    ],
)
@pytest.mark.slow
def test_invalid_row_skips_photo_without_exif_fallback(directory, db, run_ingest, old, new, reason):
    write_photo(directory / NAME)
    write_photo(directory / "unlisted.jpg")
    (directory / "photos.csv").write_text(CANONICAL_CSV.replace(old, new), encoding="utf-8")
    (skip,) = run_ingest().skipped
    assert skip.file == NAME and "photos.csv line 2" in skip.reason and reason in skip.reason
    assert [photo.name for photo in db.photos.list_rows()] == ["unlisted.jpg"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "no column file, lat, lon"),
        (b"file,lat,x\n", "no column lon"),
        (b"file,lat,lon,latitude\n", "more than one column for lat"),
        (b'file,lat,lon,author\na.jpg,1,2,"Kim\nb.jpg,1,2,Lee\n', "unclosed quote"),
        (CANONICAL_CSV.encode("cp949"), "--encoding"),
        (CANONICAL_CSV.encode("utf-16"), "--encoding"),
        (b"f\0i\0l\0e\0", "--encoding"),
    ],
)
def test_unreadable_csv_raises(directory, db, run_ingest, data, message):
    write_photo(directory / "a.jpg")
    (directory / "photos.csv").write_bytes(data)
    with pytest.raises(InputError, match=message):
        run_ingest()
    assert len(db.photos) == 0


def test_blank_cells_keep_tags_and_unknown_columns_are_logged(directory, ingest_single_photo, caplog):
    write_photo(directory / "a.jpg", gps={"GPSImgDirection": 45})
    (directory / "photos.csv").write_text("file,lat,lon,heading,pitch,rol,sequence\na.jpg,,,N/A,5,1,007\n")
    photo = ingest_single_photo()
    assert (photo.lat, photo.lon, photo.heading, photo.pitch) == pytest.approx((*SEOUL, 45, 5))
    assert photo.sequence == "007" and "ignoring the column rol." in caplog.text


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (",", ("equirectangular", 360)),
        ("100,", ("perspective", 100)),
        ("190,Fisheye", ("fisheye", 190)),
        ("190,", "too wide"),
        ("90,spherical", "must be 360"),
        (",cube", "not perspective"),
    ],
)
def test_projection_is_inferred_and_validated(directory, ingest_single_photo, cells, expected):
    write_photo(directory / "a.jpg", make_image(size=(128, 64)))
    (directory / "photos.csv").write_text(f"file,lat,lon,hfov,projection\na.jpg,1,2,{cells}\n")
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            ingest_single_photo()
    else:
        photo = ingest_single_photo()
        assert (photo.projection, photo.hfov) == expected


def test_names_match_only_unambiguous_files_in_directory(tmp_path, directory, db, run_ingest):
    outside = write_photo(tmp_path / "outside.jpg")
    for name in "a.jpg", "x/b.jpg", "y/b.jpg", "x/c.jpg", "twice.jpg":
        write_photo(directory / name, location=None)
    names = (
        "../outside.jpg",
        outside,
        "missing/a.jpg",
        "a.jpg",
        "b.jpg",
        r"y\b.jpg",
        "c.jpg",
        "twice.jpg",
        "twice.jpg",
    )
    rows = "".join(f"{name},{line},1\n" for line, name in enumerate(names, start=2))
    (directory / "photos.csv").write_text(f"file,lat,lon\n{rows}")
    reasons = {skip.file: skip.reason for skip in run_ingest().skipped}
    assert {photo.name: photo.lat for photo in db.photos.list_rows()} == {
        "a.jpg": 5,
        "y/b.jpg": 7,
        "x/c.jpg": 8,
    }
    assert all(
        "no such photo" in reasons[name] for name in ("../outside.jpg", "outside.jpg", "missing/a.jpg")
    )
    assert "2 files" in reasons["b.jpg"] and "disagrees with photos.csv line 9" in reasons["twice.jpg"]


def test_attribution_persists_across_reruns(directory, db, run_ingest):
    write_photo(directory / "a.jpg")
    write_photo(directory / "b.jpg")
    (directory / "photos.csv").write_text('file,lat,lon,author,license\na.jpg,,,"City, [b]Roads",CC0\n')
    run_ingest(author="Survey", licence="CC-BY-4.0")
    assert run_ingest().unchanged == 2
    attributions = [(photo.author, photo.licence) for photo in db.photos.list_rows()]
    assert attributions == [("City, [b]Roads", "CC0"), ("Survey", "CC-BY-4.0")]
