"""The photo data of the page: a few values for every photo, and thumbnails for a selection."""

import logging
import math
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from stages.errors import InputError
from stages.geometry.geodesy import to_earth_centered
from stages.inspect.settings import InspectSettings
from stages.inspect.visualization import (
    encode_data_url,
    render_depth_colors,
    render_mask_overlay,
    render_object_overlay,
    sample_evenly,
)
from stages.store.database import Database
from stages.store.depths import load_depth
from stages.store.images import load_mask, load_photo, undistort_image
from stages.store.queries import PhotoLocation, get_pose_failures, iter_item_ids
from stages.store.tracks import load_view_objects
from stages.utils.progress import track_progress
from stages.utils.threading import map_in_threads

log = logging.getLogger(__name__)

MAX_DATE_GROUPS = 8
"""The number of colors that are distinguishable on the map."""

_MAX_WIDTH = 512
_MAX_HEIGHT = 384
_THREAD_COUNT = 4


def build_photo_columns(db: Database, photos: Sequence[PhotoLocation]) -> dict[str, Any]:
    """Return one list per property with an entry for each of `photos`, and the tables that they index.

    To keep the page small, a GPS fix is an integer offset from the pose, in units of 1e-7 degrees.
    """

    def round_column(field: str, digits: int | None = None) -> list[Any]:
        values = (getattr(photo, field) for photo in photos)
        return [None if value is None else round(value, digits) for value in values]

    depth_ids = {photo.id for photo in photos}.intersection(iter_item_ids(db, "depth"))
    sequence_names = list(dict.fromkeys(photo.sequence for photo in photos))
    sequence_indices = {name: index for index, name in enumerate(sequence_names)}
    failures = get_pose_failures(db)
    date_labels, date_indices = group_dates(np.array([photo.time for photo in photos], float))
    return {
        "name": [photo.name for photo in photos],
        "lat": round_column("lat", 7),
        "lon": round_column("lon", 7),
        "gps_north": [round((photo.gps_lat - photo.lat) * 1e7) for photo in photos],
        "gps_east": [round(((photo.gps_lon - photo.lon + 180) % 360 - 180) * 1e7) for photo in photos],
        "heading": round_column("heading"),
        "hfov": round_column("hfov"),
        "time": round_column("time"),
        # 0 means metadata only, 1 a pose, and 2 a pose and depth, which a video requires.
        "status": [(1 + (photo.id in depth_ids)) if photo.method else 0 for photo in photos],
        "pose_failures": {
            index: failures[photo.id] for index, photo in enumerate(photos) if photo.id in failures
        },
        "sequence_index": [sequence_indices[photo.sequence] for photo in photos],
        "sequence_names": sequence_names,
        "date_index": date_indices.tolist(),
        "date_labels": date_labels,
    }


def group_dates(times: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Group `times` (N,), in Unix seconds or NaN, by day, month or range of years.

    The finest unit that gives at most `MAX_DATE_GROUPS` groups is used, and NaN forms one more group.
    Returns the label of each group, and the group index (N,) of each time.
    """
    has_time = np.isfinite(times)
    datetimes = times[has_time].astype("M8[s]")
    for unit in "DMY":
        periods, period_indices = np.unique(datetimes.astype(f"M8[{unit}]"), return_inverse=True)
        if len(periods) <= MAX_DATE_GROUPS:
            break
    group_size = max(1, math.ceil(len(periods) / MAX_DATE_GROUPS))
    groups = (periods[start : start + group_size].astype(str) for start in range(0, len(periods), group_size))
    labels = [" to ".join(dict.fromkeys([group[0], group[-1]])) for group in groups]
    group_indices = np.full(len(times), len(labels))
    group_indices[has_time] = period_indices // group_size
    if not has_time.all():
        labels.append("no date")
    return labels, group_indices


def create_thumbnails(
    db: Database, photos: Sequence[PhotoLocation], settings: InspectSettings
) -> dict[int, dict[str, Any]]:
    """Return the images and details of the `photos` that `settings` select, by their index in `photos`."""
    indices = _select_photo_indices(photos, settings)
    calls = ((db, photos[index].id) for index in indices)
    thumbnails = map_in_threads(_create_thumbnail, calls, _THREAD_COUNT, buffer_size=2 * _THREAD_COUNT)
    return dict(zip(indices, track_progress(thumbnails, "Thumbnails", len(indices)), strict=True))


def _select_photo_indices(photos: Sequence[PhotoLocation], settings: InspectSettings) -> list[int]:
    indices = [index for index, photo in enumerate(photos) if fnmatchcase(photo.name, settings.match)]
    if photos and not indices:
        raise InputError(f"No photo name matches --match '{settings.match}'. One name is '{photos[0].name}'.")
    if not (settings.near and photos):
        return sample_evenly(indices, settings.thumbnails)
    matches = [photos[index] for index in indices]
    positions = to_earth_centered([photo.lat for photo in matches], [photo.lon for photo in matches])
    order = np.linalg.norm(positions - to_earth_centered(*settings.near), axis=1).argsort()
    return sorted(indices[match_index] for match_index in order[: settings.thumbnails])


def _create_thumbnail(db: Database, photo_id: str) -> dict[str, Any]:
    photo = db.photos[photo_id]
    pose = db.poses.get_rows([photo_id]).get(photo_id)
    thumbnail: dict[str, Any] = {
        "projection": photo.projection,
        "size": [photo.width, photo.height],
        "pose_method": pose.method if pose else None,
        "credit": ", ".join(filter(None, [photo.author, photo.licence])),
    }
    try:
        rgb = load_photo(db, photo_id, max(1, min(_MAX_WIDTH, _MAX_HEIGHT * photo.width // photo.height)))
        if pose and db.get_item_path("depth", photo_id).exists():
            # A depth map belongs to the undistorted image, and its mask includes the stored mask.
            rgb = undistort_image(rgb, photo, pose)
            depth = load_depth(db, photo_id)
            is_surface = depth.usable & np.isfinite(depth.distance)
            mean_confidence = (depth.confidence * is_surface).sum() / max(1, is_surface.sum())
            thumbnail["confidence"] = round(float(mean_confidence), 2)
            thumbnail["depth"] = encode_data_url(render_depth_colors(rgb, depth))
            thumbnail["mask"] = encode_data_url(render_mask_overlay(rgb, depth.usable, depth))
        elif (valid_mask := load_mask(db, photo_id)) is not None:
            thumbnail["mask"] = encode_data_url(render_mask_overlay(rgb, valid_mask))
        thumbnail["photo"] = encode_data_url(rgb)
        if pose and "depth" in thumbnail and (objects := load_view_objects(db, photo, pose)):
            thumbnail["objects"] = encode_data_url(render_object_overlay(rgb, objects))
            thumbnail["moving_count"] = int(objects.tracks.rows["is_moving"].sum())
            thumbnail["parked_count"] = len(objects.tracks.rows) - thumbnail["moving_count"]
    except (InputError, OSError) as error:
        log.warning("%s", error)
        thumbnail["error"] = str(error)
    return thumbnail
