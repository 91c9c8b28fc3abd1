"""Driving recordings of the landmark scene, in the formats of KITTI, Waymo and the CARLA shards."""

import io
import json
import tarfile

import numpy as np

from stages.geometry.geodesy import LocalFrame
from stages.store.clips import list_clips, load_clip
from tests.support.landmarks import (
    LANDMARKS,
    compute_reprojection_error,
    draw_landmarks,
    encode_image,
    make_carla_rotation,
    make_rotation,
    project_with_distortion,
)

KARLSRUHE = LocalFrame(49.03, 8.34)
IMAGE_SIZE = 200, 100
FOCAL = 150


def write_kitti(day_directory, frame_count=20):
    """Write the calibration of a day and one drive, and return the directory of the drive."""
    drive = day_directory / "2011_09_26_drive_0001_sync"
    for subdirectory in "image_02/data", "oxts/data":
        (drive / subdirectory).mkdir(parents=True)
    projection = _write_kitti_calibration(day_directory)
    timestamps = ""
    for index in range(frame_count):
        angles, pose = _make_vehicle_pose(index)
        points = projection @ np.c_[_to_body_frame(pose), [1] * 3].T
        rgb = draw_landmarks((points[:2] / points[2]).T + 0.5, IMAGE_SIZE)
        (drive / f"image_02/data/{index:010}.png").write_bytes(encode_image(rgb))
        record = [*KARLSRUHE.to_geodetic(pose[:3, 3]), *np.radians(angles), *[0] * 24]
        (drive / f"oxts/data/{index:010}.txt").write_text(" ".join(map(str, record)))
        timestamps += f"2011-09-26 13:02:{10 + 0.103 * index:012.9f}\n"
    (drive / "image_02/timestamps.txt").write_text(timestamps)
    return drive


def write_waymo(root):
    """Write a shuffled segment of 18 frames that lacks frame 9, and return the first camera position."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    extrinsics = _make_transform(make_rotation("z", 4) @ make_rotation("x", -2), [1.5, -0.3, 2.1])
    distortion = {"k1": 0.1, "k2": -0.05, "p1": 0.02, "p2": -0.01}
    intrinsics = {"f_u": FOCAL, "f_v": FOCAL + 5, "c_u": 104, "c_v": 47, "k3": 0} | distortion
    calibration = {"extrinsic.transform": extrinsics.ravel(), "width": IMAGE_SIZE[0], "height": IMAGE_SIZE[1]}
    calibration |= {f"intrinsic.{key}": float(value) for key, value in intrinsics.items()}
    image_rows = []
    for index in np.random.default_rng(0).permutation([*range(9), *range(10, 18)]).tolist():
        _, pose = _make_vehicle_pose(index)
        x, y, z = _to_body_frame(pose @ extrinsics).T
        pixels = project_with_distortion(np.c_[-y, -z, x], (FOCAL, FOCAL + 5), (104.5, 47.5), **distortion)
        front_rgb = draw_landmarks(pixels, IMAGE_SIZE)
        distant_pose = _make_transform(np.eye(3), [9000, -20_000, 50]) @ pose
        for camera_name, rgb in (2, front_rgb[::-1]), (1, front_rgb):
            row = {
                "key.camera_name": camera_name,
                "key.frame_timestamp_micros": 1_550_000_000_000_000 + index * 100_000,
                "[CameraImageComponent].image": encode_image(rgb, "JPEG", quality=98, subsampling=0),
                "[CameraImageComponent].pose.transform": distant_pose.ravel(),
            }
            image_rows.append(row)
    calibration_row = {f"[CameraCalibrationComponent].{key}": value for key, value in calibration.items()}
    calibration_row["key.camera_name"] = 1
    for table, rows in ("camera_image", image_rows), ("camera_calibration", [calibration_row]):
        (root / table).mkdir(parents=True)
        pq.write_table(pa.Table.from_pylist(rows), root / table / "segment.parquet")
    return (_make_vehicle_pose(0)[1] @ extrinsics)[:3, 3]


def write_shard(path, scene="scene_7", is_nested=True, overrides=None):
    """Write a shard of 8 frames. `overrides` maps a member's suffix to the bytes to store instead."""
    with tarfile.open(path, "w") as archive:
        for index in range(8):
            for suffix, data in (_make_shard_sample(index, is_nested) | (overrides or {})).items():
                member = tarfile.TarInfo(f"{scene}_{index:03}.{suffix}")
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
    return path


