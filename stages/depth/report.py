"""The report of the depth stage, and its warnings."""

import logging
from dataclasses import dataclass

from stages.stereo import StereoReport

log = logging.getLogger(__name__)

_MAX_LOGGED_PHOTOS = 10
_SCALE_SIGMA_WARNING_THRESHOLD = 0.1


@dataclass(frozen=True)
class UnposedPhoto:
    file: str
    reason: str


@dataclass(frozen=True)
class GpsResiduals:
    """Statistics of the horizontal distance between solved positions and GPS positions."""

    median_m: float
    p90_m: float
    max_m: float


@dataclass(frozen=True)
class ObjectReport:
    """The vehicles and people in the posed photos."""

    instances: int  # Number of masks, summed over the photos.
    tracks: int  # Number of distinct objects.
    moving: int  # Number of those that move.
    missing: int  # Number of photos without current instances, because a network could not be loaded.


@dataclass(frozen=True)
class DepthReport:
    """The result of the depth stage."""

    method: str  # The pose method: "refine", "given" or "da3".
    photos: int
    posed: int
    redone: int  # Number of photos that this run tried to pose. The others were current.
    unposed: list[UnposedPhoto]
    gps_residual: GpsResiduals | None  # None if no pose was solved.
    scale_sigma: float  # The largest relative standard deviation of the metric scale.
    depth: StereoReport
    objects: ObjectReport | None = None  # None if the setting `objects` is false.


def log_warnings(report: DepthReport) -> None:
    """Warn about the unposed photos and a poorly constrained scale in `report`."""
    for photo in report.unposed[:_MAX_LOGGED_PHOTOS]:
        log.warning("%s has no pose: %s.", photo.file, photo.reason)
    if len(report.unposed) > _MAX_LOGGED_PHOTOS:
        unlisted_count = len(report.unposed) - _MAX_LOGGED_PHOTOS
        log.warning("%d more photos have no pose; --json lists them all.", unlisted_count)
    if report.scale_sigma > _SCALE_SIGMA_WARNING_THRESHOLD:
        log.warning(
            "Metric scale is poorly constrained: scale_sigma is %.2f (warning threshold %.2f). "
            "Add overlapping photos or set solver.camera_height_m.",
            report.scale_sigma,
            _SCALE_SIGMA_WARNING_THRESHOLD,
        )
