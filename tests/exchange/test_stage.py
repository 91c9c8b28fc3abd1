import json
import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from stages import index, remove, synth
from stages.errors import InputError
from stages.exchange import Area, ImportSettings, PosedFolder, export_folder, import_folder
from stages.geometry.framing import find_closest_view
from stages.geometry.geodesy import LocalFrame
from stages.geometry.warp import Renderer
from stages.grounding import Street, render_path
from stages.store.clips import INTERPOLATED, Clip, ClipInfo, list_clip_ids, save_clip
from stages.store.database import Database
from stages.store.depths import load_depth
from stages.store.images import load_photo, load_posed_photo
from tests.support.anonymization import compute_gradient, patch_detector


@pytest.fixture
def db(tmp_path):
    return Database.create(tmp_path / "db")


def import_unblurred(db, directory, **settings):
    return import_folder(db, PosedFolder(directory), ImportSettings(blur=False, **settings))


def paint_frame(path):
    image = cv2.imread(path)
    image[:80] = 0
    cv2.imwrite(path, image)


def compute_mean_gradients(db):
    return np.array([compute_gradient(load_photo(db, photo.id)).mean() for photo in db.photos.list_rows()])


@pytest.mark.slow
def test_import_is_gravity_aligned_metric_and_centered(db, city, cameras, frames_directory):
    first_pose = city.frame.to_geo_pose(cameras[0])
    import_unblurred(db, frames_directory, lat=first_pose.lat, lon=first_pose.lon, heading=first_pose.heading)
    for photo, true_camera in zip(db.photos.list_rows(), cameras, strict=True):
        camera, rgb = load_posed_photo(db, photo, db.poses[photo.id], city.frame)
        position = camera.position + np.array([0, 0, first_pose.alt])
        np.testing.assert_allclose(position, true_camera.position, atol=0.25)
        assert np.degrees(Rotation.from_matrix(camera.rotation.T @ true_camera.rotation).magnitude()) < 1.5
        expected = city.render(replace(true_camera, width=120, height=80, hfov=camera.hfov))
        depth = load_depth(db, photo.id)
        assert cv2.PSNR(rgb, expected.rgb) > 26
        is_surface = expected.distance < 200
        assert np.median(np.abs(depth.distance[is_surface] / expected.distance[is_surface] - 1)) < 0.02
        assert (np.isinf(depth.distance) == (expected.distance > 200)).mean() > 0.97
        np.testing.assert_allclose(depth.ground, expected.ground, atol=0.1)


@pytest.mark.slow
def test_export_round_trip_preserves_views(db, city, tmp_path):
    imported_db = Database.create(tmp_path / "imported")
    synth.run(db, synth.SynthSettings(length_m=30, dates=1, clips=0, panorama_width=768))
    report = export_folder(db, tmp_path / "out", (192, 106))
    assert report.frames == 8 * report.photos == 8 * len(db.photos)
    import_unblurred(imported_db, tmp_path / "out")
    for photo in imported_db.photos.list_rows()[3::7]:
        camera, rgb = load_posed_photo(imported_db, photo, imported_db.poses[photo.id], city.frame)
        expected = city.render(camera)
        assert cv2.PSNR(rgb, expected.rgb) > 24
        assert (
            np.median(np.abs(1 / load_depth(imported_db, photo.id).distance - 1 / expected.distance)) < 5e-4
        )
    index.run(imported_db)
    camera = city.camera(12, 128, 72, 70)
    street = Street(imported_db, city.frame)
    assert cv2.PSNR(next(render_path(street, [camera], Renderer())).rgb, city.render(camera).rgb) > 20
    closest_view = find_closest_view(street.views([camera]), camera)
    assert closest_view.camera.forward @ camera.forward > np.cos(np.pi / 8)
    with pytest.raises(InputError, match="new or empty directory"):
        export_folder(db, tmp_path / "out")
    with pytest.raises(InputError, match="other photos"):
        import_unblurred(db, tmp_path / "out")


def test_export_above_frame_limit_is_rejected_before_writing(db, frames_directory, tmp_path, monkeypatch):
    import_unblurred(db, frames_directory)
    monkeypatch.setattr("stages.exchange.exporter.MAX_FRAMES", 2)
    with pytest.raises(InputError, match=r"at most 2 frames.*--radius"):
        export_folder(db, tmp_path / "all")
    with pytest.raises(InputError, match=r"^Missing setting 'lon'$"):
        Area.load(lat=0, lon=None, radius=0.5)
    assert export_folder(db, tmp_path / "first", (64, 32), Area(lat=0, lon=0, radius=0.5)).frames == 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["db", "first"]


