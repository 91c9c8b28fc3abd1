"""The interpolate stage: sparse photos become continuous clips with cameras, for training."""

from dataclasses import replace
from typing import Any

from stages.interpolate.report import InterpolateReport
from stages.interpolate.settings import InterpolateSettings
from stages.model.names import version
from stages.store.clips import INTERPOLATED, clip_paths
from stages.store.damage import Damaged, reported
from stages.store.database import Database
from stages.store.files import fingerprint
from stages.store.seals import seal
from stages.store.settings import load_settings, resolve_settings, save_settings
from stages.store.shots import load_report, save_report
from stages.workers import LOCAL, Workers

__all__ = ["InterpolateReport", "InterpolateSettings", "run"]


def run(db: Database, settings: InterpolateSettings, workers: Workers = LOCAL) -> InterpolateReport:
    """Store a clip for every stretch of photos that has no current one.

    A field that is not set in `settings` keeps its remembered value.
    """
    with db.writing():
        db.require("index")
        if load_settings(db, "interpolate") is None:
            settings = settings.with_fallback(_recover_settings(db, settings.device))
        else:
            settings = resolve_settings(db, "interpolate", settings)
        is_configured = bool(settings.model_fields_set - settings.transient_fields)
        model = version(settings.model, "interpolator") if settings.uses_network else ""
        asked = settings.model_dump(exclude={"device"}), model, db.version()

        def state() -> str:
            return fingerprint(asked, seal(db, "depth", "clips"))

        if not reported(db, "clips") and (stored := load_report(db, state())):
            save_settings(db, "interpolate", settings)
            return InterpolateReport(**stored)
        from stages.interpolate.updating import update  # its imports take longer than all of the above

        report = update(db, settings, model, workers, is_configured)
        save_report(db, state(), vars(replace(report, made=0, removed=0)))
        return report


def _recover_settings(db: Database, device: str) -> dict[str, Any]:
    if not (ids := {id for id, path in clip_paths(db).items() if path == INTERPOLATED}):
        return {}
    from stages.interpolate.recovery import recover_settings  # its imports are slow

    try:
        return recover_settings(db, ids, device)
    except Damaged:  # the update reports it
        return {}
