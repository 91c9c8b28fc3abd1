"""Queries over a whole database that neither build an object per row nor read every file."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from stages.store.directory import DatabaseDirectory
from stages.store.layout import CATALOG_FILE, ITEM_SUFFIXES, SHARD_PATTERN, ItemType
from stages.store.sqlite import Table, open_transaction
from stages.store.sqlite_checks import check_sqlite_quickly
from stages.utils.hashing import hash_text

Columns = dict[str, np.ndarray]

_HASHED_COLUMNS = {"sequence", "projection", "device", "author", "licence", "method", "failure"}
_BYTES_COLUMNS = {"id", "fingerprint"}
_FETCH_SIZE = 20_000
_DISK_USAGE_SAMPLE_SIZE = 2000  # Files.
_MIN_SAMPLED_SHARD_COUNT = (
    250  # Ids are uniform over the 256 shards, so nearly all exist in a large database.
)


class CatalogSummary(NamedTuple):
    photo_count: int
    panorama_count: int
    sequence_count: int
    first_time: float | None  # Unix seconds.
    last_time: float | None


class PhotoLocation(NamedTuple):
    """A photo with its pose or, if it has none, with the location and angles of its metadata."""

    id: str
    name: str
    sequence: str
    projection: str
    time: float | None
    method: str | None  # The method of the pose.
    lat: float
    lon: float
    alt: float | None
    heading: float | None
    pitch: float | None
    roll: float | None
    hfov: float | None
    gps_lat: float
    gps_lon: float


def read_columns(table: Table[Any], fields: Sequence[str], clause: str = "", *values: Any) -> Columns:
    """Return an (N,) array for each of the `fields` of a catalog `table`.

    Ids and fingerprints are bytes, other text is replaced by its `hash_text`, and numbers are floats with NaN
    for NULL. `clause` is appended to the SQL query, and `values` are its parameters.
    """
    column_names = table.schema.columns
    batches = {field: [_to_array(column_names[field], ())] for field in fields}
    query = f"SELECT {table.format_columns(fields)} FROM {table.schema.name} {clause}"
    with open_transaction(table.path) as connection:
        cursor = connection.execute(query, values)
        while rows := cursor.fetchmany(_FETCH_SIZE):
            for field, column in zip(fields, zip(*rows, strict=True), strict=True):
                batches[field].append(_to_array(column_names[field], column))
    return {field: np.concatenate(batches.pop(field)) for field in fields}


def summarize_catalog(db: DatabaseDirectory) -> CatalogSummary:
    """Return the photo, panorama and sequence counts of `db`, and its time range in Unix seconds."""
    query = """
        SELECT count(*), count(*) FILTER (WHERE projection = 'equirectangular'), count(DISTINCT sequence),
            min(time), max(time)
        FROM photos"""
    (row,) = _query_catalog(db, query)
    return CatalogSummary(*row)


def iter_photo_locations(db: DatabaseDirectory, stride: int = 1) -> Iterator[PhotoLocation]:
    """Yield every `stride`-th photo, ordered by sequence and then by capture order."""
    pose_columns = ", ".join(
        f"coalesce(poses.{name}, photos.{name})"
        for name in ("lat", "lon", "alt", "heading", "pitch", "roll", "hfov")
    )
    query = f"""
        SELECT id, name, sequence, projection, time, method, {pose_columns}, photos.lat, photos.lon
        FROM (SELECT rowid AS row, row_number() OVER (ORDER BY sequence, rank) - 1 AS row_index FROM photos)
        CROSS JOIN photos ON photos.rowid = row LEFT JOIN poses USING (id)
        WHERE row_index % {stride:d} = 0 ORDER BY row_index"""
    return map(PhotoLocation._make, _query_catalog(db, query))


def get_pose_failures(db: DatabaseDirectory) -> dict[str, str]:
    """Return the reason by photo id for each photo that the depth stage failed to pose."""
    if not db.pose_attempts.is_created():
        return {}
    return dict(_query_catalog(db, "SELECT id, failure FROM attempts WHERE failure != ''"))


def count_items(db: DatabaseDirectory, name: str) -> int:
    """Return the number of "clips", "videos" or "evaluations"."""
    entries = iter_item_ids(db, "clips") if name == "clips" else db.get_path(name).glob("[!.]*.json")
    return sum(1 for _ in entries)


def iter_item_ids(db: DatabaseDirectory, item_type: ItemType) -> Iterator[str]:
    """Yield the id of each item of `item_type` that has a file, in arbitrary order."""
    suffix = ITEM_SUFFIXES[item_type]
    for shard in db.get_path(item_type).glob(SHARD_PATTERN):
        names = os.listdir(shard)  # noqa: PTH208 (Creating a Path per file is several times slower.)
        yield from (name.removesuffix(suffix) for name in names if name[0] != "." and name.endswith(suffix))


def iter_result_files(db: DatabaseDirectory, directory_name: str) -> Iterator[Path]:
    """Yield the files of the "videos", "evaluations" or "holdout" directory."""
    pattern = "**/[!.]*.npz" if directory_name == "holdout" else "[!.]*json"
    return db.get_path(directory_name).glob(pattern)


def measure_disk_usage(db: DatabaseDirectory) -> dict[str, tuple[int, bool]]:
    """Return, for each top-level file and directory, its size in bytes and whether that is an estimate."""
    return {path.name: _measure_path(path) for path in sorted(db.root.glob("[!.]*"))}


def _measure_path(path: Path) -> tuple[int, bool]:
    if path.is_symlink() and not path.exists():
        return 0, False
    if not path.is_dir():
        return path.stat().st_size, False
    shards = sorted(path.glob("[0-9a-f][0-9a-f]/"))
    if len(shards) < _MIN_SAMPLED_SHARD_COUNT:
        children = [_measure_path(child) for child in path.glob("[!.]*") if not child.is_symlink()]
        return sum(size for size, _ in children), any(is_estimate for _, is_estimate in children)
    sizes: list[int] = []
    for measured_count, shard in enumerate(shards, 1):
        sizes += [file.stat().st_size for file in shard.glob("[!.]*")]
        if len(sizes) >= _DISK_USAGE_SAMPLE_SIZE:
            return round(sum(sizes) * len(shards) / measured_count), measured_count < len(shards)
    return sum(sizes), False


def _to_array(column_name: str, values: Sequence[Any]) -> np.ndarray:
    if column_name in _HASHED_COLUMNS:
        return np.fromiter(map(hash_text, values), np.uint64, len(values))
    return np.array(values, bytes if column_name in _BYTES_COLUMNS else float)


def _query_catalog(db: DatabaseDirectory, query: str) -> Iterator[tuple[Any, ...]]:
    path = db.get_path(CATALOG_FILE)
    check_sqlite_quickly(path)
    with open_transaction(path) as connection:
        yield from connection.execute(query)
