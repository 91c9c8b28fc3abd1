"""The item manifest: what a stage last verified, so that its next run examines only what has changed.

Change detection has three tiers, and each runs only where the previous one found a difference:

1. The stage record (`load_cached_report`) skips the whole stage if its directory signature is unchanged.
2. The manifest compares 64-bit hashes of each item's inputs, rows and file, for a whole city at once.
3. The stage compares the stored fingerprint of each item that the manifest reports as possibly stale.

A manifest is a cache. Without it, every item is possibly stale and every file is read once.
"""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from stages.store.clips import read_clip
from stages.store.depths import read_depth
from stages.store.directory import DatabaseDirectory
from stages.store.instances import read_instances
from stages.store.layout import MANIFESTS_DIRECTORY, ItemType
from stages.store.points import read_points
from stages.store.signatures import compute_directory_signature, hash_item_signatures
from stages.store.tracks import read_tracks
from stages.utils.arrays import decode_ids, find_indices, is_within_radius, take_or_zero
from stages.utils.filesystem import atomic_write
from stages.utils.hashing import hash_rows
from stages.utils.integrity import translate_decode_errors
from stages.utils.progress import track_progress
from stages.workers import Workers

log = logging.getLogger(__name__)

_ENTRY_DTYPE = np.dtype(
    [
        ("id_hash", "u8"),
        ("position", "f8", 3),
        ("input_hash", "u8"),
        ("row_hash", "u8"),
        ("file_hash", "u8"),
        ("is_pending", "?"),
    ]
)
_STORED_DTYPE = np.dtype(
    [("key", "u8"), ("place", "f8", 3), ("inputs", "u8"), ("rows", "u8"), ("file", "u8"), ("waiting", "?")]
)
# Each array of an .npz file has a checksum, which is verified as the array is read.
_READERS: dict[ItemType, Callable[[Path], object]] = {
    "depth": read_depth,
    "points": read_points,
    "instances": read_instances,
    "tracks": read_tracks,
    "clips": read_clip,
}
_FILES_PER_TASK = 1000
_MAX_LOGGED_FILES = 10


@dataclass(frozen=True)
class ItemManifest:
    """The manifest called `name`, which describes the files of one `item_type` in `db`."""

    db: DatabaseDirectory
    name: str
    item_type: ItemType

    @property
    def path(self) -> Path:
        return self.db.get_path(MANIFESTS_DIRECTORY) / f"{self.name}.npz"

    def load_entries(self) -> tuple[np.ndarray, str]:
        """Return the stored entries and directory signature. Both are empty if the file is unreadable."""
        with suppress(ValueError), translate_decode_errors(ValueError), np.load(self.path) as stored:
            entries = stored["photos"].astype(_STORED_DTYPE, casting="no", copy=False)
            return entries.view(_ENTRY_DTYPE), str(stored["seal"])
        return np.zeros(0, _ENTRY_DTYPE), ""

    def save_entries(self, entries: np.ndarray) -> None:
        signature = compute_directory_signature(self.db, self.item_type)
        with atomic_write(self.path) as temporary_path:
            np.savez(temporary_path, photos=entries.view(_STORED_DTYPE), seal=signature)


