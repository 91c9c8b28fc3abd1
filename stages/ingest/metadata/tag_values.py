"""Conversion of single tag values, with the placeholders that cameras write for unknown values."""

from typing import Any

from stages.formats.values import decode_text, parse_finite, parse_location
from stages.ingest.source import Tags

ALTITUDE_RANGE_M = -1000, 10_000


def parse_heading_tag(value: Any) -> float | None:
    """Return `value` as degrees from 0 to 360, or None if it is invalid. Cameras with no compass write 0."""
    heading = parse_finite(value, -360, 360)
    return heading % 360 if heading else None


def parse_location_tags(lat: Any, lon: Any) -> Tags:
    """Return tags with `lat` and `lon` in degrees, or empty tags if they are not a valid GPS fix."""
    location = parse_location(lat, lon)
    return Tags(lat=location[0], lon=location[1]) if location else Tags()


def format_device_name(make: Any, model: Any) -> str | None:
    """Join the tags `make` and `model`, without repeating a make that the model already starts with."""
    make = decode_text(make).strip()
    model = decode_text(model).strip()
    name = model if model.casefold().startswith(make.casefold()) else f"{make} {model}".strip()
    return name or None
