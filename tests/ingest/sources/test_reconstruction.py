import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

from stages.errors import InputError
from stages.geometry.geodesy import GeoPose, LocalFrame
from stages.store.images import load_mask, load_photo
from stages.store.imported_poses import list_imported_poses
from tests.support.ingestion import ingest_unblurred
from tests.support.landmarks import (
    LANDMARKS,
    compute_reprojection_error,
    draw_landmarks,
    make_rotation,
    project_with_distortion,
)
from tests.support.photos import SEOUL, write_photo
from tests.support.sfm_models import (
    OPENCV_CAMERA,
    POSITIONS,
    RADIAL_CAMERA,
    ROTATIONS,
    write_colmap,
    write_opensfm,
)

LOCAL_FRAME = LocalFrame(*SEOUL)
RADIAL_INTRINSICS = {"focal": 200, "center": (120, 80), "k1": 0.2}
BROWN_INTRINSICS = {"focal": (200, 210), "center": (126, 75), "k1": -0.2, "k2": 0.05, "p1": 0.02, "p2": -0.03}
FISHEYE_INTRINSICS = {"focal": 150, "center": (118, 83), "k1": 0.1, "is_fisheye": True}


def write_images(directory, intrinsics, has_gps=True, orientation=1, rotations=ROTATIONS):
    """Write five photos, panoramas if `intrinsics` is None. Return the rotations of their stored pixels."""
    rotations = rotations @ make_rotation("z", {1: 0, 6: 90, 3: 180, 8: 270}[orientation])
    for index, (rotation, position) in enumerate(zip(rotations, POSITIONS, strict=True)):
        points = (LANDMARKS - position) @ rotation
        if intrinsics:
            rgb = draw_landmarks(project_with_distortion(points, **intrinsics), (240, 160))
        else:
            x, y, z = points.T
            angles = np.stack([np.arctan2(x, z), np.arctan2(y, np.hypot(x, z))], axis=1)
            rgb = draw_landmarks(angles / np.pi * 200 + (200, 100), (400, 200))
        lat, lon, alt = LOCAL_FRAME.to_geodetic(position).tolist()
        tags = {"location": (lat, lon), "gps": {"GPSAltitude": alt}} if has_gps else {"location": None}
        write_photo(directory / f"images/day 1/{index}.png", rgb, main={"Orientation": orientation}, **tags)
    return rotations


def to_arbitrary_frame(rotations):
    """Return the rotations and positions of the cameras in a frame with another scale, origin and up."""
    world_rotation = Rotation.from_rotvec([1.2, -0.7, 2.0]).as_matrix()
    return world_rotation @ rotations, 0.07 * POSITIONS @ world_rotation.T + (3, -1, 5)


def compute_max_error(db):
    """Return the maximum reprojection error, in pixels, of the stored photos at their catalog poses."""
    photos = db.photos.list_rows()
    assert len(photos) == len(POSITIONS)
    errors = []
    for photo in photos:
        assert abs(photo.roll) < 10
        pose = GeoPose(photo.lat, photo.lon, photo.alt, photo.heading, photo.pitch, photo.roll)
        camera = LOCAL_FRAME.create_camera(pose, photo.width, photo.height, photo.hfov)
        errors.append(compute_reprojection_error(load_photo(db, photo.id), camera))
    return max(errors)


@pytest.mark.parametrize(
    ("camera", "intrinsics"),
    [
        (RADIAL_CAMERA, RADIAL_INTRINSICS),
        (OPENCV_CAMERA, BROWN_INTRINSICS),
        ("OPENCV_FISHEYE 240 160 150 150 118 83 0.1 0 0 0", FISHEYE_INTRINSICS),
        ("EQUIRECTANGULAR 400 200 400 200", None),
    ],
)
@pytest.mark.slow
def test_colmap_model_is_aligned_to_gps(camera, intrinsics, db, tmp_path):
    write_colmap(tmp_path, camera, *to_arbitrary_frame(write_images(tmp_path, intrinsics)))
    assert ingest_unblurred(db, tmp_path).posed == 5
    assert compute_max_error(db) < 0.3


@pytest.mark.parametrize("orientation", [6, 3, 8])
@pytest.mark.slow
def test_pose_is_rotated_with_exif_orientation(orientation, db, tmp_path):
    rotations = write_images(tmp_path, BROWN_INTRINSICS, has_gps=False, orientation=orientation)
    model = write_colmap(tmp_path, OPENCV_CAMERA, rotations, POSITIONS - (0, 0, 9))
    ingest_unblurred(db, model, origin=(*SEOUL, 9), max_width=150)
    assert compute_max_error(db) < 0.3


