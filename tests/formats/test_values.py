import re
from datetime import UTC, datetime

import numpy as np
import pytest

from stages.formats import timestamps, values
from stages.formats.timestamps import parse_unix_time
from stages.formats.values import InvalidValueError, parse_coordinate


@pytest.mark.parametrize(
    "text",
    [
        "2024-05-03 13:00",
        "2024-05-03T22:00:00+09:00",
        "2024-05-03 22:00:00 GMT+9",
        "2024:05:03 13:00:00",
        "2024/5/3 1:00 PM",
        "2024. 5. 3. 오후 1:00:00",
        "03.05.2024 13:00",
        "3 May 2024 13:00 UTC",
        "20240503130000",
        "1714741200",
        "1714741200000",
    ],
)
def test_time_spellings_give_same_instant(text):
    assert parse_unix_time(text) == datetime(2024, 5, 3, 13, tzinfo=UTC).timestamp()


def test_sexagesimal_coordinates_round_trip():
    for degrees, minutes, seconds in np.random.default_rng(0).integers(0, 60, (50, 3)):
        value = degrees + minutes / 60 + (seconds + 0.5) / 3600
        assert parse_coordinate(f"{degrees}° {minutes}' {seconds}.5\" N", "NS") == pytest.approx(value)
        assert parse_coordinate(f"W {degrees} {minutes} {seconds},5", "EW") == pytest.approx(-value)
        assert parse_coordinate(f"-{degrees}:{minutes}:{seconds}.5", "NS") == pytest.approx(-value)


def test_fast_paths_match_general_parsers(monkeypatch):
    def get_result(parse, *arguments):
        try:
            return parse(*arguments)
        except InvalidValueError as error:
            return str(error)

    rng = np.random.default_rng(0)
    calls = []
    for _ in range(300):
        date = "20{:02}-{:02}-{:02}".format(*rng.integers(0, [100, 14, 33]))
        time = "{}{:02}:{:02}:{:02}".format(rng.choice(["T", " "]), *rng.integers(0, [26, 62, 62]))
        suffix = rng.choice(["", ".5", ".123456"]) + rng.choice(["", "Z", "+09:00", "-13:45", "+15:00"])
        calls += [(parse_unix_time, date), (parse_unix_time, date + time + suffix)]
        calls += [(parse_coordinate, f"{rng.normal(0, 90):.{rng.integers(9)}f}", "NS")]
    fast_results = [get_result(*call) for call in calls]
    monkeypatch.setattr(timestamps, "_ISO_8601", re.compile("(?!)"))
    monkeypatch.setattr(values, "_PLAIN_NUMBER", re.compile("(?!)"))
    assert fast_results == [get_result(*call) for call in calls]
