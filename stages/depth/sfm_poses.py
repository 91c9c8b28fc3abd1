"""Poses and sparse points by structure from motion, the default method."""

import sys
from dataclasses import replace

from stages.depth.pose_updates import PoseResult, PoseUpdater
from stages.depth.settings import DepthSettings
from stages.depth.sfm.georegistration import compute_geographic_poses, get_alignment_failure_reason
from stages.depth.sfm.matching import match_pairs
from stages.depth.sfm.reconstruction import RejectedImages, WindowReconstruction, reconstruct_window
from stages.depth.sfm.tracks import collect_observations
from stages.depth.subprocess_client import start_subprocess
from stages.depth.window_tasks import WindowTask, reject_images, solve_stale_windows
from stages.geometry.geodesy import LocalFrame
from stages.store.points import encode_points
from stages.workers import Workers


def solve_sfm_poses(updater: PoseUpdater, workers: Workers) -> None:
    """Store a pose with sparse points, or a failure reason, for every stale photo of `updater`."""
    window_size = updater.settings.solver.window
    solve_stale_windows(updater, solve_window, window_size, window_size // 2, workers)


def solve_window(task: WindowTask, settings: DepthSettings) -> dict[str, PoseResult]:
    """Reconstruct the photos of `task`, and return their results by photo id."""
    # The script starts first, so that it imports pycolmap while the features are extracted.
    with start_subprocess(sys.executable, "relative_poses") as ransac:
        images = task.load_images(settings.solver)
        pair_matches = match_pairs(images, task.pairs)
        components = reconstruct_window(images, pair_matches, ransac, settings.solver.camera_height_m)
    results: dict[str, PoseResult] = {}
    for component in components:
        if isinstance(component, RejectedImages):
            results |= reject_images(component.images, component.reason)
        else:
            results |= _convert_reconstruction(component, task.frame)
    return results


def _convert_reconstruction(reconstruction: WindowReconstruction, frame: LocalFrame) -> dict[str, PoseResult]:
    images = reconstruction.images
    cameras = reconstruction.cameras
    if reason := get_alignment_failure_reason(images, cameras, reconstruction.alignment):
        return reject_images(images, reason)
    poses = compute_geographic_poses(images, cameras, reconstruction.covisible_pairs, frame)
    image_observations = collect_observations(images, cameras, reconstruction.tracks)
    results = {}
    for (pose, scale), observations in zip(poses, image_observations, strict=True):
        scaled = replace(observations, camera_centers=observations.camera_centers * scale)
        results[pose.id] = PoseResult(
            pose=pose, points=encode_points(scaled), scale_sigma=reconstruction.alignment.scale_sigma
        )
    return results
