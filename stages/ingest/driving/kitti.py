"""KITTI raw data: the left color camera of a synced and rectified drive."""

from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from stages.geometry.geodesy import LocalFrame
from stages.ingest.driving.recording import Drive, DriveFrame
from stages.ingest.undistortion import CameraCalibration

_CAMERA_HEIGHT_M = 1.65


def read_kitti(directory: Path) -> list[Drive]:
    """Return the drive in `directory`, whose parent contains the calibration files of the day."""
    from scipy.spatial.transform import Rotation  # It is slow to import, and most runs read no drive.

    if directory.name.endswith("_extract"):
        raise ValueError("it is unsynced and unrectified; use the drive whose name ends in _sync")
    calibration, camera_to_imu = _read_calibration(directory.resolve().parent)
    times, image_paths, oxts_records = _list_frames(directory)
    lat, lon, alt, roll, pitch, yaw = oxts_records.T
    if not ((np.abs(lat) <= 90) & (np.abs(lon) <= 180)).all():
        raise ValueError("an oxts record has no valid position")
    local_frame = LocalFrame(lat[0], lon[0])
    imu_to_world = Rotation.from_euler("ZYX", np.stack([yaw, pitch, roll], axis=1)).as_matrix()
    rotations = imu_to_world @ camera_to_imu[:3, :3]
    positions = local_frame.to_local(lat, lon, alt) + imu_to_world @ camera_to_imu[:3, 3]
    frames = [
        DriveFrame(
            time=time, rotation=rotation, position=position, source_path=path, read_image=path.read_bytes
        )
        for time, path, rotation, position in zip(times, image_paths, rotations, positions, strict=True)
    ]
    drive = Drive(
        name=directory.resolve().name,
        local_frame=local_frame,
        calibration=calibration,
        frames=frames,
        is_blurred=False,  # KITTI publishes the images without anonymization.
        camera_height_m=_CAMERA_HEIGHT_M,
    )
    return [drive]


def _list_frames(directory: Path) -> tuple[list[float], list[Path], np.ndarray]:
    """Return the Unix times, the image paths and the oxts records (N, 6) of the complete frames."""
    times = []
    image_paths = []
    oxts_records = []
    # Lines and files are indexed by frame. A dropped frame leaves a blank line, or no file.
    for index, line in enumerate((directory / "image_02/timestamps.txt").read_text("ascii").splitlines()):
        image_path = directory / f"image_02/data/{index:010}.png"
        oxts_path = directory / f"oxts/data/{index:010}.txt"
        if line.strip() and image_path.is_file() and oxts_path.is_file():
            times.append(datetime.fromisoformat(line.strip()).replace(tzinfo=UTC).timestamp())
            image_paths.append(image_path)
            oxts_records.append(oxts_path.read_text("ascii").split()[:6])
    if not times:
        raise ValueError("no frame has both image_02/data/*.png and oxts/data/*.txt")
    return times, image_paths, np.array(oxts_records, float)


def _read_calibration(day_directory: Path) -> tuple[CameraCalibration, np.ndarray]:
    """Return the calibration of rectified camera 2, and the transform (4, 4) from it to the IMU."""
    cameras = _read_calibration_file(day_directory / "calib_cam_to_cam.txt")
    lidar = _read_calibration_file(day_directory / "calib_velo_to_cam.txt")
    imu = _read_calibration_file(day_directory / "calib_imu_to_velo.txt")
    projection = cameras["P_rect_02"].reshape(3, 4)
    rectification = _build_transform(
        cameras["R_rect_00"], np.linalg.solve(projection[:, :3], projection[:, 3])
    )
    imu_to_camera = (
        rectification @ _build_transform(lidar["R"], lidar["T"]) @ _build_transform(imu["R"], imu["T"])
    )
    width, height = map(int, cameras["S_rect_02"])
    calibration = CameraCalibration(
        width=width,
        height=height,
        focal=(projection[0, 0], projection[1, 1]),
        principal_point=(projection[0, 2] + 0.5, projection[1, 2] + 0.5),
    )
    return calibration, np.linalg.inv(imu_to_camera)


def _read_calibration_file(path: Path) -> dict[str, np.ndarray]:
    if not path.is_file():
        raise ValueError(f"there is no {path.name} next to it; unpack the calibration of that day there")
    arrays = {}
    for line in path.read_text("ascii").splitlines():
        key, _, values = line.partition(":")
        with suppress(ValueError):  # The date of the calibration is not numeric.
            arrays[key] = np.array(values.split(), float)
    return arrays


def _build_transform(rotation: np.ndarray, translation: np.ndarray) -> np.ndarray:
    return np.vstack([np.column_stack([rotation.reshape(3, 3), translation]), [0, 0, 0, 1]])
