"""The check stage: read everything in a database, and note what is damaged so that its stage remakes it."""

import logging
import os
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from stages.check.items import check_items, item_batches
from stages.check.records import check_records
from stages.progress import track
from stages.store.damage import Damaged
from stages.store.database import Database, write_marker
from stages.workers import LOCAL, Workers

__all__ = ["CheckReport", "Finding", "open_database", "run"]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Finding:
    file: Path
    remedy: str


@dataclass(frozen=True)
class CheckReport:
    checked: int  # files
    damaged: list[Finding]


def open_database(root: Path) -> Database:
    """Also one whose `swm.json` is damaged or missing, which is written again."""
    try:
        return Database(root)
    except Damaged as damage:
        write_marker(root)
        log.warning(f"{damage.file} was damaged or missing, and is written again.")
        return Database(root)


def run(db: Database, workers: Workers = LOCAL) -> CheckReport:
    # Beside a writer, a file on its way in or out would pass for a damaged one.
    with db.writing(migrate=False) if os.access(db.root, os.W_OK) else nullcontext():
        checked, findings = 0, []
        for damage in chain(check_records(db), _items(db, workers)):
            checked += 1
            if damage:
                findings.append(Finding(damage.file, damage.remedy))
    return CheckReport(checked, list(dict.fromkeys(findings)))  # loading a photo also reads its mask


def _items(db: Database, workers: Workers) -> Iterator[Damaged | None]:
    count, batches = item_batches(db)
    outcomes = workers.map(check_items, ((db, batch) for batch in batches))
    yield from track(chain.from_iterable(outcomes), "Checking", count)
