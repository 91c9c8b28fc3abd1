"""Finding the stale depth maps of a database, and computing them on workers."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from stages.stereo.depth_inputs import hash_depth_inputs, load_depth_fingerprinter
from stages.stereo.method import DepthMethod
from stages.stereo.settings import StereoReport
from stages.stereo.task_partition import StereoTask, partition_for_workers, partition_spatially
from stages.stereo.view_selection import ViewSelector, load_view_selector
from stages.store.database import Database
from stages.store.depths import save_depth
from stages.store.manifest import ItemManifest, UpdatePlan, plan_update
from stages.utils.progress import track_progress
from stages.workers import Workers

_CHECKS_PER_TASK = 4000
_BASE_MEMORY_GB = 0.4
_MEMORY_GB_PER_SOURCE_MEGAPIXEL = 0.3


@dataclass(frozen=True, eq=False)
class DepthUpdater:
    """The work that makes the depth maps of N posed photos current. `plan_depth_update` creates it."""

    db: Database
    method: DepthMethod
    selector: ViewSelector
    manifest_plan: UpdatePlan
    is_corrupt: np.ndarray  # (N,) bool: the map is unreadable, or missing although it was current
    is_stale: np.ndarray  # (N,) bool: the map has to be computed

    def run(self, workers: Workers) -> StereoReport:
        """Compute and store the stale depth maps on `workers`."""
        settings = self.method.settings
        stale_indices = np.flatnonzero(self.is_stale)
        self.manifest_plan.delete_corrupt(self.is_corrupt)
        self.manifest_plan.record_pending(self.is_stale)
        groups = partition_for_workers(stale_indices, self.selector.positions, workers)
        megapixels = max(settings.photo_pixels, settings.panorama_pixels) / 1e6
        memory_gb = _BASE_MEMORY_GB + _MEMORY_GB_PER_SOURCE_MEGAPIXEL * megapixels * settings.neighbours
        calls = _iter_calls(self.db, self.method, self.selector, groups)
        results = workers.map(_run_task, calls, memory_gb, gpu=bool(settings.model))
        for _ in track_progress(results, "Running depth tasks", len(groups)):
            pass
        self.manifest_plan.record_finished()
        return StereoReport(
            method=settings.model or "stereo",
            made=len(stale_indices),
            kept=len(self.is_stale) - len(stale_indices),
        )


def plan_depth_update(db: Database, method: DepthMethod, workers: Workers) -> DepthUpdater:
    """Find the stale depth maps. Only the maps near a photo that changed since the last run are opened."""
    selector = load_view_selector(db, method.settings)
    manifest_plan = plan_update(
        ItemManifest(db, "depth", "depth"),
        selector.ids,
        hash_depth_inputs(db, method, selector),
        positions=selector.positions,
        radius_m=2 * method.settings.reach_m,  # A map depends on its sources and on theirs.
    )
    is_expected = manifest_plan.was_current | (db.stages.get_state("depth") == "current")
    is_corrupt = manifest_plan.find_unreadable(workers) | (is_expected & ~manifest_plan.file_exists)
    is_stale = is_corrupt | ~manifest_plan.file_exists
    unchecked = np.flatnonzero(manifest_plan.possibly_stale & ~is_stale)
    groups = partition_spatially(unchecked, selector.positions, math.ceil(len(unchecked) / _CHECKS_PER_TASK))
    results = workers.map(_check_task, _iter_calls(db, method, selector, groups))
    for group, is_current in zip(
        groups, track_progress(results, "Checking depth maps", len(groups)), strict=True
    ):
        is_stale[group] = np.logical_not(is_current)
    return DepthUpdater(
        db=db,
        method=method,
        selector=selector,
        manifest_plan=manifest_plan,
        is_corrupt=is_corrupt,
        is_stale=is_stale,
    )


def _iter_calls(
    db: Database, method: DepthMethod, selector: ViewSelector, groups: list[np.ndarray]
) -> Iterator[tuple[Database, DepthMethod, StereoTask]]:
    return ((db, method, selector.build_task(group)) for group in groups)


def _check_task(db: Database, method: DepthMethod, task: StereoTask) -> list[bool]:
    return list(map(load_depth_fingerprinter(db, method, task).is_current, task.ids))


def _run_task(db: Database, method: DepthMethod, task: StereoTask) -> None:
    from stages.stereo.estimator import DepthEstimator  # It imports numba.

    fingerprinter = load_depth_fingerprinter(db, method, task)
    # A task that is retried after its worker died has already stored some maps.
    pending_ids = [id for id in task.sort_by_locality() if not fingerprinter.is_current(id)]
    depth_maps = DepthEstimator(db, method.settings, task).iter_depth_maps(pending_ids)
    for id, depth in track_progress(depth_maps, "Estimating depth", len(pending_ids)):
        save_depth(db, id, depth, fingerprinter.compute_fingerprint(id))
