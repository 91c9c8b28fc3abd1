"""The record of each stage's last finished run, which tells whether the stage is current."""

import time
import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from stages.errors import CorruptFileError, InputError
from stages.store.corruption import CorruptionMarkers, clear_file_marker, is_file_marked, mark_file_corrupt
from stages.store.layout import (
    CATALOG_FILE,
    ITEM_SUFFIXES,
    REPORTS_DIRECTORY,
    SHARD_PATTERN,
    STAGE_OUTPUT_FILES,
    ItemType,
)
from stages.store.repair import find_producer_command, format_command
from stages.store.sqlite_checks import check_sqlite_quickly
from stages.utils.filesystem import fsync_directory
from stages.utils.hashing import compute_fingerprint
from stages.utils.integrity import compute_file_checksum, read_record, write_record

StageName = Literal["ingest", "depth", "index", "pair", "interpolate", "objects"]
StageState = Literal["missing", "stale", "current"]

PIPELINE_STAGES: tuple[StageName, ...] = "ingest", "depth", "index", "pair"
"""The stages that other commands require. The record of interpolate is only a cache of its report.

The depth stage writes a second record, "objects", because new tracks must not make later stages stale.
"""

ALGORITHM_VERSIONS = {"ingest": 1, "depth": 1, "index": 2, "pair": 2}
"""Increment the version of a stage when its algorithm is corrected, so that its earlier results are stale."""

_INPUT_STAGES = {"depth": "ingest", "index": "depth", "pair": "index", "interpolate": "index"}
_COMPRESSED_RECORD_FILES = {"interpolate": "interpolate.report.json.gz"}  # The report lists every clip.
_MTIME_RESOLUTION_S = 2  # The coarsest resolution of any common file system.


@dataclass(frozen=True)
class StageRecord:
    algorithm_version: int
    is_legacy: bool  # The record was written by swm 0.2 or earlier.
    input_token: str | None  # The `content_token` that the preceding stage had.
    settings: Any
    content_token: str  # Later stages stay current while it stays the same.
    signature: str | None  # A digest that changes if the files of the stage are modified.
    report: Any
    output_checksum: int | None  # The CRC-32 of the stage's file in STAGE_OUTPUT_FILES.


