"""Depth estimation for the photos of one task, on threads and with a bounded number of images in memory."""

import threading
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from functools import partial

import numpy as np
from cachetools import LRUCache, cached
from threadpoolctl import threadpool_limits

from stages.geometry.cameras import DepthMap
from stages.stereo.coarse_to_fine import CoarseEstimate, StereoProblem, build_stereo_problem
from stages.stereo.ground_plane import compute_median_height
from stages.stereo.inputs import StereoImage, compute_ego_mask, load_stereo_image
from stages.stereo.monocular import load_depth_predictor
from stages.stereo.settings import StereoSettings
from stages.stereo.task_partition import StereoTask
from stages.stereo.upsampling import quantize_depth
from stages.store.database import Database
from stages.store.points import load_points
from stages.utils.threading import get_thread_count, map_in_threads

_MAX_THREADS = 8


def _cache_results[Key: Hashable, Value](
    function: Callable[[Key], Value], max_size: int
) -> Callable[[Key], Value]:
    """Add an LRU cache to `function`. Threads that request the same key wait for one computation of it."""
    return cached(LRUCache(max_size), condition=threading.Condition())(function)


class DepthEstimator:
    """Estimates the depth maps of a `task`, without reading any photo in `exclude`.

    A depth map depends on its source views and on theirs, and never on the order of processing.
    """

    def __init__(
        self, db: Database, settings: StereoSettings, task: StereoTask, exclude: Collection[str] = ()
    ) -> None:
        self._db = db
        self._settings = settings
        self._task = task
        self._exclude = frozenset(exclude)
        self._thread_count = min(get_thread_count(), _MAX_THREADS)
        cache_size = 4 * settings.neighbours + 2 * self._thread_count
        self._get_ego_mask = _cache_results(partial(compute_ego_mask, db), cache_size)
        self._get_image = _cache_results(self._load_image, cache_size)
        self._get_predictor = _cache_results(load_depth_predictor, 1)
        self._get_coarse_estimate = _cache_results(self._run_coarse_pass, 4 * cache_size)

    def iter_depth_maps(self, ids: Iterable[str]) -> Iterator[tuple[str, DepthMap]]:
        """Yield the id and depth map of each of `ids`. This is fastest if consecutive photos are nearby."""
        calls = ((id,) for id in ids)
        with threadpool_limits(1, "blas"):  # Otherwise rounding would depend on the number of threads.
            yield from map_in_threads(self._estimate_depth, calls, self._thread_count, self._thread_count)

    def _estimate_depth(self, id: str) -> tuple[str, DepthMap]:
        problem = self._build_problem(id)
        coarse = self._get_coarse_estimate(id)
        # The first photo of a sequence shows road that no source shows, and may match it at a wrong height.
        median_height_m = self._compute_rig_height(id)
        if not 0.85 < coarse.depth.ground[3] / median_height_m < 1.15:
            coarse = problem.run_coarse_pass(median_height_m * np.linspace(0.95, 1.05, 5))
        if self._settings.model:
            depth = problem.predict_monocular_depth(coarse, self._get_predictor(self._settings.model))
        else:
            source_estimates = [
                self._get_coarse_estimate(source_id) for source_id in self._task.source_ids[id]
            ]
            depth = problem.run_fine_pass(coarse, source_estimates)
        return id, quantize_depth(depth)

    def _compute_rig_height(self, id: str) -> float:
        """Return the median camera height in meters of photo `id` and its sources with the same rig."""
        rig_hashes = self._task.rig_hashes
        estimates = [
            self._get_coarse_estimate(other_id)
            for other_id in (id, *self._task.source_ids[id])
            if rig_hashes[other_id] == rig_hashes[id]
        ]
        return compute_median_height(
            [estimate.depth.ground for estimate in estimates],
            [estimate.ground_margin for estimate in estimates],
        )

    def _run_coarse_pass(self, id: str) -> CoarseEstimate:
        return self._build_problem(id).run_coarse_pass()

    def _build_problem(self, id: str) -> StereoProblem:
        sparse_points = load_points(self._db, id, self._exclude)
        reference = self._get_image(id)
        source_images = [self._get_image(source_id) for source_id in self._task.source_ids[id]]
        return build_stereo_problem(reference, source_images, sparse_points)

    def _load_image(self, id: str) -> StereoImage:
        ego_mask = self._get_ego_mask(self._task.ego_sample_ids[id])
        return load_stereo_image(self._db, id, self._settings, ego_mask)
