"""The spatial index: one memory-mapped row per photo with a pose and depth, sorted by grid cell."""

import math
import mmap
import os
from itertools import count
from typing import Self

import numpy as np

from stages.store.directory import DatabaseDirectory
from stages.store.layout import SHARD_PATTERN, STAGE_OUTPUT_FILES
from stages.utils.filesystem import atomic_write
from stages.utils.integrity import MAX_VERIFIED_BYTES, translate_decode_errors
from stages.utils.serialization import write_array

MIN_METERS_PER_DEGREE = 110_500
"""A lower bound on the length of one degree of latitude."""

_INDEX_FILE = STAGE_OUTPUT_FILES["index"]
_CELL_SIZE_DEG = 2.5e-4  # 28 m from north to south.
_GRID_WIDTH = round(360 / _CELL_SIZE_DEG)
_QUERIES_PER_PAGE_RELEASE = 16


def make_entry_dtype(id_length: int) -> np.dtype:
    """Return the dtype of a row whose id has `id_length` bytes.

    `capture` numbers the capture sessions, oldest first. `step` is the rank by sequence and capture order.
    """
    return np.dtype(
        [("cell", "i8"), ("lat", "f8"), ("lon", "f8"), ("time", "f8")]
        + [(name, "f4") for name in ("alt", "heading", "pitch", "roll", "hfov", "aspect")]
        + [(name, "i4") for name in ("capture", "sequence", "step")]
        + [("id", f"S{id_length}")],
        align=True,  # np.searchsorted copies a column that is not aligned.
    )


def save_index(db: DatabaseDirectory, entries: np.ndarray) -> None:
    """Fill in the `cell` field of `entries` (N,), and store them sorted by it."""
    entries["cell"] = (
        _to_grid_row(entries["lat"]) * _GRID_WIDTH + _to_grid_column(entries["lon"]) % _GRID_WIDTH
    )
    with atomic_write(db.get_path(_INDEX_FILE)) as temporary_path:
        write_array(temporary_path, entries.take(np.lexsort((entries["step"], entries["cell"]))))


def list_depth_ids(db: DatabaseDirectory) -> np.ndarray:
    """Return the sorted ids of the depth files as a bytes array, without creating an object per file."""
    shards = db.get_path("depth").glob(SHARD_PATTERN)
    names = [np.array(os.listdir(os.fsencode(shard)), "S") for shard in shards]  # noqa: PTH208
    ids = np.char.partition(np.concatenate([np.array([b"."]), *names]), b".")[:, 0]
    return np.sort(ids[ids != b""])


class SpatialIndex:
    """The stored index. Loading a large one reads nothing, and a query reads only the cells it overlaps."""

    def __init__(self, mapped_entries: np.memmap) -> None:
        self.entries: np.ndarray = np.asarray(mapped_entries)
        self._memory_map = mapped_entries.base
        self._query_counter = count(1)

    @classmethod
    def load(cls, db: DatabaseDirectory) -> Self:
        """Map the index of `db` into memory, or mark it and raise CorruptFileError."""
        with translate_decode_errors(lambda: db.stages.mark_output_corrupt("index")):
            index = cls(np.load(db.get_path(_INDEX_FILE), mmap_mode="r"))
            if index.entries.nbytes <= MAX_VERIFIED_BYTES:
                db.stages.verify_output("index")
        return index

    def find_rows(self, lat: float, lon: float, radius_m: float) -> np.ndarray:
        """Return the indices of all entries within `radius_m` of (`lat`, `lon`), and of some just outside."""
        if next(self._query_counter) % _QUERIES_PER_PAGE_RELEASE == 0:
            self._release_pages()
        lat_radius = radius_m / MIN_METERS_PER_DEGREE
        lon_radius = min(lat_radius / math.cos(math.radians(min(abs(lat) + lat_radius, 90))), 180)
        unwrapped_west = _to_grid_column(lon - lon_radius)
        column_count = min(_to_grid_column(lon + lon_radius) + 1 - unwrapped_west, _GRID_WIDTH)
        west = unwrapped_west % _GRID_WIDTH
        east = west + column_count
        # The second range is empty unless the query crosses the antimeridian.
        column_ranges = np.array([[west, min(east, _GRID_WIDTH)], [0, max(east - _GRID_WIDTH, 0)]])
        grid_rows = np.arange(int(_to_grid_row(lat - lat_radius)), int(_to_grid_row(lat + lat_radius)) + 1)
        bounds = np.searchsorted(self.entries["cell"], grid_rows[:, None, None] * _GRID_WIDTH + column_ranges)
        return np.concatenate([np.arange(start, end) for start, end in bounds.reshape(-1, 2).tolist()])

    def _release_pages(self) -> None:
        """Without this, a long route would eventually keep the whole file resident."""
        assert isinstance(self._memory_map, mmap.mmap)
        self._memory_map.madvise(mmap.MADV_DONTNEED)


def _to_grid_row(lat: np.ndarray | float) -> np.ndarray:
    return np.floor((lat + 90) / _CELL_SIZE_DEG).astype(np.int64)


def _to_grid_column(lon: np.ndarray | float) -> np.ndarray:
    return np.floor((lon + 180) / _CELL_SIZE_DEG).astype(np.int64)
