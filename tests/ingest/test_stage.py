"""Reruns, custom sources and the command line."""

import json
import os
import shutil

import numpy as np
import pytest
from PIL import Image

from stages.errors import InputError
from stages.ingest import preprocess
from stages.store.database import Database
from stages.store.images import load_mask, load_photo
from tests.support.ingested_photos import MockProvider
from tests.support.photos import make_image, write_photo, write_walk


def get_content_token(db):
    return db.stages.get_content_token("ingest")


def test_rerun_decodes_nothing_even_after_directory_moves(tmp_path, directory, db, run_ingest, monkeypatch):
    write_walk(directory, [("a", 0, 0), ("b", 5, 9)])
    run_ingest()
    before = get_content_token(db), db.photos.list_rows()
    monkeypatch.setattr(preprocess, "decode_capture", None)
    for source in directory, shutil.copytree(directory, tmp_path / "moved"), tmp_path:
        report = run_ingest(source)
        assert (report.added, report.updated, report.unchanged) == (0, 0, 2)
        assert (get_content_token(db), db.photos.list_rows()) == before


def test_each_change_updates_photo_and_content_token(directory, db, run_ingest):
    write_walk(directory, [("a", 0, 0), ("b", 5, 9)])
    run_ingest()
    id = db.photos.list_rows()[0].id
    tokens = [get_content_token(db)]

    def assert_rerun_updates(updated=1, **settings):
        report = run_ingest(**settings)
        assert (report.added, report.updated, report.photos) == (0, updated, 2)
        assert get_content_token(db) not in tokens
        tokens.append(get_content_token(db))

    (directory / "photos.csv").write_text("file,lat,lon,heading\na.jpg,,,10\n")
    assert_rerun_updates()
    assert db.photos[id].heading == 10
    Image.fromarray(np.tri(64, 96, dtype=bool)).save(directory / "a.mask.png")
    assert_rerun_updates()
    assert not load_mask(db, id).all()
    (directory / "a.mask.png").unlink()
    assert_rerun_updates()
    assert load_mask(db, id) is None
    assert_rerun_updates(updated=2, max_width=64)
    assert db.photos[id].width == load_photo(db, id).shape[1] == 64


def test_retagged_file_replaces_photo_and_reused_name_does_not(directory, db, run_ingest):
    write_photo(directory / "a.jpg", make_image(1), location=(10, 10))
    run_ingest()
    write_photo(directory / "a.jpg", make_image(1), location=(20, 20))
    assert run_ingest().updated == 1
    assert len(list(db.root.rglob("*.jpg"))) == 1
    write_photo(directory / "a.jpg", make_image(2), location=(30, 30))
    assert run_ingest().added == 1
    assert sorted(photo.lat for photo in db.photos.list_rows()) == [20, 30]


def test_corrupt_image_is_restored_without_invalidating_later_stages(
    directory, db, run_ingest, ingest_single_photo
):
    write_photo(directory / "a.jpg")
    id = ingest_single_photo().id
    before = get_content_token(db), db.get_item_path("photos", id).read_bytes()
    db.get_item_path("photos", id).write_bytes(b"corrupt")
    run_ingest()
    assert (get_content_token(db), db.get_item_path("photos", id).read_bytes()) == before


def test_failed_run_leaves_stage_current(tmp_path, directory, db, run_ingest):
    write_photo(directory / "a.jpg")
    run_ingest()
    before = get_content_token(db)
    with pytest.raises(InputError, match="no GPS position"):
        run_ingest(write_photo(tmp_path / "b.jpg", location=None))
    assert db.stages.get_state("ingest") == "current" and get_content_token(db) == before


def test_custom_source_resumes_without_fetching_again(directory, db, run_ingest):
    with pytest.raises(InputError):
        run_ingest(MockProvider(directory, 70, fail_at=68))
    assert db.stages.get_state("ingest") == "missing"
    provider = MockProvider(directory, 70)
    report = run_ingest(provider)
    assert (report.added, report.sequences, len(report.skipped)) == (70, 1, 1)
    assert provider.fetched_indices == set(range(63, 70))
    assert {photo.author for photo in db.photos.list_rows()} == {"City"}


def test_single_photos_and_sidecar_files_are_sources(directory, db, run_ingest):
    for name in "abc":
        write_photo(directory / f"{name}.jpg")
    (directory / "photos.csv").write_text("file,lat,lon\na.jpg,1,1\nb.jpg,2,2\n")
    (directory / "chosen.csv").write_text("file,lat,lon\nc.jpg,3,3\n")
    assert run_ingest(directory / "a.jpg", directory / "chosen.csv").skipped == []
    assert {photo.name: photo.lat for photo in db.photos.list_rows()} == {"a.jpg": 1, "c.jpg": 3}


def test_symlink_loops_system_directories_and_non_utf8_names_are_handled(directory, ingest_single_photo):
    write_photo(directory / os.fsdecode(b"caf\xe9.jpg"))
    write_photo(directory / "__MACOSX" / "a.jpg")
    write_photo(directory / ".thumbnails" / "b.jpg")
    (directory / "loop").symlink_to(directory)
    assert ingest_single_photo().name.startswith("caf")


@pytest.mark.slow
def test_command_reports_errors_and_counts(tmp_path, directory, run_swm):
    assert (
        "not a directory or a file"
        in run_swm("ingest", "typo", "--db", "db", exit_code=2, cwd=tmp_path).stderr
    )
    assert not (tmp_path / "db").exists()
    (directory / "[red]bad.jpg").write_text("text")
    assert "[red]bad.jpg" in run_swm("ingest", directory, "--db", "db", exit_code=2, cwd=tmp_path).stderr
    write_photo(directory / "a.jpg")
    for added in 1, 0:
        result = run_swm("ingest", ".", "--db", "db", "--no-blur", "--json", "--author", "City", cwd=tmp_path)
        report = json.loads(result.stdout)
        assert report["added"] == added
        assert [(skip["file"], "JPEG" in skip["reason"]) for skip in report["skipped"]] == [
            ("photos/[red]bad.jpg", True)
        ]
    assert Database(tmp_path / "db").photos.list_rows()[0].author == "City"


@pytest.mark.parametrize(
    ("name", "count", "projection", "first_time"),
    [
        ("lund", 29, "perspective", 1402136645.656),
        ("karlsruhe", 31, "perspective", 1317038400),
        ("strasbourg", 4, "equirectangular", 1659642191.58),
        ("lyon", 3, "equirectangular", 1607075298.012),
    ],
)
@pytest.mark.slow
def test_real_photos_form_one_sequence(real_data, db, run_ingest, name, count, projection, first_time):
    report = run_ingest(real_data / name / "photos", max_width=256, max_panorama_width=1024)
    assert (report.added, report.sequences, report.skipped) == (count, 1, [])
    photos = db.photos.list_rows()
    assert photos == sorted(photos, key=lambda photo: photo.name)
    assert {(photo.projection, photo.author) for photo in photos} == {(projection, "")}
    assert photos[0].time == pytest.approx(first_time, abs=1e-4)
