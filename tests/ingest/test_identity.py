"""An edited file replaces its photo, and a rerun keeps the settings that each photo was stored with."""

from dataclasses import replace

import pytest

from stages.store.clip_plans import PlannedClip, save_clip_plans
from stages.store.clips import list_clip_ids
from stages.store.images import load_photo
from tests.support.ingested_photos import (
    find_files,
    get_photo_id,
    list_sequences,
    store_clip,
    store_derived_files,
)
from tests.support.photos import SEOUL, make_image, write_photo, write_walk


def create_covered_image(seed):
    rgb = make_image(seed)
    rgb[16:40, 24:56] = 0
    return rgb


@pytest.mark.parametrize(
    "history", ["same path", "rounded position", "moved directory", "lost ingest tables"]
)
def test_covered_photo_replaces_the_original_and_its_derivatives(directory, db, run_ingest, history):
    write_photo(directory / "a.jpg", make_image(1))
    run_ingest(author="Kim")
    original_id = db.photos.list_rows()[0].id
    store_derived_files(db, original_id)
    db.stages.save_record("depth", {})
    if history == "moved directory":
        directory = directory.rename(directory.with_name("moved"))
    if history == "lost ingest tables":
        (db.root / "ingest.sqlite").unlink()
    write_photo(
        directory / "a.jpg",
        create_covered_image(1),
        location=(SEOUL[0] + 3e-6 * ("rounded" in history), SEOUL[1]),
    )
    report = run_ingest(directory)
    (photo,) = db.photos.list_rows()
    assert (report.added, report.updated, photo.author) == (0, 1, "Kim")
    assert load_photo(db, photo.id)[20:36, 28:52].max() < 20
    assert find_files(db, original_id) == [] and db.stages.get_state("depth") == "stale"


@pytest.mark.parametrize("is_copy_ingested", [False, True])
@pytest.mark.parametrize("copy_name", ["a copy.jpg", "z.jpg", "covered/b.jpg"])
@pytest.mark.slow
def test_covered_photo_replaces_the_original_if_it_is_a_duplicate(
    directory, db, run_ingest, copy_name, is_copy_ingested
):
    path = write_photo(directory / "b.jpg", make_image(1))
    run_ingest()
    original_id = get_photo_id(db, "b.jpg")
    store_derived_files(db, original_id)
    copy_path = write_photo(directory / copy_name, create_covered_image(1))
    if is_copy_ingested:
        run_ingest()
    path.write_bytes(copy_path.read_bytes())
    for _ in range(2):
        run_ingest()
        (photo,) = db.photos.list_rows()
        assert load_photo(db, photo.id)[20:36, 28:52].max() < 20
        assert photo.rank == 0 and find_files(db, original_id) == []


def test_reused_file_name_at_another_position_keeps_the_earlier_photo(directory, db, run_ingest):
    for seed in range(2):
        write_photo(directory / "IMG_0001.JPG", make_image(seed), location=(SEOUL[0] + seed * 3e-5, SEOUL[1]))
        run_ingest()
    assert len(db.photos) == len(list(db.root.rglob("*.jpg"))) == 2


def test_cameras_of_a_rig_do_not_replace_each_other(directory, db, run_ingest):
    for seed, camera in enumerate(["front", "left"]):
        run_ingest(write_photo(directory / camera / "0001.jpg", make_image(seed)).parent)
    assert len(db.photos) == 2


@pytest.mark.parametrize("widths", [(2048, 64), (64, 2048), (80, 64)])
def test_retagging_while_changing_max_width_replaces_the_photo(directory, db, run_ingest, widths):
    for latitude, max_width in zip((10, 20), widths, strict=True):
        write_photo(directory / "a.jpg", make_image(1), location=(latitude, 10))
        run_ingest(max_width=max_width)
    assert [(photo.lat, photo.width) for photo in db.photos.list_rows()] == [(20, min(96, widths[1]))]
    assert len(list(db.root.rglob("*.jpg"))) == 1


