"""The other-pass and same-pass protocols: paths through photos, with ground truth only at those photos."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache, partial
from itertools import islice

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.spatial.transform import Rotation, Slerp

from stages.errors import InputError
from stages.evaluate.cases import EvaluationCase, GroundTruth, RetrievalScope
from stages.evaluate.ground_truth import create_photo_camera, load_photo_targets
from stages.evaluate.holdout_cases import list_held_out_ids
from stages.evaluate.segment_sampling import MAX_DRAWS_PER_SEQUENCE, is_covered_by_other_pass, iter_segments
from stages.evaluate.settings import EvaluateSettings
from stages.geometry import polylines
from stages.geometry.cameras import PANORAMA_HFOV, Camera, compute_rotation
from stages.geometry.geodesy import LocalFrame
from stages.store.database import Database
from stages.store.spatial_index import SpatialIndex
from stages.utils.arrays import decode_ids

SAME_PASS_STRIDE = 4


def create_other_pass_cases(db: Database, settings: EvaluateSettings) -> list[EvaluationCase]:
    """Return the cases of the paper's protocol, or none if no street of `db` was photographed twice.

    Each follows a segment that another sequence covers, and excludes the segment's entire sequence.
    """
    index = SpatialIndex.load(db)
    candidates = islice(iter_segments(index, settings), MAX_DRAWS_PER_SEQUENCE * settings.sequences)
    covered_segments = filter(partial(is_covered_by_other_pass, index), candidates)
    cases = []
    for name, ids in _select_segments(covered_segments, settings.sequences).items():
        sequence_photos = db.photos.list_rows(sequence=db.photos[ids[0]].sequence)
        cases.append(_create_case(db, name, ids, frozenset(photo.id for photo in sequence_photos), settings))
    return cases


def create_same_pass_cases(db: Database, settings: EvaluateSettings) -> list[EvaluationCase]:
    """Return cases for streets photographed once. Every 4th photo is scored, and the rest are retrieved."""

    @cache
    def get_held_out_ids(sequence: str) -> frozenset[str]:
        return frozenset(list_held_out_ids(db, sequence, SAME_PASS_STRIDE))

    def has_held_out_photo(segment: np.ndarray) -> bool:
        ids = decode_ids(segment["id"])
        return not get_held_out_ids(db.photos[ids[0]].sequence).isdisjoint(ids)

    testable_segments = filter(has_held_out_photo, iter_segments(SpatialIndex.load(db), settings))
    ids_by_name = _select_segments(testable_segments, settings.sequences)
    if not ids_by_name:
        raise InputError(
            f"{db.root} has no test sequence. That requires three posed photos in a row from a moving camera."
        )
    sequences = {db.photos[ids[0]].sequence for ids in ids_by_name.values()}
    excluded_ids = frozenset[str]().union(*map(get_held_out_ids, sequences))
    return [_create_case(db, name, ids, excluded_ids, settings) for name, ids in ids_by_name.items()]


def _select_segments(segments: Iterable[np.ndarray], count: int) -> dict[str, list[str]]:
    """Return the photo ids of the first `count` segments by case name, in capture order."""
    selected = sorted(islice(segments, count), key=lambda segment: segment["step"][0])
    return {f"{index:03}": decode_ids(segment["id"]) for index, segment in enumerate(selected)}


def _create_case(
    db: Database, name: str, photo_ids: list[str], excluded_ids: frozenset[str], settings: EvaluateSettings
) -> EvaluationCase:
    photos = [db.photos[photo_id] for photo_id in photo_ids]
    poses = [db.poses[photo_id] for photo_id in photo_ids]
    frame = LocalFrame(poses[0].lat, poses[0].lon)
    first_camera = create_photo_camera(photos[0], poses[0], frame, settings.size)
    size = first_camera.width, first_camera.height
    keyframes = [
        create_photo_camera(photo, pose, frame, size) for photo, pose in zip(photos, poses, strict=True)
    ]
    arc_lengths_m = polylines.compute_arc_lengths(np.array([camera.position for camera in keyframes]))
    keyframe_indices = _assign_frame_indices(arc_lengths_m, settings)
    cameras = _interpolate_cameras(keyframes, keyframe_indices, faces_forward=poses[0].hfov == PANORAMA_HFOV)
    scored_ids = {
        index: photo_id
        for index, photo_id in zip(keyframe_indices.tolist(), photo_ids, strict=True)
        if photo_id in excluded_ids
    }
    return EvaluationCase(
        name=name,
        source=f"{photos[0].name} to {photos[-1].name}",
        scope=RetrievalScope(frame, excluded_ids),
        cameras=cameras,
        fps=settings.fps,
        scored_indices=list(scored_ids),
        load_targets=partial(_load_path_targets, db, frame, cameras, scored_ids),
    )


def _load_path_targets(
    db: Database, frame: LocalFrame, cameras: list[Camera], ids_by_frame_index: dict[int, str]
) -> list[GroundTruth]:
    return [
        load_photo_targets(db, photo_id, frame, [cameras[index]])[0]
        for index, photo_id in ids_by_frame_index.items()
    ]


def _assign_frame_indices(arc_lengths_m: np.ndarray, settings: EvaluateSettings) -> np.ndarray:
    """Return a distinct frame index for each photo. A short segment has fewer frames at the same speed."""
    ranks = np.arange(len(arc_lengths_m))
    length_fraction = min(1, arc_lengths_m[-1] / settings.length_m)
    frame_count = max(len(ranks), round(settings.path_frame_count * length_fraction))
    nearest_indices = np.rint(arc_lengths_m / arc_lengths_m[-1] * (frame_count - 1)).astype(int)
    return np.minimum(np.maximum.accumulate(nearest_indices - ranks), frame_count - len(ranks)) + ranks


def _interpolate_cameras(
    keyframes: list[Camera], keyframe_indices: np.ndarray, faces_forward: bool
) -> list[Camera]:
    """Return one camera per frame, on a spline that is at each of `keyframes` at its frame index."""
    frame_indices = np.arange(keyframe_indices[-1] + 1)
    spline = CubicSpline(keyframe_indices, [camera.position for camera in keyframes], bc_type="natural")
    positions = spline(frame_indices)
    if faces_forward:
        rotations = [compute_rotation(heading) for heading in polylines.compute_headings(positions)]
    else:
        slerp = Slerp(keyframe_indices, Rotation.from_matrix([camera.rotation for camera in keyframes]))
        rotations = slerp(frame_indices).as_matrix()
    hfovs = np.interp(frame_indices, keyframe_indices, [camera.hfov for camera in keyframes]).tolist()
    return [
        replace(keyframes[0], rotation=rotation, position=position, hfov=hfov)
        for rotation, position, hfov in zip(rotations, positions, hfovs, strict=True)
    ]
