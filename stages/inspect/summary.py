"""The summary of a database: item counts, stage states, disk usage and the next command."""

import logging
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from stages.errors import InputError
from stages.store.database import Database
from stages.store.pairs import get_pairs_file_size
from stages.store.queries import count_items, measure_disk_usage, summarize_catalog
from stages.store.spatial_index import SpatialIndex
from stages.store.stage_records import StageState
from stages.utils.progress import format_count

log = logging.getLogger(__name__)

_REQUIRED_STAGES = "ingest", "depth", "index"  # Pairing, generation and evaluation all need these.
_SIZE_UNITS = "B", "kB", "MB", "GB", "TB"


@dataclass(frozen=True)
class DiskUsage:
    bytes: int
    estimated: bool  # whether `bytes` is extrapolated from a sample of the files

    def __str__(self) -> str:
        exponent = min(len(_SIZE_UNITS) - 1, (len(str(self.bytes)) - 1) // 3)
        text = f"{self.bytes / 1000**exponent:.{min(exponent, 1)}f} {_SIZE_UNITS[exponent]}"
        return f"about {text}" if self.estimated else text


@dataclass(frozen=True)
class InspectReport:
    """The summary of a database. The field names are `--json` keys."""

    db: Path
    photos: int  # including the panoramas
    panoramas: int
    sequences: int
    first: str | None  # the earliest capture time, in ISO 8601
    last: str | None
    skipped: int  # the files that the last ingest could not use
    posed: int
    gps_residual_m: float | None  # the median distance from a solved pose to its GPS fix
    objects: dict[str, int] | None  # `instances`, `tracks`, `moving` and `missing`, as in depth's report
    indexed: int | None  # None until the stage has run
    pairs: int | None
    clips: int
    videos: int
    evaluations: int
    stages: dict[str, StageState]
    sizes: dict[str, DiskUsage]  # by file or directory name, largest first
    size: DiskUsage
    next: str  # the command to run next
    html: Path | None = None

    @property
    def results_summary(self) -> str:
        """The numbers of clips, videos and evaluations as text, which is empty if there are none."""
        counts = {"clip": self.clips, "video": self.videos, "evaluation": self.evaluations}
        return ", ".join(format_count(count, noun) for noun, count in counts.items() if count)

    @property
    def date_range(self) -> str:
        """The first and the last capture date as text, which is empty if no photo has a time."""
        return " to ".join(dict.fromkeys(time[:10] for time in (self.first, self.last) if time))

    @property
    def stage_summaries(self) -> dict[str, str]:
        """One line of text per stage that describes its output."""
        residual_m = self.gps_residual_m
        objects = self.objects or {}
        phrases: dict[str, list[object]] = {
            "ingest": [
                self.photos > self.panoramas and format_count(self.photos - self.panoramas, "photo"),
                self.panoramas and format_count(self.panoramas, "panorama"),
                format_count(self.sequences, "sequence"),
                self.date_range,
                self.skipped and f"{format_count(self.skipped, 'file')} skipped",
            ],
            "depth": [
                f"{self.posed:,} of {self.photos:,} posed",
                residual_m is not None and f"median GPS residual {residual_m:.1f} m",
                objects.get("tracks")
                and f"{format_count(objects['tracks'], 'object')} ({objects['moving']:,} moving)",
                objects.get("missing") and f"objects missing in {format_count(objects['missing'], 'photo')}",
            ],
            "index": [self.indexed is not None and f"{format_count(self.indexed, 'photo')} indexed"],
            "pair": ["only training needs pairs" if self.pairs is None else format_count(self.pairs, "pair")],
        }
        return {stage: ", ".join(str(phrase) for phrase in phrases[stage] if phrase) for stage in self.stages}


def summarize_database(db: Database) -> InspectReport:
    """Return the summary of `db`. A corrupt stage record is logged, and the stage counts as missing."""
    catalog = summarize_catalog(db)
    reports = {stage: _load_stage_report(db, stage) for stage in (*_REQUIRED_STAGES, "pair")}
    states = {stage: _get_stage_state(db, stage, report) for stage, report in reports.items()}
    sizes = {name: DiskUsage(*usage) for name, usage in measure_disk_usage(db).items()}
    return InspectReport(
        db=db.root,
        photos=catalog.photo_count,
        panoramas=catalog.panorama_count,
        sequences=catalog.sequence_count,
        first=format_iso_time(catalog.first_time),
        last=format_iso_time(catalog.last_time),
        skipped=len(reports["ingest"].get("skipped", [])),
        posed=len(db.poses),
        gps_residual_m=(reports["depth"].get("gps_residual") or {}).get("median_m"),
        objects=reports["depth"].get("objects"),
        indexed=reports["index"].get("photos"),
        pairs=reports["pair"].get("pairs"),
        clips=count_items(db, "clips"),
        videos=count_items(db, "videos"),
        evaluations=count_items(db, "evaluations"),
        stages=states,
        sizes=dict(sorted(sizes.items(), key=lambda item: -item[1].bytes)),
        size=DiskUsage(
            bytes=sum(usage.bytes for usage in sizes.values()),
            estimated=any(usage.estimated for usage in sizes.values()),
        ),
        next=get_next_command(db, states, catalog.photo_count),
    )


def list_prerequisite_commands(db: Database, states: dict[str, StageState], photo_count: int) -> list[str]:
    """Return the commands that must run, in order, before `db` can be used to pair, generate or evaluate.

    `states` has the state of each stage, and `photo_count` is the number of photos in `db`.
    """
    if not photo_count:
        return [db.format_command(stage) for stage in _REQUIRED_STAGES]
    return [db.stages.get_repair_command(stage) for stage in _REQUIRED_STAGES if states[stage] != "current"]


def get_next_command(db: Database, states: dict[str, StageState], photo_count: int) -> str:
    """Return the first prerequisite command that is due, or else the command that generates a video."""
    if commands := list_prerequisite_commands(db, states, photo_count):
        return commands[0]
    # Only training needs pairs, so they are due only if the stage has run before.
    if states["pair"] == "stale":
        return db.format_command("pair")
    return f"{db.format_command('generate')} --route ROUTE"


def format_iso_time(unix_time: float | None) -> str | None:
    """Return `unix_time`, in seconds, as an ISO 8601 time in UTC. None stays None."""
    return None if unix_time is None else datetime.fromtimestamp(unix_time, UTC).isoformat()


def _load_stage_report(db: Database, stage: str) -> dict[str, Any]:
    if error := db.stages.find_corruption(stage):
        log.warning("%s", error)
    record = db.stages.load_record(stage)
    return dict(record.report or {}) if record else {}


def _get_stage_state(db: Database, stage: str, report: dict[str, Any]) -> StageState:
    """A stage whose output file is missing or truncated is stale, regardless of its record."""
    state = db.stages.get_state(stage)
    if state == "current" and stage == "pair" and report.get("bytes") != get_pairs_file_size(db):
        return "stale"
    if state == "current" and stage == "index":
        try:
            SpatialIndex.load(db)
        except InputError:
            return "stale"
    return state
