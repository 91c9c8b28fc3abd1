"""The cache that lets a rerun skip the source directories that are unchanged since they were ingested."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from stages.ingest.settings import IngestSettings
from stages.ingest.source import Capture, Skipped, Source, TransientSkip
from stages.ingest.source_settings import SEQUENCE_FIELDS, WIDTH_FIELDS
from stages.ingest.sources.filesystem import FilesystemSource, ScanUnit, iter_source_items
from stages.store.database import Database
from stages.store.ingest_tables import IngestTables, invalidate_image_record
from stages.store.layout import IMAGE_ITEM_TYPES
from stages.store.schema import DirectoryScan, PhotoScanLink
from stages.store.signatures import compute_directory_signature, format_image_signatures
from stages.utils.hashing import compute_fingerprint

SourceItem = tuple[str, Capture | Skipped]
"""An item of a source, after the id of its scan. The id is empty unless the source is a directory."""


@dataclass
class _ScanResults:
    photo_ids: list[str] = field(default_factory=list)
    sequence_names: set[str] = field(default_factory=set)
    skipped: list[Skipped] = field(default_factory=list)


class ScanCache:
    """The directory scans of one run: those that are reused from earlier runs, and those that it performs.

    A cached photo is one of a reused scan. It counts as part of the run, but its file is not opened.
    """

    def __init__(self, db: Database, settings: IngestSettings) -> None:
        self._db = db
        self._tables = IngestTables(db)
        # A default value has a different effect when it is set, because it then replaces a remembered value.
        explicit_fields = sorted(settings.model_fields_set & (WIDTH_FIELDS | SEQUENCE_FIELDS))
        self._settings_fingerprint = compute_fingerprint(settings, explicit_fields)
        self._cached_scans: dict[str, DirectoryScan] = {}
        self._refreshed_scans: list[DirectoryScan] = []  # Cached scans that have a new signature.
        self._pending_signatures: dict[str, str] = {}
        self._results: dict[str, _ScanResults] = defaultdict(_ScanResults)
        self._invalidated_ids: set[str] = set()

    def select_pending_items(self, sources: Sequence[Source]) -> tuple[Iterator[SourceItem], int]:
        """Return a lazy iterator of the items of `sources` that no cached scan covers, and their count."""
        self._invalidate_corrupt_images()
        selections = [
            self._select_pending_units(source) if isinstance(source, FilesystemSource) else source
            for source in sources
        ]
        item_count = sum(
            sum(map(len, selection)) if isinstance(selection, dict) else len(selection)
            for selection in selections
        )
        return self._iter_items(selections), item_count

    def count_cached_photos(self) -> int:
        return sum(scan.photo_count for scan in self._cached_scans.values())

    def get_cached_sequence_names(self) -> set[str]:
        return {name for scan in self._cached_scans.values() for name in json.loads(scan.sequence_names)}

    def get_cached_skips(self) -> list[Skipped]:
        return [
            Skipped(*pair) for scan in self._cached_scans.values() for pair in json.loads(scan.skipped_files)
        ]

    def filter_cached_photos(self, photo_ids: Iterable[str]) -> set[str]:
        """Return those of `photo_ids` that belong to a reused scan."""
        links = self._tables.scan_links.get_rows(photo_ids) if self._cached_scans else {}
        return {id for id, link in links.items() if link.scan_id in self._cached_scans}

    def invalidate_photos(self, photo_ids: Iterable[str]) -> None:
        """Delete the stored scans of `photo_ids`. Call this before changing those photos."""
        scan_ids = {link.scan_id for link in self._tables.scan_links.find_rows("id", photo_ids)}
        if scan_ids := scan_ids - self._invalidated_ids:
            self._tables.directory_scans.delete_rows(scan_ids)
            self._invalidated_ids |= scan_ids

    def record_skip(self, scan_id: str, skip: Skipped) -> None:
        if scan_id:
            self._results[scan_id].skipped.append(skip)

    def record_photo(self, scan_id: str, photo_id: str, sequence_name: str) -> None:
        if scan_id:
            self._results[scan_id].photo_ids.append(photo_id)
            self._results[scan_id].sequence_names.add(sequence_name)

    def save_scans(self) -> None:
        """Store the scans of this run, except those with a transient skip. All else must be written first."""
        scans = []
        links = []
        for scan_id, signature in self._pending_signatures.items():
            results = self._results[scan_id]
            if any(isinstance(skip, TransientSkip) for skip in results.skipped):
                continue
            scan = DirectoryScan(
                id=scan_id,
                signature=signature,
                photo_count=len(results.photo_ids),
                sequence_names=json.dumps(sorted(results.sequence_names)),
                skipped_files=json.dumps([(skip.file, skip.reason) for skip in results.skipped]),
            )
            scans.append(scan)
            links += [PhotoScanLink(photo_id, scan_id) for photo_id in results.photo_ids]
        scans += [scan for scan in self._refreshed_scans if scan.id not in self._invalidated_ids]
        self._tables.scan_links.write_rows(sorted(links, key=lambda link: link.id))
        self._tables.directory_scans.write_rows(scans)

    def _iter_items(self, selections: Sequence[dict[ScanUnit, str] | Source]) -> Iterator[SourceItem]:
        for selection in selections:
            if isinstance(selection, dict):
                yield from (
                    (selection[unit], item) for unit, item in iter_source_items(list(selection), self._db)
                )
            else:
                yield from (("", item) for item in selection)

    def _select_pending_units(self, source: FilesystemSource) -> dict[ScanUnit, str]:
        """Return the units that must be read, with the ids of their scans."""
        table = self._tables.directory_scans
        signatures = {
            unit: compute_fingerprint(self._settings_fingerprint, unit.signature)
            for unit in source.scan_units
        }
        scans_by_signature = {
            scan.signature: scan for scan in table.find_rows("signature", signatures.values())
        }
        self._cached_scans |= {scan.id: scan for scan in scans_by_signature.values()}
        scan_ids = {
            unit: compute_fingerprint(self._settings_fingerprint, unit.fingerprint)
            for unit, signature in signatures.items()
            if signature not in scans_by_signature
        }
        scans_by_id = table.get_rows(scan_ids.values())
        pending_units = {}
        for unit, scan_id in scan_ids.items():
            if scan := scans_by_id.get(scan_id):
                self._cached_scans[scan_id] = scan
                self._refreshed_scans.append(replace(scan, signature=signatures[unit]))
            else:
                self._pending_signatures[scan_id] = signatures[unit]
                pending_units[unit] = scan_id
        sidecar_records = source.create_sidecar_records()
        stored_records = self._tables.sidecars.get_rows(record.id for record in sidecar_records)
        self._tables.sidecars.write_rows(
            record for record in sidecar_records if record.id not in stored_records
        )
        return pending_units

    def _invalidate_corrupt_images(self) -> None:
        """Ensure that a photo is stored again if its files or its row are missing, modified or corrupt."""
        db = self._db
        stored_images = self._tables.stored_images
        corrupt_ids = db.corruption.list_ids(*IMAGE_ITEM_TYPES)
        records = stored_images.get_rows(corrupt_ids)
        self.invalidate_photos(corrupt_ids)
        stored_images.write_rows(map(invalidate_image_record, records.values()))
        unknown_ids = corrupt_ids - records.keys() - db.photos.get_rows(corrupt_ids).keys()
        for item_type in IMAGE_ITEM_TYPES:
            db.corruption.clear_markers(item_type, unknown_ids)
        stage_record = db.stages.load_record("ingest")
        if stage_record and stage_record.signature == compute_directory_signature(db, *IMAGE_ITEM_TYPES):
            return
        if len(self._tables.directory_scans):
            catalog_ids = {id for (id,) in db.photos.iter_columns("id")}
            modified_ids = [
                id
                for id, file_signatures in stored_images.iter_columns("id", "file_signatures")
                if id not in catalog_ids or file_signatures != format_image_signatures(db, id)
            ]
            self.invalidate_photos(modified_ids)
