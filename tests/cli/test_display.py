import json
import logging
import subprocess
import sys
from io import StringIO
from types import SimpleNamespace

import pytest
from rich.console import Console

from stages.utils.progress import track_progress
from swm_cli import display

ESCAPE_CODES = "a\x1b]0;title\x07\r\x9b2J"
UNSAFE_TEXT = ESCAPE_CODES + "\u202e\udce9"


@pytest.fixture
def clock(monkeypatch):
    """A clock that advances only when a test adds to `seconds`."""
    clock = SimpleNamespace(seconds=1000.0)
    monkeypatch.setattr(display, "monotonic", lambda: clock.seconds)
    return clock


def simulate_work(clock, items, description, seconds_per_item):
    for _ in track_progress(items, description):
        clock.seconds += seconds_per_item


def test_long_job_prints_throttled_progress_lines(clock, capsys):
    with display.show_progress():
        simulate_work(clock, range(1500), "Reading photos", 1 / 64)
        simulate_work(clock, iter(range(2)), "Checking", 4)
    output = capsys.readouterr()
    assert output.out == ""
    assert output.err.splitlines() == [
        "[0:00:10] Reading photos: 640 of 1,500",
        "[0:00:20] Reading photos: 1,280 of 1,500",
        "[0:00:31] Checking: 2",
    ]


def test_short_job_prints_no_progress(clock, capsys):
    with display.show_progress():
        simulate_work(clock, range(9), "Reading photos", 1)
    assert capsys.readouterr().err == ""


def test_terminal_gets_progress_bar_instead_of_lines(clock, monkeypatch):
    terminal = StringIO()
    monkeypatch.setattr(display, "console", Console(file=terminal, force_terminal=True, _environ={}))
    with display.show_progress():
        simulate_work(clock, range(3), "Reading photos", 60)
    assert "0/3" in terminal.getvalue()
    assert "of 3" not in terminal.getvalue()


@pytest.mark.parametrize("arguments", [["index", "--db"], ["index"], []])
@pytest.mark.slow
def test_errors_escape_control_characters(run_swm, arguments):
    message = run_swm(*arguments, ESCAPE_CODES, exit_code=2).stderr
    assert "title" in message
    assert message.replace("\n", "").isprintable()


def test_warnings_and_summaries_escape_control_characters(capsys):
    with display.show_progress():
        logging.getLogger("stages.test").warning(UNSAFE_TEXT)
    display.show_result({"name": UNSAFE_TEXT}, UNSAFE_TEXT, as_json=True)
    output = capsys.readouterr()
    assert output.err.splitlines() == [r"a\x1b]0;title\x07\r\x9b2J\u202e\udce9"] * 2
    assert output.out.strip().isprintable()
    assert json.loads(output.out) == {"name": UNSAFE_TEXT}


def test_library_warnings_escape_control_characters():
    code = f"""
import logging, warnings
from swm_cli import display
display.capture_warnings()
warnings.warn({UNSAFE_TEXT!a})
logging.getLogger("library").warning({UNSAFE_TEXT!a})
"""
    message = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert message.count("title") >= 2
    assert message.replace("\n", "").isprintable()
