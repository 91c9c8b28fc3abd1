"""Previews of generated videos: a small copy, the route, and the recorded references of each chunk."""

import base64
import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from stages.errors import CorruptFileError, InputError
from stages.formats.frame_files import get_frame_name, is_recorded_frame
from stages.formats.route_files import read_route
from stages.formats.routes import Route
from stages.formats.video import iter_png_frames, iter_video_frames
from stages.formats.video_writer import encode_preview_mp4
from stages.geometry.cameras import Camera
from stages.geometry.geodesy import GeoPose, LocalFrame
from stages.geometry.panorama import look
from stages.grounding import Street
from stages.grounding.chunk_schedule import render_warp_preview
from stages.inspect.visualization import encode_data_url, sample_evenly
from stages.store.database import Database
from stages.store.results import get_video_cameras_path
from stages.store.signatures import are_photos_unchanged
from stages.utils.hashing import format_file_signature
from stages.utils.progress import track_progress

log = logging.getLogger(__name__)

_IMAGE_WIDTH = 320
_MAX_SOURCE_WIDTH = 2048
_MAX_ROUTE_POINTS = 2000
_DISPLAYED_REPORT_KEYS = "prompt", "model", "seed", "size", "fps", "frames", "length_m"


class _RecordedStreet(Street):
    """Loads the photos `candidate_ids` for any camera, instead of retrieving photos from the index."""

    candidate_ids: list[str]

    def candidates(self, cameras: Iterable[Camera]) -> list[str]:
        return self.candidate_ids


def create_video_preview(db: Database, record: dict[str, Any], max_frames: int) -> dict[str, Any] | None:
    """Return the preview of the first `max_frames` frames of the video `record`.

    If its `mp4` or its `chunks` are unavailable, `errors` gives the reason. None is returned if the stored
    cameras are unreadable.
    """
    report = record["report"]
    video_path = Path(record["path"])
    cameras_path = get_video_cameras_path(db, record["id"])
    try:
        route = read_route(cameras_path)
    except InputError:
        log.warning("%s", CorruptFileError(cameras_path, f"Generate that video again: {video_path}"))
        return None
    frame_count = min(report["frames"], max_frames)
    # The columns are lat, lon, heading, hfov and the distance from the start in meters.
    cameras = np.column_stack([route.points, np.asarray(route.cameras)[:, [1, 4]], route.arc_lengths_m])
    preview: dict[str, Any] = {key: report[key] for key in _DISPLAYED_REPORT_KEYS} | {
        "name": video_path.name,
        "traffic": report.get("traffic", "recorded"),
        "prompts": sorted((float(start_m), text) for start_m, text in report.get("prompts", {}).items()),
        "route": sample_evenly(route.points.tolist(), _MAX_ROUTE_POINTS),
        "cameras": cameras[:frame_count].round(7).tolist(),
        "mp4": None,
        "chunks": [],
        "errors": [],
    }
    builders = {
        "mp4": lambda: _encode_video(db, record, frame_count),
        "chunks": lambda: _create_chunk_previews(db, route, report, frame_count),
    }
    for key, build_value in builders.items():
        try:
            preview[key] = build_value()
        except InputError as error:
            log.warning("%s: %s", video_path.name, error)
            preview["errors"].append(str(error))
    return preview


def _encode_video(db: Database, record: dict[str, Any], frame_count: int) -> str:
    """Return a small MP4 in base64. Raise InputError unless it shows only pixels that `db` still contains."""
    signatures = record.get("photo_signatures")
    if signatures is None:
        raise InputError(
            "The video is omitted: an earlier version of swm generated it, and did not record whether its "
            "photos were already blurred and masked. Generate it again."
        )
    if not are_photos_unchanged(db, signatures):
        raise InputError(
            "The video is omitted: some of its photos have been blurred, masked, replaced or removed "
            "since it was generated. Generate it again."
        )
    frames = _open_recorded_frames(Path(record["path"]), record["files"], frame_count)
    try:
        return base64.b64encode(encode_preview_mp4(frames, record["report"]["fps"])).decode()
    except (InputError, ValueError) as error:  # The reader's message contains the absolute path.
        raise InputError("The video is omitted: it cannot be decoded.") from error


