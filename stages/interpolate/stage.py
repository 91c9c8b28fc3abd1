"""The entry point of the interpolate stage. A run that has nothing to do skips the slow imports."""

from dataclasses import dataclass, replace

from stages.interpolate.settings import InterpolateSettings
from stages.model.loading.registry import get_model_version
from stages.store.clip_plans import PlannedClip
from stages.store.clips import INTERPOLATED, load_trajectory_types
from stages.store.database import Database
from stages.store.settings import load_settings, resolve_settings, save_settings
from stages.store.signatures import compute_directory_signature
from stages.utils.hashing import compute_fingerprint
from stages.workers import LOCAL_WORKERS, Workers


@dataclass(frozen=True)
class InterpolateReport:
    """The result of the interpolate stage."""

    method: str
    clips: dict[str, list[str]]  # By clip id: the file names of its first and last photo.
    frames: int
    made: int  # The number of clips that this run synthesized. The others were current.
    removed: int  # The number of deleted clips, which came from other photos or settings.


def run(db: Database, settings: InterpolateSettings, workers: Workers = LOCAL_WORKERS) -> InterpolateReport:
    """Store a clip for every run of consecutive photos in `db` that has no current one.

    A field that is not set in `settings` keeps its remembered value. Clips are synthesized on `workers`.
    """
    with db.lock_for_writing():
        db.stages.require_current("index")
        settings = _resolve_clip_settings(db, settings)
        model_version = get_model_version(settings.model, "interpolator") if settings.uses_network else ""
        recorded_settings = settings.model_dump(exclude=set(settings.transient_fields))
        signature = _compute_signature(db, model_version)
        if values := db.stages.load_cached_report("interpolate", recorded_settings, signature, ["clips"]):
            save_settings(db, "interpolate", settings)
            return InterpolateReport(**values)

        from stages.interpolate.clip_updates import update_clips  # Its imports take longer than a rerun.

        result = update_clips(db, settings, model_version, workers)
        report = InterpolateReport(
            method=settings.method,
            clips=_get_end_photo_names(db, result.clips),
            frames=sum(clip.frame_count for clip in result.clips),
            made=result.synthesized_count,
            removed=result.removed_count,
        )
        rerun_report = vars(replace(report, made=0, removed=0))
        signature = _compute_signature(db, model_version)
        db.stages.save_record("interpolate", rerun_report, recorded_settings, signature=signature)
        return report


def _resolve_clip_settings(db: Database, settings: InterpolateSettings) -> InterpolateSettings:
    """Fill the unset fields from the remembered settings or, if there are none, from the stored clips."""
    if load_settings(db, "interpolate") is not None:
        return resolve_settings(db, "interpolate", settings)
    clip_ids = {
        id for id, trajectory_type in load_trajectory_types(db).items() if trajectory_type == INTERPOLATED
    }
    if not clip_ids:
        return settings

    from stages.interpolate.settings_recovery import recover_settings  # Its imports are slow.

    return settings.with_fallback(recover_settings(db, clip_ids, settings.device))


def _compute_signature(db: Database, model_version: str) -> str:
    files_signature = compute_directory_signature(db, "depth", "clips")
    return compute_fingerprint(
        model_version, db.stages.compute_version(include_objects=False), files_signature
    )


def _get_end_photo_names(db: Database, clips: list[PlannedClip]) -> dict[str, list[str]]:
    photo_ids = {id for clip in clips for id in (clip.first_photo_id, clip.last_photo_id)}
    names = {id: name for id, name in db.photos.iter_columns("id", "name") if id in photo_ids}
    return {clip.id: [names[clip.first_photo_id], names[clip.last_photo_id]] for clip in clips}
