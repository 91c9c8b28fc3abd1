"""The accuracy of estimated depth against the synthetic city's ground truth."""

import cv2
import numpy as np
import pytest

from stages.stereo import StereoSettings, estimate

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=["dashcam", "panoramas"])
def frame_and_depth(request):
    """The ground truth of a photo in the middle of a drive, and its estimated depth."""
    drive = request.getfixturevalue(request.param)
    ((id, depth),) = estimate(drive.db, drive.ids[2:3], StereoSettings())
    return drive.frames[id], depth


def find_inliers(frame, depth):
    """Return the mask of the pixels with a relative error below 10%."""
    with np.errstate(invalid="ignore"):
        return np.abs(depth.distance / frame.distance - 1) < 0.1


def test_near_depth_is_accurate(frame_and_depth):
    frame, depth = frame_and_depth
    assert find_inliers(frame, depth)[frame.distance < 50].mean() > 0.86


def test_depth_above_ground_is_accurate_in_every_direction(frame_and_depth):
    frame, depth = frame_and_depth
    heights_m = frame.camera.unproject_distances(np.minimum(frame.distance, 50))[..., 2]
    is_above_ground = (frame.distance < 50) & (heights_m > 0.5)
    for is_inlier, mask in zip(
        np.hsplit(find_inliers(frame, depth), 4), np.hsplit(is_above_ground, 4), strict=True
    ):
        assert is_inlier[mask].mean() > 0.58


def test_only_sky_is_at_infinity(frame_and_depth):
    frame, depth = frame_and_depth
    sky_mask = np.isinf(depth.distance)
    expected = np.isinf(frame.distance)
    assert (sky_mask & expected).sum() / (sky_mask | expected).sum() > 0.93
    assert sky_mask[frame.distance < 50].mean() < 0.005


def test_ground_plane_is_accurate(frame_and_depth):
    frame, depth = frame_and_depth
    assert depth.ground[3] == pytest.approx(frame.ground[3], rel=0.03)
    assert np.degrees(np.arccos(min(1, depth.ground[:3] @ frame.ground[:3]))) < 1


def test_confidence_predicts_accuracy(frame_and_depth):
    frame, depth = frame_and_depth
    is_inlier = find_inliers(frame, depth)
    is_near = frame.distance < 50
    is_confident = depth.confidence > 0.5
    assert is_confident[is_near].mean() > 0.4
    assert is_inlier[is_near & is_confident].mean() > max(0.93, is_inlier[is_near & ~is_confident].mean())


def test_image_without_ego_vehicle_is_not_masked(frame_and_depth):
    _, depth = frame_and_depth
    assert depth.usable.mean() > 0.98


def test_values_are_in_range(frame_and_depth):
    _, depth = frame_and_depth
    assert depth.distance.dtype == depth.confidence.dtype == np.float32
    assert (depth.distance > 0).all()
    assert ((depth.confidence >= 0) & (depth.confidence <= 1)).all()


def test_first_photo_extrapolates_road_that_no_source_shows(dashcam):
    ((id, depth),) = estimate(dashcam.db, dashcam.ids[:1], StereoSettings())
    frame = dashcam.frames[id]
    assert find_inliers(frame, depth)[-40:].mean() > 0.9
    assert np.median(depth.confidence[-10:]) < 0.01
    assert (depth.distance < 3 * frame.distance)[frame.distance < 20].mean() > 0.97


def test_depth_is_robust_to_exposure_changes(render_drive):
    gains = iter([1.3, 0.7, 1, 1.4, 0.6])
    drive = render_drive(
        [10, 13, 16, 19, 22], 400, 240, 80, lambda rgb: cv2.convertScaleAbs(rgb, alpha=next(gains))
    )
    ((id, depth),) = estimate(drive.db, drive.ids[2:3], StereoSettings())
    frame = drive.frames[id]
    assert find_inliers(frame, depth)[frame.distance < 50].mean() > 0.85
