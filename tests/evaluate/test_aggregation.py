import numpy as np
import pytest

from stages.evaluate.aggregation import ScoreSeries, add_paired_differences, aggregate_scores, estimate_mean
from stages.evaluate.tables import format_estimate

ARC_LENGTHS_M = np.linspace(0, 100, 51)


def sample_frechet_estimate(rng, sequence_count):
    true_features = rng.normal(size=(sequence_count, 51, 3))
    features = true_features + rng.normal(1, 0.5, (sequence_count, 1, 3))
    scores = [
        {"fid": ScoreSeries(ARC_LENGTHS_M, *pair)} for pair in zip(features, true_features, strict=True)
    ]
    return aggregate_scores("", scores, [100] * sequence_count, 20).metrics["fid"]


def test_interval_covers_true_mean_with_95_percent_probability():
    estimates = [estimate_mean(sample) for sample in np.random.default_rng(0).normal(20, 3, (2000, 5))]
    coverage = np.mean([estimate.low < 20 < estimate.high for estimate in estimates])
    assert coverage == pytest.approx(0.95, abs=0.015)


@pytest.mark.parametrize("sequence_count", [1, 2, 4])
def test_few_sequences_have_no_interval(sequence_count):
    assert format_estimate(estimate_mean([20.0] * sequence_count), 1) == "20.0"
    estimate = sample_frechet_estimate(np.random.default_rng(0), sequence_count)
    assert (estimate.low, estimate.high, estimate.sequences) == (None, None, sequence_count)


@pytest.mark.slow
def test_frechet_margin_matches_sampling_deviation():
    rng = np.random.default_rng(0)
    estimates = [sample_frechet_estimate(rng, 10) for _ in range(100)]
    margin = np.mean([estimate.high - estimate.value for estimate in estimates])
    assert margin == pytest.approx(2.26 * np.std([estimate.value for estimate in estimates]), rel=0.25)


def test_pairing_detects_small_difference_despite_street_variance():
    rng = np.random.default_rng(0)
    street_means = rng.normal(20, 4, (8, 1))

    def sample_row(loss_db):
        values = street_means - loss_db + rng.normal(0, 0.3, (8, 51))
        scores = [{"psnr": ScoreSeries(ARC_LENGTHS_M, street_values)} for street_values in values]
        return aggregate_scores("", scores, [100] * 8, 20)

    reference, equal, worse = map(sample_row, (0, 0, 0.3))
    assert worse.metrics["psnr"].high > reference.metrics["psnr"].value
    difference = add_paired_differences(worse, reference).difference["psnr"]
    assert difference.value == pytest.approx(-0.3, abs=0.05)
    assert difference.excludes_zero
    assert not add_paired_differences(equal, reference).difference["psnr"].excludes_zero


def test_drift_tracks_degradation_with_distance():
    true_features = np.random.default_rng(0).normal(size=(51, 2))
    scores = {
        "psnr": ScoreSeries(ARC_LENGTHS_M, 30 - ARC_LENGTHS_M / 10),
        "fid": ScoreSeries(ARC_LENGTHS_M, true_features + ARC_LENGTHS_M[:, None] / 50, true_features),
    }
    drift = aggregate_scores("", [scores], [100], 20).drift
    centers_m = np.array([window.distance_m for window in drift["psnr"]])
    assert centers_m[[0, -1]].tolist() == [10, 90]
    assert [window.value for window in drift["psnr"]] == pytest.approx(30 - centers_m / 10, abs=0.11)
    assert np.all(np.diff([window.value for window in drift["fid"]]) > 0)


def test_short_sequence_and_single_sample_cause_no_drift():
    long_series = ScoreSeries(ARC_LENGTHS_M, np.full(51, 20.0))
    short_series = ScoreSeries(ARC_LENGTHS_M[:5], np.full(5, 30.0))
    row = aggregate_scores("", [{"psnr": long_series}, {"psnr": short_series}], [100, 8], 20)
    assert {window.value for window in row.drift["psnr"]} == {20}
    assert not aggregate_scores("", [{"psnr": long_series.select_interval(50, 50)}], [100], 50).drift


def test_window_with_fewer_samples_than_features_has_no_frechet_distance():
    true_features = np.random.default_rng(0).normal(size=(51, 30))
    scores = {"fid": ScoreSeries(ARC_LENGTHS_M, true_features + 1, true_features)}
    row = aggregate_scores("", [scores], [100], 20)
    assert row.metrics["fid"].value == pytest.approx(30)
    assert not row.drift
