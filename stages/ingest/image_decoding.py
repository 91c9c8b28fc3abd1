"""Decoding of image files to upright sRGB pixels at the stored size, with a mask of the valid pixels."""

import hashlib
import io
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageCms, UnidentifiedImageError
from PIL.ExifTags import Base
from PIL.ImageFile import ImageFile
from pillow_heif import register_heif_opener

from stages.ingest.jpeg_segments import strip_jpeg_metadata
from stages.ingest.settings import MAX_FILE_BYTES, MAX_PIXELS, MAX_SIDE, MIN_SIDE
from stages.ingest.source import Capture, PanoramaCrop, UnreadableImageError, UnusableImageError
from stages.store.images import JPEG_END_MARKER
from stages.utils.hashing import FINGERPRINT_LENGTH

register_heif_opener()

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".heic", ".heif", ".tif", ".tiff"}

_FORMATS = "JPEG", "PNG", "WEBP", "HEIF", "TIFF"
_DECODER_ERRORS = (
    OSError,
    ValueError,
    SyntaxError,
    EOFError,
    RuntimeError,
    TypeError,
    LookupError,
    struct.error,
)
_TOO_LARGE_REASON = f"it exceeds the limit of {MAX_PIXELS // 10**6} million pixels, or {MAX_SIDE} per side"
_TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# A JPEG decodes several times faster at 1/2, 1/4 or 1/8 scale, which is worth losing a tenth of the width.
_MIN_WIDTH_FRACTION = 0.9


class DecodedImage(NamedTuple):
    rgb: np.ndarray  # (H, W, 3) uint8.
    valid_mask: np.ndarray | None  # (H, W) bool, or None if every pixel is valid.
    pixel_hash: str
    jpeg: bytes | None  # The source file without its metadata, if it decodes to exactly `rgb`.


