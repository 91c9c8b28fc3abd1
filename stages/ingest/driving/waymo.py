"""The Waymo Open Dataset, version 2: the front camera of a segment."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from stages.errors import InputError
from stages.ingest.driving.recording import NOMINAL_FRAME, Drive, DriveFrame
from stages.ingest.undistortion import CameraCalibration

_FRONT_CAMERA = 1
_CAMERA_COLUMN = "key.camera_name"
_FRAME_COLUMNS = [
    "key.frame_timestamp_micros",
    "[CameraImageComponent].pose.transform",
    "[CameraImageComponent].image",
]
_INTRINSIC_NAMES = "f_u", "f_v", "c_u", "c_v", "k1", "k2", "p1", "p2", "k3"
_CALIBRATION_COLUMNS = [
    f"[CameraCalibrationComponent].{name}"
    for name in ("extrinsic.transform", "width", "height", *(f"intrinsic.{key}" for key in _INTRINSIC_NAMES))
]
_TO_FORWARD_LEFT_UP = np.array([[0.0, 0, 1], [-1, 0, 0], [0, -1, 0]])  # From right, down, forward.


def read_waymo(path: Path) -> list[Drive]:
    """Return the drive in the camera_image table at `path`, using the sibling camera_calibration table."""
    calibration_path = path.resolve().parent.with_name("camera_calibration") / path.name
    if not calibration_path.is_file():
        raise ValueError(f"there is no camera_calibration/{path.name} next to its directory")
    rows = sorted(_read_front_camera_rows(path, _FRAME_COLUMNS), key=lambda row: row[0])
    calibration, camera_to_vehicle = _read_calibration(calibration_path)
    # The pose of an image is that of the vehicle. The undisclosed origin of the world can be far away.
    poses = np.reshape([pose for _, pose, _ in rows], (len(rows), 4, 4)) @ camera_to_vehicle
    frames = [
        DriveFrame(
            time=time_us / 1e6,
            rotation=pose[:3, :3] @ _TO_FORWARD_LEFT_UP,
            position=pose[:3, 3] - poses[0, :3, 3],
            source_path=path,
            read_image=partial(bytes, jpeg),
        )
        for (time_us, _, jpeg), pose in zip(rows, poses, strict=True)
    ]
    drive = Drive(
        name=path.stem,
        local_frame=NOMINAL_FRAME,
        calibration=calibration,
        frames=frames,
        is_blurred=True,
        camera_height_m=float(camera_to_vehicle[2, 3]),
    )
    return [drive]


def _read_calibration(path: Path) -> tuple[CameraCalibration, np.ndarray]:
    """Return the calibration of the front camera, and the transform (4, 4) from it to the vehicle."""
    row = _read_front_camera_rows(path, _CALIBRATION_COLUMNS)[0]
    extrinsics, width, height, f_u, f_v, c_u, c_v, *distortion = row
    calibration = CameraCalibration(
        width=width,
        height=height,
        focal=(f_u, f_v),
        principal_point=(c_u + 0.5, c_v + 0.5),
        distortion=tuple(distortion),
    )
    return calibration, np.reshape(extrinsics, (4, 4))


def _read_front_camera_rows(path: Path, columns: list[str]) -> list[tuple[Any, ...]]:
    try:
        import pyarrow.parquet as pq
    except ImportError:
        raise InputError("Reading Waymo's files needs pyarrow. Install swm with the extra [waymo].") from None
    required_columns = [_CAMERA_COLUMN, *columns]
    with pq.ParquetFile(path) as parquet:
        if missing := [name for name in required_columns if name not in parquet.schema_arrow.names]:
            raise ValueError(f"{path.parent.name}/{path.name} has no column {missing[0]}")
        rows = [
            tuple(row[name] for name in columns)
            for batch in parquet.iter_batches(batch_size=32, columns=required_columns)
            for row in batch.to_pylist()
            if row[_CAMERA_COLUMN] == _FRONT_CAMERA
        ]
    if not rows:
        raise ValueError(f"{path.parent.name}/{path.name} has no row for the front camera")
    return rows
