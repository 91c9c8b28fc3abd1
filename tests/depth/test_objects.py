"""The storage and the incremental updates of instances and tracks, with mock networks and a mock tracker."""

import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from benchmarks.support.mock_depth import IN_PROCESS, PLACEHOLDER_DEPTH, patch_solvers
from stages import check, depth, index, ingest, remove
from stages.depth.report import ObjectReport
from stages.depth.sfm.features import extract_features
from stages.errors import CorruptFileError
from stages.geometry.instances import CATEGORIES, TRACK_DTYPE, Instances, PhotoTracks
from stages.objects.blocks import list_blocks, track_block
from stages.store.database import Database
from stages.store.images import load_photo, save_mask
from stages.store.instances import load_instances, save_instances
from stages.store.queries import iter_item_ids
from stages.store.tracks import load_view_objects
from tests.support.anonymization import make_noise_image
from tests.support.detections import CAR, PERSON, patch_networks
from tests.support.photos import write_photo

COMPLETE_REPORT = ObjectReport(instances=6, tracks=2, moving=1, missing=0)


def write_drive(directory, minute=0):
    """Write three photos, each with a car and a person."""
    for rank in range(3):
        rgb = np.full((120, 240, 3), 60 + 10 * rank + minute, np.uint8)
        rgb[48:96, 32:112] = CAR
        rgb[32:104, 160:184] = PERSON
        camera = {"DateTimeOriginal": f"2024:05:31 12:{minute:02}:{rank:02}"}
        path = directory / f"{minute}_{rank}.png"
        write_photo(path, rgb, location=(37 + minute / 100 + rank * 5e-5, 127), camera=camera)


def run_ingest(db, **settings):
    report = ingest.run(
        db, [db.root.parent / "photos"], ingest.IngestSettings(**settings), workers=IN_PROCESS
    )
    assert not report.skipped


def run_depth(db, **settings):
    return depth.run(db, depth.DepthSettings(**settings), IN_PROCESS)


def load_objects(db, photo=None):
    photo = photo or db.photos.list_rows()[0]
    return load_view_objects(db, photo, db.poses[photo.id])


@pytest.fixture(autouse=True)
def solver_calls(monkeypatch):
    monkeypatch.delenv("SWM_OBJECTS")
    with patch_solvers() as calls:
        yield calls


@pytest.fixture(autouse=True)
def detector_inputs(monkeypatch):
    return patch_networks(monkeypatch)


@pytest.fixture(autouse=True)
def tracked_blocks(monkeypatch):
    """The inputs of a mock tracker, which forms one track per category and moves the people."""
    blocks = []

    def track_objects(photos):
        blocks.append(list(photos))
        tracks = {}
        for photo in blocks[-1]:
            rows = np.zeros(len(photo.instances.categories), TRACK_DTYPE)
            rows["track_id"] = photo.instances.categories
            rows["is_moving"] = photo.instances.categories == CATEGORIES.index("person")
            tracks[photo.view.id] = PhotoTracks(time=photo.time, rows=rows)
        return tracks

    monkeypatch.setattr("stages.objects.tracking.track_objects", track_objects)
    return blocks


@pytest.fixture
def db(tmp_path):
    """A database whose photos were ingested without the detector."""
    write_drive(tmp_path / "photos")
    database = Database.create(tmp_path / "db")
    run_ingest(database, blur=False)
    return database


@pytest.mark.slow
def test_depth_detects_and_tracks_objects(db, tracked_blocks):
    assert run_depth(db).objects == COMPLETE_REPORT
    photos = db.photos.list_rows()
    assert [[photo.view.id for photo in block] for block in tracked_blocks] == [
        [photo.id for photo in photos]
    ]
    objects = load_objects(db)
    assert objects.labels[[70, 70, 10], [70, 170, 10]].tolist() == [1, 2, 0]
    assert objects.tracks.rows["is_moving"].tolist() == [False, True]
    assert (objects.tracks.time, objects.sequence) == (photos[0].time, photos[0].sequence)
    assert not check.run(db, IN_PROCESS).damaged


def test_blurring_and_objects_share_one_detection_pass(db, detector_inputs):
    run_ingest(db, blur=True)
    assert len(detector_inputs) == len(list(iter_item_ids(db, "instances"))) == 3
    assert run_depth(db).objects == COMPLETE_REPORT
    assert len(detector_inputs) == 3


def test_objects_do_not_change_blurred_pixels(db, monkeypatch):
    run_ingest(db, blur=True)
    monkeypatch.setenv("SWM_OBJECTS", "0")
    other_db = Database.create(db.root.parent / "other")
    run_ingest(other_db, blur=True)
    assert not other_db.get_path("instances").exists()
    for photo in db.photos.list_rows():
        assert np.array_equal(load_photo(db, photo.id), load_photo(other_db, photo.id))


