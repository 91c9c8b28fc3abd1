"""Finding the blocks of photos whose tracks are stale, and tracking them on workers."""

import shutil
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from stages.depth.report import ObjectReport
from stages.objects import TRACKING_VERSION
from stages.objects.blocks import load_tracking_columns, partition_blocks, track_block
from stages.store.database import Database
from stages.store.depths import load_depth_fingerprint
from stages.store.instances import load_instances
from stages.store.layout import MANIFESTS_DIRECTORY
from stages.store.manifest import ItemManifest, plan_update
from stages.store.queries import Columns
from stages.store.schema import Photo, Pose
from stages.store.signatures import hash_item_signatures
from stages.store.tracks import StoredTracks, compute_view_fingerprint, read_tracks, save_tracks
from stages.utils.arrays import decode_ids
from stages.utils.hashing import compute_fingerprint, hash_rows
from stages.utils.integrity import read_record, write_record
from stages.utils.progress import track_progress
from stages.workers import Workers

_SUMMARIES_FILE = f"{MANIFESTS_DIRECTORY}/track_blocks.json"
_TRACKING_MEMORY_GB = 1.0


class _BlockSummary(NamedTuple):
    fingerprint: str
    instance_count: int
    track_count: int
    moving_count: int


def update_tracks(db: Database, missing_count: int, workers: Workers) -> ObjectReport:
    """Track the stale blocks of the posed photos that have instances, and report on all blocks.

    `missing_count` is the number of photos that lack current instances.
    """
    columns = load_tracking_columns(db)
    ids = columns["id"]
    blocks = partition_blocks(columns)
    photo_hashes = _hash_photo_inputs(db, columns)
    block_hashes = np.zeros(len(ids), np.uint64)
    for block in blocks:
        block_hashes[block] = hash_rows(photo_hashes[block], np.arange(len(block))).sum()
    plan = plan_update(ItemManifest(db, "tracks", "tracks"), ids, block_hashes)
    is_corrupt = plan.find_unreadable(workers)
    keys = [str(block_hashes[block[0]]) for block in blocks]
    cached_summaries = _load_summaries(db)
    pending_blocks = {
        key: block
        for key, block in zip(keys, blocks, strict=True)
        if key not in cached_summaries or plan.possibly_stale[block].any()
    }
    is_pending = np.zeros(len(ids), bool)
    for block in pending_blocks.values():
        is_pending[block] = True
    if pending_blocks:
        db.stages.invalidate_objects()
    plan.delete_corrupt(is_corrupt)
    plan.record_pending(is_pending)
    calls = ((db, decode_ids(ids[block])) for block in pending_blocks.values())
    results = track_progress(
        workers.map(_update_block, calls, _TRACKING_MEMORY_GB), "Tracking objects", len(pending_blocks)
    )
    cached_summaries.update(zip(pending_blocks, results, strict=True))
    summaries = [cached_summaries[key] for key in keys]
    write_record(db.get_path(_SUMMARIES_FILE), {"blocks": dict(zip(keys, summaries, strict=True))})
    plan.record_finished()
    report = ObjectReport(
        instances=sum(summary.instance_count for summary in summaries),
        tracks=sum(summary.track_count for summary in summaries),
        moving=sum(summary.moving_count for summary in summaries),
        missing=missing_count,
    )
    if summaries:
        content_token = compute_fingerprint(sorted(summary.fingerprint for summary in summaries))
        db.stages.save_record("objects", report, content_token=content_token)
    else:
        db.stages.invalidate_record("objects")
    return report


def remove_tracks(db: Database) -> None:
    """Delete all tracks, so that no object is separated. Instances are kept, unless they are corrupt."""
    if db.get_path("tracks").exists():
        db.stages.invalidate_objects()
        shutil.rmtree(db.get_path("tracks"))
    db.stages.invalidate_record("objects")
    for id in db.corruption.list_ids("instances"):
        db.remove_item_files(id, "instances")
        db.corruption.clear_markers("instances", [id])
    db.corruption.clear_markers("tracks", db.corruption.list_ids("tracks"))


def _hash_photo_inputs(db: Database, columns: Columns) -> np.ndarray:
    """Return an (N,) uint64 hash that changes whenever a payload of `_compute_block_fingerprint` does."""
    ranks = np.where(np.isnan(columns["time"]), columns["rank"], 0)
    names = "id", "sequence", "time", "pose_hash", "instances_hash"
    depth_hashes = hash_item_signatures(db, "depth", columns["id"])
    return hash_rows(TRACKING_VERSION, ranks, depth_hashes, *(columns[name] for name in names))


def _compute_block_fingerprint(db: Database, photos: list[Photo], poses: dict[str, Pose]) -> str:
    # Inserting a photo into a sequence changes the ranks in later blocks, but not the order within them.
    payloads = [
        (
            photo.sequence,
            photo.time,
            photo.rank if photo.time is None else None,
            compute_view_fingerprint(db, poses[photo.id]),
            load_depth_fingerprint(db, photo.id),
        )
        for photo in photos
    ]
    return compute_fingerprint(TRACKING_VERSION, payloads)


def _update_block(db: Database, ids: list[str]) -> _BlockSummary:
    """Track the photos `ids`, unless all of them have current tracks."""
    photos = db.photos.get_rows(ids)
    poses = db.poses.get_rows(ids)
    fingerprint = _compute_block_fingerprint(db, [photos[id] for id in ids], poses)
    tracks = {
        id: stored.tracks
        for id in ids
        if (stored := _find_tracks(db, id)) and stored.fingerprint == fingerprint
    }
    if len(tracks) < len(ids):
        tracks = track_block(db, ids)
        for id in ids:
            save_tracks(db, poses[id], tracks[id], fingerprint)
    rows = np.concatenate([tracks[id].rows for id in ids])
    return _BlockSummary(
        fingerprint=fingerprint,
        instance_count=sum(len(load_instances(db, id).categories) for id in ids),
        track_count=len(np.unique(rows["track_id"])),
        moving_count=len(np.unique(rows["track_id"][rows["is_moving"]])),
    )


def _find_tracks(db: Database, id: str) -> StoredTracks | None:
    with suppress(ValueError):
        return read_tracks(db.get_item_path("tracks", id))
    return None


def _load_summaries(db: Database) -> dict[str, _BlockSummary]:
    """Return the summaries of the last run by block hash. They are a cache, like the manifest."""
    try:
        blocks = read_record(db.get_path(_SUMMARIES_FILE), ["blocks"])["blocks"]
    except (FileNotFoundError, ValueError):
        return {}
    return {key: _BlockSummary(*values) for key, values in blocks.items()}
