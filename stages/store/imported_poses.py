"""The photos whose tags hold a pose from a reconstruction, which the depth stage keeps by default."""

from collections.abc import Iterable
from dataclasses import dataclass

from stages.store.database import Database
from stages.store.remedies import CATALOGUE
from stages.store.sql import connect
from stages.store.table import Table

_TABLE_NAME = "imported_poses"


@dataclass(frozen=True)
class _Row:
    id: str


def list_imported_poses(db: Database) -> list[str]:
    """Return the ids of the photos whose pose was imported."""
    return [id for (id,) in _get_table(db).columns("id")] if _has_table(db) else []


def update_imported_poses(db: Database, imported: Iterable[str] = (), other: Iterable[str] = ()) -> None:
    """Mark the photo ids in `imported`, and unmark those in `other`. Call it under the lock."""
    table, added, removed = _get_table(db), set(imported), set[str]()
    if _has_table(db):
        removed = table.get(other).keys() - added
        added -= table.get(added).keys()
    if added or removed:
        db.begin("ingest")
        table.create()
        table.put(map(_Row, sorted(added)), remove=removed)


def mark_all_poses_imported(db: Database) -> None:
    """Mark every photo, without making a stage stale. Call it under the lock."""
    (table := _get_table(db)).create()
    if not len(table):
        table.put([_Row(id) for (id,) in db.photos.columns("id")])


def _get_table(db: Database) -> Table[_Row]:
    return Table(db.artifact(CATALOGUE), _TABLE_NAME, _Row)


def _has_table(db: Database) -> bool:
    with connect(db.artifact(CATALOGUE)) as sql:
        return bool(sql.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [_TABLE_NAME]).fetchone())