@contextmanager
def open_image(file: Path | bytes) -> Iterator[ImageFile]:
    """Read the header of `file` and check the size limits.

    Any error that the decoder raises, also inside the block, is translated to UnusableImageError.
    """
    try:
        if isinstance(file, Path) and not file.is_file():
            raise UnreadableImageError("it is a broken link or not a regular file")
        if isinstance(file, Path) and file.stat().st_size > MAX_FILE_BYTES:
            raise UnusableImageError(f"it is larger than the limit of {MAX_FILE_BYTES // 10**6} MB")
        with Image.open(io.BytesIO(file) if isinstance(file, bytes) else file, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS or max(image.size) > MAX_SIDE:
                raise UnusableImageError(_TOO_LARGE_REASON)
            yield image
    except UnusableImageError:
        raise
    except Image.DecompressionBombError:
        raise UnusableImageError(_TOO_LARGE_REASON) from None
    except UnidentifiedImageError:
        raise UnusableImageError(
            "it is empty, corrupt or not a JPEG, PNG, WebP, HEIC or TIFF image"
        ) from None
    except PermissionError:
        raise UnreadableImageError("there is no permission to read it") from None
    except _DECODER_ERRORS as error:
        if isinstance(error, OSError) and error.errno:
            raise UnreadableImageError(f"it cannot be read ({error.strerror})") from error
        raise UnusableImageError(f"it is truncated or corrupt ({str(error).strip()})") from error


@contextmanager
def suppress_pillow_warnings() -> Iterator[None]:
    """Ignore Pillow's warnings: `open_image` limits the image size, and a malformed tag counts as absent."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"PIL\.")
        yield


def get_upright_size(image: Image.Image) -> tuple[int, int]:
    """Return the width and height of `image` after its EXIF orientation is applied."""
    # The TIFF reader reports the upright size itself.
    is_transposed = image.format != "TIFF" and image.getexif().get(Base.Orientation) in (5, 6, 7, 8)
    return (image.height, image.width) if is_transposed else image.size


def decode_capture(capture: Capture, max_width: int) -> DecodedImage:
    """Fetch and decode `capture` at a width of at most `max_width` pixels, or raise UnusableImageError.

    A calibrated image is undistorted, and a partial panorama is padded to the full sphere.
    """
    file = capture.fetch()
    decoding_width = round(max_width * capture.crop.width) if capture.crop else max_width
    with open_image(file) as image:
        jpeg_data = _read_complete_jpeg(image, file)
        decoded_rgb, valid_mask, is_unmodified = _decode_upright_srgb(image, decoding_width)
    height, width = decoded_rgb.shape[:2]
    if min(width, height) < MIN_SIDE:
        raise UnusableImageError(f"it has {width}x{height} pixels, and the minimum is {MIN_SIDE} per side")
    if capture.mask:
        valid_mask &= _read_mask(capture.mask, width, height)
    rgb, valid_mask = _normalize_projection(capture, decoded_rgb, valid_mask, max_width)
    return DecodedImage(
        rgb=rgb,
        valid_mask=None if valid_mask.all() else valid_mask,
        pixel_hash=hashlib.sha256(rgb[::4].tobytes()).hexdigest()[:FINGERPRINT_LENGTH],
        jpeg=strip_jpeg_metadata(jpeg_data) if is_unmodified and rgb is decoded_rgb else None,
    )


def _read_complete_jpeg(image: ImageFile, file: Path | bytes) -> bytes:
    """Return the bytes of `file`, or no bytes unless it is a JPEG. A decoder can miss a truncation."""
    if image.format not in ("JPEG", "MPO") or not image.fp:
        return b""
    header_length = image.fp.tell()
    data = file if isinstance(file, bytes) else file.read_bytes()
    if data.rfind(JPEG_END_MARKER) < header_length:
        raise UnusableImageError("it is truncated: the JPEG end marker is missing")
    return data


def _decode_upright_srgb(source: Image.Image, max_width: int) -> tuple[np.ndarray, np.ndarray, bool]:
    """Return the colors (H, W, 3) uint8, the opaque pixels (H, W) bool, and whether nothing was converted."""
    width, height = get_upright_size(source)
    scale = min(1.0, max_width / width) * _MIN_WIDTH_FRACTION
    source.draft(None, (max(1, int(source.width * scale)), max(1, int(source.height * scale))))
    srgb_transform = _build_srgb_transform(source.info.get("icc_profile") or b"")
    image = _load_upright_image(source)
    stored_width = min(image.width, max(1, max_width))
    size = stored_width, max(1, round(height * stored_width / width))
    opaque_mask = np.ones(size[::-1], bool)
    if image.has_transparency_data:
        image = image.convert("RGBA")
        opaque_mask = _resize_array(np.asarray(image.getchannel("A")), size) > 127
    if image.mode != "RGB":
        image = image.convert("RGB")
    # Resizing precedes the copy into an array, which takes as long as decoding for a large image.
    if image.size != size:
        image = image.resize(size, Image.Resampling.HAMMING)
    if srgb_transform:
        image = srgb_transform.apply(image)
    return np.asarray(image), opaque_mask, image is source and size == (width, height)


def _load_upright_image(image: Image.Image) -> Image.Image:
    """Decode `image` to 8 bits per channel, and apply its EXIF orientation."""
    image.load()
    transpose = _TRANSPOSE_BY_ORIENTATION.get(image.getexif().get(Base.Orientation, 1))
    if image.mode in ("I", "F"):
        raise UnusableImageError("it has 32 bits per channel; save it with 8 or 16")
    if image.mode.startswith("I;16"):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return image if transpose is None else image.transpose(transpose)


@lru_cache(8)
def _build_srgb_transform(icc_profile: bytes) -> ImageCms.ImageCmsTransform | None:
    """Phones save Display P3, which looks dull once the profile is dropped. Only RGB profiles apply."""
    with suppress(OSError, ImageCms.PyCMSError):
        source_profile = ImageCms.ImageCmsProfile(io.BytesIO(icc_profile))
        if "sRGB" not in ImageCms.getProfileDescription(source_profile):
            # NOCACHE lets several threads use the transform.
            return ImageCms.buildTransform(
                source_profile, ImageCms.createProfile("sRGB"), "RGB", "RGB", flags=ImageCms.Flags.NOCACHE
            )
    return None


def _read_mask(path: Path, width: int, height: int) -> np.ndarray:
    try:
        with open_image(path) as image:
            mask = _load_upright_image(image).convert("RGBA")
        if abs(mask.width * height / (mask.height * width) - 1) > 0.02:
            raise UnusableImageError(
                f"at {mask.width}x{mask.height} its aspect ratio is not that of the photo"
            )
        gray = np.asarray(Image.alpha_composite(Image.new("RGBA", mask.size, "white"), mask).convert("L"))
        if not gray.any():
            raise UnusableImageError("it is all black, which leaves no valid pixel")
    except UnusableImageError as error:
        raise type(error)(f"the mask {path.name} cannot be used: {error}") from error
    return _resize_array((gray > gray.max() // 2) * np.uint8(255), (width, height)) > 127


def _normalize_projection(
    capture: Capture, rgb: np.ndarray, valid_mask: np.ndarray, max_width: int
) -> tuple[np.ndarray, np.ndarray]:
    """Resample `rgb` and `valid_mask` to a pinhole camera or a full 2:1 panorama, if necessary."""
    height, width = rgb.shape[:2]
    mask = valid_mask.view(np.uint8)
    if calibration := capture.calibration:
        if not calibration.matches_aspect_ratio(width, height):
            raise UnusableImageError(
                f"its aspect ratio is not that of its {calibration.width}x{calibration.height} camera"
            )
        return calibration.undistort_image(rgb), calibration.undistort_image(mask, cv2.INTER_NEAREST) > 0
    if crop := capture.crop:
        full_width = min(max_width, round(width / crop.width)) // 2 * 2
        return _pad_panorama(rgb, crop, full_width), _pad_panorama(mask, crop, full_width) > 0
    if capture.is_panorama:
        size = width // 2 * 2, width // 2
        return _resize_array(rgb, size), _resize_array(mask, size) > 0
    return rgb, valid_mask


def _pad_panorama(image: np.ndarray, crop: PanoramaCrop, full_width: int) -> np.ndarray:
    """Paste a partial panorama (h, w, ...) into a black full one. It may wrap around the right edge."""
    full_height = full_width // 2
    width = min(full_width, max(1, round(crop.width * full_width)))
    height = min(full_height, max(1, round(crop.height * full_height)))
    top = min(max(0, round(crop.top * full_height)), full_height - height)
    panorama = np.zeros((full_height, full_width, *image.shape[2:]), np.uint8)
    panorama[top : top + height, :width] = _resize_array(image, (width, height))
    return np.roll(panorama, round(crop.left * full_width), axis=1)


def _resize_array(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    return image if image.shape[1::-1] == size else cv2.resize(image, size, interpolation=cv2.INTER_AREA)
