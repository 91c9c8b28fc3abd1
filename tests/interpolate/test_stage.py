import json
import os
import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest

from stages import index, interpolate, pair, synth
from stages.errors import InputError
from stages.geometry.panorama import look
from stages.interpolate import InterpolateSettings
from stages.store.clips import list_clips, load_clip
from stages.store.database import Database
from stages.store.depths import load_depth, save_depth
from stages.store.images import load_posed_photo
from stages.store.pairs import load_pairs
from stages.store.settings import load_settings
from stages.workers import Workers

FAST_SETTINGS = InterpolateSettings(method="render", size=(64, 36), step_m=2)


@pytest.fixture(scope="module")
def template_db(tmp_path_factory):
    db = Database.create(tmp_path_factory.mktemp("street"))
    synth.run(db, synth.SynthSettings(length_m=18, panorama_width=512, clips=0))
    index.run(db)
    return db


@pytest.fixture
def db(template_db, tmp_path):
    return Database(shutil.copytree(template_db.root, tmp_path / "db"))


@pytest.fixture
def loaded_paths(monkeypatch):
    """The files that are passed to np.load."""
    paths = []
    load = np.load
    monkeypatch.setattr(np, "load", lambda path, **options: paths.append(path) or load(path, **options))
    return paths


def get_item_ids(paths):
    return {path.stem for path in paths if path.parent.parent.name in ("depth", "clips")}


def read_clip_files(db):
    return {info.id: db.get_item_path("clips", info.id).read_bytes() for info in list_clips(db)}


@pytest.mark.slow
@pytest.mark.parametrize("method", ["freeze", "concat", "render"])
def test_clip_matches_photos_at_keyframes_and_city_between_them(db, method):
    interpolate.run(db, InterpolateSettings(method=method, size=(96, 54), step_m=1.0, device="cpu"))
    city = synth.City(0, 18)
    info = min(list_clips(db), key=lambda info: info.time)
    clip = load_clip(db, info.id)
    cameras = [city.frame.create_camera(pose, 96, 54, info.hfov) for pose in info.poses]
    first_photo = db.photos.list_rows()[0]
    photo_camera, photo_rgb = load_posed_photo(db, first_photo, db.poses[first_photo.id], city.frame)
    assert np.linalg.norm(cameras[0].position - photo_camera.position) < 1e-3
    assert cv2.PSNR(clip.rgb[0], look(photo_rgb, photo_camera, cameras[0])) > 28
    steps = np.linalg.norm(np.diff([camera.position for camera in cameras], axis=0), axis=1)
    assert 0.6 < steps.min() < steps.max() < 1.5

    expected = city.render(cameras[4])
    assert cv2.PSNR(clip.rgb[4], expected.rgb) > cv2.PSNR(clip.rgb[0], expected.rgb) + 4
    is_near = expected.distance < 30
    assert np.median(np.abs(clip.distance[4][is_near] / expected.distance[is_near] - 1)) < 0.03


@pytest.mark.slow
def test_settings_are_remembered_except_device(db):
    first_report = interpolate.run(db, FAST_SETTINGS.model_copy(update={"device": "cpu", "seed": 3}))
    assert interpolate.run(db, InterpolateSettings()) == replace(first_report, made=0)
    assert "device" not in load_settings(db, "interpolate")
    report = interpolate.run(db, InterpolateSettings(step_m=1))
    assert (report.method, report.made) == ("render", 2)
    assert load_clip(db, min(report.clips)).rgb.shape[1:3] == (36, 64)


@pytest.mark.parametrize("method", ["render", pytest.param("concat", marks=pytest.mark.slow)])
def test_missing_settings_are_recovered_from_clips(db, method):
    first_report = interpolate.run(db, FAST_SETTINGS.model_copy(update={"method": method, "device": "cpu"}))
    shutil.rmtree(db.get_path("settings"))
    assert interpolate.run(db, InterpolateSettings()) == replace(first_report, made=0)


@pytest.mark.slow
def test_clips_with_unknown_settings_are_not_replaced_by_default(db):
    first_report = interpolate.run(db, FAST_SETTINGS.model_copy(update={"seed": 3}))
    shutil.rmtree(db.get_path("settings"))
    with pytest.raises(InputError, match=r"would replace all 2 interpolated clips.*--defaults"):
        interpolate.run(db, InterpolateSettings())
    assert {info.id for info in list_clips(db)} == first_report.clips.keys()


