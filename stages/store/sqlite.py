"""SQLite connections, and tables of dataclass rows."""

import errno
import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from operator import attrgetter
from pathlib import Path
from typing import Any

from stages.errors import CorruptFileError, InputError
from stages.store.corruption import mark_file_corrupt
from stages.store.layout import CATALOG_FILE, SETTINGS_DIRECTORY
from stages.store.repair import format_command
from stages.store.schema import TableSchema

_BUSY_TIMEOUT_S = 60
_OS_ERRORS = {
    sqlite3.SQLITE_FULL: (errno.ENOSPC, "No space left on device"),
    sqlite3.SQLITE_IOERR: (errno.EIO, "Disk I/O error, or disk quota exceeded"),
    sqlite3.SQLITE_READONLY: (errno.EACCES, "Permission denied"),
    sqlite3.SQLITE_CANTOPEN: (errno.EIO, "Permission denied, or no space left for another file"),
}
# SQLite reports these symptoms of a corrupt schema under its generic error code.
_CORRUPTION_MESSAGES = "no such table", "no such column", "Could not decode", "unsupported file format"


@contextmanager
def open_transaction(path: Path) -> Iterator[sqlite3.Connection]:
    """Yield a new connection to `path`, and commit if the block succeeds.

    SQLite's errors are translated to InputError, CorruptFileError or OSError.
    """
    try:
        with closing(sqlite3.connect(path, timeout=_BUSY_TIMEOUT_S)) as connection, connection:
            yield connection
    except UnicodeDecodeError as error:  # SQLite quoted corrupt bytes in its message.
        raise mark_sqlite_corrupt(path) from error
    except sqlite3.DatabaseError as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code == sqlite3.SQLITE_BUSY:
            raise InputError(f"Another program is using {path}. Wait for it to finish.") from error
        if code in _OS_ERRORS:
            raise OSError(*_OS_ERRORS[code], str(path)) from error
        has_corruption_code = code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
        if has_corruption_code or str(error).startswith(_CORRUPTION_MESSAGES):
            raise mark_sqlite_corrupt(path) from error
        raise


def mark_sqlite_corrupt(path: Path) -> CorruptFileError:
    """Mark the SQLite file `path` as corrupt, and return the error to raise."""
    is_synthetic = path.name == CATALOG_FILE and (path.parent / SETTINGS_DIRECTORY / "synth.json").exists()
    command = format_command(path.parent, "synth" if is_synthetic else "ingest")
    return mark_file_corrupt(path, f"Rerun the commands that filled the database, such as: {command}")


class Table[Row]:
    """A table of the database at `root`. Methods take Python field names, not SQL column names.

    Each call is one transaction on a new connection, so a table can be used from any thread or process.
    """

    def __init__(self, root: Path, schema: TableSchema[Row]) -> None:
        self.path = root / schema.file_name
        self.schema = schema

    def __len__(self) -> int:
        return self.count_rows()

    def __getitem__(self, id: str) -> Row:
        rows = self.list_rows(id=id)
        if not rows:
            raise KeyError(id)
        return rows[0]

    def create_table(self) -> None:
        """Create the table and its indexes, unless they exist."""
        name = self.schema.name
        with open_transaction(self.path) as connection:
            columns = self.format_columns(self.schema.fields)
            connection.execute(f"CREATE TABLE IF NOT EXISTS {name} ({columns}, PRIMARY KEY (id))")
        for fields in self.schema.indexes:
            self.create_index(*fields)

    def create_index(self, *fields: str) -> None:
        """Create an index on `fields`, unless it exists."""
        name = self.schema.name
        index_name = "_".join([name, *(self.schema.columns[field] for field in fields)])
        with open_transaction(self.path) as connection:
            connection.execute(
                f"CREATE INDEX IF NOT EXISTS {index_name} ON {name} ({self.format_columns(fields)})"
            )

    def is_created(self) -> bool:
        """Return whether the table exists. A missing SQLite file is not created."""
        if not self.path.exists():
            return False
        with open_transaction(self.path) as connection:
            query = "SELECT 1 FROM sqlite_master WHERE name = ?"
            return connection.execute(query, [self.schema.name]).fetchone() is not None

    def count_rows(self, **equal: Any) -> int:
        """Return the number of rows whose fields have the values in `equal`."""
        query = f"SELECT count(*) FROM {self.schema.name} {self._format_filter(equal)}"
        with open_transaction(self.path) as connection:
            return int(connection.execute(query, tuple(equal.values())).fetchone()[0])

    def list_rows(self, **equal: Any) -> list[Row]:
        """Return the rows whose fields have the values in `equal`, in the order that the schema defines."""
        order = self.format_columns(self.schema.order_by)
        return self._select_rows(f"{self._format_filter(equal)} ORDER BY {order}", *equal.values())

    def get_rows(self, ids: Iterable[str]) -> dict[str, Row]:
        """Return the rows of `ids` by id. An id that has no row is omitted."""
        get_id = attrgetter("id")
        return {get_id(row): row for row in self.find_rows("id", ids)}

    def find_rows(self, field: str, values: Iterable[str]) -> list[Row]:
        """Return the rows whose `field` is in `values`, which may have any length, in arbitrary order."""
        values = list(values)
        if not values:
            return []
        clause = f"WHERE {self.schema.columns[field]} IN (SELECT value FROM json_each(?))"
        return self._select_rows(clause, json.dumps(values))

    def iter_columns(self, *fields: str) -> Iterator[tuple[Any, ...]]:
        """Yield the values of `fields` for every row, in arbitrary order, without loading the table."""
        with open_transaction(self.path) as connection:
            yield from connection.execute(f"SELECT {self.format_columns(fields)} FROM {self.schema.name}")

    def write_rows(self, rows: Iterable[Row], delete_ids: Iterable[str] = ()) -> None:
        """Delete `delete_ids`, and then insert or replace `rows`, in one transaction."""
        name = self.schema.name
        fields = self.schema.fields
        placeholders = ", ".join("?" * len(fields))
        insert = f"INSERT OR REPLACE INTO {name} ({self.format_columns(fields)}) VALUES ({placeholders})"
        with open_transaction(self.path) as connection:
            connection.executemany(f"DELETE FROM {name} WHERE id = ?", ((id,) for id in delete_ids))
            values = map(attrgetter(*fields), rows)
            # For a single field, attrgetter returns the value instead of a tuple.
            connection.executemany(insert, values if len(fields) > 1 else zip(values))

    def delete_rows(self, ids: Iterable[str]) -> None:
        self.write_rows((), delete_ids=ids)

    def format_columns(self, fields: Iterable[str]) -> str:
        """Return the SQL column list of `fields`."""
        return ", ".join(self.schema.columns[field] for field in fields)

    def _format_filter(self, fields: Iterable[str]) -> str:
        conditions = " AND ".join(f"{self.schema.columns[field]} = ?" for field in fields)
        return f"WHERE {conditions}" if conditions else ""

    def _select_rows(self, clause: str, *parameters: Any) -> list[Row]:
        query = f"SELECT {self.format_columns(self.schema.fields)} FROM {self.schema.name} {clause}"
        row_type = self.schema.row_type
        with open_transaction(self.path) as connection:
            return [row_type(*values) for values in connection.execute(query, parameters)]
