"""Aggregation of per-frame scores into table rows, with confidence intervals and drift curves.

The fields of Estimate, DriftWindow and ResultRow are keys of the stored report.
"""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import stdtrit

from stages.evaluate.metrics.image import compute_frechet_distance
from stages.evaluate.metrics.registry import METRICS

MIN_INTERVAL_SEQUENCES = 5
"""With fewer sequences, the standard error is too uncertain: for two, Student's t is 12.7 instead of 2."""

_MAX_DRIFT_WINDOWS = 12
_MIN_DRIFT_LENGTH_FRACTION = 0.8  # Of the median length, for a sequence to count in the drift curves.
_MAX_JACKKNIFE_GROUPS = 10


@dataclass(frozen=True, eq=False)
class ScoreSeries:
    """The values of one metric along one sequence."""

    arc_lengths_m: np.ndarray  # (N,)
    values: np.ndarray  # (N,), or for a Fréchet distance the features (N, D) of the generated frames.
    true_features: np.ndarray | None = None  # (N, D), only for a Fréchet distance.

    def select_interval(self, start_m: float, end_m: float) -> "ScoreSeries":
        """Return the samples whose arc length is from `start_m` to `end_m`, inclusive."""
        is_inside = (self.arc_lengths_m >= start_m) & (self.arc_lengths_m <= end_m)
        true_features = None if self.true_features is None else self.true_features[is_inside]
        return ScoreSeries(self.arc_lengths_m[is_inside], self.values[is_inside], true_features)


Scores = dict[str, ScoreSeries]
"""The series of one method on one sequence, by metric."""


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% confidence interval, whose bounds are None below MIN_INTERVAL_SEQUENCES."""

    value: float
    low: float | None
    high: float | None
    sequences: int

    @property
    def excludes_zero(self) -> bool:
        return self.low is not None and self.high is not None and not self.low <= 0 <= self.high


@dataclass(frozen=True)
class DriftWindow:
    distance_m: float  # The mean arc length of the samples.
    value: float
    samples: int


@dataclass(frozen=True)
class ResultRow:
    """The results of one method. Each dictionary is keyed by metric."""

    name: str
    metrics: dict[str, Estimate] = field(default_factory=dict)
    sequences: dict[str, list[float | None]] = field(default_factory=dict)  # The mean of each sequence.
    drift: dict[str, list[DriftWindow]] = field(default_factory=dict)
    difference: dict[str, Estimate] = field(default_factory=dict)  # From the first row.


def aggregate_scores(
    name: str, sequence_scores: Sequence[Scores], lengths_m: Sequence[float], window_m: float
) -> ResultRow:
    """Return the row `name` for the `sequence_scores` of sequences with `lengths_m`.

    The windows of the drift curves are at most `window_m` long.
    """
    # A short sequence would count only in the first windows, so its difficulty would look like drift.
    median_length_m = statistics.median_high(lengths_m)
    drift_scores = [
        scores
        for scores, length_m in zip(sequence_scores, lengths_m, strict=True)
        if length_m >= _MIN_DRIFT_LENGTH_FRACTION * median_length_m
    ]
    windows = _compute_sliding_windows(median_length_m, window_m)
    row = ResultRow(name)
    for metric in METRICS:
        all_series = _collect_series(sequence_scores, metric)
        if not all_series:
            continue
        if all_series[0].true_features is None:
            means = [
                float(scores[metric].values.mean()) if metric in scores else None
                for scores in sequence_scores
            ]
            row.sequences[metric] = means
            row.metrics[metric] = estimate_mean([mean for mean in means if mean is not None])
        else:
            row.metrics[metric] = _estimate_frechet_distance(all_series)
        curve = _compute_drift_curve(_collect_series(drift_scores, metric), windows)
        if len(curve) > 1:
            row.drift[metric] = curve
    return row


def add_paired_differences(row: ResultRow, reference: ResultRow) -> ResultRow:
    """Return `row` with its differences from `reference`.

    They are paired by sequence, because streets differ more than models do.
    """
    estimates = {}
    for metric, means in row.sequences.items():
        if metric not in reference.sequences:
            continue
        differences = [
            mean - reference_mean
            for mean, reference_mean in zip(means, reference.sequences[metric], strict=True)
            if mean is not None and reference_mean is not None
        ]
        if differences:
            estimates[metric] = estimate_mean(differences)
    return replace(row, difference=estimates)


def estimate_mean(values: Sequence[float]) -> Estimate:
    """Return the mean of `values`, one per sequence, with Student's confidence interval."""
    mean = float(np.mean(values))
    count = len(values)
    if count < MIN_INTERVAL_SEQUENCES:
        return Estimate(value=mean, low=None, high=None, sequences=count)
    standard_error = float(np.std(values, ddof=1) / np.sqrt(count))
    return _create_estimate(mean, standard_error, degrees_of_freedom=count - 1, sequence_count=count)


