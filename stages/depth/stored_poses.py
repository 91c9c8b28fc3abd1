"""The stored poses and pose attempts of a whole database, as arrays."""

from dataclasses import dataclass

import numpy as np

from stages.store.database import Database
from stages.store.queries import read_columns
from stages.store.schema import POSE_ATTEMPT_SCHEMA, POSE_SCHEMA
from stages.utils.arrays import decode_ids, find_indices, take_or_zero
from stages.utils.hashing import hash_rows, hash_text


@dataclass(frozen=True, eq=False)
class StoredPoses:
    """Arrays (N,) with one entry per photo. An entry is zero, empty or False if the photo has no such row."""

    has_pose: np.ndarray
    is_exact: np.ndarray
    is_solved: np.ndarray
    is_from_metadata: np.ndarray
    lat: np.ndarray
    lon: np.ndarray
    alt: np.ndarray
    has_failed: np.ndarray
    fingerprints: np.ndarray
    scale_sigmas: np.ndarray
    row_hashes: np.ndarray  # Of the pose row and the attempt row.
    orphan_ids: set[str]  # The ids of the rows that belong to no photo.


def load_stored_poses(db: Database, ids: np.ndarray) -> StoredPoses:
    """Read the poses and attempts of `db`, in the order of the photo `ids` (N,) bytes."""
    poses = read_columns(db.poses, POSE_SCHEMA.fields)
    attempts = read_columns(db.pose_attempts, POSE_ATTEMPT_SCHEMA.fields)
    id_hashes = hash_rows(ids)
    pose_rows = find_indices(id_hashes, hash_rows(poses["id"]))
    attempt_rows = find_indices(id_hashes, hash_rows(attempts["id"]))

    def has_method(method: str) -> np.ndarray:
        return take_or_zero(poses["method"] == hash_text(method), pose_rows)

    return StoredPoses(
        has_pose=pose_rows >= 0,
        is_exact=has_method("exact"),
        is_solved=has_method("solved"),
        is_from_metadata=has_method("given"),
        lat=take_or_zero(poses["lat"], pose_rows),
        lon=take_or_zero(poses["lon"], pose_rows),
        alt=take_or_zero(poses["alt"], pose_rows),
        has_failed=take_or_zero(attempts["failure"] != hash_text(""), attempt_rows),
        fingerprints=take_or_zero(attempts["fingerprint"], attempt_rows),
        scale_sigmas=take_or_zero(attempts["scale_sigma"], attempt_rows),
        row_hashes=hash_rows(
            take_or_zero(hash_rows(*poses.values()), pose_rows),
            take_or_zero(hash_rows(*attempts.values()), attempt_rows),
        ),
        orphan_ids=_find_orphans(poses["id"], pose_rows) | _find_orphans(attempts["id"], attempt_rows),
    )


def _find_orphans(table_ids: np.ndarray, matched_rows: np.ndarray) -> set[str]:
    return set(decode_ids(np.delete(table_ids, matched_rows[matched_rows >= 0])))
