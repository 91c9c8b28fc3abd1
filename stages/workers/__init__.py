"""Tasks that run in a local process pool or on a Ray cluster. See docs/scale.md."""

from stages.workers.executor import LOCAL_WORKERS, Workers

__all__ = ["LOCAL_WORKERS", "Workers"]
