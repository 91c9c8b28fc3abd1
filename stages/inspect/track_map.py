"""The tracks on the map: a footprint per parked object, and a polyline per moving one."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import KDTree

from stages.errors import InputError
from stages.geometry.cameras import compute_rotation
from stages.geometry.geodesy import LocalFrame, to_earth_centered
from stages.inspect.visualization import sample_evenly
from stages.store.database import Database
from stages.store.queries import PhotoLocation
from stages.store.tracks import compute_view_fingerprint, load_tracks
from stages.utils.progress import track_progress

# These bound the time and the size of the page, which gains at most about 2 MB.
_MAX_PHOTOS = 1000
_MAX_TRACKS = 4000
_MAX_POLYLINE_POINTS = 16
_FOOTPRINT_CORNERS = np.array([[-0.5, -0.5, 0], [0.5, -0.5, 0], [0.5, 0.5, 0], [-0.5, 0.5, 0]])


class _TrackSample(NamedTuple):
    time: float
    is_moving: bool
    footprint: np.ndarray  # (4, 2) latitude and longitude of the corners
    center: np.ndarray  # (2,)


def build_track_map(
    db: Database, photos: Sequence[PhotoLocation], thumbnail_indices: Sequence[int]
) -> dict[str, Any]:
    """Return the tracks of those `photos` that are nearest to the photos at `thumbnail_indices`.

    `parked` has the four corners of each footprint, and `moving` has the positions of each track in time
    order, all as [lat, lon]. `is_partial` tells whether a limit has omitted any photo or track.
    """
    photo_ids = _sort_posed_photos(photos, thumbnail_indices) if db.get_path("tracks").exists() else []
    samples_by_track = defaultdict(list)
    for photo_id in track_progress(photo_ids[:_MAX_PHOTOS], "Tracks"):
        for track_id, sample in _load_samples(db, photo_id).items():
            samples_by_track[track_id].append(sample)
    parked = []
    moving = []
    for samples in islice(samples_by_track.values(), _MAX_TRACKS):
        samples.sort(key=lambda sample: sample.time)
        if samples[0].is_moving:
            moving.append([sample.center.tolist() for sample in sample_evenly(samples, _MAX_POLYLINE_POINTS)])
        else:
            parked.append(samples[0].footprint.tolist())
    is_partial = len(photo_ids) > _MAX_PHOTOS or len(samples_by_track) > _MAX_TRACKS
    return {"parked": parked, "moving": moving, "is_partial": is_partial}


def _sort_posed_photos(photos: Sequence[PhotoLocation], thumbnail_indices: Sequence[int]) -> list[str]:
    if not photos:
        return []
    positions = to_earth_centered([photo.lat for photo in photos], [photo.lon for photo in photos])
    distances, _ = KDTree(positions[list(thumbnail_indices) or [0]]).query(positions)
    return [photos[index].id for index in distances.argsort(kind="stable") if photos[index].method]


def _load_samples(db: Database, photo_id: str) -> dict[int, _TrackSample]:
    """Return the state of each track in the photo, or nothing if its tracks are missing or stale."""
    if not db.get_item_path("tracks", photo_id).exists():
        return {}
    try:
        stored = load_tracks(db, photo_id)
    except InputError:
        return {}  # The file is now marked as corrupt, and a thumbnail reports the error.
    pose = db.poses[photo_id]
    rows = stored.tracks.rows
    if not len(rows) or stored.view_fingerprint != compute_view_fingerprint(db, pose):
        return {}
    offsets = np.vstack([_FOOTPRINT_CORNERS, np.zeros(3)]) * rows["size"][:, None]
    points = offsets @ rows["rotation"].transpose(0, 2, 1) + rows["position"][:, None]
    points = points @ compute_rotation(pose.heading, pose.pitch, pose.roll).T
    locations = LocalFrame(pose.lat, pose.lon).to_geodetic(points)[..., :2].round(7)
    return {
        int(row["track_id"]): _TrackSample(
            time=stored.tracks.time,
            is_moving=bool(row["is_moving"]),
            footprint=corners[:4],
            center=corners[4],
        )
        for row, corners in zip(rows, locations, strict=True)
    }
