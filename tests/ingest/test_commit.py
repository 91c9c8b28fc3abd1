"""The database is the same regardless of workers, interruptions and repaired corruption."""

import errno
import itertools
import os
import shutil
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from stages.errors import InputError
from stages.ingest import Capture, IngestSettings, Tags, run, scheduler
from stages.store.database import Database
from stages.store.images import load_mask, load_photo
from stages.store.ingest_tables import IngestTables
from stages.store.sqlite import Table
from stages.workers import Workers
from tests.support.anonymization import patch_detector
from tests.support.photos import (
    make_image,
    write_photo,
)

NO_BLUR_SETTINGS = IngestSettings(blur=False)


class SimulatedKill(BaseException):
    pass


def take_snapshot(db):
    files = (path for path in db.root.rglob("*") if path.suffix in (".jpg", ".png", ".npz"))
    tables = IngestTables(db)
    records = [replace(record, file_signatures="") for record in tables.stored_images.list_rows()]
    stored = {path.relative_to(db.root): path.read_bytes() for path in files}
    return db.photos.list_rows(), records, tables.source_files.list_rows(), stored


def write_mask(path):
    Image.fromarray(np.tri(64, 96, dtype=bool)).save(path)


@pytest.fixture
def disabled_fsync(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)


@pytest.mark.slow
def test_parallel_run_matches_single_process_run(tmp_path, directory, monkeypatch):
    class CustomSource(list):
        """A source whose `fetch` cannot be pickled."""

    for index in range(12):
        write_photo(directory / f"{index % 3}/{index}.jpg")
    shutil.copy(directory / "0/0.jpg", directory / "2/twin.jpg")
    write_mask(directory / "2/mask.png")
    (directory / "1/broken.jpg").write_bytes((directory / "1/1.jpg").read_bytes()[:-40])
    lock = threading.Lock()
    path = write_photo(tmp_path / "custom.jpg")
    tags = Tags(lat=1, lon=2, projection="perspective")
    custom_source = CustomSource(
        [Capture("custom", "custom", "", "", tags, lambda: lock and path.read_bytes())]
    )
    results = []
    for processes, batch_size in (1, 64), (2, 2):
        monkeypatch.setattr(scheduler, "_MAX_BATCH_SIZE", batch_size)
        db = Database.create(tmp_path / str(processes))
        results.append(
            (
                run(db, [directory, custom_source], NO_BLUR_SETTINGS, Workers(processes=processes)),
                take_snapshot(db),
            )
        )
    assert results[0] == results[1]
    assert (results[0][0].added, [skip.file for skip in results[0][0].skipped]) == (
        13,
        ["1/broken.jpg", "2/twin.jpg"],
    )


