"""The documented cluster commands make no request outside the cluster. No test here starts Ray."""

import os
import subprocess
from pathlib import Path
from unittest.mock import Mock

import pytest

from stages.errors import InputError
from stages.workers import Workers

MANUAL = Path(__file__).parents[2] / "docs" / "scale.md"


@pytest.mark.slow
def test_the_documented_commands_prevent_the_metadata_query_and_the_usage_report(tmp_path, monkeypatch):
    from ray._common.usage import usage_lib

    query_metadata = Mock(return_value="unknown")
    monkeypatch.setattr(usage_lib, "get_cloud_from_metadata_requests", query_metadata)
    config_file = str(tmp_path / "ray_bootstrap_config.yaml")
    usage_lib.get_cluster_config_to_report(config_file)
    query_metadata.assert_called_once()

    commands = MANUAL.read_text().partition("```sh\n")[2].partition("ray start --head")[0]
    script = f"ray() {{ :; }}\n{commands}printenv RAY_USAGE_STATS_REPORT_URL"
    environment = {"HOME": str(tmp_path), "PATH": os.defpath}
    report_url = subprocess.check_output(["sh", "-c", script], env=environment, text=True).strip()
    usage_lib.get_cluster_config_to_report(config_file)
    query_metadata.assert_called_once()
    monkeypatch.setenv("RAY_USAGE_STATS_REPORT_URL", report_url)
    assert usage_lib._usage_stats_report_url() == ""


@pytest.mark.slow
def test_auto_never_starts_a_head_node(monkeypatch):
    monkeypatch.setattr("ray.init", initialize := Mock(side_effect=RuntimeError))
    monkeypatch.setenv("RAY_ADDRESS", "local")
    with pytest.raises(InputError, match="RAY_ADDRESS=local"):
        list(Workers(ray="auto").map(abs, [(1,)]))
    initialize.assert_not_called()
