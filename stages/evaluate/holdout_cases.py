"""The holdout protocol, in which every Nth photo of a sequence is a test case of still images."""

from collections import defaultdict
from functools import partial

import numpy as np

from stages.errors import InputError
from stages.evaluate.cases import EvaluationCase, RetrievalScope
from stages.evaluate.ground_truth import create_photo_camera, load_photo_targets
from stages.evaluate.settings import EvaluateSettings
from stages.geometry.cameras import PANORAMA_HFOV
from stages.geometry.geodesy import LocalFrame
from stages.store.database import Database
from stages.store.spatial_index import SpatialIndex
from stages.utils.arrays import decode_ids

_FIRST_HELD_OUT_INDEX = 2
_MAX_DRAWS_PER_SEQUENCE = 1000
_NEIGHBORHOOD_RADIUS_M = 100.0


def list_held_out_ids(db: Database, sequence: str, stride: int) -> list[str]:
    """Return every `stride`-th photo of `sequence`, starting at the third. Unposed photos are counted."""
    return [photo.id for photo in db.photos.list_rows(sequence=sequence)[_FIRST_HELD_OUT_INDEX::stride]]


def create_holdout_cases(
    db: Database, stride: int, settings: EvaluateSettings
) -> tuple[list[EvaluationCase], list[str]]:
    """Return a case for every `stride`-th photo, and a note for the report if some of those have no pose."""
    sequences, entries = _select_sequences(db, settings)
    ids_by_sequence = [list_held_out_ids(db, sequence, stride) for sequence in sequences]
    excluded_ids = frozenset[str]().union(*ids_by_sequence)
    captures = dict(zip(decode_ids(entries["id"]), entries["capture"].tolist(), strict=True))
    # With photos of another day, the score would measure weather and parked cars instead of geometry.
    ids_by_capture = _group_by_capture(captures, excluded_ids)

    cases: list[EvaluationCase] = []
    for ids in ids_by_sequence:
        indexed_ids = [photo_id for photo_id in ids if photo_id in captures]
        if not indexed_ids:
            continue
        first_pose = db.poses[indexed_ids[0]]
        frame = LocalFrame(first_pose.lat, first_pose.lon)
        for photo_id in indexed_ids:
            scope = RetrievalScope(frame, excluded_ids, ids_by_capture.get(captures[photo_id]))
            cases.append(_create_case(db, f"{len(cases):03}", photo_id, scope, settings.size))
    if not cases or not ids_by_capture:
        raise InputError(
            f"{db.root} has no photo to hold out. That requires a sequence of three posed photos."
        )
    unposed_count = len(excluded_ids) - len(cases)
    note = f"{unposed_count} of the {len(excluded_ids)} held-out photos have no pose."
    return cases, [note] if unposed_count else []


def _group_by_capture(captures: dict[str, int], excluded_ids: frozenset[str]) -> dict[int, frozenset[str]]:
    groups = defaultdict(list)
    for photo_id in captures.keys() - excluded_ids:
        groups[captures[photo_id]].append(photo_id)
    return {capture: frozenset(ids) for capture, ids in groups.items()}


def _create_case(
    db: Database, name: str, photo_id: str, scope: RetrievalScope, size: tuple[int, int] | None
) -> EvaluationCase:
    photo = db.photos[photo_id]
    pose = db.poses[photo_id]
    yaws = range(0, 360, 90) if pose.hfov == PANORAMA_HFOV else [0]
    cameras = [create_photo_camera(photo, pose, scope.frame, size, yaw) for yaw in yaws]
    return EvaluationCase(
        name=name,
        source=photo.name,
        scope=scope,
        cameras=cameras,
        fps=None,
        scored_indices=list(range(len(cameras))),
        load_targets=partial(load_photo_targets, db, photo_id, scope.frame, cameras),
    )


def _select_sequences(db: Database, settings: EvaluateSettings) -> tuple[list[str], np.ndarray]:
    """Return the sequences to test, all unless `settings.sequences` is set, and the entries around them."""
    index = SpatialIndex.load(db)
    if "sequences" not in settings.model_fields_set:
        return sorted({sequence for (sequence,) in db.photos.iter_columns("sequence")}), index.entries
    entry_count = len(index.entries)
    draw_count = min(entry_count, _MAX_DRAWS_PER_SEQUENCE * settings.sequences)
    sequences = set[str]()
    for row in np.random.default_rng(settings.seed).choice(entry_count, draw_count, replace=False):
        if len(sequences) == settings.sequences:
            break
        sequences.add(db.photos[index.entries["id"][row].decode()].sequence)
    poses = db.poses.get_rows(photo.id for photo in db.photos.find_rows("sequence", sequences)).values()
    rows = np.concatenate([index.find_rows(pose.lat, pose.lon, _NEIGHBORHOOD_RADIUS_M) for pose in poses])
    return sorted(sequences), index.entries.take(np.unique(rows))
