from types import SimpleNamespace

import pytest

from stages import evaluate
from stages.evaluate import EvaluateSettings, stage
from stages.geometry.geodesy import LocalFrame
from stages.store.results import list_evaluation_records

# swm 0.2 computed these for the arguments of `compute_keys`.
STORED_JOB_FINGERPRINT = "04c827878958a2b19b5a"
STORED_CACHE_KEY = "46c7c9f37f9ecc73a64c"


def compute_keys(protocol_name, excluded_ids, apply_guardrail=None):
    db = SimpleNamespace(stages=SimpleNamespace(compute_version=lambda: "v"))
    scope = SimpleNamespace(frame=LocalFrame(37.5, 127.0), excluded_ids=excluded_ids)
    case = SimpleNamespace(source="a.jpg", scope=scope, cameras=[None] * 3)
    protocol = SimpleNamespace(name=protocol_name, cases=[case])
    runner = SimpleNamespace(
        save_directory="/saved",
        methods=[SimpleNamespace(apply_guardrail=apply_guardrail)],
        suite=SimpleNamespace(metric_names=["mpsnr"], mask_source="true masks"),
    )
    job_fingerprint = stage._compute_job_fingerprint(db, EvaluateSettings(), protocol, ["", ""], "/saved")
    return job_fingerprint, stage._compute_cache_key(job_fingerprint, protocol, runner)


@pytest.mark.parametrize("arguments", [("holdout", {"a"}), ("other pass", {"a"}), ("clips", set())])
def test_unfinished_job_of_version_0_2_keeps_its_keys(arguments):
    assert compute_keys(*arguments) == (STORED_JOB_FINGERPRINT, STORED_CACHE_KEY)


@pytest.mark.parametrize("arguments", [("clips", {"a"}), ("holdout", {"a"}, list)])
def test_outdated_job_keeps_its_directory_but_not_its_scores(arguments):
    job_fingerprint, cache_key = compute_keys(*arguments)
    assert job_fingerprint == STORED_JOB_FINGERPRINT
    assert cache_key != STORED_CACHE_KEY


@pytest.mark.slow
@pytest.mark.parametrize("values", [{}, {"holdout": 4}, {"source": "photos", "frames": 13}])
def test_warp_outperforms_nearest_photo(street_db, values):
    report = evaluate.run(street_db, EvaluateSettings(metrics=(), size="128x72", **values))
    warp, nearest = (row.metrics for row in report.rows)
    assert (report.model, report.psnr, report.ssim) == ("warp", warp["psnr"].value, warp["ssim"].value)
    assert warp["psnr"].value > nearest["psnr"].value
    assert warp["ssim"].value > nearest["ssim"].value + 0.1


@pytest.mark.slow
def test_rerun_replaces_its_record(copy_street_db, evaluate_quickly):
    db = copy_street_db()
    reports = [evaluate_quickly(db, frames=2, seed=seed) for seed in (5, 6, 5)]
    records = list_evaluation_records(db)
    assert [record["settings"]["seed"] for record in records] == [6, 5]
    assert records[-1]["report"]["psnr"] == reports[-1].psnr


@pytest.mark.slow
def test_still_images_have_only_absolute_pose_errors(street_db):
    report = evaluate.run(street_db, EvaluateSettings(holdout=9, metrics="pose"))
    assert report.rows[0].metrics["translation_m"].value < 0.5 < report.rows[1].metrics["translation_m"].value
    last_footnote = evaluate.format_footnotes(report)[-1]
    assert "Unavailable, RotErr and TransErr: it needs two posed frames" in last_footnote
