"""Splitting a drive into clips, and the worker task that decodes, anonymizes and stages one clip."""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import cv2
import numpy as np

from stages.anonymization import anonymize_image, map_images
from stages.formats.values import normalize_text
from stages.geometry.cameras import Camera
from stages.geometry.carla import convert_depth_to_distance, estimate_horizontal_ground
from stages.ingest.driving.recording import Drive, DriveFrame
from stages.ingest.image_decoding import decode_capture, suppress_pillow_warnings
from stages.ingest.settings import MIN_CLIP_FRAMES, IngestSettings
from stages.ingest.source import MALFORMED_RECORD_ERRORS, Capture, Skipped, Tags, describe_error
from stages.store.clips import Clip, ClipInfo, save_clip
from stages.store.database import Database
from stages.store.erasure import erase_pixels
from stages.utils.hashing import compute_fingerprint

DRIVE_KEY_LENGTH = 10
"""A clip's id begins with the key of its drive, so that the clips of an earlier split can be found."""


@dataclass(frozen=True, eq=False)
class DriveSegment:
    """The inputs of one clip."""

    clip_id: str
    drive: Drive  # It contains only the frames of this clip.
    start_index: int  # The index of the first frame in the entire drive.
    size: tuple[int, int]  # The maximum width and height.
    detector: str | None  # None if the frames are not to be blurred.


@dataclass(frozen=True)
class StagedClipResult:
    """The result of `stage_clip`. The clip is staged unless it is skipped or its frames are unchanged."""

    clip_id: str
    content_hash: str | None  # The hash of the source frames, or None if they could not be read.
    skip: Skipped | None = None


@dataclass(frozen=True)
class _CenterCrop:
    """The central region of a pinhole image, and the size to which it is resized."""

    region: tuple[slice, slice]
    size: tuple[int, int]
    hfov: float

    def crop_image(self, image: np.ndarray, interpolation: int) -> np.ndarray:
        return cv2.resize(image[self.region], self.size, interpolation=interpolation)


def compute_drive_key(drive: Drive) -> str:
    """Return the prefix of the clip ids of `drive`. Scenes of different datasets can share a name."""
    first_frame = drive.frames[0]
    return compute_fingerprint(drive.name, first_frame.position.round(3), first_frame.time)[:DRIVE_KEY_LENGTH]


def split_drive(drive: Drive, settings: IngestSettings, detector: str | None) -> list[DriveSegment]:
    """Split `drive` into segments of at most `settings.clip_frames` frames. None spans a missing frame."""
    drive_key = compute_drive_key(drive)
    segments = []
    for start, end in _iter_frame_ranges(drive, settings.clip_frames):
        frames = drive.frames[start:end]
        fingerprint = compute_fingerprint(frames[0].time, len(frames), settings.clip_size, bool(detector))
        segment = DriveSegment(
            clip_id=drive_key + fingerprint[DRIVE_KEY_LENGTH:],
            drive=replace(drive, frames=frames),
            start_index=start,
            size=settings.clip_size,
            detector=detector,
        )
        segments.append(segment)
    return segments


def stage_clip(staging_db: Database, segment: DriveSegment, stored_hash: str | None) -> StagedClipResult:
    """Save the clip of `segment` in `staging_db`, unless the hash of its frames equals `stored_hash`."""
    content_hash = None
    try:
        content_hash = _hash_frames(segment.drive)
        if content_hash == stored_hash:
            return StagedClipResult(segment.clip_id, content_hash)
        with suppress_pillow_warnings():
            clip = _create_clip(segment)
    except (*MALFORMED_RECORD_ERRORS, OSError) as error:
        last_index = segment.start_index + len(segment.drive.frames) - 1
        reason = f"frames {segment.start_index} to {last_index}: {describe_error(error)}"
        skip = Skipped(normalize_text(segment.drive.name), reason)
        return StagedClipResult(segment.clip_id, None if isinstance(error, OSError) else content_hash, skip)
    save_clip(staging_db, clip)
    return StagedClipResult(segment.clip_id, content_hash)


