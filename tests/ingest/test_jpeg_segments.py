"""The bytes that are stored for a JPEG file."""

import numpy as np
import pytest
from PIL import Image
from PIL.JpegImagePlugin import get_sampling

from stages.ingest.jpeg_segments import strip_jpeg_metadata
from stages.store.images import load_photo
from tests.support.photos import compute_mean_error, make_image, write_photo

SIZE = 192, 128


@pytest.mark.parametrize(
    "save_options", [{}, {"optimize": True}, {"restart_marker_blocks": 3}, {"subsampling": 0}]
)
def test_baseline_jpeg_keeps_pixels_and_loses_metadata(directory, db, ingest_single_photo, save_options):
    path = write_photo(
        directory / "a.jpg",
        make_image(size=SIZE),
        main={"Artist": "secret"},
        comment="secret",
        **save_options,
    )
    path.write_bytes(path.read_bytes() + b"a secret video\xff\xd9")
    id = ingest_single_photo().id
    with Image.open(path) as source:
        assert np.array_equal(load_photo(db, id), source)
    assert b"secret" not in db.get_item_path("photos", id).read_bytes()


@pytest.mark.parametrize("save_options", [{"progressive": True}, {"keep_rgb": True}])
def test_non_baseline_jpeg_is_reencoded(directory, db, ingest_single_photo, save_options):
    path = write_photo(directory / "a.jpg", make_image(size=SIZE), quality=95, **save_options)
    assert strip_jpeg_metadata(path.read_bytes()) is None
    assert compute_mean_error(load_photo(db, ingest_single_photo().id), make_image(size=SIZE)) < 2


def test_comment_after_scan_is_dropped(directory, db, ingest_single_photo):
    path = write_photo(directory / "a.jpg", make_image(size=SIZE))
    path.write_bytes(path.read_bytes()[:-2] + b"\xff\xfe\x00\x08secret\xff\xd9")
    assert b"secret" not in db.get_item_path("photos", ingest_single_photo().id).read_bytes()


@pytest.mark.slow
def test_large_baseline_jpeg_is_reencoded_at_lower_quality(directory, db, ingest_single_photo):
    sensor_noise = np.random.default_rng(0).integers(0, 4, (1500, 3000, 3), np.uint8)
    pixels = make_image(size=(3000, 1500)) // 2 + sensor_noise
    path = write_photo(directory / "a.jpg", pixels, quality=100, subsampling=0)
    id = ingest_single_photo().id
    with Image.open(db.get_item_path("photos", id)) as stored_image:
        assert get_sampling(stored_image) == 2 and compute_mean_error(load_photo(db, id), pixels) < 2
    assert db.get_item_path("photos", id).stat().st_size < path.stat().st_size / 4
