"""The reports of the evaluate stage. Their field names are the keys of `--json` and of stored records."""

from dataclasses import dataclass
from pathlib import Path

from stages.evaluate.aggregation import ResultRow, add_paired_differences, aggregate_scores
from stages.evaluate.cases import EvaluationCase
from stages.evaluate.metrics.registry import METRICS, MetricDefinition
from stages.evaluate.metrics.suite import MetricSuite
from stages.evaluate.protocols import EvaluationProtocol
from stages.evaluate.runner import CaseScores

_GROUND_TRUTH_ROW = "truth"
_POSED_FRACTION_THRESHOLD = 0.9  # A row with a lower fraction of localized frames gets a note.
_NO_RELATIVE_POSE_REASON = "it needs two posed frames of one moving video, and no test case has them."


@dataclass(frozen=True)
class CaseSummary:
    name: str
    source: str
    frames: int
    scored: int  # The number of frames with ground truth.
    length_m: float
    barred: int  # The number of excluded photos.


@dataclass(frozen=True)
class EvaluateReport:
    protocol: str
    model: str  # The first row, to which the PSNR and SSIM values belong.
    psnr: float
    ssim: float
    size: tuple[int, int]  # Of the first sequence.
    masks: str | None  # The source of the dynamic-object masks.
    metrics: dict[str, MetricDefinition]
    rows: list[ResultRow]
    sequences: list[CaseSummary]
    unavailable: dict[str, str]  # The reason by metric.
    notes: list[str]
    psnr_static: float | None = None  # None if the test photos have no tracks.
    psnr_moving: float | None = None  # Also None if no test frame shows a moving object.


@dataclass(frozen=True)
class ExportReport:
    folder: Path
    protocol: str
    sequences: list[CaseSummary]
    notes: list[str]


def summarize_case(case: EvaluationCase) -> CaseSummary:
    """Return the description of `case` in a report."""
    return CaseSummary(
        name=case.name,
        source=case.source,
        frames=len(case.cameras),
        scored=len(case.scored_indices),
        length_m=round(float(case.arc_lengths_m[-1]), 1),
        barred=len(case.scope.excluded_ids),
    )


def create_report(
    protocol: EvaluationProtocol, method_names: list[str], scores: list[CaseScores], suite: MetricSuite
) -> EvaluateReport:
    """Aggregate the `scores` of each case of `protocol` into one row for each of `method_names`."""
    rows = _create_rows(protocol.cases, method_names, scores, suite.settings.window_m)
    metrics = {name: metric for name, metric in METRICS.items() if any(name in row.metrics for row in rows)}
    unavailable = dict(suite.unavailable)
    if "posed" in metrics:
        missing_names = [name for name in ("rot_err", "trans_err") if name not in metrics]
        unavailable |= dict.fromkeys(missing_names, _NO_RELATIVE_POSE_REASON)
    pose_notes = [
        f"{row.name}: only {posed.value:.0%} of the frames could be posed, and its pose errors omit the rest."
        for row in rows
        if (posed := row.metrics.get("posed")) and posed.value < _POSED_FRACTION_THRESHOLD
    ]
    first_values = {name: estimate.value for name, estimate in rows[0].metrics.items()}
    first_camera = protocol.cases[0].cameras[0]
    return EvaluateReport(
        protocol=protocol.name,
        model=rows[0].name,
        psnr=first_values["psnr"],
        ssim=first_values["ssim"],
        psnr_static=first_values.get("psnr_static"),
        psnr_moving=first_values.get("psnr_moving"),
        size=(first_camera.width, first_camera.height),
        masks=suite.mask_source,
        metrics=metrics,
        rows=rows,
        sequences=list(map(summarize_case, protocol.cases)),
        unavailable=unavailable,
        notes=[*protocol.notes, *suite.notes, *pose_notes],
    )


def _create_rows(
    cases: list[EvaluationCase], method_names: list[str], scores: list[CaseScores], window_m: float
) -> list[ResultRow]:
    lengths_m = [case.arc_lengths_m[-1] for case in cases]
    first_row, *other_rows = (
        aggregate_scores(name, [case_scores[index] for case_scores in scores], lengths_m, window_m)
        for index, name in enumerate([*method_names, _GROUND_TRUTH_ROW])
    )
    return [first_row, *(add_paired_differences(row, first_row) for row in other_rows if row.metrics)]
