"""`swm remove` deletes a photo permanently, and nothing else."""

import itertools
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from stages import check, depth, index, ingest, remove, synth
from stages.errors import InputError
from stages.stereo import StereoSettings
from stages.store.clips import list_clip_ids
from stages.store.database import Database
from stages.store.depths import load_depth
from stages.store.sqlite import Table
from tests.support.ingested_photos import (
    MockProvider,
    find_files,
    get_photo_id,
    list_names,
    store_derived_files,
)
from tests.support.photos import make_image, write_photo

POSITIONS = {"x/a.jpg": (10, 20), "x/b.jpg": (10.0001, 20), "y/a.jpg": (11, 20)}
REMAINING_NAMES = ["x/a.jpg", "y/a.jpg"]


class SimulatedKill(BaseException):
    pass


def run_ingest(db, source, **settings):
    return ingest.run(Database.create(db.root), [source], ingest.IngestSettings(blur=False, **settings))


@pytest.fixture
def source(tmp_path):
    for seed, (name, position) in enumerate(POSITIONS.items()):
        write_photo(tmp_path / "photos" / name, make_image(seed), location=position)
    return tmp_path / "photos"


@pytest.fixture
def db(tmp_path, source):
    database = Database.create(tmp_path / "db")
    run_ingest(database, source)
    return database


def test_everything_derived_is_deleted_and_later_stages_are_stale(db):
    removed_id = get_photo_id(db, "x/b.jpg")
    other_id = get_photo_id(db, "y/a.jpg")
    for photo_id in removed_id, other_id:
        store_derived_files(db, photo_id)
    db.stages.save_record("depth", {})
    report = remove.run(db, ["b.jpg"])
    assert (report.removed, report.clips_removed, report.photos) == (1, 1, 2)
    assert find_files(db, removed_id) == [] and not (db.root / "holdout").exists()
    assert list_clip_ids(db) == [other_id] and db.get_item_path("depth", other_id).exists()
    assert (db.stages.get_state("ingest"), db.stages.get_state("depth")) == ("current", "stale")


@pytest.mark.parametrize("form", ["name", "base name", "id", "source path", "stored path"])
def test_each_form_of_argument_selects_the_photo_and_can_be_repeated(db, source, form):
    photo_id = get_photo_id(db, "x/b.jpg")
    argument = {
        "name": "x/b.jpg",
        "base name": "b.jpg",
        "id": photo_id,
        "source path": str(source / "x/b.jpg"),
        "stored path": str(db.get_item_path("photos", photo_id)),
    }[form]
    assert [remove.run(db, [argument]).removed for _ in range(2)] == [1, 0]
    assert list_names(db) == REMAINING_NAMES


@pytest.mark.parametrize(
    ("arguments", "bbox", "message"),
    [
        (["b.jpg", "a.jpg"], None, r"'a.jpg' is ambiguous.*\(x/a.jpg\)"),
        (["b.jpg", "typo.jpg"], None, "has the name or id 'typo.jpg'"),
        ([""], None, "has the name or id ''"),
        (["b.jpg"], "9,19,12,21", "is inside --bbox"),
        ([], "21,9,19,12", "WEST < EAST"),
        ([], "1,2,3", "WEST,SOUTH,EAST,NORTH"),
        ([], None, "Name the photos"),
    ],
)
def test_bad_selection_changes_nothing(db, arguments, bbox, message):
    version = db.stages.compute_version()
    with pytest.raises(InputError, match=message):
        remove.run(db, arguments, remove.RemoveSettings.load(bbox=bbox))
    assert (len(db.photos), db.stages.compute_version()) == (3, version)


def test_name_of_one_photo_that_is_the_path_of_another_is_ambiguous(db, source, monkeypatch):
    write_photo(source / "b.jpg", make_image(3), location=(12, 20))
    run_ingest(db, source)
    monkeypatch.chdir(source / "x")
    with pytest.raises(InputError, match=r"'b.jpg' is ambiguous.*\(x/b.jpg\)"):
        remove.run(db, ["b.jpg"])
    assert len(db.photos) == 4
    monkeypatch.chdir(source)
    remove.run(db, ["b.jpg"])
    assert list_names(db) == sorted(POSITIONS)


