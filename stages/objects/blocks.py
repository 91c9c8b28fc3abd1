"""The partition of a database into blocks of photos that are tracked together, and the tracker's input.

A session is a sequence, together with the sequences of the other cameras of its rig. A block is a range of
time within a session.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial

import cv2
import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from stages.geometry.cameras import DepthMap, View
from stages.geometry.geodesy import LocalFrame, to_earth_centered
from stages.geometry.instances import MAX_INSTANCES, PhotoTracks
from stages.objects import tracking
from stages.store.database import Database
from stages.store.depths import load_depth
from stages.store.images import load_posed_photo
from stages.store.instances import load_instances
from stages.store.queries import Columns, read_columns
from stages.store.schema import POSE_SCHEMA, Photo, Pose
from stages.store.signatures import hash_item_signatures
from stages.store.tracks import undistort_labels
from stages.utils.arrays import decode_ids, find_indices
from stages.utils.hashing import hash_rows

MAX_BLOCK_SIZE = 200

_MIN_END_BLOCK_SIZE = 24  # Of the first and the last block of a session.
_TICKS_PER_SECOND = 16
_RANK_BITS = 22
# Two cameras are on one rig if most photos of one have a photo of the other within this time and distance.
_RIG_INTERVAL_S = 1.0
_RIG_RADIUS_M = 10.0
_PROBES_PER_SEQUENCE = 8
_MAX_PINHOLE_WIDTH = 1024
_MAX_PANORAMA_WIDTH = 2900
_MIN_USABLE_FRACTION = 0.5  # An instance that is mostly on unusable pixels is the ego vehicle.


def list_blocks(db: Database, exclude: Collection[str] = ()) -> list[list[str]]:
    """Return the photo ids of each block in capture order. The photos in `exclude` are then left out."""
    columns = load_tracking_columns(db)
    blocks = (decode_ids(columns["id"][block]) for block in partition_blocks(columns))
    return list(filter(None, ([id for id in block if id not in exclude] for block in blocks)))


def load_tracking_columns(db: Database) -> Columns:
    """Return arrays (N,) for the photos that have a pose and instances, sorted by sequence and rank.

    The keys are `id`, `sequence`, `rank` and `time` of the photo, `lat`, `lon` and `pose_hash` of its pose,
    and `instances_hash` for the signature of its instances file.
    """
    columns = read_columns(db.photos, ["id", "sequence", "rank", "time"], "ORDER BY sequence, rank")
    poses = read_columns(db.poses, POSE_SCHEMA.fields)
    pose_rows = find_indices(hash_rows(columns["id"]), hash_rows(poses["id"]))
    columns["instances_hash"] = hash_item_signatures(db, "instances", columns["id"])
    is_selected = (pose_rows >= 0) & (columns["instances_hash"] != 0)
    pose_columns = {"lat": poses["lat"], "lon": poses["lon"], "pose_hash": hash_rows(*poses.values())}
    return {name: column[is_selected] for name, column in columns.items()} | {
        name: column[pose_rows[is_selected]] for name, column in pose_columns.items()
    }


def partition_blocks(columns: Columns) -> list[np.ndarray]:
    """Return the indices into the `columns` of `load_tracking_columns` of each block, in capture order.

    A session is split where the most significant bit of the time changes. The boundaries therefore do not
    depend on distant photos, and adding a photo changes only the blocks next to it.
    """
    if not len(columns["id"]):
        return []
    sequence_starts = np.flatnonzero(np.r_[True, columns["sequence"][1:] != columns["sequence"][:-1]])
    lengths = np.diff(sequence_starts, append=len(columns["id"]))
    # A sequence is ordered by rank alone unless all of its photos have a time.
    has_times = ~np.logical_or.reduceat(np.isnan(columns["time"]), sequence_starts)
    times = np.where(np.repeat(has_times, lengths), columns["time"], np.nan)
    positions = to_earth_centered(columns["lat"], columns["lon"])
    sessions = np.repeat(_find_sessions(positions, times, sequence_starts, lengths), lengths)
    ticks = np.floor(np.nan_to_num(times) * _TICKS_PER_SECOND).astype(np.int64)
    keys = ticks << _RANK_BITS | columns["rank"].astype(np.int64).clip(0, 2**_RANK_BITS - 1)
    order = np.lexsort((keys, sessions))
    blocks = []
    for session in np.split(order, np.flatnonzero(np.diff(sessions[order])) + 1):
        blocks += np.split(session, _find_boundaries(keys[session]))
    return [block[np.lexsort((block, times[block]))] for block in blocks]


def _find_sessions(
    positions: np.ndarray, times: np.ndarray, sequence_starts: np.ndarray, lengths: np.ndarray
) -> np.ndarray:
    """Return the session (S,) of each sequence. Vehicles that only pass each other are not linked."""
    sequence_count = len(lengths)
    sequence_indices = np.repeat(np.arange(sequence_count), lengths)
    timed_indices = np.flatnonzero(~np.isnan(times))
    points = np.column_stack([positions, times * (_RIG_RADIUS_M / _RIG_INTERVAL_S)])
    fractions = (np.arange(_PROBES_PER_SEQUENCE) + 0.5) / _PROBES_PER_SEQUENCE
    probes = (sequence_starts[:, None] + lengths[:, None] * fractions).astype(int).ravel()
    probes = probes[~np.isnan(times[probes])]
    tree = KDTree(points[timed_indices], balanced_tree=False)
    neighbors = KDTree(points[probes]).sparse_distance_matrix(tree, _RIG_RADIUS_M, output_type="ndarray")
    matches = np.unique(neighbors["i"] * sequence_count + sequence_indices[timed_indices[neighbors["j"]]])
    probe_indices, matched_sequences = np.divmod(matches, sequence_count)
    votes = sparse.csr_matrix(
        (np.ones(len(matches)), (sequence_indices[probes[probe_indices]], matched_sequences)),
        shape=(sequence_count, sequence_count),
    )
    # A single photo is no evidence that two sequences move together.
    links = sparse.diags((lengths > 1).astype(float)) @ votes > _PROBES_PER_SEQUENCE / 2
    return sparse.csgraph.connected_components(links, directed=False)[1]


def _find_boundaries(keys: np.ndarray) -> list[int]:
    """Return the indices at which the sorted `keys` (N,) of a session are split into blocks."""
    changed_bits = (keys[1:] ^ keys[:-1]).view(np.uint64)

    def split_range(start: int, end: int) -> Iterator[int]:
        if end - start > MAX_BLOCK_SIZE:
            first = start + _MIN_END_BLOCK_SIZE * (start == 0)
            last = end - _MIN_END_BLOCK_SIZE * (end == len(keys))
            middle = first + 1 + int(changed_bits[first : last - 1].argmax())
            yield from split_range(start, middle)
            yield middle
            yield from split_range(middle, end)

    return list(split_range(0, len(keys)))


def track_block(
    db: Database, ids: Sequence[str], get_depth: Callable[[str], DepthMap] | None = None
) -> dict[str, PhotoTracks]:
    """Track the objects in the photos `ids` of one block, and store nothing. No other photo is read.

    `get_depth(id)` replaces the stored depth maps.
    """
    photos = db.photos.get_rows(ids)
    poses = db.poses.get_rows(ids)
    frame = LocalFrame(poses[ids[0]].lat, poses[ids[0]].lon)
    get_depth = get_depth or partial(load_depth, db)
    return tracking.track_objects(
        _load_tracking_photo(db, photos[id], poses[id], frame, get_depth(id)) for id in ids
    )


def _load_tracking_photo(
    db: Database, photo: Photo, pose: Pose, frame: LocalFrame, depth: DepthMap
) -> tracking.TrackingPhoto:
    max_width = _MAX_PANORAMA_WIDTH if photo.projection == "equirectangular" else _MAX_PINHOLE_WIDTH
    camera, rgb = load_posed_photo(db, photo, pose, frame, max_width)
    instances = load_instances(db, photo.id)
    labels = _remove_ego_instances(undistort_labels(instances.labels, photo, pose), depth.usable)
    return tracking.TrackingPhoto(
        view=View(id=photo.id, camera=camera, rgb=rgb, depth=depth),
        instances=replace(instances, labels=labels),
        time=photo.time,
        sequence=photo.sequence,
        rank=photo.rank,
    )


def _remove_ego_instances(labels: np.ndarray, usable: np.ndarray) -> np.ndarray:
    """Return `labels` (H, W) without the instances that are mostly outside of `usable` (h, w) bool."""
    coarse_labels = cv2.resize(labels, usable.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    areas = np.bincount(coarse_labels.ravel(), minlength=MAX_INSTANCES + 1)
    usable_areas = np.bincount(coarse_labels[usable], minlength=MAX_INSTANCES + 1)
    new_labels = np.arange(MAX_INSTANCES + 1) * (usable_areas >= _MIN_USABLE_FRACTION * areas)
    return cv2.LUT(labels, new_labels.astype(np.uint8))