@pytest.mark.parametrize(
    ("camera", "intrinsics"),
    [
        (
            {"focal": 0.85, "k1": -0.1, "k2": 0.02},
            {"focal": 204, "center": (120, 80), "k1": -0.1, "k2": 0.02},
        ),
        (
            {"projection_type": "brown", "focal_x": 200 / 240, "focal_y": 210 / 240, "c_x": 6 / 240}
            | {"c_y": -5 / 240, "k1": -0.2, "k2": 0.05, "k3": 0, "p1": 0.02, "p2": -0.03},
            BROWN_INTRINSICS,
        ),
        ({"projection_type": "spherical"}, None),
    ],
)
@pytest.mark.slow
def test_opensfm_model_uses_its_reference_origin(camera, intrinsics, db, tmp_path):
    rotations = write_images(tmp_path, intrinsics, has_gps=False, rotations=ROTATIONS @ make_rotation("z", 6))
    write_opensfm(tmp_path, camera, rotations, POSITIONS - (0, 0, 30), (*SEOUL, 30))
    ingest_unblurred(db, tmp_path / "reconstruction.json")
    assert compute_max_error(db) < 0.3


@pytest.mark.slow
def test_model_without_gps_needs_photos_csv(run_swm, db, tmp_path):
    rotations = write_images(tmp_path, {"focal": 204, "center": (120, 80)}, has_gps=False)
    write_opensfm(tmp_path, {"focal": 0.85}, *to_arbitrary_frame(rotations), (0, 0, 0))
    with pytest.raises(InputError, match="cannot be geo-referenced: 0 of its photos"):
        ingest_unblurred(db, tmp_path)
    rows = [
        "{}.png,{},{},{}".format(index, *LOCAL_FRAME.to_geodetic(POSITIONS[index])) for index in (0, 2, 4)
    ]
    (tmp_path / "images/photos.csv").write_text("\n".join(["file,lat,lon,alt", *rows]))
    assert "Next: swm depth" in run_swm("ingest", tmp_path, "--no-blur", "--db", db.root).stderr
    assert len(list_imported_poses(db)) == len(db.photos) == 5
    assert compute_max_error(db) < 0.3


def test_rerun_remembers_origin(db, tmp_path):
    model = write_colmap(tmp_path, RADIAL_CAMERA, write_images(tmp_path, RADIAL_INTRINSICS), POSITIONS)
    ingest_unblurred(db, model, origin=(10, 20, 0))
    assert ingest_unblurred(db, model).updated == 0
    assert db.photos.list_rows()[0].lat == pytest.approx(10, abs=0.01)


def test_names_select_only_listed_photos_and_masks_are_undistorted(db, tmp_path):
    model = write_colmap(tmp_path, RADIAL_CAMERA, write_images(tmp_path, RADIAL_INTRINSICS), POSITIONS)
    write_photo(tmp_path / "outside.png")
    write_photo(tmp_path / "images/day 1/3.png", np.zeros((160, 160, 3), np.uint8))
    Image.fromarray(np.tile(np.arange(240) > 120, (160, 1))).save(tmp_path / "images/day 1/mask.png")
    text = (model / "images.txt").read_text()
    text = text.replace("day 1/1.png", "../outside.png").replace("day 1/2.png", f"{tmp_path}/outside.png")
    (model / "images.txt").write_text(text)
    report = ingest_unblurred(db, model, origin=(*SEOUL, 0))
    assert report.added == 2
    assert ["no such photo" in skip.reason for skip in report.skipped] == [True, False, True]
    assert "aspect ratio" in report.skipped[1].reason
    assert load_mask(db, db.photos.list_rows()[0].id).mean() == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize(
    ("camera", "message"),
    [
        ("FOV 240 160 200 200 120 80 0.9", "image_undistorter"),
        ("PINHOLE 240 160 200 120 80", "needs 4 parameters"),
        ("PINHOLE 240 160 nan 200 120 80", "not plausible"),
        (RADIAL_CAMERA, "no directory images/"),
    ],
)
def test_unreadable_model_reports_reason(camera, message, db, tmp_path):
    with pytest.raises(InputError, match=message):
        ingest_unblurred(db, write_colmap(tmp_path, camera, ROTATIONS, POSITIONS))
