"""Parsing of dates and times as cameras write them and as people type them."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone

from dateutil import parser

from stages.formats.values import DECIMAL_PATTERN, InvalidValueError, normalize_typography, parse_number

_ISO_8601 = re.compile(
    r"20\d\d-\d\d-\d\d([T ]([01]\d|2[0-3]):\d\d:\d\d(\.\d{1,6})?(Z|[-+](0\d|1[0-3]):[0-5]\d)?)?", re.ASCII
)
_DEFAULT_DATES = datetime(2000, 1, 1), datetime(2004, 3, 3)  # they differ in year, month and day


def parse_unix_time(text: str) -> float:
    """Return Unix seconds for `text`: a date and time, or Unix seconds or milliseconds. No zone means UTC."""
    text = normalize_typography(text)
    if re.fullmatch(DECIMAL_PATTERN, text) and not re.fullmatch(r"(19|20)\d{6}(\d{6})?", text):
        number = parse_number(text)
        if 20_000 < number < 80_000:
            raise InvalidValueError(
                "looks like a spreadsheet's day count; format the column as a date and time"
            )
        if number >= 1e13:
            raise InvalidValueError("is too large for Unix seconds or milliseconds")
        return number / 1000 if number > 1e10 else number
    parsed = parse_datetime(text)
    return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()


def parse_datetime(text: str) -> datetime:
    """Parse `text` as a date and time, with its zone if it has one. The local time zone is never used."""
    text = re.sub(r"^(\d{4})[:.] ?(\d\d?)[:.] ?(\d\d?)\.?", r"\1-\2-\3", text.strip())
    if _ISO_8601.fullmatch(text):  # the common form, which this parses 100 times as fast as dateutil
        with suppress(ValueError):
            return datetime.fromisoformat(text)
    text = re.sub(r"(GMT|UTC) ?(?=[-+])", "", text)  # dateutil would read GMT+9 as nine hours west
    text = re.sub(
        r"(오전|오후) ?([\d:.]+)", lambda match: f"{match[2]} {'AM' if match[1] == '오전' else 'PM'}", text
    )
    text, extra_days = re.subn(r"(?<=[ T])24(?=:\d\d)", "00", text)
    try:
        parsed = _parse_unambiguous_date(text) + timedelta(days=extra_days)
    except (parser.ParserError, ArithmeticError):
        raise InvalidValueError("is not a date and time like 2024-05-31T14:30:00+09:00") from None
    if not 1900 <= parsed.year <= 2200:
        raise InvalidValueError("is not between the years 1900 and 2200")
    return parsed


def _parse_unambiguous_date(text: str) -> datetime:
    """Parse `text` under two opposite sets of assumptions. If the results differ, it is ambiguous."""
    if re.match(r"\d{4}", text):
        day_first_options = False, False
    else:
        day_first_options = bool(re.match(r"\d\d?\.\d\d?\.\d{4}", text)), True
    first, second = (
        parser.parse(text, default=default, dayfirst=day_first, tzinfos=_resolve_time_zone)
        for default, day_first in zip(_DEFAULT_DATES, day_first_options, strict=True)
    )
    if first != second:
        raise InvalidValueError("leaves the day or the month open; write the date as 2024-05-31")
    return first


def _resolve_time_zone(name: str | None, offset_s: int | None) -> timezone | None:
    if offset_s is None and name:
        raise InvalidValueError(f"has the zone name {name}; write an offset such as +09:00")
    if offset_s is not None and abs(offset_s) > 14 * 3600:
        raise InvalidValueError("has a zone offset of more than 14 hours")
    return None if offset_s is None else timezone(timedelta(seconds=offset_s))
