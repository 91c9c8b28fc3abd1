"""Formatting of a report as a table with footnotes."""

import re
from collections import defaultdict

from stages.evaluate.aggregation import MIN_INTERVAL_SEQUENCES, Estimate, ResultRow
from stages.evaluate.metrics.registry import METRICS
from stages.evaluate.report import EvaluateReport

_DRIFT_METRICS = ("psnr", "fid", "fd_dinov2")


def format_table(report: EvaluateReport) -> list[list[str]]:
    """Return the cells of `report` line by line, with headings. The longer side of the table is vertical."""
    rows = report.rows
    lines = [["", *(row.name for row in rows)]]
    for name, metric in report.metrics.items():
        lines.append([metric.heading, *(_format_cell(row, name, len(report.sequences)) for row in rows)])
    for name in _DRIFT_METRICS:
        if curve := rows[0].drift.get(name):
            heading = f"{METRICS[name].label} at {curve[0].distance_m:.0f} m → {curve[-1].distance_m:.0f} m"
            lines.append([heading, *(_format_drift(row, name) for row in rows)])
    return lines if len(lines) > len(rows) else [list(line) for line in zip(*lines, strict=True)]


def format_footnotes(report: EvaluateReport) -> list[str]:
    """Return the lines below the table: a legend, the notes of `report`, and its unavailable metrics."""
    labels_by_reason = defaultdict(list)
    for name, reason in report.unavailable.items():
        labels_by_reason[reason].append(METRICS[name].label)
    reasons = [
        f"Unavailable, {' and '.join(labels)}: {reason}" for reason, labels in labels_by_reason.items()
    ]
    return [_format_legend(report), *report.notes, *reasons]


def format_markdown(report: EvaluateReport) -> str:
    """Return the table and the footnotes of `report` as Markdown."""
    header, *body = format_table(report)
    alignment = ["---", *["--:"] * (len(header) - 1)]
    table = [f"| {' | '.join(map(_escape_markdown, line))} |" for line in (header, alignment, *body)]
    return "\n".join([*table, "", *(f"- {_escape_markdown(note)}" for note in format_footnotes(report))])


def format_estimate(estimate: Estimate, digits: int) -> str:
    """Return `estimate` with `digits` decimals, and with its margin if it has a confidence interval."""
    margin = "" if estimate.high is None else f" ± {estimate.high - estimate.value:.{digits}f}"
    return f"{estimate.value:.{digits}f}{margin}"


def _format_legend(report: EvaluateReport) -> str:
    case_count = len(report.sequences)
    width, height = report.size
    unit = "photos" if report.protocol == "holdout" else "sequences"
    legend = f"Protocol: {report.protocol}, at {width}x{height}. Test {unit}: {case_count}."
    if report.masks:
        legend += f" Moving objects: {report.masks}."
    if case_count < MIN_INTERVAL_SEQUENCES:
        return f"{legend} Confidence intervals need at least {MIN_INTERVAL_SEQUENCES} {unit}."
    return f"{legend} ± is the 95% confidence interval, and † a significant difference from {report.model}."


def _format_cell(row: ResultRow, metric: str, case_count: int) -> str:
    if metric not in row.metrics:
        return "-"
    estimate = row.metrics[metric]
    prefix = "† " if metric in row.difference and row.difference[metric].excludes_zero else ""
    suffix = f" (n={estimate.sequences})" if estimate.sequences < case_count else ""
    return prefix + format_estimate(estimate, METRICS[metric].digits) + suffix


def _format_drift(row: ResultRow, metric: str) -> str:
    curve = row.drift.get(metric)
    return f"{curve[0].value:.1f} → {curve[-1].value:.1f}" if curve else "-"


def _escape_markdown(text: str) -> str:
    return re.sub(r"[\\|<*`\[]", r"\\\g<0>", " ".join(text.split()))