def test_photo_can_be_covered_again_after_its_earlier_version_was_removed(db, source, tmp_path):
    rgb = make_image(1)
    rgb[:48] = 0
    original_id = get_photo_id(db, "x/b.jpg")
    (source / "x/b.jpg").unlink()
    path = write_photo(tmp_path / "edited/x/b.jpg", rgb, location=POSITIONS["x/b.jpg"])
    run_ingest(db, tmp_path / "edited")
    assert remove.run(db, [original_id]).photos == 3
    covered_id = get_photo_id(db, "x/b.jpg")
    rgb[:, :48] = 0
    write_photo(path, rgb, location=POSITIONS["x/b.jpg"])
    report = run_ingest(db, tmp_path / "edited")
    assert (report.updated, report.photos) == (1, 3) and find_files(db, covered_id) == []

    # The removed pixels do not return as an edit of the covered photo.
    write_photo(path, make_image(1), location=(10.000101, 20))
    with pytest.raises(InputError, match="removed with swm remove"):
        run_ingest(db, tmp_path / "edited")


def test_bbox_selects_the_photos_inside(db):
    assert remove.run(db, settings=remove.RemoveSettings(bbox=(19, 9, 21, 10.5))).removed == 2
    assert list_names(db) == ["y/a.jpg"]


@pytest.mark.parametrize("lose_ingest_tables", [False, True])
@pytest.mark.parametrize("change", ["none", "retag", "retag and resize", "edit", "rename", "move and edit"])
@pytest.mark.slow
def test_ingest_does_not_add_a_removed_photo(db, source, change, lose_ingest_tables):
    remove.run(db, ["b.jpg"])
    if lose_ingest_tables:
        (db.root / "ingest.sqlite").unlink()
    if "move" in change:
        source = source.rename(source.with_name("moved"))
    if "retag" in change:
        write_photo(source / "x/b.jpg", make_image(1), location=(12, 20))
    if "edit" in change:
        write_photo(source / "x/b.jpg", make_image(9), location=POSITIONS["x/b.jpg"])
    if change == "rename":
        (source / "x/b.jpg").rename(source / "x/c.jpg")
    for _ in range(2):
        (skipped,) = run_ingest(db, source, **{"max_width": 64} if "resize" in change else {}).skipped
        assert "swm remove --undo" in skipped.reason
        assert list_names(db) == REMAINING_NAMES and len(list(db.root.rglob("*.jpg"))) == 2


def test_reused_file_name_at_another_position_is_added(db, source):
    remove.run(db, ["b.jpg"])
    write_photo(source / "x/b.jpg", make_image(9), location=(12, 20))
    assert run_ingest(db, source).added == 1


def test_removed_photo_is_not_downloaded_again(db, tmp_path):
    run_ingest(db, MockProvider(tmp_path / "downloads", 2))
    remove.run(db, ["../0"])
    assert run_ingest(db, provider := MockProvider(tmp_path / "downloads", 2)).added == 0
    assert provider.fetched_indices == set()


def test_undo_lets_ingest_add_the_photo(db, source):
    expected = db.photos.list_rows()
    remove.run(db, ["b.jpg"])
    run_ingest(db, source)
    assert remove.run(db, ["b.jpg"], remove.RemoveSettings(undo=True)).restored == 1
    assert run_ingest(db, source).added == 1 and db.photos.list_rows() == expected


def test_corrupt_removal_list_stops_ingest(db, source):
    remove.run(db, ["b.jpg"])
    (db.root / "removed.json").write_text("{")
    with pytest.raises(InputError, match=r"removed\.json is corrupt"):
        run_ingest(db, source)
    assert list_names(db) == REMAINING_NAMES


