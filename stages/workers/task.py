"""A serialized call that is sent to a worker, its result, and the interface of the backends that run it."""

import logging
import os
import pickle
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from logging.handlers import QueueHandler
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Protocol, Self

from stages.utils.threading import configure_allocator

MAX_ATTEMPTS = 4
"""A task whose worker dies this many times is assumed to be the cause, and fails."""


class WorkerDiedError(ChildProcessError):
    """The worker of one task died on every attempt."""

    def __str__(self) -> str:
        return (
            f"A worker died {MAX_ATTEMPTS} times on the same task, possibly for lack of memory. "
            "Rerun the command to resume, with fewer --processes or on larger nodes."
        )


@dataclass(frozen=True)
class TaskResult:
    value: Any
    log_records: list[logging.LogRecord]

    def unwrap_value(self) -> Any:
        """Emit the task's log records as if it had run in this process, and return its value."""
        for record in self.log_records:
            logger = logging.getLogger(record.name)
            if logger.isEnabledFor(record.levelno):
                logger.handle(record)
        return self.value


@dataclass(frozen=True)
class Task:
    pickled_call: bytes
    working_directory: Path  # The call's relative paths are resolved against it.

    @classmethod
    def from_call(cls, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Self:
        """Serialize `function(*arguments)`. The function may be a closure or a lambda."""
        import cloudpickle

        return cls(cloudpickle.dumps((function, arguments)), Path.cwd())

    def run(self) -> TaskResult:
        """Execute the call in a worker process, and capture what it logs."""
        configure_allocator()
        with suppress(FileNotFoundError):  # A node does not need the directory if all paths are absolute.
            os.chdir(self.working_directory)
        log_queue: SimpleQueue[logging.LogRecord] = SimpleQueue()
        logger = logging.getLogger("stages")
        logger.handlers = [QueueHandler(log_queue)]
        logger.propagate = False
        logger.setLevel(logging.INFO)
        function, arguments = pickle.loads(self.pickled_call)
        value = function(*arguments)
        return TaskResult(value, [log_queue.get() for _ in range(log_queue.qsize())])


class Backend(Protocol):
    """A backend runs tasks, retries those whose worker dies, and returns results in submission order."""

    @property
    def slot_count(self) -> int:
        """The number of tasks that can run at the same time."""

    def submit_task(self, task: Task) -> None: ...

    def wait_for_result(self) -> TaskResult:
        """Return the result of the oldest pending task."""

    def close(self) -> None:
        """Stop the tasks that are still pending."""
