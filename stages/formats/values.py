"""Parsing of numbers, coordinates and text as cameras write them and as people type them."""

import math
import re
import unicodedata
from typing import Any

DECIMAL_PATTERN = r"\d+(?:[.,]\d*)?"

_PLAIN_NUMBER = re.compile(r"-?\d{1,20}(\.\d+)?", re.ASCII)
_GROUPED_NUMBER = re.compile(r"[-+]?\d{1,3}([,. '])\d{3}(?!\1)[.,]\d+|[-+]?\d{1,3}([ '])\d{3}")
_SEXAGESIMAL = re.compile(rf"(-?)(\d+)\s*[°:\s]\s*({DECIMAL_PATTERN})[':\s]*(?:({DECIMAL_PATTERN})[\"'\s]*)?")
_TYPOGRAPHY = str.maketrans(
    {"\N{MINUS SIGN}": "-", "\N{EN DASH}": "-", "\N{MASCULINE ORDINAL INDICATOR}": "°"}
    | dict.fromkeys("\N{PRIME}\N{RIGHT SINGLE QUOTATION MARK}", "'")
    | dict.fromkeys("\N{DOUBLE PRIME}\N{RIGHT DOUBLE QUOTATION MARK}", '"')
)


class InvalidValueError(ValueError):
    """A value cannot be parsed. The message is a predicate that follows the value: "is not a number"."""


def parse_finite(value: Any, low: float = -math.inf, high: float = math.inf) -> float | None:
    """Return `value` as a float, or None if it is absent, 0/0, malformed, or outside `low` to `high`."""
    try:
        number = float(value)
    except (TypeError, ValueError, ArithmeticError):
        return None
    return number if math.isfinite(number) and low <= number <= high else None


def parse_location(lat: Any, lon: Any) -> tuple[float, float] | None:
    """Return `lat` and `lon` in degrees, or None if either is invalid. Receivers write (0, 0) for no fix."""
    lat = parse_finite(lat, -90, 90)
    lon = parse_finite(lon, -180, 180)
    return None if lat is None or lon is None or lat == lon == 0 else (lat, lon)


def parse_number(text: str) -> float:
    """Parse `text` as a number with a decimal point or comma, and optional digit grouping and unit."""
    if _PLAIN_NUMBER.fullmatch(text):
        return float(text)
    digits = re.sub(r"\s*(°|deg|m)$", "", normalize_typography(text))
    if grouped := _GROUPED_NUMBER.fullmatch(digits):
        digits = digits.replace(grouped[1] or grouped[2], "")
    number = parse_finite(digits.replace(",", "."))
    if number is None:
        raise InvalidValueError("is not a number")
    return number


def parse_coordinate(text: str, hemispheres: str) -> float:
    """Parse `text` as decimal degrees, or as degrees, minutes and seconds. `hemispheres` is "NS" or "EW"."""
    if _PLAIN_NUMBER.fullmatch(text):
        return float(text)
    digits = normalize_typography(text).upper()
    sign = 1
    if letters := re.findall(r"^[NSEW]|[NSEW]$", digits):
        if len(letters) > 1 or letters[0] not in hemispheres or "-" in digits:
            raise InvalidValueError(f"needs either a sign or one of {' and '.join(hemispheres)}")
        digits = digits.strip("NSEW ")
        sign = 1 if letters[0] == hemispheres[0] else -1
    match = _SEXAGESIMAL.fullmatch(digits)
    if not match:
        return sign * parse_number(digits.lower())
    degrees, minutes, seconds = (parse_number(group or "0") for group in match.groups()[1:])
    if max(minutes, seconds) >= 60:
        raise InvalidValueError("has more than 60 minutes or seconds")
    return (-1 if match[1] else sign) * (degrees + minutes / 60 + seconds / 3600)


def decode_text(value: Any) -> str:
    """Return a metadata `value` of any type as normalized text, up to its first NUL character."""
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value or "")
    return normalize_text(text.partition("\0")[0])


def normalize_text(text: str) -> str:
    """Return `text` in NFC form and encodable as UTF-8, also if it is a file name with invalid bytes."""
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", text.encode(errors="backslashreplace").decode())


def normalize_typography(text: str) -> str:
    """Replace typographic signs and full-width digits in `text`, and drop a spreadsheet's leading `'`."""
    return unicodedata.normalize("NFKC", text.translate(_TYPOGRAPHY)).strip().removeprefix("'")
