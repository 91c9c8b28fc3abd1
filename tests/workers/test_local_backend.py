import logging
import os
import signal
import subprocess
import sys
import time
from itertools import count, islice
from pathlib import Path

import psutil
import pytest

from stages.errors import InputError
from stages.store.database import Database
from stages.utils.threading import get_thread_count
from stages.workers import Workers

TWO_PROCESSES = Workers(processes=2)


def make_calls(call_count):
    return [(index,) for index in range(call_count)]


def test_results_arrive_in_order_from_other_processes():
    def compute_square(index):
        time.sleep(0.02 * (index % 3 == 0))
        return index**2, os.getpid(), get_thread_count()

    squares, pids, thread_counts = zip(*TWO_PROCESSES.map(compute_square, make_calls(30)), strict=True)
    assert squares == tuple(index**2 for index in range(30))
    assert os.getpid() not in pids
    assert set(thread_counts) == {max(1, get_thread_count() // 2)}


@pytest.mark.parametrize(
    ("workers", "call_count", "requirements"),
    [
        (TWO_PROCESSES, 1, {}),
        (Workers(processes=1), 3, {}),
        (TWO_PROCESSES, 3, {"gpu": True}),
        (Workers(), 3, {"memory_gb": 1e6}),
    ],
    ids=["one call", "one process", "GPU", "insufficient memory"],
)
def test_serial_work_runs_in_calling_process(workers, call_count, requirements):
    pids = list(workers.map(lambda _: os.getpid(), make_calls(call_count), **requirements))
    assert pids == [os.getpid()] * call_count


def test_task_starts_no_nested_pool():
    def run_nested_map(_):
        return set(TWO_PROCESSES.map(lambda _: os.getpid(), [(0,), (1,)])) == {os.getpid()}

    assert list(TWO_PROCESSES.map(run_nested_map, make_calls(2))) == [True, True]


def test_tasks_use_logging_and_working_directory_of_caller(tmp_path, monkeypatch, caplog):
    def log_and_write(index):
        logging.getLogger("stages.test").warning("task %d", index)
        logging.getLogger("stages.test").info("below the log level")
        Path(str(index)).touch()

    monkeypatch.chdir(tmp_path)
    with caplog.at_level(logging.WARNING, "stages"):
        list(TWO_PROCESSES.map(log_and_write, make_calls(3)))
    assert caplog.messages == ["task 0", "task 1", "task 2"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["0", "1", "2"]


def test_calls_are_read_lazily_and_closing_stops_workers():
    call_counter = count()
    results = TWO_PROCESSES.map(lambda _: os.getpid(), ((index,) for index in call_counter))
    pids = set(islice(results, 10))
    results.close()
    assert next(call_counter) < 20
    assert not any(map(psutil.pid_exists, pids))


@pytest.mark.slow
def test_killed_worker_loses_no_result(tmp_path):
    def kill_worker_once(index):
        killed_flag = tmp_path / str(index)
        if index in (3, 11) and not killed_flag.exists():
            killed_flag.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return index

    assert list(TWO_PROCESSES.map(kill_worker_once, make_calls(20))) == list(range(20))
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.slow
def test_task_that_always_kills_its_worker_fails():
    with pytest.raises(ChildProcessError, match="died 4 times"):
        list(TWO_PROCESSES.map(lambda _: os.kill(os.getpid(), signal.SIGKILL), make_calls(2)))


@pytest.mark.slow
def test_worker_reports_inaccessible_database(tmp_path):
    db = Database.create(tmp_path / "db")
    db.root.rename(tmp_path / "moved")
    with pytest.raises(InputError, match="every node mounts"):
        list(TWO_PROCESSES.map(repr, [(db,), (db,)]))


@pytest.mark.slow
def test_program_needs_no_main_guard_and_workers_exit_with_it(tmp_path):
    program_path = tmp_path / "program.py"
    program_path.write_text(
        "import os, time\n"
        "from stages.workers import Workers\n"
        "def wait_forever(): print(os.getpid(), flush=True); time.sleep(600)\n"
        "list(Workers(processes=2).map(wait_forever, [(), ()]))\n"
    )
    with subprocess.Popen([sys.executable, program_path], stdout=subprocess.PIPE) as program:
        workers = [psutil.Process(int(program.stdout.readline())) for _ in range(2)]
        assert {worker.ppid() for worker in workers} == {program.pid}
        program.kill()
        assert program.communicate(timeout=60)[0] == b""  # The pipe closes when its last writer has exited.


@pytest.mark.parametrize("options", [{"processes": 0}, {"processes": 2, "ray": "auto"}])
def test_invalid_options_are_rejected(options):
    with pytest.raises(InputError, match="--processes"):
        Workers(**options)
