"""Checksums for every kind of file that swm writes. A failed verification raises ValueError."""

import errno
import gzip
import json
import logging
import struct
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from stages.errors import InputError
from stages.utils.filesystem import atomic_write
from stages.utils.hashing import compute_fingerprint
from stages.utils.serialization import encode_json, read_json, to_json_value, write_json

if TYPE_CHECKING:
    from torch import Tensor

log = logging.getLogger(__name__)

MAX_VERIFIED_BYTES = 20_000_000
"""The checksum of a larger index or SQLite file is verified only by `swm check`."""

_TRAILER_MAGIC = b"swm1"
_ENVIRONMENT_ERRNOS = errno.EACCES, errno.EPERM, errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ESTALE

# Page size, write version, change counter, page count and first freelist page: sqlite.org/fileformat.html.
_SQLITE_HEADER = struct.Struct(">16xHB5xIII")
_SQLITE_ROLLBACK_JOURNAL = 1


@contextmanager
def translate_decode_errors(make_error: Callable[[], Exception]) -> Iterator[None]:
    """Raise `make_error()` if the block fails, since decoders raise nearly any exception on corrupt bytes.

    Errors that the content of a file cannot cause, such as a denied permission, propagate unchanged.
    """
    try:
        yield
    except (InputError, MemoryError, ImportError, NameError):
        raise
    except Exception as error:
        if getattr(error, "errno", None) in _ENVIRONMENT_ERRNOS:
            raise
        raise make_error() from error


def add_record_checksum(record: dict[str, Any]) -> dict[str, Any]:
    """Return `record` with the `checksum` key that `read_record` verifies."""
    return record | {"checksum": compute_fingerprint(json.loads(encode_json(record)))}


def write_record(path: Path, record: dict[str, Any], *, shared_directory: bool = False) -> None:
    """Write `record` atomically as a JSON object with a checksum.

    If `path` ends in `.gz`, the JSON is compressed and gzip's CRC-32 is the checksum, which is much faster to
    verify for a large record. `shared_directory` is passed to `atomic_write`.
    """
    if path.suffix != ".gz":
        write_json(path, add_record_checksum(record), shared_directory=shared_directory)
        return
    data = json.dumps(record, default=to_json_value).encode()
    with atomic_write(path, shared_directory=shared_directory) as temporary_path:
        temporary_path.write_bytes(gzip.compress(data, compresslevel=1, mtime=0))


def read_record(path: Path, required_keys: Collection[str] = ()) -> dict[str, Any]:
    """Return the JSON object in `path`. It must have `required_keys`, and a checksum in it must match."""
    if path.suffix == ".gz":
        data = path.read_bytes()
        with translate_decode_errors(lambda: ValueError(f"{path} is not valid gzip data")):
            record = json.loads(gzip.decompress(data))
    else:
        record = read_json(path)
    if not isinstance(record, dict) or not record.keys() >= set(required_keys):
        raise ValueError(f"{path} is not a JSON object with the keys {sorted(required_keys)}")
    if "checksum" in record and record.pop("checksum") != compute_fingerprint(record):
        raise ValueError(f"{path} has a wrong checksum")
    return record


def read_records(directory: Path, required_keys: Collection[str], repair_hint: str) -> list[dict[str, Any]]:
    """Return the records in `directory`. A corrupt one is skipped, and logged with `repair_hint`."""
    records = []
    for path in directory.glob("[!.]*.json"):
        try:
            records.append(read_record(path, required_keys))
        except ValueError:
            log.warning("%s is corrupt. %s", path, repair_hint)
    return records


def append_checksum(data: bytes) -> bytes:
    """Return the JPEG or PNG file `data` followed by its CRC-32, which decoders ignore."""
    return data + _TRAILER_MAGIC + zlib.crc32(data).to_bytes(4)


def verify_checksum(data: bytes) -> bytes:
    """Return `data`, after verifying the trailer of `append_checksum` if it has one."""
    if data[-8:-4] == _TRAILER_MAGIC and zlib.crc32(memoryview(data)[:-8]).to_bytes(4) != data[-4:]:
        raise ValueError("wrong checksum")
    return data


def has_checksum(path: Path) -> bool:
    """Return whether the file `path` ends in the trailer of `append_checksum`."""
    with path.open("rb") as stream:
        stream.seek(max(0, path.stat().st_size - 8))
        return stream.read(4) == _TRAILER_MAGIC


def compute_file_checksum(path: Path) -> int:
    """Return the CRC-32 of a file of any size."""
    checksum = 0
    with path.open("rb") as stream:
        while block := stream.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    return checksum


def compute_tensor_checksum(tensors: Mapping[str, "Tensor"], metadata: str = "") -> int:
    """Return the CRC-32 of named `tensors` and of the `metadata` that is stored with them."""
    import torch

    checksum = zlib.crc32(metadata.encode())
    for name, tensor in sorted(tensors.items()):
        data = tensor.detach().cpu().flatten().view(torch.uint8).numpy().data
        checksum = zlib.crc32(data, zlib.crc32(name.encode(), checksum))
    return checksum


def verify_zip_checksums(path: Path) -> None:
    """Verify every member of a zip archive. `torch.save` stores these checksums, but never verifies them."""
    from zipfile import ZipFile

    with ZipFile(path) as archive:
        if member := archive.testzip():
            raise ValueError(f"{member} in {path} has a wrong checksum")


def read_sqlite_version(stream: BinaryIO) -> list[int] | None:
    """Return the change counter and page count of a SQLite file. Every committed transaction changes them.

    The result is None for a truncated header, and in write-ahead log mode, which counts no transactions.
    """
    stream.seek(0)
    header = stream.read(_SQLITE_HEADER.size)
    if len(header) < _SQLITE_HEADER.size:
        return None
    _, journal_mode, change_counter, page_count, _ = _SQLITE_HEADER.unpack(header)
    return [change_counter, page_count] if journal_mode == _SQLITE_ROLLBACK_JOURNAL else None


def compute_sqlite_checksum(stream: BinaryIO) -> int:
    """Return the CRC-32 of a SQLite file without its free pages, which a rollback does not restore.

    SQLite has no checksums, and `PRAGMA integrity_check` does not notice a flipped bit inside a value.
    """
    stream.seek(0)
    page_size, _, _, page_count, trunk_page = _SQLITE_HEADER.unpack(stream.read(_SQLITE_HEADER.size))
    if page_size <= 1:
        page_size = 65536
    free_pages: set[int] = set()
    visited_trunks = set()
    while 0 < trunk_page <= page_count and trunk_page not in visited_trunks:
        visited_trunks.add(trunk_page)
        stream.seek((trunk_page - 1) * page_size)
        page = stream.read(page_size).ljust(page_size)
        trunk_page, leaf_count, *leaf_pages = struct.unpack(f">{page_size // 4}I", page)
        free_pages.update(leaf_pages[:leaf_count])
    stream.seek(0)
    checksum = 0
    for page_number in range(1, page_count + 1):
        page = stream.read(page_size)
        if page_number not in free_pages:
            checksum = zlib.crc32(page, checksum)
    return checksum
