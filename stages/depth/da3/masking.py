"""The parts of a depth map that the network does not predict: the ground plane, sky and ego vehicle."""

from functools import lru_cache, partial

import numpy as np

from stages.depth.pose_updates import PoseUpdater
from stages.geometry.cameras import Camera, DepthMap
from stages.geometry.geodesy import LocalFrame
from stages.stereo import StereoSettings
from stages.stereo.ground_plane import intersect_ground
from stages.stereo.inputs import compute_ego_mask, load_stereo_image
from stages.stereo.task_partition import StereoTask, partition_for_workers
from stages.stereo.upsampling import quantize_depth
from stages.stereo.view_selection import load_view_selector
from stages.store.database import Database
from stages.store.depths import load_depth, load_depth_fingerprint, save_depth
from stages.utils.hashing import hash_rows
from stages.utils.progress import track_progress
from stages.workers import Workers

_MAX_DISTANCE_M = 1000.0
_DEFAULT_CAMERA_HEIGHT_M = 2.0


def create_unmasked_depth(camera: Camera, distance: np.ndarray, confidence: np.ndarray) -> DepthMap:
    """Return the network's `distance` (H, W), in meters, and `confidence` (H, W) with a ground plane.

    The plane also limits the distance of the pixels that the network did not see.
    """
    rays = camera.compute_rays()
    distance = np.where(distance < _MAX_DISTANCE_M, distance, np.float32(np.inf))
    is_observed = (np.isfinite(distance) & (confidence > 0))[::4, ::4]
    points = rays[::4, ::4][is_observed] * distance[::4, ::4][is_observed, None]
    ground = _fit_ground_to_points(points, camera.rotation[2])
    ground_distance = intersect_ground(rays, ground)
    is_unchanged = (confidence > 0) | np.isinf(ground_distance)
    distance = np.where(is_unchanged, distance, np.minimum(ground_distance, distance))
    return DepthMap(
        distance=distance, confidence=confidence, usable=np.ones(distance.shape, bool), ground=ground
    )


def mask_depth_maps(updater: PoseUpdater, workers: Workers) -> int:
    """Apply the sky and ego masks to the stored, unmasked depth maps, and return their number.

    The ego vehicle is detected across a sequence, so this runs after all poses have been stored.
    """
    settings = updater.settings.stereo
    selector = load_view_selector(updater.db, settings)
    candidate_ids = updater.photos.ids[updater.manifest_plan.possibly_stale | updater.is_planned]
    indices = np.flatnonzero(np.isin(selector.id_hashes, hash_rows(candidate_ids)))
    groups = partition_for_workers(indices, selector.positions, workers)
    calls = ((updater.db, settings, selector.build_task(np.sort(group))) for group in groups)
    return sum(track_progress(workers.map(_mask_task, calls), "Running masking tasks", len(groups)))


def _mask_task(db: Database, settings: StereoSettings, task: StereoTask) -> int:
    get_ego_mask = lru_cache(1)(partial(compute_ego_mask, db))
    attempts = db.pose_attempts.get_rows(task.ids)
    # An unmasked map has the fingerprint of its pose attempt, and a masked map has that plus a suffix.
    unmasked_ids = [
        id for id in task.ids if id in attempts and load_depth_fingerprint(db, id) == attempts[id].fingerprint
    ]
    for id in track_progress(unmasked_ids, "Masking depth"):
        image = load_stereo_image(db, id, settings, get_ego_mask(task.ego_sample_ids[id]))
        depth = load_depth(db, id)
        camera = image.create_camera(LocalFrame(image.pose.lat, image.pose.lon))
        rays = camera.resize(*depth.distance.shape[::-1]).compute_rays()
        masked = image.compose_depth_map(rays, depth.distance, depth.confidence, depth.ground)
        save_depth(db, id, quantize_depth(masked), f"{attempts[id].fingerprint} masked")
    return len(unmasked_ids)


def _fit_ground_to_points(points: np.ndarray, up: np.ndarray) -> np.ndarray:
    """Return the plane (4,), as in `DepthMap`, of the lowest large horizontal surface in `points` (N, 3)."""
    points = points[-points @ up > 0.1 * np.linalg.norm(points, axis=1)]
    if len(points) < 30:
        return np.append(up, _DEFAULT_CAMERA_HEIGHT_M).astype(np.float32)
    plane = -up / np.quantile(-points @ up, 0.75)  # plane @ point = 1
    for threshold in 0.15, 0.1, 0.05, 0.05:
        weighted = points.T * (np.exp(-np.square((points @ plane - 1) / threshold)) + 1e-9)
        plane = np.linalg.lstsq(weighted @ points, weighted.sum(axis=1))[0]
    return (np.append(-plane, 1) / np.linalg.norm(plane)).astype(np.float32)
