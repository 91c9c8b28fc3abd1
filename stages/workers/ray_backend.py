"""The backend that runs tasks on a Ray cluster whose nodes mount this machine's storage."""

import logging
import os
import socket
from collections import deque
from functools import cache
from typing import Any, Self
from urllib.parse import urlsplit

from stages.errors import InputError
from stages.utils.threading import make_worker_environment
from stages.workers.task import MAX_ATTEMPTS, Task, TaskResult, WorkerDiedError

try:
    import ray
except ImportError:
    raise InputError("--ray needs Ray on every node. Run: pip install ray") from None

_CONNECT_TIMEOUT_S = 5


class RayBackend:
    def __init__(self, remote_function: Any, limiting_resource: str, owns_connection: bool) -> None:
        self._remote_function = remote_function
        self._limiting_resource = limiting_resource
        self._owns_connection = owns_connection
        self._pending: deque[Any] = deque()

    @classmethod
    def connect_cluster(cls, address: str, memory_gb: float, gpu: bool) -> Self:
        """Return a backend whose tasks reserve a CPU, `memory_gb` and, with `gpu`, a GPU if any exists."""
        owns_connection = _join_cluster(address)
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and "CPU" in node["Resources"]]
        if not nodes:
            raise InputError(f"The Ray cluster at {address} has no node with a CPU. Start one.")
        limiting_resource = "GPU" if gpu and any("GPU" in node for node in nodes) else "CPU"
        # Ray waits forever for a task that fits on no node.
        max_node_memory = max(node["memory"] for node in nodes if limiting_resource in node)
        remote_function = ray.remote(
            num_cpus=1,
            num_gpus=int(limiting_resource == "GPU"),
            memory=int(min(memory_gb * 1e9, max_node_memory)),
            max_retries=MAX_ATTEMPTS - 1,
            max_calls=0,  # By default a GPU worker exits after each task, and the next reloads the model.
            runtime_env={"env_vars": make_worker_environment(thread_count=1)},
        )(Task.run)
        return cls(remote_function, limiting_resource, owns_connection)

    @property
    def slot_count(self) -> int:
        """The current size of the cluster, which changes as nodes join and leave."""
        return max(1, int(ray.cluster_resources().get(self._limiting_resource, 0)))

    def submit_task(self, task: Task) -> None:
        self._pending.append(self._remote_function.remote(task))

    def wait_for_result(self) -> TaskResult:
        try:
            result: TaskResult = ray.get(self._pending[0])
        except ray.exceptions.RayTaskError as error:
            raise error.cause from error
        except ray.exceptions.RayError as error:
            raise WorkerDiedError from error
        self._pending.popleft()
        return result

    def close(self) -> None:
        """Stop pending tasks by disconnecting, since `ray.cancel` can abort this process as a task ends."""
        if self._pending and self._owns_connection:
            ray.shutdown()
            _join_cluster.cache_clear()
        elif self._pending:
            ray.wait(list(self._pending), num_returns=len(self._pending), fetch_local=False)


@cache
def _join_cluster(address: str) -> bool:
    """Connect to `address`. Return False if the calling program already has a connection, which it owns."""
    if ray.is_initialized():
        return False
    try:
        if address != "auto":
            _check_reachable(address)
        elif os.environ.get("RAY_ADDRESS") == "local":  # A new head node would query the metadata service.
            raise ValueError("RAY_ADDRESS=local would start a new cluster. Unset it; see docs/scale.md.")
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise InputError(f"Cannot join the Ray cluster at {address}: {error}") from error
    return True


def _check_reachable(address: str) -> None:
    """Fail quickly for a wrong `address`, which Ray would retry for minutes."""
    url = urlsplit(f"//{address}")
    if not url.hostname or not url.port or url.path:
        raise ValueError("write it as HOST:PORT, or 'auto'.")
    socket.create_connection((url.hostname, url.port), _CONNECT_TIMEOUT_S).close()