def test_existing_database_gains_objects_and_stays_current(db, solver_calls, detector_inputs):
    assert run_depth(db, objects=False).objects is None
    assert not detector_inputs and load_objects(db) is None
    index.run(db)
    video_version = db.stages.compute_version()
    with db.guard_reads(include_objects=False) as verify_unchanged:
        assert run_depth(db, objects=True).objects == COMPLETE_REPORT
        verify_unchanged()
    assert len(solver_calls.posed_ids) == len(solver_calls.densified_ids) == 3
    assert db.stages.get_state("index") == "current"
    assert db.stages.compute_version() != video_version
    run_depth(db, objects=False)
    assert load_objects(db) is None and db.stages.compute_version() == video_version


def test_unavailable_detector_defers_objects(db, monkeypatch, caplog, solver_calls):
    def load_networks(name):
        raise OSError("no connection")

    with monkeypatch.context() as offline:
        offline.setattr("stages.anonymization.pipeline.load_networks", load_networks)
        for _ in range(2):
            caplog.clear()
            assert run_depth(db).objects == ObjectReport(instances=0, tracks=0, moving=0, missing=3)
            assert "Objects are missing in 3 photos" in caplog.text and "no connection" in caplog.text
    index.run(db)
    assert load_objects(db) is None and not check.run(db, IN_PROCESS).damaged
    assert run_depth(db).objects == COMPLETE_REPORT
    assert len(solver_calls.posed_ids) == 3 and db.stages.get_state("index") == "current"


def test_rerun_and_copy_compute_nothing(db, tmp_path, detector_inputs, tracked_blocks):
    run_depth(db)
    version = db.stages.compute_version()
    copy = Database(shutil.copytree(db.root, tmp_path / "copy", copy_function=shutil.copyfile))
    for database in db, copy:
        assert run_depth(database).objects == COMPLETE_REPORT
        assert database.stages.compute_version() == version
    assert len(detector_inputs) == 3 and len(tracked_blocks) == 1


