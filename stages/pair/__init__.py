"""The pair stage: targets with references from another time, so that a model learns not to copy traffic."""

import logging
from collections import Counter
from dataclasses import dataclass

from stages.pair.settings import PairSettings
from stages.store.clips import clip_ids
from stages.store.database import Database
from stages.store.files import fingerprint
from stages.store.pairs import pairs_size, save_pairs
from stages.store.settings import resolve_settings, save_settings

__all__ = ["PairReport", "PairSettings", "run"]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PairReport:
    pairs: int
    photo_pairs: int
    clip_pairs: int
    same_time_pairs: int  # with a reference closer in time than min_gap; 0 unless same_time is set
    unpaired: int  # runs of photos and clips that no capture serves
    clips: str  # a fingerprint of the clips that were there
    bytes: int | None


def run(db: Database, settings: PairSettings) -> PairReport:
    """Pair every run of photos and every clip, unless the stored pairs are current.

    A field that is not set in `settings` keeps its remembered value.
    """
    with db.writing():
        db.require("index")
        settings, clips = resolve_settings(db, "pair", settings), clip_ids(db)
        if db.state("pair", settings) == "current" and (record := db.record("pair")):
            report = PairReport(**record["report"])
            if report.bytes == pairs_size(db) and report.clips == fingerprint(clips):
                log.info("The pairs are current.")
                return report

        from stages.pair.finding import find_pairs  # its imports take longer than all of the above

        tally: Counter[str] = Counter()
        save_pairs(db, find_pairs(db, clips, settings, tally))
        save_settings(db, "pair", settings)
        report = PairReport(
            pairs=tally["photos"] + tally["clips"],
            photo_pairs=tally["photos"],
            clip_pairs=tally["clips"],
            same_time_pairs=tally["same time"],
            unpaired=tally["unpaired"],
            clips=fingerprint(clips),
            bytes=pairs_size(db),
        )
        db.finish("pair", report, settings)
    if report.same_time_pairs:
        log.warning(f"{report.same_time_pairs} pairs are same-time: they teach a model to copy traffic.")
    return report
