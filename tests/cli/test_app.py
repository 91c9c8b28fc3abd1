import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from stages.store.database import Database

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]


def test_version_option_prints_project_version(run_swm):
    assert run_swm("--version").stdout == f"swm {PROJECT['version']}\n"


def test_bad_input_exits_with_2_and_suggests_command(run_swm, tmp_path):
    result = run_swm("index", "--db", tmp_path / "nothing", "--json", exit_code=2)
    assert "swm ingest PHOTOS --db" in result.stderr
    assert result.stdout == ""


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_during_startup_exits_without_traceback(signal_number):
    module, function = PROJECT["scripts"]["swm"].split(":")
    code = f"""
import signal, sys

def interrupt_import(event, arguments):
    if event == "import" and arguments[0] == "typer":
        signal.raise_signal({signal_number})

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(interrupt_import)
from {module} import {function}
{function}()
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (128 + signal_number, "Stopped.\n")


@pytest.mark.slow
def test_teardown_of_torch_prints_nothing(run_swm, tmp_path):
    db = Database.create(tmp_path / "db")
    result = run_swm("train", "--db", db.root, "--out", tmp_path / "run", exit_code=2)
    assert result.stderr.splitlines()[-1].startswith("Error: ")
