"""`densify` and `estimate`: incremental updates, exclusion and degenerate input."""

from dataclasses import replace

import numpy as np
import pytest

from stages.errors import InputError
from stages.stereo import StereoReport, StereoSettings, densify, estimate
from stages.store.depths import EXACT_FINGERPRINT, load_depth, save_depth
from stages.store.images import save_mask, save_photo

SMALL_SETTINGS = StereoSettings(photo_pixels=6000, panorama_pixels=8192, neighbours=2)


@pytest.mark.slow
def test_only_stale_maps_are_recomputed(db, dashcam):
    first_id, *_, last_id = dashcam.ids
    save_depth(db, last_id, dashcam.frames[last_id].depth, EXACT_FINGERPRINT)
    assert densify(db, SMALL_SETTINGS) == StereoReport("stereo", made=4, kept=1)
    assert densify(db, SMALL_SETTINGS) == StereoReport("stereo", made=0, kept=5)
    db.get_item_path("depth", first_id).write_bytes(b"corrupt")
    assert densify(db, SMALL_SETTINGS).made == 1
    db.poses.write_rows([replace(db.poses[first_id], heading=db.poses[first_id].heading + 1)])
    assert densify(db, SMALL_SETTINGS).made == 3
    assert densify(db, SMALL_SETTINGS.model_copy(update={"neighbours": 1})).made == 4


def test_empty_input_produces_no_maps(db, dashcam):
    assert not list(estimate(db, [], SMALL_SETTINGS))
    db.poses.delete_rows(dashcam.ids)
    assert densify(db, SMALL_SETTINGS) == StereoReport("stereo", made=0, kept=0)


@pytest.mark.slow
def test_depth_is_independent_of_processing_order(dashcam):
    forward = dict(estimate(dashcam.db, dashcam.ids, SMALL_SETTINGS))
    backward = dict(estimate(dashcam.db, dashcam.ids[::-1], SMALL_SETTINGS))
    for id in dashcam.ids:
        assert np.array_equal(forward[id].distance, backward[id].distance)


def test_excluded_photos_are_never_read(db, dashcam):
    excluded_id = dashcam.ids[2]
    db.get_item_path("photos", excluded_id).unlink()
    assert len(list(estimate(db, dashcam.ids[:2], SMALL_SETTINGS, exclude={excluded_id}))) == 2
    with pytest.raises(InputError, match="excluded"):
        list(estimate(db, [excluded_id], SMALL_SETTINGS, exclude={excluded_id}))
    with pytest.raises(InputError, match="corrupt or missing"):
        densify(db, SMALL_SETTINGS)


@pytest.mark.slow
def test_new_mask_file_is_applied(db, dashcam):
    densify(db, SMALL_SETTINGS)
    mask = np.ones((24, 40), bool)
    mask[18:] = False
    save_mask(db, dashcam.ids[1], mask)
    densify(db, SMALL_SETTINGS)
    depth = load_depth(db, dashcam.ids[1])
    assert depth.usable[:44].all() and not depth.usable[46:].any()
    assert not depth.confidence[46:].any() and np.isfinite(depth.distance[46:]).all()


@pytest.mark.parametrize(
    "distances_m", [[10], [10, 10.1, 10.2], [0, 55]], ids=["single", "stationary", "distant"]
)
def test_depth_without_parallax_is_plausible_with_low_confidence(render_drive, distances_m):
    drive = render_drive(distances_m, 90, 60, 80)
    ((id, depth),) = estimate(drive.db, drive.ids[:1], SMALL_SETTINGS)
    assert depth.confidence[np.isfinite(depth.distance)].max() < 0.2
    assert 0.4 < np.median(depth.distance[-8:] / drive.frames[id].distance[-8:]) < 2.5


@pytest.mark.parametrize("gray_level", [0, 255])
def test_blank_and_fully_masked_photos_have_valid_depth(db, dashcam, gray_level):
    save_photo(db, dashcam.ids[1], np.full((240, 400, 3), gray_level, np.uint8))
    save_mask(db, dashcam.ids[2], np.zeros((24, 40), bool))
    for _, depth in estimate(db, dashcam.ids, SMALL_SETTINGS):
        assert (depth.distance > 0).all() and np.isfinite(depth.ground).all()


@pytest.mark.parametrize(
    ("size", "camera_pose"),
    [((16, 16), {}), ((48, 160), {}), ((96, 64), {"pitch": 80}), ((96, 64), {"pitch": -90})],
)
def test_extreme_cameras_have_valid_depth(render_drive, size, camera_pose):
    drive = render_drive([10, 13, 16], *size, 60, **camera_pose)
    for _, depth in estimate(drive.db, drive.ids, SMALL_SETTINGS):
        assert (depth.distance > 0).all() and np.isfinite(depth.ground).all()
