"""The catalog rows of one run. They are written at its end, when their sequences are known."""

import logging
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from stages.ingest.preprocess import PreprocessResult
from stages.ingest.scan_cache import ScanCache
from stages.ingest.sequences import SequenceMember, assign_sequences
from stages.ingest.settings import IngestSettings
from stages.ingest.source import Capture
from stages.ingest.source_settings import SEQUENCE_FIELDS, apply_stored_settings, create_settings_record
from stages.store.database import Database
from stages.store.deletion import ClipInvalidator, delete_photos, list_affected_videos
from stages.store.imported_poses import update_imported_poses
from stages.store.ingest_tables import IngestTables
from stages.store.schema import Photo, SourceFileRecord, StoredImageRecord
from stages.utils.batching import batch_by_cost
from stages.utils.hashing import compute_fingerprint

log = logging.getLogger(__name__)

_ROWS_PER_TRANSACTION = 10_000  # A transaction contains complete groups, and so may exceed this.


@dataclass
class CatalogCounts:
    """The fields of the ingest report that describe the photos of the run."""

    added: int = 0
    updated: int = 0
    unchanged: int = 0
    posed: int = 0
    sequences: int = 0


class _Replacement(NamedTuple):
    old_id: str
    source: SourceFileRecord  # It points to the new photo.


