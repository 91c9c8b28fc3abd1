"""Removal of metadata from a JPEG file, without the loss and the time of encoding it again."""

import re

from stages.store.images import JPEG_END_MARKER

_JFIF_HEADER = b"\xff\xd8\xff\xe0\x00\x10JFIF\x00\x01\x01\x00\x00\x01\x00\x01\x00\x00"
_BASELINE_FRAME = 0xC0
_START_OF_SCAN = 0xDA
_ADOBE = 0xEE
# The frame header, the Huffman tables, the quantization tables and the restart interval.
_REQUIRED_SEGMENTS = {_BASELINE_FRAME, 0xC4, 0xDB, 0xDD}
# Application segments and comments. Adobe's segment can change the color space, so it cannot be dropped.
_METADATA_SEGMENTS = {*range(0xE0, 0xF0), 0xFE} - {_ADOBE}
_MARKER_PATTERN = re.compile(rb"\xff[^\x00\xd0-\xd7]")
_YCBCR_COMPONENT_IDS = b"\x01\x02\x03"


def strip_jpeg_metadata(data: bytes) -> bytes | None:
    """Return `data` without tags, thumbnail or appended data, or None unless it is baseline YCbCr."""
    segments = [_JFIF_HEADER]
    start = 2
    while start + 4 <= len(data) and data[start] == 0xFF:
        marker = data[start + 1]
        end = start + 2 + int.from_bytes(data[start + 2 : start + 4])
        if marker == _START_OF_SCAN:
            next_marker = _MARKER_PATTERN.search(data, end)
            if next_marker and next_marker[0] == JPEG_END_MARKER:
                return b"".join([*segments, data[start : next_marker.end()]])
            return None
        if marker == _BASELINE_FRAME and data[start + 10 : end : 3] != _YCBCR_COMPONENT_IDS:
            return None
        if marker in _REQUIRED_SEGMENTS:
            segments.append(data[start:end])
        elif marker not in _METADATA_SEGMENTS:
            return None
        start = end
    return None
