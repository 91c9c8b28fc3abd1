"""The backend that runs tasks in processes on this machine.

It drives loky's executor directly, because neither joblib nor loky retries the task of a killed worker or
ends the workers of a killed parent.
"""

import os
import signal
import threading
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, Future
from contextlib import contextmanager, suppress
from multiprocessing import resource_tracker
from typing import Self

import psutil
from loky import ProcessPoolExecutor  # Unlike multiprocessing, it never runs the caller's script again.

from stages.utils.threading import get_thread_count, make_worker_environment
from stages.workers.task import MAX_ATTEMPTS, Task, TaskResult, WorkerDiedError

_IDLE_TIMEOUT_S = 60
_PARENT_POLL_INTERVAL_S = 0.1
# With the default limit, loky mistakes loading a network for a memory leak and restarts the worker.
_LOKY_ENVIRONMENT = {"LOKY_MAX_MEMORY_LEAK_SIZE": "8e9"}

_idle_executors: dict[int, ProcessPoolExecutor] = {}  # The warm pool of the last map, by its slot count.


class LocalBackend:
    def __init__(self, executor: ProcessPoolExecutor, slot_count: int) -> None:
        self.slot_count = slot_count
        self._executor = executor
        self._pending: deque[tuple[Task, Future[TaskResult]]] = deque()

    @classmethod
    def acquire_pool(cls, slot_count: int) -> Self:
        """Return a backend with `slot_count` processes, reusing the idle pool if it has that size."""
        return cls(_idle_executors.pop(slot_count, None) or _start_executor(slot_count), slot_count)

    def submit_task(self, task: Task) -> None:
        self._pending.append((task, self._send_task(task)))

    def wait_for_result(self) -> TaskResult:
        for _ in range(MAX_ATTEMPTS):
            _, future = self._pending[0]
            try:
                result = future.result()
            except BrokenExecutor:
                self._restart_executor()
            else:
                self._pending.popleft()
                return result
        raise WorkerDiedError

    def close(self) -> None:
        if self._pending:
            self._executor.shutdown(kill_workers=True)
            return
        while _idle_executors:
            _, executor = _idle_executors.popitem()
            executor.shutdown()
        _idle_executors[self.slot_count] = self._executor

    def _send_task(self, task: Task) -> Future[TaskResult]:
        try:
            with _mask_interrupts():
                return self._executor.submit(task.run)
        except BrokenExecutor as error:
            failed_future: Future[TaskResult] = Future()
            failed_future.set_exception(error)
            return failed_future

    def _restart_executor(self) -> None:
        """The death of one worker breaks the whole executor, so every unfinished task is resubmitted."""
        self._executor.shutdown(kill_workers=True)
        self._executor = _start_executor(self.slot_count)
        self._pending = deque(
            (task, self._send_task(task) if isinstance(future.exception(), BrokenExecutor) else future)
            for task, future in self._pending
        )


def _start_executor(slot_count: int) -> ProcessPoolExecutor:
    threads_per_worker = max(1, get_thread_count() // slot_count)
    return ProcessPoolExecutor(
        slot_count,
        timeout=_IDLE_TIMEOUT_S,
        initializer=_initialize_worker,
        initargs=(os.getpid(),),
        env=make_worker_environment(threads_per_worker) | _LOKY_ENVIRONMENT,
    )


@contextmanager
def _mask_interrupts() -> Iterator[None]:
    """Block SIGINT. A worker started in the block inherits the mask, so Ctrl-C cannot abort its imports."""
    resource_tracker.ensure_running()  # Starting the tracker inside the block would unblock the signal.
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def _initialize_worker(parent_pid: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C.
    threading.Thread(target=_terminate_with_parent, args=(parent_pid,), daemon=True).start()


def _terminate_with_parent(parent_pid: int) -> None:
    """Exit when the parent does, because its database lock no longer protects what this worker writes."""
    while os.getppid() == parent_pid:
        time.sleep(_PARENT_POLL_INTERVAL_S)
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            child.kill()
    os._exit(1)
