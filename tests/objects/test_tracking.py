"""Tracks, compared with the synthetic city's exact objects."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest

from stages.geometry.instances import CATEGORIES, Instances
from stages.objects.tracking import TrackingPhoto, track_objects
from tests.support.traffic_drive import FPS, record_drive

pytestmark = pytest.mark.slow

DRIVES = pytest.mark.parametrize(
    ("seed", "is_panorama"), [(0, False), (3, True)], ids=["pinhole", "panorama"]
)


def group_near_cars(drive, max_distance_m=30):
    """Return (photo, track row) pairs by the true object id, for cars that are near in three photos."""
    groups = defaultdict(list)
    for photo, view in zip(drive.photos, drive.views, strict=True):
        for row in view.objects.tracks.rows:
            if CATEGORIES[row["category"]] == "car" and np.linalg.norm(row["position"]) < max_distance_m:
                groups[int(photo.object_ids[row["label"] - 1])].append((photo, row))
    return {object_id: pairs for object_id, pairs in groups.items() if len(pairs) >= 3}


def track_again(drive, times, edit_instances=lambda rank, instances: instances):
    return track_objects(
        TrackingPhoto(view, edit_instances(rank, photo.instances), time, "front", rank)
        for rank, (photo, view, time) in enumerate(zip(drive.photos, drive.views, times, strict=False))
    )


@DRIVES
def test_each_near_car_has_one_track_of_the_right_kind(seed, is_panorama):
    groups = group_near_cars(record_drive(seed, is_panorama))
    assert {object_id % 2 for object_id in groups} == {0, 1}
    track_ids = set()
    for object_id, pairs in groups.items():
        ((track_id, is_moving),) = {(int(row["track_id"]), bool(row["is_moving"])) for _, row in pairs}
        assert is_moving == bool(object_id % 2)
        track_ids.add(track_id)
    assert len(track_ids) == len(groups)


@DRIVES
def test_proxies_are_at_true_distance_and_speed(seed, is_panorama):
    errors = []
    for object_id, pairs in group_near_cars(record_drive(seed, is_panorama)).items():
        for photo, row in pairs:
            mask = photo.instances.labels == row["label"]
            points = photo.camera.compute_rays()[mask] * photo.distance[mask, None]
            local = (points - row["position"]) @ row["rotation"] - (0, 0, row["size"][2] / 2)
            errors.append(np.median((np.abs(local) - row["size"] / 2).max(axis=1)))
            speed = np.linalg.norm(row["velocity"])
            assert 4.5 < speed < 13 if object_id % 2 else speed == 0  # The city's cars drive at 6 to 11 m/s.
    assert np.median(np.abs(errors)) < 0.35


@pytest.mark.parametrize(
    "times",
    [[None] * 7, [5, 5, 6, 6, 7, 7, 8], [9] * 7, [7, 6, 5, 4, 3, 2, 1]],
    ids=["missing", "whole seconds", "date only", "decreasing"],
)
def test_times_are_estimated_if_timestamps_are_poor(times):
    drive = record_drive(0, False)
    tracks = track_again(drive, times)
    intervals = np.diff([tracks[view.id].time for view in drive.views])
    np.testing.assert_allclose(intervals, 2 / FPS, rtol=0.2)
    assert any(photo_tracks.rows["is_moving"].any() for photo_tracks in tracks.values())


def test_photos_faster_than_exposure_grouping_are_tracked():
    drive = record_drive(3, True)
    views = [drive.views[index] for index in (0, 1, 2)]
    photos = [
        TrackingPhoto(view, photo.instances, time, f"camera {time}", 0)
        for view, photo, time in zip(views, drive.photos, (0.0, 0.09, 0.11), strict=False)
    ]
    rows = np.concatenate([tracks.rows for tracks in track_objects(photos).values()])
    assert len(rows) > 0
    assert np.isfinite(rows["velocity"]).all()


def test_objects_of_a_single_photo_are_parked():
    (tracks,) = track_again(record_drive(0, False), [0.0]).values()
    assert len(tracks.rows) > 0
    assert not tracks.rows["is_moving"].any()


def test_photos_without_instances_have_empty_tracks():
    def remove_all(rank, instances):
        return Instances(np.zeros_like(instances.labels), instances.categories[:0], instances.scores[:0])

    tracks = track_again(record_drive(0, False), [0.0, 0.5], remove_all)
    assert [len(photo_tracks.rows) for photo_tracks in tracks.values()] == [0, 0]


def test_object_of_one_photo_is_transient_although_its_depth_is_confident():
    drive = record_drive(3, True)
    oncoming = [
        pair for pairs in group_near_cars(drive).values() for pair in pairs if pair[1]["velocity"][2] < -3
    ]
    photo, row = min(oncoming, key=lambda pair: np.linalg.norm(pair[1]["position"]))
    rank = drive.photos.index(photo)
    photos = []
    for index, view in enumerate(drive.views):
        labels = view.objects.labels * ((view.objects.labels == row["label"]) & (index == rank))
        instances = replace(drive.photos[index].instances, labels=labels)
        photos.append(TrackingPhoto(view, instances, index / 2, "front", index))
    (transient,) = track_objects(photos)[drive.views[rank].id].rows
    assert transient["is_moving"]
    assert not transient["velocity"].any()
