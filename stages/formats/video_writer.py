"""Encoding of frames as H.264, PNG files or WebP, in the background while the next frames are rendered."""

import errno
import io
import os
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from itertools import chain
from pathlib import Path

import cv2
import numpy as np

from stages.formats.frame_files import encode_frame, get_frame_name
from stages.utils.threading import map_in_threads

_BUFFERED_FRAME_COUNT = 8

# The BT.709 conversion from full-range RGB to limited-range YUV, as an affine matrix (3, 4).
_LUMA = np.array([0.2126, 0.7152, 0.0722])
_CHROMA = (np.eye(3)[[2, 0]] - _LUMA) / (2 - 2 * _LUMA[[2, 0], None])
_RGB_TO_YUV = np.column_stack([np.vstack([219 * _LUMA, 224 * _CHROMA]) / 255, [16, 128, 128]])
# Players differ on whether an untagged video is BT.601 or BT.709.
_COLOR_TAGS = {
    "colorspace": "bt709",
    "color_primaries": "bt709",
    "color_trc": "iec61966-2-1",
    "color_range": "tv",
}
# The thread count changes the encoded bytes, so it is the same on every machine.
_THREAD_OPTIONS = {"threads": "4", "thread_type": "frame"}
_OUTPUT_OPTIONS = {"preset": "superfast", "crf": "20", "bf": "0"}
_PREVIEW_OPTIONS = {"preset": "veryfast", "crf": "27", "g": "12"}  # frequent keyframes keep seeking fast


def write_mp4(path: Path, frames: Iterable[np.ndarray], size: tuple[int, int], fps: float) -> None:
    """Write `frames` (H, W, 3) uint8 of `size` (W, H), both even, to `path` as H.264 in yuv420p at `fps`."""
    import av  # Deferred, so that writing PNG frames does not load FFmpeg.

    try:
        _encode_h264(f"file:{path}", frames, size, fps, _OUTPUT_OPTIONS, {"movflags": "+faststart"})
    except av.FFmpegError as error:
        if error.errno == errno.ENOSPC:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path)) from error
        raise OSError(f"Cannot write the video {path}: {error.strerror}.") from error


def encode_preview_mp4(frames: Iterable[np.ndarray], fps: float, max_side: int = 832) -> bytes:
    """Return a small H.264 MP4 of one or more `frames` (H, W, 3) uint8, at most `max_side` pixels across."""
    frames = iter(frames)
    first_frame = next(frames, None)
    if first_frame is None:
        raise ValueError("frames is empty, but a video needs at least one frame.")
    height, width = first_frame.shape[:2]
    scale = min(Fraction(1), Fraction(max_side, max(width, height)))
    size = max(2, width * scale // 2 * 2), max(2, height * scale // 2 * 2)
    resized = (
        cv2.resize(frame, size, interpolation=cv2.INTER_AREA) for frame in chain([first_frame], frames)
    )
    buffer = io.BytesIO()
    _encode_h264(buffer, resized, size, fps, _PREVIEW_OPTIONS, {})
    return buffer.getvalue()


def write_pngs(directory: Path, frames: Iterable[np.ndarray]) -> None:
    """Write `frames` (H, W, 3) uint8 to `directory` as 000000.png, 000001.png and so on."""

    def write_png(index: int, frame: np.ndarray) -> None:
        (directory / get_frame_name(index)).write_bytes(encode_frame(frame, index))

    _write_in_background(write_png, frames)


def write_animated_webp(path: Path, frames: Sequence[np.ndarray] | np.ndarray, fps: float) -> None:
    """Write `frames` (H, W, 3) uint8 to `path` as a lossy WebP animation at `fps`, encoded for speed."""
    from PIL import Image

    first_image, *other_images = (Image.fromarray(frame) for frame in frames)
    first_image.save(path, "WEBP", save_all=True, append_images=other_images, duration=1000 / fps, method=0)


def _encode_h264(
    destination: str | io.BytesIO,
    frames: Iterable[np.ndarray],
    size: tuple[int, int],
    fps: float,
    codec_options: dict[str, str],
    container_options: dict[str, str],
) -> None:
    import av

    rate = Fraction(fps).limit_denominator(1_001_000)  # as FFmpeg's command line parses a frame rate
    with av.open(destination, "w", format="mp4", container_options=container_options) as container:
        stream = container.add_stream("libx264", rate, options=codec_options | _COLOR_TAGS | _THREAD_OPTIONS)
        stream.cctx.width, stream.cctx.height = size
        stream.cctx.pix_fmt = "yuv420p"

        def write_frame(index: int, rgb: np.ndarray) -> None:
            frame = av.VideoFrame.from_numpy_buffer(_convert_to_yuv420(rgb), "yuv420p")
            frame.pts = index
            container.mux(stream.encode(frame))

        _write_in_background(write_frame, frames)
        container.mux(stream.encode(None))


def _convert_to_yuv420(rgb: np.ndarray) -> np.ndarray:
    """Return the Y, U and V planes, stacked as (3 H / 2, W). FFmpeg's conversion takes five times as long."""
    luma, *chroma = cv2.split(cv2.transform(rgb, _RGB_TO_YUV))
    planes = [luma, *(cv2.resize(plane, None, fx=0.5, fy=0.5) for plane in chroma)]
    return np.concatenate(planes, axis=None).reshape(-1, rgb.shape[1])


def _write_in_background(
    write_frame: Callable[[int, np.ndarray], None], frames: Iterable[np.ndarray]
) -> None:
    for _ in map_in_threads(
        write_frame, enumerate(frames), thread_count=1, buffer_size=_BUFFERED_FRAME_COUNT
    ):
        pass
