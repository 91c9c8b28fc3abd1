"""Windows of consecutive target cameras, from photo sequences and from clips."""

import hashlib
from dataclasses import dataclass

import numpy as np

from stages.geometry.cameras import PANORAMA_HFOV
from stages.grounding.sequences import build_sequence_order, compute_course
from stages.pair.settings import PairSettings
from stages.store.clips import ClipInfo


@dataclass(frozen=True, eq=False)
class TargetWindows:
    """W windows of N target cameras each. Every array is (W, N)."""

    lat: np.ndarray
    lon: np.ndarray
    alt: np.ndarray
    heading: np.ndarray
    course: np.ndarray  # the heading of travel; NaN where unknown
    hfov: np.ndarray
    time: np.ndarray  # NaN where unknown
    rows: np.ndarray  # the targets' own rows of the index; -1 for frames of a clip

    def __getitem__(self, selection: np.ndarray) -> "TargetWindows":
        return TargetWindows(**{name: column[selection] for name, column in vars(self).items()})


def build_photo_windows(entries: np.ndarray, settings: PairSettings) -> TargetWindows:
    """Split the sequences of the index `entries` into windows of `settings.targets` photos.

    A window of panoramas faces the direction of travel plus one random yaw. A pinhole photo keeps its
    heading, because it has no pixels in other directions.
    """
    order = build_sequence_order(entries)
    members = _split_into_windows(order.is_connected, settings.targets)
    rows = order.rows[members]
    is_panorama = entries["hfov"][rows] == PANORAMA_HFOV
    yaw = _hash_to_uniform(entries["id"][rows[:, 0]], settings.seed)[:, None] * settings.max_yaw
    return TargetWindows(
        lat=entries["lat"][rows],
        lon=entries["lon"][rows],
        alt=entries["alt"][rows],
        heading=(order.heading[members] + yaw * is_panorama) % 360,
        course=order.course[members],
        hfov=np.where(is_panorama, settings.hfov, entries["hfov"][rows].min(axis=1, keepdims=True)),
        time=entries["time"][rows],
        rows=rows,
    )


def build_clip_window(clip: ClipInfo) -> TargetWindows:
    """Return one window with all frames of `clip`."""
    frame_count = len(clip.poses)
    poses = np.array([[pose.lat, pose.lon, pose.alt, pose.heading] for pose in clip.poses])
    lat, lon, alt, heading = poses.T[:, None]
    # A pedestrian moves too little between frames to define a course, so it is sampled once per second.
    stride = max(1, min(round(clip.fps), frame_count - 1))
    course = compute_course(lat[0, ::stride], lon[0, ::stride], np.ones((frame_count - 1) // stride, bool))
    return TargetWindows(
        lat=lat,
        lon=lon,
        alt=alt,
        heading=heading,
        course=np.repeat(course, stride)[None, :frame_count],
        hfov=np.full(lat.shape, clip.hfov),
        time=clip.time + np.arange(frame_count)[None] / clip.fps,
        rows=np.full(lat.shape, -1),
    )


def _hash_to_uniform(photo_ids: np.ndarray, seed: int) -> np.ndarray:
    """Return a pseudorandom number from -1 to 1 per photo, which does not change when others are added."""
    digests = b"".join(
        hashlib.blake2s(b"%d %s" % (seed, photo_id), digest_size=4).digest()
        for photo_id in photo_ids.tolist()
    )
    return np.frombuffer(digests, "<i4") / 2**31


def _split_into_windows(is_connected: np.ndarray, length: int) -> np.ndarray:
    """Return the indices (W, length) of non-overlapping windows within each run of connected photos."""
    photo_count = len(is_connected) + 1
    run_starts = np.flatnonzero(np.append(True, ~is_connected))
    run_lengths = np.diff(run_starts, append=photo_count)
    offsets = np.arange(photo_count) - np.repeat(run_starts, run_lengths)
    starts = np.flatnonzero(
        (offsets % length == 0) & (offsets + length <= np.repeat(run_lengths, run_lengths))
    )
    return starts[:, None] + np.arange(length)