class StageRecords:
    """The stage records of the database at `root`.

    `has_obsolete_output(stage)` tells whether a legacy record describes files that a migration will delete.
    """

    def __init__(self, root: Path, has_obsolete_output: Callable[[str], bool]) -> None:
        self._root = root
        self._has_obsolete_output = has_obsolete_output
        self.lock_time: float | None = None  # When the writer's lock was taken, in Unix seconds.

    def invalidate_record(self, stage: StageName) -> None:
        """Delete the record before `stage` changes anything, so that an interrupted run is not current."""
        path = self._get_record_path(stage)
        if path.exists():
            path.unlink(missing_ok=True)
            fsync_directory(path.parent)

    def invalidate_objects(self) -> None:
        """Call this before instances or tracks change. A random content token makes all videos stale."""
        self.save_record("objects", report=None)

    def save_record(
        self,
        stage: StageName,
        report: Any,
        settings: Any = None,
        content_token: str | None = None,
        signature: str | None = None,
    ) -> None:
        """Record a finished run. Without a `content_token`, a random one makes all later stages stale."""
        values = {
            "version": ALGORITHM_VERSIONS.get(stage, 1),
            "inputs": self._get_input_token(stage),
            "settings": settings,
            "content": content_token or uuid.uuid4().hex,
            "seal": signature,
            "report": report,
        }
        if stage in STAGE_OUTPUT_FILES and (output_path := self._get_output_path(stage)).exists():
            values["crc32"] = compute_file_checksum(output_path)
            clear_file_marker(output_path)
        self._fsync_modified_directories()
        write_record(self._get_record_path(stage), values)

    def load_record(self, stage: str) -> StageRecord | None:
        """Return the record of `stage`, or None if it is missing or corrupt, so that the stage runs again."""
        try:
            values = read_record(self._get_record_path(stage), ["inputs", "settings", "content", "report"])
        except (FileNotFoundError, ValueError):
            return None
        return StageRecord(
            # swm 0.2 stored no version. It introduced the key "seal", and version 2 of index and pair.
            algorithm_version=values.get("version", 2 if "seal" in values else 1),
            is_legacy="version" not in values,
            input_token=values["inputs"],
            settings=values["settings"],
            content_token=values["content"],
            signature=values.get("seal"),
            report=values["report"],
            output_checksum=values.get("crc32"),
        )

    def load_cached_report(
        self,
        stage: StageName,
        settings: Any = None,
        signature: str | None = None,
        item_types: Iterable[ItemType] = (),
    ) -> dict[str, Any] | None:
        """Return the stored report if a rerun of `stage` would do nothing, and otherwise None.

        The stage must be current, `settings` and `signature` must match the record unless they are None,
        and no item of `item_types` may be marked as corrupt.
        """
        record = self.load_record(stage)
        if record is None or not self._is_current(stage, record, settings):
            return None
        if signature is not None and signature != record.signature:
            return None
        if CorruptionMarkers(self._root).list_ids(*item_types):
            return None
        return dict(record.report)

    def get_content_token(self, stage: str) -> str | None:
        record = self.load_record(stage)
        return record.content_token if record else None

    def compute_version(self, *, include_objects: bool = True) -> str:
        """Return a fingerprint that changes with the photos, their poses, their depth or the index.

        With `include_objects`, it also changes with the tracks.
        """
        tokens = [self.get_content_token(stage) for stage in ("ingest", "depth", "index")]
        if include_objects and (objects_token := self.get_content_token("objects")):
            tokens.append(objects_token)
        return compute_fingerprint(tokens)

    def get_state(self, stage: str, settings: Any = None) -> StageState:
        """Return the state of `stage`.

        It is stale if an earlier stage or its algorithm has changed, if its output file is marked as corrupt,
        or if `settings` is not None and differs from the recorded settings.
        """
        record = self.load_record(stage)
        if record is None:
            return "missing"
        return "current" if self._is_current(stage, record, settings) else "stale"

    def has_outdated_algorithm(self, stage: str) -> bool:
        """Return whether `stage` has a record from an earlier version of its algorithm."""
        record = self.load_record(stage)
        return record is not None and record.algorithm_version < ALGORITHM_VERSIONS[stage]

    def require_current(self, stage: str) -> None:
        """Raise InputError unless `stage` is current. The message names the first command that must run."""
        if stage in _INPUT_STAGES:
            self.require_current(_INPUT_STAGES[stage])
        else:
            check_sqlite_quickly(self._root / CATALOG_FILE)
        state = self.get_state(stage)
        if state != "current":
            problem = "has not finished on" if state == "missing" else "is out of date in"
            raise self.find_corruption(stage) or InputError(
                f"The {stage} stage {problem} {self._root}. Run: {self.get_repair_command(stage)}"
            )

    def find_corruption(self, stage: str) -> CorruptFileError | None:
        """Return the error for an unreadable record of `stage`, or for an output file that is marked."""
        path = self._get_record_path(stage)
        if path.exists() and not self.load_record(stage):
            return CorruptFileError(path, f"Run: {self.get_repair_command(stage)}")
        return self.mark_output_corrupt(stage) if self._is_output_marked(stage) else None

    def verify_output(self, stage: str) -> None:
        """Raise CorruptFileError unless the output file of `stage` exists and has the recorded checksum."""
        path = self._get_output_path(stage)
        record = self.load_record(stage)
        expected = record.output_checksum if record else None
        if not path.exists() or (expected is not None and expected != compute_file_checksum(path)):
            raise self.mark_output_corrupt(stage)

    def mark_output_corrupt(self, stage: str) -> CorruptFileError:
        """Mark the output file of `stage` as corrupt, and return the error to raise."""
        return mark_file_corrupt(self._get_output_path(stage), f"Run: {format_command(self._root, stage)}")

    def get_repair_command(self, stage: str) -> str:
        """Return the command that completes `stage`. The photos do not always come from `swm ingest`."""
        if stage == "ingest":
            return find_producer_command(self._root, stage)
        return format_command(self._root, stage)

    def _is_current(self, stage: str, record: StageRecord, settings: Any) -> bool:
        if record.algorithm_version < ALGORITHM_VERSIONS.get(stage, 1):
            return False
        if record.is_legacy and self._has_obsolete_output(stage):
            return False
        if stage in _INPUT_STAGES and self.get_state(_INPUT_STAGES[stage]) != "current":
            return False
        if settings is not None and compute_fingerprint(settings) != compute_fingerprint(record.settings):
            return False
        return not self._is_output_marked(stage) and record.input_token == self._get_input_token(stage)

    def _is_output_marked(self, stage: str) -> bool:
        return stage in STAGE_OUTPUT_FILES and is_file_marked(self._get_output_path(stage))

    def _fsync_modified_directories(self) -> None:
        """A record must not survive a power failure that loses the directory entries of its files."""
        min_mtime = (self.lock_time or time.time()) - _MTIME_RESOLUTION_S
        directories = [self._root]
        for item_type in ITEM_SUFFIXES:
            if (directory := self._root / item_type).exists():
                directories += [directory, *directory.glob(SHARD_PATTERN)]
        for directory in directories:
            if directory.stat().st_mtime >= min_mtime:
                fsync_directory(directory)

    def _get_input_token(self, stage: str) -> str | None:
        return self.get_content_token(_INPUT_STAGES[stage]) if stage in _INPUT_STAGES else None

    def _get_output_path(self, stage: str) -> Path:
        return self._root / STAGE_OUTPUT_FILES[stage]

    def _get_record_path(self, stage: str) -> Path:
        return self._root / _COMPRESSED_RECORD_FILES.get(stage, f"{REPORTS_DIRECTORY}/{stage}.json")