@dataclass(frozen=True, eq=False)
class UpdatePlan:
    """The comparison of N items with their manifest. `plan_update` creates it, and each mask is (N,) bool.

    A stage selects items, calls `record_pending`, computes those items, and calls `record_finished`.
    """

    manifest: ItemManifest
    ids: np.ndarray
    entries: np.ndarray  # The entries that will be stored.
    marked_ids: set[str]  # The items that a reader has marked as corrupt.
    file_exists: np.ndarray
    file_changed: np.ndarray  # The file is new, modified, deleted or marked.
    was_current: np.ndarray  # The manifest lists the item as current, with the same inputs.
    possibly_stale: np.ndarray
    interrupted: np.ndarray  # An interrupted run with the same inputs had started on the item.

    def find_unreadable(self, workers: Workers) -> np.ndarray:
        """Read the existing files that have changed, and return a mask of those that are corrupt."""
        indices = np.flatnonzero(self.file_changed & self.file_exists)
        batches = [
            indices[start : start + _FILES_PER_TASK] for start in range(0, len(indices), _FILES_PER_TASK)
        ]
        calls = ((self.manifest, decode_ids(self.ids[batch])) for batch in batches)
        results = track_progress(workers.map(_check_files, calls), "Verifying files", len(batches))
        is_unreadable = np.zeros(len(self.ids), bool)
        for batch, is_readable in zip(batches, results, strict=True):
            is_unreadable[batch] = np.logical_not(is_readable)
        return is_unreadable

    def delete_corrupt(self, is_corrupt: np.ndarray) -> None:
        """Log and delete the files selected by `is_corrupt`, so they stay stale after an interruption."""
        db = self.manifest.db
        paths = [db.get_item_path(self.manifest.item_type, id) for id in decode_ids(self.ids[is_corrupt])]
        for path in paths[:_MAX_LOGGED_FILES]:
            log.warning("%s is corrupt or missing, and will be recreated.", path)
        if len(paths) > _MAX_LOGGED_FILES:
            log.warning("%d more files are corrupt or missing.", len(paths) - _MAX_LOGGED_FILES)
        for path in paths:
            path.unlink(missing_ok=True)
        db.corruption.clear_markers(self.manifest.item_type, self.marked_ids)

    def record_pending(self, is_pending: np.ndarray) -> None:
        """Store that every item is current, except for those selected by `is_pending`."""
        self.entries["is_pending"] = is_pending
        self.manifest.save_entries(self.entries)

    def record_finished(self, row_hashes: np.ndarray | int = 0) -> None:
        """Store that the pending items are now current, and that `row_hashes` (N,) describes all rows."""
        is_pending = self.entries["is_pending"]
        if is_pending.any():
            file_hashes = hash_item_signatures(
                self.manifest.db, self.manifest.item_type, self.ids[is_pending]
            )
            self.entries["file_hash"][is_pending] = file_hashes
            self.entries["row_hash"] = row_hashes
            self.record_pending(np.zeros_like(is_pending))


def plan_update(
    manifest: ItemManifest,
    ids: np.ndarray,
    input_hashes: np.ndarray | int = 0,
    *,
    positions: np.ndarray | None = None,
    radius_m: float = 0.0,
    row_hashes: np.ndarray | int = 0,
) -> UpdatePlan:
    """Compare the items `ids` (N,) bytes with `manifest`. This function writes nothing.

    `input_hashes` (N,) uint64 covers what each item is computed from, and `row_hashes` (N,) uint64 covers any
    table rows that belong to its result. With `positions` (N, 3) in meters, an item also depends on the
    inputs of all items within `radius_m`, including items that have been removed.
    """
    stored, stored_signature = manifest.load_entries()
    entries = np.zeros(len(ids), _ENTRY_DTYPE)
    entries["id_hash"] = hash_rows(ids)
    entries["input_hash"] = input_hashes
    entries["row_hash"] = row_hashes
    stored_indices = find_indices(entries["id_hash"], stored["id_hash"])

    def get_previous(field: str) -> np.ndarray:
        return take_or_zero(stored[field], stored_indices)

    input_changed = (stored_indices < 0) | (get_previous("input_hash") != input_hashes)
    is_superseded = np.ones(len(stored), bool)
    is_superseded[stored_indices[~input_changed]] = False
    was_pending = get_previous("is_pending")
    previous_file_hashes = get_previous("file_hash")

    db = manifest.db
    directory_changed = stored_signature != compute_directory_signature(db, manifest.item_type)
    needs_stat = input_changed | was_pending | directory_changed
    entries["file_hash"] = previous_file_hashes
    entries["file_hash"][needs_stat] = hash_item_signatures(db, manifest.item_type, ids[needs_stat])
    marked_ids = db.corruption.list_ids(manifest.item_type)
    is_marked = np.isin(entries["id_hash"], hash_rows(np.array(list(marked_ids), bytes)))
    file_changed = ((entries["file_hash"] != previous_file_hashes) & ~was_pending) | is_marked

    possibly_stale = input_changed | was_pending | file_changed | (get_previous("row_hash") != row_hashes)
    if positions is not None:
        entries["position"] = positions
        changed_positions = np.vstack([positions[input_changed], stored["position"][is_superseded]])
        possibly_stale |= is_within_radius(positions, changed_positions, radius_m)
    return UpdatePlan(
        manifest=manifest,
        ids=ids,
        entries=entries,
        marked_ids=marked_ids,
        file_exists=entries["file_hash"] != 0,
        file_changed=file_changed,
        was_current=~input_changed & ~was_pending,
        possibly_stale=possibly_stale,
        interrupted=was_pending & (not input_changed.any() and not is_superseded.any()),
    )


def _check_files(manifest: ItemManifest, ids: list[str]) -> list[bool]:
    def is_readable(id: str) -> bool:
        try:
            _READERS[manifest.item_type](manifest.db.get_item_path(manifest.item_type, id))
        except ValueError:
            return False
        return True

    return list(map(is_readable, ids))
