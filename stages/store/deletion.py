"""Deletion of photos and of everything that is derived from them. The caller holds the lock."""

import shutil
import uuid
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from stages.store.attempts import attempts
from stages.store.damage import mended
from stages.store.database import Database
from stages.store.files import sweep
from stages.store.receipts import PICTURES, Books, remove_files
from stages.store.removals import load_removals
from stages.store.traces import Traces
from stages.store.videos import list_videos

_ITEM_KINDS = (*PICTURES, "depth", "points")


def delete_photos(db: Database, photo_ids: Collection[str]) -> int:
    """Delete the photos' files and rows, and return the number of interpolated clips deleted with them.

    The rows are deleted last, so that a run after a kill still finds what remains.
    """
    books = Books.find(db)
    if books:
        books.visits.put([], remove={holder.visit for holder in books.holders.among("id", photo_ids)})
    clip_count = Traces(db).remove(photo_ids)
    with suppress(FileNotFoundError):
        shutil.rmtree(db.artifact("holdout"))
    for photo_id in photo_ids:
        remove_files(db, photo_id, *_ITEM_KINDS)
    # swm 0.1 wrote partial files beside the items.
    for directory in {db.item(kind, photo_id).parent for kind in _ITEM_KINDS for photo_id in photo_ids}:
        sweep(directory)
    for kind in _ITEM_KINDS:
        mended(db, kind, photo_ids)
    attempts(db).put([], remove=photo_ids)
    db.poses.put([], remove=photo_ids)
    db.photos.put([], remove=photo_ids)
    if books:
        books.holders.put([], remove=photo_ids)
        books.receipts.put([], remove=photo_ids)
    return clip_count


def apply_removals(db: Database) -> int:
    """Delete the removed photos that are still stored, and return the number of clips deleted with them."""
    removed_ids, books = load_removals(db).keys(), Books.find(db)
    pending_ids = db.photos.get(removed_ids).keys() | (
        books.receipts.get(removed_ids).keys() if books else ()
    )
    if not pending_ids:
        return 0
    # A new token makes the later stages stale. Dropping the record would require a source to ingest.
    if record := db.record("ingest"):
        db.finish("ingest", record["report"], record["settings"], content=uuid.uuid4().hex)
    return delete_photos(db, pending_ids)


def list_affected_videos(db: Database, photo_ids: Collection[str]) -> list[Path]:
    """Return the paths of the recorded videos that were generated from any of these photos."""
    selected = set(photo_ids)
    return [Path(video["path"]) for video in list_videos(db) if selected & {*video["report"]["photos"]}]
