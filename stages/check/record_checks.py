"""Checks of the files that exist once per database, and of the records of videos and evaluations."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from stages.errors import CorruptFileError
from stages.store.corruption import clear_file_marker, is_file_marked, mark_file_corrupt
from stages.store.database import Database
from stages.store.depths import read_depth
from stages.store.layout import (
    CATALOG_FILE,
    MANIFESTS_DIRECTORY,
    REMOVALS_FILE,
    REPORTS_DIRECTORY,
    SQLITE_FILES,
    STAGE_OUTPUT_FILES,
)
from stages.store.pairs import iter_pairs
from stages.store.queries import iter_result_files
from stages.store.removals import load_removals
from stages.store.settings import (
    RECORD_OF_STAGE,
    get_recorded_settings,
    get_settings_path,
    read_settings_file,
)
from stages.store.spatial_index import SpatialIndex
from stages.store.sqlite import mark_sqlite_corrupt
from stages.store.sqlite_checks import update_sqlite_checksum, verify_sqlite_file
from stages.store.stage_records import PIPELINE_STAGES, StageRecord
from stages.utils.integrity import read_record, translate_decode_errors

_REQUIRED_KEYS = {".json": ("id", "made", "report"), ".geojson": ("features",)}
# These exist only after ingest has written a record.
_DOWNSTREAM_PATHS = MANIFESTS_DIRECTORY, *STAGE_OUTPUT_FILES.values()
_RESULT_STAGES = {"videos": "generate", "evaluations": "evaluate"}


def check_records(db: Database) -> Iterator[CorruptFileError | None]:
    """Yield one result, None or the error, for each file of `db` that is not an item."""
    yield from _check_reports_directory(db)
    yield from _check_sqlite_files(db)
    yield from _check_settings_files(db)
    if (removals_path := db.get_path(REMOVALS_FILE)).exists():
        yield _check_top_level_file(removals_path, partial(load_removals, db))
    yield from _check_stage_files(db)
    yield from _check_result_files(db)


def _check_reports_directory(db: Database) -> Iterator[CorruptFileError]:
    """A record is deleted while its stage runs, but its directory never is.

    The check itself recreates the directory, so a corruption marker has to preserve the finding.
    """
    directory = db.get_path(REPORTS_DIRECTORY)
    if db.stages.load_record("ingest"):
        clear_file_marker(directory)
        return
    is_lost = not directory.exists() and any(db.get_path(name).exists() for name in _DOWNSTREAM_PATHS)
    if is_lost or is_file_marked(directory):
        yield mark_file_corrupt(directory, f"Run: {db.stages.get_repair_command('ingest')}")


def _check_sqlite_files(db: Database) -> Iterator[CorruptFileError | None]:
    record = db.stages.load_record("ingest")
    for name in SQLITE_FILES:
        path = db.get_path(name)
        if path.exists():
            yield _check_top_level_file(path, partial(verify_sqlite_file, path))
            update_sqlite_checksum(path, max_bytes=math.inf)
        # Every producer of photos writes a catalog. Only `swm ingest`, which reports "added", has both files.
        elif record and (name == CATALOG_FILE or "added" in record.report):
            yield mark_sqlite_corrupt(path)


def _check_settings_files(db: Database) -> Iterator[CorruptFileError | None]:
    for stage in *RECORD_OF_STAGE, "interpolate":
        is_restorable = bool(get_recorded_settings(db, stage))
        restorable_error = CorruptFileError(get_settings_path(db, stage), f"Run: {db.format_command(stage)}")
        try:
            if read_settings_file(db, stage) is not None:
                yield None
            elif (
                is_restorable
                and (record := db.stages.load_record(RECORD_OF_STAGE[stage]))
                and not record.is_legacy
            ):
                yield restorable_error
        except CorruptFileError as error:
            yield restorable_error if is_restorable else error


def _check_stage_files(db: Database) -> Iterator[CorruptFileError | None]:
    for stage in PIPELINE_STAGES:
        if record := db.stages.load_record(stage):
            if stage in STAGE_OUTPUT_FILES:
                output_path = db.get_path(STAGE_OUTPUT_FILES[stage])
                yield _check_top_level_file(output_path, partial(_verify_stage_output, db, stage, record))
            yield None  # This is the result for the record itself.
        elif error := db.stages.find_corruption(stage):
            yield error
    if error := db.stages.find_corruption("objects"):
        yield error


def _check_result_files(db: Database) -> Iterator[CorruptFileError | None]:
    for directory_name, stage in _RESULT_STAGES.items():
        repair_hint = f"Delete it, or repeat the command that created it: {db.format_command(stage)}"
        for path in iter_result_files(db, directory_name):
            yield _check_readable(
                path, partial(read_record, path, _REQUIRED_KEYS.get(path.suffix, ())), repair_hint
            )
    repair_hint = f"Delete it, or run: {db.format_command('evaluate')}"
    for path in iter_result_files(db, "holdout"):
        yield _check_readable(path, partial(read_depth, path), repair_hint)


def _verify_stage_output(db: Database, stage: str, record: StageRecord) -> None:
    db.stages.verify_output(stage)
    if stage == "index":
        SpatialIndex.load(db)
    elif record.output_checksum is None:
        for _ in iter_pairs(db):
            pass


def _check_top_level_file(path: Path, verify_file: Callable[[], object]) -> CorruptFileError | None:
    try:
        verify_file()
    except CorruptFileError as error:
        return error
    clear_file_marker(path)
    return None


def _check_readable(path: Path, read_file: Callable[[], object], repair_hint: str) -> CorruptFileError | None:
    try:
        with translate_decode_errors(lambda: CorruptFileError(path, repair_hint)):
            read_file()
    except CorruptFileError as error:
        return error
    return None
