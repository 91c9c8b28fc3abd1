"""Shape priors: a convex proxy and a typical size for each category of object.

An object's axes are right, forward and up, and its origin is the center of its footprint. A proxy is defined
for a unit size, so that it spans -0.5 to 0.5 in width and length, and 0 to 1 in height.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from stages.geometry.instances import CATEGORIES


@dataclass(frozen=True, eq=False)
class ShapePrior:
    """The expected shape, size and speed of a category."""

    size: tuple[float, float, float]  # width, length and height in meters
    size_sigma: tuple[float, float, float]  # of the logarithm of each
    rings: tuple[tuple[float, float, float], ...]  # height, half width and half length, from bottom to top
    chamfer: float  # the fraction of a ring's half width that each corner loses
    is_vehicle: bool  # it is aligned with its velocity, and usually with the road
    speed_sigma: float  # the standard deviation of an unknown velocity along the road, in meters per second

    @cached_property
    def vertices(self) -> np.ndarray:
        """The corners (V, 3) of the proxy: an octagon per ring."""
        chamfer_y = self.chamfer * min(1.0, self.size[0] / self.size[1])
        octagon = [
            (sign_x * x, sign_y * y)
            for x, y in ((1, 1 - chamfer_y), (1 - self.chamfer, 1))
            for sign_x in (-1, 1)
            for sign_y in (-1, 1)
        ]
        return np.array(
            [(x * width, y * length, height) for height, width, length in self.rings for x, y in octagon]
        )

    @cached_property
    def planes(self) -> np.ndarray:
        """The faces (P, 4) of the proxy, without its bottom. `normal · p + offset` is positive outside."""
        chamfer_y = self.chamfer * min(1.0, self.size[0] / self.size[1])
        normals = [(0.0, 0.0, 1.0)]
        for (low_z, low_x, low_y), (high_z, high_x, high_y) in pairwise(self.rings):
            for x, y in (1, 0), (0, 1), (chamfer_y * low_y, self.chamfer * low_x):
                slope = (x * (low_x - high_x) + y * (low_y - high_y)) / (high_z - low_z)
                normals += {(sign_x * x, sign_y * y, slope) for sign_x in (-1, 1) for sign_y in (-1, 1)}
        unit_normals = np.array(sorted(normals)) / np.linalg.norm(sorted(normals), axis=1, keepdims=True)
        return np.column_stack([unit_normals, -(unit_normals @ self.vertices.T).max(axis=1)])

    def scale_planes(self, size: np.ndarray) -> np.ndarray:
        """Return `planes` (P, 4) for an object of `size` (3,), so that they give distances in meters."""
        scaled = self.planes / np.append(size, 1.0)
        return scaled / np.linalg.norm(scaled[:, :3], axis=1, keepdims=True)


_CAR_RINGS = (0.0, 0.49, 0.42), (0.2, 0.5, 0.5), (0.6, 0.5, 0.48), (1.0, 0.36, 0.27)
_BOX_RINGS = (0.0, 0.5, 0.46), (0.15, 0.5, 0.5), (0.6, 0.5, 0.5), (1.0, 0.46, 0.45)
_BODY_RINGS = (0.0, 0.35, 0.45), (0.45, 0.5, 0.5), (0.8, 0.45, 0.4), (1.0, 0.2, 0.2)

_PRIORS = {
    "car": ShapePrior((1.82, 4.4, 1.56), (0.06, 0.1, 0.1), _CAR_RINGS, 0.3, True, 10.0),
    "truck": ShapePrior((2.05, 5.5, 2.2), (0.12, 0.25, 0.25), _BOX_RINGS, 0.15, True, 10.0),
    "bus": ShapePrior((2.5, 11.0, 3.1), (0.08, 0.35, 0.12), _BOX_RINGS, 0.1, True, 10.0),
    "bicycle": ShapePrior((0.55, 1.75, 1.1), (0.25, 0.15, 0.15), _BODY_RINGS, 0.5, True, 1.0),
    "cyclist": ShapePrior((0.65, 1.7, 1.7), (0.2, 0.15, 0.08), _BODY_RINGS, 0.5, True, 6.0),
    "person": ShapePrior((0.55, 0.55, 1.7), (0.25, 0.25, 0.08), _BODY_RINGS, 0.55, False, 1.2),
}

SHAPE_PRIORS = tuple(_PRIORS[category] for category in CATEGORIES)
"""The prior of each category, by its index."""


def compute_yaw_rotation(yaw: float) -> np.ndarray:
    """Return the rotation (3, 3) from the axes of an object to the world's.

    `yaw` is the object's heading in radians, clockwise from the world's y axis.
    """
    cos_yaw = np.cos(yaw)
    sin_yaw = np.sin(yaw)
    return np.array([[cos_yaw, sin_yaw, 0], [-sin_yaw, cos_yaw, 0], [0, 0, 1]])
