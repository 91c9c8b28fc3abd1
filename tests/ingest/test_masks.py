"""Masked pixels and the nadir of a panorama are erased, and a blurred photo never becomes unblurred."""

import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest
from PIL import Image
from skimage.data import astronaut

from stages import check
from stages.depth.sfm.features import extract_features
from stages.errors import CorruptFileError
from stages.ingest import IngestSettings, run
from stages.store.clips import list_clip_ids
from stages.store.database import Database
from stages.store.erasure import erase_pixels
from stages.store.images import is_user_mask, load_mask, load_photo, save_mask, save_photo
from stages.store.ingest_tables import IngestTables
from stages.store.signatures import format_image_signatures
from tests.support.anonymization import NO_DETECTIONS, compute_gradient, make_noise_image, patch_detector
from tests.support.ingested_photos import store_interpolated_clip
from tests.support.photos import compute_mean_error, make_image, write_photo

MAGENTA = 255, 0, 255
SECRET_REGION = np.s_[21:43, 29:61]


def create_secret_image():
    """Return a gray image with a magenta region, and the mask that covers the region."""
    rgb = np.full((64, 96, 3), 140, np.uint8)
    valid_mask = np.ones((64, 96), bool)
    rgb[SECRET_REGION] = MAGENTA
    valid_mask[SECRET_REGION] = False
    return rgb, valid_mask


def measure_saturation(rgb):
    return np.ptp(rgb, axis=-1).max()


def read_stored_pixels(db, photo_id):
    with Image.open(db.get_item_path("photos", photo_id)) as image:
        return np.array(image)


def downgrade_photo(db, photo_id, rgb):
    """Store `rgb` as swm 0.2 did: with no metadata, and with the pixels under the mask."""
    save_photo(db, photo_id, rgb)
    tables = IngestTables(db)
    record = replace(tables.stored_images[photo_id], file_signatures=format_image_signatures(db, photo_id))
    tables.stored_images.write_rows([record])
    tables.migrations.delete_rows([row.id for row in tables.migrations.list_rows()])


@pytest.fixture
def masked_id(db, ingest_source, tmp_path):
    rgb, valid_mask = create_secret_image()
    write_photo(tmp_path / "photos/a.png", rgb)
    Image.fromarray(valid_mask).save(tmp_path / "photos/a.mask.png")
    ingest_source(tmp_path / "photos", blur=False)
    return db.photos.list_rows()[0].id


def test_masked_pixels_are_erased_without_fringes(db, masked_id):
    assert np.abs(read_stored_pixels(db, masked_id).astype(int) - 140).max() <= 3


@pytest.mark.parametrize("shape", [(64, 96), (33, 47), (1, 9)])
def test_erasure_depends_only_on_valid_pixels(shape):
    rgb = make_noise_image(*shape)
    valid_mask = np.random.default_rng(1).random(shape) > 0.7
    erased = erase_pixels(rgb, valid_mask)
    assert np.array_equal(erased[valid_mask], rgb[valid_mask])
    assert np.array_equal(erased, erase_pixels(np.where(valid_mask[..., None], rgb, 255 - rgb), valid_mask))


def test_erasure_preserves_features_of_valid_pixels(db, ingest_source, tmp_path):
    rgb = astronaut()[:256, 100:420]
    valid_mask = np.arange(256)[:, None].repeat(320, 1) < 200
    write_photo(tmp_path / "photos/a.png", rgb)
    Image.fromarray(valid_mask).save(tmp_path / "photos/mask.png")
    ingest_source(tmp_path / "photos", blur=False)
    (photo,) = db.photos.list_rows()
    erased = extract_features(db, photo, 1, 5000)
    save_photo(db, photo.id, rgb)
    db.get_item_path("masks", photo.id).unlink()
    (db.root / "ingest.sqlite").unlink()
    original = extract_features(db, photo, 1, 5000)
    is_valid = original.keypoints[:, 1] / original.pixel_size + 128 < 200
    similarity = (original.descriptors[is_valid] @ erased.descriptors.T).max(axis=1)
    assert (similarity > 0.95).mean() > 0.85


def test_transparent_pixels_are_erased(db, ingest_source, tmp_path):
    rgb, valid_mask = create_secret_image()
    ingest_source(write_photo(tmp_path / "a.png", np.dstack([rgb, valid_mask * np.uint8(255)])), blur=False)
    assert measure_saturation(read_stored_pixels(db, db.photos.list_rows()[0].id)) <= 3


def test_adding_a_mask_deletes_the_interpolated_clips(db, ingest_source, tmp_path):
    ingest_source(write_photo(tmp_path / "photos/a.png").parent, blur=False)
    store_interpolated_clip(db, db.photos.list_rows()[0].id)
    Image.fromarray(create_secret_image()[1]).save(tmp_path / "photos/mask.png")
    ingest_source(tmp_path / "photos", blur=False)
    assert list_clip_ids(db) == []


