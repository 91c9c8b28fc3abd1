"""Finding the photos whose instances are missing or stale, and detecting them on workers."""

import logging
from itertools import chain

import numpy as np

from stages.anonymization import ANONYMIZATION_MEMORY_GB, detect_in_image, get_image_thread_count, map_images
from stages.anonymization import pipeline as anonymization
from stages.depth.object_models import ModelLoadError, translate_load_errors
from stages.depth.settings import DepthSettings
from stages.instances import pipeline as segmentation
from stages.instances.method import InstanceMethod
from stages.store.database import Database
from stages.store.images import load_photo
from stages.store.manifest import ItemManifest, UpdatePlan, plan_update
from stages.store.queries import read_columns
from stages.store.settings import save_settings
from stages.store.signatures import hash_mask_signatures
from stages.utils.arrays import decode_ids
from stages.utils.batching import batch_by_cost
from stages.utils.hashing import compute_fingerprint, hash_rows, hash_text
from stages.utils.progress import format_count, track_progress
from stages.vision import BUNDLED_SEGMENTER
from stages.workers import LOCAL_WORKERS, Workers

log = logging.getLogger(__name__)

_CHECKS_PER_TASK = 4000
# A cost of 1 is one pinhole photo, which takes about a second of CPU time.
_PANORAMA_COST = 8
_COST_PER_TASK = 8
_MIN_POOL_COST = 40  # Less work than this does not pay for loading the detector in several processes.
_SAM_MEMORY_GB = 4.0  # For each thread.


def update_instances(db: Database, settings: DepthSettings, method: InstanceMethod, workers: Workers) -> int:
    """Compute the instances that are missing, corrupt or stale. Return the number of photos that lack them.

    That number is positive only if a network cannot be loaded, in which case a warning is logged.
    """
    columns = read_columns(db.photos, ["id", "projection"])
    ids = columns["id"]
    input_hashes = hash_rows(np.uint64(hash_text(compute_fingerprint(method))), hash_mask_signatures(db, ids))
    plan = plan_update(ItemManifest(db, "instances", "instances"), ids, input_hashes)
    is_corrupt = plan.find_unreadable(workers)
    is_missing = is_corrupt | ~plan.file_exists
    is_stale = is_missing | _find_outdated(db, method, plan, plan.possibly_stale & ~is_missing, workers)
    if is_stale.any() and db.get_path("tracks").exists():
        db.stages.invalidate_objects()
        for id in decode_ids(ids[is_missing]):
            db.remove_item_files(id, "tracks")
    plan.delete_corrupt(is_corrupt)
    plan.record_pending(is_stale)
    costs = np.where(columns["projection"] == hash_text("equirectangular"), _PANORAMA_COST, 1)
    stale_costs = dict(zip(decode_ids(ids[is_stale]), costs[is_stale].tolist(), strict=True))
    try:
        _run_detection(db, settings, method, stale_costs, workers)
    except ModelLoadError as error:
        log.warning(
            "Objects are missing in %s, so vehicles and people remain part of the street. %s "
            "The next run adds them: %s",
            format_count(len(stale_costs), "photo"),
            error,
            db.format_command("depth"),
        )
        return len(stale_costs)
    plan.record_finished()
    return 0


def _find_outdated(
    db: Database, method: InstanceMethod, plan: UpdatePlan, needs_check: np.ndarray, workers: Workers
) -> np.ndarray:
    ids = plan.ids[needs_check]
    starts = range(0, len(ids), _CHECKS_PER_TASK)
    calls = ((db, method, decode_ids(ids[start : start + _CHECKS_PER_TASK])) for start in starts)
    results = track_progress(workers.map(_check_batch, calls), "Checking instances", len(starts))
    is_outdated = np.zeros_like(needs_check)
    is_outdated[needs_check] = ~np.fromiter(chain.from_iterable(results), bool)
    return is_outdated


def _check_batch(db: Database, method: InstanceMethod, ids: list[str]) -> list[bool]:
    return [method.is_current(db, id) for id in ids]


def _run_detection(
    db: Database, settings: DepthSettings, method: InstanceMethod, costs: dict[str, int], workers: Workers
) -> None:
    if not costs:
        return
    if workers == LOCAL_WORKERS and sum(costs.values()) < _MIN_POOL_COST:
        workers = Workers(processes=1)
    thread_count = get_image_thread_count()
    batches = batch_by_cost(
        costs, costs.__getitem__, _COST_PER_TASK, can_end=lambda batch: len(batch) % thread_count == 0
    )
    memory_gb = ANONYMIZATION_MEMORY_GB + _SAM_MEMORY_GB * (method.segmenter != BUNDLED_SEGMENTER)
    results = workers.map(
        _detect_batch, ((db, method, ids) for ids in batches), memory_gb, workers.needs_gpu()
    )
    for index, _ in enumerate(track_progress(chain.from_iterable(results), "Detecting objects", len(costs))):
        if index == 0:  # The networks work, and an interrupted run must resume with the same settings.
            save_settings(db, "depth", settings)


def _detect_batch(db: Database, method: InstanceMethod, ids: list[str]) -> list[str]:
    with translate_load_errors("detector", method.detector):
        anonymization.load_networks(method.detector)
    with translate_load_errors("segmenter", method.segmenter):
        segmentation.get_segmenter(method.segmenter)
    photos = db.photos.get_rows(ids)

    def detect_photo(id: str) -> str:
        if not method.is_current(db, id):  # A task that is retried has already stored some instances.
            rgb = load_photo(db, id)
            is_panorama = photos[id].projection == "equirectangular"
            detections = detect_in_image(rgb, method.detector, is_panorama=is_panorama)
            segmentation.store_photo_instances(db, id, rgb, detections, method, is_panorama)
        return id

    return list(map_images(detect_photo, zip(ids), uses_detector=True))
