"""The records of generated videos, evaluations and training runs, which `swm inspect` displays."""

import shutil
from datetime import UTC, datetime
from operator import itemgetter
from pathlib import Path
from typing import Any

from stages.store.directory import DatabaseDirectory
from stages.store.signatures import PhotoSignatures
from stages.utils.filesystem import atomic_write
from stages.utils.hashing import compute_fingerprint
from stages.utils.integrity import read_record, read_records, write_record
from stages.utils.serialization import require_supported_format

RUN_FORMAT = 1
RUN_RECORD_FILE = "run.json"

_VIDEO_KEYS = "id", "made", "path", "report"
_EVALUATION_KEYS = "id", "made", "settings", "report"


def save_video_record(
    db: DatabaseDirectory,
    video_path: Path,
    report: Any,
    cameras_path: Path,
    job_fingerprint: str,
    file_signatures: dict[str, Any],
    photo_signatures: PhotoSignatures | None,
) -> None:
    """Record the video at `video_path` with a copy of its cameras, replacing any earlier record of that path.

    `job_fingerprint` identifies the request, and `file_signatures` has the signature of each output by name.
    `photo_signatures` describes the photos that the video shows.
    """
    id = _get_video_id(video_path)
    with atomic_write(get_video_cameras_path(db, id), shared_directory=True) as temporary_path:
        shutil.copyfile(cameras_path, temporary_path)
    record = {
        "id": id,
        "made": _format_current_time(),
        "path": video_path.resolve(),
        "report": report,
        "job": job_fingerprint,
        "files": file_signatures,
        "photo_signatures": photo_signatures,
    }
    write_record(_get_video_record_path(db, id), record, shared_directory=True)


def load_video_record(db: DatabaseDirectory, video_path: Path) -> dict[str, Any]:
    """Return the record of the last video written to `video_path`, or {} if there is no readable one."""
    try:
        return read_record(_get_video_record_path(db, _get_video_id(video_path)), _VIDEO_KEYS)
    except (FileNotFoundError, ValueError):
        return {}


def list_video_records(db: DatabaseDirectory) -> list[dict[str, Any]]:
    """Return each video's `id`, `made` (ISO 8601 time), absolute `path` and `report`, oldest first."""
    repair_hint = "Generate that video again, or delete the file."
    return sorted(read_records(db.get_path("videos"), _VIDEO_KEYS, repair_hint), key=itemgetter("made"))


def get_video_cameras_path(db: DatabaseDirectory, id: str) -> Path:
    """Return the GeoJSON file with the cameras of the recorded video `id`."""
    return db.get_path("videos") / f"{id}.geojson"


def save_evaluation_record(db: DatabaseDirectory, settings: Any, report: Any) -> None:
    """Record the `report` of an evaluation, replacing any earlier record with the same `settings`."""
    id = compute_fingerprint(settings)
    record = {"id": id, "made": _format_current_time(), "settings": settings, "report": report}
    write_record(db.get_path("evaluations") / f"{id}.json", record, shared_directory=True)


def list_evaluation_records(db: DatabaseDirectory) -> list[dict[str, Any]]:
    """Return each evaluation's `id`, `made` (ISO 8601 time), `settings` and `report`, oldest first."""
    repair_hint = "Run that evaluation again, or delete the file."
    return sorted(
        read_records(db.get_path("evaluations"), _EVALUATION_KEYS, repair_hint), key=itemgetter("made")
    )


def save_run_record(run_directory: Path, run_fingerprint: str, settings: Any) -> None:
    """Record the `settings` of a training run, and the fingerprint that identifies its settings and data."""
    record = {"format": RUN_FORMAT, "fingerprint": run_fingerprint, "settings": settings}
    write_record(run_directory / RUN_RECORD_FILE, record)


def load_run_record(run_directory: Path) -> dict[str, Any]:
    """Return the record of a training run. Raise ValueError if it is corrupt or another program's file."""
    path = run_directory / RUN_RECORD_FILE
    record = read_record(path)
    if isinstance(version := record.get("format"), int):
        require_supported_format(path, version, RUN_FORMAT)
    if "settings" not in record:
        raise ValueError(f"{RUN_RECORD_FILE} contains no settings")
    return record


def _get_video_id(video_path: Path) -> str:
    return compute_fingerprint(video_path.resolve())


def _get_video_record_path(db: DatabaseDirectory, id: str) -> Path:
    return db.get_path("videos") / f"{id}.json"


def _format_current_time() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")