@pytest.mark.slow
def test_resumed_run_matches_uninterrupted_run_at_every_write(
    tmp_path, directory, db, run_ingest, monkeypatch, disabled_fsync
):
    """The run retags, masks, blurs, adds, moves a photo to another sequence and skips a duplicate."""
    rows = "file,lat,lon,sequence\n" + "".join(f"{name}.jpg,,,one\n" for name in "abc")
    for seed, name in enumerate("abcd"):
        write_photo(directory / f"{name}.jpg", make_image(seed))
    (directory / "photos.csv").write_text(rows)
    run_ingest(author="First")
    write_photo(directory / "a.jpg", make_image(0), location=(37.5666, 126.978))
    (directory / "photos.csv").write_text(rows.replace("b.jpg,,,one", "b.jpg,,,two"))
    write_mask(directory / "c.mask.png")
    shutil.copy(write_photo(directory / "e.jpg"), directory / "f.jpg")
    patch_detector(monkeypatch)
    monkeypatch.setattr(scheduler, "_MAX_BATCH_SIZE", 4)
    settings = IngestSettings()
    remaining_writes = None

    def wrap_write(write, is_write=lambda *_, **__: True):
        def write_or_kill(*arguments, **options):
            if threading.current_thread() is threading.main_thread() and is_write(*arguments, **options):
                nonlocal remaining_writes
                if remaining_writes is not None and (remaining_writes := remaining_writes - 1) < 0:
                    raise SimulatedKill
            return write(*arguments, **options)

        return write_or_kill

    write_rows = wrap_write(Table.write_rows, lambda _, rows, delete_ids: rows or delete_ids)
    monkeypatch.setattr(
        Table,
        "write_rows",
        lambda table, rows, delete_ids=(): write_rows(table, list(rows), list(delete_ids)),
    )
    monkeypatch.setattr(Path, "replace", wrap_write(Path.replace))
    monkeypatch.setattr(Path, "unlink", wrap_write(Path.unlink, lambda path, **_: path.suffix == ".jpg"))
    expected_db = Database(shutil.copytree(db.root, tmp_path / "expected"))
    run(expected_db, [directory], settings)
    assert [(photo.name, photo.author) for photo in expected_db.photos.list_rows(sequence="one")] == [
        ("a.jpg", "First"),
        ("c.jpg", "First"),
    ]
    before = take_snapshot(db)
    expected = take_snapshot(expected_db)
    for write_count in itertools.count():
        killed_db = Database(shutil.copytree(db.root, tmp_path / str(write_count)))
        remaining_writes = write_count
        try:
            run(killed_db, [directory], settings)
            break
        except SimulatedKill:
            remaining_writes = None
        if token := killed_db.stages.get_content_token("ingest"):
            is_unchanged = token == db.stages.get_content_token("ingest")
            assert killed_db.photos.list_rows() == (before if is_unchanged else expected)[0]
        run(killed_db, [directory], settings)
        assert take_snapshot(killed_db) == expected, write_count
    assert write_count > 20


def test_full_disk_aborts_run(directory, db, run_ingest, monkeypatch):
    def raise_disk_full(path, data):
        raise OSError(errno.ENOSPC, "No space left on device")

    write = Path.write_bytes
    write_photo(directory / "a.jpg")
    monkeypatch.setattr(
        Path,
        "write_bytes",
        lambda path, data: (raise_disk_full if path.suffix == ".jpg" else write)(path, data),
    )
    with pytest.raises(OSError, match="No space"):
        run_ingest()
    assert db.stages.get_state("ingest") == "missing" and not list(db.root.glob(".*draft*"))


@pytest.mark.parametrize(("item_type", "load"), [("photos", load_photo), ("masks", load_mask)])
@pytest.mark.parametrize(
    "corrupt_bytes", [lambda data: data[:-30] + bytes(30), lambda data: data[:-25] + b"?" + data[-24:]]
)
def test_corruption_with_same_size_and_mtime_is_reported_and_repaired(
    directory, db, run_ingest, ingest_single_photo, item_type, load, corrupt_bytes
):
    write_photo(directory / "a.jpg")
    write_mask(directory / "mask.png")
    id = ingest_single_photo().id
    path = db.get_item_path(item_type, id)
    before = take_snapshot(db), db.stages.get_content_token("ingest")
    status = path.stat()
    path.write_bytes(corrupt_bytes(path.read_bytes()))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(InputError, match=rf"{path.name} is corrupt.*swm ingest"):
        load(db, id)
    run_ingest()
    assert (
        take_snapshot(db),
        db.stages.get_content_token("ingest"),
    ) == before and not db.corruption.list_ids(item_type)


def test_missing_image_is_restored_after_ingesting_another_source(
    tmp_path, directory, db, run_ingest, ingest_single_photo
):
    write_photo(directory / "a.jpg")
    path = db.get_item_path("photos", ingest_single_photo().id)
    path.unlink()
    run_ingest(write_photo(tmp_path / "other/b.jpg"))
    run_ingest()
    assert path.exists()


@pytest.mark.parametrize("name", ["catalogue.sqlite", "ingest.sqlite"])
def test_corrupt_sqlite_file_is_reported_and_refilled(directory, db, run_ingest, name):
    write_photo(directory / "a.jpg")
    run_ingest()
    before = take_snapshot(db)
    (db.root / name).write_bytes(b"corrupt" * 1000)
    with pytest.raises(InputError, match=rf"{name} is corrupt"):
        run_ingest()
    run(Database.create(db.root), [directory], NO_BLUR_SETTINGS)
    assert take_snapshot(db) == before
