import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.fault_harness import FaultHarness

_THREAD_LIMIT_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "OPENCV_FOR_THREADS_NUM",
    "LOKY_MAX_CPU_COUNT",
)


def start_fork_server():
    # A fork inherits no threads, so no library may have started any.
    environment = (
        os.environ | dict.fromkeys(_THREAD_LIMIT_VARIABLES, "1") | {"TOKENIZERS_PARALLELISM": "false"}
    )
    return subprocess.Popen(
        [sys.executable, "-m", "tests.support.fork_server"],
        cwd=Path(__file__).parents[2],
        env=environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


@pytest.fixture(scope="session")
def harness(tmp_path_factory):
    with start_fork_server() as server, start_fork_server() as torch_server:
        yield FaultHarness(tmp_path_factory.mktemp("faults"), server, torch_server)


def pytest_collection_modifyitems(items):
    """The first test that uses the harness runs a whole pipeline, and any test can be the first."""
    for item in items:
        if "harness" in item.fixturenames:
            item.add_marker(pytest.mark.slow)
