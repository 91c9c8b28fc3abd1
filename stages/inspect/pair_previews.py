"""A sample of the training pairs, with each target next to its nearest reference."""

import logging
import math
from typing import Any

import cv2
import numpy as np

from stages.errors import InputError
from stages.geometry.cameras import Camera
from stages.geometry.geodesy import LocalFrame
from stages.geometry.panorama import look
from stages.inspect.visualization import encode_data_url, sample_evenly
from stages.store.clips import load_clip
from stages.store.database import Database
from stages.store.images import load_posed_photo
from stages.store.pairs import Pair, load_pairs
from stages.utils.progress import track_progress

log = logging.getLogger(__name__)

_WIDTH = 320
_HEIGHT = 184
_MAX_SOURCE_WIDTH = 1280
_TARGETS_PER_PAIR = 4


def create_pair_previews(db: Database, pair_count: int, max_count: int) -> list[dict[str, Any]]:
    """Return previews of at most `max_count` of the `pair_count` pairs in `db`, evenly sampled.

    Stale pairs are omitted, because they may refer to removed photos.
    """
    if not (pair_count and max_count and db.stages.get_state("pair") == "current"):
        return []
    try:
        pairs = load_pairs(db, every=math.ceil(pair_count / max_count))
        return [_create_pair_preview(db, pair) for pair in track_progress(pairs, "Pairs")]
    except InputError as error:
        log.warning("The page shows no pairs: %s", error)
        return []


def _create_pair_preview(db: Database, pair: Pair) -> dict[str, Any]:
    frame = LocalFrame(pair.poses[0].lat, pair.poses[0].lon)
    cameras = {
        index: frame.create_camera(pair.poses[index], _WIDTH, _HEIGHT, pair.hfov)
        for index in sample_evenly(range(len(pair.poses)), _TARGETS_PER_PAIR)
    }
    if pair.clip:
        clip_rgb = load_clip(db, pair.clip).rgb
        size = _WIDTH, max(1, round(_WIDTH * clip_rgb.shape[1] / clip_rgb.shape[2]))
        cameras = {index: camera.resize(*size) for index, camera in cameras.items()}
        images = {index: cv2.resize(clip_rgb[index], size, interpolation=cv2.INTER_AREA) for index in cameras}
        targets = [{"name": f"frame {index}", "image": encode_data_url(rgb)} for index, rgb in images.items()]
    else:
        targets = [_render_photo(db, frame, pair.targets[index], camera) for index, camera in cameras.items()]
    reference_poses = [db.poses[photo_id] for photo_id in pair.references]
    positions = np.array([frame.to_local(pose.lat, pose.lon, pose.alt) for pose in reference_poses])
    references = []
    for camera in cameras.values():
        nearest_index = np.linalg.norm(positions - camera.position, axis=1).argmin()
        references.append(_render_photo(db, frame, pair.references[nearest_index], camera))
    return {
        "is_clip": bool(pair.clip),
        "gap_s": pair.gap_s,
        "target_locations": [[pose.lat, pose.lon] for pose in pair.poses],
        "reference_locations": [[pose.lat, pose.lon] for pose in reference_poses],
        "targets": targets,
        "references": references,
    }


def _render_photo(db: Database, frame: LocalFrame, photo_id: str, camera: Camera) -> dict[str, str]:
    """Return the name of a photo, and its image in the orientation of `camera`."""
    photo = db.photos[photo_id]
    source_camera, rgb = load_posed_photo(db, photo, db.poses[photo_id], frame, _MAX_SOURCE_WIDTH)
    return {"name": photo.name, "image": encode_data_url(look(rgb, source_camera, camera))}
