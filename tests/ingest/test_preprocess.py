"""Anonymization during ingest, and the metadata that reaches the database."""

import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image, ImageCms
from skimage.data import astronaut

from stages import synth
from stages.errors import InputError
from stages.ingest import Capture, IngestSettings, Tags
from stages.ingest.preprocess import ImagePolicy
from stages.ingest.source import PanoramaCrop
from stages.ingest.undistortion import CameraCalibration
from stages.store.clip_plans import PlannedClip, save_clip_plans
from stages.store.clips import list_clip_ids
from stages.store.database import Database
from stages.store.images import load_photo
from tests.support.anonymization import compute_gradient, make_noise_image
from tests.support.ingested_photos import store_clip
from tests.support.photos import SEOUL, compute_mean_error, make_xmp_packet, write_photo


def load_stored_images(db):
    return [load_photo(db, photo.id) for photo in db.photos.list_rows()]


@pytest.mark.slow
def test_real_detector_blurs_face_and_nothing_else(db, ingest_source, tmp_path):
    rgb = np.full((256, 640, 3), 120, np.uint8)
    rgb[:, :256] = astronaut()[::2, ::2]
    rgb[:, 500:] = make_noise_image(256, 140)[..., :1]
    ingest_source(write_photo(tmp_path / "photos/a.png", rgb))
    (stored_image,) = load_stored_images(db)
    face = np.s_[35:85, 90:135]
    assert compute_gradient(stored_image)[face].mean() < 0.2 * compute_gradient(rgb)[face].mean()
    assert compute_mean_error(stored_image[:, 400:], rgb[:, 400:]) < 1


def test_rerun_blurs_unblurred_photo_once(db, ingest_source, detector_inputs, tmp_path):
    photo = write_photo(tmp_path / "photos/a.png", make_noise_image(64, 96))
    ingest_source(photo, blur=False)
    assert not detector_inputs and compute_gradient(load_stored_images(db)[0]).mean() > 30
    assert ingest_source(photo).updated == 1 and compute_gradient(load_stored_images(db)[0]).mean() < 2
    assert ingest_source(photo).unchanged == 1 and len(detector_inputs) == 1


def test_unblurred_photos_are_reported_and_blurred_photos_stay_blurred(
    db, ingest_source, detector_inputs, tmp_path, caplog
):
    pixels = make_noise_image(64, 96)
    photo = write_photo(tmp_path / "a.png", pixels)
    other_photo = write_photo(tmp_path / "b.png", pixels[::-1])
    ingest_source(photo, blur=False)
    ingest_source(other_photo, blur=False)
    photo.write_bytes(photo.read_bytes() + b"edited tags")
    assert ingest_source(photo).photos == 2 and "1 photos stored earlier" in caplog.text
    ingest_source(photo, blur=False)
    assert sorted(compute_gradient(rgb).mean() < 2 for rgb in load_stored_images(db)) == [False, True]


@pytest.mark.parametrize("edit", [b"", b"edited tags"])
@pytest.mark.slow
def test_blurring_deletes_interpolated_clips_that_may_show_photo(
    db, ingest_source, detector_inputs, tmp_path, edit
):
    photo = write_photo(tmp_path / "photos/x/a.png")
    write_photo(tmp_path / "photos/y/b.png")
    ingest_source(tmp_path / "photos", blur=False)
    own_id, other_id = (row.id for row in sorted(db.photos.list_rows(), key=lambda row: row.name))
    unplanned_id = "0" * 20
    synthetic_id = "f" * 20
    for id in own_id, other_id, unplanned_id:
        store_clip(db, id)
    store_clip(db, synthetic_id, "vehicle")
    save_clip_plans(db, {id: [PlannedClip(id, id, id, 1)] for id in (own_id, other_id)})
    photo.write_bytes(photo.read_bytes() + edit)
    ingest_source(photo)
    assert list_clip_ids(db) == [other_id, synthetic_id]
    store_clip(db, unplanned_id)
    db.get_item_path("photos", next(row.id for row in db.photos.list_rows() if row.id != other_id)).unlink()
    ingest_source(photo)
    assert list_clip_ids(db) == [unplanned_id, other_id, synthetic_id]


