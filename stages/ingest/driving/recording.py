"""The types that the reader of a driving dataset returns."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from stages.geometry.geodesy import LocalFrame
from stages.ingest.undistortion import CameraCalibration

NOMINAL_FRAME = LocalFrame(0.0, 0.0)
"""The frame of data without a real location. It is in the ocean, where retrieval finds no photos."""


@dataclass(frozen=True, eq=False)
class DriveFrame:
    """One image of a drive. Its functions are called on the threads of a worker process."""

    time: float  # Unix seconds.
    rotation: np.ndarray  # (3, 3) camera to east, north, up.
    position: np.ndarray  # (3,) meters.
    source_path: Path  # The image file, or the archive that contains it.
    read_image: Callable[[], bytes]  # It returns the encoded image.
    read_depth: Callable[[], np.ndarray] | None = None  # It returns (H, W) meters along the optical axis.


@dataclass(frozen=True, eq=False)
class Drive:
    """The frames of one camera in order of time. Frames may be missing."""

    name: str  # It is shown to the user, and never used as a path.
    local_frame: LocalFrame
    calibration: CameraCalibration
    frames: list[DriveFrame]
    is_blurred: bool  # See `Capture.blurred`.
    camera_height_m: float = 0.0  # The height above the road. It is used if the frames have no depth.
    fps: float = 10.0


@dataclass(frozen=True)
class Recording:
    """A file or directory that contains drives."""

    path: Path
    read_drives: Callable[[Path], list[Drive]]  # It raises OSError or one of MALFORMED_RECORD_ERRORS.
