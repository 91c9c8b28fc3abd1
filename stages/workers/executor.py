"""The ordered parallel map over processes that every stage uses."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from stages.errors import InputError
from stages.utils.threading import get_thread_count, is_worker_process
from stages.workers.task import Backend, Task

# Results are returned in order, so extra tasks are queued to keep the workers busy behind a slow one.
_PENDING_TASKS_PER_SLOT = 4


@dataclass(frozen=True)
class Workers:
    """Where a stage's tasks run: on the Ray cluster at the address `ray`, or in local processes.

    `processes` limits the number of local processes. The default is one per core, as far as memory allows.
    """

    ray: str | None = None
    processes: int | None = None

    def __post_init__(self) -> None:
        if self.processes is not None and self.processes < 1:
            raise InputError(f"--processes must be at least 1, not {self.processes}.")
        if self.ray is not None and self.processes:
            raise InputError("--processes applies only to a local run. Remove it, or remove --ray.")

    def map[Result](
        self,
        task: Callable[..., Result],
        calls: Iterable[tuple[Any, ...]],
        memory_gb: float = 1.0,
        gpu: bool = False,
    ) -> Iterator[Result]:
        """Yield `task(*call)` for each of `calls`, in order. `calls` is read lazily, a few calls early.

        A task must be idempotent, because it is retried if its worker dies. `memory_gb` is the peak memory
        of one task. With `gpu`, each task has exclusive use of a GPU, if there is one.
        """
        remaining_calls = iter(calls)
        max_slots = 1 if self.ray is not None else self._count_local_slots(memory_gb, gpu)
        first_calls = deque(islice(remaining_calls, max_slots))
        backend = self._start_backend(len(first_calls), memory_gb, gpu)
        # Popping releases the arguments of each call, which may be large.
        all_calls = chain((first_calls.popleft() for _ in range(len(first_calls))), remaining_calls)
        if backend is None:
            yield from (task(*call) for call in all_calls)
        else:
            yield from _run_tasks(backend, (Task.from_call(task, call) for call in all_calls))

    def needs_gpu(self, device: str = "auto") -> bool:
        """Return the `gpu` argument of `map` for tasks that run a network on `device`.

        For a cluster, "auto" requests a GPU, and the request is dropped if no node has one.
        """
        if device != "auto" or self.ray is not None:
            return device != "cpu"
        import torch

        return torch.cuda.is_available()

    def _count_local_slots(self, memory_gb: float, gpu: bool) -> int:
        import psutil

        if gpu or is_worker_process():
            return 1
        if self.processes:
            return self.processes
        memory_slots = int(psutil.virtual_memory().available / 1e9 / memory_gb)
        return max(1, min(get_thread_count(), memory_slots))

    def _start_backend(self, slot_count: int, memory_gb: float, gpu: bool) -> Backend | None:
        """Return None if the tasks should run in this process."""
        if slot_count and self.ray is not None and not is_worker_process():
            from stages.workers.ray_backend import RayBackend

            return RayBackend.connect_cluster(self.ray, memory_gb, gpu)
        if slot_count > 1:
            from stages.workers.local_backend import LocalBackend

            return LocalBackend.acquire_pool(slot_count)
        return None


LOCAL_WORKERS = Workers()


def _run_tasks(backend: Backend, tasks: Iterator[Task]) -> Iterator[Any]:
    pending_count = 0
    with closing(backend):
        for task in tasks:
            backend.submit_task(task)
            pending_count += 1
            while pending_count >= _PENDING_TASKS_PER_SLOT * backend.slot_count:
                pending_count -= 1
                yield backend.wait_for_result().unwrap_value()
        for _ in range(pending_count):
            yield backend.wait_for_result().unwrap_value()
