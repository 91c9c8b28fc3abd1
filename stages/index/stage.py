"""The index stage: every photo that has a pose and a depth map is entered in the spatial index."""

import hashlib
import logging
from collections import defaultdict
from dataclasses import dataclass
from itertools import count

import numpy as np

from stages.errors import InputError
from stages.geometry.cameras import PANORAMA_HFOV
from stages.store.database import Database
from stages.store.spatial_index import SpatialIndex, list_depth_ids, make_entry_dtype, save_index

log = logging.getLogger(__name__)

VIEWS_PER_PANORAMA = 8
_MAX_PAUSE_S = 3600  # a longer pause between photos starts a new capture
_MAX_CAPTURE_DURATION_S = 86_400  # for a fleet or a crowd that never pauses
_POSE_COLUMNS = ("lat", "lon", "alt", "heading", "pitch", "roll", "hfov")


@dataclass(frozen=True)
class IndexReport:
    photos: int
    panoramas: int
    views: int  # a panorama counts as eight pinhole views
    captures: int
    left_out: int  # photos with no pose or no depth map


def run(db: Database) -> IndexReport:
    """Build the spatial index of `db`, unless it is current."""
    with db.lock_for_writing():
        db.stages.require_current("depth")
        cached_report = db.stages.load_cached_report("index")
        if cached_report and _is_index_readable(db):
            log.info("The index is current.")
            return IndexReport(**cached_report)
        db.stages.invalidate_record("index")
        entries = _build_entries(db)
        save_index(db, entries)
        panorama_count = int((entries["hfov"] == PANORAMA_HFOV).sum())
        report = IndexReport(
            photos=len(entries),
            panoramas=panorama_count,
            views=len(entries) + (VIEWS_PER_PANORAMA - 1) * panorama_count,
            captures=len(np.unique(entries["capture"])),
            left_out=len(db.photos) - len(entries),
        )
        content_token = hashlib.sha256(entries.view(np.uint8).data).hexdigest()[:20]
        db.stages.save_record("index", report, content_token=content_token)
        return report


def _is_index_readable(db: Database) -> bool:
    try:
        SpatialIndex.load(db)
    except InputError:
        log.warning("The stored index is corrupt or missing; building it again.")
        return False
    return True


def _build_entries(db: Database) -> np.ndarray:
    """Join the photos, the poses and the depth files. Rows stream into arrays, never into objects."""
    depth_ids = list_depth_ids(db)
    # One byte more than any id with depth, so that a longer id is never truncated to match one of them.
    id_field = ("id", f"S{depth_ids.itemsize + 1}")
    pose_dtype = [id_field, *((name, "f8") for name in _POSE_COLUMNS)]
    poses = _select_by_id(np.fromiter(db.poses.iter_columns("id", *_POSE_COLUMNS), pose_dtype), depth_ids)
    if len(poses):
        photos = _select_by_id(_read_photos(db, id_field), poses["id"])
        poses = _select_by_id(poses, photos["id"])
    if not len(poses):
        raise InputError(
            f"No photo in {db.root} has both a pose and depth. Run: {db.format_command('depth')}"
        )

    entries = np.zeros(len(poses), make_entry_dtype(depth_ids.itemsize))
    for name in ("id", *_POSE_COLUMNS):
        entries[name] = poses[name]
    for name in ("time", "aspect", "sequence"):
        entries[name] = photos[name]
    entries["step"][np.lexsort((photos["rank"], photos["sequence"]))] = np.arange(len(photos))
    entries["capture"] = _assign_captures(photos["time"], photos["sequence"])
    return entries


def _read_photos(db: Database, id_field: tuple[str, str]) -> np.ndarray:
    sequence_indices: dict[str, int] = defaultdict(count().__next__)
    rows = db.photos.iter_columns("id", "sequence", "rank", "time", "width", "height")
    photos = np.fromiter(
        (
            (photo_id, sequence_indices[sequence], rank, time, width / height)
            for photo_id, sequence, rank, time, width, height in rows
        ),
        [id_field, ("sequence", "i4"), ("rank", "i8"), ("time", "f8"), ("aspect", "f4")],
    )
    # Sequences are renumbered by name, so that the order of ingestion makes no difference.
    name_ranks = np.argsort([sequence_indices[name] for name in sorted(sequence_indices)])
    photos["sequence"] = name_ranks[photos["sequence"]]
    return photos


def _select_by_id(rows: np.ndarray, sorted_ids: np.ndarray) -> np.ndarray:
    """Return the `rows` whose id is in `sorted_ids`, in that order."""
    order = np.argsort(rows["id"], kind="stable")
    ids = rows["id"][order]
    return rows.take(order[np.searchsorted(sorted_ids, ids, "right") > np.searchsorted(sorted_ids, ids)])


def _assign_captures(times: np.ndarray, sequences: np.ndarray) -> np.ndarray:
    """Number the capture sessions from 0 by time. Photos with no time get a negative number per sequence."""
    unique_times = np.unique(times[np.isfinite(times)])
    follows_pause = np.diff(unique_times, prepend=-np.inf) > _MAX_PAUSE_S
    session_starts = unique_times[follows_pause][follows_pause.cumsum() - 1]
    days = (unique_times - session_starts) // _MAX_CAPTURE_DURATION_S
    capture_starts = unique_times[1:][follows_pause[1:] | (days[1:] > days[:-1])]
    return np.where(np.isfinite(times), np.searchsorted(capture_starts, times, "right"), -1 - sequences)