def _iter_frame_ranges(drive: Drive, max_length: int) -> Iterator[tuple[int, int]]:
    frame_steps = np.diff([frame.time for frame in drive.frames]) * drive.fps
    gap_indices = np.flatnonzero(np.abs(frame_steps - 1) > 0.5) + 1
    for run_start, run_end in pairwise([0, *gap_indices.tolist(), len(drive.frames)]):
        for start in range(run_start, run_end - MIN_CLIP_FRAMES + 1, max_length):
            yield start, min(start + max_length, run_end)


def _hash_frames(drive: Drive) -> str:
    digest = hashlib.sha256()
    for frame in drive.frames:
        digest.update(frame.read_image())
    return digest.hexdigest()


def _compute_center_crop(camera: Camera, size: tuple[int, int]) -> _CenterCrop:
    """Crop the image of `camera` to the aspect ratio of `size`, and downscale a larger crop to `size`."""
    scale = min(camera.width / size[0], camera.height / size[1])
    left = round((camera.width - scale * size[0]) / 2)
    top = round((camera.height - scale * size[1]) / 2)
    width = camera.width - 2 * left
    height = camera.height - 2 * top
    return _CenterCrop(
        region=(slice(top, top + height), slice(left, left + width)),
        size=size if scale > 1 else (width, height),
        hfov=2 * math.degrees(math.atan(width / 2 / camera.focal)),
    )


def _create_clip(segment: DriveSegment) -> Clip:
    drive = segment.drive
    if not all(np.abs([*frame.rotation.flat, *frame.position]).max() < 1e6 for frame in drive.frames):
        raise ValueError("a pose is not finite")
    crop = _compute_center_crop(drive.calibration.pinhole_camera, segment.size)
    cameras = [Camera(frame.rotation, frame.position, *crop.size, crop.hfov) for frame in drive.frames]
    calls = ((segment, crop, frame, camera) for frame, camera in zip(drive.frames, cameras, strict=True))
    decoded_frames = map_images(_decode_frame, calls, uses_detector=bool(segment.detector))
    rgb, distance, ground = map(np.stack, zip(*decoded_frames, strict=True))
    info = ClipInfo(
        id=segment.clip_id,
        trajectory_type="simulated" if drive.frames[0].read_depth else "driving",
        time=drive.frames[0].time,
        fps=drive.fps,
        hfov=crop.hfov,
        caption="",
        poses=[drive.local_frame.to_geo_pose(camera) for camera in cameras],
    )
    return Clip(info=info, rgb=rgb, distance=distance, moving=np.zeros(distance.shape, bool), ground=ground)


def _decode_frame(
    segment: DriveSegment, crop: _CenterCrop, frame: DriveFrame, camera: Camera
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the image (H, W, 3) uint8, the distances (H, W) in meters and the ground plane (4,)."""
    drive = segment.drive
    calibration = drive.calibration
    capture = Capture(
        name=drive.name,
        origin="",
        version="",
        group="",
        tags=Tags(),
        fetch=frame.read_image,
        calibration=calibration,
    )
    image = decode_capture(capture, calibration.width)
    rgb = image.rgb if image.valid_mask is None else erase_pixels(image.rgb, image.valid_mask)
    if rgb.shape[:2] != (calibration.pinhole_camera.height, calibration.pinhole_camera.width):
        raise ValueError(
            f"an image does not have the {calibration.width}x{calibration.height} pixels of its camera"
        )
    if segment.detector:
        rgb = anonymize_image(rgb, segment.detector)
    rgb = crop.crop_image(rgb, cv2.INTER_AREA)
    if not frame.read_depth:
        distance = np.full(rgb.shape[:2], np.inf, np.float32)
        return rgb, distance, np.append(camera.rotation[2], drive.camera_height_m)
    depth = calibration.undistort_image(frame.read_depth(), cv2.INTER_NEAREST)
    distance = convert_depth_to_distance(crop.crop_image(depth, cv2.INTER_NEAREST_EXACT), camera)
    return rgb, distance, estimate_horizontal_ground(distance, camera)
