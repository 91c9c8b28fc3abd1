"""Bringing the stored clips of driving recordings up to date with their source frames and settings."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, islice

from stages.anonymization import ANONYMIZATION_MEMORY_GB, log_anonymization
from stages.formats.values import normalize_text
from stages.ingest.driving.clips import (
    DRIVE_KEY_LENGTH,
    DriveSegment,
    StagedClipResult,
    compute_drive_key,
    split_drive,
    stage_clip,
)
from stages.ingest.driving.recording import Drive, Recording
from stages.ingest.settings import MIN_CLIP_FRAMES, IngestSettings
from stages.ingest.source import MALFORMED_RECORD_ERRORS, Skipped, UnusableImageError, describe_error
from stages.ingest.source_settings import CLIP_FIELDS, apply_stored_settings, create_settings_record
from stages.store.clips import list_clip_ids, load_trajectory_types, remove_clip
from stages.store.database import Database
from stages.store.ingest_tables import IngestTables
from stages.store.schema import SourceFileRecord, SourceSettings
from stages.utils.hashing import FileSignature, compute_fingerprint
from stages.utils.progress import format_count, track_progress
from stages.workers import LOCAL_WORKERS, Workers

_MAX_IN_PROCESS_CLIPS = 4  # So few clips do not amortize starting worker processes.
_PEAK_BYTES_PER_PIXEL = 20


class ClipImporter:
    """One run of importing clips into `db`, whose writer's lock the caller holds.

    A clip's id does not depend on its pixels. To notice edited frames, each clip has a SourceFileRecord with
    the signatures of its source files and the hash of its frames.
    """

    def __init__(self, db: Database, staging_db: Database, settings: IngestSettings) -> None:
        self.clip_ids: set[str] = set()  # The clips of the recordings of this run.
        self.added_count = 0
        self._db = db
        self._staging_db = staging_db
        self._settings = settings
        self._tables = IngestTables(db)
        self._skipped: list[Skipped] = []
        self._obsolete_ids: set[str] = set()
        self._settings_records: list[SourceSettings] = []
        self._source_versions: dict[str, str] = {}  # By the id of a pending clip.
        self._stored_hashes: dict[str, str] = {}  # By the id of a pending clip that is stored.

    def import_recordings(self, recordings: Sequence[Recording], workers: Workers) -> Iterator[Skipped]:
        """Store the missing and changed clips of `recordings`, and yield what had to be skipped."""
        if not recordings:
            return
        for result in self._stage_clips(self._find_pending_segments(recordings), workers):
            self._commit_result(result)
            if result.skip:
                yield result.skip
        for clip_id in self._obsolete_ids - self.clip_ids:
            self._remove_clip(clip_id)
        self._tables.save_source_settings(self._settings_records)
        load_trajectory_types(self._db)  # This updates the cache file.
        yield from self._skipped

    def _stage_clips(self, segments: Iterator[DriveSegment], workers: Workers) -> Iterator[StagedClipResult]:
        first_segments = list(islice(segments, _MAX_IN_PROCESS_CLIPS + 1))
        if workers == LOCAL_WORKERS and len(first_segments) <= _MAX_IN_PROCESS_CLIPS:
            workers = Workers(processes=1)
        uses_detector = any(segment.detector for segment in first_segments)
        if uses_detector:
            log_anonymization(self._settings.detector)
        pixel_counts = [len(segment.drive.frames) * math.prod(segment.size) for segment in first_segments]
        pixel_counts.append(self._settings.clip_frames * math.prod(self._settings.clip_size))
        memory_gb = ANONYMIZATION_MEMORY_GB + max(pixel_counts) * _PEAK_BYTES_PER_PIXEL / 1e9
        calls = (
            (self._staging_db, segment, self._stored_hashes.get(segment.clip_id))
            for segment in chain(first_segments, segments)
        )
        return workers.map(stage_clip, calls, memory_gb, gpu=uses_detector and workers.needs_gpu())

    def _commit_result(self, result: StagedClipResult) -> None:
        clip_id = result.clip_id
        source_version = self._source_versions.pop(clip_id)
        stored_hash = self._stored_hashes.pop(clip_id, None)
        if result.skip or not result.content_hash:
            self.clip_ids.remove(clip_id)
            if stored_hash is not None and result.content_hash:
                self._remove_clip(clip_id)  # It shows pixels that are no longer in the source.
            return
        if result.content_hash != stored_hash:
            self._db.stages.invalidate_record("pair")
            if stored_hash:  # After a crash, the old hash must not describe the new clip.
                self._tables.source_files.write_rows([_create_source_record(clip_id)])
            self._db.commit_staged_item(self._staging_db, "clips", clip_id, clip_id)
            self._db.corruption.clear_markers("clips", [clip_id])
            self.added_count += 1
        record = _create_source_record(clip_id, source_version, result.content_hash)
        self._tables.source_files.write_rows([record])

    def _remove_clip(self, clip_id: str) -> None:
        self._db.stages.invalidate_record("pair")
        remove_clip(self._db, clip_id)
        self._tables.source_files.delete_rows([_compute_record_id(clip_id)])

    def _find_pending_segments(self, recordings: Sequence[Recording]) -> Iterator[DriveSegment]:
        """Yield the segments whose clip is missing or corrupt, or whose source files have changed."""
        intact_ids = set(load_trajectory_types(self._db))
        stored_ids_by_drive = defaultdict(set)
        for clip_id in list_clip_ids(self._db):
            stored_ids_by_drive[clip_id[:DRIVE_KEY_LENGTH]].add(clip_id)
        for drive in self._read_drives(recordings):
            stored_ids = stored_ids_by_drive[compute_drive_key(drive)]
            try:
                segments = self._plan_segments(drive, stored_ids)
                new_segments = [segment for segment in segments if segment.clip_id not in self.clip_ids]
                pending_segments = self._select_pending(new_segments, intact_ids)
            except (UnusableImageError, FileNotFoundError) as error:
                self._skipped.append(Skipped(normalize_text(drive.name), describe_error(error)))
                continue
            self._obsolete_ids |= stored_ids - {segment.clip_id for segment in segments}
            self.clip_ids.update(segment.clip_id for segment in segments)
            yield from pending_segments

    def _read_drives(self, recordings: Sequence[Recording]) -> Iterator[Drive]:
        for recording in track_progress(recordings, "Reading drives"):
            try:
                drives = recording.read_drives(recording.path)
            except (*MALFORMED_RECORD_ERRORS, OSError, RecursionError) as error:
                self._skipped.append(Skipped(normalize_text(recording.path.name), describe_error(error)))
            else:
                yield from drives

    def _plan_segments(self, drive: Drive, stored_ids: set[str]) -> list[DriveSegment]:
        """Raise UnusableImageError if `drive` is too short, or if clips would be lost without `overwrite`."""
        drive_key = compute_drive_key(drive)
        settings_record = self._tables.get_source_settings(drive_key)
        settings = apply_stored_settings(self._settings, settings_record)
        previous_settings = apply_stored_settings(IngestSettings(), settings_record)
        blurred = split_drive(drive, settings, settings.detector)
        unblurred = split_drive(drive, settings, None)
        if not blurred:
            raise UnusableImageError(f"it has no {MIN_CLIP_FRAMES} consecutive frames")
        has_same_settings = settings_record and all(
            getattr(settings, field) == getattr(previous_settings, field) for field in CLIP_FIELDS
        )
        lost_ids = stored_ids - {segment.clip_id for segment in (*blurred, *unblurred)}
        if lost_ids and not has_same_settings and not settings.overwrite:
            raise UnusableImageError(
                f"it has {format_count(len(lost_ids), 'clip')} with another clip_size or clip_frames. "
                "Pass the earlier values, or add --overwrite to replace its clips"
            )
        self._settings_records.append(create_settings_record(drive_key, settings, CLIP_FIELDS))
        # A drive that was stored blurred stays blurred.
        previous_blurred = split_drive(drive, previous_settings, settings.detector)
        was_blurred = any(segment.clip_id in stored_ids for segment in (*blurred, *previous_blurred))
        return blurred if was_blurred or settings.get_detector(is_blurred=drive.is_blurred) else unblurred

    def _select_pending(self, segments: list[DriveSegment], intact_ids: set[str]) -> list[DriveSegment]:
        """Return the `segments` whose frames must be read, and remember the state of their source files."""
        records = self._tables.source_files.get_rows(
            _compute_record_id(segment.clip_id) for segment in segments
        )
        pending_segments = []
        adopted_records = []
        for segment in segments:
            clip_id = segment.clip_id
            paths = dict.fromkeys(frame.source_path for frame in segment.drive.frames)
            signatures = [FileSignature.from_path(path) for path in paths]
            version = compute_fingerprint([signature.format_version() for signature in signatures])
            if clip_id in intact_ids:
                record = records.get(_compute_record_id(clip_id))
                if record and record.version == version:
                    continue
                # There is no record if swm 0.2 stored the clip, or if ingest.sqlite was lost.
                if not record and self._is_clip_newer(clip_id, signatures):
                    adopted_records.append(_create_source_record(clip_id, version))
                    continue
                self._stored_hashes[clip_id] = record.photo_id if record else ""
            self._source_versions[clip_id] = version
            pending_segments.append(segment)
        self._tables.source_files.write_rows(adopted_records)
        return pending_segments

    def _is_clip_newer(self, clip_id: str, source_signatures: list[FileSignature]) -> bool:
        clip_signature = FileSignature.from_path(self._db.get_item_path("clips", clip_id))
        return all(signature.ctime_ns < clip_signature.mtime_ns for signature in source_signatures)


def _compute_record_id(clip_id: str) -> str:
    return compute_fingerprint("clip", clip_id)


def _create_source_record(clip_id: str, version: str = "", content_hash: str = "") -> SourceFileRecord:
    """An empty `version` or `content_hash` means that it is unknown, and matches no source."""
    return SourceFileRecord(id=_compute_record_id(clip_id), version=version, photo_id=content_hash)
