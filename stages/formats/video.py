"""Decoding of video files and of directories of PNG frames."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition
from av.video.reformatter import Interpolation
from PIL import Image

from stages.errors import InputError
from stages.formats.timestamps import parse_datetime
from stages.formats.values import InvalidValueError

# Without these, a playlist with a video's suffix would make FFmpeg open other files and URLs.
_CONTAINER_OPTIONS = {"protocol_whitelist": "file", "format_whitelist": "mov,matroska"}
_INTERPOLATION = Interpolation.AREA | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
_CENTERED_CHROMA = 2  # AVCHROMA_LOC_CENTER
_EQUIRECTANGULAR = 0  # AV_SPHERICAL_EQUIRECTANGULAR
_MIN_CREATION_YEAR = 1981  # earlier dates are the epoch of a clock that was never set


@dataclass(frozen=True, eq=False)
class VideoReader:
    """Random access to the frames of a video file. It keeps no file open, so threads can share it."""

    path: Path
    timestamps: np.ndarray  # (N,) int64 presentation timestamps, ascending
    keyframe_timestamps: np.ndarray  # (K,) int64, ascending; those of trimmed frames are included
    frame_times_s: np.ndarray  # (N,) seconds from the first frame
    is_panorama: bool
    creation_time: datetime | None  # has no zone: it is nominally UTC, but many cameras write local time

    @classmethod
    def open(cls, path: Path, max_pixels: int) -> "VideoReader":
        """Index the frames of the video at `path`. Raise InputError if a frame exceeds `max_pixels`."""
        with _open_video(path) as (container, stream):
            if stream.cctx.width * stream.cctx.height > max_pixels:
                raise InputError(
                    f"{path} is {stream.cctx.width}x{stream.cctx.height}, "
                    f"which exceeds the limit of {max_pixels // 10**6} million pixels per frame."
                )
            timestamps, keyframe_timestamps = _index_packets(container, stream)
            if not len(timestamps):
                raise _create_format_error(path)
            return cls(
                path=path.resolve(),
                timestamps=timestamps,
                keyframe_timestamps=keyframe_timestamps,
                frame_times_s=(timestamps - timestamps[0]) * float(stream.time_base or 0),
                is_panorama=stream.cctx.width == 2 * stream.cctx.height
                or _has_equirectangular_metadata(path),
                creation_time=_parse_creation_time(stream.metadata | container.metadata),
            )

    def decode_frames(self, frame_indices: Sequence[int], max_width: int) -> Iterator[np.ndarray]:
        """Yield the frames (H, W, 3) uint8 at the ascending `frame_indices`, upright and with square pixels.

        Frames wider than `max_width` are downscaled. There is one seek, so the frames should be close
        together. Raises InputError at the first frame that cannot be decoded.
        """
        # MP4 seeks by decoding time. Seeking to the frame itself could therefore land on the next keyframe,
        # from which the leading frames of an open GOP cannot be decoded.
        first_timestamp = self.timestamps[frame_indices[0]]
        earlier_keyframes = self.keyframe_timestamps[self.keyframe_timestamps <= first_timestamp]
        seek_timestamp = earlier_keyframes[-1] if len(earlier_keyframes) else first_timestamp
        with _open_video(self.path) as (container, stream):
            container.seek(int(seek_timestamp), stream=stream)
            frames = _decode_valid_packets(container, stream)
            for index in frame_indices:
                timestamp = self.timestamps[index]
                frame = next((frame for frame in frames if (frame.pts or 0) >= timestamp), None)
                if frame is None or frame.pts != timestamp:
                    raise InputError(f"{self.path} is corrupt near frame {index}.")
                yield _convert_frame(frame, stream, max_width)


def iter_video_frames(path: Path) -> Iterator[np.ndarray]:
    """Yield every frame (H, W, 3) uint8 of the video file, or the directory of PNG files, at `path`."""
    if path.is_dir():
        # Sorting by length first puts 10.png after 9.png.
        yield from iter_png_frames(sorted(path.glob("[!.]*.png"), key=lambda png: (len(png.name), png.name)))
        return
    with _open_video(path) as (container, stream):
        for frame in container.decode(stream):
            yield _convert_frame(frame, stream)


def iter_png_frames(paths: Iterable[Path]) -> Iterator[np.ndarray]:
    """Yield the image (H, W, 3) uint8 of each PNG file in `paths`."""
    for path in paths:
        try:
            with Image.open(path) as image:
                rgb = np.asarray(image.convert("RGB"))
        except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
            raise InputError(f"Cannot read the frame {path}: {error}") from error
        yield rgb


@contextmanager
def _open_video(path: Path) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    """Open the first video stream that is not cover art, and translate FFmpeg's errors to InputError."""
    try:
        # The prefix keeps FFmpeg from interpreting a colon in the file name as a protocol.
        with av.open(f"file:{path}", "r", container_options=_CONTAINER_OPTIONS) as container:
            streams = [
                stream
                for stream in container.streams.video
                if not stream.disposition & Disposition.attached_pic
            ]
            if not streams or streams[0].codec_context is None:
                raise _create_format_error(path)
            streams[0].cctx.thread_type = "AUTO"
            yield container, streams[0]
    except OSError as error:
        raise InputError(f"Cannot read the video {path}: {error.strerror}.") from error
    except av.FFmpegError as error:
        raise _create_format_error(path) from error


