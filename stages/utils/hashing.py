"""Change detection: fingerprints of values, signatures of files, and vectorized hashes of table rows.

Databases store the results of every function here, so none of the encodings may change.
"""

import hashlib
import json
import os
from array import array
from collections.abc import Iterable
from dataclasses import dataclass, field, is_dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from stages.utils.serialization import to_json_value

FINGERPRINT_LENGTH = 20


def compute_fingerprint(*inputs: Any) -> str:
    """Return 20 hex digits of the SHA-256 of `inputs`: JSON values, settings, paths and numpy values.

    A dataclass must define `to_payload()`, so that renaming one of its fields cannot change a fingerprint.
    """
    text = json.dumps(inputs, sort_keys=True, default=_to_fingerprint_value)
    return hashlib.sha256(text.encode()).hexdigest()[:FINGERPRINT_LENGTH]


def _to_fingerprint_value(value: Any) -> Any:
    if is_dataclass(value) and not hasattr(value, "to_payload"):
        raise TypeError(f"{type(value).__name__} needs a to_payload() method to be part of a fingerprint.")
    return to_json_value(value)


@dataclass(frozen=True)
class FileSignature:
    """The size and times of a file. Equality ignores `ctime_ns`, so a signature survives a rename."""

    size: int
    mtime_ns: int
    ctime_ns: int = field(compare=False)

    @classmethod
    def from_path(cls, path: Path) -> Self:
        """Return the signature of `path`, or raise OSError."""
        status = path.stat()
        return cls(status.st_size, status.st_mtime_ns, status.st_ctime_ns)

    def __str__(self) -> str:
        """Return the form that is stored for the files that swm writes."""
        return f"{self.size}@{self.mtime_ns}"

    def format_version(self, include_ctime: bool = True) -> str:
        """Return the form that is stored for source files. The ctime reveals edits that restore the mtime."""
        version = f"{self.size} {self.mtime_ns}"
        return f"{version} {self.ctime_ns}" if include_ctime else version


def format_file_signature(path: Path) -> str | None:
    """Return the signature of `path` as a string, or None if there is no such file."""
    try:
        return str(FileSignature.from_path(path))
    except (FileNotFoundError, NotADirectoryError):
        return None


def hash_file_signatures(directory: Path, names: Iterable[str]) -> str:
    """Return a digest that changes when a named file in `directory` is written, replaced or chmod-ed."""
    prefix = f"{directory}{os.sep}"
    values = array("q")
    for name in names:
        try:
            # This runs for every source file, and Path.stat is three times slower.
            status = os.stat(prefix + name)  # noqa: PTH116
            values.extend((status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        except (OSError, OverflowError):  # A broken link or a time after the year 2262 never matches.
            values.append(int.from_bytes(os.urandom(7)))
    return hashlib.sha256(values).hexdigest()


def hash_file_content(path: Path) -> str:
    """Return the SHA-256 of a file of any size, in hex digits."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


@lru_cache(1024)
def hash_text(text: str) -> int:
    """Return a 64-bit hash of `text` that can be a column value in `hash_rows`."""
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8])


def hash_rows(*columns: ArrayLike) -> np.ndarray:
    """Return an (N,) uint64 hash of each row of (N,) `columns` of numbers, hashes or bytes.

    A scalar is broadcast to a column. The function is vectorized, because it is applied to a whole city.
    """
    hashes = np.ones(1, np.uint64)
    for column in map(np.atleast_1d, columns):
        hashes = _mix_bits(_mix_bits(hashes) ^ _to_uint64(column))
    return hashes


def _to_uint64(column: np.ndarray) -> np.ndarray:
    if column.dtype.kind == "S":
        # Zero padding adds nothing to the sum, so the result does not depend on the width of the array.
        word_count = -(-column.itemsize // 8)
        words = column.astype(f"S{8 * word_count}").view("<u8").reshape(-1, word_count)
        return _mix_bits(words * np.arange(1, 2 * word_count, 2, dtype=np.uint64)).sum(axis=1)
    return column.view(np.uint64) if column.dtype == float else column.astype(np.uint64)


def _mix_bits(words: np.ndarray) -> np.ndarray:
    """Apply the SplitMix64 finalizer, a bijection in which each input bit flips half of the output bits."""
    words = (words ^ (words >> 30)) * 0xBF58476D1CE4E5B9
    words = (words ^ (words >> 27)) * 0x94D049BB133111EB
    return words ^ (words >> 31)
