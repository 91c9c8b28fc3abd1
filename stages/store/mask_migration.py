"""The migration that erases the masked pixels which swm stored up to version 0.2. It needs no source files.

It is separate from `migrations`, which every command imports, because it needs OpenCV. Ingest applies it.
"""

from contextlib import suppress
from dataclasses import replace

import cv2
import numpy as np

from stages.errors import CorruptFileError
from stages.store.deletion import ClipInvalidator
from stages.store.directory import DatabaseDirectory
from stages.store.images import is_user_mask, load_mask, load_photo, save_photo
from stages.store.ingest_tables import IngestTables
from stages.store.photo_metadata import PhotoMetadata, read_metadata
from stages.store.queries import iter_item_ids
from stages.store.schema import Migration
from stages.store.signatures import format_image_signatures
from stages.utils.progress import track_progress

_MIGRATION_ID = "erase masked pixels"
_MAX_PADDING_LEVEL = 16  # The highest gray level of black padding after JPEG compression.
_JPEG_BLOCK_PX = 16


def erase_legacy_masked_pixels(db: DatabaseDirectory) -> None:
    """Rewrite each affected photo once. This needs the writer's lock and the ingest tables.

    A corrupt photo is marked, and the next call tries it again.
    """
    migrations = IngestTables(db).migrations
    if migrations.get_rows([_MIGRATION_ID]):
        return
    clip_invalidator = ClipInvalidator(db)
    is_complete = True
    photo_ids = [id for id in iter_item_ids(db, "masks") if read_metadata(db, id).masked is None]
    for photo_id in track_progress(photo_ids, "Erasing masked pixels"):
        is_erased = not db.get_item_path("photos", photo_id).exists()
        with suppress(CorruptFileError):
            _rewrite_photo(db, clip_invalidator, photo_id)
            is_erased = True
        is_complete &= is_erased
    if is_complete:
        migrations.write_rows([Migration(_MIGRATION_ID)])


def _rewrite_photo(db: DatabaseDirectory, clip_invalidator: ClipInvalidator, photo_id: str) -> None:
    erased_rgb = load_photo(db, photo_id)
    if not is_user_mask(db, photo_id) and _is_black_under_mask(db, photo_id):
        return
    stored_images = IngestTables(db).stored_images
    record = stored_images.get_rows([photo_id]).get(photo_id)
    old_signatures = format_image_signatures(db, photo_id)
    clip_invalidator.remove_clips([photo_id])
    is_blurred = record.anonymization == "blurred" if record else None
    save_photo(db, photo_id, erased_rgb, metadata=PhotoMetadata(blurred=is_blurred, masked=True))
    if record and record.file_signatures == old_signatures:
        stored_images.write_rows([replace(record, file_signatures=format_image_signatures(db, photo_id))])


def _is_black_under_mask(db: DatabaseDirectory, photo_id: str) -> bool:
    """The padding of a partial panorama is black, whereas transparent pixels can contain an image."""
    valid_mask = load_mask(db, photo_id)
    gray = cv2.imdecode(np.fromfile(db.get_item_path("photos", photo_id), np.uint8), cv2.IMREAD_GRAYSCALE)
    assert valid_mask is not None and gray is not None
    interior = cv2.dilate(valid_mask.view(np.uint8), np.ones((_JPEG_BLOCK_PX + 1,) * 2, np.uint8)) == 0
    return bool(interior.any() and gray[interior].max() <= _MAX_PADDING_LEVEL)
