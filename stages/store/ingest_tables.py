"""The tables in which ingest records its work so as not to repeat it. They contain no plain-text path."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from stages.errors import CorruptFileError
from stages.store import schema
from stages.store.directory import DatabaseDirectory
from stages.store.layout import IMAGE_ITEM_TYPES, INGEST_FILE
from stages.store.sqlite import Table


class IngestTables:
    """The tables of `ingest.sqlite` in `db`. `open_ingest_tables` also creates them."""

    def __init__(self, db: DatabaseDirectory) -> None:
        self.source_files = Table(db.root, schema.SOURCE_FILE_SCHEMA)
        self.stored_images = Table(db.root, schema.STORED_IMAGE_SCHEMA)
        self.directory_scans = Table(db.root, schema.DIRECTORY_SCAN_SCHEMA)
        self.scan_links = Table(db.root, schema.PHOTO_SCAN_LINK_SCHEMA)
        self.sidecars = Table(db.root, schema.SIDECAR_SCHEMA)
        self.source_settings = Table(db.root, schema.SOURCE_SETTINGS_SCHEMA)
        self.migrations = Table(db.root, schema.MIGRATION_SCHEMA)

    def get_source_settings(self, key: str) -> schema.SourceSettings | None:
        return self.source_settings.get_rows([key]).get(key)

    def save_source_settings(self, rows: Iterable[schema.SourceSettings]) -> None:
        """Write those of `rows` that differ from the stored rows."""
        rows_by_key = {row.id: row for row in rows}
        stored = self.source_settings.get_rows(rows_by_key)
        self.source_settings.write_rows(row for key, row in rows_by_key.items() if row != stored.get(key))


def open_ingest_tables(db: DatabaseDirectory) -> IngestTables:
    """Return the ingest tables of `db`, after creating the tables and indexes that are missing."""
    tables = IngestTables(db)
    for table in vars(tables).values():
        table.create_table()
    return tables


def find_ingest_tables(db: DatabaseDirectory | None) -> IngestTables | None:
    """Return the ingest tables of `db`, or None if there is no database or ingest has never run on it."""
    return open_ingest_tables(db) if db and db.get_path(INGEST_FILE).exists() else None


def invalidate_image_record(record: schema.StoredImageRecord) -> schema.StoredImageRecord:
    """Return a copy of `record` that matches no stored files, but still tells whether there was a mask."""
    return replace(record, file_signatures=" ".join("?" for _ in record.file_signatures.split()) or "?")


def has_recorded_mask(db: DatabaseDirectory, photo_id: str) -> bool:
    """Return whether the image record of `photo_id` lists a mask. False if there is no readable record."""
    if db.get_path(INGEST_FILE).exists():
        with suppress(CorruptFileError):
            records = IngestTables(db).stored_images.list_rows(id=photo_id)
            return any(len(record.file_signatures.split()) == len(IMAGE_ITEM_TYPES) for record in records)
    return False