def _create_format_error(path: Path) -> InputError:
    return InputError(f"{path} is not an MP4, MOV or Matroska video, or it is corrupt or truncated.")


def _index_packets(container: InputContainer, stream: av.VideoStream) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted timestamps of the displayed frames and of the keyframes, without decoding."""
    timestamps = []
    keyframe_timestamps = []
    for packet in container.demux(stream):
        if packet.pts is None:
            continue
        if not packet.is_discard:  # a trimmed file contains packets that are decoded but never displayed
            timestamps.append(packet.pts)
        if packet.is_keyframe:
            keyframe_timestamps.append(packet.pts)
    return np.unique(timestamps), np.unique(keyframe_timestamps)


def _decode_valid_packets(container: InputContainer, stream: av.VideoStream) -> Iterator[av.VideoFrame]:
    """Decode from the current position. A corrupt packet loses its frames but does not end the stream."""
    for packet in container.demux(stream):
        with suppress(av.InvalidDataError):
            yield from stream.decode(packet)


def _convert_frame(frame: av.VideoFrame, stream: av.VideoStream, max_width: int | None = None) -> np.ndarray:
    """Return `frame` in RGB as a player displays it: rotated, mirrored, and with square pixels."""
    side_data = frame.side_data.get("DISPLAYMATRIX")
    matrix = np.frombuffer(bytes(side_data), np.int32).reshape(3, 3) if side_data else np.eye(3)
    is_transposed = abs(matrix[0, 1]) > abs(matrix[0, 0])
    ratio = stream.sample_aspect_ratio
    pixel_aspect = Fraction(ratio.numerator, ratio.denominator) if ratio else Fraction(1)
    if is_transposed:
        full_width = frame.height / pixel_aspect
        full_height = frame.width
    else:
        full_width = frame.width * pixel_aspect
        full_height = frame.height
    width = max(1, int(min(full_width, max_width or full_width)))
    height = max(1, int(width * full_height / full_width))
    stored_size = (height, width) if is_transposed else (width, height)
    # A photo's id is a digest of its pixels, and the stored ids come from frames with centered chroma.
    frame.chroma_location = _CENTERED_CHROMA
    rgb = frame.reformat(*stored_size, "rgb24", interpolation=_INTERPOLATION).to_ndarray()
    if is_transposed:
        rgb = rgb.swapaxes(0, 1)
        matrix = matrix[[1, 0]]
    return np.ascontiguousarray(rgb[:: -1 if matrix[1, 1] < 0 else 1, :: -1 if matrix[0, 0] < 0 else 1])


def _has_equirectangular_metadata(path: Path) -> bool:
    """Decode the first frame, because PyAV exposes a stream's spherical metadata only on its frames."""
    with _open_video(path) as (container, stream):
        frame = next(_decode_valid_packets(container, stream), None)
        mapping = None if frame is None else frame.side_data.get("SPHERICAL")
        return mapping is not None and int(np.frombuffer(bytes(mapping), np.int32, 1)[0]) == _EQUIRECTANGULAR


def _parse_creation_time(metadata: dict[str, str]) -> datetime | None:
    try:
        creation_time = parse_datetime(metadata["creation_time"])
    except (KeyError, InvalidValueError):
        return None
    return creation_time.replace(tzinfo=None) if creation_time.year >= _MIN_CREATION_YEAR else None