class CatalogUpdate:
    """Collects the photos of a run, and then writes the rows that differ from the catalog.

    Sequences are assigned per group: the photos with one sequence label, or the unlabeled photos of one
    directory. `scan_cache` must have selected the pending items already.
    """

    def __init__(self, db: Database, scan_cache: ScanCache, settings: IngestSettings) -> None:
        self._db = db
        self._tables = IngestTables(db)
        self._scan_cache = scan_cache
        self._settings = settings
        self._members: dict[str, SequenceMember] = {}  # The photos that this run has read, by id.
        self._scan_ids: dict[str, str] = {}  # By photo id.
        self._ids_by_group: dict[str, list[str]] = defaultdict(list)  # It has a key for every affected group.
        self._posed_ids: set[str] = set()
        self._changed_image_ids: set[str] = set()
        self._relabeled_records: list[StoredImageRecord] = []
        self._replacements: dict[str, _Replacement] = {}  # By the id of the new photo.
        self._duplicate_replacements: list[_Replacement] = []
        self._exclusive_directories: set[str] = set()
        self._counts = CatalogCounts(unchanged=scan_cache.count_cached_photos())
        self._cached_sequences = scan_cache.get_cached_sequence_names()
        self._assigned_sequences: set[str] = set()

    @property
    def photo_count(self) -> int:
        """The number of photos in the run so far, including those of cached scans."""
        return len(self._members) + self._scan_cache.count_cached_photos()

    def add_photo(
        self,
        scan_id: str,
        capture: Capture,
        result: PreprocessResult,
        source: SourceFileRecord,
        is_image_changed: bool,
    ) -> None:
        """Add the photo that `capture` is stored as. `source` is written only if it replaces a photo."""
        record = result.record
        label = capture.tags.sequence
        # Interning matters here, because a run can keep a million of these in memory.
        directory = sys.intern(record.directory_fingerprint)
        member = SequenceMember(
            _create_photo(capture, record, self._settings), directory, label and sys.intern(label)
        )
        self._members[record.id] = member
        self._scan_ids[record.id] = scan_id
        self._ids_by_group[member.group_key].append(record.id)
        if record.sequence_label != label:
            self._relabeled_records.append(replace(record, sequence_label=label))
            self._ids_by_group.setdefault(record.sequence_label or directory, [])
        if is_image_changed:
            self._changed_image_ids.add(record.id)
        if result.replaced_id:
            self._replacements[record.id] = _Replacement(result.replaced_id, source)
        if capture.posed:
            self._posed_ids.add(record.id)
        if capture.exclusive:
            self._exclusive_directories.add(directory)

    def add_duplicate_replacement(self, old_id: str, source: SourceFileRecord) -> None:
        """Replace the photo `old_id`, whose edited file `source` is a duplicate of a photo of this run."""
        self._duplicate_replacements.append(_Replacement(old_id, source))

    def commit_changes(self) -> CatalogCounts:
        """Write the rows that differ, delete the photos that are replaced, and return the counts.

        Image records and source file records are written last, because a rerun finds the remaining work
        through their old values.
        """
        db = self._db
        obsolete_ids = self._find_obsolete_ids()
        for record in self._tables.stored_images.find_rows("id", obsolete_ids):
            self._ids_by_group.setdefault(record.sequence_label or record.directory_fingerprint, [])
        self._scan_cache.invalidate_photos(obsolete_ids)
        # Clips are found by the sequence of their photos, so this must precede any renaming of sequences.
        ClipInvalidator(db).remove_clips(obsolete_ids)
        for group_keys in batch_by_cost(
            self._ids_by_group, lambda key: len(self._ids_by_group[key]), _ROWS_PER_TRANSACTION
        ):
            self._update_groups(group_keys, obsolete_ids)
        update_imported_poses(db, self._posed_ids, (self._members.keys() - self._posed_ids) | obsolete_ids)
        if obsolete_ids:
            db.stages.invalidate_record("ingest")
            for video in list_affected_videos(db, obsolete_ids):
                log.warning("%s used a photo that is now replaced. Delete it or generate it again.", video)
            delete_photos(db, obsolete_ids)
        self._tables.stored_images.write_rows(self._relabeled_records)
        self._tables.source_files.write_rows(replacement.source for replacement in self._list_replacements())
        self._members.clear()
        self._scan_ids.clear()
        sequence_count = len(self._cached_sequences | self._assigned_sequences)
        return replace(self._counts, posed=len(self._posed_ids), sequences=sequence_count)

    def _list_replacements(self) -> list[_Replacement]:
        return [*self._replacements.values(), *self._duplicate_replacements]

    def _find_obsolete_ids(self) -> set[str]:
        """Return the photos that were replaced, or that an exclusive source no longer supplies."""
        stored_images = self._tables.stored_images
        ids = {replacement.old_id for replacement in self._list_replacements()}
        # An edited video replaces every frame of the original, including those that it is not sampled at.
        replaced_frame_ids = [
            replacement.old_id
            for id, replacement in self._replacements.items()
            if self._members[id].directory_fingerprint in self._exclusive_directories
        ]
        directories = self._exclusive_directories | {
            record.directory_fingerprint for record in stored_images.find_rows("id", replaced_frame_ids)
        }
        ids |= {record.id for record in stored_images.find_rows("directory_fingerprint", directories)}
        return ids - self._members.keys() - self._scan_cache.filter_cached_photos(ids)

    def _update_groups(self, group_keys: list[str], obsolete_ids: set[str]) -> None:
        """Assign sequences to all photos of these groups, whether or not they are part of the run."""
        ids = [id for key in group_keys for id in self._ids_by_group[key]]
        other_records = self._find_other_records(group_keys, obsolete_ids)
        old_ids = {id: self._replacements[id].old_id for id in ids if id in self._replacements}
        rows = self._db.photos.get_rows([*ids, *other_records, *old_ids.values()])
        previous_rows = {id: row for id in ids if (row := rows.get(old_ids.get(id, id)) or rows.get(id))}
        members = [
            SequenceMember(rows[id], record.directory_fingerprint, record.sequence_label)
            for id, record in other_records.items()
            if id in rows
        ]
        self._cached_sequences -= {member.photo.sequence for member in members}
        members += [_inherit_attribution(self._members[id], previous_rows.get(id)) for id in ids]
        cached_ids = self._scan_cache.filter_cached_photos(other_records)
        changed_photos = []
        for photo in self._assign_sequences(members):
            is_changed = photo != rows.get(photo.id)
            if is_changed:
                changed_photos.append(photo)
            if photo.id in self._members:
                self._record_photo(photo, is_new=photo.id not in previous_rows, is_changed=is_changed)
            elif photo.id in cached_ids:
                self._assigned_sequences.add(photo.sequence)
                self._counts.unchanged -= is_changed
                self._counts.updated += is_changed
        if changed_photos:
            self._scan_cache.invalidate_photos(
                photo.id for photo in changed_photos if photo.id in other_records
            )
            self._db.stages.invalidate_record("ingest")
            self._db.photos.write_rows(changed_photos)

    def _find_other_records(
        self, group_keys: list[str], obsolete_ids: set[str]
    ) -> dict[str, StoredImageRecord]:
        """Return the records of the photos that remain in these groups, but that this run has not read."""
        stored_images = self._tables.stored_images
        records = stored_images.find_rows("sequence_label", group_keys)
        records += [
            record
            for record in stored_images.find_rows("directory_fingerprint", group_keys)
            if not record.sequence_label
        ]
        return {
            record.id: record
            for record in records
            if record.id not in self._members and record.id not in obsolete_ids
        }

    def _assign_sequences(self, members: list[SequenceMember]) -> Iterator[Photo]:
        """Each group uses the gap settings that were last set for it."""
        groups = defaultdict(list)
        for member in members:
            groups[member.group_key].append(member)
        settings_keys = {group_key: compute_fingerprint("group", group_key) for group_key in groups}
        stored_settings = self._tables.source_settings.get_rows(settings_keys.values())
        new_settings = []
        for group_key, settings_key in settings_keys.items():
            settings = apply_stored_settings(self._settings, stored_settings.get(settings_key))
            if self._settings.model_fields_set & SEQUENCE_FIELDS:
                new_settings.append(create_settings_record(settings_key, settings, SEQUENCE_FIELDS))
            yield from assign_sequences(groups[group_key], settings)
        self._tables.save_source_settings(new_settings)

    def _record_photo(self, photo: Photo, *, is_new: bool, is_changed: bool) -> None:
        if is_new:
            self._counts.added += 1
        elif is_changed or photo.id in self._changed_image_ids:
            self._counts.updated += 1
        else:
            self._counts.unchanged += 1
        self._assigned_sequences.add(photo.sequence)
        self._scan_cache.record_photo(self._scan_ids[photo.id], photo.id, photo.sequence)


def _create_photo(capture: Capture, record: StoredImageRecord, settings: IngestSettings) -> Photo:
    """Return the row of `capture`, without its sequence and rank."""
    tags = capture.tags
    values: dict[str, Any] = {
        **vars(tags),
        "id": record.id,
        "name": capture.name,
        "sequence": "",
        "rank": 0,
        "width": record.width,
        "height": record.height,
        "device": sys.intern(tags.device or ""),
        "author": sys.intern(tags.author or settings.author),
        "licence": sys.intern(tags.licence or settings.licence),
    }
    return Photo(**values)


def _inherit_attribution(member: SequenceMember, previous: Photo | None) -> SequenceMember:
    """A photo keeps its first name, and keeps its author and license until new ones are supplied."""
    if previous is None:
        return member
    author = member.photo.author or previous.author
    licence = member.photo.licence or previous.licence
    return member._replace(photo=replace(member.photo, name=previous.name, author=author, licence=licence))
