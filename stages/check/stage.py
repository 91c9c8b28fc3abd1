"""Read every file of a database, and mark the corrupt ones so that their stages recreate them."""

import logging
import os
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from stages.check.item_checks import check_items
from stages.check.record_checks import check_records
from stages.errors import CorruptFileError
from stages.store.database import Database, write_format_file
from stages.workers import LOCAL_WORKERS, Workers

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Finding:
    """A corrupt or missing file, and a sentence that says how to restore it."""

    file: Path
    remedy: str


@dataclass(frozen=True)
class CheckReport:
    checked: int  # The number of files.
    damaged: list[Finding]


def run(db: Database, workers: Workers = LOCAL_WORKERS) -> CheckReport:
    """Verify every file of `db`, reading the items on `workers`, and report those that are corrupt."""
    checked_count = 0
    findings = []
    # Without the lock, a file that a writer is adding or removing would appear to be corrupt.
    with db.lock_for_writing(migrate=False) if os.access(db.root, os.W_OK) else nullcontext():
        for error in chain(check_records(db), check_items(db, workers)):
            checked_count += 1
            if error:
                findings.append(Finding(file=error.path, remedy=error.remedy))
    # Loading a photo also reads its mask, so a corrupt mask can be found twice.
    return CheckReport(checked=checked_count, damaged=list(dict.fromkeys(findings)))


def open_or_repair_database(root: Path) -> Database:
    """Open the database at `root`, after rewriting its `swm.json` if that is corrupt or missing."""
    try:
        return Database(root)
    except CorruptFileError as error:
        write_format_file(root)
        log.warning("%s was corrupt or missing, and has been rewritten.", error.path)
        return Database(root)
