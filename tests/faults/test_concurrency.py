"""Commands that run concurrently, and the files that a killed command leaves behind."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import pytest

from stages.errors import InputError
from stages.store.clips import list_clip_ids, load_clip, remove_clip
from stages.store.database import Database
from stages.store.queries import summarize_catalog
from stages.store.schema import Pose
from stages.utils.filesystem import remove_abandoned_staging, staging_directory
from stages.utils.serialization import write_json
from tests.support.artifacts import is_temporary
from tests.support.fault_harness import STEPS

EXIT_WHILE_STAGING = """
import os, pathlib, sys
from stages.utils.filesystem import staging_directory

with staging_directory(pathlib.Path(sys.argv[1])) as directory:
    (directory / "incomplete").touch()
    os._exit(0)
"""

# With a cache of one page, SQLite writes to the file before the transaction is committed.
EXIT_DURING_TRANSACTION = """
import os, sqlite3, sys

connection = sqlite3.connect(sys.argv[1])
connection.execute("PRAGMA cache_size = 1")
connection.execute("UPDATE poses SET lat = 1.5")
os._exit(0)
"""


@pytest.mark.parametrize(
    ("command", "output_pattern"),
    [
        (STEPS["generate"].command, "video.mp4"),
        (
            "evaluate --db city --metrics psnr --size 64x32 --sequences 1 --save saved",
            "city/evaluations/*.json",
        ),
        ("exchange export posed --db city {area}", "posed"),
        (STEPS["train"].command, "run/model.safetensors"),
    ],
)
def test_reader_discards_its_output_after_concurrent_write(harness, command, output_pattern):
    harness.get_baseline("train")
    harness.restore_after("pair")
    pose = Database(harness.directory / "city").poses.list_rows()[0]
    command = command.format(area=f"--lat {pose.lat} --lon {pose.lon} --radius 1")
    result = harness.run_command(command, "concurrent_write", fault_point=1)
    assert result.exit_code == 2, result.output
    assert "changed city while this one read it" in result.output
    assert not list(harness.directory.glob(output_pattern))


def test_reader_ignores_writer_of_unrelated_stage(harness):
    expected = (harness.get_baseline("generate").directory / "video.mp4").read_bytes()
    harness.restore_after("pair")
    db = Database(harness.directory / "city")
    with db.lock_for_writing():
        db.stages.invalidate_record("pair")
        harness.run_successfully(STEPS["generate"].command)
    assert (harness.directory / "video.mp4").read_bytes() == expected


def test_clip_removed_by_writer_is_not_reported_as_corrupt(harness):
    harness.restore_after("pair")
    db = Database(harness.directory / "city")
    clip_id = list_clip_ids(db)[0]
    with pytest.raises(InputError, match="Another swm command changed"), db.guard_reads():
        db.stages.invalidate_record("pair")
        remove_clip(db, clip_id)
        load_clip(db, clip_id)


def test_concurrent_creators_all_open_the_database(tmp_path):
    barrier = Barrier(4)

    def create_database(root):
        barrier.wait()
        return len(Database.create(root).photos)

    with ThreadPoolExecutor(4) as pool:
        for root in (tmp_path / str(index) for index in range(10)):
            assert list(pool.map(create_database, [root] * 4)) == [0] * 4
            assert sorted(path.name for path in root.iterdir()) == ["catalogue.sqlite", "swm.json"]


def test_staging_directory_is_removed_only_after_its_process_exits(tmp_path):
    (tmp_path / ".user.partial").touch()
    with staging_directory(tmp_path) as active_directory:
        subprocess.run([sys.executable, "-c", EXIT_WHILE_STAGING, tmp_path], check=True)
        assert active_directory.exists()
        assert list(tmp_path.glob("*/incomplete"))
        remove_abandoned_staging(tmp_path)
        assert active_directory.exists()
        assert not list(tmp_path.glob("*/incomplete"))
    assert [path.name for path in tmp_path.iterdir()] == [".user.partial"]


def test_writer_removes_temporary_files_without_listing_items(tmp_path, monkeypatch):
    db = Database.create(tmp_path)
    listed_directories = set()
    unfinished_write = db.write_item("depth", "ab12")
    temporary_path = unfinished_write.__enter__()
    temporary_path.touch()
    assert is_temporary(temporary_path.name)

    def record_calls(list_directory):
        # Path drops the trailing separator that glob passes on some Python versions.
        return lambda directory: listed_directories.add(Path(directory)) or list_directory(directory)

    for name in "scandir", "listdir":
        monkeypatch.setattr(os, name, record_calls(getattr(os, name)))
    with db.lock_for_writing():
        assert not temporary_path.exists()
    assert tmp_path / "depth" in listed_directories
    assert tmp_path / "depth/ab" not in listed_directories


def test_transaction_of_killed_process_is_rolled_back(tmp_path):
    db = Database.create(tmp_path)
    db.poses.write_rows(Pose(f"{index:020x}", "given", *[0.0] * 7) for index in range(2000))
    subprocess.run([sys.executable, "-c", EXIT_DURING_TRANSACTION, tmp_path / "catalogue.sqlite"], check=True)
    assert (tmp_path / "catalogue.sqlite-journal").stat().st_size > 4096
    assert summarize_catalog(db).photo_count == 0
    assert set(db.poses.iter_columns("lat")) == {(0.0,)}


def test_stage_record_is_synced_after_its_items(tmp_path, monkeypatch):
    db = Database.create(tmp_path)
    item_path = db.get_item_path("depth", "ab12")
    synced_inodes = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced_inodes.append(os.fstat(descriptor).st_ino))
    with db.lock_for_writing():
        write_json(item_path, "map")
        db.stages.save_record("depth", {})
    record_index = synced_inodes.index((tmp_path / "reports/depth.json").stat().st_ino)
    assert {path.stat().st_ino for path in (item_path, *item_path.parents[:3])} <= set(
        synced_inodes[:record_index]
    )