@pytest.mark.slow
@pytest.mark.parametrize("next_command", ["remove", "ingest"])
def test_next_command_completes_a_killed_removal(db, source, tmp_path, monkeypatch, next_command):
    photo_id = get_photo_id(db, "x/b.jpg")
    remaining_writes = None
    store_derived_files(db, photo_id)
    db.stages.save_record("depth", {})

    def wrap_write(write):
        def write_or_kill(*args, **kwargs):
            nonlocal remaining_writes
            if remaining_writes is not None and (remaining_writes := remaining_writes - 1) < 0:
                raise SimulatedKill
            return write(*args, **kwargs)

        return write_or_kill

    monkeypatch.setattr(os, "fsync", lambda _: None)
    for owner, name in (Table, "write_rows"), (Path, "replace"), (Path, "unlink"):
        monkeypatch.setattr(owner, name, wrap_write(getattr(owner, name)))
    for write_count in itertools.count():
        killed_db = Database(shutil.copytree(db.root, tmp_path / str(write_count)))
        remaining_writes = write_count
        try:
            remove.run(killed_db, ["b.jpg"])
            break
        except SimulatedKill:
            remaining_writes = None
        if next_command == "remove":
            remove.run(killed_db, ["b.jpg"])
        elif (killed_db.root / "removed.json").exists():
            run_ingest(killed_db, source)
        else:
            continue
        assert find_files(killed_db, photo_id) == [] and list_names(killed_db) == REMAINING_NAMES
        assert (killed_db.stages.get_state("ingest"), killed_db.stages.get_state("depth")) == (
            "current",
            "stale",
        )
    assert write_count > 15


@pytest.mark.slow
def test_removal_unblocks_a_route_and_leaves_no_trace_in_depth(run_swm, tmp_path):
    city = synth.SynthSettings(
        length_m=30, dates=1, clips=0, panorama_width=256, gps_noise_m=0, heading_noise=0
    )
    synth.run(Database.create(tmp_path / "city"), city, source := tmp_path / "photos")
    settings = depth.DepthSettings(poses="given", stereo=StereoSettings(panorama_pixels=128 * 64))
    db = Database.create(tmp_path / "db")
    expected_db = Database.create(tmp_path / "expected")

    def update_stages(database):
        depth.run(database, settings)
        index.run(database)

    run_ingest(db, source)
    update_stages(db)
    photo = db.photos.list_rows()[1]
    video = tmp_path / "video.mp4"
    generate = "generate", "--db", db.root, "--route", source / "route.geojson", "--model", "warp"
    generate += "--size", "64x32", "--fps", "1", "--overwrite", "--out", video
    run_swm(*generate)
    for path in source / photo.name, db.get_item_path("photos", photo.id):
        path.unlink()
    assert "swm remove FILE --db" in run_swm(*generate, "--seed", "1", exit_code=2).stderr
    result = run_swm("remove", db.get_item_path("photos", photo.id), "--db", db.root, "--json")
    assert json.loads(result.stdout)["videos"] == [str(video)] and "swm depth" in result.stderr
    update_stages(db)
    assert photo.id not in json.loads(run_swm(*generate, "--json").stdout)["photos"]
    assert check.run(db).damaged == []
    run_ingest(expected_db, source)
    update_stages(expected_db)
    for other in expected_db.photos.list_rows():
        assert np.array_equal(load_depth(db, other.id).distance, load_depth(expected_db, other.id).distance)


@pytest.mark.slow
def test_synth_does_not_add_a_removed_photo(tmp_path):
    db = Database.create(tmp_path / "db")
    city = synth.SynthSettings(length_m=20, clips=0, panorama_width=64)
    synth.run(db, city)
    photo_id = db.photos.list_rows()[0].id
    remove.run(db, [photo_id])
    synth.run(db, city)
    assert find_files(db, photo_id) == [] and not db.photos.get_rows([photo_id])
