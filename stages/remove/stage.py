"""The remove stage: record the selected photos as removed, then delete them."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from stages.remove.selection import PhotoReference, RemoveSettings, select_photos
from stages.store.database import Database
from stages.store.deletion import apply_removals, list_affected_videos
from stages.store.photo_metadata import read_metadata
from stages.store.receipts import Books
from stages.store.removals import Removal, load_removals, save_removals


@dataclass(frozen=True)
class RemoveReport:
    removed: int  # photos that this run removed
    restored: int  # photos that `undo` allows ingest to add again
    selected: list[PhotoReference]  # including those that an earlier run removed
    clips_removed: int
    videos: list[Path]  # generated earlier from a selected photo; they are not deleted
    photos: int  # that remain in the database


def run(db: Database, photos: Sequence[str] = (), settings: RemoveSettings | None = None) -> RemoveReport:
    """Remove the `photos`, given by file name, path or id, and those inside `settings.bbox`."""
    settings = settings or RemoveSettings()
    with db.writing():
        clip_count = apply_removals(db)  # of a run that was killed
        removals = load_removals(db)
        selected = select_photos(db, photos, settings, removals)
        selected_ids = {photo.id for photo in selected}
        if settings.undo:
            _undo_removals(db, removals, selected_ids)
            return RemoveReport(0, len(selected), selected, clip_count, [], len(db.photos))
        if new_removals := _create_removals(db, selected_ids):
            save_removals(db, [*removals.values(), *new_removals])
            clip_count += apply_removals(db)
        videos = list_affected_videos(db, selected_ids)
        return RemoveReport(len(new_removals), 0, selected, clip_count, videos, len(db.photos))


def _create_removals(db: Database, photo_ids: Collection[str]) -> list[Removal]:
    books, origins = Books.find(db), defaultdict(list)
    digests = (
        {receipt.id: receipt.picture for receipt in books.receipts.among("id", photo_ids)} if books else {}
    )
    for origin in books.origins.among("photo", photo_ids) if books else ():
        origins[origin.photo].append(origin.id)
    return [
        Removal(
            id=photo.id,
            name=photo.name,
            lat=photo.lat,
            lon=photo.lon,
            heading=photo.heading,
            pixel_digest=digests.get(photo.id),
            max_width=read_metadata(db, photo.id).max_width or photo.width,
            origins=origins[photo.id],
        )
        for photo in db.photos.among("id", photo_ids)
    ]


def _undo_removals(db: Database, removals: dict[str, Removal], photo_ids: Collection[str]) -> None:
    # A recorded visit would let ingest pass over the directory in which it skipped the photo.
    if books := Books.find(db):
        books.visits.put([], remove=[id for (id,) in books.visits.columns("id")])
    save_removals(db, [removal for id, removal in removals.items() if id not in photo_ids])