def _estimate_frechet_distance(all_series: list[ScoreSeries]) -> Estimate:
    """The interval is from a jackknife that omits one group of entire sequences at a time."""
    distance = _pool_series(all_series)
    count = len(all_series)
    if count < MIN_INTERVAL_SEQUENCES:
        return Estimate(value=distance, low=None, high=None, sequences=count)
    group_count = min(count, _MAX_JACKKNIFE_GROUPS)
    replicates = [
        _pool_series([series for index, series in enumerate(all_series) if index % group_count != group])
        for group in range(group_count)
    ]
    standard_error = float(np.sqrt(group_count - 1) * np.std(replicates))
    return _create_estimate(
        distance, standard_error, degrees_of_freedom=group_count - 1, sequence_count=count
    )


def _create_estimate(
    value: float, standard_error: float, degrees_of_freedom: int, sequence_count: int
) -> Estimate:
    margin = float(stdtrit(degrees_of_freedom, 0.975)) * standard_error
    return Estimate(value=value, low=value - margin, high=value + margin, sequences=sequence_count)


def _collect_series(sequence_scores: Sequence[Scores], metric: str) -> list[ScoreSeries]:
    return [scores[metric] for scores in sequence_scores if metric in scores]


def _pool_series(all_series: list[ScoreSeries]) -> float:
    """Return the mean, or the Fréchet distance, over the samples of all series."""
    values = np.concatenate([series.values for series in all_series])
    true_features = [series.true_features for series in all_series if series.true_features is not None]
    if true_features:
        return compute_frechet_distance(values, np.concatenate(true_features))
    return float(values.mean())


def _compute_sliding_windows(length_m: float, max_window_m: float) -> list[tuple[float, float]]:
    """Return overlapping intervals from 0 to `length_m`, each at most half that long."""
    window_m = min(max_window_m, length_m / 2)
    if not window_m:
        return []
    starts_m = np.linspace(0, length_m - window_m, _MAX_DRIFT_WINDOWS).tolist()
    return [(start_m, start_m + window_m) for start_m in starts_m]


def _compute_drift_curve(
    all_series: list[ScoreSeries], windows: Sequence[tuple[float, float]]
) -> list[DriftWindow]:
    """Windows with the same samples count once. A Fréchet distance needs more samples than features."""
    if not all_series:
        return []
    true_features = all_series[0].true_features
    feature_count = 0 if true_features is None else true_features.shape[1]
    curve = {}
    for start_m, end_m in windows:
        window_series = [series.select_interval(start_m, end_m) for series in all_series]
        arc_lengths_m = np.concatenate([series.arc_lengths_m for series in window_series])
        if len(arc_lengths_m) > feature_count:
            distance_m = round(float(arc_lengths_m.mean()), 2)
            curve[distance_m] = DriftWindow(
                distance_m=distance_m, value=_pool_series(window_series), samples=len(arc_lengths_m)
            )
    return list(curve.values())