@pytest.mark.parametrize("max_width", [None, 48, 30])
def test_photo_of_earlier_release_is_erased_at_load(db, masked_id, max_width):
    downgrade_photo(db, masked_id, create_secret_image()[0])
    assert measure_saturation(load_photo(db, masked_id, max_width)) < 30


@pytest.mark.parametrize("is_user_drawn", [True, False])
def test_photo_of_earlier_release_is_rewritten_without_its_source(
    db, ingest_source, masked_id, tmp_path, is_user_drawn
):
    rgb, valid_mask = create_secret_image()
    save_mask(db, masked_id, valid_mask, is_user_mask=is_user_drawn)
    downgrade_photo(db, masked_id, rgb)
    store_interpolated_clip(db, masked_id)
    shutil.rmtree(tmp_path / "photos")
    ingest_source(write_photo(tmp_path / "other/b.png"), blur=False)
    assert measure_saturation(read_stored_pixels(db, masked_id)) < 30
    assert list_clip_ids(db) == []


@pytest.mark.parametrize("is_from_earlier_release", [False, True])
def test_missing_mask_is_reported_until_it_is_restored(
    db, ingest_source, masked_id, tmp_path, is_from_earlier_release
):
    if is_from_earlier_release:
        downgrade_photo(db, masked_id, create_secret_image()[0])
    shutil.rmtree(db.root / "masks")
    assert [finding.file for finding in check.run(db).damaged] == [db.get_item_path("masks", masked_id)]
    ingest_source(write_photo(tmp_path / "other/b.png"), blur=False)
    for load in load_photo, load_mask:
        with pytest.raises(CorruptFileError, match=rf"{masked_id}\.png is corrupt or missing"):
            load(db, masked_id)
    ingest_source(tmp_path / "photos", blur=False)
    assert check.run(db).damaged == []


@pytest.mark.parametrize("blur", [True, False])
def test_nadir_is_redacted_unless_blurring_is_off(db, ingest_source, tmp_path, monkeypatch, blur):
    patch_detector(monkeypatch, NO_DETECTIONS)
    rgb = np.full((90, 180, 3), 140, np.uint8)
    rgb[:70] = make_noise_image(70, 180)[..., :1]
    rgb[70:] = MAGENTA  # From 50 degrees below the horizon
    ingest_source(write_photo(tmp_path / "a.png", rgb), blur=blur)
    photo_id = db.photos.list_rows()[0].id
    stored = read_stored_pixels(db, photo_id)
    valid_mask = load_mask(db, photo_id)
    assert compute_mean_error(stored[:64], rgb[:64]) < 2
    if blur:
        assert measure_saturation(stored) <= 3
        assert valid_mask[:70].all() and not valid_mask[70:].any() and not is_user_mask(db, photo_id)
    else:
        assert valid_mask is None and measure_saturation(stored) > 200


@pytest.mark.parametrize("is_from_earlier_release", [False, True])
@pytest.mark.parametrize("settings", [{}, {"max_width": 64}])
def test_blurred_photo_stays_blurred_without_ingest_tables(
    db, ingest_source, detector_inputs, tmp_path, is_from_earlier_release, settings
):
    source = write_photo(tmp_path / "a.png", make_noise_image(64, 96))
    ingest_source(source)
    photo_id = db.photos.list_rows()[0].id
    if is_from_earlier_release:
        downgrade_photo(db, photo_id, load_photo(db, photo_id))
    (db.root / "ingest.sqlite").unlink()
    run(Database.create(db.root), [source], IngestSettings(blur=False, **settings))
    assert compute_gradient(load_photo(db, photo_id)).mean() < 3
    assert IngestTables(db).stored_images[photo_id].anonymization == "blurred"


@pytest.mark.parametrize("has_blurred_patch", [False, True])
def test_legacy_photo_without_record_is_compared_with_source(
    db, ingest_source, detector_inputs, tmp_path, has_blurred_patch
):
    rgb = make_image() // 2 + make_noise_image(64, 96) // 4
    source = write_photo(tmp_path / "a.png", rgb)
    ingest_source(source, blur=False)
    if has_blurred_patch:
        rgb[10:16, 10:16] = cv2.blur(rgb, (5, 5))[10:16, 10:16]
    downgrade_photo(db, db.photos.list_rows()[0].id, rgb)
    (db.root / "ingest.sqlite").unlink()
    run(Database.create(db.root), [source], IngestSettings(blur=False))
    assert len(detector_inputs) == has_blurred_patch
