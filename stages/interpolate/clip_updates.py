"""Bringing the stored clips up to date. Only a sequence that has changed is planned again."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import batched, chain

import numpy as np
from numpy.lib.recfunctions import repack_fields

from stages.errors import InputError
from stages.interpolate.clip_planning import (
    ClipSpec,
    SynthesisInputs,
    compute_clip_id,
    get_synthesis_inputs,
    plan_clips,
)
from stages.interpolate.clip_synthesis import load_interpolator, synthesize_clips
from stages.interpolate.settings import InterpolateSettings
from stages.store.clip_plans import PlannedClip, load_clip_plans, save_clip_plans
from stages.store.clips import INTERPOLATED, load_trajectory_types, remove_clip
from stages.store.database import Database
from stages.store.manifest import ItemManifest, UpdatePlan, plan_update
from stages.store.settings import save_settings
from stages.store.spatial_index import SpatialIndex
from stages.utils.arrays import decode_ids
from stages.utils.hashing import compute_fingerprint, format_file_signature
from stages.utils.progress import track_progress
from stages.workers import Workers

_PLANNING_FIELDS = ["id", "lat", "lon", "alt", "heading", "pitch", "roll", "hfov", "aspect", "time"]
_PIXELS_PER_TASK = 8_000_000  # A task takes a few seconds.
_PEAK_BYTES_PER_PIXEL = 30

_ClipPlans = dict[str, list[PlannedClip]]  # The key is the fingerprint of a sequence.


@dataclass(frozen=True)
class ClipUpdateResult:
    """All current clips, and how many clips the update wrote and deleted."""

    clips: list[PlannedClip]
    synthesized_count: int
    removed_count: int


@dataclass(frozen=True, eq=False)
class _ClipPlanner:
    db: Database
    settings: InterpolateSettings
    inputs: SynthesisInputs
    entries: np.ndarray  # The rows of the spatial index.

    def plan_sequences(self, cached_plans: _ClipPlans) -> tuple[_ClipPlans, dict[str, np.ndarray]]:
        """Return the clips and the index rows of each sequence, both by the sequence's fingerprint."""
        order = np.argsort(self.entries["step"])
        boundaries = np.flatnonzero(np.diff(self.entries["sequence"][order])) + 1
        plans = {}
        rows_by_sequence = {}
        for rows in track_progress(np.split(order, boundaries), "Planning clips"):
            photos = self.entries.take(rows)
            key = self._compute_sequence_fingerprint(photos)
            plans[key] = cached_plans[key] if key in cached_plans else self._plan_sequence(photos)
            rows_by_sequence[key] = rows
        return plans, rows_by_sequence

    def iter_specs(
        self, plans: _ClipPlans, rows_by_sequence: dict[str, np.ndarray], clip_ids: set[str]
    ) -> Iterator[tuple[str, ClipSpec]]:
        """Yield the id and spec of each of `clip_ids`. The specs of a whole city would not fit in memory."""
        for key, clips in plans.items():
            if not clip_ids.isdisjoint(clip.id for clip in clips):
                specs = plan_clips(self.entries.take(rows_by_sequence[key]), self.settings)
                yield from (
                    (clip.id, spec) for clip, spec in zip(clips, specs, strict=True) if clip.id in clip_ids
                )

    def _compute_sequence_fingerprint(self, photos: np.ndarray) -> str:
        """The index's own numbering is excluded, because it shifts when photos are added elsewhere."""
        values_hash = hashlib.sha256(repack_fields(photos[_PLANNING_FIELDS]).tobytes()).hexdigest()
        capture_boundaries = np.flatnonzero(np.diff(photos["capture"]))
        depth_paths = (self.db.get_item_path("depth", id) for id in decode_ids(photos["id"]))
        depth_signatures = list(map(format_file_signature, depth_paths))
        return compute_fingerprint(self.inputs, values_hash, capture_boundaries, depth_signatures)

    def _plan_sequence(self, photos: np.ndarray) -> list[PlannedClip]:
        return [
            PlannedClip(
                id=compute_clip_id(self.db, self.inputs, spec),
                first_photo_id=spec.photo_ids[0],
                last_photo_id=spec.photo_ids[-1],
                frame_count=spec.frame_count,
            )
            for spec in plan_clips(photos, self.settings)
        ]


