"""What a run trains on: the pairs and clips of its databases, each with its kind of source."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from stages.errors import InputError
from stages.model.config import GROUP
from stages.store.clips import INTERPOLATED, clip_ids, clip_info, clip_paths
from stages.store.damage import damaged
from stages.store.database import Database
from stages.store.depths import EXACT, depth_fingerprint
from stages.store.files import fingerprint
from stages.store.migrations import find_superseded_pairs, find_unblurred_clips, list_replaced_clips
from stages.store.pairs import Pair, count_pairs, paired_clips, stream_pairs
from stages.train.settings import TrainSettings

log = logging.getLogger(__name__)

MOST_PAIRS = 50_000
"""Of a run. Every process holds them all, and each is a file in one folder."""


@dataclass(frozen=True)
class Example:
    db: Database
    pair: Pair
    source: str  # a field of Sources
    key: str  # a fingerprint of all that its cache file is made from
    has_replaced_clip: bool = False  # its clip was made again, with the same id, from blurred photos

    @property
    def cache_name(self) -> str:
        return f"{self.key}{'-blurred' if self.has_replaced_clip else ''}.safetensors"

    @property
    def seed(self) -> int:
        return int(self.key[:8], 16)


def latent_frames(pair: Pair) -> int:
    """A clip gives a latent frame for every four of its frames; a photo is held for one."""
    return len(pair.poses) // GROUP if pair.clip else len(pair.poses)


def gather(
    databases: Sequence[Database], settings: TrainSettings, least: int, *, superseded: bool = False
) -> list[Example]:
    """The examples of at least `least` latent frames from the sources that have a share.

    With `superseded`, a database that has pairs from an earlier algorithm offers those.
    """
    stocks = [_Stock.of(db, settings, find_superseded_pairs(db) if superseded else None) for db in databases]
    if (count := sum(len(stock.numbers) for stock in stocks)) > MOST_PAIRS:
        raise InputError(
            f"The databases hold {count:,} pairs and clips, and a run takes at most {MOST_PAIRS:,}. "
            "Train on a sample of each database with data.most_pairs in the config."
        )
    found = [one for stock in stocks for one in _examples(stock.db, stock.load(), settings)]
    wanted = [one for one in found if getattr(settings.sources, one.source)]
    if not wanted:
        needed = "clips of true video" if settings.model.task == "interpolator" else "pairs"
        raise InputError(f"The databases hold no {needed} from a source that has a share in [sources].")
    kept, size = (
        [one for one in wanted if latent_frames(one.pair) >= least],
        f"{least} photos or {GROUP * least}",
    )
    if not kept:
        raise InputError(
            f"No pair has the {size} frames that a sample needs. "
            "Raise --targets of swm pair, or make clips with swm interpolate."
        )
    if len(kept) < len(wanted):
        log.warning("Left out %d pairs of fewer than %s frames.", len(wanted) - len(kept), size)
    return kept


@dataclass(frozen=True)
class _Stock:
    """What a database offers, counted without loading it: its pairs, then the clips that are in none."""

    db: Database
    pairs: int
    clips: list[str]
    numbers: range  # of those that are taken
    superseded_path: Path | None

    @classmethod
    def of(cls, db: Database, settings: TrainSettings, superseded_path: Path | None) -> "_Stock":
        pairs, clips = 0, clip_ids(db)
        if settings.model.task == "interpolator":
            paths = clip_paths(db)
            clips = [id for id in clips if paths.get(id) not in (INTERPOLATED, "driving")]
        elif superseded_path:
            db.require("depth")
            pairs, paired = count_pairs(db, superseded_path), paired_clips(db, superseded_path)
            if find_unblurred_clips(db) or not paired <= set(clips):
                raise InputError(f"The clips of {superseded_path} are missing or out of date.")
            clips = [id for id in clips if id not in paired]
        elif len(db.photos):
            db.require("pair")
            pairs, paired = (db.record("pair") or {})["report"]["pairs"], paired_clips(db)
            clips = [id for id in clips if id not in paired]
        count = pairs + len(clips)
        step = math.ceil(count / (settings.data.most_pairs or math.inf)) or 1
        return cls(db, pairs, clips, range(0, count, step), superseded_path)

    def load(self) -> list[Pair]:
        pairs = list(stream_pairs(self.db, self.numbers.step, self.superseded_path)) if self.pairs else []
        clips = (clip_info(self.db, self.clips[n - self.pairs]) for n in self.numbers if n >= self.pairs)
        return pairs + [Pair(clip.id, [], clip.poses, clip.hfov, [], 0) for clip in clips]


def _examples(db: Database, pairs: list[Pair], settings: TrainSettings) -> Iterator[Example]:
    model, data = settings.model, settings.data.model_dump(exclude={"workers", "clear_share", "most_pairs"})
    shared = [(db.record("depth") or {}).get("content"), model.task, model.layout, model.decoder.pixels, data]
    if model.vae:
        shared += model.vae, settings.span
    replaced_clips = list_replaced_clips(db)
    for pair in pairs:
        if pair.references:
            if (made_from := depth_fingerprint(db, pair.references[0])) is None:
                raise damaged(db, "depth", pair.references[0])
            source = "synthetic" if made_from == EXACT else "street"
        else:
            source = "driving"
        yield Example(db, pair, source, fingerprint(shared, pair, settings.seed), pair.clip in replaced_clips)