def test_baseline_jpeg_stays_blurred_after_retagging(db, ingest_source, detector_inputs, tmp_path):
    for location, blur in ((1, 1), True), ((2, 2), False):
        photo = write_photo(tmp_path / "a.jpg", make_noise_image(128, 192), location=location, quality=30)
        assert (
            ingest_source(photo, blur=blur).photos == 1
            and compute_gradient(load_stored_images(db)[0]).mean() < 2
        )


def test_blurred_column_skips_anonymization(ingest_source, detector_inputs, tmp_path):
    blurred_cells = {"a.jpg": "Yes", "b.jpg": "no", "c.jpg": "", "d.jpg": "partly"}
    rows = [
        f"{write_photo(tmp_path / 'photos' / name).name},{SEOUL[0]},{SEOUL[1]},{blurred_cells[name]}"
        for name in blurred_cells
    ]
    (tmp_path / "photos/photos.csv").write_text("\n".join(["file,lat,lon,blurred", *rows]))
    (skip,) = ingest_source(tmp_path / "photos").skipped
    assert len(detector_inputs) == 2 and "'partly' is not yes or no" in skip.reason


def test_nothing_is_stored_without_detector(db, ingest_source, tmp_path):
    (tmp_path / "empty").mkdir()
    with pytest.raises(InputError, match=r"cannot be loaded.*--no-blur"):
        ingest_source(write_photo(tmp_path / "photos/a.jpg"), detector=str(tmp_path / "empty"))
    assert not list(db.root.rglob("*.jpg")) and len(db.photos) == 0


@pytest.mark.slow
def test_synthetic_photos_need_no_torch(tmp_path):
    settings = synth.SynthSettings(length_m=10, dates=1, clips=0, panorama_width=64)
    synth.run(Database.create(tmp_path / "truth"), settings, tmp_path / "photos")
    code = "import sys; sys.modules['torch'] = None; from swm_cli.app import main; main()"
    subprocess.run([sys.executable, "-c", code, "ingest", "photos", "--db", "db"], cwd=tmp_path, check=True)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "heic"])
def test_names_addresses_and_serial_numbers_are_not_stored(
    db, ingest_source, detector_inputs, tmp_path, suffix
):
    secret = "Kim-kim@example.org-SN0042"
    main = dict.fromkeys(["Artist", "Copyright", "ImageDescription", "HostComputer"], secret)
    camera = dict.fromkeys(["CameraOwnerName", "BodySerialNumber", "LensSerialNumber", "UserComment"], secret)
    creator = f'<rdf:Description xmlns:dc="http://purl.org/dc/elements/1.1/" dc:creator="{secret}"/>'
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    extras = {"xmp": make_xmp_packet(creator), "comment": secret, "icc_profile": profile}
    photo = write_photo(
        tmp_path / secret / f"a.{suffix}", main=main | {"Make": "Acme"}, camera=camera, **extras
    )
    assert secret.encode() in photo.read_bytes()
    ingest_source(photo.parent)
    (row,) = db.photos.list_rows()
    assert (row.device, row.author) == ("Acme", "")
    assert not [
        path for path in db.root.rglob("*") if path.is_file() and secret.encode() in path.read_bytes()
    ]
    with Image.open(db.get_item_path("photos", row.id)) as stored_image:
        assert [name for name, _ in stored_image.applist] == ["APP0", "COM"]
        assert json.loads(stored_image.info["comment"]) == {
            "blurred": True,
            "masked": False,
            "max_width": 2048,
        }


@pytest.mark.parametrize(
    ("projection", "geometry", "blur", "expected"),
    [
        ("perspective", {}, True, "02dedb18b4382137e3f6"),
        ("equirectangular", {"crop": PanoramaCrop(0.1, 0.2, 0.5, 0.25)}, False, "486092a1b1051f8eb2a4"),
        (
            "perspective",
            {"calibration": CameraCalibration(96, 64, (80, 81), (48, 31), (0.1,))},
            True,
            "966a40c44b0b55011e2d",
        ),
        ("equirectangular", {}, True, "608822fda02ef2e51efa"),
    ],
)
def test_preprocessing_fingerprints_match_stored_databases(db, projection, geometry, blur, expected):
    capture = Capture("a", "a", "", "", Tags(projection=projection), bytes, **geometry)
    assert ImagePolicy(db, IngestSettings()).compute_fingerprint(capture, 2048, blur) == expected
