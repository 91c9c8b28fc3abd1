"""Retrieval without leakage: no retrieved photo, depth map or track depends on an excluded photo."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby
from typing import NamedTuple

import numpy as np

from stages import stereo
from stages.evaluate.cases import EvaluationCase, RetrievalScope
from stages.evaluate.holdout_tracks import HoldoutTrackCache, load_block_indices
from stages.geometry.cameras import PANORAMA_HFOV, Camera, DepthMap
from stages.geometry.geodesy import LocalFrame
from stages.grounding import Street, compute_max_useful_width
from stages.store.database import Database
from stages.store.depths import EXACT_FINGERPRINT, load_depth, load_depth_fingerprint
from stages.store.evaluation_caches import HoldoutDepthCache
from stages.store.spatial_index import SpatialIndex
from stages.utils.progress import track_progress
from stages.workers import Workers

_SAMPLE_CAMERA_COUNT = 64  # Cameras that represent a scope when its captures are ranked.
_NEIGHBORHOOD_RADIUS_M = 100.0  # The photos this close to a sample camera determine the decoding width.
_PHOTOS_PER_TASK = 32  # A task also matches the photos just beyond its ends.
_TRACKING_MEMORY_GB = 1.0


@dataclass(frozen=True, eq=False)
class _HoldoutData:
    """The depth and the tracks that none of the photos `excluded_ids` has contributed to."""

    db: Database
    excluded_ids: frozenset[str]
    depth_cache: HoldoutDepthCache
    track_cache: HoldoutTrackCache

    def can_depth_leak(self, photo_id: str) -> bool:
        return load_depth_fingerprint(self.db, photo_id) != EXACT_FINGERPRINT

    def load_depth(self, photo_id: str) -> DepthMap:
        if self.can_depth_leak(photo_id):
            return self.depth_cache.load(photo_id)
        return load_depth(self.db, photo_id)


@dataclass(frozen=True, eq=False)
class RetrievalContext:
    """The picklable arguments from which any process opens the retriever of `scope`."""

    db: Database
    scope: RetrievalScope
    sample_cameras: Sequence[Camera]
    max_width: int
    holdout: _HoldoutData | None = None  # It replaces the stored depth and tracks.

    def open_street(self) -> Street:
        """Return a retriever of the allowed photos. No excluded photo contributed to its depth or tracks."""
        holdout = self.holdout
        has_objects = holdout is None or bool(holdout.track_cache.blocks)
        street = Street(
            self.db,
            self.scope.frame,
            allow=self.scope.is_allowed,
            depth=holdout.load_depth if holdout else None,
            max_width=self.max_width,
            traffic="recorded" if has_objects else None,
            objects=holdout.track_cache.create_loader() if holdout else None,
        )
        street.follow(self.sample_cameras)
        return street


class PreparedCase(NamedTuple):
    context: RetrievalContext
    case: EvaluationCase


class _DepthRequest(NamedTuple):
    depth_cache: HoldoutDepthCache
    photo_ids: list[str]
    excluded_ids: frozenset[str]


def prepare_cases(db: Database, cases: list[EvaluationCase], workers: Workers) -> list[PreparedCase]:
    """Return each of `cases` with its context, after `workers` have estimated missing depth and tracks."""
    index = SpatialIndex.load(db)
    cases_by_context = {}
    retrieved_ids = defaultdict[frozenset[str], set[str]](set)
    for scope, group in groupby(cases, lambda case: case.scope):
        scope_cases = list(group)
        cameras = [camera for case in scope_cases for camera in case.cameras]
        sample_cameras = cameras[:: max(1, len(cameras) // _SAMPLE_CAMERA_COUNT)]
        hfovs = _find_nearby_hfovs(index, scope.frame, sample_cameras)
        context = RetrievalContext(
            db=db,
            scope=scope,
            sample_cameras=sample_cameras,
            max_width=compute_max_useful_width(max(camera.focal for camera in cameras), hfovs),
        )
        cases_by_context[context] = scope_cases
        if scope.excluded_ids:
            retrieved_ids[scope.excluded_ids].update(context.open_street().candidates(cameras))
    holdouts = _prepare_holdouts(db, retrieved_ids, workers)
    prepared_cases = []
    for context, scope_cases in cases_by_context.items():
        final_context = replace(context, holdout=holdouts.get(context.scope.excluded_ids))
        prepared_cases += [PreparedCase(final_context, case) for case in scope_cases]
    return prepared_cases


def iter_cases_with_streets(
    prepared_cases: Iterable[PreparedCase],
) -> Iterator[tuple[EvaluationCase, Street]]:
    """Yield each case with its retriever. Consecutive cases of one context reuse its cached photos."""
    for context, group in groupby(prepared_cases, lambda prepared: prepared.context):
        street = context.open_street()
        yield from ((prepared.case, street) for prepared in group)


def _find_nearby_hfovs(index: SpatialIndex, frame: LocalFrame, cameras: Sequence[Camera]) -> np.ndarray:
    """Return the fields of view of the photos around `cameras`, or that of a panorama if there are none."""
    locations = frame.to_geodetic(np.array([camera.position for camera in cameras]))
    rows = np.concatenate([index.find_rows(lat, lon, _NEIGHBORHOOD_RADIUS_M) for lat, lon, _ in locations])
    return index.entries["hfov"][rows] if len(rows) else np.array([PANORAMA_HFOV])


def _prepare_holdouts(
    db: Database, retrieved_ids: dict[frozenset[str], set[str]], workers: Workers
) -> dict[frozenset[str], _HoldoutData]:
    """Fill the caches for each set of excluded photos, which `retrieved_ids` maps to the photos in use."""
    block_indices = load_block_indices(db) if retrieved_ids and db.get_path("tracks").exists() else {}
    holdouts = {}
    depth_requests = []
    missing_blocks = []
    for excluded_ids, photo_ids in retrieved_ids.items():
        depth_cache = HoldoutDepthCache.open(db, excluded_ids)
        track_cache = HoldoutTrackCache.open(db, depth_cache, photo_ids, block_indices)
        holdout = _HoldoutData(db, excluded_ids, depth_cache, track_cache)
        holdouts[excluded_ids] = holdout
        if missing_ids := [id for id in filter(holdout.can_depth_leak, photo_ids) if id not in depth_cache]:
            depth_requests.append(_DepthRequest(depth_cache, missing_ids, excluded_ids))
        missing_blocks += [(holdout, key) for key in track_cache.list_missing_blocks()]
    if depth_requests or missing_blocks:
        with db.lock_for_writing():
            if depth_requests:
                _fill_depth_caches(db, depth_requests, workers)
            if missing_blocks:
                _fill_track_caches(missing_blocks, workers)
    return holdouts


def _fill_track_caches(blocks: list[tuple[_HoldoutData, str]], workers: Workers) -> None:
    for holdout in dict.fromkeys(holdout for holdout, _ in blocks):
        holdout.depth_cache.remove_outdated()
        holdout.track_cache.remove_outdated()
    photo_count = sum(len(holdout.track_cache.blocks[key]) for holdout, key in blocks)
    results = _choose_workers(workers, photo_count).map(_track_block, blocks, _TRACKING_MEMORY_GB)
    for _ in track_progress(results, "Tracking held-out objects", len(blocks)):
        pass


def _track_block(holdout: _HoldoutData, key: str) -> None:
    holdout.track_cache.update_block(key, holdout.load_depth)


def _choose_workers(workers: Workers, photo_count: int) -> Workers:
    """Starting processes would take longer than the tasks of a few photos."""
    return Workers(processes=1) if photo_count <= _PHOTOS_PER_TASK and not workers.ray else workers


def _fill_depth_caches(db: Database, requests: list[_DepthRequest], workers: Workers) -> None:
    photo_count = sum(len(request.photo_ids) for request in requests)
    calls = (
        (db, request._replace(photo_ids=batch))
        for request in requests
        for batch in _split_photos(db, request.photo_ids)
    )
    for request in requests:
        request.depth_cache.remove_outdated()
    finished_ids = chain.from_iterable(_choose_workers(workers, photo_count).map(_estimate_depth, calls))
    for _ in track_progress(finished_ids, "Estimating held-out depth", photo_count):
        pass
    for request in requests:  # A worker that died while writing leaves a temporary file.
        request.depth_cache.remove_outdated()


def _split_photos(db: Database, photo_ids: list[str]) -> Iterator[list[str]]:
    """Yield batches of nearly equal size, in capture order."""
    photos = sorted(db.photos.get_rows(photo_ids).values(), key=lambda photo: (photo.sequence, photo.rank))
    batch_count = math.ceil(len(photos) / _PHOTOS_PER_TASK)
    for index in range(batch_count):
        start = index * len(photos) // batch_count
        end = (index + 1) * len(photos) // batch_count
        yield [photo.id for photo in photos[start:end]]


def _estimate_depth(db: Database, request: _DepthRequest) -> list[str]:
    depth_maps = stereo.estimate(db, request.photo_ids, _load_stereo_settings(db), request.excluded_ids)
    for photo_id, depth in track_progress(depth_maps, "Matching photos", len(request.photo_ids)):
        request.depth_cache.save(photo_id, depth)
    return request.photo_ids


def _load_stereo_settings(db: Database) -> stereo.StereoSettings:
    """Return the settings that the stored depth was estimated with."""
    record = db.stages.load_record("depth")
    depth_settings = (record.settings if record else None) or {}
    return stereo.StereoSettings.load(**depth_settings.get("stereo", {}))
