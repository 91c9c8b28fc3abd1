import os
import secrets
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest
from huggingface_hub.constants import HF_HOME


class Cluster(NamedTuple):
    address: str
    second: int  # the process id of the raylet of the node that is not the head


@pytest.fixture(scope="module")
def cluster():
    with (
        tempfile.TemporaryDirectory(
            dir="/tmp", ignore_cleanup_errors=True
        ) as home,  # sockets need a short path
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_USAGE_STATS_REPORT_URL", "")  # or the head reports that reporting is disabled
        patch.setenv("RAY_TMPDIR", home)
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # on any system, this keeps Ray on loopback
        import ray  # it reads those variables as it is imported

        # Without this file the head asks the cloud's metadata service where it runs, even with reporting off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        command = [sys.executable, Path(__file__).with_name("nodes.py")]
        env, pipe = os.environ | {"HOME": home, "HF_HOME": HF_HOME}, subprocess.PIPE
        with subprocess.Popen(command, env=env, stdin=pipe, stdout=pipe, text=True) as nodes:
            address, second = nodes.stdout.readline().split()
            yield Cluster(address, int(second))
            ray.shutdown()
