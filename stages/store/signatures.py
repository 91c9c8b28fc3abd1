"""File signatures of the items in a database. They reveal modified files without reading them."""

import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np

from stages.store.directory import DatabaseDirectory
from stages.store.layout import CATALOG_FILE, IMAGE_ITEM_TYPES, ITEM_SUFFIXES, SHARD_PATTERN, ItemType
from stages.utils.arrays import find_indices, take_or_zero
from stages.utils.hashing import (
    FINGERPRINT_LENGTH,
    FileSignature,
    compute_fingerprint,
    format_file_signature,
    hash_file_content,
    hash_rows,
)

PhotoSignatures = dict[str, dict[str, str]]
"""By photo id: the file signatures (`stamp`) and the content hash (`digest`) of its image and mask."""

_MAX_PHOTOS_FOR_FILE_STAT = 50_000  # With more photos, calling stat on every file makes a rerun too slow.


def compute_directory_signature(db: DatabaseDirectory, *item_types: ItemType) -> str:
    """Return a digest that changes when an item of `item_types` is added, deleted or replaced.

    Up to 50,000 photos it covers each file's size and mtime, so it also changes when a file is modified in
    place. In a larger database it covers only the mtime of each shard directory.
    """
    digest = hashlib.sha256()
    stat_each_file = len(db.photos) <= _MAX_PHOTOS_FOR_FILE_STAT
    for item_type in item_types:
        for shard in sorted(db.get_path(item_type).glob(SHARD_PATTERN)):
            entries = _list_file_signatures(shard) if stat_each_file else [shard.stat().st_mtime_ns]
            if entries:
                digest.update(f"{item_type} {shard.name} {entries}".encode())
    return digest.hexdigest()[:FINGERPRINT_LENGTH]


def get_catalog_signature(db: DatabaseDirectory) -> FileSignature:
    """Return the signature of the catalog file of `db`, which changes when the file is written."""
    return FileSignature.from_path(db.get_path(CATALOG_FILE))


def format_image_signatures(db: DatabaseDirectory, id: str) -> str:
    """Return a string that changes when the stored photo `id` or its mask is deleted or modified."""
    signatures = (format_file_signature(db.get_item_path(item_type, id)) for item_type in IMAGE_ITEM_TYPES)
    return " ".join(filter(None, signatures))


def hash_item_signatures(db: DatabaseDirectory, item_type: ItemType, ids: np.ndarray) -> np.ndarray:
    """Return an (N,) uint64 hash of the size and mtime of each item of `ids` (N,), or 0 if it has no file."""
    directory = db.get_path(item_type)
    if not directory.exists():
        return np.zeros(len(ids), np.uint64)
    prefix = os.fsencode(directory)
    suffix = ITEM_SUFFIXES[item_type].encode()
    signatures = np.zeros((len(ids), 2), np.int64)
    for index, id in enumerate(ids):
        with suppress(FileNotFoundError):
            # This can run for every photo, and Path.stat is three times slower.
            status = os.stat(b"%s/%s/%s%s" % (prefix, id[:2], id, suffix))  # noqa: PTH116
            signatures[index] = status.st_size + 1, status.st_mtime_ns  # An empty file is not a missing one.
    return hash_rows(*signatures.T) * (signatures[:, 0] > 0)


def hash_mask_signatures(db: DatabaseDirectory, ids: np.ndarray) -> np.ndarray:
    """Return `hash_item_signatures` for masks. Few photos have one, so the directories are listed first."""
    names = (name for _, _, names in os.walk(db.get_path("masks")) for name in names)
    mask_ids = np.array([os.fsencode(name).partition(b".")[0] for name in names], bytes)
    mask_indices = find_indices(hash_rows(ids), hash_rows(mask_ids))
    return take_or_zero(hash_item_signatures(db, "masks", mask_ids), mask_indices)


def compute_photo_signatures(db: DatabaseDirectory, photo_ids: Iterable[str]) -> PhotoSignatures:
    """Return the signatures with which `are_photos_unchanged` later tests the photos `photo_ids`."""
    return {
        id: {"stamp": _hash_image_signatures(db, id), "digest": _hash_image_contents(db, id)}
        for id in photo_ids
    }


def are_photos_unchanged(db: DatabaseDirectory, signatures: PhotoSignatures | None) -> bool:
    """Return whether every photo is still in `db` with the same image and mask. None is never unchanged.

    A file is read only if its size or mtime differs, as in a copied database.
    """
    if signatures is None or len(db.photos.get_rows(signatures)) < len(signatures):
        return False
    return all(
        signature["stamp"] == _hash_image_signatures(db, id)
        or signature["digest"] == _hash_image_contents(db, id)
        for id, signature in signatures.items()
    )


def _hash_image_signatures(db: DatabaseDirectory, id: str) -> str:
    paths = [db.get_item_path(item_type, id) for item_type in IMAGE_ITEM_TYPES]
    return compute_fingerprint(list(map(format_file_signature, paths)))


def _hash_image_contents(db: DatabaseDirectory, id: str) -> str:
    paths = [db.get_item_path(item_type, id) for item_type in IMAGE_ITEM_TYPES]
    return compute_fingerprint([path.exists() and hash_file_content(path) for path in paths])


def _list_file_signatures(directory: Path) -> list[tuple[str, int, int]]:
    with os.scandir(directory) as entries:
        return sorted(
            (entry.name, entry.stat().st_size, entry.stat().st_mtime_ns)
            for entry in entries
            if entry.name[0] != "."
        )
