import json
import subprocess
import sys

import pytest

from stages.store.database import Database

pytestmark = pytest.mark.slow


def test_holdout_prints_json_without_importing_torch(street_db):
    options = "--db", street_db.root, "--holdout", "4", "--size", "64x48", "--model", "warp", "--json"
    command = [sys.executable, "-X", "importtime", "-m", "swm_cli", "evaluate", *options]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    report = json.loads(result.stdout)
    assert report["size"] == [64, 48]
    assert f"PSNR {report['psnr']:.2f} dB, SSIM {report['ssim']:.3f}" in result.stderr
    assert " torch\n" not in result.stderr


def test_error_names_missing_stage(run_swm, tmp_path):
    Database.create(tmp_path)
    assert "swm ingest" in run_swm("evaluate", "--db", tmp_path, exit_code=2).stderr
