import sys
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

from stages import index, pair
from stages.errors import InputError
from stages.store.clips import list_clips, load_clip
from stages.store.database import Database
from stages.store.depths import load_depth
from stages.store.images import load_posed_photo
from stages.store.removals import Removal, save_removals
from stages.synth import SynthSettings, carla
from stages.synth.carla import TOWN_FRAME
from swm_cli.app import app
from tests.synth.carla import fake_carla

SMALL = {"clips": 3, "frames": 6, "fps": 5, "clip_width": 96, "clip_height": 64, "panorama_width": 192}
CAMERA_HEIGHT_RANGES_M = {"vehicle": (1.4, 1.6), "pedestrian": (1.6, 1.8), "free": (4, 8)}


@pytest.fixture(autouse=True)
def world(monkeypatch):
    """The mock replaces the client in every test, so that no test opens a connection."""
    world = fake_carla.World()
    monkeypatch.setitem(sys.modules, "carla", fake_carla.create_module(world))
    return world


@pytest.fixture
def db(tmp_path):
    return Database.create(tmp_path / "db")


def record_town(db, **overrides):
    return carla.run(db, SynthSettings(**SMALL | overrides), "fake:2000")


def assert_geometry_matches(camera, rgb, distance, tolerance_m):
    """Assert that the pixels of each sphere lie on it, and that nearby ground pixels lie on the ground."""
    points = camera.unproject_distances(distance.clip(0, 999))
    for channel, center in enumerate(fake_carla.SPHERE_CENTERS):
        radii = np.linalg.norm(points[rgb[..., channel] > 200] - center, axis=1)
        assert np.median(np.abs(radii - fake_carla.SPHERE_RADIUS_M)) < tolerance_m
    assert np.abs(points[(rgb.max(axis=-1) < 20) & (distance < 6), 2]).max(initial=0) < tolerance_m
    assert np.isinf(distance[0]).any()


def assert_server_restored(world):
    assert not world.actors
    assert not world.settings.synchronous_mode
    assert not world.is_traffic_manager_synchronous
    assert world.weather == fake_carla.INITIAL_WEATHER


@pytest.mark.slow
def test_clips_and_panoramas_match_town_and_can_be_paired(db, world):
    report = record_town(db)
    assert_server_restored(world)
    clips = {info.trajectory_type: load_clip(db, info.id) for info in list_clips(db)}
    for trajectory_type, (min_height_m, max_height_m) in CAMERA_HEIGHT_RANGES_M.items():
        clip = clips[trajectory_type]
        first, *_, last = (TOWN_FRAME.create_camera(pose, 96, 64, clip.info.hfov) for pose in clip.info.poses)
        assert_geometry_matches(last, clip.rgb[-1], clip.distance[-1], tolerance_m=0.03)
        assert (clip.moving == (clip.rgb[..., 0] > 200)).all()
        assert min_height_m < last.position[2] < max_height_m
        assert clip.ground[-1, 3] == pytest.approx(last.position[2], abs=0.02)
        east, north, _ = last.position - first.position
        assert np.degrees(np.arctan2(east, north)) == pytest.approx(30, abs=0.1)
        assert last.forward @ (east, north, 0) > 0
    vehicle_positions = [TOWN_FRAME.to_local(pose.lat, pose.lon) for pose in clips["vehicle"].info.poses]
    assert np.linalg.norm(vehicle_positions[-1] - vehicle_positions[0]) == pytest.approx(2, abs=0.01)

    assert report.panoramas == len(db.photos) == 2 * 4
    for photo in db.photos.list_rows():
        camera, rgb = load_posed_photo(db, photo, db.poses[photo.id], TOWN_FRAME)
        assert_geometry_matches(camera, rgb, load_depth(db, photo.id).distance, tolerance_m=0.3)
    index.run(db)
    assert pair.run(db, pair.PairSettings()).clip_pairs == 3


def test_server_is_restored_after_failure_and_rerun_resumes(db, world):
    world.failure_frame = 175
    with pytest.raises(ConnectionError, match="at fake:2000 failed: time-out"):
        record_town(db, dates=1)
    assert_server_restored(world)
    assert len(list_clips(db)) == 1
    assert db.stages.get_state("depth") == "missing"
    assert record_town(db, dates=1).rendered == 2 + 4
    content_token = db.stages.get_content_token("depth")
    assert record_town(db, dates=1).rendered == 0
    assert db.stages.get_content_token("depth") == content_token


def test_database_with_other_clips_or_photos_is_rejected(db, world):
    record_town(db, clips=1, dates=1)
    with pytest.raises(InputError, match="other settings"):
        record_town(db, clips=1, dates=1, frames=2)
    db.photos.write_rows([replace(db.photos.list_rows()[0], id="ab12", device="Apple iPhone 12")])
    with pytest.raises(InputError, match="contains other photos"):
        record_town(db, clips=1, dates=1)
    assert_server_restored(world)


def test_removed_panorama_is_not_recorded_again(db):
    record_town(db, clips=1, dates=1)
    photo, *other_photos = db.photos.list_rows()
    removal = Removal(
        id=photo.id,
        name=photo.name,
        lat=photo.lat,
        lon=photo.lon,
        heading=photo.heading,
        pixel_hash=None,
        max_width=photo.width,
        source_file_ids=[],
    )
    save_removals(db, [removal])
    assert record_town(db, clips=1, dates=1).rendered == 0
    assert db.photos.list_rows() == other_photos
    assert not db.get_item_path("photos", photo.id).exists()


def test_command_records_town_and_reports_setup_errors(db, tmp_path, monkeypatch):
    config = tmp_path / "small.toml"
    config.write_text("".join(f"{key} = {value}\n" for key, value in SMALL.items()))

    def run_command(address):
        arguments = [
            "synth",
            "--db",
            str(db.root),
            "--config",
            str(config),
            "--dates",
            "1",
            "--carla",
            address,
        ]
        return CliRunner().invoke(app, arguments)

    assert "4 panoramas and 3 clips" in run_command("fake:2000").output
    assert "HOST:PORT" in str(run_command("fake").exception)
    monkeypatch.setitem(sys.modules, "carla", None)
    assert "pip install '.[carla]'" in str(run_command("fake:2000").exception)
