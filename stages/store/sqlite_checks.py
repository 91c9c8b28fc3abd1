"""Detecting corruption in the SQLite files of a database, and moving a corrupt file out of the way.

A checksum is stored together with SQLite's transaction counter. Different bytes under the same counter are
corruption, whereas a different counter is a legitimate edit by any program.
"""

import logging
import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from stages.errors import CorruptFileError
from stages.store.corruption import is_file_marked
from stages.store.layout import REPORTS_DIRECTORY
from stages.store.sqlite import mark_sqlite_corrupt, open_transaction
from stages.utils.integrity import (
    MAX_VERIFIED_BYTES,
    compute_sqlite_checksum,
    read_record,
    read_sqlite_version,
    write_record,
)

log = logging.getLogger(__name__)


def verify_sqlite_file(path: Path) -> None:
    """Raise CorruptFileError unless the checksum, pages, indexes and text of `path` are all valid."""
    with _open_snapshot(path) as connection:
        tables = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        if not tables or not _has_valid_checksum(path):
            raise mark_sqlite_corrupt(path)
        if connection.execute("PRAGMA integrity_check(1)").fetchone() != ("ok",):
            raise mark_sqlite_corrupt(path)
        for (table,) in tables:
            for _ in connection.execute(f'SELECT * FROM "{table}"'):  # This decodes every text value.
                pass


def check_sqlite_quickly(path: Path) -> None:
    """Raise CorruptFileError if `path` exists and its schema is unreadable or its checksum is wrong.

    The checksum is verified only for files of at most MAX_VERIFIED_BYTES.
    """
    if path.exists():
        with _open_snapshot(path):
            if path.stat().st_size <= MAX_VERIFIED_BYTES and not _has_valid_checksum(path):
                raise mark_sqlite_corrupt(path)


def is_sqlite_corrupt(path: Path) -> bool:
    """Check `path` quickly, or fully if it is marked. A marker alone is stale after a backup is restored."""
    if not path.exists() or not path.stat().st_size:
        return False
    check_file = verify_sqlite_file if is_file_marked(path) else check_sqlite_quickly
    try:
        check_file(path)
    except CorruptFileError:
        return True
    return False


def update_sqlite_checksum(path: Path, max_bytes: float = MAX_VERIFIED_BYTES) -> None:
    """Store the checksum of `path` if it has had a transaction since the last one. This needs the lock.

    A failure is ignored, because a file without a checksum is merely checked less thoroughly.
    """
    if not path.exists() or path.stat().st_size > max_bytes or is_file_marked(path):
        return
    with suppress(CorruptFileError, OSError), _open_snapshot(path), path.open("rb") as stream:
        version = read_sqlite_version(stream)
        if version and version != _load_checksum(path).get("version"):
            write_record(
                _get_checksum_path(path), {"version": version, "crc32": compute_sqlite_checksum(stream)}
            )


def delete_sqlite_checksum(path: Path) -> None:
    """Delete the stored checksum of the SQLite file `path`, if there is one."""
    _get_checksum_path(path).unlink(missing_ok=True)


def move_corrupt_sqlite(path: Path) -> None:
    """Rename `path` instead of deleting it, since SQLite's `.recover` can save rows whose source is lost."""
    backup_path = path.with_name(f"{path.name}.damaged-{uuid.uuid4().hex[:6]}")
    delete_sqlite_checksum(path)
    path.rename(backup_path)
    log.warning(
        "%s is corrupt, and was renamed to %s. Ingest all of its sources again.", path, backup_path.name
    )


@contextmanager
def _open_snapshot(path: Path) -> Iterator[sqlite3.Connection]:
    """Hold a read lock. It blocks commits, and taking it rolls back the transaction of a killed writer."""
    with open_transaction(path) as connection:
        connection.execute("BEGIN")
        connection.execute("SELECT * FROM sqlite_master").fetchall()
        yield connection


def _has_valid_checksum(path: Path) -> bool:
    """The result is also True if no checksum is stored for the current version of the file."""
    stored = _load_checksum(path)
    with path.open("rb") as stream:
        if not stored or read_sqlite_version(stream) != stored["version"]:
            return True
        return bool(compute_sqlite_checksum(stream) == stored["crc32"])


def _load_checksum(path: Path) -> dict[str, Any]:
    try:
        return read_record(_get_checksum_path(path), ["version", "crc32"])
    except (FileNotFoundError, ValueError):
        return {}


def _get_checksum_path(path: Path) -> Path:
    return path.parent / REPORTS_DIRECTORY / f"{path.name}.crc"
