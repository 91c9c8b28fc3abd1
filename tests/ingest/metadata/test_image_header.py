"""Metadata from EXIF, XMP and Mapillary descriptions."""

import json
import time

import pytest
from PIL.TiffImagePlugin import IFDRational

from stages.errors import InputError
from tests.support.photos import (
    SEOUL,
    make_gpano_packet,
    make_image,
    make_xmp_packet,
    to_unix_time,
    write_photo,
)

NAN = IFDRational(0, 0)
CAMERA_TIME = {"DateTimeOriginal": "2024:05:31 21:00:00"}
GPS_TIME = {"GPSDateStamp": "2024:05:31", "GPSTimeStamp": (12, 0, 0)}
DESCRIPTION = {
    "MAPLatitude": "-12.5",
    "MAPLongitude": 30.25,
    "MAPAltitude": "37.0",
    "MAPCaptureTime": "2014_06_07_10_24_05_656",
    "MAPCompassHeading": {"TrueHeading": 179.5, "MagneticHeading": 86},
    "MAPSequenceUUID": "walk",
}


@pytest.mark.parametrize(
    "location", [SEOUL, (-33.87, 151.21), (40.71, -74.01), (-0.5, -0.25), (0, 32.5), (-16.8, 180)]
)
def test_location_is_read_in_every_hemisphere(directory, ingest_single_photo, location):
    write_photo(directory / "a.jpg", location=location)
    photo = ingest_single_photo()
    assert (photo.lat, photo.lon) == pytest.approx(location, abs=1e-8)


@pytest.mark.parametrize(
    ("gps", "field", "expected"),
    [
        ({"GPSAltitude": 28.5}, "alt", 28.5),
        ({"GPSAltitude": 28.5, "GPSAltitudeRef": b"\x01"}, "alt", -28.5),
        ({"GPSAltitude": NAN}, "alt", None),
        ({"GPSImgDirection": 271.5}, "heading", 271.5),
        ({"GPSImgDirection": 0}, "heading", None),
        ({"GPSImgDirection": NAN}, "heading", None),
        ({"GPSTrack": 90}, "heading", None),
        ({"GPSHPositioningError": 4.5}, "gps_accuracy_m", 4.5),
        ({"GPSLatitude": (37, 33.99, NAN), "GPSLatitudeRef": "s"}, "lat", pytest.approx(-37.5665)),
    ],
)
@pytest.mark.slow
def test_gps_tags_are_parsed(directory, ingest_single_photo, gps, field, expected):
    write_photo(directory / "a.jpg", gps=gps)
    assert getattr(ingest_single_photo(), field) == expected


@pytest.mark.parametrize(
    "tags",
    [
        {"location": None},
        {"location": (0, 0)},
        {"location": (95, 10)},
        {"gps": {"GPSStatus": "V"}},
        {"gps": {"GPSLatitude": (NAN, NAN, NAN)}},
        {"gps": {"GPSLatitude": (37, NAN, NAN)}},
    ],
)
def test_invalid_gps_fix_gives_no_location(directory, run_ingest, tags):
    write_photo(directory / "a.jpg", **tags)
    with pytest.raises(InputError, match=r"a\.jpg: it has no GPS position"):
        run_ingest()


@pytest.fixture
def non_utc_zone():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "XYZ+7")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("camera", "gps", "expected"),
    [
        (CAMERA_TIME, {}, "2024-05-31T21:00Z"),
        (CAMERA_TIME | {"OffsetTimeOriginal": "+09:00"}, {}, "2024-05-31T12:00Z"),
        (CAMERA_TIME | {"OffsetTimeOriginal": "-03:30"}, {}, "2024-06-01T00:30Z"),
        (CAMERA_TIME | {"OffsetTimeOriginal": "   :  "}, {}, "2024-05-31T21:00Z"),
        (CAMERA_TIME | {"SubsecTimeOriginal": "5"}, {}, "2024-05-31T21:00:00.5Z"),
        (CAMERA_TIME | {"SubsecTimeOriginal": "  25"}, {}, "2024-05-31T21:00:00.0025Z"),
        (CAMERA_TIME | {"SubsecTimeOriginal": "5"}, GPS_TIME, "2024-05-31T12:00:00.5Z"),
        (CAMERA_TIME, GPS_TIME | {"GPSTimeStamp": (12, 0, 0.25)}, "2024-05-31T12:00:00.25Z"),
        (CAMERA_TIME, GPS_TIME | {"GPSTimeStamp": (12, 4, 0)}, "2024-05-31T12:04Z"),
        (CAMERA_TIME, GPS_TIME | {"GPSDateStamp": "1970:01:01"}, "2024-05-31T21:00Z"),
        ({}, GPS_TIME | {"GPSDateStamp": "2024-05-31"}, "2024-05-31T12:00Z"),
        ({"DateTimeOriginal": "2016:01:01 21:00:00"}, GPS_TIME, "2024-05-31T12:00Z"),
        (
            {"DateTimeOriginal": "2024-05-31T21:00:00.008", "SubsecTimeOriginal": "8"},
            {},
            "2024-05-31T21:00:00.008Z",
        ),
        ({"DateTimeOriginal": "2024:05:31 24:10:00"}, {}, "2024-06-01T00:10Z"),
        (
            {"DateTimeOriginal": "    :  :  ", "DateTimeDigitized": "2024:05:31 21:00:00"},
            {},
            "2024-05-31T21:00Z",
        ),
        ({"DateTimeOriginal": "0000:00:00 00:00:00"}, {}, None),
    ],
)
@pytest.mark.slow
def test_capture_time_is_parsed_as_utc(directory, ingest_single_photo, non_utc_zone, camera, gps, expected):
    write_photo(directory / "a.jpg", camera=camera, gps=gps)
    assert ingest_single_photo().time == (expected and pytest.approx(to_unix_time(expected), abs=1e-5))


