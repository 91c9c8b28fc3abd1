"""Checks of the files that exist per photo or clip. They use the same readers as the stages."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain

from stages.errors import CorruptFileError
from stages.store.clips import load_clip, load_type_cache
from stages.store.database import Database
from stages.store.depths import load_depth
from stages.store.images import load_mask, load_photo
from stages.store.instances import load_instances
from stages.store.layout import OBJECT_ITEM_TYPES, ItemType
from stages.store.pairs import list_paired_clip_ids
from stages.store.points import load_points, should_have_points
from stages.store.queries import iter_item_ids
from stages.store.tracks import load_tracks
from stages.utils.progress import track_progress
from stages.workers import Workers

_ITEMS_PER_TASK = 256
_READERS: dict[ItemType, Callable[[Database, str], object]] = {
    "photos": partial(load_photo, max_width=64),  # This decodes every byte, but produces few pixels.
    "masks": load_mask,
    "points": load_points,
    "depth": load_depth,
    "instances": load_instances,
    "tracks": load_tracks,
    "clips": load_clip,
}
# Only the producing stage knows whether a photo should have a mask or points.
_ENUMERABLE_ITEM_TYPES: tuple[ItemType, ...] = "photos", "depth", *OBJECT_ITEM_TYPES, "clips"


def check_items(db: Database, workers: Workers) -> Iterator[CorruptFileError | None]:
    """Yield one result, None or the error, for each item that exists or should exist."""
    ids_by_type = {
        item_type: sorted({*iter_item_ids(db, item_type), *_list_expected_ids(db, item_type)})
        for item_type in _READERS
    }
    for item_type in _ENUMERABLE_ITEM_TYPES:
        obsolete_ids = db.corruption.list_ids(item_type).difference(ids_by_type[item_type])
        db.corruption.clear_markers(item_type, obsolete_ids)
    item_count = sum(map(len, ids_by_type.values()))
    task_count = math.ceil(item_count / _ITEMS_PER_TASK)
    # Every task gets the same fraction of each item type, so that all tasks take about as long.
    calls = (
        (db, {item_type: ids[task_index::task_count] for item_type, ids in ids_by_type.items()})
        for task_index in range(task_count)
    )
    yield from track_progress(chain.from_iterable(workers.map(_check_batch, calls)), "Checking", item_count)


def _check_batch(db: Database, ids_by_type: dict[ItemType, list[str]]) -> list[CorruptFileError | None]:
    return [_check_item(db, item_type, id) for item_type, ids in ids_by_type.items() for id in ids]


def _check_item(db: Database, item_type: ItemType, id: str) -> CorruptFileError | None:
    try:
        _READERS[item_type](db, id)
    except CorruptFileError as error:
        return CorruptFileError(error.path, error.remedy)  # The traceback would retain the file's bytes.
    db.corruption.clear_markers(item_type, [id])
    return None


def _list_expected_ids(db: Database, item_type: ItemType) -> list[str]:
    """Return the ids that must have a file, because the stage that writes them has finished."""
    with suppress(CorruptFileError):  # A corrupt catalog is reported separately.
        if item_type == "photos" and db.stages.get_state("ingest") == "current":
            return [id for (id,) in db.photos.iter_columns("id")]
        if item_type == "depth" and db.stages.get_state("depth") == "current":
            return [id for (id,) in db.poses.iter_columns("id")]
        if item_type == "points" and db.stages.get_state("depth") == "current" and should_have_points(db):
            return [id for id, method in db.poses.iter_columns("id", "method") if method == "solved"]
        if item_type == "tracks" and _has_all_objects(db):
            return [id for (id,) in db.poses.iter_columns("id")]
        if item_type == "instances":
            return _list_expected_instance_ids(db)
        if item_type == "clips":
            return _list_expected_clip_ids(db)
    return []


def _has_all_objects(db: Database) -> bool:
    record = db.stages.load_record("depth")
    objects = record.report.get("objects") if record and db.stages.get_state("depth") == "current" else None
    objects_record = db.stages.load_record("objects")  # It has no report while objects are changing.
    return bool(objects and not objects["missing"] and objects_record and objects_record.report)


def _list_expected_instance_ids(db: Database) -> list[str]:
    if _has_all_objects(db):
        return [id for (id,) in db.photos.iter_columns("id")]
    return list(iter_item_ids(db, "tracks"))


def _list_expected_clip_ids(db: Database) -> list[str]:
    # The cache can list clips that a stage has since deleted, but no stage deletes their directory.
    if not db.get_path("clips").exists():
        return list(load_type_cache(db))
    return list(list_paired_clip_ids(db)) if db.stages.get_state("pair") == "current" else []
