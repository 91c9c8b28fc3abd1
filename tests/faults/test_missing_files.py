"""Each top-level entry of a database is deleted. `swm check` names it, and suggests a working repair."""

import json
import re
import shutil

import pytest

from stages.store.database import Database
from tests.support.artifacts import read_artifacts
from tests.support.fault_harness import STEPS

# The step after which each database is complete, and the entries that contain its results.
LAST_STEPS = {"db": "index_db", "city": "pair"}
ENTRIES = {
    "db": "catalogue.sqlite depth index.npy ingest.sqlite masks photos points reports settings swm.json",
    "city": "catalogue.sqlite clips depth index.npy pairs.jsonl photos reports settings swm.json",
}
# Instances are optional until `swm depth` has tracked them, and it detects any that are missing.
CACHE_ENTRIES = {".lock", "checklists", "clips.json", "instances"}
CASES = [(name, entry) for name, entries in ENTRIES.items() for entry in entries.split()]


def delete_entry(path):
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink()


def run_suggested_command(harness, message):
    """Run the first command that `message` names, with no settings."""
    command = re.search(r"swm (\w+(?: PHOTOS)? --db \w+)", message)[1]
    return harness.run_command(command.replace("PHOTOS", "photos"))


def run_check(harness, name):
    output = harness.run_command(f"check --db {name} --json").output
    return output, json.loads(output.splitlines()[-1])["damaged"]


@pytest.mark.parametrize("name", ENTRIES)
def test_cases_cover_every_entry(harness, name):
    stored_entries = {
        path.name for path in (harness.get_baseline(LAST_STEPS[name]).directory / name).iterdir()
    }
    assert stored_entries - CACHE_ENTRIES == set(ENTRIES[name].split())


@pytest.mark.parametrize(("name", "entry"), CASES)
def test_check_reports_missing_entry_with_working_repair(harness, name, entry):
    step = LAST_STEPS[name]
    harness.restore_after(step)
    delete_entry(harness.directory / name / entry)
    output, findings = run_check(harness, name)
    assert f"{name}/{entry}" in output
    for repair_hint in dict.fromkeys(finding["remedy"] for finding in findings):
        result = run_suggested_command(harness, repair_hint)
        assert result.exit_code == 0, result.output
    # A later stage is stale if its input was recomputed, and then the error of the last step names it.
    for _ in range(3):
        result = harness.run_command(STEPS[step].command)
        if result.exit_code == 0:
            break
        assert run_suggested_command(harness, result.output).exit_code == 0
    assert result.exit_code == 0, result.output
    assert run_check(harness, name)[1] == []
    assert read_artifacts(harness.directory).keys() == harness.get_baseline(step).artifacts.keys()


@pytest.mark.parametrize("command", ["ingest photos --db db", "depth --db db", "inspect --db db", "index"])
def test_command_suggests_working_repair_for_missing_format_file(harness, command):
    harness.restore_after("index_db")
    (harness.directory / "db/swm.json").unlink()
    result = harness.run_command(command)
    assert result.exit_code == 2
    assert "swm.json is corrupt or missing" in result.output
    assert run_suggested_command(harness, result.output).exit_code == 0
    harness.run_successfully(command)
    assert Database(harness.directory / "db").stages.get_state("index") == "current"


@pytest.mark.parametrize("name", ["removed.json", "settings/depth.json"])
def test_check_reports_corrupt_removals_or_settings(harness, name):
    harness.restore_after("index_db")
    (harness.directory / "db" / name).write_text("{")
    assert [finding["file"] for finding in run_check(harness, "db")[1]] == [f"db/{name}"]