def _open_recorded_frames(
    path: Path, file_signatures: dict[str, str], frame_count: int
) -> Iterator[np.ndarray]:
    """Return the first frames of an MP4 or a frame directory, and never those of another file."""
    is_directory = path.is_dir()
    files = [path / get_frame_name(index) for index in range(frame_count)] if is_directory else [path]
    if not all(file.is_file() for file in files):
        raise InputError("The video is omitted: it is no longer at the path that it was written to.")
    # The record of a directory has the signature of the first frame only.
    has_other_frames = is_directory and not all(is_recorded_frame(file, camera_count=0) for file in files)
    if has_other_frames or format_file_signature(files[0]) != file_signatures.get(files[0].name):
        raise InputError("The video is omitted: it has been modified or replaced since it was generated.")
    return iter_png_frames(files) if is_directory else islice(iter_video_frames(path), frame_count)


def _create_chunk_previews(
    db: Database, route: Route, report: dict[str, Any], frame_count: int
) -> list[dict[str, Any]]:
    if report.get("chunks") is None:
        raise InputError(
            "The references are unknown: an earlier version of swm generated this video, and did not "
            "record them. Generate it again."
        )
    frame = LocalFrame(*route.points[len(route.points) // 2].tolist())
    street = _RecordedStreet(
        db, frame, max_width=_MAX_SOURCE_WIDTH, traffic=report.get("traffic", "recorded")
    )
    width, height = report["size"]
    image_size = _IMAGE_WIDTH, max(1, round(_IMAGE_WIDTH * height / width))
    camera_rows = np.hstack([route.points, np.asarray(route.cameras)])
    chunks = [chunk for chunk in report["chunks"] if chunk["start"] < frame_count]
    previews = []
    for chunk in track_progress(chunks, "Chunks"):
        middle_index = (chunk["start"] + chunk["stop"]) // 2
        *pose_values, hfov = camera_rows[middle_index].tolist()
        camera = frame.create_camera(GeoPose(*pose_values), *image_size, hfov)
        previews.append(_create_chunk_preview(street, chunk, camera) | {"warp_frame": middle_index})
    return previews


def _create_chunk_preview(street: _RecordedStreet, chunk: dict[str, Any], camera: Camera) -> dict[str, Any]:
    """Render the recorded photos of `chunk`, and warp the best one into `camera`.

    A photo that has since been removed, or has no pose or depth, is None.
    """
    db = street.db
    references = [*chunk["references"], chunk["lookahead"]]
    posed_ids = db.poses.get_rows(db.photos.get_rows(reference["id"] for reference in references))
    street.candidate_ids = sorted(id for id in posed_ids if db.get_item_path("depth", id).exists())
    images = [
        _render_reference(street, reference, camera) if reference["id"] in street.candidate_ids else None
        for reference in references
    ]
    warp = encode_data_url(render_warp_preview(street, camera, camera.width)) if any(images) else None
    return {
        "start": chunk["start"],
        "stop": chunk["stop"],
        "warp": warp,
        "references": images[:-1],
        "lookahead": images[-1],
    }


def _render_reference(street: Street, reference: dict[str, Any], target: Camera) -> dict[str, Any]:
    """Render the photo with the recorded angles of `reference`, at the image size of `target`."""
    view = street.load_view(reference["id"])
    angles = {name: reference[name] for name in ("heading", "pitch", "roll")}
    pose = replace(street.frame.to_geo_pose(view.camera), **angles)
    camera = street.frame.create_camera(pose, target.width, target.height, reference["hfov"])
    return {
        "name": street.db.photos[view.id].name,
        "location": [pose.lat, pose.lon],
        "image": encode_data_url(look(view.rgb, view.camera, camera)),
    }
