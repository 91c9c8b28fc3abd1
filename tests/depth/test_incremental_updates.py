"""Incremental updates of a town with mock solvers, and their independence of interruptions and task order."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.support.mock_depth import (
    IN_PROCESS,
    PLACEHOLDER_DEPTH,
    ingest_rows,
    make_panorama_rows,
    patch_solvers,
)
from benchmarks.support.posed_street import store_photos
from stages import depth
from stages.depth.estimation import update_poses
from stages.depth.settings import SolverSettings
from stages.depth.sfm.partition import WindowSchedule
from stages.errors import InputError
from stages.stereo import StereoSettings
from stages.stereo.view_selection import load_view_selector
from stages.store.database import Database
from stages.store.depths import load_depth, save_depth
from stages.store.images import save_mask
from stages.store.points import load_points
from stages.store.schema import Photo
from stages.workers import Workers

SETTINGS = depth.DepthSettings(solver=SolverSettings(window=16))


def make_street(name, start, step, count):
    rng = np.random.default_rng(list(name.encode()))
    return make_panorama_rows(name, start + np.outer(range(count), step) + rng.normal(0, 0.4, (count, 2)))


ROAD = make_street("road", (0, 0), (10, 0), 300)
SIDE_STREETS = [photo for x in (100, 2500) for photo in make_street(f"side {x}", (x, -200), (0, 10), 40)]


def run_mocked(db, interrupt_after=None):
    with patch_solvers(interrupt_after) as calls:
        depth.run(db, SETTINGS, IN_PROCESS)
    return calls


def copy_database(db, root):
    return Database(shutil.copytree(db.root, root))


def read_artifacts(db):
    files = {path.name + path.parts[-3]: path.read_bytes() for path in db.root.glob("*/??/*.npz")}
    return (
        db.poses.list_rows(),
        db.pose_attempts.list_rows(),
        files,
        db.stages.load_record("depth").content_token,
    )


def insert_road_photo(rank):
    """Return the rows that change when a photo is inserted into ROAD at `rank`."""
    inserted = replace(
        make_panorama_rows("new", np.array([[10 * rank - 5, 0]]))[0], sequence="road", rank=rank
    )
    return [inserted, *(replace(photo, rank=photo.rank + 1) for photo in ROAD[rank:])]


def corrupt_byte(path):
    data = bytearray(path.read_bytes())
    data[80] ^= 0xFF  # This is in the first array, so the fingerprint is still readable.
    path.write_bytes(data)


@pytest.fixture(scope="module", autouse=True)
def _disabled_fsync():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("os.fsync", lambda _: None)
        yield


@pytest.fixture(scope="module")
def town_template(tmp_path_factory):
    db = ingest_rows(Database.create(tmp_path_factory.mktemp("town")), ROAD + SIDE_STREETS)
    calls = run_mocked(db)
    photo_ids = sorted(photo.id for photo in db.photos.list_rows())
    assert sorted(calls.posed_ids) == sorted(calls.densified_ids) == photo_ids
    return db


@pytest.fixture
def town(town_template, tmp_path):
    return copy_database(town_template, tmp_path / "town")


CHANGES = {
    "another date": lambda db: ingest_rows(db, make_street("later", (60, 2), (8, 0), 12)),
    "appended": lambda db: ingest_rows(db, make_street("road", (0, 0), (10, 0), 303)[300:]),
    "inserted": lambda db: ingest_rows(db, insert_road_photo(3)),
    "removed": lambda db: ingest_rows(db, [], (ROAD[12].id,)),
    "moved": lambda db: ingest_rows(db, [replace(ROAD[7], lat=SIDE_STREETS[3].lat, lon=SIDE_STREETS[3].lon)]),
    "masked": lambda db: save_mask(db, ROAD[10].id, np.ones((4, 8), bool)),
}


@pytest.mark.slow
@pytest.mark.parametrize("change", CHANGES)
def test_incremental_update_matches_full_check_and_stays_local(town, tmp_path, change):
    CHANGES[change](town)
    without_manifests = copy_database(town, tmp_path / "without_manifests")
    shutil.rmtree(without_manifests.get_path("checklists"))
    incremental = run_mocked(town)
    full = run_mocked(without_manifests)
    assert (incremental.posed_ids, incremental.densified_ids) == (full.posed_ids, full.densified_ids)
    assert read_artifacts(town) == read_artifacts(without_manifests)
    assert 0 < len(incremental.posed_ids) < 45 and len(incremental.densified_ids) < 150
    assert len(incremental.opened_ids) < 170 and len(full.opened_ids) == len(town.photos)


@pytest.mark.slow
@pytest.mark.parametrize("interrupt_after", [20, 200, 500])
def test_resumed_run_matches_uninterrupted_run(town_template, tmp_path, interrupt_after):
    db = ingest_rows(Database.create(tmp_path), ROAD + SIDE_STREETS)
    with pytest.raises(KeyboardInterrupt), patch_solvers(interrupt_after) as interrupted:
        depth.run(db, SETTINGS, IN_PROCESS)
    # Simulate a kill while the last window was being stored.
    lost_ids = [] if interrupted.densified_ids else interrupted.posed_ids[-1:]
    db.pose_attempts.delete_rows(lost_ids)
    resumed = run_mocked(db)
    assert read_artifacts(db) == read_artifacts(town_template)
    assert len(set(interrupted.posed_ids) & set(resumed.posed_ids)) <= 16 * len(lost_ids)
    assert not set(interrupted.densified_ids) & set(resumed.densified_ids)


@pytest.mark.slow
def test_wave_schedule_matches_sequential_order(town_template, tmp_path, monkeypatch):
    schedule_waves = WindowSchedule.schedule_waves
    wave_sizes = []

    def schedule_sequentially(schedule, is_pending):
        wave_sizes.extend(map(len, schedule_waves(schedule, is_pending)))
        return [[index] for index in range(len(schedule.windows))]

    def schedule_reversed_waves(schedule, is_pending):
        return [wave[::-1] for wave in schedule_waves(schedule, is_pending)]

    for scheduler in schedule_sequentially, schedule_reversed_waves:
        monkeypatch.setattr(WindowSchedule, "schedule_waves", scheduler)
        db = ingest_rows(Database.create(tmp_path / scheduler.__name__), ROAD + SIDE_STREETS)
        with patch_solvers():
            update_poses(db, SETTINGS, IN_PROCESS)
        assert db.poses.list_rows() == town_template.poses.list_rows()
    assert max(wave_sizes) > 2


@pytest.mark.slow
def test_processes_and_threads_store_identical_bytes(tmp_path, samples):
    distant = [
        sample.replace_metadata(lat=sample.photo.lat + 0.01, sequence="other") for sample in samples[4:8]
    ]
    threaded_db = store_photos(tmp_path / "threads", samples[:4] + distant)
    multiprocess_db = copy_database(threaded_db, tmp_path / "processes")
    settings = depth.DepthSettings(
        solver=SolverSettings(features=1500), stereo=StereoSettings(photo_pixels=4096)
    )
    assert depth.run(threaded_db, settings, IN_PROCESS).posed == 8
    depth.run(multiprocess_db, settings, Workers(processes=2))
    assert read_artifacts(threaded_db) == read_artifacts(multiprocess_db)


@pytest.mark.slow
def test_rerun_reports_no_work_and_skips_heavy_imports(town, tmp_path):
    (tmp_path / "small.toml").write_text("[solver]\nwindow = 16\n")
    command = [sys.executable, "-X", "importtime", "-m", "swm_cli", "depth"]
    command += ["--db", town.root, "--config", tmp_path / "small.toml", "--json"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    report = json.loads(result.stdout)
    assert (report["redone"], report["depth"]["made"], report["depth"]["kept"]) == (0, 0, 380)
    assert not any(f" {module}\n" in result.stderr for module in ("numba", "scipy", "cv2"))


@pytest.mark.parametrize("corrupt", [corrupt_byte, lambda path: path.unlink()], ids=["modified", "deleted"])
@pytest.mark.parametrize(("item_type", "load"), [("depth", load_depth), ("points", load_points)])
@pytest.mark.slow
def test_corrupt_file_is_reported_and_recreated(town, caplog, corrupt, item_type, load):
    id = ROAD[150].id
    expected = read_artifacts(town)
    corrupt(town.get_item_path(item_type, id))
    with pytest.raises(InputError, match=f"{id}.npz is corrupt or missing. Run: swm depth"):
        load(town, id)
    calls = run_mocked(town)
    assert f"{town.get_item_path(item_type, id)} is corrupt or missing" in caplog.text
    load(town, id)
    if item_type == "depth":
        assert calls.densified_ids == [id] and read_artifacts(town) == expected
    else:
        assert calls.posed_ids == [id]
    assert not run_mocked(town).opened_ids


@pytest.mark.slow
def test_unreported_corruption_is_repaired_across_interruption(town):
    expected = read_artifacts(town)
    for photo in ROAD[:3]:
        corrupt_byte(town.get_item_path("depth", photo.id))
    with pytest.raises(KeyboardInterrupt):
        run_mocked(town, interrupt_after=0)
    assert len(run_mocked(town).densified_ids) == 2 and read_artifacts(town) == expected


@pytest.mark.slow
def test_legacy_fingerprints_stay_current_in_long_sequence(tmp_path):
    pose_fingerprints = {
        "0005": "8d6d55ae98613259f11e",
        "0040": "a3d8146a2f2f6158e924",
        "0090": "027ffafd61b3e4f3e022",
    }
    depth_fingerprints = {
        "0005": "355d6a5b1f63b2af5ccd",
        "0040": "18012c80f6cceeff9e86",
        "0090": "a1a2a1aee5c47ca37033",
    }
    fields = {"sequence": "road", "projection": "equirectangular", "width": 64, "height": 32, "lon": 8.0}
    photos = [
        Photo(
            f"{rank:04x}",
            f"{rank}.jpg",
            rank=rank,
            lat=50 + rank**2 / 2**21,
            heading=0.0,
            hfov=360.0,
            **fields,
        )
        for rank in range(150)
    ]
    db = ingest_rows(Database.create(tmp_path), photos)
    for id, fingerprint in depth_fingerprints.items():
        save_depth(db, id, PLACEHOLDER_DEPTH, fingerprint)
    with patch_solvers():
        assert depth.run(db, depth.DepthSettings(poses="given"), IN_PROCESS).depth.kept == 3
    assert {id: db.pose_attempts[id].fingerprint for id in pose_fingerprints} == pose_fingerprints


def test_partial_and_full_catalog_select_same_views(town_template):
    ids = [photo.id for photo in SIDE_STREETS[14:18]]
    full = load_view_selector(town_template, SETTINGS.stereo)
    partial = load_view_selector(town_template, SETTINGS.stereo, near_ids=ids)
    assert len(partial.ids) == 340
    expected = full.build_task(full.find_photo_indices(ids))
    assert vars(partial.build_task(partial.find_photo_indices(ids))) == vars(expected)


def test_metadata_poses_use_altitude_of_distant_new_photo(tmp_path):
    db = Database.create(tmp_path)

    def add_and_run(photos, alt):
        ingest_rows(db, [replace(photo, heading=0.0, hfov=360.0, alt=alt) for photo in photos])
        with patch_solvers():
            report = depth.run(db, depth.DepthSettings(poses="given"), IN_PROCESS)
        return report.redone, {pose.alt for pose in db.poses.list_rows()}

    assert add_and_run(ROAD[:3], None) == (3, {0})
    assert add_and_run(ROAD[-1:], 115.0) == (4, {115})
    assert add_and_run([], None) == (0, {115})
