"""A video and its GPX track as a source of photos, sampled at a fixed spacing along the track."""

import hashlib
import io
import logging
import math
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image

from stages.errors import InputError
from stages.formats.gpx_kml import read_gpx_track
from stages.formats.timestamps import parse_datetime
from stages.formats.values import normalize_text, parse_finite
from stages.formats.video import VideoReader
from stages.geometry.cameras import PANORAMA_HFOV
from stages.geometry.geodesy import compute_bearing, to_earth_centered
from stages.geometry.polylines import find_intervals
from stages.ingest.settings import MAX_PIXELS, IngestSettings
from stages.ingest.source import Capture, Skipped, Tags, UnusableImageError
from stages.ingest.source_settings import VIDEO_FIELDS, create_settings_record, load_source_settings
from stages.store.database import Database
from stages.store.schema import SourceSettings
from stages.utils.hashing import FileSignature, compute_fingerprint

log = logging.getLogger(__name__)

_FRAMES_PER_SEEK = 16
_HASHED_BYTES = 4_000_000
_TIME_ZONE_STEPS_S = 3600, 900
_MAX_TIME_ZONE_OFFSET_S = 14 * 3600


@dataclass(frozen=True, eq=False)
class VideoSource:
    """The sampled frames of one video. A frame is decoded only when ingest fetches it."""

    reader: VideoReader
    name: str
    content_key: str
    settings: IngestSettings
    settings_records: list[SourceSettings]
    tags_by_frame: dict[int, Tags]
    skipped: list[Skipped]

    @classmethod
    def open(cls, path: Path, settings: IngestSettings, db: Database | None = None) -> Self:
        """Synchronize the video at `path` with its track, and select a frame every `settings.spacing_m`.

        Fields that are not set in `settings` take the values that `db` remembers for this video.
        """
        name = normalize_text(path.name)
        track = read_gpx_track(settings.gpx or _find_track_file(path))
        reader = VideoReader.open(path, MAX_PIXELS)
        content_key = _compute_content_key(path)
        settings_keys = _compute_settings_keys(reader, content_key)
        for key in settings_keys:
            settings = load_source_settings(db, key, settings)

        start_time = _get_start_time(path, reader, settings)
        times = start_time + settings.offset_s + reader.frame_times_s * settings.rate
        if times[0] > track.times[-1] or times[-1] < track.times[0]:
            raise InputError(_describe_clock_mismatch(name, times, track.times, settings.offset_s))
        is_covered = track.is_covered(times, settings.track_gap_s)
        locations = track.interpolate_locations(times)
        indices = _sample_frames(np.flatnonzero(is_covered), locations, settings.spacing_m)
        tags = _create_tags(reader, times[indices], locations[indices], settings)
        log.info("%s starts at %s. Sampling %d frames.", name, _format_time(times[0]), len(indices))
        return cls(
            reader=reader,
            name=name,
            content_key=content_key,
            settings=settings,
            settings_records=[create_settings_record(key, settings, VIDEO_FIELDS) for key in settings_keys],
            tags_by_frame=dict(zip(indices, tags, strict=True)),
            skipped=[
                Skipped(name, f"the track has no position from {start_s:g} s to {end_s:g} s of the video")
                for start_s, end_s in find_intervals(~is_covered, reader.frame_times_s)
            ],
        )

    def __len__(self) -> int:
        return len(self.skipped) + len(self.tags_by_frame)

    def __iter__(self) -> Iterator[Capture | Skipped]:
        yield from self.skipped
        version = FileSignature.from_path(self.reader.path).format_version(include_ctime=False)
        for frame_indices in batched(self.tags_by_frame, _FRAMES_PER_SEEK):
            max_width = self.settings.get_max_width(self.tags_by_frame[frame_indices[0]])
            batch = _LazyFrameBatch(self.reader, frame_indices, max_width)
            for frame_index in frame_indices:
                yield Capture(
                    name=f"{self.name}/{frame_index:06}.jpg",
                    origin=f"{self.reader.path}#{frame_index}",
                    version=version,
                    group=self.content_key,
                    tags=self.tags_by_frame[frame_index],
                    fetch=partial(batch.fetch_jpeg, frame_index),
                    # A corrected clock selects other frames, and the earlier ones have wrong locations.
                    exclusive=True,
                )


class _LazyFrameBatch:
    """Nearby frames, which are all decoded after one seek when the first thread fetches any of them."""

    def __init__(self, reader: VideoReader, frame_indices: Sequence[int], max_width: int) -> None:
        self._reader = reader
        self._frame_indices = frame_indices
        self._max_width = max_width
        self._lock = threading.Lock()
        self._jpegs: dict[int, bytes] | None = None

    def fetch_jpeg(self, frame_index: int) -> bytes:
        with self._lock:
            if self._jpegs is None:
                self._jpegs = self._decode_frames()
        if not self._jpegs:
            raise UnusableImageError("the video is corrupt near this frame")
        return self._jpegs[frame_index]

    def _decode_frames(self) -> dict[int, bytes]:
        """Return no frames if one is lost, because its neighbors may contain decoding artifacts."""
        frames = self._reader.decode_frames(self._frame_indices, self._max_width)
        try:
            return dict(zip(self._frame_indices, map(_encode_jpeg, frames), strict=True))
        except InputError:
            return {}


