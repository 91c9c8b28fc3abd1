import json
import shutil

import numpy as np
import pytest

from stages.errors import InputError
from stages.geometry.geodesy import LocalFrame
from stages.ingest.driving.kitti import read_kitti
from tests.support.ingestion import ingest_unblurred
from tests.support.landmarks import LANDMARKS, make_carla_rotation
from tests.support.photos import to_unix_time
from tests.support.recordings import (
    IMAGE_SIZE,
    KARLSRUHE,
    compute_max_clip_error,
    create_clip_cameras,
    encode_array,
    load_clips,
    write_kitti,
    write_shard,
    write_waymo,
)

ZERO_FRAME = LocalFrame(0, 0)


def test_kitti_axes(db, tmp_path):
    write_kitti(tmp_path / "kitti/2011_09_26")
    report = ingest_unblurred(db, tmp_path / "kitti", clip_size="128x72")
    assert (report.clips, report.photos, report.skipped) == (1, 0, [])
    (clip,) = load_clips(db)
    assert (clip.rgb.shape, clip.info.time) == ((20, 72, 128, 3), to_unix_time("2011-09-26T13:02:10Z"))
    assert compute_max_clip_error(db, KARLSRUHE) < 0.4


def test_real_kitti_calibration_faces_direction_of_travel(real_data, tmp_path):
    directory = write_kitti(tmp_path / "day", frame_count=1)
    shutil.copytree(real_data / "kitti-calibration", tmp_path / "day", dirs_exist_ok=True)
    oxts_path = shutil.copy(tmp_path / "day/oxts-sample.txt", directory / "oxts/data/0000000000.txt")
    _, _, alt, _, _, _, north, east = np.loadtxt(oxts_path)[:8]
    (drive,) = read_kitti(directory)
    (frame,) = drive.frames
    assert frame.rotation[:, 2] @ [east, north, 0] > 0.999 * np.hypot(east, north)
    assert frame.rotation[2, 1] < -0.99
    assert frame.position - (0, 0, alt) == pytest.approx([0.26, 1.08, 0.7], abs=0.05)


@pytest.mark.slow
def test_waymo_axes_and_distortion(run_swm, db, tmp_path):
    start_position = write_waymo(tmp_path / "waymo/training")
    report = json.loads(run_swm("ingest", tmp_path / "waymo", "--db", db.root, "--json").stdout)
    assert (report["clips_added"], report["photos"]) == (2, 0)
    clips = load_clips(db)
    assert [(len(clip.rgb), clip.info.trajectory_type) for clip in clips] == [(9, "driving"), (8, "driving")]
    assert compute_max_clip_error(db, ZERO_FRAME, LANDMARKS - start_position) < 0.4


def test_reference_carla_rotation_matches_real_client():
    """The matrix is from Transform.get_matrix of CARLA 0.9.16."""
    expected = [[0.92542, -0.21461, -0.31232], [0.33682, 0.84349, 0.41841], [0.17365, -0.4924, 0.85287]]
    assert np.allclose(make_carla_rotation(pitch=10, yaw=20, roll=30), expected, atol=1e-5)


@pytest.mark.parametrize("is_nested", [True, False])
def test_shard_axes_and_depth(is_nested, db, tmp_path):
    (tmp_path / "set/Town01/vehicle").mkdir(parents=True)
    write_shard(tmp_path / "set/Town01/vehicle/carla-stage2-000000.tar", is_nested=is_nested)
    ingest_unblurred(db, tmp_path / "set", clip_size="128x72")
    assert compute_max_clip_error(db, ZERO_FRAME) < 0.4
    (clip,) = load_clips(db)
    camera = create_clip_cameras(clip, ZERO_FRAME)[5]
    assert np.isinf(clip.distance[5, :20]).all()
    assert np.abs(camera.unproject_distances(clip.distance[5].clip(0, 99))[-8:, :, 2]).max() < 0.06
    assert clip.ground[5] == pytest.approx([*camera.rotation[2], 1.8], abs=0.02)


def test_member_names_are_not_used_as_paths(db, tmp_path):
    write_shard(tmp_path / "a.tar", "../../escaped")
    write_shard(tmp_path / "b.tar", f"{tmp_path}/escaped")
    assert ingest_unblurred(db, tmp_path / "a.tar", tmp_path / "b.tar", clip_size="128x72").clips == 2
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.tar", "b.tar", "db"]
    assert not list(tmp_path.parent.glob("*escaped*")) + list(tmp_path.rglob("*escaped*"))


@pytest.mark.slow
def test_unreadable_recording_reports_reason(db, tmp_path):
    pickled_depth = {"depth.npy": encode_array(np.array([{}]))}
    integer_depth = {"depth.npy": encode_array(np.ones(IMAGE_SIZE[::-1], np.uint8))}
    (tmp_path / "truncated.tar").write_bytes(write_shard(tmp_path / "valid.tar").read_bytes()[:200_000])
    drive = write_kitti(tmp_path / "day", frame_count=3)
    write_waymo(tmp_path / "waymo")
    (tmp_path / "waymo/camera_image/segment.parquet").write_bytes(b"PAR1")
    for source, message in [
        (write_shard(tmp_path / "a.tar", overrides=pickled_depth), "allow_pickle"),
        (write_shard(tmp_path / "b.tar", overrides=integer_depth), "does not contain meters"),
        (write_shard(tmp_path / "c.tar", overrides={"camera.json": b"{}"}), "lacks 'intrinsic'"),
        (tmp_path / "truncated.tar", "is truncated"),
        (drive, "no 8 consecutive frames"),
        (shutil.copytree(drive, tmp_path / "alone_sync"), "no calib_cam_to_cam.txt"),
        (shutil.copytree(drive, tmp_path / "day/a_extract"), "unrectified"),
        (tmp_path / "waymo", "[Pp]arquet file"),
        (tmp_path / "waymo/camera_calibration/segment.parquet", "has no column"),
    ]:
        with pytest.raises(InputError, match=f"No clip could be added.*{message}"):
            ingest_unblurred(db, source)
