"""Tasks on a real Ray cluster of two nodes."""

import os
import signal
import time

import pytest

from stages.errors import InputError
from stages.workers import Workers

pytestmark = pytest.mark.slow

CALLS = [(index,) for index in range(6)]


def test_task_error_propagates_unchanged_and_stops_other_tasks(cluster):
    def run_task(index):
        if index == 0:
            raise InputError("Invalid input.")
        time.sleep(600)

    workers = Workers(cluster.address)
    with pytest.raises(InputError, match=r"^Invalid input\.$"):
        list(workers.map(run_task, CALLS))
    assert list(workers.map(abs, [(-1,), (-2,)])) == [1, 2]


def test_both_nodes_run_tasks_and_one_may_fail(cluster, tmp_path):
    second_node_pid = cluster.second_node_pid
    killed_flag = tmp_path / "killed"

    def run_task(index):
        if os.getppid() == second_node_pid:
            killed_flag.touch()
            os.kill(second_node_pid, signal.SIGKILL)
            os.kill(os.getpid(), signal.SIGKILL)
        while not killed_flag.exists():
            time.sleep(0.05)
        return index

    assert list(Workers(cluster.address).map(run_task, CALLS)) == list(range(6))
