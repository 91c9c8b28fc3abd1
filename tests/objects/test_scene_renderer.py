"""Frames between photos, compared with the synthetic city with and without its objects."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from stages.geometry.warp import Renderer
from stages.objects.depth_priors import clear_lanes
from stages.objects.scene_renderer import SceneRenderer
from stages.synth import City
from tests.support.raytraced_street import compute_psnr
from tests.support.traffic_drive import record_drive

pytestmark = pytest.mark.slow

DRIVES = pytest.mark.parametrize(
    ("seed", "is_panorama"), [(0, False), (3, True)], ids=["pinhole", "panorama"]
)


def compute_gain(drive, traffic, expected_images, masks):
    """Return by how many dB `traffic` is nearer to `expected_images` on `masks` than the plain render is."""
    plain, actual = (
        np.stack([renderer.render(target.camera, drive.views).rgb for target in drive.targets])
        for renderer in (Renderer(), SceneRenderer(traffic=traffic))
    )
    masks = np.stack(masks)
    expected = np.stack(expected_images)[masks]
    return compute_psnr(actual[masks], expected) - compute_psnr(plain[masks], expected)


def get_car_mask(frame, is_moving):
    is_selected = (frame.instances.categories == 0) & (frame.object_ids % 2 == is_moving)
    return np.append(False, is_selected)[frame.instances.labels]


@DRIVES
def test_recorded_cars_are_at_their_true_positions(seed, is_panorama):
    drive = record_drive(seed, is_panorama)
    masks = [get_car_mask(target, is_moving=True) for target in drive.targets]
    assert compute_gain(drive, "recorded", [target.rgb for target in drive.targets], masks) > 3


@DRIVES
def test_parked_traffic_shows_street_without_moving_cars(seed, is_panorama):
    drive = record_drive(seed, is_panorama)
    expected = [drive.city.render(target.camera).rgb for target in drive.targets]
    masks = [get_car_mask(target, is_moving=True) for target in drive.targets]
    assert compute_gain(drive, "parked", expected, masks) > 2


@DRIVES
def test_no_traffic_shows_empty_street(seed, is_panorama, monkeypatch):
    drive = record_drive(seed, is_panorama)
    monkeypatch.setattr(City, "get_static_primitives", lambda city, date: city._street_primitives)
    expected = [drive.city.render(target.camera).rgb for target in drive.targets]
    masks = [target.instances.labels > 0 for target in drive.targets]
    assert compute_gain(drive, "none", expected, masks) > 5


def test_frame_distance_includes_moving_cars():
    drive = record_drive(3, True)
    ratios = []
    for target in drive.targets:
        mask = cv2.erode(get_car_mask(target, is_moving=True).view(np.uint8), None) > 0
        ratios += list(
            SceneRenderer().render(target.camera, drive.views).distance[mask] / target.distance[mask]
        )
    assert np.percentile(ratios, [25, 75]) == pytest.approx([1, 1], abs=0.15)


def test_proxy_repairs_outliers_in_depth_of_parked_cars():
    drive = record_drive(3, True)
    rng = np.random.default_rng(0)
    views = []
    for photo, view in zip(drive.photos, drive.views, strict=True):
        patches = cv2.resize(
            rng.random((64, 128)), photo.distance.shape[::-1], interpolation=cv2.INTER_NEAREST
        )
        is_outlier = get_car_mask(photo, is_moving=False) & (patches < 0.4)
        views.append(
            replace(view, depth=replace(view.depth, distance=photo.distance * (1 + is_outlier.astype("f4"))))
        )
    masks = [get_car_mask(target, is_moving=False) for target in drive.targets]
    assert (
        compute_gain(replace(drive, views=views), "recorded", [item.rgb for item in drive.targets], masks) > 1
    )


def test_unmatched_depth_in_lane_does_not_hide_moving_cars():
    drive = record_drive(3, True)
    views = []
    for photo, view in zip(drive.photos, drive.views, strict=True):
        cars = get_car_mask(photo, is_moving=True)
        is_floating = np.roll(cars, 12, axis=0) & ~cars
        distance = np.where(is_floating, photo.distance * np.float32(0.4), photo.distance)
        views.append(
            replace(
                view, depth=replace(view.depth, distance=distance, confidence=1 - is_floating.astype("f4"))
            )
        )
    expected = [target.rgb for target in drive.targets]
    masks = [get_car_mask(target, is_moving=True) for target in drive.targets]
    assert compute_gain(replace(drive, views=views), "recorded", expected, masks) > 3
    cleared = clear_lanes(views[2], views[2].objects.tracks.rows).distance
    is_floating = views[2].depth.confidence == 0
    assert np.median(cleared[is_floating] / drive.photos[2].distance[is_floating]) == pytest.approx(
        1, abs=0.05
    )


def test_object_of_one_photo_is_never_drawn():
    drive = record_drive(3, True)
    views = []
    for view in drive.views:
        rows = view.objects.tracks.rows.copy()
        rows["velocity"] = 0
        views.append(
            replace(view, objects=replace(view.objects, tracks=replace(view.objects.tracks, rows=rows)))
        )
    camera = drive.targets[2].camera
    actual = SceneRenderer().render(camera, views).rgb
    np.testing.assert_array_equal(actual, SceneRenderer(traffic="parked").render(camera, views).rgb)
    assert (actual != SceneRenderer().render(camera, drive.views).rgb).any()


def test_views_without_objects_render_as_photos():
    drive = record_drive(0, False)
    views = [replace(view, objects=None) for view in drive.views]
    camera = drive.targets[0].camera
    expected = Renderer().render(camera, views).rgb
    np.testing.assert_array_equal(SceneRenderer(traffic="none").render(camera, views).rgb, expected)
