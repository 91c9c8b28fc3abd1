"""Whether a file with new bytes is an edited version of a stored photo or of a removed one."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache, lru_cache
from pathlib import Path

import cv2
import numpy as np

from stages.geometry.globe import on_sphere
from stages.ingest.pixels import prepare
from stages.ingest.source import Capture, Tags
from stages.store.damage import Damaged
from stages.store.database import Database
from stages.store.files import fingerprint
from stages.store.photo_metadata import read_metadata
from stages.store.pictures import load_photo
from stages.store.receipts import Receipt
from stages.store.records import Photo
from stages.store.removals import Removal, get_removals_stamp, load_removals

REMOVED_REASON = "it was removed with swm remove; swm remove --undo allows it again"

_POSITION_TOLERANCE_M = 1.0  # image editors round GPS coordinates
_VIDEO_TIME_TOLERANCE_S = 60
_THUMBNAIL_WIDTH = 64
_THUMBNAIL_TOLERANCE = 4  # gray levels
_MIN_MATCHING_FRACTION = 0.6


def find_predecessor(
    db: Database, capture: Capture, photo_id: str, earlier: Receipt | None, max_width: int
) -> str | None:
    """Return the id of the stored photo that `capture` replaces. `earlier` is what its origin last gave.

    Cameras reuse file names, so new pixels at another position are another photo.
    """
    if earlier is None:
        return _find_by_name(db, capture, photo_id)
    if earlier.id == photo_id:
        return None
    photo = db.photos.get([earlier.id]).get(earlier.id)
    if photo is None or (_is_same_position(photo, capture.tags) and not _is_other_recording(photo, capture)):
        return earlier.id
    widths = {read_metadata(db, earlier.id).max_width or earlier.width, max_width}
    return earlier.id if any(prepare(capture, width).digest == earlier.picture for width in widths) else None


class RemovalFilter:
    """Recognizes removed photos, also after their files were retagged, edited, renamed or moved."""

    def __init__(self, removals: Iterable[Removal]) -> None:
        self._ids: set[str] = set()
        self._digests: set[str | None] = set()
        self._by_origin: dict[str, list[Removal]] = defaultdict(list)
        self._by_name: dict[str, list[Removal]] = defaultdict(list)
        for removal in removals:
            self._ids.add(removal.id)
            self._digests.add(removal.pixel_digest)
            self._by_name[removal.name].append(removal)
            for origin in removal.origins:
                self._by_origin[origin].append(removal)

    def has_id(self, photo_id: str | None) -> bool:
        return photo_id in self._ids

    def matches_tags(self, capture: Capture) -> bool:
        """Compare the origin or the name, and the position. The cameras of a rig differ in heading."""
        namesakes = [
            one for one in self._by_name.get(capture.name, ()) if one.heading == capture.tags.heading
        ]
        candidates = [*self._by_origin.get(fingerprint(capture.origin), ()), *namesakes]
        return any(_is_same_position(removal, capture.tags) for removal in candidates)

    def matches_pixels(self, capture: Capture, digest: str, max_width: int) -> bool:
        """`digest` is that of `capture` at `max_width`."""
        candidates = [
            *self._by_origin.get(fingerprint(capture.origin), ()),
            *self._by_name.get(capture.name, ()),
        ]
        compute_digest = cache(lambda width: prepare(capture, width).digest)
        return digest in self._digests or any(
            removal.max_width != max_width and compute_digest(removal.max_width) == removal.pixel_digest
            for removal in candidates
        )


def load_removal_filter(db: Database) -> RemovalFilter:
    """The list is parsed once in each process, and not once in each task."""
    return _load_filter(db.root.absolute(), get_removals_stamp(db))


@lru_cache(1)
def _load_filter(root: Path, stamp: str | None) -> RemovalFilter:
    return RemovalFilter(load_removals(Database(root)).values())


def _find_by_name(db: Database, capture: Capture, photo_id: str) -> str | None:
    """The origin is unknown if the source directory was moved or `ingest.sqlite` was lost."""
    tags = capture.tags
    for photo in db.photos.where(name=capture.name, lat=tags.lat, lon=tags.lon):
        is_candidate = photo.id != photo_id and (photo.time, photo.heading) == (tags.time, tags.heading)
        if is_candidate and _has_similar_pixels(db, capture, photo):
            return photo.id
    return None


def _has_similar_pixels(db: Database, capture: Capture, photo: Photo) -> bool:
    """The cameras of a rig can share names, positions and times, so the tags alone prove nothing."""
    try:
        stored = load_photo(db, photo.id)
    except Damaged:
        return not db.item("photos", photo.id).exists()  # a killed run may have begun to delete it
    size = _THUMBNAIL_WIDTH, max(1, _THUMBNAIL_WIDTH * photo.height // photo.width)
    old, new = (
        cv2.resize(rgb, size, interpolation=cv2.INTER_AREA)
        for rgb in (stored, prepare(capture, photo.width).rgb)
    )
    return bool((cv2.absdiff(old, new).max(axis=2) <= _THUMBNAIL_TOLERANCE).mean() >= _MIN_MATCHING_FRACTION)


def _is_other_recording(photo: Photo, capture: Capture) -> bool:
    """Two videos with one file name can start at one position, but not at one time."""
    return capture.exclusive and abs((photo.time or 0) - (capture.tags.time or 0)) > _VIDEO_TIME_TOLERANCE_S


def _is_same_position(stored: Photo | Removal, tags: Tags) -> bool:
    assert tags.lat is not None and tags.lon is not None
    offset = on_sphere(stored.lat, stored.lon) - on_sphere(tags.lat, tags.lon)
    return bool(np.linalg.norm(offset) <= _POSITION_TOLERANCE_M)
