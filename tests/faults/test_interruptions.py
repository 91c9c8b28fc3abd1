"""Each stage is killed, runs out of disk space or receives SIGINT at random fault points, and is resumed."""

import math
import random
import shutil
import signal
from itertools import count

import pytest

from stages import check
from stages.errors import InputError
from stages.store.database import Database
from tests.support.artifacts import is_temporary, list_files, read_artifacts, read_content
from tests.support.fault_harness import STEPS

INJECTION_COUNTS = {"SIGKILL": 20, "disk_full": 3, "SIGINT": 1}
TESTED_STEPS = (
    "ingest",
    "depth",
    "index",
    "pair",
    "interpolate",
    "synth",
    "train",
    "generate",
    "generate_frames",
    "evaluate",
)

# A fault occurs within this fraction of the baseline's fault points, and the next run resumes from there.
_STRIDE_FRACTIONS = {"depth": 0.3, "synth": 0.3, "train": 0.3, "evaluate": 0.4}
_INCREMENTAL_SUFFIXES = ".sqlite", ".json", ".crc"
_EXPENSIVE_DIRECTORIES = "/depth/", "/clips/", "/cache/"


@pytest.mark.parametrize("fault", INJECTION_COUNTS)
@pytest.mark.parametrize("step", TESTED_STEPS)
def test_resumed_stage_matches_uninterrupted_run(harness, step, fault):
    baseline = harness.get_baseline(step)
    rng = random.Random(f"{step} {fault}")
    remaining_count = INJECTION_COUNTS[fault]
    fraction = _STRIDE_FRACTIONS.get(step, 1) * math.sqrt(INJECTION_COUNTS["SIGKILL"] / remaining_count)
    stride = math.ceil(baseline.fault_point_count * min(1, fraction))
    attempts = count()
    while remaining_count:
        assert next(attempts) < 100, "The fault does not stop the command."
        harness.restore_before(step)
        mtimes = _verify_finished_files(harness, baseline)
        is_complete = False
        while not is_complete:
            fault_point = rng.randint(1, stride) if remaining_count else 0
            max_file_bytes = rng.choice([0, 10, 300, 3000])
            result = harness.run_command(STEPS[step].command, fault, fault_point, max_file_bytes)
            previous_mtimes = mtimes
            mtimes = _verify_finished_files(harness, baseline)
            _assert_progress_preserved(previous_mtimes, mtimes, fault_point)
            was_injected = 0 < fault_point <= result.fault_point_count
            if result.exit_code:
                assert was_injected, result.output
                _assert_clean_exit(harness, fault, result)
                remaining_count -= 1
            else:
                # A command can succeed on a full disk if it fails to write only an optional file.
                is_complete = not (fault == "disk_full" and was_injected)
        assert read_artifacts(harness.directory) == baseline.artifacts
        assert not list(harness.directory.rglob(".*/"))


def _verify_finished_files(harness, baseline):
    """Assert that each file that a reader could open matches `baseline`. Return their modification times."""
    mtimes = {}
    for name, path in list_files(harness.directory).items():
        if not is_temporary(name) and not name.endswith(_INCREMENTAL_SUFFIXES) and ".unfinished/" not in name:
            assert read_content(path) == baseline.artifacts[name] or path.name == "model.safetensors", name
            mtimes[name] = path.stat().st_mtime_ns
    return mtimes


def _assert_progress_preserved(previous_mtimes, mtimes, fault_point):
    assert previous_mtimes.keys() <= mtimes.keys(), f"A file was lost at fault point {fault_point}."
    for name, previous_mtime in previous_mtimes.items():
        if any(directory in name for directory in _EXPENSIVE_DIRECTORIES):
            assert mtimes[name] == previous_mtime, f"{name} was computed twice."


def _assert_clean_exit(harness, fault, result):
    if fault == "SIGKILL":
        assert result.exit_code == -signal.SIGKILL, result.output
    elif fault == "SIGINT":
        assert result.exit_code == 130, result.output
        assert "Stopped." in result.output
    else:
        assert result.exit_code == 1, result.output
        assert result.output.count("Error: ") == 1, result.output
        assert "disk" in result.output or "Cannot write the video" in result.output
        names = list_files(harness.directory)
        assert not [name for name in names if is_temporary(name) and "journal" not in name]
    copy_directory = harness.root / "copy"
    for format_file in harness.directory.glob("*/swm.json"):
        shutil.rmtree(copy_directory, ignore_errors=True)
        _assert_readable(Database(shutil.copytree(format_file.parent, copy_directory)))


def _assert_readable(db):
    assert check.run(db).damaged == []
    try:
        db.stages.require_current("pair")
    except InputError as error:
        assert "Run: swm" in str(error)
