"""Moving preprocessed images from the staging database into the database.

A run can be killed between any two writes, and its rerun must end in the same state as an uninterrupted run.
Each batch is therefore written in this order:

1. Interpolated clips that show pixels which are now redacted are deleted. Afterward, nothing would reveal
   that they are outdated.
2. The directory scans of known photos are deleted, so that a rerun reads those directories again.
3. For an image that changes, the stage record is deleted and the image record is invalidated. Whichever file
   a kill leaves behind, it no longer counts as current.
4. The records of new images are written, so that no stored file is ever without a record.
5. The old objects are deleted. The mask, the image and then the instances are moved into place.
6. The records of known images are updated, so that none is recorded as blurred before it is.
7. The source file records are written, after which a rerun no longer hashes those files. The record of an
   edited file waits for `CatalogUpdate.commit_changes`, since it identifies the photo to be replaced.
"""

from collections.abc import Iterable
from dataclasses import replace

from stages.ingest.blur_history import is_recorded_as_blurred
from stages.ingest.catalog_update import CatalogUpdate
from stages.ingest.preprocess import PreprocessResult
from stages.ingest.scan_cache import ScanCache
from stages.ingest.scheduler import WorkItem
from stages.ingest.source import Skipped, TransientSkip
from stages.store.database import Database
from stages.store.deletion import ClipInvalidator
from stages.store.ingest_tables import IngestTables, find_ingest_tables, invalidate_image_record
from stages.store.layout import IMAGE_ITEM_TYPES, OBJECT_ITEM_TYPES
from stages.store.migrations import remove_legacy_temporary_items
from stages.store.removals import load_removals
from stages.store.schema import SourceFileRecord, StoredImageRecord
from stages.utils.hashing import compute_fingerprint


def find_stored_origins(db: Database | None, origins: Iterable[str]) -> set[str]:
    """Return those of `origins` that need no download, because their photo is stored or was removed."""
    tables = find_ingest_tables(db)
    if not db or not tables:
        return set()
    origins_by_id = {compute_fingerprint(origin): origin for origin in origins}
    removals = load_removals(db)
    return {
        origins_by_id[source.id]
        for source in tables.source_files.find_rows("id", origins_by_id)
        if source.photo_id in removals or db.get_item_path("photos", source.photo_id).exists()
    }


