"""A catalog without images, and mocks of the depth stage's solvers that record their calls."""

from contextlib import contextmanager
from dataclasses import dataclass, field
from unittest.mock import patch

import numpy as np

from stages.depth.pose_updates import PoseResult
from stages.geometry.cameras import DepthMap
from stages.geometry.geodesy import LocalFrame
from stages.store.depths import load_depth_fingerprint
from stages.store.points import PointObservations, encode_points
from stages.store.schema import Photo, Pose
from stages.utils.hashing import compute_fingerprint
from stages.workers import Workers

IN_PROCESS = Workers(processes=1)
"""The mocks exist only in the calling process."""

PLACEHOLDER_POINTS = encode_points(
    PointObservations(
        photo_ids=np.array(["a"]),
        camera_centers=np.zeros((1, 3)),
        photo_indices=np.zeros(1, int),
        point_indices=np.zeros(1, int),
        ray_directions=np.ones((1, 3)),
    )
)
PLACEHOLDER_DEPTH = DepthMap(
    distance=np.ones((1, 1), np.float32),
    confidence=np.ones((1, 1), np.float32),
    usable=np.ones((1, 1), bool),
    ground=np.array([0, -1, 0, 2.0]),
)
_FRAME = LocalFrame(37.55, 126.98)


def make_panorama_rows(sequence, east_north):
    """Return the catalog rows of a sequence at the positions `east_north` (N, 2), in meters."""
    locations = _FRAME.to_geodetic(np.c_[east_north, np.zeros(len(east_north))]).round(9).tolist()
    return [
        Photo(
            compute_fingerprint(sequence, rank),
            f"{sequence}/{rank}",
            sequence,
            rank,
            "equirectangular",
            64,
            32,
            *location,
        )
        for rank, location in enumerate(locations)
    ]


def ingest_rows(db, photos, delete_ids=()):
    """Write `photos` to the catalog, and record a finished ingest with a deterministic content token."""
    db.photos.write_rows(photos, delete_ids)
    content_token = compute_fingerprint(db.stages.get_content_token("ingest"), len(photos), delete_ids)
    db.stages.save_record("ingest", {}, content_token=content_token)
    return db


def make_pose_result(photo, heading=0.0):
    pose = Pose(photo.id, "solved", photo.lat, photo.lon, 0.0, heading, 0.0, 0.0, 360.0)
    return PoseResult(pose=pose, points=PLACEHOLDER_POINTS)


@dataclass
class SolverCalls:
    posed_ids: list[str] = field(default_factory=list)
    densified_ids: list[str] = field(default_factory=list)
    opened_ids: set[str] = field(default_factory=set)  # The depth files whose fingerprint was read.


@contextmanager
def patch_solvers(interrupt_after=None):
    """Replace SfM and stereo, and yield their SolverCalls. A pose still depends on its whole window.

    KeyboardInterrupt is raised once more than `interrupt_after` photos have been posed or densified.
    """
    calls = SolverCalls()

    def record_ids(recorded_ids, ids):
        if interrupt_after is not None and len(calls.posed_ids) + len(calls.densified_ids) > interrupt_after:
            raise KeyboardInterrupt
        recorded_ids += ids

    def solve_window(task, _settings):
        record_ids(calls.posed_ids, task.core_ids)
        digest = compute_fingerprint([photo.id for photo in task.photos], task.anchor_poses, task.pairs)
        return {photo.id: make_pose_result(photo, int(digest, 16) % 36_000 / 100) for photo in task.photos}

    def iter_depth_maps(_estimator, ids):
        for id in ids:
            record_ids(calls.densified_ids, [id])
            yield id, PLACEHOLDER_DEPTH

    def load_and_record_fingerprint(db, id):
        calls.opened_ids.add(id)
        return load_depth_fingerprint(db, id)

    with (
        patch("stages.depth.sfm_poses.solve_window", solve_window),
        patch("stages.stereo.estimator.DepthEstimator.iter_depth_maps", iter_depth_maps),
        patch("stages.stereo.depth_inputs.load_depth_fingerprint", load_and_record_fingerprint),
    ):
        yield calls
