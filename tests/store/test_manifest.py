import numpy as np
import pytest

from stages.store.clips import INTERPOLATED, save_clip
from stages.store.depths import save_depth
from stages.store.manifest import ItemManifest, plan_update
from stages.workers import Workers
from tests.support.stored_items import make_clip, make_depth_map, truncate_file

IDS = np.array([b"aa01", b"aa02", b"bb03"])
POSITIONS = np.array([[0.0, 0, 0], [5, 0, 0], [50, 0, 0]])
INPUT_HASHES = np.array([1, 2, 3], np.uint64)
CHANGED_HASHES = np.array([9, 2, 3], np.uint64)
WORKERS = Workers(processes=1)


def plan_depth(manifest, input_hashes=INPUT_HASHES, selection=slice(None), **options):
    return plan_update(
        manifest,
        IDS[selection],
        input_hashes[selection],
        positions=POSITIONS[selection],
        radius_m=10,
        **options,
    )


@pytest.fixture
def manifest(db):
    """A manifest in which the depth of all three photos is current."""
    manifest = ItemManifest(db, "depth", "depth")
    plan = plan_depth(manifest)
    plan.record_pending(plan.possibly_stale)
    for id in IDS:
        save_depth(db, id.decode(), make_depth_map(), "inputs")
    plan.record_finished()
    return manifest


def test_unchanged_items_are_current(manifest):
    plan = plan_depth(manifest)
    assert plan.was_current.all()
    assert plan.file_exists.all()
    assert not plan.possibly_stale.any()


def test_changed_or_removed_item_invalidates_only_neighbors_within_radius(manifest):
    assert plan_depth(manifest, CHANGED_HASHES).possibly_stale.tolist() == [True, True, False]
    assert plan_depth(manifest, selection=slice(1, None)).possibly_stale.tolist() == [True, False]


def test_changed_row_invalidates_only_its_item(manifest):
    plan = plan_depth(manifest, row_hashes=np.array([7, 0, 0], np.uint64))
    assert plan.possibly_stale.tolist() == [True, False, False]


def test_interrupted_run_is_resumed_only_with_same_inputs(manifest):
    plan_depth(manifest).record_pending(np.array([False, False, True]))
    assert plan_depth(manifest).interrupted.tolist() == [False, False, True]
    changed_plan = plan_depth(manifest, CHANGED_HASHES)
    assert changed_plan.possibly_stale.all()
    assert not changed_plan.interrupted.any()


def test_corrupt_file_is_found_and_deleted(db, manifest, caplog):
    path = db.get_item_path("depth", "aa02")
    truncate_file(path)
    plan = plan_depth(manifest)
    is_corrupt = plan.find_unreadable(WORKERS)
    assert is_corrupt.tolist() == [False, True, False]
    plan.delete_corrupt(is_corrupt)
    assert "aa02.npz is corrupt" in caplog.text
    assert plan_depth(manifest).file_exists.tolist() == [True, False, True]


def test_corrupt_manifest_makes_every_item_possibly_stale(manifest):
    truncate_file(manifest.path)
    plan = plan_depth(manifest)
    assert plan.possibly_stale.all()
    assert plan.file_exists.all()


def test_manifest_without_positions_tracks_clip_files(db):
    manifest = ItemManifest(db, "clips", "clips")
    for id in "aa01", "aa02":
        save_clip(db, make_clip(id, INTERPOLATED))
    truncate_file(db.get_item_path("clips", "aa02"))
    plan = plan_update(manifest, IDS)
    assert plan.file_exists.tolist() == [True, True, False]
    assert plan.find_unreadable(WORKERS).tolist() == [False, True, False]
    plan.record_pending(np.array([False, True, True]))
    assert plan_update(manifest, IDS).possibly_stale.tolist() == [False, True, True]
