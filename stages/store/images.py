"""Stored photos and masks, and their undistortion."""

import io

import cv2
import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from stages.geometry.cameras import Camera
from stages.geometry.geodesy import LocalFrame
from stages.store.directory import DatabaseDirectory
from stages.store.erasure import erase_pixels, shrink_mask
from stages.store.ingest_tables import has_recorded_mask
from stages.store.layout import OBJECT_ITEM_TYPES
from stages.store.photo_metadata import PhotoMetadata, embed_metadata, parse_metadata, read_metadata
from stages.store.schema import Photo, Pose
from stages.utils.integrity import append_checksum, verify_checksum

JPEG_END_MARKER = b"\xff\xd9"
"""An interrupted write can leave zeros instead of the end of a file, and decoders accept those silently."""

_JPEG_TAIL_BYTES = 10  # The end marker, followed by the checksum trailer if there is one.
_PADDING_ONLY_KEY = "padding only"

# JPEG quality, chroma subsampling, and the typical bits per pixel that result. A large image is downsampled
# for display, which hides compression artifacts.
_SMALL_IMAGE_ENCODING = 95, "4:4:4", 4
_LARGE_IMAGE_ENCODING = 85, "4:2:0", 1
_MAX_SMALL_IMAGE_PIXELS = 2048 * 2048

# Despite their names, these flags only set the factor by which the decoder downsamples.
_DOWNSAMPLING_FLAGS = {
    8: cv2.IMREAD_REDUCED_GRAYSCALE_8,
    4: cv2.IMREAD_REDUCED_GRAYSCALE_4,
    2: cv2.IMREAD_REDUCED_GRAYSCALE_2,
    1: 0,
}


def encode_photo(rgb: np.ndarray, jpeg: bytes | None = None) -> bytes:
    """Encode `rgb` (H, W, 3) uint8 as JPEG.

    `jpeg` is an existing encoding of the same pixels. It is returned unless encoding again would be smaller.
    """
    pixel_count = rgb.shape[0] * rgb.shape[1]
    is_large = pixel_count > _MAX_SMALL_IMAGE_PIXELS
    quality, subsampling, bits_per_pixel = _LARGE_IMAGE_ENCODING if is_large else _SMALL_IMAGE_ENCODING
    if jpeg and 8 * len(jpeg) <= bits_per_pixel * pixel_count:
        return jpeg
    buffer = io.BytesIO()
    Image.fromarray(rgb).save(buffer, "JPEG", quality=quality, subsampling=subsampling)
    return buffer.getvalue()


def save_photo(
    db: DatabaseDirectory,
    id: str,
    rgb: np.ndarray,
    jpeg: bytes | None = None,
    metadata: PhotoMetadata | None = None,
) -> None:
    """Store the upright image `rgb` (H, W, 3) uint8 with `metadata` but no tags. See `encode_photo`.

    The objects of an earlier image with the same `id` are deleted.
    """
    jpeg = encode_photo(rgb, jpeg)
    db.remove_item_files(id, *OBJECT_ITEM_TYPES)
    with db.write_item("photos", id) as temporary_path:
        temporary_path.write_bytes(append_checksum(embed_metadata(jpeg, metadata) if metadata else jpeg))


def load_photo(
    db: DatabaseDirectory, id: str, max_width: int | None = None, interpolation: int = cv2.INTER_AREA
) -> np.ndarray:
    """Return the photo `id` as (H, W, 3) uint8, resized with `interpolation` if it exceeds `max_width`.

    Masked pixels are never returned. CorruptFileError is raised if the photo or its mask is unreadable.
    """
    with db.corruption.guard_item("photos", id):
        data = verify_checksum(db.get_item_path("photos", id).read_bytes())
        full_width, full_height = Image.open(io.BytesIO(data), formats=["JPEG"]).size
        width = min(full_width, max_width or full_width)
        height = max(1, round(full_height * width / full_width))
        max_factor = min(full_width // width, full_height // height)
        flag = next(flag for factor, flag in _DOWNSAMPLING_FLAGS.items() if factor <= max_factor)
        rgb = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB | flag)
        if rgb is None or JPEG_END_MARKER not in data[-_JPEG_TAIL_BYTES:]:
            raise EOFError
    metadata = parse_metadata(data)
    if _has_mask(db, id, metadata) and not metadata.masked:  # Up to swm 0.2, masked pixels were stored.
        rgb = erase_pixels(rgb, shrink_mask(_read_mask(db, id), rgb.shape[1], rgb.shape[0]))
    return rgb if rgb.shape[1] == width else cv2.resize(rgb, (width, height), interpolation=interpolation)


