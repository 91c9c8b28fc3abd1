"""Each type of file is corrupted. An error names the file, and the command in that error restores it."""

import json
import re
import sqlite3
import struct
from contextlib import closing
from itertools import cycle
from typing import NamedTuple

import pytest

from stages import check
from stages.store.database import Database
from stages.workers import Workers
from tests.support.artifacts import read_artifacts
from tests.support.fault_harness import STEPS

_DRY_RUN = "generate --db db --route photos/route.geojson --model warp --size 64x32 --fps 1 --dry-run"
_GENERATE = _DRY_RUN.replace("--dry-run", "--out video.mp4")
_PAGE = "inspect --db city --html page.html"
_PAGE_WITHOUT_PHOTOS = f"{_PAGE} --thumbnails 0"


class FileCase(NamedTuple):
    step: str  # The file is corrupted after this step.
    pattern: str
    reader_command: str | None  # A command other than `swm check` that reads the file.
    repair_step: str


FILE_CASES = {
    "photo": FileCase("index_db", "db/photos/*/*", _GENERATE, "ingest"),
    "mask": FileCase("index_db", "db/masks/*/*", None, "ingest"),
    "points": FileCase("index_db", "db/points/*/*", None, "depth"),
    "depth": FileCase("index_db", "db/depth/*/*", _GENERATE, "depth"),
    "synthetic photo": FileCase("pair", "city/photos/*/*", _PAGE, "synth"),
    "synthetic depth": FileCase("pair", "city/depth/*/*", _PAGE, "synth"),
    "clip": FileCase("pair", "city/clips/*/*", _PAGE_WITHOUT_PHOTOS, "synth"),
    "interpolated clip": FileCase("interpolate", "city/clips/*/*", None, "interpolate"),
    "index": FileCase("index_db", "db/index.npy", _DRY_RUN, "index_db"),
    "pairs": FileCase("pair", "city/pairs.jsonl", _PAGE_WITHOUT_PHOTOS, "pair"),
    "ingest record": FileCase("index_db", "db/reports/ingest.json", _DRY_RUN, "ingest"),
    "synth record": FileCase("index", "city/reports/ingest.json", "index --db city", "synth"),
    "depth record": FileCase("index_db", "db/reports/depth.json", _DRY_RUN, "depth"),
    "index record": FileCase("index_db", "db/reports/index.json", _DRY_RUN, "index_db"),
    "catalog": FileCase("ingest", "db/catalogue.sqlite", None, "ingest"),
    "ingest tables": FileCase("ingest", "db/ingest.sqlite", None, "ingest"),
    "video record": FileCase("generate", "city/videos/*.json", _PAGE_WITHOUT_PHOTOS, "generate"),
    "video cameras": FileCase("generate", "city/videos/*.geojson", _PAGE_WITHOUT_PHOTOS, "generate"),
    "evaluation": FileCase("evaluate", "db/evaluations/*", None, "evaluate"),
    "holdout": FileCase("evaluate", "db/holdout/**/*.npz", None, "evaluate"),
}


def flip_bits(data):
    middle = len(data) // 2
    return data[:middle] + bytes(byte ^ 0x81 for byte in data[middle : middle + 3]) + data[middle + 3 :]


