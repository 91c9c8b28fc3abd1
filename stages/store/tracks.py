"""The stored tracks of each photo's instances."""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from stages.geometry.instances import TRACK_DTYPE, PhotoTracks, ViewObjects
from stages.store.directory import DatabaseDirectory
from stages.store.images import undistort_image
from stages.store.instances import load_instances, load_instances_header
from stages.store.schema import Photo, Pose
from stages.utils.hashing import compute_fingerprint
from stages.utils.integrity import translate_decode_errors


class StoredTracks(NamedTuple):
    tracks: PhotoTracks
    fingerprint: str  # Of the inputs of all photos that were tracked together.
    view_fingerprint: str  # Of the pose and the instances of this photo.


def save_tracks(db: DatabaseDirectory, pose: Pose, tracks: PhotoTracks, fingerprint: str) -> None:
    """Store the `tracks` of the photo with `pose`, which refer to its stored instances."""
    with db.write_item("tracks", pose.id) as temporary_path:
        np.savez_compressed(
            temporary_path,
            rows=tracks.rows,
            time=float(tracks.time),
            fingerprint=fingerprint,
            view_fingerprint=compute_view_fingerprint(db, pose),
        )


def load_tracks(db: DatabaseDirectory, id: str) -> StoredTracks:
    """Return the tracks of the photo `id`, or mark them and raise CorruptFileError."""
    with db.corruption.guard_item("tracks", id):
        return read_tracks(db.get_item_path("tracks", id))


def read_tracks(path: Path) -> StoredTracks:
    """Return the tracks in `path`, or raise ValueError if the file is corrupt or missing."""
    with translate_decode_errors(ValueError), np.load(path) as stored:
        return StoredTracks(
            tracks=PhotoTracks(time=float(stored["time"]), rows=stored["rows"]),
            fingerprint=str(stored["fingerprint"]),
            view_fingerprint=str(stored["view_fingerprint"]),
        )


def compute_view_fingerprint(db: DatabaseDirectory, pose: Pose) -> str:
    """Return a digest of `pose` and of the stored instances of its photo."""
    header = load_instances_header(db, pose.id)
    return compute_fingerprint(pose, header and header.digest)


def load_view_objects(db: DatabaseDirectory, photo: Photo, pose: Pose) -> ViewObjects | None:
    """Return the objects of `photo`, or None if it has no tracks for its current `pose` and instances.

    Raises CorruptFileError if its tracks, or the instances that they refer to, are unreadable.
    """
    if not db.get_item_path("tracks", photo.id).exists():
        return None
    stored = load_tracks(db, photo.id)
    labels = load_instances(db, photo.id).labels
    if (
        stored.view_fingerprint != compute_view_fingerprint(db, pose)
        or stored.tracks.rows.dtype != TRACK_DTYPE
    ):
        return None
    return ViewObjects(
        labels=undistort_labels(labels, photo, pose), tracks=stored.tracks, sequence=photo.sequence
    )


def undistort_labels(labels: np.ndarray, photo: Photo, pose: Pose) -> np.ndarray:
    """Resample the stored `labels` (h, w) uint8 of `photo` to the pinhole camera of `pose`."""
    return undistort_image(labels, photo, pose, cv2.INTER_NEAREST)