@pytest.mark.parametrize("change", ["none", "edit", "lost copy", "lost ingest tables"])
def test_default_rerun_keeps_width_and_attribution_of_each_photo(directory, db, run_ingest, change):
    first = write_photo(directory / "a.jpg", make_image(1))
    run_ingest(first, max_width=64, author="Kim", licence="CC0")
    run_ingest(write_photo(directory / "b.jpg", make_image(2)), max_width=80)
    write_photo(directory / "c.jpg", make_image(3))
    if change == "edit":
        write_photo(first, create_covered_image(1))
    if change == "lost copy":
        db.get_item_path("photos", db.photos.list_rows(name="a.jpg")[0].id).unlink()
    if change == "lost ingest tables":
        (db.root / "ingest.sqlite").unlink()
    run_ingest()
    assert sorted(
        (photo.name, photo.width, photo.author, photo.licence) for photo in db.photos.list_rows()
    ) == [
        ("a.jpg", 64, "Kim", "CC0"),
        ("b.jpg", 80, "", ""),
        ("c.jpg", 96, "", ""),
    ]
    run_ingest(max_width=2048)
    assert {photo.width for photo in db.photos.list_rows()} == {96}


def test_sequence_gaps_are_remembered_for_their_directory_only(directory, db, run_ingest):
    write_walk(directory / "x", [("a", 0, 0), ("b", 600, 9)])
    write_walk(directory / "y", [("c", 0, 0), ("d", 600, 9)])
    run_ingest(directory / "x", sequence_gap_s=1000)
    run_ingest()
    assert list_sequences(db) == ["a b", "y/c", "y/d"]
    run_ingest(sequence_gap_s=120)
    assert list_sequences(db) == ["a", "b", "y/c", "y/d"]


@pytest.mark.parametrize("suffix", ["jpg", "png"])
@pytest.mark.parametrize(
    ("covered_columns", "main_tags"), [(20, {}), (60, {}), (20, {"DateTime": "2026:01:01 09:00:00"})]
)
@pytest.mark.slow
def test_covered_file_without_gps_tags_replaces_photo(
    directory, db, run_ingest, ingest_single_photo, suffix, covered_columns, main_tags
):
    rgb = make_image(1)
    tags = {"gps": {"GPSImgDirection": 45}, "camera": {"DateTimeOriginal": "2024:05:31 21:00:00"}}
    path = write_photo(directory / f"a.{suffix}", rgb, quality=95, **tags)
    original = ingest_single_photo(author="Kim")
    store_derived_files(db, original.id)
    rgb[:, :covered_columns] = 0
    write_photo(path, rgb, location=None, main=main_tags, quality=95)
    photo = ingest_single_photo()
    assert replace(photo, id=original.id, sequence=original.sequence) == original
    assert load_photo(db, photo.id)[:, : covered_columns - 4].max() < 20
    assert find_files(db, original.id) == []
    assert run_ingest().unchanged == 1


@pytest.mark.parametrize("black_rows", [0, 48])
def test_unrelated_file_without_gps_tags_keeps_earlier_photo(directory, db, run_ingest, black_rows):
    write_photo(directory / "b.jpg")
    for seed, location in enumerate([SEOUL, None]):
        rgb = make_image(seed)
        rgb[:black_rows] = 0
        write_photo(directory / "a.png", rgb, location=location)
        before = db.photos.list_rows()
        report = run_ingest()
    (skip,) = report.skipped
    assert f"swm remove {get_photo_id(db, 'a.png')}" in skip.reason
    assert db.photos.list_rows() == before


def test_replacement_deletes_clips_when_sequence_is_renamed(directory, db, run_ingest):
    write_walk(directory, [("b", 5, 9), ("c", 10, 18), ("d", 15, 27)])
    run_ingest()
    first, middle, last = db.photos.list_rows()
    store_clip(db, middle.id)
    save_clip_plans(db, {"sequence": [PlannedClip(middle.id, first.id, last.id, 1)]})
    # A new first photo renames the sequence in the run that replaces the middle one.
    write_walk(directory, [("a", 0, 0)])
    write_walk(directory, [("c", 10, 18)], pixels=create_covered_image(1))
    run_ingest()
    assert list_sequences(db) == ["a b c d"]
    assert list_clip_ids(db) == []