CORRUPTIONS = {
    "truncated": lambda data: data[: len(data) // 2],
    "empty": lambda _: b"",
    "bit flip": flip_bits,
}


def corrupt_file(harness, pattern, corruption, excluded_names=()):
    """Corrupt the first file that matches `pattern`, and return its relative path."""
    names = (str(path.relative_to(harness.directory)) for path in sorted(harness.directory.glob(pattern)))
    name = next(name for name in names if name not in excluded_names)
    path = harness.directory / name
    path.write_bytes(CORRUPTIONS[corruption](path.read_bytes()))
    return name


def find_corrupt_files(harness, name):
    """Check the database that contains the path `name`, and return the repair hint of each corrupt file."""
    report = check.run(Database(harness.directory / name.split("/")[0]), Workers(processes=1))
    return {str(finding.file.relative_to(harness.directory)): finding.remedy for finding in report.damaged}


def prepare_case(harness, case_name, corruption):
    case = FILE_CASES[case_name]
    excluded_names = harness.get_baseline("index").artifacts if case_name == "interpolated clip" else ()
    harness.restore_after(case.step)
    return corrupt_file(harness, case.pattern, corruption, excluded_names)


@pytest.mark.parametrize("corruption", CORRUPTIONS)
@pytest.mark.parametrize("case_name", FILE_CASES)
def test_check_reports_only_the_corrupt_file(harness, case_name, corruption):
    name = prepare_case(harness, case_name, corruption)
    assert list(find_corrupt_files(harness, name)) == [name]


@pytest.mark.parametrize(("case_name", "corruption"), list(zip(FILE_CASES, cycle(CORRUPTIONS))))
def test_suggested_command_restores_the_file(harness, case_name, corruption):
    case = FILE_CASES[case_name]
    name = prepare_case(harness, case_name, corruption)
    if case.reader_command:
        message = harness.run_command(case.reader_command).output
    else:
        message = f"{name} is corrupt. {find_corrupt_files(harness, name)[name]}"
    repair_command = STEPS[case.repair_step].command
    stage = repair_command.split()[0]
    assert re.search(f"{name} is corrupt.*(swm {stage}|{stage.title()} that)", message)
    harness.run_successfully(repair_command)
    assert find_corrupt_files(harness, name) == {}
    if case_name != "points":  # Its photo is solved again while the other poses are fixed.
        assert read_artifacts(harness.directory)[name] == harness.get_baseline(case.step).artifacts[name]


def test_check_reports_missing_file_and_exits_with_1(harness):
    harness.restore_after("index_db")
    path = next(harness.directory.glob("db/depth/*/*"))
    path.unlink()
    result = harness.run_command("check --db db --json")
    expected = {"file": str(path.relative_to(harness.directory)), "remedy": "Run: swm depth --db db"}
    assert result.exit_code == 1
    assert json.loads(result.output.splitlines()[-1])["damaged"] == [expected]


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_check_rewrites_corrupt_format_file(harness, corruption):
    harness.restore_after("index")
    corrupt_file(harness, "city/swm.json", corruption)
    output = harness.run_command("index --db city").output
    assert "swm.json is corrupt or missing. Run: swm check --db city" in output
    harness.run_successfully("check --db city")
    assert read_artifacts(harness.directory) == harness.get_baseline("index").artifacts


def test_ingest_backs_up_corrupt_catalog_and_accepts_restored_catalog(harness):
    harness.restore_after("index_db")
    path = harness.directory / "db/catalogue.sqlite"
    valid_content = path.read_bytes()
    corrupt_file(harness, "db/catalogue.sqlite", "truncated")
    assert "catalogue.sqlite is corrupt" in harness.run_command("inspect --db db").output
    path.write_bytes(valid_content)
    harness.run_successfully(STEPS["ingest"].command)
    assert read_artifacts(harness.directory) == harness.get_baseline("index_db").artifacts

    corrupt_file(harness, "db/catalogue.sqlite", "truncated")
    corrupt_content = path.read_bytes()
    harness.run_successfully(STEPS["ingest"].command)
    backups = [backup.read_bytes() for backup in path.parent.glob("catalogue.sqlite.damaged-*")]
    assert backups == [corrupt_content]
    assert "Run: swm depth" in harness.run_command("index --db db").output


def test_catalog_checksum_detects_bit_flip_but_allows_edit_and_rollback(harness):
    harness.restore_after("index_db")
    path = harness.directory / "db/catalogue.sqlite"
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript("CREATE TABLE notes AS SELECT randomblob(99999); DROP TABLE notes")
        assert find_corrupt_files(harness, "db") == {}
        connection.execute("PRAGMA secure_delete = 0")
        connection.execute("PRAGMA cache_size = 1")
        content_before_rollback = path.read_bytes()
        connection.execute("UPDATE photos SET author = hex(randomblob(9999))")
        connection.rollback()
    assert path.read_bytes() != content_before_rollback
    assert find_corrupt_files(harness, "db") == {}

    lat_bytes = struct.pack(">d", Database(path.parent).poses.list_rows()[0].lat)
    flipped_bytes = lat_bytes[:3] + bytes([lat_bytes[3] ^ 1]) + lat_bytes[4:]
    path.write_bytes(path.read_bytes().replace(lat_bytes, flipped_bytes))
    for command in _DRY_RUN, "inspect --db db", STEPS["depth"].command:
        assert "catalogue.sqlite is corrupt" in harness.run_command(command).output


def test_train_restores_files_derived_from_its_state(harness):
    harness.restore_after("train")
    cache_names = [
        corrupt_file(harness, "run/cache/text*", "truncated"),
        corrupt_file(harness, "run/cache/[0-9a-f]*", "bit flip"),
    ]
    for name in "run.json", "curve.json", "model.safetensors":
        corrupt_file(harness, f"run/{name}", "bit flip")
    output = harness.run_successfully(STEPS["train"].command).output
    assert all(f"{name} is corrupt" in output for name in cache_names)
    assert read_artifacts(harness.directory) == harness.get_baseline("train").artifacts


def test_train_never_resumes_from_corrupt_state(harness):
    baseline = harness.get_baseline("train")
    harness.restore_after("train")
    state_path = harness.directory / "run/state.pt"
    for corruption in reversed(CORRUPTIONS):
        state_path.write_bytes((baseline.directory / "run/state.pt").read_bytes())
        corrupt_file(harness, "run/state.pt", corruption)
        output = harness.run_command(STEPS["train"].command).output
        assert "run/state.pt is corrupt or missing. Delete it" in output
    state_path.unlink()
    harness.run_successfully(STEPS["train"].command)
    assert read_artifacts(harness.directory) == baseline.artifacts
