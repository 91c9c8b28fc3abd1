"""Stored training pairs: target cameras, and the photos that may ground them."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from stages.geometry.geodesy import GeoPose
from stages.store.damage import Damaged, decoding
from stages.store.database import PRODUCTS, Database
from stages.store.files import atomic

_FILE = PRODUCTS["pair"]


@dataclass(frozen=True)
class Pair:
    """The targets are the frames of `clip`, or else the photos in `targets` as seen from `poses`."""

    clip: str | None
    targets: list[str]  # photo ids; empty for a clip
    poses: list[GeoPose]  # one a target photo or clip frame
    hfov: float
    references: list[str]  # photo ids, all from one capture
    gap_s: float  # the least time between a target and its references


def save_pairs(db: Database, pairs: Iterable[Pair]) -> None:
    with atomic(db.artifact(_FILE)) as partial, partial.open("w", encoding="utf-8") as file:
        for pair in pairs:
            poses = [list(vars(pose).values()) for pose in pair.poses]
            file.write(json.dumps(vars(pair) | {"poses": poses}, separators=(",", ":")) + "\n")


def pairs_size(db: Database) -> int | None:
    """The stored bytes, which tell a missing or cut file from the one that was written."""
    file = db.artifact(_FILE)
    return file.stat().st_size if file.exists() else None


def load_pairs(db: Database, every: int = 1) -> list[Pair]:
    """The stored pairs, or a sample of one in `every`."""
    return list(stream_pairs(db, every))


def stream_pairs(db: Database, every: int = 1, path: Path | None = None) -> Iterator[Pair]:
    """`path` names a file of superseded pairs to read instead of the current ones."""
    with decoding(lambda: _get_error(db, path)):
        for row in map(json.loads, islice(_lines(db, path), 0, None, every)):
            yield Pair(**row | {"poses": [GeoPose(*pose) for pose in row["poses"]]})


def count_pairs(db: Database, path: Path) -> int:
    with decoding(lambda: _get_error(db, path)):
        return sum(1 for _ in _lines(db, path))


def paired_clips(db: Database, path: Path | None = None) -> set[str]:
    """The ids of the clips that are a pair's targets. Parsing a city's poses would take a minute."""
    with decoding(lambda: _get_error(db, path)):
        return {line.split('"', 4)[3] for line in _lines(db, path) if line.startswith('{"clip":"')}


def _get_error(db: Database, path: Path | None) -> Damaged:
    return Damaged(path, "Restore it from a backup, or delete it.") if path else db.damaged_product("pair")


def _lines(db: Database, path: Path | None) -> Iterator[str]:
    if not path:
        db.verify_product("pair")
    with (path or db.artifact(_FILE)).open(encoding="utf-8") as file:
        yield from file
