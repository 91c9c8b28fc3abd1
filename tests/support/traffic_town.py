"""A street with a blue parked car and a yellow moving car, with exact instances and tracks."""

from dataclasses import replace

import numpy as np

from stages.geometry.cameras import Camera, compute_rotation
from stages.geometry.instances import TRACK_DTYPE, Instances, PhotoTracks
from stages.store.depths import save_depth
from stages.store.images import save_photo
from stages.store.instances import save_instances
from stages.store.tracks import save_tracks
from tests.support.town import CAMERA_HEIGHT_M, Town, render_corridor

PHOTO_COUNT = 7
STEP_M = 2  # per second, of the camera and of the moving car
CAR_SIZE = np.array([1.8, 4.4, 1.5])
PARKED_POSITION = np.array([3.0, 21.0, 0.0])
MOVING_START = np.array([-2.5, 10.0, 0.0])
PARKED_COLOR = 10, 10, 250
MOVING_COLOR = 250, 250, 10


def create_traffic_town(root):
    """Return an indexed town with one sequence of pinhole photos, from 0 to 12 m north."""
    town = Town.create(root)
    ids = town.add_street("a", stop=STEP_M * (PHOTO_COUNT - 1), step=STEP_M, hfov=80.0)
    for rank, photo_id in enumerate(ids):
        _save_view(town.db, photo_id, rank)
    objects = {"instances": 2 * PHOTO_COUNT, "tracks": 2, "moving": 1, "missing": 0}
    town.db.stages.save_record("depth", {"objects": objects})
    town.db.stages.save_record("objects", objects)
    town.build_index()
    return town


def find_visible_cars(rgb):
    """Return which of "parked" and "moving" the image `rgb` shows."""
    colors = {"parked": PARKED_COLOR, "moving": MOVING_COLOR}
    return {name for name, color in colors.items() if (np.abs(rgb - np.array(color)).max(-1) < 70).sum() > 10}


def _save_view(db, photo_id, rank):
    rgb, depth = render_corridor(float(rank * STEP_M), 0.0, 80.0)
    rgb = rgb.copy()
    distance = depth.distance.copy()
    camera = Camera(compute_rotation(0), np.array([0, rank * STEP_M, CAMERA_HEIGHT_M]), 128, 96, 80.0)
    rays = camera.compute_rays() @ camera.rotation.T
    labels = np.zeros(distance.shape, np.uint8)
    rows = []
    for label, color, start, speed in (
        (1, PARKED_COLOR, PARKED_POSITION, 0),
        (2, MOVING_COLOR, MOVING_START, STEP_M),
    ):
        velocity = np.array([0, speed, 0])
        offset = start + rank * velocity - camera.position
        slabs = (offset + CAR_SIZE * np.array([[-0.5, -0.5, 0], [0.5, 0.5, 1]]))[:, None, None] / rays
        entry = slabs.min(axis=0).max(axis=-1)
        is_hit = (entry > 0) & (entry < slabs.max(axis=0).min(axis=-1))
        rgb[is_hit] = color
        distance[is_hit] = entry[is_hit]
        labels[is_hit] = label
        motion = offset @ camera.rotation, velocity @ camera.rotation
        rows.append((label, label, 0, speed > 0, CAR_SIZE, camera.rotation.T, *motion, 0, PHOTO_COUNT - 1))
    save_photo(db, photo_id, rgb)
    save_depth(db, photo_id, replace(depth, distance=distance), "exact")
    save_instances(db, photo_id, Instances(labels, np.zeros(2, np.uint8), np.ones(2, np.float32)), "exact")
    save_tracks(db, db.poses[photo_id], PhotoTracks(float(rank), np.array(rows, TRACK_DTYPE)), "exact")
