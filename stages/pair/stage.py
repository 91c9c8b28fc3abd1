"""The pair stage: targets get references from another time, so that a model learns not to copy traffic."""

import logging
from dataclasses import dataclass

from stages.pair.settings import PairSettings
from stages.store.clips import list_clip_ids
from stages.store.database import Database
from stages.store.pairs import get_pairs_file_size, save_pairs
from stages.store.settings import resolve_settings, save_settings
from stages.utils.hashing import compute_fingerprint

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PairReport:
    pairs: int
    photo_pairs: int
    clip_pairs: int
    same_time_pairs: int  # with a reference closer in time than min_gap; 0 unless same_time is set
    unpaired: int  # target windows for which no capture has references
    clips: str  # the fingerprint of the database's clip ids
    bytes: int | None  # the size of the pairs file


def run(db: Database, settings: PairSettings) -> PairReport:
    """Find references for every window of photos and every clip in `db`, unless the pairs are current.

    A field that is not set in `settings` keeps its remembered value.
    """
    with db.lock_for_writing():
        db.stages.require_current("index")
        settings = resolve_settings(db, "pair", settings)
        clip_ids = list_clip_ids(db)
        if cached_report := _load_current_report(db, settings, clip_ids):
            log.info("The pairs are current.")
            return cached_report

        # Deferred, because importing scipy and numba takes longer than everything above.
        from stages.pair.pairing import PairCounts, iter_new_pairs

        counts = PairCounts()
        save_pairs(db, iter_new_pairs(db, clip_ids, settings, counts))
        save_settings(db, "pair", settings)
        report = PairReport(
            pairs=counts.photo_pairs + counts.clip_pairs,
            photo_pairs=counts.photo_pairs,
            clip_pairs=counts.clip_pairs,
            same_time_pairs=counts.same_time_pairs,
            unpaired=counts.unpaired,
            clips=compute_fingerprint(clip_ids),
            bytes=get_pairs_file_size(db),
        )
        db.stages.save_record("pair", report, settings)
    if report.same_time_pairs:
        log.warning(f"{report.same_time_pairs} pairs are same-time: they teach a model to copy traffic.")
    return report


def _load_current_report(db: Database, settings: PairSettings, clip_ids: list[str]) -> PairReport | None:
    stored_report = db.stages.load_cached_report("pair", settings)
    if stored_report is None:
        return None
    report = PairReport(**stored_report)
    is_current = report.bytes == get_pairs_file_size(db) and report.clips == compute_fingerprint(clip_ids)
    return report if is_current else None
