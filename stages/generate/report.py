"""The reports of the generate stage, and warnings about a route that the photos do not cover."""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import TypeAdapter

from stages.generate.settings import GenerateSettings
from stages.generate.trajectory import RouteInterval, Trajectory
from stages.geometry.geodesy import LocalFrame
from stages.geometry.instances import Traffic
from stages.grounding import Reference
from stages.grounding.chunk_schedule import ChunkReferences, ChunkSchedule
from stages.grounding.neighborhood import MAX_PHOTO_DISTANCE_M

log = logging.getLogger(__name__)

_MAX_LISTED_INTERVALS = 8
_MIN_REPORTED_CUT_M = 1.0
_REPORTED_SETTINGS = {"model", "prompt", "prompts", "start_image", "seed", "guidance", "size", "fps"}


@dataclass(frozen=True)
class ReferenceRecord:
    """A pinhole view of the photo `id`. The angles are in degrees, as in `GeoPose`."""

    id: str
    heading: float
    pitch: float
    roll: float
    hfov: float

    @classmethod
    def from_reference(cls, reference: Reference, frame: LocalFrame) -> Self:
        """Describe `reference`, whose camera is in `frame`."""
        pose = frame.to_geo_pose(reference.camera)
        return cls(
            id=reference.id,
            heading=round(float(pose.heading), 2) % 360,
            pitch=round(float(pose.pitch), 2),
            roll=round(float(pose.roll), 2),
            hfov=round(float(reference.camera.hfov), 2),
        )


@dataclass(frozen=True)
class ChunkRecord:
    """The semantic references and the lookahead sink of the video frames `range(start, stop)`."""

    start: int
    stop: int
    references: list[ReferenceRecord]
    lookahead: ReferenceRecord

    @classmethod
    def from_references(cls, chunk: ChunkReferences, frame: LocalFrame) -> Self:
        """Describe `chunk`, whose cameras are in `frame`."""
        return cls(
            start=chunk.frames.start,
            stop=chunk.frames.stop,
            references=[ReferenceRecord.from_reference(reference, frame) for reference in chunk.references],
            lookahead=ReferenceRecord.from_reference(chunk.lookahead, frame),
        )


@dataclass(frozen=True)
class GenerateReport:
    """The report of one video. The field names are `--json` keys, and databases store them."""

    route: Path | str  # the route file, or "from LAT,LON to LAT,LON"
    model: str
    prompt: str
    prompts: dict[float, str]
    start_image: Path | None
    seed: int
    guidance: float | None
    size: tuple[int, int]
    fps: float
    hfov: float  # the median, because a path of exact cameras may zoom
    frames: int
    length_m: float  # the distance that the camera travels
    route_m: float  # the length of the route as drawn, along which the intervals below are measured
    gaps: list[RouteInterval]
    cut: list[RouteInterval]
    off_path: list[RouteInterval]
    snapped_m: float
    unseen: float
    traffic: Traffic = "recorded"  # The records of swm 0.2.0 and earlier do not have it.
    photos: list[str] = field(default_factory=list)  # photo ids
    out: Path | None = None  # This field and the following ones are None after a dry run.
    cameras: Path | None = None
    credits: Path | None = None
    chunking: ChunkSchedule | None = None
    chunks: list[ChunkRecord] | None = None  # The records of swm 0.2.0 and earlier do not have it.
    elapsed_s: float | None = None


@dataclass(frozen=True)
class RouteFailure:
    route: Path
    reason: str


@dataclass(frozen=True)
class BatchReport:
    """The report of `run_many`. The field names are `--json` keys."""

    videos: list[GenerateReport]  # in the order of their routes
    frames: int  # the total of all videos
    length_m: float  # the total of all videos
    kept: int  # the number of videos that an earlier run had finished
    failed: list[RouteFailure]


def create_report(
    route_label: Path | str, trajectory: Trajectory, settings: GenerateSettings
) -> GenerateReport:
    """Return a report with the fields that `trajectory` and `settings` determine before rendering."""
    cameras = trajectory.cameras
    return GenerateReport(
        route=route_label,
        **settings.model_dump(include=_REPORTED_SETTINGS),
        hfov=round(float(np.median(cameras.hfov)), 3),
        frames=len(cameras),
        length_m=round(float(cameras.arc_lengths_m[-1]), 2),
        route_m=round(float(trajectory.route_m), 2),
        gaps=trajectory.gaps,
        cut=trajectory.cut,
        off_path=trajectory.off_path,
        snapped_m=round(trajectory.snapped_m, 2),
        unseen=round(trajectory.unseen_fraction, 3),
        traffic=settings.traffic,
    )


def parse_report(values: dict[str, Any], route_label: Path | str) -> GenerateReport:
    """Return the report whose JSON form is `values`, with the route named `route_label`."""
    return replace(TypeAdapter(GenerateReport).validate_python(values), route=route_label)


def log_coverage_warnings(report: GenerateReport, prefix: str = "") -> None:
    """Warn of each way in which the photos fail to cover the route of `report`, starting with `prefix`."""
    for warning in _iter_coverage_warnings(report):
        log.warning("%s%s", prefix, warning)


def _iter_coverage_warnings(report: GenerateReport) -> Iterator[str]:
    if report.gaps:
        yield f"Gap: no photo within {MAX_PHOTO_DISTANCE_M:.0f} m {_format_intervals(report.gaps)}."
    if cut := [(start, end) for start, end in report.cut if end - start >= _MIN_REPORTED_CUT_M]:
        yield f"Omitted because it extends beyond the photos: {_format_intervals(cut)}. --snap 0 keeps it."
    if report.off_path:
        yield f"Too far from the photographed path to snap {_format_intervals(report.off_path)}; see --snap."
    if report.unseen:
        yield (
            f"In {math.ceil(100 * report.unseen)}% of the frames no photo faces the camera's direction, so "
            "the image is extrapolated. Follow the street in the direction of capture, or set --look."
        )


def _format_intervals(intervals: list[RouteInterval]) -> str:
    text = ", ".join(f"from {start:.0f} m to {end:.0f} m" for start, end in intervals[:_MAX_LISTED_INTERVALS])
    if (unlisted_count := len(intervals) - _MAX_LISTED_INTERVALS) > 0:
        text += f" and in {unlisted_count} more intervals"
    return f"{text} along the route"
