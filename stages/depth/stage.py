"""The depth stage: a pose for every photo that can have one, then dense depth."""

import logging
from dataclasses import replace

from pydantic import TypeAdapter

from stages.depth.methods import get_method_fingerprint
from stages.depth.report import DepthReport, warn
from stages.depth.settings import VERSION, DepthSettings
from stages.stereo import settings as stereo
from stages.stereo.weights import get_keyed_settings
from stages.store.damage import reported
from stages.store.database import Database
from stages.store.files import fingerprint
from stages.store.remedies import CATALOGUE
from stages.store.seals import seal
from stages.store.settings import get_recorded_settings, load_settings, resolve_settings, save_settings
from stages.workers import LOCAL, Workers

log = logging.getLogger(__name__)


def run(db: Database, settings: DepthSettings, workers: Workers = LOCAL) -> DepthReport:
    """A field that is not set in `settings` keeps its remembered value."""
    has_explicit_poses = "poses" in settings.model_fields_set
    with db.writing():
        db.require("ingest")
        settings = _resolve_settings(db, settings)
        weights = _get_weights_digests(db, settings)
        report = _standing(db, settings, weights)
        if report is None:
            from stages.depth.update import update  # scipy and OpenCV take longer than all of a rerun

            standing = db.record("depth") if db.state("depth") == "current" else None
            report, content = update(db, settings, workers)
            if standing and not report.redone and not report.depth.made:
                content = standing["content"]
            save_settings(db, "depth", settings)
            db.finish("depth", report, settings, content, _seal(db, weights))
    if settings.poses == "given" and not has_explicit_poses and report.redone:
        log.warning(
            "%d photos take their pose from their tags, because --poses given is remembered. "
            "If those tags are not exact, --poses auto solves every pose that was not imported.",
            report.redone,
        )
    warn(report)
    return report


def _resolve_settings(db: Database, settings: DepthSettings) -> DepthSettings:
    # If an earlier release was interrupted, only the stored poses show which method it used.
    if load_settings(db, "depth") is None and db.poses.count(method="given"):
        return settings.with_fallback({"poses": "given"})
    return resolve_settings(db, "depth", settings)


def _get_weights_digests(db: Database, settings: DepthSettings) -> list[str]:
    """Return a digest for the model that `settings` use, or [] if they use none."""
    if settings.poses == "da3":
        return [get_method_fingerprint(db, settings)]
    digest = get_keyed_settings(db, settings.stereo).model
    return [digest] if digest else []


def _standing(db: Database, settings: DepthSettings, weights: list[str]) -> DepthReport | None:
    """The last report, if nothing has changed since."""
    record, recorded = db.record("depth"), get_recorded_settings(db, "depth")
    if not record or not recorded or db.state("depth") != "current":
        return None
    if fingerprint(DepthSettings(**recorded)) != fingerprint(settings) or record.get("seal") != _seal(
        db, weights
    ):
        return None
    if reported(db, "depth") or reported(db, "points"):
        return None
    report = TypeAdapter(DepthReport).validate_python(record["report"])
    return replace(report, redone=0, depth=replace(report.depth, made=0, kept=report.posed))


def _seal(db: Database, weights: list[str]) -> str:
    tables = db.artifact(CATALOGUE).stat()
    files = seal(db, "depth", "points", "masks")
    return fingerprint(VERSION, stereo.VERSION, tables.st_size, tables.st_mtime_ns, files, *weights)