@pytest.mark.slow
def test_rerun_imports_no_heavy_library(db):
    run_depth(db)
    script = (
        "import sys; from stages import depth; from stages.store.database import Database;"
        "assert depth.run(Database(sys.argv[1]), depth.DepthSettings()).objects.tracks == 2;"
        "assert not {'torch', 'cv2', 'scipy', 'numba', 'huggingface_hub'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, db.root], check=True)


def test_added_drive_is_detected_and_tracked_alone(db, tmp_path, detector_inputs, tracked_blocks):
    run_depth(db)
    write_drive(tmp_path / "photos", minute=30)
    run_ingest(db, blur=False)
    assert run_depth(db).objects == ObjectReport(instances=12, tracks=4, moving=2, missing=0)
    assert len(detector_inputs) == 6 and list(map(len, tracked_blocks)) == [3, 3]


def test_interrupted_detection_resumes(db, monkeypatch, detector_inputs):
    def save_once(database, id, *arguments):
        if id != db.photos.list_rows()[0].id:
            raise KeyboardInterrupt
        save_instances(database, id, *arguments)

    with monkeypatch.context() as interrupted, pytest.raises(KeyboardInterrupt):
        interrupted.setattr("stages.instances.pipeline.save_instances", save_once)
        interrupted.setattr("stages.anonymization.pipeline.get_thread_count", lambda: 3)
        run_depth(db)
    detector_inputs.clear()
    temporary_paths = []
    for item_type in "instances", "tracks":
        with db.write_item(item_type, "ffff") as temporary_path:
            temporary_path.touch()
        db.get_item_path(item_type, "ffff").rename(temporary_path)  # As if the writer had been killed.
        temporary_paths.append(temporary_path)
    assert run_depth(db).objects == COMPLETE_REPORT
    assert len(detector_inputs) == 2 and not any(path.exists() for path in temporary_paths)


def test_interrupted_tracking_makes_videos_stale_but_not_index(db, monkeypatch):
    run_depth(db, objects=False)
    index.run(db)
    version = db.stages.compute_version()

    def save_tracks(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as interrupted, pytest.raises(KeyboardInterrupt):
        interrupted.setattr("stages.depth.track_updates.save_tracks", save_tracks)
        run_depth(db, objects=True)
    assert db.stages.get_state("index") == "current" and db.stages.compute_version() != version
    assert run_depth(db).objects == COMPLETE_REPORT


@pytest.mark.parametrize("item_type", ["instances", "tracks"])
@pytest.mark.parametrize("is_deleted", [False, True])
@pytest.mark.slow
def test_corrupt_item_is_reported_and_recreated(db, item_type, is_deleted):
    run_depth(db)
    version = db.stages.compute_version()
    path = db.get_item_path(item_type, db.photos.list_rows()[0].id)
    if is_deleted:
        path.unlink()
    else:
        path.write_bytes(path.read_bytes()[:-40])
        with pytest.raises(CorruptFileError, match="swm depth"):
            load_objects(db)
    (finding,) = check.run(db, IN_PROCESS).damaged
    assert finding.file == path and "swm depth" in finding.remedy
    assert run_depth(db).objects == COMPLETE_REPORT
    assert not check.run(db, IN_PROCESS).damaged and db.stages.compute_version() == version


def test_removed_photo_loses_its_objects(db, tracked_blocks):
    run_depth(db)
    removed, *remaining = db.photos.list_rows()
    remove.run(db, [removed.id], remove.RemoveSettings())
    for item_type in "instances", "tracks":
        assert set(iter_item_ids(db, item_type)) == {photo.id for photo in remaining}
    assert run_depth(db).objects.instances == 4 and len(tracked_blocks[-1]) == 2


def test_mask_added_by_ingest_excludes_its_pixels(db, tmp_path):
    run_depth(db)
    Image.fromarray(np.tile(np.arange(240) < 140, (120, 1))).save(tmp_path / "photos/0_0.mask.png")
    run_ingest(db, blur=False)
    assert load_objects(db) is None and len(list(iter_item_ids(db, "instances"))) == 2
    assert run_depth(db).objects.instances == 5
    assert not load_objects(db).labels[:, 140:].any()


def test_changed_mask_makes_instances_stale(db, detector_inputs):
    run_depth(db)
    photo = db.photos.list_rows()[0]
    save_mask(db, photo.id, np.tile(np.arange(240) < 140, (120, 1)))
    assert run_depth(db).objects.instances == 5 and len(detector_inputs) == 4


@pytest.mark.parametrize("setting", ["detector", "segmenter"])
def test_other_weights_make_instances_stale(db, tmp_path, detector_inputs, setting):
    run_depth(db)
    (tmp_path / "model").mkdir()
    for weights, expected_count in (b"first", 6), (b"first", 6), (b"second", 9):
        (tmp_path / "model/model.safetensors").write_bytes(weights)
        run_depth(db, **{setting: str(tmp_path / "model")})
        assert len(detector_inputs) == expected_count


def test_tracks_are_not_loaded_for_another_pose(db):
    run_depth(db)
    photo = db.photos.list_rows()[0]
    assert load_view_objects(db, photo, replace(db.poses[photo.id], heading=123.456)) is None


def test_labels_are_undistorted_without_interpolation(db, tracked_blocks):
    run_depth(db)
    photo = db.photos.list_rows()[0]
    db.poses.write_rows([replace(db.poses[photo.id], hfov=80.0, lens_focal=0.7, k1=-0.1)])
    stored = load_instances(db, photo.id)
    save_instances(db, photo.id, replace(stored, labels=stored.labels * 100), "")
    track_block(db, [photo.id])
    labels = tracked_blocks[-1][0].instances.labels
    assert (
        np.unique(labels).tolist() == [0, 100, 200] and (labels > 0).sum() < 0.9 * (stored.labels > 0).sum()
    )


def test_block_is_tracked_without_excluded_photo_and_ego_vehicle(db, tracked_blocks):
    run_depth(db)
    excluded, *remaining = (photo.id for photo in db.photos.list_rows())
    db.get_item_path("photos", excluded).unlink()
    (block,) = list_blocks(db, exclude={excluded})
    right_half = replace(PLACEHOLDER_DEPTH, usable=np.tile(np.arange(24) >= 10, (12, 1)))
    assert list(track_block(db, block, lambda id: right_half)) == remaining
    assert np.unique(tracked_blocks[-1][0].instances.labels).tolist() == [0, 2]


@pytest.mark.parametrize(
    ("category", "width", "is_excluded"), [("person", 120, True), ("car", 30, True), ("car", 120, False)]
)
def test_features_on_objects_are_excluded(tmp_path, category, width, is_excluded):
    write_photo(tmp_path / "noise/photos/a.png", make_noise_image(120, 240))
    db = Database.create(tmp_path / "noise/db")
    run_ingest(db, blur=False)
    (photo,) = db.photos.list_rows()
    labels = np.tile(np.arange(240) < width, (120, 1)).astype(np.uint8)
    save_instances(
        db, photo.id, Instances(labels, np.uint8([CATEGORIES.index(category)]), np.float32([1])), ""
    )
    all_columns, columns = (
        240 * extract_features(db, photo, 1, 1000, exclude_objects=flag).keypoints[:, 0] + 120
        for flag in (False, True)
    )
    assert (all_columns < width).any()
    assert np.array_equal(columns, all_columns[all_columns >= width] if is_excluded else all_columns)
