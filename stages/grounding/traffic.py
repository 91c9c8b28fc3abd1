"""The errors for a `traffic` value that cannot be applied, because it must never show the objects instead."""

from typing import get_args

from stages.errors import InputError
from stages.geometry.instances import Traffic
from stages.store.database import Database


def removes_objects(traffic: Traffic | None) -> bool:
    """Return whether `traffic` omits any object that the photos show. Raise InputError if it is unknown."""
    if traffic not in (None, *get_args(Traffic)):
        raise InputError(f"traffic is {traffic!r}, but it must be 'recorded', 'parked', 'none' or None.")
    return traffic in ("parked", "none")


def require_recorded_traffic(traffic: Traffic | None) -> None:
    """Raise InputError if `traffic` removes objects. This applies to the large models."""
    if removes_objects(traffic):
        raise InputError(
            f"--traffic {traffic} requires --model warp or mini. A large model receives the photos "
            "unchanged, as in its training. Remove --traffic, or choose one of those models."
        )


def create_missing_objects_error(db: Database, photo_id: str, traffic: Traffic | None) -> InputError:
    """Return the error for the photo `photo_id` of `db`, which lacks the tracks that `traffic` needs."""
    record = db.stages.load_record("depth")
    settings = (record and record.settings) or {}
    report = (record and record.report) or {}
    command = db.format_command("depth")
    if settings.get("objects") is False:
        reason = "the depth stage ran with objects disabled"
        command += " --objects"
    elif (report.get("objects") or {}).get("missing"):
        reason = "the depth stage could not load the detector"
    else:
        reason = "the depth stage has not tracked them yet"
    return InputError(
        f"--traffic {traffic} needs the objects in {db.photos[photo_id].name}, but {reason}. Run: {command}"
    )
