"""Updates to a database from an earlier release. Each writer applies them before it changes anything."""

import logging
import math
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from stages.store import files
from stages.store.clips import INTERPOLATED, clip_paths, remove_clip
from stages.store.damage import Damaged
from stages.store.database import PRODUCTS, Database
from stages.store.imported_poses import mark_all_poses_imported
from stages.store.receipts import stored_state
from stages.store.remedies import CATALOGUE
from stages.store.settings import restore_settings_files
from stages.store.sql import connect

log = logging.getLogger(__name__)

_SUPERSEDED_PAIRS = "pairs.v1.jsonl"
_CLIP_MIGRATION = "reports/unblurred_clips.json"
_PROBED_RECEIPT_COUNT = 64


def migrate(db: Database) -> None:
    """Apply every migration that is due. The caller holds the lock."""
    restore_settings_files(db)
    _copy_superseded_pairs(db)
    with suppress(Damaged):  # the stage that reads or repairs the table reports it
        _mark_reconstruction_poses(db)
        _remove_unblurred_clips(db)


def find_superseded_pairs(db: Database) -> Path | None:
    """Return the file of the pairs from swm 0.1, which a training run that started on them still needs."""
    paths = [_SUPERSEDED_PAIRS, *([PRODUCTS["pair"]] if db.has_outdated_algorithm("pair") else [])]
    return next((path for path in map(db.artifact, paths) if path.exists()), None)


def find_unblurred_clips(db: Database) -> list[str]:
    """Return the ids of the stored clips that may have been interpolated before swm 0.1 blurred a photo."""
    if migration := _read_clip_migration(db):
        return [] if migration["finished"] else list(migration["clips"])
    if (blur_time_ns := _get_last_blur_time_ns(db)) is None:
        return []
    interpolated = (id for id, path in clip_paths(db).items() if path == INTERPOLATED)
    return [id for id in interpolated if db.item("clips", id).stat().st_mtime_ns <= blur_time_ns]


def list_replaced_clips(db: Database) -> set[str]:
    """Return the ids of the clips that were deleted as unblurred. Their replacements have the same ids."""
    return set(_read_clip_migration(db).get("clips", ()))


def _copy_superseded_pairs(db: Database) -> None:
    source, target = find_superseded_pairs(db), db.artifact(_SUPERSEDED_PAIRS)
    if source and source != target:
        with files.atomic(target) as partial:
            shutil.copyfile(source, partial)


def _mark_reconstruction_poses(db: Database) -> None:
    """Up to swm 0.2, only the report of ingest says that the poses came from a reconstruction."""
    record = db.record("ingest")
    if not record or "version" in record or db.record("depth") or not db.artifact(CATALOGUE).exists():
        return
    if (posed_count := record["report"].get("posed")) and posed_count == record["report"]["photos"]:
        mark_all_poses_imported(db)


def _remove_unblurred_clips(db: Database) -> None:
    migration = _read_clip_migration(db)
    if migration.get("finished") or (not migration and _get_last_blur_time_ns(db) is None):
        return
    if ids := find_unblurred_clips(db):
        db.begin("pair")
        _write_clip_migration(db, ids, finished=False)
        for id in ids:
            remove_clip(db, id)
        clip_paths(db)  # updates the stored list
        log.warning(
            "Deleted %d interpolated clips that may predate the blurring of their photos by swm 0.1. "
            "To make them again, run: %s (with the same settings as before), then: %s",
            len(ids),
            db.command("interpolate"),
            db.command("pair"),
        )
    _write_clip_migration(db, ids, finished=True)


def _get_last_blur_time_ns(db: Database) -> float | None:
    """Return when swm 0.1 last stored a blurred photo: None if it never did, inf if the time is unknown.

    Its photos are those with no checksum, and its receipts are the oldest rows.
    """
    if "version" in (db.record("ingest") or {}) or not (path := db.artifact("ingest.sqlite")).exists():
        return None
    query = "SELECT id, files FROM receipts WHERE faces = 'blurred' ORDER BY rowid LIMIT ?"
    with connect(path) as sql:
        if not sql.execute("SELECT 1 FROM sqlite_master WHERE name = 'receipts'").fetchone():
            return None
        if not any(_is_from_first_release(db, id) for id, _ in sql.execute(query, [_PROBED_RECEIPT_COUNT])):
            return None
        return max(
            db.item("photos", id).stat().st_mtime_ns if state == stored_state(db, id) else math.inf
            for id, state in sql.execute(query, [-1])
            if _is_from_first_release(db, id)
        )


def _is_from_first_release(db: Database, id: str) -> bool:
    path = db.item("photos", id)
    return path.exists() and not files.has_checksum(path)


def _read_clip_migration(db: Database) -> dict[str, Any]:
    try:
        return files.read_record(db.artifact(_CLIP_MIGRATION), ["clips", "finished"])
    except (FileNotFoundError, ValueError):
        return {}


def _write_clip_migration(db: Database, ids: list[str], *, finished: bool) -> None:
    files.write_json(db.artifact(_CLIP_MIGRATION), files.as_record({"clips": ids, "finished": finished}))