def _encode_jpeg(rgb: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(rgb).save(buffer, "JPEG", quality=98, subsampling=0)
    return buffer.getvalue()


def _compute_content_key(path: Path) -> str:
    """Identify a video by its content, because cameras reuse file names and users move files."""
    with path.open("rb") as stream:
        return f"{path.stat().st_size} {hashlib.sha256(stream.read(_HASHED_BYTES)).hexdigest()}"


def _compute_settings_keys(reader: VideoReader, content_key: str) -> list[str]:
    """Return the keys of the remembered settings of a video, in order of precedence.

    The second key survives an edit of the pixels. Without the clock settings of the original, the frames of
    an edited video would get other locations, and would not replace the original frames.
    """
    keys = [compute_fingerprint("video", content_key)]
    if reader.creation_time:
        keys.append(compute_fingerprint("video", reader.path, reader.creation_time.isoformat()))
    return keys


def _find_track_file(video_path: Path) -> Path:
    for suffix in ".gpx", ".GPX":
        if video_path.with_suffix(suffix).is_file():
            return video_path.with_suffix(suffix)
    raise InputError(f"{video_path} needs a track. Pass --gpx FILE, or put {video_path.stem}.gpx next to it.")


def _get_start_time(path: Path, reader: VideoReader, settings: IngestSettings) -> float:
    """Return the time of the first frame on the camera's clock, in Unix seconds."""
    start = parse_datetime(settings.start) if settings.start else reader.creation_time
    if start is None:
        raise InputError(f"{path} has no creation time. Pass --start, such as 2024-05-31T14:30:00+09:00.")
    return start.replace(tzinfo=start.tzinfo or datetime.strptime(settings.zone, "%z").tzinfo).timestamp()


def _describe_clock_mismatch(
    name: str, video_times: np.ndarray, track_times: np.ndarray, offset_s: float
) -> str:
    """Return an error message that suggests values of --offset at which the two time ranges overlap."""
    start_shift_s = track_times[0] - video_times[0]
    message = (
        f"The clocks do not overlap: {name} runs from {_format_time(video_times[0])} to "
        f"{_format_time(video_times[-1])}, and the track from {_format_time(track_times[0])} to "
        f"{_format_time(track_times[-1])}. If both started together, pass --offset "
        f"{offset_s + start_shift_s:.1f}."
    )
    center_shift_s = (start_shift_s + track_times[-1] - video_times[-1]) / 2
    for step_s in _TIME_ZONE_STEPS_S:
        shift_s = round(center_shift_s / step_s) * step_s
        overlaps = video_times[0] + shift_s < track_times[-1] and video_times[-1] + shift_s > track_times[0]
        if overlaps and abs(shift_s) <= _MAX_TIME_ZONE_OFFSET_S:
            return f"{message} If the camera used another time zone, pass --offset {offset_s + shift_s:g}."
    return message


def _format_time(unix_time: float) -> str:
    return f"{datetime.fromtimestamp(unix_time, UTC):%Y-%m-%d %H:%M:%S} UTC"


def _sample_frames(frame_indices: np.ndarray, locations: np.ndarray, spacing_m: float) -> list[int]:
    """Measure in a straight line from the last selected frame, so that GPS jitter adds no distance."""
    selected = []
    last_position = math.inf, 0.0, 0.0
    positions = to_earth_centered(*locations[frame_indices, :2].T)
    for frame_index, position in zip(frame_indices.tolist(), positions.tolist(), strict=True):
        if math.dist(position, last_position) >= spacing_m:
            selected.append(frame_index)
            last_position = position
    return selected


def _create_tags(
    reader: VideoReader, times: np.ndarray, locations: np.ndarray, settings: IngestSettings
) -> list[Tags]:
    is_panorama = reader.is_panorama and not settings.hfov
    projection = settings.projection or ("equirectangular" if is_panorama else "perspective")
    if projection == "perspective" and (settings.hfov or 0) >= 180:
        raise InputError(f"--hfov {settings.hfov:g} is too wide for a perspective video. Pass --projection.")
    headings = _compute_travel_bearings(locations) + (np.nan if settings.facing is None else settings.facing)
    return [
        Tags(
            lat=lat,
            lon=lon,
            alt=parse_finite(alt),
            time=time,
            heading=parse_finite(heading % 360),
            hfov=PANORAMA_HFOV if projection == "equirectangular" else settings.hfov,
            projection=projection,
        )
        for (lat, lon, alt), time, heading in zip(
            locations.tolist(), times.tolist(), headings.tolist(), strict=True
        )
    ]


def _compute_travel_bearings(locations: np.ndarray) -> np.ndarray:
    """Return the bearing in degrees from the predecessor to the successor of each of `locations` (N, 3)."""
    indices = np.arange(len(locations))
    predecessors = locations.take(indices - 1, axis=0, mode="clip")
    successors = locations.take(indices + 1, axis=0, mode="clip")
    return compute_bearing(predecessors[:, 0], predecessors[:, 1], successors[:, 0], successors[:, 1])
