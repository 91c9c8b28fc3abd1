"""Progress reporting. Stages report progress here, and their caller decides how it is displayed."""

from collections.abc import Callable, Iterable, Sized
from contextvars import ContextVar
from typing import Any

ProgressTracker = Callable[[Iterable[Any], str, int | None], Iterable[Any]]
"""A function that takes the items, a description and the item count, and yields the items."""

progress_tracker: ContextVar[ProgressTracker | None] = ContextVar("progress_tracker", default=None)


def track_progress[Item](items: Iterable[Item], description: str, total: int | None = None) -> Iterable[Item]:
    """Yield `items` through the current tracker, if one is set. `total` is used if `items` has no length."""
    tracker = progress_tracker.get()
    if tracker is None:
        return items
    return tracker(items, description, len(items) if isinstance(items, Sized) else total)


def format_count(count: int, noun: str) -> str:
    """Return `count` with the singular or regular plural of `noun`, such as "1 photo" or "1,200 photos"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