@pytest.mark.slow
def test_commands_import_and_export(frames_directory, run_swm, tmp_path):
    options = "--db", tmp_path / "db"
    run_swm("exchange", "import", frames_directory, *options, "--lat", 37.5, "--lon", 127, "--no-blur")
    result = run_swm("exchange", "export", tmp_path / "out", *options, "--json")
    assert json.loads(result.stdout) == {"photos": 3, "frames": 3}
    exported = PosedFolder(tmp_path / "out")
    origin = LocalFrame(37.5, 127).to_local(exported.metadata.lat, exported.metadata.lon)
    assert origin == pytest.approx([0, 0, 0], abs=1e-3)
    assert [array.shape[:2] for array in exported.load_frame(exported.frames[0])] == [(704, 1280)] * 2


@pytest.mark.slow
def test_import_is_blurred_by_default_and_stays_blurred(db, frames_directory, monkeypatch):
    patch_detector(monkeypatch)
    monkeypatch.setattr("stages.exchange.stage.load_networks", lambda name: None)
    import_unblurred(db, frames_directory)
    unblurred_gradients = compute_mean_gradients(db)
    info = ClipInfo("ab12", INTERPOLATED, 0, 10, 80, "", [])
    distance = np.ones((1, 8, 8), np.float32)
    save_clip(db, Clip(info, np.zeros((1, 8, 8, 3), np.uint8), distance, distance > 1, np.zeros((1, 4))))

    import_folder(db, PosedFolder(frames_directory), ImportSettings())
    blurred_gradients = compute_mean_gradients(db)
    assert (blurred_gradients < unblurred_gradients / 3).all() and list_clip_ids(db) == []
    import_unblurred(db, frames_directory)
    assert np.array_equal(compute_mean_gradients(db), blurred_gradients)


@pytest.mark.slow
def test_import_changes_nothing_if_detector_cannot_be_loaded(db, frames_directory, run_swm, tmp_path):
    import_unblurred(db, frames_directory)
    version = db.stages.compute_version()
    result = run_swm(
        "exchange", "import", frames_directory, "--db", db.root, "--detector", tmp_path, exit_code=2
    )
    assert "cannot be loaded" in result.stderr and db.stages.compute_version() == version


def test_import_does_not_restore_removed_photo_or_move_others(db, frames_directory):
    import_unblurred(db, frames_directory)
    (removed,) = remove.run(db, ["a.png"]).selected
    expected_poses = db.poses.list_rows()
    assert import_unblurred(db, frames_directory).photos == 2
    assert [photo.name for photo in db.photos.list_rows()] == ["b.png", "c.png"]
    assert db.poses.list_rows() == expected_poses and not db.get_item_path("photos", removed.id).exists()


def test_edited_frame_replaces_its_photo_and_derived_files(db, frames_directory, tmp_path):
    directory = shutil.copytree(frames_directory, tmp_path / "frames")
    import_unblurred(db, directory)
    (original,) = db.photos.list_rows(name="b.png")
    info = ClipInfo("ab12", INTERPOLATED, 0, 10, 80, "", [])
    distance = np.ones((1, 8, 8), np.float32)
    save_clip(db, Clip(info, np.zeros((1, 8, 8, 3), np.uint8), distance, distance > 1, np.zeros((1, 4))))
    paint_frame(directory / "images/b.png")
    assert import_unblurred(db, directory).photos == len(db.photos) == len(db.poses) == 3
    (edited,) = db.photos.list_rows(name="b.png")
    assert load_photo(db, edited.id)[:16].max() < 8
    assert list(db.root.rglob(f"{original.id}*")) == [] and list_clip_ids(db) == []


def test_frame_with_same_name_at_other_location_is_rejected(db, frames_directory, tmp_path):
    directory = shutil.copytree(frames_directory, tmp_path / "frames")
    import_unblurred(db, directory)
    expected_photos = db.photos.list_rows()
    paint_frame(directory / "images/b.png")
    shutil.copyfile(directory / "extrinsics/c.npy", directory / "extrinsics/b.npy")
    with pytest.raises(InputError, match="other photos"):
        import_unblurred(db, directory)
    assert db.photos.list_rows() == expected_photos


@pytest.mark.parametrize("change", ["edit", "rename"])
def test_import_does_not_restore_changed_removed_frame(change, db, frames_directory, tmp_path):
    directory = shutil.copytree(frames_directory, tmp_path / "frames")
    import_unblurred(db, directory)
    remove.run(db, ["c.png"])
    if change == "edit":
        paint_frame(directory / "images/c.png")
    else:
        for path in list(directory.glob("*/c.*")):
            path.rename(path.with_stem("d"))
    assert import_unblurred(db, directory).photos == 2
    assert [photo.name for photo in db.photos.list_rows()] == ["a.png", "b.png"]


def test_import_remembers_location_and_heading(db, frames_directory):
    import_unblurred(db, frames_directory, lat=37.5, lon=127, heading=40)
    expected_poses = db.poses.list_rows()
    import_unblurred(db, frames_directory)
    assert db.poses.list_rows() == expected_poses
