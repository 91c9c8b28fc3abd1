"""The separate scores of static and moving regions."""

import shutil

import numpy as np
import pytest

from stages import evaluate
from stages.evaluate import EvaluateSettings
from stages.evaluate.ground_truth import load_clip_targets
from stages.evaluate.metrics.suite import create_metric_suite
from stages.evaluate.protocols import choose_protocol
from stages.evaluate.scoring import CaseScorer
from stages.store.clips import list_clips, load_clip
from tests.support.traffic_town import MOVING_COLOR, create_traffic_town

SETTINGS = EvaluateSettings(holdout=4, size="128x64")


@pytest.fixture
def db(tmp_path):
    return create_traffic_town(tmp_path / "db").db


def test_moving_region_of_photo_is_its_moving_tracks(db):
    case = choose_protocol(db, SETTINGS).cases[0]
    (target,) = case.load_targets()
    is_moving_car = np.abs(target.rgb - np.array(MOVING_COLOR)).max(axis=-1) < 80
    assert (is_moving_car & target.moving_mask).sum() > 0.9 * (is_moving_car | target.moving_mask).sum()

    errors = np.where(target.moving_mask, 64, 2).astype(np.uint8)[..., None]
    scorer = CaseScorer(case, [target], create_metric_suite(SETTINGS, [case]))
    scores = scorer.score_frames([target.rgb ^ errors])
    assert scores["psnr_moving"].values == pytest.approx([20 * np.log10(255 / 64)])
    assert scores["psnr_static"].values == pytest.approx([20 * np.log10(255 / 2)])


@pytest.mark.slow
def test_moving_region_of_clip_is_its_exact_mask(street_db):
    clip = load_clip(street_db, list_clips(street_db, ["vehicle"])[0].id)
    targets = load_clip_targets(street_db, clip.info.id, len(clip.rgb), clip.rgb.shape[2:0:-1])
    assert clip.moving.any()
    assert np.array_equal([target.moving_mask for target in targets], clip.moving)


@pytest.mark.slow
def test_report_has_regions_only_with_tracks(db):
    report = evaluate.run(db, SETTINGS)
    assert list(report.metrics) == ["psnr", "ssim", "psnr_static", "psnr_moving"]
    assert report.psnr_moving == report.rows[0].metrics["psnr_moving"].value
    assert report.psnr_static == report.rows[0].metrics["psnr_static"].value
    shutil.rmtree(db.get_path("tracks"))
    report = evaluate.run(db, SETTINGS)
    assert (list(report.metrics), report.psnr_static, report.psnr_moving) == (["psnr", "ssim"], None, None)
