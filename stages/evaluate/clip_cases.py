"""The clips protocol, in which the rendered clips of a synthetic city are the test sequences."""

from functools import partial

import numpy as np

from stages.evaluate.cases import EvaluationCase, RetrievalScope
from stages.evaluate.ground_truth import compute_cropped_hfov, compute_default_size, load_clip_targets
from stages.evaluate.settings import EvaluateSettings
from stages.geometry.geodesy import LocalFrame
from stages.store.clips import ClipInfo, load_clip
from stages.store.database import Database
from stages.store.spatial_index import SpatialIndex
from stages.utils.arrays import decode_ids

_SAME_DATE_GAP_S = 86400
_SINGLE_DATE_NOTE = (
    "The database has photos of only one date, so the clips retrieve photos with the same lighting and "
    "parked cars. That is easier than the paper's test."
)


def create_clip_cases(
    db: Database, clips: list[ClipInfo], settings: EvaluateSettings
) -> tuple[list[EvaluationCase], list[str]]:
    """Return the cases of up to `settings.sequences` of `clips`, and notes for the report.

    A clip has the lighting and the parked cars of its date, so the photos of that date are excluded, as the
    paper excludes the test sequence. If that would leave no photo, none is excluded and a note says so.
    """
    permutation = np.random.default_rng(settings.seed).permutation(len(clips))
    selected_clips = [clips[index] for index in np.sort(permutation[: settings.sequences])]
    entries = SpatialIndex.load(db).entries
    notes = []
    excluded_by_time = {}
    for time in {clip.time for clip in selected_clips}:
        is_same_date = np.abs(entries["time"] - time) < _SAME_DATE_GAP_S
        if is_same_date.all():
            notes = [_SINGLE_DATE_NOTE]
            excluded_by_time[time] = frozenset[str]()
        else:
            excluded_by_time[time] = frozenset(decode_ids(entries["id"][is_same_date]))
    cases = [
        _create_case(db, f"{index:03}", clip, excluded_by_time[clip.time], settings)
        for index, clip in enumerate(selected_clips)
    ]
    return cases, notes


def _create_case(
    db: Database, name: str, clip: ClipInfo, excluded_ids: frozenset[str], settings: EvaluateSettings
) -> EvaluationCase:
    height, width = load_clip(db, clip.id).rgb.shape[1:3]
    size = settings.size or compute_default_size(width, height)
    hfov = compute_cropped_hfov(clip.hfov, width / height, size)
    frame = LocalFrame(clip.poses[0].lat, clip.poses[0].lon)
    cameras = [frame.create_camera(pose, *size, hfov) for pose in clip.poses[: settings.frames]]
    return EvaluationCase(
        name=name,
        source=f"{clip.trajectory_type} clip",
        scope=RetrievalScope(frame, excluded_ids),
        cameras=cameras,
        fps=clip.fps,
        scored_indices=list(range(len(cameras))),
        load_targets=partial(load_clip_targets, db, clip.id, len(cameras), size),
        has_dynamic_masks=True,
    )
