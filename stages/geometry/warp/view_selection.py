"""Selection and weighting of the source views of a frame."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stages.geometry.cameras import Camera, View

_PROBE_DISTANCES_M = np.array([6.0, 15.0, 40.0])
_MIN_DISTANCE_M = 0.3  # nearer views count as equally near
_MIN_COVERAGE = 0.02
_COST_EXPONENT = 1.2  # at 1, two photos would cross-fade linearly with the distance
_ALIGNMENT_ANGLE_RAD = 0.45  # the weight of a photo is a Gaussian of its angle to the camera, with this scale
_MIN_ALIGNMENT = 0.1


class WeightedView(NamedTuple):
    view: View
    weight: float  # the weights of a frame sum to 1
    presence: float  # falls from 1 to 0 as the view is about to be replaced


def select_views(camera: Camera, views: Sequence[View], count: int) -> list[WeightedView]:
    """Return the `count` nearest of `views` that overlap the field of view of `camera`, best first.

    The weight of a view reaches zero just as the next best view replaces it, which prevents popping.
    """
    x = np.linspace(0.1, 0.9, 5)[None] * camera.width
    y = np.linspace(0.2, 0.8, 3)[:, None] * camera.height
    probes = (_PROBE_DISTANCES_M[:, None, None, None] * camera.unproject_pixels(x, y)).reshape(-1, 3)
    world_probes = probes @ camera.rotation.T + camera.position
    distances = np.linalg.norm([view.camera.position - camera.position for view in views], axis=1)
    coverage = _compute_visible_fractions([view.camera for view in views], world_probes)
    costs = np.hypot(distances, _MIN_DISTANCE_M) / (coverage + _MIN_COVERAGE)
    costs += 5 * (1 - coverage) ** 4

    order = np.argsort(costs, kind="stable")
    cost_limit = costs[order[count]] if len(views) > count > 1 else np.inf
    selected = order[:count]
    presences = np.clip(4 * (1 - costs[selected] / cost_limit), 0, 1)
    presences = np.maximum(presences / presences[0], 1e-3) if presences[0] > 0 else np.ones(len(selected))
    alignments = [_compute_alignment(camera, views[index].camera) for index in selected]
    weights = presences * alignments / costs[selected] ** _COST_EXPONENT
    return [
        WeightedView(views[index], weight, presence)
        for index, weight, presence in zip(selected, weights / weights.sum(), presences, strict=True)
    ]


def _compute_alignment(camera: Camera, source: Camera) -> float:
    """Return a weight that is 1 if `source` is a panorama or faces like `camera`, and falls with their angle.

    The cameras of a rig differ in calibration, shutter time and color, so a blend of several is blurred.
    The camera that faces the target's way is therefore preferred, and the others fill in what it misses.
    """
    if source.is_panorama:
        return 1.0
    chord = math.dist(camera.forward, source.forward)
    return max(math.exp(-((chord / _ALIGNMENT_ANGLE_RAD) ** 2)), _MIN_ALIGNMENT)


def _compute_visible_fractions(cameras: Sequence[Camera], points: np.ndarray) -> np.ndarray:
    """Return the fraction of `points` (N, 3) inside each camera's image, with a soft border."""
    offsets = points - np.array([camera.position for camera in cameras])[:, None]
    x, y, z = (offsets @ np.array([camera.rotation for camera in cameras])).T
    tangents = [[camera.width / 2 / camera.focal, camera.height / 2 / camera.focal] for camera in cameras]
    half_hfov, half_vfov = np.arctan(tangents).T
    relative_angles = np.maximum(np.arctan2(np.abs(x), z) / half_hfov, np.arctan2(np.abs(y), z) / half_vfov)
    fractions = np.clip((1.2 - relative_angles) / 0.4, 0, 1).mean(axis=0)
    return np.where([camera.is_panorama for camera in cameras], 1.0, fractions)
