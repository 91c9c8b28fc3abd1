"""How ingest processed a stored photo. It is a JPEG comment, so it cannot be lost apart from the pixels."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass

from stages.store.database import Database

_OFFSET = 20  # bytes: the start marker and the JFIF segment, with which every stored photo begins
_COMMENT_MARKER = b"\xff\xfe"
_MAX_HEADER_BYTES = 256


@dataclass(frozen=True)
class PhotoMetadata:
    """The field names are stored. The defaults describe a file without the comment, as up to swm 0.2."""

    blurred: bool | None = None  # None if unknown
    masked: bool | None = None  # True if it has a mask and the masked pixels are erased; None if unknown
    max_width: int | None = None  # the limit that applied; None if unknown


def embed_metadata(jpeg: bytes, metadata: PhotoMetadata) -> bytes:
    payload = json.dumps(asdict(metadata)).encode()
    return jpeg[:_OFFSET] + _COMMENT_MARKER + (len(payload) + 2).to_bytes(2) + payload + jpeg[_OFFSET:]


def parse_metadata(jpeg: bytes) -> PhotoMetadata:
    segment = jpeg[_OFFSET:_MAX_HEADER_BYTES]
    if segment.startswith(_COMMENT_MARKER):
        with suppress(ValueError, TypeError):  # the checksum of the file reports corruption
            return PhotoMetadata(**json.loads(segment[4 : 2 + int.from_bytes(segment[2:4])]))
    return PhotoMetadata()


def read_metadata(db: Database, photo_id: str) -> PhotoMetadata:
    """Read only the header of a stored photo. Every field is None if the file is missing."""
    try:
        with db.item("photos", photo_id).open("rb") as stream:
            return parse_metadata(stream.read(_MAX_HEADER_BYTES))
    except FileNotFoundError:
        return PhotoMetadata()
