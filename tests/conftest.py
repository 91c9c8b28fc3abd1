import os
import subprocess
import sys
from pathlib import Path

import pytest

PROJECT_ROOT = Path(__file__).parents[1]
REAL_DATA_DIRECTORY = PROJECT_ROOT.parent / "shared" / "data"

# The detector takes seconds to load, so only the tests that set `objects` use it. Subprocesses inherit this.
os.environ["SWM_OBJECTS"] = "0"


def pytest_configure():
    # A subprocess in another working directory would otherwise import whichever checkout is installed.
    os.environ["PYTHONPATH"] = os.pathsep.join(
        filter(None, [os.environ.get("PYTHONPATH"), str(PROJECT_ROOT)])
    )


@pytest.fixture(scope="session")
def real_data():
    if not REAL_DATA_DIRECTORY.is_dir():
        pytest.skip(f"no real street photos at {REAL_DATA_DIRECTORY}")
    return REAL_DATA_DIRECTORY


@pytest.fixture(scope="session")
def run_swm():
    """Return a function that runs the command line in a subprocess and checks its exit code."""

    def run_command(*arguments, exit_code=0, cwd=None):
        command = [sys.executable, "-m", "swm_cli", *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, cwd=cwd)
        assert result.returncode == exit_code, result.stderr
        assert "Traceback" not in result.stderr
        return result

    return run_command


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Escape the surrogates of non-UTF-8 file names in captured output, which xdist cannot serialize."""
    report = yield
    report.sections = [
        (title, text.encode(errors="backslashreplace").decode()) for title, text in report.sections
    ]
    return report
