"""Thread counts, ordered parallel maps on threads, and the memory allocator that those threads use."""

import ctypes
import os
import platform
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from itertools import repeat, takewhile
from typing import Any

_WORKER_THREADS_VARIABLE = "SWM_WORKER_THREADS"
_LIBRARY_THREADS_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENCV_FOR_THREADS_NUM",
)
_MAX_TORCH_MAP_THREADS = 8

# Parameter numbers of mallopt(3).
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_ARENA_MAX = -8


def make_worker_environment(thread_count: int) -> dict[str, str]:
    """Return the environment variables that make a new process a worker with `thread_count` threads."""
    return dict.fromkeys((_WORKER_THREADS_VARIABLE, *_LIBRARY_THREADS_VARIABLES), str(thread_count))


def is_worker_process() -> bool:
    """Return whether this process was started by `Workers` to run tasks."""
    return _WORKER_THREADS_VARIABLE in os.environ


@cache
def get_thread_count() -> int:
    """Return how many threads this process should use: a worker's allocation, or every available core."""
    from loky import cpu_count  # Unlike os.cpu_count, it respects the CPU limit of a container.

    return int(os.environ.get(_WORKER_THREADS_VARIABLE) or cpu_count())


def map_in_threads[Result](
    function: Callable[..., Result], calls: Iterable[tuple[Any, ...]], thread_count: int, buffer_size: int
) -> Iterator[Result]:
    """Yield `function(*call)` for each of `calls`, in order, computed on `thread_count` threads.

    `calls` is read on the caller's thread, at most `buffer_size` calls beyond the result being yielded, so
    memory stays bounded. `Executor.map(buffersize=)` does the same, but needs Python 3.14.
    """
    pending: deque[Future[Result]] = deque()
    executor = ThreadPoolExecutor(thread_count)
    try:
        for call in calls:
            pending.append(executor.submit(function, *call))
            if len(pending) > buffer_size:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        executor.shutdown(cancel_futures=True)


def prefetch_items[Item](items: Iterator[Item]) -> Iterator[Item]:
    """Yield `items`, none of which may be None, while a background thread produces the next one."""
    prefetched = map_in_threads(next, repeat((items, None)), thread_count=1, buffer_size=1)
    return takewhile(lambda item: item is not None, prefetched)


@contextmanager
def limit_torch_threads(thread_count: int = 1) -> Iterator[None]:
    """Run torch on `thread_count` threads, since its rounding otherwise depends on the number of cores."""
    import torch

    previous_count = torch.get_num_threads()
    torch.set_num_threads(thread_count)
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)


def map_torch_in_threads[Result](
    function: Callable[..., Result], calls: Iterable[tuple[Any, ...]]
) -> Iterator[Result]:
    """Yield `function(*call)` for each of `calls`. Each call runs in inference mode on a single thread.

    This suits small tensors, for which threads that split one operation mostly wait for each other.
    """
    import torch

    thread_count = min(get_thread_count(), _MAX_TORCH_MAP_THREADS)
    previous_count = torch.get_num_threads()
    single_threaded = limit_torch_threads()(torch.inference_mode()(function))
    try:
        yield from map_in_threads(single_threaded, calls, thread_count, buffer_size=thread_count)
    finally:
        # A new thread inherits the count that any thread set last.
        torch.set_num_threads(previous_count)


def configure_allocator() -> None:
    """Make all threads use one glibc arena, which retains the memory that one frame frees for the next.

    By default each thread has an arena that stays at its peak size, and every large array is mapped and
    zeroed again. This changes the whole process, so only the command line and workers call it.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_ARENA_MAX, 1)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 128 << 20)
