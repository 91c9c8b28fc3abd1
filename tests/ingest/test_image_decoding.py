"""Orientation, color, size and masks of stored images, and invalid image files."""

import struct

import numpy as np
import pytest
from PIL import Image, ImageCms

from stages.errors import InputError
from stages.store.images import load_mask, load_photo
from tests.support.photos import SEOUL, compute_mean_error, make_gpano_packet, make_image, write_photo

IMAGE = make_image()
PALETTE = Image.fromarray(IMAGE).quantize()
# How a camera stores the upright image for each EXIF orientation.
PIXELS_BY_ORIENTATION = {
    0: IMAGE,
    1: IMAGE,
    2: IMAGE[:, ::-1],
    3: IMAGE[::-1, ::-1],
    4: IMAGE[::-1],
    5: IMAGE.swapaxes(0, 1),
    6: np.rot90(IMAGE),
    7: IMAGE[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(IMAGE, -1),
}


@pytest.mark.parametrize("orientation", PIXELS_BY_ORIENTATION)
def test_every_orientation_is_stored_upright(directory, db, ingest_single_photo, orientation):
    write_photo(
        directory / "a.jpg", PIXELS_BY_ORIENTATION[orientation], main={"Orientation": orientation}, quality=95
    )
    assert compute_mean_error(load_photo(db, ingest_single_photo().id), IMAGE) < 3


@pytest.mark.parametrize(
    "name", ["a.JPG", "a.jpeg", "a.png", "a.webp", "a.HEIC", "a.tif", "세종대로 사진 1.jpg"]
)
def test_all_formats_give_same_photo(directory, db, ingest_single_photo, name):
    quality = {} if name.endswith("tif") else {"quality": 95}
    write_photo(
        directory / name,
        PIXELS_BY_ORIENTATION[6],
        main={"Orientation": 6},
        camera={"FocalLengthIn35mmFilm": 18},
        **quality,
    )
    photo = ingest_single_photo()
    assert photo.name == name
    assert (photo.lat, photo.lon, photo.hfov) == pytest.approx((*SEOUL, 90))
    assert compute_mean_error(load_photo(db, photo.id), IMAGE) < 4


@pytest.mark.parametrize(
    ("name", "image", "expected"),
    [
        ("gray.jpg", IMAGE[..., 0], IMAGE[..., [0, 0, 0]]),
        ("deep.png", IMAGE[..., 0] * np.uint16(257), IMAGE[..., [0, 0, 0]]),
        ("print.jpg", Image.fromarray(IMAGE).convert("CMYK"), IMAGE),
        ("palette.png", PALETTE, np.asarray(PALETTE.convert("RGB"))),
        ("alpha.png", Image.fromarray(IMAGE).convert("RGBA"), IMAGE),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_all_color_modes_convert_to_rgb(directory, db, ingest_single_photo, name, image, expected):
    write_photo(directory / name, image, quality=95)
    id = ingest_single_photo().id
    assert compute_mean_error(load_photo(db, id), expected) < 6
    assert load_mask(db, id) is None


def test_mpo_with_trailer_gives_first_image(directory, db, ingest_single_photo):
    mpo_options = {"format": "MPO", "save_all": True, "append_images": [Image.new("RGB", (48, 32))]}
    with write_photo(directory / "a.jpg", IMAGE, quality=95, **mpo_options).open("ab") as stream:
        stream.write(b"a motion photo's video")
    assert compute_mean_error(load_photo(db, ingest_single_photo().id), IMAGE) < 3


def test_icc_profile_is_applied(directory, db, ingest_single_photo):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = profile.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
    renamed = swapped.replace("sRGB".encode("utf-16-be"), "sBGR".encode("utf-16-be"))
    write_photo(directory / "a.png", IMAGE[..., ::-1], icc_profile=renamed)
    assert compute_mean_error(load_photo(db, ingest_single_photo().id), IMAGE) < 2


@pytest.mark.parametrize(
    ("name", "size", "orientation", "stored"),
    [
        ("a.jpg", (600, 400), 1, (96, 64)),
        ("a.jpg", (720, 480), 1, (90, 60)),
        ("a.png", (720, 480), 1, (96, 64)),
        ("a.jpg", (900, 600), 6, (96, 144)),
        ("a.jpg", (1200, 600), 1, (200, 100)),
    ],
)
def test_stored_width_is_capped(directory, db, ingest_single_photo, name, size, orientation, stored):
    write_photo(directory / name, make_image(size=size), main={"Orientation": orientation}, quality=95)
    photo = ingest_single_photo(max_width=96, max_panorama_width=200)
    assert (photo.width, photo.height) == stored
    expected = make_image(size=stored) if orientation == 1 else np.rot90(make_image(size=stored[::-1]), -1)
    assert compute_mean_error(load_photo(db, photo.id), expected) < 3


@pytest.mark.filterwarnings("error")
@pytest.mark.slow
def test_16384_pixel_panorama_is_decoded_without_warning(directory, ingest_single_photo):
    write_photo(directory / "a.jpg", Image.new("L", (16384, 8192), 90))
    photo = ingest_single_photo(max_panorama_width=2048)
    assert (photo.projection, photo.width, photo.height) == ("equirectangular", 2048, 1024)


@pytest.mark.parametrize(
    ("left", "tag_scale"), [(40, 1), (40, 8), (200, 1)], ids=["plain", "resized", "seam"]
)
def test_partial_panorama_is_padded_and_masked(directory, db, ingest_single_photo, left, tag_scale):
    full = make_image(size=(256, 128))
    expected_mask = np.zeros((128, 256), bool)
    columns = np.arange(left, left + 120) % 256
    expected_mask[20:84, columns] = True
    sizes = {"FullPanoWidth": 256, "CroppedAreaLeft": left, "CroppedAreaTop": 20}
    sizes |= {"CroppedAreaImageWidth": 120, "CroppedAreaImageHeight": 64}
    packet = make_gpano_packet(**{f"{name}Pixels": size * tag_scale for name, size in sizes.items()})
    write_photo(directory / "a.jpg", full[20:84, columns], xmp=packet, quality=95)
    id = ingest_single_photo().id
    assert np.array_equal(load_mask(db, id), expected_mask)
    assert compute_mean_error(load_photo(db, id)[expected_mask], full[expected_mask]) < 2


def test_panorama_without_crop_tags_is_centered_on_horizon(directory, db, ingest_single_photo):
    write_photo(directory / "a.jpg", make_image(size=(256, 64)), xmp=make_gpano_packet())
    mask = load_mask(db, ingest_single_photo().id)
    assert mask.shape == (128, 256) and mask[32:96].all() and mask.sum() == 256 * 64


def test_mask_files_are_matched_by_name(directory, db, run_ingest):
    lower, left = np.ones((2, 32, 48), bool)
    lower[24:] = False
    left[:, :12] = False
    for name in "a.jpg", "B.jpg", "c.jpg":
        write_photo(directory / name)
    Image.fromarray(lower).save(directory / "mask.png")
    Image.fromarray(left.view(np.uint8)).save(directory / "b.mask.png")
    Image.fromarray(np.dstack([0 * left, 255 * ~left]).astype(np.uint8)).save(directory / "c.jpg.mask.png")
    assert run_ingest().skipped == []
    for photo, mask in zip(db.photos.list_rows(), (lower, left, left), strict=True):
        assert np.array_equal(load_mask(db, photo.id), mask.repeat(2, 0).repeat(2, 1))


def test_transparent_pixels_are_masked(directory, db, ingest_single_photo):
    opaque = np.tri(64, 96, dtype=bool)
    write_photo(directory / "a.png", np.dstack([IMAGE, opaque * np.uint8(255)]))
    assert np.array_equal(load_mask(db, ingest_single_photo().id), opaque)


@pytest.mark.parametrize(
    ("size", "color", "reason"), [((64, 96), 255, "aspect ratio"), ((96, 64), 0, "all black")]
)
def test_invalid_mask_skips_photo(directory, run_ingest, size, color, reason):
    write_photo(directory / "a.jpg")
    Image.new("L", size, color).save(directory / "mask.png")
    with pytest.raises(InputError, match=f"mask.png cannot be used: .*{reason}"):
        run_ingest()


def patch_jpeg_size(path, width, height):
    """Overwrite the size in the header of a JPEG file."""
    data = path.read_bytes()
    offset = data.index(b"\xff\xc0") + 5
    path.write_bytes(data[:offset] + struct.pack(">HH", height, width) + data[offset + 4 :])


def test_invalid_files_are_skipped_with_reason(directory, db, run_ingest):
    valid_data = write_photo(directory / "good.jpg").read_bytes()
    contents_by_name = {
        "cut.jpg": valid_data[:-200],
        "empty.jpg": b"",
        "page.jpg": b"<html>",
        "good copy.jpg": valid_data,
    }
    contents_by_name |= {
        "drive.MP4": b"",
        "raw.dng": b"",
        "._good.jpg": b"\0\5",
        "Thumbs.db": b"",
        "notes.txt": b"",
    }
    contents_by_name |= {
        "zeroed.jpg": valid_data[:-200] + bytes(20_000),
        "cut.png": write_photo(directory / "cut.png").read_bytes()[:-500],
    }
    for name, data in contents_by_name.items():
        (directory / name).write_bytes(data)
    patch_jpeg_size(write_photo(directory / "large.jpg"), 13000, 13000)
    patch_jpeg_size(write_photo(directory / "huge.jpg"), 60000, 60000)
    with write_photo(directory / "heavy.jpg").open("ab") as sparse:
        sparse.truncate(1_000_000_001)
    (directory / "link.jpg").symlink_to("missing.jpg")
    write_photo(directory / "icon.png", make_image(size=(8, 8)))
    write_photo(directory / "square.jpg", make_image(size=(64, 64)), xmp=make_gpano_packet())
    write_photo(directory / "tube.jpg", xmp=make_gpano_packet().replace(b"equirectangular", b"cylindrical"))
    write_photo(directory / "torn.jpg", xmp=make_gpano_packet()[:-30])
    write_photo(
        directory / "recut.jpg",
        xmp=make_gpano_packet(FullPanoWidthPixels=400, CroppedAreaImageHeightPixels=20),
    )
    reasons = {skip.file: skip.reason for skip in run_ingest().skipped}
    expected = {
        "cut.jpg": "truncated",
        "cut.png": "truncated",
        "zeroed.jpg": "truncated",
        "empty.jpg": "empty",
        "page.jpg": "not a JPEG",
        "good copy.jpg": "duplicate of good.jpg",
        "drive.MP4": "video",
        "raw.dng": "export it as JPEG",
        "large.jpg": "160 million",
        "huge.jpg": "160 million",
        "heavy.jpg": "1000 MB",
        "link.jpg": "broken link",
        "icon.png": "8x8",
        "square.jpg": "2:1",
        "tube.jpg": "cylindrical",
        "torn.jpg": "GPano tags are corrupt",
        "recut.jpg": "400x20",
    }
    assert reasons.keys() == expected.keys()
    assert [reasons[name] for name, fragment in expected.items() if fragment not in reasons[name]] == []
    assert [photo.name for photo in db.photos.list_rows()] == ["good.jpg"]


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "heic", "tif"])
def test_random_corruption_never_aborts_run(directory, db, run_ingest, suffix):
    tags = {"camera": {"DateTimeOriginal": "2024:05:31 21:00:00"}, "main": {"Orientation": 6, "Make": "A"}}
    valid_data = write_photo(directory / f"clean.{suffix}", make_image(size=(48, 32)), **tags).read_bytes()
    rng = np.random.default_rng(0)
    for index in range(60):
        data = np.frombuffer(valid_data, np.uint8).copy()
        data[rng.integers(0, min(len(data), 700), 3)] = rng.integers(0, 256, 3)
        (directory / f"{index}.{suffix}").write_bytes(data.tobytes())
    report = run_ingest()
    assert report.added + len(report.skipped) == 61
    for photo in db.photos.list_rows():
        assert abs(photo.lat) <= 90 and load_photo(db, photo.id).shape == (photo.height, photo.width, 3)
