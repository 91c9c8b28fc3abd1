"""The output directories of `--save` and `--export`."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from stages.evaluate.cases import EvaluationCase
from stages.formats.frame_files import encode_frame
from stages.formats.route_files import write_camera_path
from stages.utils.filesystem import atomic_write, remove_temporary_files, require_empty_directory
from stages.utils.hashing import FINGERPRINT_LENGTH
from stages.utils.serialization import write_json

_MARKER_PREFIX = ".unfinished-"
_MARKER_PATTERN = _MARKER_PREFIX + "[0-9a-f]" * FINGERPRINT_LENGTH
_MAX_METHOD_NAME_LENGTH = 80


@contextmanager
def open_output_directory(directory: Path, job_fingerprint: str, option: str) -> Iterator[bool]:
    """Mark `directory` as unfinished until the block succeeds, and yield whether the job is being resumed.

    Unless the job `job_fingerprint` was interrupted there, the directory must be new or empty. The error
    names the command-line `option`.
    """
    marker_path = directory / f"{_MARKER_PREFIX}{job_fingerprint}"
    is_resumed = marker_path.exists()
    if is_resumed:
        for written_directory in directory, *directory.glob("*/"):
            remove_temporary_files(written_directory)
    else:
        require_empty_directory(directory, option, ignore=[_MARKER_PATTERN])
    directory.mkdir(parents=True, exist_ok=True)
    marker_path.touch()
    yield is_resumed
    for path in directory.glob(_MARKER_PATTERN):
        path.unlink()


def write_case(
    directory: Path, case: EvaluationCase, start_image: np.ndarray, excluded_names: list[str]
) -> None:
    """Write the cameras of `case`, its video format, its `excluded_names` of photos and its `start_image`."""
    with atomic_write(directory / f"{case.name}.geojson") as temporary_path:
        write_camera_path(temporary_path, case.scope.frame, case.cameras)
    _write_png(directory / f"{case.name}.png", start_image, frame_index=0)
    description = {
        "frames": len(case.cameras),
        "fps": case.fps,
        "size": start_image.shape[1::-1],
        "barred": excluded_names,
    }
    write_json(directory / f"{case.name}.json", description)


def get_method_directory(directory: Path, method_index: int, method_name: str) -> Path:
    """Return the subdirectory of `directory` for the saved frames of one method."""
    words = re.findall(r"\w+", method_name[-_MAX_METHOD_NAME_LENGTH:])
    return directory / "-".join([str(method_index), *words])


def write_comparisons(
    directory: Path, case: EvaluationCase, true_images: Iterable[np.ndarray], frames: Sequence[np.ndarray]
) -> None:
    """Write a PNG for each scored frame of `case`: its true image, and the generated frame to the right."""
    for index, true_image in zip(case.scored_indices, true_images, strict=True):
        _write_png(directory / f"{case.name}_{index:06}.png", np.hstack([true_image, frames[index]]), index)


def _write_png(path: Path, rgb: np.ndarray, frame_index: int) -> None:
    with atomic_write(path) as temporary_path:
        temporary_path.write_bytes(encode_frame(rgb, frame_index))
