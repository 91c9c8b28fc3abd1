"""Storing photos that come with ground-truth poses and depth, and so need neither ingest nor depth.

A producer holds the writer's lock, saves views and rows in any order, and calls `finish_posed_dataset`.
Each write invalidates the records of both stages, so an interrupted run never counts as current.
"""

from collections.abc import Collection, Iterable
from itertools import chain
from typing import Any

import numpy as np

from stages.errors import InputError
from stages.geometry.cameras import DepthMap
from stages.geometry.instances import Instances
from stages.store.depths import EXACT_FINGERPRINT, load_depth_fingerprint, save_depth
from stages.store.directory import DatabaseDirectory
from stages.store.images import save_photo
from stages.store.instances import save_instances
from stages.store.layout import OBJECT_ITEM_TYPES, ItemType
from stages.store.photo_metadata import PhotoMetadata
from stages.store.queries import iter_item_ids
from stages.store.schema import Photo, Pose
from stages.store.signatures import compute_directory_signature
from stages.utils.hashing import compute_fingerprint

_VIEW_ITEM_TYPES: tuple[ItemType, ...] = "photos", "depth"
_DATASET_ITEM_TYPES: tuple[ItemType, ...] = *_VIEW_ITEM_TYPES, "instances", "clips"


def require_no_other_photos(
    db: DatabaseDirectory, ids: Collection[str], purpose: str = "the database"
) -> None:
    """Raise InputError if `db` has a row or file of a photo outside `ids`. `purpose` ends the message."""
    catalog_ids = (id for (id,) in db.photos.iter_columns("id"))
    if any(id not in ids for id in chain(catalog_ids, iter_item_ids(db, "photos"))):
        raise InputError(f"{db.root} contains other photos. Choose a new or empty directory for {purpose}.")


def has_posed_view(db: DatabaseDirectory, id: str) -> bool:
    """Return whether the photo `id` and its exact depth are stored, and neither is marked as corrupt."""
    if any(db.corruption.is_marked(item_type, id) for item_type in _VIEW_ITEM_TYPES):
        return False
    return db.get_item_path("photos", id).exists() and load_depth_fingerprint(db, id) == EXACT_FINGERPRINT


def save_posed_view(
    db: DatabaseDirectory,
    id: str,
    rgb: np.ndarray,
    depth: DepthMap,
    depth_fingerprint: str = EXACT_FINGERPRINT,
    metadata: PhotoMetadata | None = None,
    instances: Instances | None = None,
) -> None:
    """Store `rgb` (H, W, 3) uint8, `depth` and any exact `instances` of photo `id`. This is thread-safe."""
    _invalidate_records(db)
    if not instances:
        db.remove_item_files(id, *OBJECT_ITEM_TYPES)  # They describe the pixels that are being replaced.
    save_photo(db, id, rgb, metadata=metadata)
    if instances:
        save_instances(db, id, instances, EXACT_FINGERPRINT)
    save_depth(db, id, depth, depth_fingerprint)
    for item_type in *_VIEW_ITEM_TYPES, *OBJECT_ITEM_TYPES:
        db.corruption.clear_markers(item_type, [id])


def save_posed_rows(db: DatabaseDirectory, photos: Iterable[Photo], poses: Iterable[Pose]) -> None:
    """Store catalog rows. The poses are written first, so that a photo's row implies that it has a pose."""
    _invalidate_records(db)
    db.poses.write_rows(poses)
    db.photos.write_rows(photos)


def finish_posed_dataset(
    db: DatabaseDirectory, report: Any, settings: Any = None, photos: list[Photo] | None = None
) -> None:
    """Record `report` as the result of both ingest and depth.

    Pass `photos` if those rows determine the whole dataset. Later stages then stay current after a rerun.
    """
    ingest_token = None if photos is None else compute_fingerprint(photos)
    depth_token = None if photos is None else compute_fingerprint(photos, EXACT_FINGERPRINT)
    signature = compute_directory_signature(db, *_DATASET_ITEM_TYPES)
    db.stages.save_record("ingest", report, settings, ingest_token, signature)
    db.stages.save_record("depth", report, content_token=depth_token)


def load_posed_dataset_report(db: DatabaseDirectory, settings: Any) -> dict[str, Any] | None:
    """Return the report of the last run if it had the same `settings` and its files are unchanged."""
    if db.stages.get_state("depth") != "current":
        return None
    signature = compute_directory_signature(db, *_DATASET_ITEM_TYPES)
    return db.stages.load_cached_report("ingest", settings, signature, _DATASET_ITEM_TYPES)


def _invalidate_records(db: DatabaseDirectory) -> None:
    db.stages.invalidate_record("depth")
    db.stages.invalidate_record("ingest")
