"""The settings that each stage remembers until they are given again.

They are stored apart from the stage's record, which is deleted while the stage runs.
"""

import json
import logging
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from stages.settings import Settings
from stages.store.damage import Damaged
from stages.store.database import Database
from stages.store.files import as_record, read_record, sync_folder, write_json

log = logging.getLogger(__name__)

RECORD_OF_STAGE = {"synth": "ingest", "depth": "depth", "pair": "pair"}
"""The stages whose settings are also in a record, and the name of that record."""


def resolve_settings[T: Settings](db: Database, stage: str, settings: T) -> T:
    """Return `settings`, with the remembered value in each field that the caller did not set."""
    resolved = settings.with_fallback(load_settings(db, stage) or {})
    if inherited := ", ".join(_describe_differences(resolved, settings)):
        log.info("Using the remembered settings %s. --defaults resets them.", inherited)
    return resolved


def load_settings(db: Database, stage: str) -> dict[str, Any] | None:
    """Return the remembered values, or None if the stage has never run."""
    try:
        stored = read_settings_file(db, stage)
    except Damaged:
        if (recorded := get_recorded_settings(db, stage)) is None:
            raise
        return recorded
    return get_recorded_settings(db, stage) if stored is None else stored


def save_settings(db: Database, stage: str, settings: Settings) -> None:
    """Remember `settings`. Call it under the lock, after the last refusal and before the first change."""
    write_settings_file(db, stage, settings.model_dump(mode="json", exclude=set(settings.transient_fields)))


def restore_settings_files(db: Database) -> None:
    """Write each missing or damaged settings file from the record of its stage. Call it under the lock."""
    for stage in RECORD_OF_STAGE:
        with suppress(Damaged):
            if read_settings_file(db, stage) is not None:
                continue
        if recorded := get_recorded_settings(db, stage):
            write_settings_file(db, stage, recorded)


def get_settings_path(db: Database, stage: str) -> Path:
    return db.artifact("settings") / f"{stage}.json"


def read_settings_file(db: Database, stage: str) -> dict[str, Any] | None:
    """Return None if the file is missing. Raise Damaged if it cannot be parsed."""
    path = get_settings_path(db, stage)
    try:
        return dict(read_record(path, ["settings", "checksum"])["settings"])
    except FileNotFoundError:
        return None
    except ValueError as error:
        remedy = f"Delete it, then run with the same settings as before: {db.command(stage)}"
        raise Damaged(path, remedy) from error


def write_settings_file(db: Database, stage: str, values: dict[str, Any]) -> None:
    with suppress(Damaged):
        if read_settings_file(db, stage) == values:
            return
    write_json(path := get_settings_path(db, stage), as_record({"settings": values}))
    for directory in path.parent, db.root:
        sync_folder(directory)


def get_recorded_settings(db: Database, stage: str) -> dict[str, Any] | None:
    """Return the settings in the record of the stage's last finished run, if there is one."""
    record = db.record(RECORD_OF_STAGE[stage]) if stage in RECORD_OF_STAGE else None
    if not record or not (values := record["settings"]):
        return None
    if stage == "synth" and "length_m" not in values:  # the record is from `swm ingest`
        return None
    if stage == "depth" and "version" not in record and values["poses"] == "refine":
        return dict(values, poses="auto")  # "refine" was the default up to swm 0.2
    return dict(values)


def _describe_differences(settings: Settings, baseline: Settings, prefix: str = "") -> Iterator[str]:
    for name, value in settings:
        if isinstance(value, Settings):
            yield from _describe_differences(value, getattr(baseline, name), f"{prefix}{name}.")
        elif value != getattr(baseline, name):
            yield f"{prefix}{name}={json.dumps(value, default=str)}"