class ImageCommitter:
    """Commits the batches of one run, and passes their photos on to `catalog_update`."""

    def __init__(
        self, db: Database, staging_db: Database, scan_cache: ScanCache, catalog_update: CatalogUpdate
    ) -> None:
        self._db = db
        self._staging_db = staging_db
        self._scan_cache = scan_cache
        self._catalog_update = catalog_update
        self._tables = IngestTables(db)
        self._clip_invalidator = ClipInvalidator(db)
        self._names_by_id: dict[str, str] = {}  # The photos that this run has encountered.
        self._cleaned_shards: set[str] = set()

    def has_photo(self, photo_id: str) -> bool:
        """Return whether this run has already encountered the photo `photo_id`."""
        return photo_id in self._names_by_id

    def commit_batch(self, batch: list[WorkItem]) -> list[Skipped | None]:
        """Store the results of `batch`. Return, for each item, its skip or None if it was accepted."""
        photo_ids = [item.result.record.id for item in batch if isinstance(item.result, PreprocessResult)]
        old_records = self._tables.stored_images.get_rows(photo_ids)
        for photo in self._db.photos.find_rows("id", self._scan_cache.filter_cached_photos(old_records)):
            self._names_by_id[photo.id] = photo.name
        skips: list[Skipped | None] = []
        accepted = []
        source_records = []
        for item in batch:
            task = item.task
            result = item.result
            if task and isinstance(result, PreprocessResult):
                source = SourceFileRecord(task.source_file_id, task.capture.version, result.record.id)
                if source != task.previous_source and not result.replaced_id:
                    source_records.append(source)
                if not self.has_photo(result.record.id):
                    self._names_by_id[result.record.id] = task.capture.name
                    is_changed = result.record.id in old_records and not _is_same_image(result, old_records)
                    self._catalog_update.add_photo(item.scan_id, task.capture, result, source, is_changed)
                    accepted.append(result)
                    skips.append(None)
                    continue
                if result.replaced_id:
                    self._catalog_update.add_duplicate_replacement(result.replaced_id, source)
                result = self._discard_duplicate(task.capture.name, result)
            assert isinstance(result, Skipped)
            self._scan_cache.record_skip(item.scan_id, result)
            skips.append(result)
        self._store_images(accepted, old_records)
        self._tables.source_files.write_rows(source_records)
        return skips

    def _discard_duplicate(self, name: str, result: PreprocessResult) -> Skipped:
        if result.staging_id:
            self._staging_db.remove_item_files(result.staging_id, *IMAGE_ITEM_TYPES, "instances")
        return TransientSkip(name, f"it is a duplicate of {self._names_by_id[result.record.id]}")

    def _store_images(
        self, results: list[PreprocessResult], old_records: dict[str, StoredImageRecord]
    ) -> None:
        """Perform steps 1 to 6 of the module's docstring."""
        stored_images = self._tables.stored_images
        staged = [result for result in results if result.staging_id]
        changed = [result for result in staged if not _is_same_image(result, old_records)]
        redacted_ids = [
            result.record.id for result in changed if result.has_mask or is_recorded_as_blurred(result.record)
        ]
        self._clip_invalidator.remove_clips(redacted_ids)
        known_records = [result.record for result in results if result.record.id in old_records]
        self._scan_cache.invalidate_photos(record.id for record in known_records)
        self._invalidate_photos({result.record.id: result.record for result in changed}, old_records)
        stored_images.write_rows(result.record for result in staged if result.record.id not in old_records)
        if any(self._db.get_item_path("tracks", result.record.id).exists() for result in staged):
            self._db.stages.invalidate_objects()
        for result in staged:
            self._move_staged_files(result, is_known=result.record.id in old_records)
        stored_images.write_rows(record for record in known_records if record != old_records[record.id])
        for item_type in *IMAGE_ITEM_TYPES, *OBJECT_ITEM_TYPES:
            self._db.corruption.clear_markers(item_type, [result.record.id for result in staged])

    def _invalidate_photos(
        self, new_records: dict[str, StoredImageRecord], old_records: dict[str, StoredImageRecord]
    ) -> None:
        photos = [
            replace(photo, width=new_records[id].width, height=new_records[id].height)
            for id, photo in self._db.photos.get_rows(new_records).items()
        ]
        if photos:
            self._db.stages.invalidate_record("ingest")
            self._tables.stored_images.write_rows(
                invalidate_image_record(old_records[photo.id]) for photo in photos if photo.id in old_records
            )
            self._db.photos.write_rows(photos)

    def _move_staged_files(self, result: PreprocessResult, is_known: bool) -> None:
        assert result.staging_id
        photo_id = result.record.id
        self._db.remove_item_files(photo_id, *OBJECT_ITEM_TYPES)
        if result.has_mask:
            self._db.commit_staged_item(self._staging_db, "masks", result.staging_id, photo_id)
        else:
            self._db.remove_item_files(photo_id, "masks")
        self._db.commit_staged_item(self._staging_db, "photos", result.staging_id, photo_id)
        if result.has_instances:
            self._db.commit_staged_item(self._staging_db, "instances", result.staging_id, photo_id)
        if is_known and photo_id[:2] not in self._cleaned_shards:
            self._cleaned_shards.add(photo_id[:2])
            remove_legacy_temporary_items(self._db, "photos", [photo_id])


def _is_same_image(result: PreprocessResult, old_records: dict[str, StoredImageRecord]) -> bool:
    """Return whether the photo of `result` was already stored with the same preprocessing."""
    old_record = old_records.get(result.record.id)
    return (
        old_record is not None
        and old_record.preprocessing_fingerprint == result.record.preprocessing_fingerprint
    )