def update_clips(
    db: Database, settings: InterpolateSettings, model_version: str, workers: Workers
) -> ClipUpdateResult:
    """Synthesize the clips that are missing or corrupt, and delete the stale interpolated clips."""
    try:
        weights_checksum = ""
        if settings.uses_network:
            weights_checksum = load_interpolator(
                settings.model, settings.device, model_version
            ).compute_checksum()
        inputs = get_synthesis_inputs(settings, weights_checksum)
        planner = _ClipPlanner(db, settings, inputs, SpatialIndex.load(db).entries)
        return _update_planned_clips(planner, model_version, workers)
    finally:
        load_interpolator.cache_clear()


def _update_planned_clips(planner: _ClipPlanner, model_version: str, workers: Workers) -> ClipUpdateResult:
    db = planner.db
    settings = planner.settings
    previous_plans = load_clip_plans(db)
    plans, rows_by_sequence = planner.plan_sequences(previous_plans)
    clips = list(chain.from_iterable(plans.values()))
    if not clips:
        raise InputError(f"No two photos in {db.root} are consecutive along a street.")
    clip_ids = [clip.id for clip in clips]
    stale_ids = _find_stale_clips(db, previous_plans, clip_ids)
    update = _compare_with_manifest(db, clip_ids)
    is_corrupt = update.find_unreadable(workers)
    is_pending = is_corrupt | ~update.file_exists
    has_explicit_settings = bool(settings.model_fields_set - settings.transient_fields)
    if stale_ids and is_pending.all() and not has_explicit_settings:
        raise InputError(
            f"The default settings would replace all {len(stale_ids)} interpolated clips in {db.root}, whose "
            "settings are not stored. Give the same settings as before, or --defaults to replace the clips."
        )

    save_settings(db, "interpolate", settings)
    pending_ids = set(decode_ids(update.ids[is_pending]))
    if pending_ids or stale_ids:
        db.stages.invalidate_record("pair")
    update.delete_corrupt(is_corrupt)
    update.record_pending(is_pending)
    specs = planner.iter_specs(plans, rows_by_sequence, pending_ids)
    synthesized_ids = _run_synthesis_tasks(db, specs, settings, model_version, workers)
    for _ in track_progress(synthesized_ids, "Interpolating", len(pending_ids)):
        pass
    for id in stale_ids:
        remove_clip(db, id)
    load_trajectory_types(db)  # This adds the new clips to the type cache.
    update.record_finished()
    save_clip_plans(db, plans)
    return ClipUpdateResult(clips=clips, synthesized_count=len(pending_ids), removed_count=len(stale_ids))


def _find_stale_clips(db: Database, previous_plans: _ClipPlans, current_ids: list[str]) -> list[str]:
    """Return the stored interpolated clips outside `current_ids`. The plans identify unreadable ones."""
    ids = {id for id, trajectory_type in load_trajectory_types(db).items() if trajectory_type == INTERPOLATED}
    ids.update(clip.id for clips in previous_plans.values() for clip in clips)
    return [id for id in ids.difference(current_ids) if db.get_item_path("clips", id).exists()]


def _compare_with_manifest(db: Database, clip_ids: list[str]) -> UpdatePlan:
    """A clip's id is the fingerprint of its inputs, so the manifest has only its file to compare."""
    update = plan_update(ItemManifest(db, name="clips", item_type="clips"), np.array(clip_ids, bytes))
    # The corruption markers of other clips must remain for the commands that can repair those clips.
    return replace(update, marked_ids=update.marked_ids.intersection(clip_ids))


def _run_synthesis_tasks(
    db: Database,
    specs: Iterable[tuple[str, ClipSpec]],
    settings: InterpolateSettings,
    model_version: str,
    workers: Workers,
) -> Iterator[str]:
    """Yield the id of each clip of `specs` once it is stored."""
    pixel_count = settings.max_clip_pixel_count
    batches = batched(specs, max(1, _PIXELS_PER_TASK // pixel_count))
    results = workers.map(
        synthesize_clips,
        ((db, dict(batch), settings, model_version) for batch in batches),
        memory_gb=(1.2 if settings.uses_network else 0.5) + pixel_count * _PEAK_BYTES_PER_PIXEL / 1e9,
        gpu=settings.uses_network and workers.needs_gpu(settings.device),
    )
    return chain.from_iterable(results)
