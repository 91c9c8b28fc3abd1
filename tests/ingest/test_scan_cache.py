"""A rerun reads only the directories that changed, with the same result as if it had read them all."""

import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from stages.ingest import IngestSettings, run
from stages.ingest.sources import photo_directory
from stages.store.database import Database
from stages.store.ingest_tables import open_ingest_tables
from stages.store.sqlite import open_transaction
from tests.support.photos import SEOUL, make_image, write_photo


@pytest.fixture
def scanned_names(monkeypatch):
    """The names of the directories in which an image header was read."""
    names = set()
    read_image_tags = photo_directory.read_image_tags

    def record_read(path, *arguments):
        names.add(path.parent.name)
        return read_image_tags(path, *arguments)

    monkeypatch.setattr(photo_directory, "read_image_tags", record_read)
    return names


@pytest.mark.slow
def test_only_changed_directories_are_read(directory, db, run_ingest, scanned_names, monkeypatch):
    for name in "x/1.jpg", "x/2.jpg", "y/1.jpg":
        write_photo(directory / name)
    write_photo(directory / "x/lost.jpg", location=None)
    table = "file,lat,lon,heading\nx/1.jpg,,,10\nnone.jpg,,,10\n"
    (directory / "photos.csv").write_text(table)
    first = run_ingest()

    def rerun_ingest():
        scanned_names.clear()
        return run_ingest()

    with monkeypatch.context() as patch:
        patch.setattr(photo_directory, "read_photos_csv", None)
        assert rerun_ingest() == replace(first, added=0, unchanged=3) and not scanned_names
    write_photo(directory / "z/1.jpg")
    (directory / "photos.csv").write_text(table + "z/1.jpg,,,20\n")
    assert (rerun_ingest().added, scanned_names) == (1, {"z"})
    status = (directory / "y/1.jpg").stat()
    write_photo(directory / "y/1.jpg", location=(38.5665, 126.978))
    os.utime(directory / "y/1.jpg", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert (rerun_ingest().updated, scanned_names) == (1, {"y"})


@pytest.mark.parametrize("history", ["subdirectory first", "earlier release"])
@pytest.mark.slow
def test_subdirectory_keeps_entries_of_ancestor_sidecar(tmp_path, directory, db, run_ingest, history):
    for name in "x/1.jpg", "x/deep/2.jpg", "y/1.jpg":
        write_photo(directory / name)
    (directory / "photos.csv").write_text(
        "file,lat,lon\nx/1.jpg,1,1\n2.jpg,2,2\ny/1.jpg,3,3\nx/new.jpg,4,4\n"
    )
    if history == "subdirectory first":
        run_ingest(directory / "x")
    run_ingest()
    if history == "earlier release":
        with open_transaction(db.root / "ingest.sqlite") as connection:
            connection.executescript("DROP TABLE manifests; DROP TABLE visits; DROP TABLE holders")
    before = db.photos.list_rows()
    for source in "x", "x/deep", "x/1.jpg":
        report = run_ingest(directory / source)
        assert (report.updated, report.skipped, db.photos.list_rows()) == (0, [], before)
    run_ingest(write_photo(directory / "x/new.jpg", location=None).parent)
    assert db.photos.list_rows(name="new.jpg")[0].lat == 4
    other_db = Database.create(tmp_path / "other")  # It has never ingested that photos.csv.
    run(other_db, [directory / "y"], IngestSettings(blur=False))
    assert other_db.photos.list_rows()[0].lat == pytest.approx(SEOUL[0])


@pytest.mark.slow
def test_duplicate_of_cached_photo_is_detected(directory, run_ingest):
    write_photo(directory / "x/1.jpg")
    run_ingest()
    shutil.copytree(directory / "x", directory / "y")
    for _ in range(2):
        report = run_ingest()
        assert (report.unchanged, [skip.reason for skip in report.skipped]) == (
            1,
            ["it is a duplicate of x/1.jpg"],
        )
    shutil.rmtree(directory / "x")
    assert (run_ingest().unchanged, run_ingest().skipped) == (1, [])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_cached_run_matches_uncached_run(tmp_path, directory, db, seed):
    rng = np.random.default_rng(seed)
    uncached_db = Database.create(tmp_path / "uncached")
    names = [f"{parent}/{index}.jpg" for parent in "xyz" for index in range(2)]

    def retag_photo(name):
        camera = {"DateTimeOriginal": f"2024:05:31 12:0{rng.integers(6)}:00"}
        write_photo(directory / name, make_image(list(name.encode())), camera=camera)

    def write_sidecar(_):
        rows = (f"{name},,,{rng.choice(['', 'one', 'two'])}\n" for name in rng.choice(names, 4, False))
        (directory / "photos.csv").write_text("file,lat,lon,sequence\n" + "".join(rows))

    def write_mask(name):
        Image.fromarray(np.tri(64, 96, rng.integers(9), bool)).save(
            (directory / name).with_suffix(".mask.png")
        )

    def delete_stored_image(_):
        id = rng.choice([photo.id for photo in db.photos.list_rows()])
        for database in db, uncached_db:
            database.get_item_path("photos", id).unlink(missing_ok=True)

    for name in names[::2]:
        retag_photo(name)
    for step in range(12):
        if step:
            rng.choice([retag_photo, retag_photo, write_sidecar, write_mask, delete_stored_image])(
                str(rng.choice(names))
            )
        source = directory / rng.choice(["", "", "", "x", "y"])
        settings = IngestSettings(blur=False, sequence_gap_s=rng.choice([120, 120, 120, 60]))
        scans = open_ingest_tables(uncached_db).directory_scans
        scans.delete_rows([scan.id for scan in scans.list_rows()])
        assert run(db, [source], settings) == run(uncached_db, [source], settings)
        assert db.photos.list_rows() == uncached_db.photos.list_rows()
        assert {file.name for file in db.root.rglob("*.??g")} == {
            file.name for file in uncached_db.root.rglob("*.??g")
        }


def test_cached_photo_is_updated_when_its_rank_changes(directory, run_ingest):
    for name, minute in ("x", 1), ("y", 0):
        write_photo(directory / name / "1.jpg", camera={"DateTimeOriginal": f"2024:05:31 12:0{minute}:00"})
        (directory / name / "photos.csv").write_text("file,lat,lon,sequence\n1.jpg,,,walk\n")
        report = run_ingest()
    assert (report.added, report.updated, report.unchanged) == (1, 1, 0)
