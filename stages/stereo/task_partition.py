"""The partition of photos into spatially compact stereo tasks."""

import math
from dataclasses import dataclass

import numpy as np

from stages.utils.threading import get_thread_count
from stages.workers import Workers

# Photos per task. Every task also runs the coarse pass on the photos around it, so small tasks waste work.
_MIN_TASK_SIZE = 4
_MAX_TASK_SIZE = 128
# Up to this many photos, threads finish before processes, which must start and cannot share loaded images.
_MAX_THREADED_PHOTOS = 64


@dataclass(frozen=True, eq=False)
class StereoTask:
    """A set of nearby photos, and the other photos that their depth maps depend on."""

    ids: list[str]
    source_ids: dict[str, tuple[str, ...]]  # The source views of `ids`, and of those source views.
    ego_sample_ids: dict[str, tuple[str, ...]]  # For each photo in `source_ids`, its ego mask's samples.
    legacy_ego_sample_ids: dict[str, tuple[str, ...]]  # The same, for the fingerprints of swm 0.1.0.
    rig_hashes: dict[str, int]  # Equal for the photos of one camera in one sequence.

    def list_input_ids(self, id: str) -> list[str]:
        """Return the sorted ids of photo `id`, its source views and their source views."""
        direct_ids = (id, *self.source_ids[id])
        return sorted(set(direct_ids).union(*(self.source_ids[direct_id] for direct_id in direct_ids)))

    def sort_by_locality(self) -> list[str]:
        """Return `ids` in an order that follows one street at a time, so that few photos are loaded twice."""
        input_ids = {id: set(self.list_input_ids(id)) for id in self.ids}
        remaining = list(self.ids)
        ordered: list[str] = []
        while remaining:
            cached_ids = set().union(*(input_ids[id] for id in ordered[-3:]))
            hit_rates = [len(input_ids[id] & cached_ids) / len(input_ids[id]) for id in remaining]
            ordered.append(remaining.pop(np.argmax(hit_rates)))
        return ordered


def partition_for_workers(indices: np.ndarray, positions: np.ndarray, workers: Workers) -> list[np.ndarray]:
    """Split `indices` (M,) into one array per task, sized for `workers`. They index `positions` (N, 3)."""
    photo_count = len(indices)
    if workers.ray is None:
        process_count = workers.processes or (get_thread_count() if photo_count > _MAX_THREADED_PHOTOS else 1)
        round_count = math.ceil(photo_count / _MAX_TASK_SIZE / process_count)
        task_count = min(process_count * round_count, math.ceil(photo_count / _MIN_TASK_SIZE))
    else:
        task_size = np.clip(2 * math.sqrt(photo_count), _MIN_TASK_SIZE, _MAX_TASK_SIZE)
        task_count = math.ceil(photo_count / task_size)
    return partition_spatially(indices, positions, task_count)


def partition_spatially(indices: np.ndarray, positions: np.ndarray, group_count: int) -> list[np.ndarray]:
    """Split `indices` (M,) into `group_count` equal groups by recursive bisection of `positions` (N, 3)."""
    if group_count <= 1:
        return [indices] if len(indices) else []
    selected = positions[indices]
    longest_axis = np.ptp(selected, axis=0).argmax()
    indices = indices[np.argsort(selected[:, longest_axis])]
    lower_count = group_count // 2
    split = len(indices) * lower_count // group_count
    return [
        *partition_spatially(indices[:split], positions, lower_count),
        *partition_spatially(indices[split:], positions, group_count - lower_count),
    ]
