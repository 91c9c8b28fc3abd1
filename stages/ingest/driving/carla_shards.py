"""The CARLA clips that the authors of the Seoul World Model publish as WebDataset shards."""

import io
import json
import re
import tarfile
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from stages.geometry.carla import POSE_FIELDS, convert_carla_pose
from stages.ingest.driving.recording import NOMINAL_FRAME, Drive, DriveFrame
from stages.ingest.image_decoding import open_image
from stages.ingest.undistortion import CameraCalibration

_FPS = 10.0  # The shards do not state a frame rate. This is the rate of the authors' model.
_MEMBER_NAME = re.compile(r"(?P<scene>.+)_(?P<frame>\d{1,6})\.(?P<suffix>rgb\.png|depth\.npy|camera\.json)")
_MEMBERS_PER_SAMPLE = 3
_MAX_MEMBER_BYTES = 100_000_000

_Sample = dict[str, Callable[[], bytes]]  # The reader of each member of one frame, by suffix.


def read_shard(path: Path) -> list[Drive]:
    """Return one drive per scene in the tar archive at `path`.

    Members are read at their offsets. Nothing is extracted, so their names are never used as paths.
    """
    scenes: dict[str, dict[int, _Sample]] = defaultdict(lambda: defaultdict(dict))
    try:
        with tarfile.open(path, "r:") as archive:
            for member in archive:
                if member.isfile() and (match := _MEMBER_NAME.fullmatch(member.name)):
                    sample = scenes[match["scene"]][int(match["frame"])]
                    sample[match["suffix"]] = partial(_read_member, path, member.offset_data, member.size)
    except tarfile.TarError as error:
        raise ValueError(f"it is truncated, compressed or not a tar archive ({error})") from error
    drives = []
    for scene, samples in scenes.items():
        complete_samples = {
            index: sample for index, sample in sorted(samples.items()) if len(sample) == _MEMBERS_PER_SAMPLE
        }
        if complete_samples:
            drives.append(_create_drive(path, scene, complete_samples))
    if not drives:
        raise ValueError("it has no frame with all of SCENE_000.rgb.png, .depth.npy and .camera.json")
    return drives


def _create_drive(path: Path, scene: str, samples: dict[int, _Sample]) -> Drive:
    cameras = [json.loads(sample["camera.json"]()) for sample in samples.values()]
    with open_image(samples[min(samples)]["rgb.png"]()) as image:
        size = image.size
    intrinsic_matrix = np.array(cameras[0]["intrinsic"], float).reshape(3, 3)
    (focal_x, _, center_x), (_, focal_y, center_y), _ = intrinsic_matrix.tolist()
    frames = []
    for (index, sample), camera in zip(samples.items(), cameras, strict=True):
        rotation, position = _parse_pose(camera)
        frame = DriveFrame(
            time=index / _FPS,
            rotation=rotation,
            position=position,
            source_path=path,
            read_image=sample["rgb.png"],
            read_depth=partial(_read_depth, sample["depth.npy"], size),
        )
        frames.append(frame)
    return Drive(
        name=scene,
        local_frame=NOMINAL_FRAME,
        calibration=CameraCalibration(*size, focal=(focal_x, focal_y), principal_point=(center_x, center_y)),
        frames=frames,
        is_blurred=True,
        fps=_FPS,
    )


def _parse_pose(camera: Any) -> tuple[np.ndarray, np.ndarray]:
    """Use CARLA's own transform, because the axes of the `extrinsic` field are not documented."""
    transform = camera["carla_transform"]
    values = transform | transform.get("location", {}) | transform.get("rotation", {})
    return convert_carla_pose(*(float(values[field]) for field in POSE_FIELDS))


def _read_member(path: Path, offset: int, size: int) -> bytes:
    if size > _MAX_MEMBER_BYTES:
        raise ValueError(f"a member is larger than the limit of {_MAX_MEMBER_BYTES // 10**6} MB")
    with path.open("rb") as stream:
        stream.seek(offset)
        return stream.read(size)


def _read_depth(read_member: Callable[[], bytes], size: tuple[int, int]) -> np.ndarray:
    try:
        depth = np.lib.format.read_array(io.BytesIO(read_member()), allow_pickle=False)
    except MemoryError:
        raise ValueError("a depth map is corrupt") from None
    if depth.shape != size[::-1] or depth.dtype.kind != "f" or not (depth >= 0).all():
        raise ValueError("a depth map does not contain meters for each pixel of its image")
    return depth.astype(np.float32)
