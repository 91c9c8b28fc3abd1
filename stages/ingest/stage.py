"""The ingest stage: from sources to stored images and catalog rows.

Data flows through these modules in order:

- `sources/`, `providers/` and `metadata/` produce a `Capture` for each image.
- `scan_cache` omits the directories that are unchanged since an earlier run.
- `scheduler` sends a `PreprocessTask` to a worker for each capture whose stored image is not current.
- `preprocess` decodes, anonymizes and encodes it into a staging database, and returns a `PreprocessResult`.
- `commit` moves the staged files into the database, in an order that a killed run can resume from.
- `catalog_update` assigns sequences and writes the catalog rows.
"""

import logging
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from stages.errors import InputError
from stages.ingest.catalog_update import CatalogUpdate
from stages.ingest.commit import ImageCommitter
from stages.ingest.driving import ClipImporter, Recording
from stages.ingest.image_decoding import suppress_pillow_warnings
from stages.ingest.scan_cache import ScanCache
from stages.ingest.scheduler import PreprocessScheduler
from stages.ingest.sequences import get_natural_sort_key
from stages.ingest.settings import IngestSettings
from stages.ingest.source import RememberedSource, Skipped, Source
from stages.ingest.sources.discovery import open_sources
from stages.store.database import Database
from stages.store.deletion import apply_removals
from stages.store.ingest_tables import IngestTables, open_ingest_tables
from stages.store.layout import IMAGE_ITEM_TYPES
from stages.store.mask_migration import erase_legacy_masked_pixels
from stages.store.signatures import compute_directory_signature
from stages.utils.progress import track_progress
from stages.workers import LOCAL_WORKERS, Workers

log = logging.getLogger(__name__)

_MAX_LOGGED_SKIPS = 50


@dataclass(frozen=True)
class IngestReport:
    added: int
    updated: int  # Stored photos whose tags, mask, size or rank in their sequence changed.
    unchanged: int
    skipped: list[Skipped]
    sequences: int  # The number of sequences that contain the photos of this run.
    photos: int  # The number of photos in the database.
    posed: int  # The photos of this run that came with a solved pose.
    clips: int = 0  # The number of clips in the driving data of this run.
    clips_added: int = 0


def run(
    db: Database,
    sources: Sequence[Path | Source | Recording],
    settings: IngestSettings,
    workers: Workers = LOCAL_WORKERS,
) -> IngestReport:
    """Add the photos and the driving clips of `sources` to `db`, and preprocess them on `workers`.

    A Path has the same meaning as an argument of `swm ingest`. InputError is raised if nothing is usable.
    """
    paths = [source for source in sources if isinstance(source, Path)]
    opened = [
        *open_sources(paths, settings, db),
        *(source for source in sources if not isinstance(source, Path)),
    ]
    recordings = [source for source in opened if isinstance(source, Recording)]
    photo_sources = [source for source in opened if not isinstance(source, Recording)]
    with db.lock_for_writing(), suppress_pillow_warnings():
        open_ingest_tables(db)
        db.photos.create_index("name", "lat")  # `find_predecessor` looks photos up by these fields.
        apply_removals(db)  # This completes an interrupted `swm remove`.
        erase_legacy_masked_pixels(db)
        report = _ingest_sources(db, photo_sources, recordings, settings, workers)
        # Every change invalidates the stage record, so a token that still exists is still valid.
        content_token = db.stages.get_content_token("ingest")
        signature = compute_directory_signature(db, *IMAGE_ITEM_TYPES)
        db.stages.save_record("ingest", report, settings, content_token, signature)
    _log_warnings(db, report, settings)
    return report


def _ingest_sources(
    db: Database,
    sources: list[Source],
    recordings: list[Recording],
    settings: IngestSettings,
    workers: Workers,
) -> IngestReport:
    scan_cache = ScanCache(db, settings)
    items, item_count = scan_cache.select_pending_items(sources)
    catalog_update = CatalogUpdate(db, scan_cache, settings)
    with db.open_staging_database() as staging_db:
        committer = ImageCommitter(db, staging_db, scan_cache, catalog_update)
        scheduler = PreprocessScheduler(db, staging_db, settings, is_duplicate=committer.has_photo)
        clip_importer = ClipImporter(db, staging_db, settings)
        # Closing stops the workers, which must not write to the staging database after it is deleted.
        with closing(scheduler.process_items(items, item_count, workers)) as batches:
            photo_skips = chain.from_iterable(map(committer.commit_batch, batches))
            skipped = _collect_skips(
                scan_cache.get_cached_skips(),
                filter(None, track_progress(photo_skips, "Reading photos", item_count)),
                clip_importer.import_recordings(recordings, workers),
            )
    if not catalog_update.photo_count and not clip_importer.clip_ids:
        raise InputError(_describe_empty_run(skipped, "photo" if sources else "clip"))
    IngestTables(db).save_source_settings(
        record
        for source in sources
        if isinstance(source, RememberedSource)
        for record in source.settings_records
    )
    counts = catalog_update.commit_changes()
    scan_cache.save_scans()
    return IngestReport(
        **vars(counts),
        skipped=sorted(skipped, key=lambda skip: (get_natural_sort_key(skip.file), skip.file)),
        photos=len(db.photos),
        clips=len(clip_importer.clip_ids),
        clips_added=clip_importer.added_count,
    )


def _collect_skips(*streams: Iterable[Skipped]) -> list[Skipped]:
    """Consume `streams`, which performs the work, and log each of the first skips when it occurs."""
    skipped = []
    for skip in chain(*streams):
        skipped.append(Skipped(skip.file, skip.reason))  # A report does not distinguish transient skips.
        if len(skipped) <= _MAX_LOGGED_SKIPS:
            log.warning("Skipped %s: %s", skip.file, skip.reason)
    return skipped


def _log_warnings(db: Database, report: IngestReport, settings: IngestSettings) -> None:
    if len(report.skipped) > _MAX_LOGGED_SKIPS:
        log.warning(
            "%d more files were skipped. --json lists them all.", len(report.skipped) - _MAX_LOGGED_SKIPS
        )
    if settings.blur and (
        unblurred_count := IngestTables(db).stored_images.count_rows(anonymization="unchecked")
    ):
        log.warning(
            "%d photos stored earlier with --no-blur are still unblurred. Ingest them again.", unblurred_count
        )
    if corrupt_ids := db.corruption.list_ids(*IMAGE_ITEM_TYPES):
        log.warning(
            "%d corrupt photos are not in these sources. Ingest their sources again.", len(corrupt_ids)
        )


def _describe_empty_run(skipped: list[Skipped], item_name: str) -> str:
    if not skipped:
        return "No photos found. swm reads JPEG, PNG, WebP, HEIC and TIFF files."
    return f"No {item_name} could be added ({len(skipped)} skipped). {skipped[0].file}: {skipped[0].reason}"
