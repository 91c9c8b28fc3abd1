"""The division of photo sequences into clips, and the smooth camera path through each clip's photos."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.spatial.transform import Rotation, Slerp

from stages.geometry.cameras import PANORAMA_HFOV, Camera
from stages.geometry.geodesy import GeoPose, LocalFrame, to_earth_centered
from stages.grounding.sequences import MIN_TRAVEL_M, build_sequence_order
from stages.interpolate.settings import InterpolateSettings
from stages.model.config import FRAMES_PER_LATENT
from stages.store.database import Database
from stages.store.depths import load_depth_fingerprint
from stages.store.schema import get_geo_pose_payload
from stages.utils.hashing import compute_fingerprint

SynthesisInputs = tuple[dict[str, Any], str]
"""The settings that affect a clip, and the checksum of the interpolator's weights ("" without a network)."""

_MAX_YAW_CHANGE = 45.0  # Degrees. Two pinhole photos that differ by more have too little overlap.


@dataclass(frozen=True)
class ClipSpec:
    """The keyframes of one clip. The frames between two keyframes fill a whole number of latent frames."""

    photo_ids: list[str]
    keyframe_indices: list[int]  # The frame at which each photo appears.
    poses: list[GeoPose]  # One per keyframe.
    hfov: float
    start_time: float  # Unix seconds; NaN if unknown.

    @property
    def frame_count(self) -> int:
        """The length of the clip, which ends at its last keyframe."""
        return self.keyframe_indices[-1] + 1

    def interpolate_cameras(self, frame: LocalFrame, size: tuple[int, int]) -> list[Camera]:
        """Return the camera of every frame, with `size` (width, height), in the coordinates of `frame`."""
        keyframe_cameras = [frame.create_camera(pose, *size, self.hfov) for pose in self.poses]
        keyframe_positions = [camera.position for camera in keyframe_cameras]
        keyframe_rotations = Rotation.from_matrix([camera.rotation for camera in keyframe_cameras])
        frame_indices = range(self.frame_count)
        positions = PchipInterpolator(self.keyframe_indices, keyframe_positions)(frame_indices)
        rotations = Slerp(self.keyframe_indices, keyframe_rotations)(frame_indices).as_matrix()
        return [Camera(*pose, *size, self.hfov) for pose in zip(rotations, positions, strict=True)]

    def to_payload(self) -> dict[str, Any]:
        """Return the values that a clip's id hashes, under keys that must not change."""
        return {
            "ids": self.photo_ids,
            "frames": self.keyframe_indices,
            "poses": list(map(get_geo_pose_payload, self.poses)),
            "hfov": self.hfov,
            "time": self.start_time,
        }


def get_synthesis_inputs(settings: InterpolateSettings, weights_checksum: str) -> SynthesisInputs:
    """Return the inputs that all clips of a run share, in the form that a clip's id hashes."""
    return settings.model_dump(exclude={"device", "model"}), weights_checksum


def compute_clip_id(db: Database, inputs: SynthesisInputs, spec: ClipSpec) -> str:
    """Return the fingerprint of `inputs`, of `spec` and of the depth maps of its photos."""
    return compute_fingerprint(inputs, spec, [load_depth_fingerprint(db, id) for id in spec.photo_ids])


def plan_clips(entries: np.ndarray, settings: InterpolateSettings) -> Iterator[ClipSpec]:
    """Divide the spatial index rows `entries` (N,) into clips of at most `settings.frames` frames.

    Consecutive clips of a sequence share a keyframe. Photos that were taken while stationary are skipped.
    """
    order = build_sequence_order(entries)
    photos = entries[order.rows]
    is_panorama = photos["hfov"] == PANORAMA_HFOV
    photos["heading"] = order.heading
    photos["pitch"][is_panorama] = 0
    photos["roll"][is_panorama] = 0
    positions = to_earth_centered(photos["lat"], photos["lon"])
    photo_indices = [0]
    keyframe_indices = [0]
    for index in range(1, len(photos)):
        previous_index = photo_indices[-1]
        distance_m = float(np.linalg.norm(positions[index] - positions[previous_index]))
        yaw_change = abs((order.heading[index] - order.heading[previous_index] + 180) % 360 - 180)
        is_connected = order.is_connected[index - 1] and (is_panorama[index] or yaw_change <= _MAX_YAW_CHANGE)
        if is_connected and distance_m < MIN_TRAVEL_M:
            continue
        interval = _compute_keyframe_interval(distance_m, settings)
        if not is_connected or keyframe_indices[-1] + interval >= settings.frames:
            if len(photo_indices) > 1:
                yield _create_spec(photos[photo_indices], keyframe_indices, settings)
            photo_indices = [previous_index if is_connected else index]
            keyframe_indices = [0]
        if is_connected:
            photo_indices.append(index)
            keyframe_indices.append(keyframe_indices[-1] + interval)
    if len(photo_indices) > 1:
        yield _create_spec(photos[photo_indices], keyframe_indices, settings)


def _compute_keyframe_interval(distance_m: float, settings: InterpolateSettings) -> int:
    latent_count = max(1, round((distance_m / settings.step_m - 1) / FRAMES_PER_LATENT))
    max_latent_count = (settings.frames - 2) // FRAMES_PER_LATENT
    return 1 + FRAMES_PER_LATENT * min(latent_count, max_latent_count)


def _create_spec(photos: np.ndarray, keyframe_indices: list[int], settings: InterpolateSettings) -> ClipSpec:
    pose_values = photos[["lat", "lon", "alt", "heading", "pitch", "roll"]].tolist()
    return ClipSpec(
        photo_ids=photos["id"].astype(str).tolist(),
        keyframe_indices=keyframe_indices,
        poses=[GeoPose(*values) for values in pose_values],
        hfov=min(settings.hfov, *(_compute_max_hfov(photo, settings.size) for photo in photos)),
        start_time=float(photos["time"][0]),
    )


def _compute_max_hfov(photo: np.void, size: tuple[int, int]) -> float:
    """Return the widest field of view with the aspect ratio of `size` that lies inside `photo`."""
    if photo["hfov"] == PANORAMA_HFOV:
        return PANORAMA_HFOV
    half_width = math.tan(math.radians(photo["hfov"]) / 2) * min(1, size[0] / size[1] / photo["aspect"])
    return 2 * math.degrees(math.atan(0.995 * half_width))
