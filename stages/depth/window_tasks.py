"""Running a pose solver on the stale photos of a database, with one task per window."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from stages.depth.pose_updates import PoseResult, PoseUpdater
from stages.depth.settings import DepthSettings, SolverSettings
from stages.depth.sfm.features import extract_features
from stages.depth.sfm.intrinsics import CameraIntrinsics
from stages.depth.sfm.partition import WindowSchedule, plan_windows
from stages.depth.sfm.types import ImageFeatures, SfmImage
from stages.geometry.geodesy import LocalFrame
from stages.store.database import Database
from stages.store.schema import Photo, Pose
from stages.utils.arrays import decode_ids
from stages.utils.progress import track_progress
from stages.utils.threading import get_thread_count, map_in_threads
from stages.workers import Workers

_MIN_GPS_SIGMA_M = 0.3
_VERTICAL_SIGMA_FACTOR = 3.0
_MISSING_ALTITUDE_SIGMA_M = 100.0
_REPEATED_FIX_SIGMA_FACTOR = 5.0  # A repeated position is a stop or a stale reading, not a new measurement.

_BASE_MEMORY_GB = 0.3
_MEMORY_GB_PER_MEGAPIXEL = 0.4
_MEMORY_GB_PER_FEATURE = 1.5e-6


class _FeatureCache(dict[str, ImageFeatures]):
    """The features of the last window that this process solved. They are too large to send to a worker."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _FeatureCache, ()


@dataclass(frozen=True, eq=False)
class WindowTask:
    """A window of N photos, including its anchors, with all the catalog data that solving it needs."""

    db: Database
    photos: list[Photo]
    altitudes: np.ndarray  # (N,) meters
    is_repeated_fix: np.ndarray  # (N,) bool
    anchor_poses: dict[str, Pose]
    pairs: np.ndarray  # (L, 2) indices of the photos to match
    core_ids: list[str]  # The photos whose results are stored.
    feature_cache: _FeatureCache
    excludes_objects: bool = False  # Whether features on the stored instances are dropped.

    @property
    def frame(self) -> LocalFrame:
        origin = next(photo for photo in self.photos if photo.id == self.core_ids[0])
        return LocalFrame(origin.lat, origin.lon)

    def load_images(self, settings: SolverSettings) -> list[SfmImage]:
        """Extract the features of `photos`, and return them with their priors in `frame`."""

        def get_features(photo: Photo) -> ImageFeatures:
            cached = self.feature_cache.get(photo.id)
            return cached or extract_features(
                self.db, photo, settings.megapixels, settings.features, exclude_objects=self.excludes_objects
            )

        photo_count = len(self.photos)
        results = map_in_threads(get_features, zip(self.photos), get_thread_count(), buffer_size=photo_count)
        features = list(track_progress(results, "Extracting features", photo_count))
        self.feature_cache.clear()
        self.feature_cache.update(zip((photo.id for photo in self.photos), features, strict=True))
        frame = self.frame
        return [
            self._build_image(index, image_features, frame, settings.gps_accuracy_m)
            for index, image_features in enumerate(features)
        ]

    def _build_image(
        self, index: int, features: ImageFeatures, frame: LocalFrame, default_sigma_m: float
    ) -> SfmImage:
        photo = self.photos[index]
        sigma_m = max(photo.gps_accuracy_m or default_sigma_m, _MIN_GPS_SIGMA_M)
        if self.is_repeated_fix[index]:
            sigma_m *= _REPEATED_FIX_SIGMA_FACTOR
        vertical_sigma_m = (
            _MISSING_ALTITUDE_SIGMA_M if photo.alt is None else _VERTICAL_SIGMA_FACTOR * sigma_m
        )
        pose = self.anchor_poses.get(photo.id)
        return SfmImage(
            photo=photo,
            features=features,
            intrinsics=CameraIntrinsics.from_pose(photo, pose)
            if pose
            else CameraIntrinsics.from_metadata(photo),
            gps_position=frame.to_local(photo.lat, photo.lon, self.altitudes[index]),
            gps_sigma=np.array([sigma_m, sigma_m, vertical_sigma_m]),
            anchor=frame.create_camera(pose.geo, photo.width, photo.height, pose.hfov) if pose else None,
        )


WindowSolver = Callable[[WindowTask, DepthSettings], dict[str, PoseResult]]
"""Returns a result for at least each of the task's `core_ids`."""


def solve_stale_windows(
    updater: PoseUpdater, solver: WindowSolver, max_size: int, max_anchor_count: int, workers: Workers
) -> None:
    """Solve and store every stale photo, in windows of `max_size` photos plus `max_anchor_count` anchors."""
    if not updater.is_stale.any():
        return
    settings = updater.settings
    schedule = plan_windows(updater.adjacency, updater.is_planned & ~updater.photos.uses_metadata, max_size)
    waves = schedule.schedule_waves(updater.is_stale)
    feature_cache = _FeatureCache()
    feature_count = (max_size + max_anchor_count) * settings.solver.features
    memory_gb = _BASE_MEMORY_GB + _MEMORY_GB_PER_MEGAPIXEL * settings.solver.megapixels
    memory_gb += _MEMORY_GB_PER_FEATURE * feature_count

    def iter_results() -> Iterator[tuple[int, dict[str, PoseResult]]]:
        for wave in waves:
            tasks = (_build_task(updater, schedule, index, max_anchor_count, feature_cache) for index in wave)
            calls = ((solver, task, settings) for task in tasks)
            results = workers.map(_run_solver, calls, memory_gb, gpu=settings.poses == "da3")
            yield from zip(wave, results, strict=True)

    for window_index, results in track_progress(iter_results(), "Solving poses", sum(map(len, waves))):
        core = schedule.windows[window_index].core.tolist()
        updater.store_results({index: results[updater.photos.ids[index].decode()] for index in core})


def reject_images(images: list[SfmImage], reason: str) -> dict[str, PoseResult]:
    """Return a failure with `reason` for each of `images`, by photo id."""
    return {image.photo.id: PoseResult(failure=reason) for image in images}


def _run_solver(solver: WindowSolver, task: WindowTask, settings: DepthSettings) -> dict[str, PoseResult]:
    with threadpool_limits(1, "blas"):  # Otherwise rounding would depend on the number of threads.
        results = solver(task, settings)
    return {id: results[id] for id in task.core_ids}


def _build_task(
    updater: PoseUpdater,
    schedule: WindowSchedule,
    window_index: int,
    max_anchor_count: int,
    feature_cache: _FeatureCache,
) -> WindowTask:
    photos = updater.photos
    window = schedule.windows[window_index]
    anchors = schedule.select_anchors(window_index, updater.is_posed, max_anchor_count)
    members = np.array(sorted([*window.members.tolist(), *anchors]))
    rows, neighbors = schedule.adjacency[members].nonzero()
    is_internal = np.isin(neighbors, members) & (members[rows] < neighbors)
    return WindowTask(
        db=updater.db,
        photos=photos.load_photos(members),
        altitudes=photos.altitudes[members],
        is_repeated_fix=photos.is_repeated_fix[members],
        anchor_poses=updater.db.poses.get_rows(decode_ids(photos.ids[anchors])),
        pairs=np.c_[rows[is_internal], np.searchsorted(members, neighbors[is_internal])],
        core_ids=decode_ids(photos.ids[window.core]),
        feature_cache=feature_cache,
        excludes_objects=updater.settings.objects,
    )
