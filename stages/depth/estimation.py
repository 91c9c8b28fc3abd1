"""The steps of a depth run that has work to do: update the poses, then the depth maps, then summarize."""

import hashlib

import numpy as np

from stages.depth.pose_inputs import batch_indices
from stages.depth.pose_priors import get_metadata_pose
from stages.depth.pose_updates import PoseUpdater, plan_pose_update
from stages.depth.report import DepthReport, GpsResiduals, UnposedPhoto
from stages.depth.settings import DepthSettings
from stages.depth.sfm_poses import solve_sfm_poses
from stages.errors import InputError
from stages.geometry.geodesy import to_earth_centered
from stages.stereo import StereoReport
from stages.stereo.depth_updates import plan_depth_update
from stages.stereo.method import resolve_depth_method
from stages.stereo.settings import STEREO_VERSION
from stages.store.database import Database
from stages.utils.arrays import decode_ids
from stages.utils.hashing import compute_fingerprint
from stages.utils.progress import track_progress
from stages.workers import LOCAL_WORKERS, Workers


def update_poses_and_depth(
    db: Database, settings: DepthSettings, workers: Workers
) -> tuple[DepthReport, str]:
    """Return the report, and a content token that depends on the stored results but not on their history."""
    updater = update_poses(db, settings, workers)
    posed_count = int(updater.is_posed.sum())
    method = resolve_depth_method(db, settings.stereo, settings.replace_imported_depth)
    if settings.poses == "da3":
        masked_count = updater.masked_depth_count
        depth_report = StereoReport(
            method=settings.da3.model, made=masked_count, kept=posed_count - masked_count
        )
    else:
        depth_updater = plan_depth_update(db, method, workers)
        if depth_updater.is_stale.any():
            updater.invalidate_stage()
        depth_report = depth_updater.run(workers)
    pose_method: str = settings.poses
    if pose_method == "auto":
        pose_method = "given" if updater.photos.uses_metadata.all() else "refine"
    report = DepthReport(
        method=pose_method,
        photos=len(updater.photos.ids),
        posed=posed_count,
        redone=updater.stored_count,
        unposed=list_unposed_photos(updater),
        gps_residual=_summarize_gps_residuals(updater),
        scale_sigma=round(float(updater.stored.scale_sigmas.max()), 4),
        depth=depth_report,
    )
    pose_digest = hashlib.sha256(np.sort(updater.stored.row_hashes).data).hexdigest()
    ingest_token = db.stages.get_content_token("ingest")
    return report, compute_fingerprint(ingest_token, pose_digest, STEREO_VERSION, method.hashed_settings)


def update_poses(db: Database, settings: DepthSettings, workers: Workers = LOCAL_WORKERS) -> PoseUpdater:
    """Compute and store the stale poses, and return the finished updater.

    Raises InputError if `db` has no photos or none of them can be posed.
    """
    if not len(db.photos):
        raise InputError(f"{db.root} contains no photos. Run: {db.format_command('ingest')}")
    updater = plan_pose_update(db, settings, workers)
    updater.start_update()
    if settings.poses == "da3":
        from stages.depth import da3  # It imports numba.

        da3.predict_poses_and_depth(updater, workers)
        updater.masked_depth_count = da3.mask_depth_maps(updater, workers)
    else:
        _store_metadata_poses(updater)
        solve_sfm_poses(updater, workers)
    updater.finish_update()
    if not updater.is_posed.any():
        example = list_unposed_photos(updater)[0]
        hint = "" if settings.poses == "given" else " If the poses are known, use --poses given."
        raise InputError(f"No photo could be posed. For {example.file}, {example.reason}.{hint}")
    return updater


def list_unposed_photos(updater: PoseUpdater) -> list[UnposedPhoto]:
    """Return the name and failure reason of each photo that has no pose after `updater` has finished."""
    unposed = []
    for indices in batch_indices(~updater.stored.has_pose):
        attempts = updater.db.pose_attempts.get_rows(decode_ids(updater.photos.ids[indices]))
        for photo in updater.photos.load_photos(indices):
            unposed.append(UnposedPhoto(file=photo.name, reason=attempts[photo.id].failure))
    return unposed


def _store_metadata_poses(updater: PoseUpdater) -> None:
    photos = updater.photos
    batches = batch_indices(updater.is_stale & photos.uses_metadata)
    for indices in track_progress(batches, "Loading poses from metadata"):
        results = map(get_metadata_pose, photos.load_photos(indices), photos.altitudes[indices].tolist())
        updater.store_results(dict(zip(indices.tolist(), results, strict=True)))


def _summarize_gps_residuals(updater: PoseUpdater) -> GpsResiduals | None:
    stored = updater.stored
    if not stored.is_solved.any():
        return None
    residuals_m = np.linalg.norm(to_earth_centered(stored.lat, stored.lon) - updater.photos.positions, axis=1)
    median_m, p90_m, max_m = np.quantile(residuals_m[stored.is_solved], [0.5, 0.9, 1]).round(3).tolist()
    return GpsResiduals(median_m=median_m, p90_m=p90_m, max_m=max_m)
