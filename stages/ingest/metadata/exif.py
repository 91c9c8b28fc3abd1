"""Location, time and direction from EXIF. Owner names and serial numbers are never read."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

from PIL import Image
from PIL.ExifTags import GPS, IFD, Base

from stages.formats.timestamps import parse_datetime
from stages.formats.values import InvalidValueError, decode_text, parse_finite
from stages.ingest.metadata.tag_values import (
    ALTITUDE_RANGE_M,
    format_device_name,
    parse_heading_tag,
    parse_location_tags,
)
from stages.ingest.source import Tags

_Ifd = Mapping[int, Any]

# The tags for the date and time, the subseconds and the zone, in order of preference.
_TIME_TAGS = (
    (Base.DateTimeOriginal, Base.SubsecTimeOriginal, Base.OffsetTimeOriginal),
    (Base.DateTimeDigitized, Base.SubsecTimeDigitized, Base.OffsetTimeDigitized),
    (Base.DateTime, Base.SubsecTime, Base.OffsetTime),
)
_ZONE_STEP_S = 900
_MAX_ZONE_OFFSET_S = 14 * 3600
_MAX_CLOCK_DIFFERENCE_S = 30


def parse_exif_tags(exif: Image.Exif) -> Tags:
    """Return the GPS fix, capture time, heading and device in `exif`. Invalid values are left as None."""
    gps = exif.get_ifd(IFD.GPSInfo)
    camera = {**exif, **exif.get_ifd(IFD.Exif)}
    return _parse_gps_fix(gps) | Tags(
        time=_merge_times(_parse_gps_time(gps), _parse_camera_time(camera)),
        heading=parse_heading_tag(gps.get(GPS.GPSImgDirection)),
        device=format_device_name(camera.get(Base.Make), camera.get(Base.Model)),
    )


def parse_focal_35mm(exif: Image.Exif) -> float | None:
    """Return the 35 mm equivalent focal length in `exif`, in millimeters."""
    return parse_finite(exif.get_ifd(IFD.Exif).get(Base.FocalLengthIn35mmFilm), 1, 2000)


def _parse_gps_fix(gps: _Ifd) -> Tags:
    location = parse_location_tags(
        _parse_degrees(gps.get(GPS.GPSLatitude), gps.get(GPS.GPSLatitudeRef)),
        _parse_degrees(gps.get(GPS.GPSLongitude), gps.get(GPS.GPSLongitudeRef)),
    )
    is_void = decode_text(gps.get(GPS.GPSStatus)).upper() == "V"
    if location.lat is None or is_void:
        return Tags()
    alt = parse_finite(gps.get(GPS.GPSAltitude), *ALTITUDE_RANGE_M)
    if alt and gps.get(GPS.GPSAltitudeRef) in (1, b"\x01", "1"):
        alt = -abs(alt)
    return location | Tags(alt=alt, gps_accuracy_m=parse_finite(gps.get(GPS.GPSHPositioningError), 0) or None)


def _parse_degrees(value: Any, hemisphere: Any) -> float | None:
    degrees = _parse_sexagesimal(value)
    return -abs(degrees) if degrees and decode_text(hemisphere).upper().startswith(("S", "W")) else degrees


def _parse_sexagesimal(value: Any) -> float | None:
    """Return degrees or hours. Writers that use decimal minutes may fill the seconds with 0/0."""
    terms = [parse_finite(term) for term in (value if isinstance(value, tuple) else (value,))]
    while len(terms) > 1 and terms[-1] is None and (terms[-2] is None or terms[-2] % 1):
        terms.pop()
    if not terms or None in terms:
        return None
    return sum(term / 60**index for index, term in enumerate(terms) if term)


def _parse_valid_datetime(text: str) -> datetime | None:
    """Return None for malformed `text`, and for the dates that a clock shows before it is set."""
    try:
        timestamp = parse_datetime(text)
    except InvalidValueError:
        return None
    return timestamp if timestamp.year > 1980 else None


def _parse_gps_time(gps: _Ifd) -> float | None:
    date = _parse_valid_datetime(decode_text(gps.get(GPS.GPSDateStamp)))
    hours = _parse_sexagesimal(gps.get(GPS.GPSTimeStamp))
    if date is None or hours is None or not 0 <= hours < 25:
        return None
    return datetime(date.year, date.month, date.day, tzinfo=UTC).timestamp() + round(hours * 3600, 6)


def _parse_camera_time(camera: _Ifd) -> float | None:
    for datetime_tag, subsecond_tag, zone_tag in _TIME_TAGS:
        text = decode_text(camera.get(datetime_tag))
        timestamp = _parse_valid_datetime(text) if text else None
        if timestamp is None:
            continue
        if zone := decode_text(camera.get(zone_tag)).strip(" :"):
            timestamp = _parse_valid_datetime(f"{text} {zone}") or timestamp
        digits = decode_text(camera.get(subsecond_tag)).replace(" ", "0")
        if not timestamp.microsecond and digits.isdecimal():
            timestamp += timedelta(seconds=float(f"0.{digits}"))
        return timestamp.replace(tzinfo=timestamp.tzinfo or UTC).timestamp()
    return None


def _merge_times(gps_time: float | None, camera_time: float | None) -> float | None:
    """GPS time is UTC, but often in integer seconds and as old as the fix. The camera's clock refines it."""
    if gps_time is None or camera_time is None or gps_time % 1:
        return gps_time or camera_time
    zone_offset_s = round((camera_time - gps_time) / _ZONE_STEP_S) * _ZONE_STEP_S
    utc_time = camera_time - zone_offset_s
    is_consistent = (
        abs(zone_offset_s) <= _MAX_ZONE_OFFSET_S and abs(utc_time - gps_time) <= _MAX_CLOCK_DIFFERENCE_S
    )
    return utc_time if is_consistent else gps_time
