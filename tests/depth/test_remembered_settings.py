"""A run without settings keeps the poses and depth that earlier settings or an import produced."""

import json
import shutil
from dataclasses import replace

import pytest

from benchmarks.support.posed_street import measure_pose_errors, store_photos
from stages import depth
from stages.depth.settings import SolverSettings
from stages.errors import InputError
from stages.stereo import StereoSettings
from stages.store.depths import IMPORTED_FINGERPRINT, load_depth, load_depth_fingerprint, save_depth
from stages.store.imported_poses import update_imported_poses
from stages.store.settings import load_settings

SMALL_STEREO = StereoSettings(photo_pixels=4096, neighbours=1)


@pytest.fixture
def posed_samples(city, samples):
    """Samples whose metadata contains their true pose."""
    return [sample.replace_metadata(**vars(city.frame.to_geo_pose(sample.camera))) for sample in samples[:5]]


@pytest.fixture
def db(tmp_path, posed_samples):
    """Three photos after `swm depth --poses given`."""
    db = store_photos(tmp_path / "db", posed_samples[:3])
    depth.run(db, depth.DepthSettings(poses="given", stereo=SMALL_STEREO))
    return db


def list_pose_methods(db):
    return [db.poses[photo.id].method for photo in db.photos.list_rows()]


def write_unversioned_record(db, stage, **changes):
    """Rewrite a record in the form of swm 0.2."""
    path = db.get_path(f"reports/{stage}.json")
    record = json.loads(path.read_text())
    del record["version"], record["checksum"]
    path.write_text(json.dumps(record | changes))


@pytest.mark.parametrize("event", ["nothing", "interruption", "old record", "old record, then interruption"])
@pytest.mark.slow
def test_metadata_poses_persist_in_run_without_settings(db, event):
    expected = db.poses.list_rows()
    if event.startswith("old record"):
        write_unversioned_record(db, "depth")
        shutil.rmtree(db.get_path("settings"))
    if event.endswith("interruption"):
        with db.lock_for_writing():
            db.stages.invalidate_record("depth")
    report = depth.run(db, depth.DepthSettings())
    assert (report.method, report.redone, report.depth.made) == ("given", 0, 0)
    assert db.poses.list_rows() == expected


def test_metadata_poses_persist_without_settings_file_and_record(db):
    shutil.rmtree(db.get_path("settings"))
    db.stages.invalidate_record("depth")
    assert depth.run(db, depth.DepthSettings(stereo=SMALL_STEREO)).redone == 0


@pytest.mark.slow
def test_added_photos_use_remembered_pose_method_with_warning(db, posed_samples, samples, caplog):
    report = depth.run(store_photos(db.root, [posed_samples[3], samples[4]]), depth.DepthSettings())
    assert (report.method, report.posed) == ("given", 4)
    assert "--poses given is remembered" in caplog.text
    assert "date0_4.jpg has no pose: it has no heading" in caplog.text


@pytest.mark.slow
def test_nested_setting_overrides_only_itself(db):
    depth.run(db, depth.DepthSettings(stereo=StereoSettings(reach_m=30)))
    remembered = depth.DepthSettings(**load_settings(db, "depth"))
    assert (remembered.poses, remembered.stereo) == ("given", SMALL_STEREO.model_copy(update={"reach_m": 30}))


def test_da3_replaces_remembered_depth_model():
    settings = depth.DepthSettings(poses="da3").with_fallback({"stereo": {"model": "a/b", "neighbours": 2}})
    assert settings.stereo == StereoSettings(neighbours=2)


def test_corrupt_settings_without_record_are_rejected(db):
    db.get_path("settings/depth.json").write_text("{")
    db.stages.invalidate_record("depth")
    with pytest.raises(InputError, match=r"depth\.json is corrupt.*same settings"):
        depth.run(db, depth.DepthSettings())


@pytest.mark.slow
def test_command_remembers_and_resets_settings(db, run_swm, tmp_path):
    result = run_swm("depth", "--db", db.root, "--depth-model", "stereo", "--json")
    assert json.loads(result.stdout)["depth"] == {"method": "stereo", "made": 0, "kept": 3}
    assert 'poses="given"' in result.stderr
    config_path = tmp_path / "depth.toml"
    config_path.write_text("stereo.photo_pixels = 4096")
    run_swm("depth", "--db", db.root, "--defaults", "--poses", "given", "--config", config_path)
    assert load_settings(db, "depth")["stereo"]["neighbours"] == 4


@pytest.mark.slow
def test_imported_poses_persist_and_added_photos_are_solved(tmp_path, city, samples, posed_samples):
    db = store_photos(tmp_path / "db", posed_samples)
    update_imported_poses(db, [sample.photo.id for sample in posed_samples])
    db.stages.save_record("ingest", {})
    settings = depth.DepthSettings(stereo=SMALL_STEREO, solver=SolverSettings(features=1500))
    assert depth.run(db, settings).method == "given"
    imported_poses = db.poses.list_rows()

    assert depth.run(store_photos(db.root, samples[5:9]), depth.DepthSettings()).method == "refine"
    assert list_pose_methods(db) == ["given"] * 5 + ["solved"] * 4
    assert set(imported_poses) <= set(db.poses.list_rows())
    assert measure_pose_errors(db, city, samples).position_m < 0.3

    depth.run(db, depth.DepthSettings(poses="refine"))
    assert list_pose_methods(db) == ["solved"] * 9


@pytest.mark.slow
def test_poses_imported_by_earlier_release_persist(tmp_path, posed_samples):
    db = store_photos(tmp_path / "db", posed_samples[:3])
    write_unversioned_record(db, "ingest", report={"photos": 3, "posed": 3})
    depth.run(db, depth.DepthSettings(stereo=SMALL_STEREO))
    assert list_pose_methods(db) == ["given"] * 3


@pytest.mark.slow
def test_imported_depth_is_replaced_only_on_request(db):
    ids = [photo.id for photo in db.photos.list_rows()]
    db.poses.write_rows(replace(pose, method="exact") for pose in db.poses.list_rows())
    for id in ids:
        save_depth(db, id, load_depth(db, id), IMPORTED_FINGERPRINT)
    assert depth.run(db, depth.DepthSettings()).depth.made == 0
    assert {load_depth_fingerprint(db, id) for id in ids} == {IMPORTED_FINGERPRINT}
    assert depth.run(db, depth.DepthSettings(replace_imported_depth=True)).depth.made == 3
