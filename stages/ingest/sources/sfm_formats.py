"""Readers of the cameras and poses in COLMAP and OpenSfM reconstructions. The 3D points are not needed.

COLMAP's files are parsed here because `pycolmap.Reconstruction` does not do the job simply: it has to run in
a subprocess, since its bundled zlib can abort this one, it loads every point, and it truncates the image
names of a text model at the first space.
"""

import json
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Self

import numpy as np
from scipy.spatial.transform import Rotation

from stages.formats.values import parse_location
from stages.ingest.metadata.sidecars import read_sidecar_bytes
from stages.ingest.undistortion import CameraCalibration


class _ColmapCameraModel(NamedTuple):
    id: int  # The id in binary files.
    name: str
    focal_count: int  # The number of leading parameters that are focal lengths.
    parameter_count: int


_COLMAP_CAMERA_MODELS = (
    _ColmapCameraModel(0, "SIMPLE_PINHOLE", 1, 3),
    _ColmapCameraModel(1, "PINHOLE", 2, 4),
    _ColmapCameraModel(2, "SIMPLE_RADIAL", 1, 4),
    _ColmapCameraModel(3, "RADIAL", 1, 5),
    _ColmapCameraModel(4, "OPENCV", 2, 8),
    _ColmapCameraModel(5, "OPENCV_FISHEYE", 2, 8),
    _ColmapCameraModel(6, "FULL_OPENCV", 2, 12),
    _ColmapCameraModel(8, "SIMPLE_RADIAL_FISHEYE", 1, 4),
    _ColmapCameraModel(9, "RADIAL_FISHEYE", 1, 5),
    _ColmapCameraModel(17, "EQUIRECTANGULAR", 0, 2),
)
_COLMAP_OBSERVATION_BYTES = 24
_OPENSFM_DISTORTION_KEYS = {
    **dict.fromkeys(("perspective", "brown", "radial", "simple_radial"), ("k1", "k2", "p1", "p2", "k3")),
    **dict.fromkeys(("fisheye", "fisheye_opencv"), ("k1", "k2", "k3", "k4")),
}

_ColmapCamera = tuple[int, CameraCalibration | None]  # The camera id and its calibration.
_ColmapImage = tuple[str, Sequence[float], int]  # The name, the quaternion and translation, the camera id.


@dataclass(frozen=True, eq=False)
class RegisteredImage:
    """An image with a pose in the coordinates of its reconstruction."""

    name: str
    rotation: np.ndarray  # (3, 3) camera to world.
    position: np.ndarray  # (3,)
    calibration: CameraCalibration | None  # None for a panorama.

    @classmethod
    def from_extrinsics(
        cls, name: str, world_to_camera: Rotation, translation: object, calibration: CameraCalibration | None
    ) -> Self:
        """Invert the transform from the world to a right-down-forward camera, which both programs store."""
        rotation = world_to_camera.as_matrix().T
        position = -rotation @ np.array(translation, float).reshape(3)
        if not np.abs(position).max() < 1e9:
            raise ValueError(f"the pose of {name!r} is not finite")
        return cls(name, rotation, position, calibration)


@dataclass(frozen=True)
class SfmModel:
    """One connected reconstruction."""

    images: list[RegisteredImage]
    origin: tuple[float, float, float] | None = None  # Latitude, longitude and altitude of an ENU model.


def read_colmap(directory: Path) -> SfmModel:
    """Read the binary or text model in `directory`. Raises OSError or one of MALFORMED_RECORD_ERRORS."""
    if (directory / "images.bin").exists():
        cameras = dict(_read_binary_cameras(directory / "cameras.bin"))
        records = _read_binary_images(directory / "images.bin")
    else:
        cameras = dict(_read_text_cameras(directory / "cameras.txt"))
        records = _read_text_images(directory / "images.txt")
    images = []
    for name, pose, camera_id in records:
        rotation = Rotation.from_quat(pose[:4], scalar_first=True)
        images.append(RegisteredImage.from_extrinsics(name, rotation, pose[4:], cameras[camera_id]))
    return SfmModel(images)


def read_opensfm(path: Path) -> list[SfmModel]:
    """Read the reconstruction.json at `path`, which contains one model per connected group of images."""
    return [_parse_opensfm_model(record) for record in json.loads(read_sidecar_bytes(path))]


def _find_camera_model(id_or_name: int | str) -> _ColmapCameraModel:
    for model in _COLMAP_CAMERA_MODELS:
        if id_or_name in (model.id, model.name):
            return model
    raise ValueError(f"camera model {id_or_name} is not supported; convert it with colmap image_undistorter")