def encode_array(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def _make_shard_sample(index, is_nested):
    location = {"x": 0.3 * index, "y": -0.5 * index, "z": 1.8}
    angles = {"pitch": 3, "yaw": index - 62, "roll": 7}
    pose = _make_transform(make_carla_rotation(**angles), list(location.values()))
    x, y, z = _to_body_frame(pose, LANDMARKS * (1, -1, 1)).T
    pixels = project_with_distortion(np.c_[y, -z, x], FOCAL, (100, 50))
    down, right = (np.mgrid[: IMAGE_SIZE[1], : IMAGE_SIZE[0]] + 0.5 - [[[50]], [[100]]]) / FOCAL
    ray_slopes = pose[2, :3] @ np.stack([np.ones_like(down), right, -down], axis=1)
    camera = {
        "intrinsic": [[FOCAL, 0, 100], [0, FOCAL, 50], [0, 0, 1]],
        "carla_transform": {"location": location, "rotation": angles} if is_nested else location | angles,
    }
    return {
        "rgb.png": encode_image(draw_landmarks(pixels, IMAGE_SIZE)),
        "depth.npy": encode_array((1.8 / np.maximum(-ray_slopes, 1.8e-3)).astype(np.float32)),
        "camera.json": json.dumps(camera).encode(),
        "metadata.json": b"{}",
    }


def _write_kitti_calibration(day_directory):
    """Return the projection (3, 4) from the IMU frame to pixels."""
    imu_to_lidar = _make_transform(make_rotation("z", 2), [-0.8, 0.3, -0.8])
    axes = [[0, -1, 0], [0, 0, -1], [1, 0, 0]]
    lidar_to_camera = _make_transform(make_rotation("x", 1) @ axes, [0.1, -0.1, -0.3])
    rectification = make_rotation("y", 3)
    projection = np.array([[FOCAL, 0, 104, 70], [0, FOCAL, 47, 0], [0, 0, 1, 0]])
    files = {
        name: {"calib_time": "25-May-2012 16:47:16", "R": transform[:3, :3], "T": transform[:3, 3]}
        for name, transform in (("imu_to_velo", imu_to_lidar), ("velo_to_cam", lidar_to_camera))
    }
    files["cam_to_cam"] = {
        "R_rect_00": rectification,
        "R_rect_02": np.eye(3),
        "P_rect_02": projection,
        "S_rect_02": IMAGE_SIZE,
    }
    for name, fields in files.items():
        lines = (f"{key}: {' '.join(map(str, np.ravel(values)))}\n" for key, values in fields.items())
        (day_directory / f"calib_{name}.txt").write_text("".join(lines))
    return projection @ _make_transform(rectification, np.zeros(3)) @ lidar_to_camera @ imu_to_lidar


def _make_transform(rotation, translation):
    return np.block([[rotation, np.reshape(translation, (3, 1))], [np.zeros(3), 1]])


def _to_body_frame(pose, points=LANDMARKS):
    return (points - pose[:3, 3]) @ pose[:3, :3]


def _make_vehicle_pose(index):
    """Return roll, pitch and yaw from east in degrees, and the pose (4, 4) of a forward-left-up body."""
    roll = 5 - index / 4
    pitch = -3
    yaw = 58 + index / 3
    rotation = make_rotation("z", yaw) @ make_rotation("y", pitch) @ make_rotation("x", roll)
    return (roll, pitch, yaw), _make_transform(rotation, [0.2 * index, 0.3 * index, 1])


def load_clips(db):
    """Return the clips of `db` in order of time."""
    return [load_clip(db, info.id) for info in sorted(list_clips(db), key=lambda info: info.time)]


def create_clip_cameras(clip, frame):
    height, width = clip.rgb.shape[1:3]
    return [frame.create_camera(pose, width, height, clip.info.hfov) for pose in clip.info.poses]


def compute_max_clip_error(db, frame, landmarks=LANDMARKS):
    """Return the maximum reprojection error, in pixels, over all frames of the clips of `db`."""
    return max(
        compute_reprojection_error(rgb, camera, landmarks)
        for clip in load_clips(db)
        for rgb, camera in zip(clip.rgb, create_clip_cameras(clip, frame), strict=True)
    )
