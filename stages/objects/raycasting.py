"""Intersection of camera rays with an object's proxy, on a coarse grid of a camera's image."""

from dataclasses import dataclass

import numpy as np

from stages.geometry.cameras import Camera
from stages.objects.proxies import SHAPE_PRIORS
from stages.objects.windows import Window
from stages.utils.jit import f32, jit_kernel

_MIN_DISTANCE_M = 0.3


@dataclass(frozen=True, eq=False)
class PosedProxy:
    """A proxy of a given size, and the transform from its axes to those of a camera."""

    planes: np.ndarray  # (P, 4) float32, from `ShapePrior.scale_planes`
    size: np.ndarray  # (3,) float32 meters
    rotation: np.ndarray  # (3, 3) float32
    position: np.ndarray  # (3,) float32

    @classmethod
    def from_track(cls, track: np.void) -> "PosedProxy":
        """Return the proxy of a row of TRACK_DTYPE, in the camera of its photo."""
        size = track["size"].copy()
        planes = SHAPE_PRIORS[track["category"]].scale_planes(size).astype(np.float32)
        return cls(planes, size, track["rotation"].copy(), track["position"].copy())

    @property
    def viewpoint(self) -> np.ndarray:
        """The camera's position (3,) in the object's axes."""
        return -self.position @ self.rotation

    def cast_rays(self, camera: Camera, window: Window, shape: tuple[int, int]) -> np.ndarray:
        """Return a surface sample (h, w, 5) float32 for each cell of a grid of `shape` over `window`.

        The channels are the point in the object's axes, its distance from the camera, and its distance
        outside the proxy. A ray that misses gives the point where it passes the proxy or meets the ground
        before it, so that the surface continues under a silhouette that is larger than the proxy's.
        """
        y = window.top + (np.arange(shape[0], dtype=np.float32) + 0.5) * (window.height / shape[0])
        x = window.left + (np.arange(shape[1], dtype=np.float32) + 0.5) * (window.width / shape[1])
        rays = camera.unproject_pixels(x[None], y[:, None]).reshape(-1, 3) @ self.rotation
        surface = np.empty((*shape, 5), np.float32)
        scratch = np.empty((4, len(rays)), np.float32)
        _intersect_proxy(
            self.planes, self.size, self.viewpoint, rays.T.copy(), scratch, surface.reshape(-1, 5)
        )
        return surface


@jit_kernel
def _intersect_proxy(
    planes: np.ndarray,
    size: np.ndarray,
    origin: np.ndarray,
    rays: np.ndarray,
    scratch: np.ndarray,
    surface: np.ndarray,
) -> None:
    entry = scratch[0]
    exit = scratch[1]
    distance = scratch[2]
    outside = scratch[3]
    count = len(entry)
    for i in range(count):
        entry[i] = f32(0)
        exit[i] = f32(1e4)
        outside[i] = f32(0)
    for p in range(len(planes)):
        a, b, c = planes[p, 0], planes[p, 1], planes[p, 2]
        offset = a * origin[0] + b * origin[1] + c * origin[2] + planes[p, 3]
        for i in range(count):
            slope = a * rays[0, i] + b * rays[1, i] + c * rays[2, i]
            crossing = offset / max(abs(slope), f32(1e-6))
            entry[i] = max(entry[i], crossing if slope < 0 else f32(0))
            exit[i] = min(exit[i], f32(1e4) if slope < 0 else -crossing)
    metric_x = f32(1) / (size[0] * size[0])
    metric_y = f32(1) / (size[1] * size[1])
    for i in range(count):
        x, y, z = rays[0, i], rays[1, i], rays[2, i]
        # Where the ray is nearest to the vertical axis, in units of the footprint's size.
        nearest = -(origin[0] * x * metric_x + origin[1] * y * metric_y) / (
            x * x * metric_x + y * y * metric_y + f32(1e-6)
        )
        to_ground = origin[2] / max(-z, f32(1e-6))
        distance[i] = max(min(entry[i], max(nearest, exit[i]), to_ground), f32(_MIN_DISTANCE_M))
    for p in range(len(planes)):
        a, b, c = planes[p, 0], planes[p, 1], planes[p, 2]
        offset = a * origin[0] + b * origin[1] + c * origin[2] + planes[p, 3]
        for i in range(count):
            slope = a * rays[0, i] + b * rays[1, i] + c * rays[2, i]
            outside[i] = max(outside[i], offset + slope * distance[i])
    for i in range(count):
        for axis in range(3):
            surface[i, axis] = origin[axis] + rays[axis, i] * distance[i]
        surface[i, 3] = distance[i]
        surface[i, 4] = outside[i]