def _create_calibration(
    model: _ColmapCameraModel, width: int, height: int, parameters: Sequence[float]
) -> CameraCalibration | None:
    if len(parameters) != model.parameter_count:
        raise ValueError(f"a {model.name} camera needs {model.parameter_count} parameters")
    if not model.focal_count:
        return None
    x, y, *distortion = parameters[model.focal_count :]
    return CameraCalibration(
        width=width,
        height=height,
        focal=(parameters[0], parameters[model.focal_count - 1]),
        principal_point=(x, y),
        distortion=tuple(distortion),
        is_fisheye="FISHEYE" in model.name,
    )


def _read_struct(stream: BinaryIO, layout: str) -> tuple[Any, ...]:
    size = struct.calcsize(f"<{layout}")
    data = stream.read(size)
    if len(data) < size:
        raise ValueError(f"{Path(stream.name).name} is truncated")
    return struct.unpack(f"<{layout}", data)


def _read_binary_cameras(path: Path) -> Iterator[_ColmapCamera]:
    with path.open("rb") as stream:
        (camera_count,) = _read_struct(stream, "Q")
        for _ in range(camera_count):
            camera_id, model_id, width, height = _read_struct(stream, "IiQQ")
            model = _find_camera_model(model_id)
            parameters = _read_struct(stream, f"{model.parameter_count}d")
            yield camera_id, _create_calibration(model, width, height, parameters)


def _read_binary_images(path: Path) -> Iterator[_ColmapImage]:
    with path.open("rb") as stream:
        (image_count,) = _read_struct(stream, "Q")
        for _ in range(image_count):
            _, *pose, camera_id = _read_struct(stream, "I7dI")
            name = b"".join(iter(lambda: _read_struct(stream, "c")[0], b"\0"))
            (observation_count,) = _read_struct(stream, "Q")
            stream.seek(observation_count * _COLMAP_OBSERVATION_BYTES, 1)
            yield name.decode(errors="surrogateescape"), pose, camera_id


def _read_text_lines(path: Path) -> Iterator[str]:
    with path.open(encoding="utf-8-sig", errors="surrogateescape") as stream:
        yield from (line.strip() for line in stream if not line.startswith("#"))


def _read_text_cameras(path: Path) -> Iterator[_ColmapCamera]:
    for line in filter(None, _read_text_lines(path)):
        camera_id, model_name, width, height, *values = line.split()
        model = _find_camera_model(model_name)
        yield int(camera_id), _create_calibration(model, int(width), int(height), list(map(float, values)))


def _read_text_images(path: Path) -> Iterator[_ColmapImage]:
    lines = _read_text_lines(path)
    for line in filter(None, lines):
        _, *pose, camera_id, name = line.split(maxsplit=9)
        next(lines, None)  # The observations are on the next line, which may be blank.
        yield name, list(map(float, pose)), int(camera_id)


def _parse_opensfm_model(record: Any) -> SfmModel:
    cameras = {key: _parse_opensfm_camera(camera) for key, camera in record["cameras"].items()}
    images = [
        RegisteredImage.from_extrinsics(
            name, Rotation.from_rotvec(shot["rotation"]), shot["translation"], cameras[shot["camera"]]
        )
        for name, shot in record["shots"].items()
    ]
    reference = record.get("reference_lla") or {}  # It is (0, 0) if the photos had no GPS.
    location = parse_location(reference.get("latitude"), reference.get("longitude"))
    return SfmModel(images, (*location, float(reference.get("altitude", 0))) if location else None)


def _parse_opensfm_camera(camera: Any) -> CameraCalibration | None:
    """OpenSfM measures lengths in units of the longer side, from the center of the image."""
    projection = camera.get("projection_type", "perspective")
    if projection in ("spherical", "equirectangular"):
        return None
    if projection not in _OPENSFM_DISTORTION_KEYS:
        raise ValueError(f"the projection type {projection!r} is not supported")
    width = int(camera["width"])
    height = int(camera["height"])
    scale = max(width, height)
    focal_x, focal_y = (camera[key] if key in camera else camera["focal"] for key in ("focal_x", "focal_y"))
    return CameraCalibration(
        width=width,
        height=height,
        focal=(scale * focal_x, scale * focal_y),
        principal_point=(width / 2 + scale * camera.get("c_x", 0), height / 2 + scale * camera.get("c_y", 0)),
        distortion=tuple(float(camera.get(key, 0)) for key in _OPENSFM_DISTORTION_KEYS[projection]),
        is_fisheye=projection.startswith("fisheye"),
    )