@pytest.mark.parametrize(("focal", "orientation", "hfov"), [(18, 1, 90), (18, 6, 67.38), (0, 1, None)])
def test_hfov_refers_to_upright_image(directory, ingest_single_photo, focal, orientation, hfov):
    write_photo(
        directory / "a.jpg", camera={"FocalLengthIn35mmFilm": focal}, main={"Orientation": orientation}
    )
    assert ingest_single_photo().hfov == pytest.approx(hfov, abs=0.01)


@pytest.mark.parametrize(("focal", "projection"), [(0, "equirectangular"), (26, "perspective")])
def test_untagged_2_to_1_image_is_panorama_unless_focal_length_is_long(
    directory, ingest_single_photo, focal, projection
):
    write_photo(directory / "a.jpg", make_image(size=(128, 64)), camera={"FocalLengthIn35mmFilm": focal})
    assert ingest_single_photo().projection == projection


@pytest.mark.parametrize(("tagged_heading", "heading"), [(200.5, 200.5), (0, 45)])
def test_gpano_pose_is_parsed(directory, ingest_single_photo, tagged_heading, heading):
    packet = make_gpano_packet(PoseHeadingDegrees=tagged_heading, PosePitchDegrees=-6.6, PoseRollDegrees=350)
    write_photo(directory / "a.jpg", make_image(size=(128, 64)), gps={"GPSImgDirection": 45}, xmp=packet)
    photo = ingest_single_photo()
    assert (photo.heading, photo.pitch, photo.roll, photo.hfov) == (heading, -6.6, -10, 360)


def test_xmp_fields_are_merged_across_descriptions(directory, ingest_single_photo):
    packet = make_xmp_packet(
        "<rdf:Description><GPano:PosePitchDegrees> 3 </GPano:PosePitchDegrees></rdf:Description>"
        '<rdf:Description exif:GPSLatitude="37,33.99S" exif:GPSLongitude="126,58,40.8E"/>'
    )
    write_photo(directory / "a.jpg", location=None, xmp=packet)
    photo = ingest_single_photo()
    assert (photo.lat, photo.lon, photo.pitch) == pytest.approx((-37.5665, 126.978, 3))


def get_described_fields(photo):
    return photo.lat, photo.lon, photo.alt, photo.time, photo.heading, photo.sequence


def test_embedded_mapillary_description_is_parsed(directory, ingest_single_photo):
    write_photo(directory / "a.jpg", main={"ImageDescription": json.dumps(DESCRIPTION)})
    assert get_described_fields(ingest_single_photo()) == (
        -12.5,
        30.25,
        37,
        to_unix_time("2014-06-07T10:24:05.656Z"),
        179.5,
        "walk",
    )


@pytest.mark.parametrize("name", ["/home/kim/trip/day/a.jpg", r"C:\Users\kim\day\A.JPG", "day/a.jpg"])
def test_description_file_matches_foreign_paths(directory, ingest_single_photo, name):
    write_photo(directory / "day" / "a.jpg", main={"ImageDescription": "An ordinary caption"})
    items = [
        {"filename": "b.jpg", "error": {"type": "MapillaryGeoTaggingError"}},
        {"filename": "c.mp4", "filetype": "gopro", "MAPGPSTrack": []},
        {"filename": name} | DESCRIPTION,
    ]
    (directory / "mapillary_image_description.json").write_text(json.dumps(items), encoding="utf-8-sig")
    assert get_described_fields(ingest_single_photo()) == (
        -12.5,
        30.25,
        37,
        to_unix_time("2014-06-07T10:24:05.656Z"),
        179.5,
        "walk",
    )


@pytest.mark.parametrize(("text", "message"), [("[{", "not valid JSON"), ("{}", "list of objects")])
def test_invalid_description_file_raises(directory, run_ingest, text, message):
    write_photo(directory / "a.jpg")
    (directory / "mapillary_image_description.json").write_text(text)
    with pytest.raises(InputError, match=message):
        run_ingest()


def test_personal_metadata_is_not_stored(directory, db, ingest_single_photo):
    write_photo(
        directory / "a.jpg",
        main={"Artist": "PRIVATE", "Copyright": "PRIVATE", "Make": "Canon", "Model": "Canon R5"},
        camera={"CameraOwnerName": "PRIVATE", "BodySerialNumber": "PRIVATE"},
        xmp=make_xmp_packet('<rdf:Description exif:UserComment="PRIVATE"/>'),
        comment="PRIVATE",
    )
    photo = ingest_single_photo()
    assert (photo.device, photo.author, photo.licence) == ("Canon R5", "", "")
    stored = b"".join(file.read_bytes() for file in db.root.rglob("*") if file.is_file())
    assert b"PRIVATE" not in stored and bytes(directory) not in stored
