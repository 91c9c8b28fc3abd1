"""Reading the videos that another system generated for the exported test cases."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

from stages.errors import InputError
from stages.evaluate.cases import EvaluationCase

_ASPECT_TOLERANCE = 0.02


def check_external_videos(directory: Path, cases: Sequence[EvaluationCase]) -> None:
    """Raise InputError unless `directory` has a valid video for each of `cases`."""
    for case in cases:  # A missing video is reported before any is decoded.
        _locate_video(directory, case)
    for case in cases:
        read_external_video(directory, case)


def read_external_video(directory: Path, case: EvaluationCase) -> list[np.ndarray]:
    """Return the frames (H, W, 3) uint8 of `case` in `directory`, resized to its cameras.

    Raises InputError if the video has another frame count or aspect ratio.
    """
    from stages.formats.video import iter_video_frames  # Deferred, because it loads FFmpeg.

    path = _locate_video(directory, case)
    camera = case.cameras[0]
    expected_count = len(case.cameras)
    frames = []
    for rgb in islice(iter_video_frames(path), expected_count + 1):
        height, width = rgb.shape[:2]
        if abs(width / height * camera.height / camera.width - 1) > _ASPECT_TOLERANCE:
            raise InputError(
                f"{path} is {width}x{height}, which is not the aspect ratio of "
                f"{camera.width}x{camera.height}. Pass the --size that the test cases were exported with."
            )
        frames.append(cv2.resize(rgb, (camera.width, camera.height), interpolation=cv2.INTER_AREA))
    if len(frames) != expected_count:
        actual_count = len(frames) if len(frames) < expected_count else "more"
        raise InputError(f"{path} must have {expected_count} frames, one per camera, but has {actual_count}.")
    return frames


def _locate_video(directory: Path, case: EvaluationCase) -> Path:
    if (video_path := directory / f"{case.name}.mp4").is_file():
        return video_path
    if (frame_directory := directory / case.name).is_dir():
        return frame_directory
    raise InputError(
        f"{directory} has no {case.name}.mp4 and no directory {case.name}/ of PNG frames. "
        "`swm evaluate --export DIRECTORY` writes the cameras of each video to generate."
    )