@pytest.mark.slow
def test_command_stores_clips_that_are_paired_and_stay_current(db, run_swm):
    options = "--method", "render", "--size", "64x36", "--step", 2, "--json"
    report = json.loads(run_swm("interpolate", "--db", db.root, *options).stdout)
    assert (report["made"], len(report["clips"])) == (2, 2)
    pair.run(db, pair.PairSettings())
    assert {training_pair.clip for training_pair in load_pairs(db)} >= set(report["clips"])
    assert interpolate.run(db, FAST_SETTINGS).made == 0
    assert db.stages.get_state("pair") == "current"


@pytest.mark.slow
def test_changed_settings_replace_clips_and_invalidate_pairs(db):
    interpolate.run(db, FAST_SETTINGS)
    pair.run(db, pair.PairSettings())
    report = interpolate.run(db, FAST_SETTINGS.model_copy(update={"step_m": 1.0}))
    assert (report.made, report.removed, len(list_clips(db))) == (2, 2, 2)
    assert db.stages.get_state("pair") == "missing"


@pytest.mark.slow
def test_rerun_reads_only_changed_sequence(db, loaded_paths):
    first_report = interpolate.run(db, FAST_SETTINGS)
    loaded_paths.clear()
    assert interpolate.run(db, FAST_SETTINGS) == replace(first_report, made=0)
    assert not [path for path in loaded_paths if path.suffix == ".npz"]

    sequence_ids = [photo.id for photo in db.photos.list_rows(sequence="date1")]
    save_depth(db, sequence_ids[0], load_depth(db, sequence_ids[0]), "other")
    report = interpolate.run(db, FAST_SETTINGS)
    assert (report.made, report.removed) == (1, 1)
    assert get_item_ids(loaded_paths) <= {*sequence_ids, *report.clips.keys() - first_report.clips.keys()}


@pytest.mark.parametrize("fault", ["truncated", "bit_flip", "bit_flip_with_same_mtime", "deleted"])
@pytest.mark.slow
def test_corrupt_clip_is_logged_and_synthesized_again(db, fault, caplog):
    id = next(iter(interpolate.run(db, FAST_SETTINGS).clips))
    expected_files = read_clip_files(db)
    path = db.get_item_path("clips", id)
    status = path.stat()
    data = bytearray(expected_files[id])
    data[len(data) // 2] ^= 1
    path.write_bytes(data[:1000] if fault == "truncated" else data)
    if fault == "deleted":
        path.unlink()
    if fault == "bit_flip_with_same_mtime":
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
        with pytest.raises(InputError, match="swm interpolate"):
            load_clip(db, id)
    assert interpolate.run(db, FAST_SETTINGS).made == 1
    assert read_clip_files(db) == expected_files
    assert (f"{path} is corrupt" in caplog.text) == (fault != "deleted")
    assert not db.corruption.list_ids("clips")


@pytest.mark.slow
def test_corruption_marker_of_synthetic_clip_is_preserved(db):
    synth.run(db, synth.SynthSettings(clips=1, frames=2, clip_width=16, clip_height=16))
    (info,) = list_clips(db)
    db.corruption.mark_item("clips", info.id)
    interpolate.run(db, FAST_SETTINGS)
    assert db.corruption.list_ids("clips") == {info.id}


@pytest.mark.slow
def test_parallel_run_matches_serial_run(db, template_db, tmp_path, monkeypatch):
    monkeypatch.setattr("stages.interpolate.clip_updates._PIXELS_PER_TASK", 1)
    parallel_db = Database(shutil.copytree(template_db.root, tmp_path / "parallel"))
    parallel_report = interpolate.run(parallel_db, FAST_SETTINGS, Workers(processes=2))
    assert parallel_report == interpolate.run(db, FAST_SETTINGS, Workers(processes=1))
    assert read_clip_files(parallel_db) == read_clip_files(db)


def test_single_photo_is_rejected(db):
    db.poses.delete_rows([photo.id for photo in db.photos.list_rows()[1:]])
    db.stages.save_record("depth", {})
    index.run(db)
    with pytest.raises(InputError, match="No two photos"):
        interpolate.run(db, InterpolateSettings(method="render"))
