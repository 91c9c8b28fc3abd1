"""Selection of the protocol that a database supports, with notes on how it differs from the paper's."""

from dataclasses import dataclass
from typing import Literal

from stages.errors import InputError
from stages.evaluate.cases import EvaluationCase
from stages.evaluate.clip_cases import create_clip_cases
from stages.evaluate.holdout_cases import create_holdout_cases
from stages.evaluate.path_cases import SAME_PASS_STRIDE, create_other_pass_cases, create_same_pass_cases
from stages.evaluate.settings import EvaluateSettings
from stages.store.clips import list_clips
from stages.store.database import Database

# An interpolated clip is generated from the photos that would be retrieved, and an imported one has none.
_TESTABLE_TRAJECTORY_TYPES = ("vehicle", "pedestrian", "free")
_SAME_PASS_NOTE = (
    f"No street is photographed twice, so every {SAME_PASS_STRIDE}th photo is held out and scored, and the "
    "other photos of its pass are retrieved. That is easier than the paper's test."
)


@dataclass(frozen=True)
class EvaluationProtocol:
    name: Literal["holdout", "clips", "other pass", "same pass"]
    cases: list[EvaluationCase]
    notes: list[str]


def choose_protocol(db: Database, settings: EvaluateSettings) -> EvaluationProtocol:
    """Return the first of holdout, clips, other pass and same pass that `settings` and `db` allow."""
    db.stages.require_current("index")
    if settings.holdout:
        return EvaluationProtocol("holdout", *create_holdout_cases(db, settings.holdout, settings))
    clips = [] if settings.source == "photos" else list_clips(db, _TESTABLE_TRAJECTORY_TYPES)
    if clips:
        cases, notes = create_clip_cases(db, clips, settings)
        notes += _describe_shortfall(cases, settings.sequences, settings.frames)
        return EvaluationProtocol("clips", cases, notes)
    if settings.source == "clips":
        raise InputError(f"{db.root} has no rendered clips. Remove --source clips to evaluate on its photos.")
    if cases := create_other_pass_cases(db, settings):
        notes = _describe_shortfall(cases, settings.sequences, settings.path_frame_count)
        return EvaluationProtocol("other pass", cases, notes)
    cases = create_same_pass_cases(db, settings)
    notes = _describe_shortfall(cases, settings.sequences, settings.path_frame_count)
    return EvaluationProtocol("same pass", cases, [_SAME_PASS_NOTE, *notes])


def _describe_shortfall(
    cases: list[EvaluationCase], requested_case_count: int, requested_frame_count: int
) -> list[str]:
    notes = []
    frame_counts = [len(case.cameras) for case in cases]
    if len(cases) < requested_case_count or min(frame_counts) < requested_frame_count:
        frame_range = " to ".join(map(str, sorted({min(frame_counts), max(frame_counts)})))
        notes.append(
            f"The data gives {len(cases)} of the {requested_case_count} test sequences requested, "
            f"with {frame_range} frames of the {requested_frame_count} requested."
        )
    scored_count = sum(len(case.scored_indices) for case in cases)
    if scored_count < sum(frame_counts):
        notes.append(f"{scored_count} of the {sum(frame_counts)} frames have a ground-truth photo.")
    return notes