def save_mask(db: DatabaseDirectory, id: str, valid_mask: np.ndarray, *, is_user_mask: bool = True) -> None:
    """Store `valid_mask` (h, w) bool, which is True where the photo `id` shows the street.

    `is_user_mask` is False for a mask that only excludes padding.
    """
    metadata = PngInfo()
    if not is_user_mask:
        metadata.add_text(_PADDING_ONLY_KEY, "")
    with db.write_item("masks", id) as temporary_path:
        Image.fromarray(valid_mask).save(temporary_path, pnginfo=metadata)


def is_user_mask(db: DatabaseDirectory, id: str) -> bool:
    """Return whether the stored mask of `id` came from the user, and so overrides the estimated mask."""
    with db.corruption.guard_item("masks", id):
        return _PADDING_ONLY_KEY not in _open_mask(db, id).info


def load_mask(db: DatabaseDirectory, id: str) -> np.ndarray | None:
    """Return the (h, w) bool mask of the photo `id`, or None if it has none. A lost mask is an error."""
    return _read_mask(db, id) if _has_mask(db, id, read_metadata(db, id)) else None


def _has_mask(db: DatabaseDirectory, id: str, metadata: PhotoMetadata) -> bool:
    if db.get_item_path("masks", id).exists():
        return True
    if metadata.masked or (metadata.masked is None and has_recorded_mask(db, id)):
        raise db.corruption.mark_item("masks", id)
    return False


def _read_mask(db: DatabaseDirectory, id: str) -> np.ndarray:
    with db.corruption.guard_item("masks", id):
        return np.array(_open_mask(db, id))


def _open_mask(db: DatabaseDirectory, id: str) -> Image.Image:
    data = db.get_item_path("masks", id).read_bytes()
    Image.open(io.BytesIO(data)).verify()  # Decoding alone ignores the checksums of a PNG file.
    return Image.open(io.BytesIO(data))


def load_posed_photo(
    db: DatabaseDirectory,
    photo: Photo,
    pose: Pose,
    frame: LocalFrame,
    max_width: int | None = None,
    interpolation: int = cv2.INTER_AREA,
) -> tuple[Camera, np.ndarray]:
    """Return the camera of `photo` in `frame`, and its undistorted image (H, W, 3) uint8."""
    rgb = load_photo(db, photo.id, max_width, interpolation)
    height, width = rgb.shape[:2]
    return frame.create_camera(pose.geo, width, height, pose.hfov), undistort_image(rgb, photo, pose)


def undistort_image(
    image: np.ndarray, photo: Photo, pose: Pose, interpolation: int = cv2.INTER_CUBIC
) -> np.ndarray:
    """Resample an `image` or mask of `photo`, at any resolution, to the pinhole camera with `pose.hfov`."""
    if not pose.lens_focal:
        return image
    height, width = image.shape[:2]
    pinhole_focal = Camera(np.eye(3), np.zeros(3), width, height, pose.hfov).focal
    distorted_matrix, pinhole_matrix = (
        np.array([[focal, 0, (width - 1) / 2], [0, focal, (height - 1) / 2], [0, 0, 1]])
        for focal in (pose.lens_focal * width, pinhole_focal)
    )
    camera_model = cv2.fisheye if photo.projection == "fisheye" else cv2
    coefficients = np.array([pose.k1, pose.k2, 0, 0])
    maps = camera_model.initUndistortRectifyMap(
        distorted_matrix, coefficients, np.eye(3), pinhole_matrix, (width, height), cv2.CV_32FC1
    )
    return cv2.remap(image, *maps, interpolation, borderMode=cv2.BORDER_REPLICATE)
