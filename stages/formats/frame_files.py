"""The PNG files of a frame directory: their names, their encoding, and which of them swm wrote."""

import struct
import zlib
from pathlib import Path

import numpy as np
from isal import isal_zlib

FRAME_PATTERN = "[0-9]" * 6 + ".png"

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_COLOR_TYPE_RGB = 2
_UP_FILTER = 2  # each row is stored as its difference from the previous row
_HEADER_END = 33  # the offset after the signature and IHDR
_CHUNK_OVERHEAD = 12  # length, type and CRC
_PREFIX_BYTES = 1024
# The case of the letters declares a private chunk that editors must drop when they change the pixels.
_INDEX_CHUNK = b"swMF"


def get_frame_name(index: int) -> str:
    """Return the file name of the frame at `index`, which matches `FRAME_PATTERN`."""
    return f"{index:06d}.png"


def encode_frame(rgb: np.ndarray, index: int) -> bytes:
    """Encode `rgb` (H, W, 3) uint8 as a PNG that records its frame `index`.

    OpenCV and Pillow take four times as long as ISA-L, which is longer than rendering the frame.
    """
    height, width, _ = rgb.shape
    rows = np.full((height, 1 + 3 * width), _UP_FILTER, np.uint8)
    rows[:, 1:] = np.diff(rgb.reshape(height, -1), axis=0, prepend=np.uint8(0))
    chunks = [
        _encode_chunk(b"IHDR", struct.pack(">IIBBxxx", width, height, 8, _COLOR_TYPE_RGB)),
        _encode_index(index),
        _encode_chunk(b"IDAT", isal_zlib.compress(rows.data, 2)),
        _encode_chunk(b"IEND", b""),
    ]
    return b"".join([_SIGNATURE, *chunks])


def is_recorded_frame(path: Path, camera_count: int) -> bool:
    """Return whether swm wrote the file at `path` under this name, which must match `FRAME_PATTERN`.

    A frame of swm 0.2.0 has no index chunk. It is recognized by its encoding, and by an index below
    `camera_count`, the number of cameras that swm recorded in its directory.
    """
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        body = file.read(_PREFIX_BYTES)[_HEADER_END:]
    index = int(path.stem)
    if body.startswith(_encode_index(index)):
        return True
    return index < camera_count and _has_swm_encoding(body, path.stat().st_size)


def _has_swm_encoding(body: bytes, file_size: int) -> bool:
    """Return whether `body`, the bytes after IHDR, starts a single IDAT chunk that uses the Up filter."""
    data_size = max(0, file_size - _HEADER_END - 2 * _CHUNK_OVERHEAD)
    prefix = struct.pack(">I", data_size) + b"IDAT"
    try:
        first_byte = zlib.decompressobj().decompress(body[len(prefix) :], max_length=1)
    except zlib.error:
        return False
    return body.startswith(prefix) and first_byte == bytes([_UP_FILTER])


def _encode_index(index: int) -> bytes:
    return _encode_chunk(_INDEX_CHUNK, struct.pack(">I", index))


def _encode_chunk(chunk_type: bytes, data: bytes) -> bytes:
    checksum = isal_zlib.crc32(data, isal_zlib.crc32(chunk_type))
    return b"".join([struct.pack(">I", len(data)), chunk_type, data, struct.pack(">I", checksum)])
