"""Forward warping with torch: each pixel of the closest photo is splatted into the target camera."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import product
from threading import Lock

import numpy as np
import torch
from torch import Tensor

from stages.errors import InputError
from stages.geometry.cameras import Camera, Frame, View
from stages.geometry.framing import find_closest_view, get_facing_camera, resample_depth
from stages.geometry.panorama import look
from stages.geometry.warp import Renderer

_MAX_DEPTH_M = 200.0  # all farther points have the same weight
_LOG_WEIGHT_RANGE = 50.0  # the natural logarithm of the weight ratio between the nearest and farthest point
_MAX_UPSAMPLING = 2.0


@dataclass(frozen=True, eq=False)
class PointCloud:
    """The valid pixels of a photo as colored points in the axes of `camera`."""

    camera: Camera
    points: Tensor  # (P, 3) meters
    colors: Tensor  # (P, 3) from 0 to 255

    @classmethod
    def from_view(cls, view: View, camera: Camera, device: torch.device) -> "PointCloud":
        """Unproject `view` onto `device` with one point per pixel of `camera`, which has its position."""
        distance, valid_mask = resample_depth(view, camera)
        is_valid = torch.from_numpy(valid_mask).to(device)
        points, colors = (
            torch.from_numpy(values).to(device)[is_valid].float()
            for values in (camera.compute_rays() * distance[..., None], look(view.rgb, view.camera, camera))
        )
        return cls(camera=camera, points=points, colors=colors)


class SplatRenderer(Renderer):
    """Renders from the closest photo on `device`. Holes stay black, and frames have no distances.

    The default is the bilinear splat that the released checkpoint was trained on. `use_gsplat` selects
    Gaussian splatting instead, which needs a CUDA device and the gsplat package.
    """

    def __init__(self, device: torch.device, *, use_gsplat: bool = False) -> None:
        super().__init__(sources=1)
        if use_gsplat and device.type != "cuda":
            raise InputError(f"use_gsplat needs a CUDA device, but the device is {device}.")
        if use_gsplat and not find_spec("gsplat"):
            raise InputError("use_gsplat needs the gsplat package. Install swm with the gsplat extra.")
        self.splat_points = splat_gaussians if use_gsplat else splat_bilinear
        self._device = device
        # On a separate stream, copying a frame to the host does not wait for the network's kernels.
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._clouds: dict[tuple[object, ...], PointCloud] = {}
        self._lock = Lock()

    def render(self, camera: Camera, views: Sequence[View]) -> Frame:
        """Splat the closest of `views` into the pinhole `camera`."""
        view = find_closest_view(views, camera)
        with self._lock, torch.cuda.stream(self._stream) if self._stream else nullcontext():
            cloud = self._get_point_cloud(view, camera)
            rotation = cloud.points.new_tensor(cloud.camera.rotation.T @ camera.rotation)
            translation = cloud.points.new_tensor((cloud.camera.position - camera.position) @ camera.rotation)
            colors, is_covered = self.splat_points(cloud, cloud.points @ rotation + translation, camera)
            rgb = colors.where(is_covered[..., None], 0).round().clamp(0, 255).byte().cpu().numpy()
            coverage_mask = is_covered.cpu().numpy()
        return Frame(
            camera=camera,
            rgb=rgb,
            distance=np.full((1, 1), np.inf, np.float32),
            seen=coverage_mask.astype(np.float32),
            ground=view.depth.ground,
        )

    def _get_point_cloud(self, view: View, target: Camera) -> PointCloud:
        camera = get_facing_camera(view, target)
        # A wide photo with fewer pixels per degree than the target would leave cracks between its points.
        scale = min(max(round(target.focal / camera.focal, 1), 1), _MAX_UPSAMPLING)
        camera = camera.resize(round(camera.width * scale), round(camera.height * scale))
        key = view, camera.rotation.tobytes(), camera.width, camera.height, camera.hfov
        if key not in self._clouds:
            # Threads request frames slightly out of order, so the previous cloud stays cached too.
            self._clouds = dict(list(self._clouds.items())[-1:])
            self._clouds[key] = PointCloud.from_view(view, camera, self._device)
        return self._clouds[key]


def splat_bilinear(cloud: PointCloud, points: Tensor, camera: Camera) -> tuple[Tensor, Tensor]:
    """Splat the colors of `cloud` at `points` (P, 3), which are in the axes of `camera`.

    Returns the colors (H, W, 3) and the mask (H, W) of covered pixels. Each point contributes to four pixels,
    with a weight that decreases with its depth.
    """
    width = camera.width
    height = camera.height
    z = points[:, 2]
    # The canvas has a border of one pixel, and its coordinates are integers at pixel centers.
    x = points[:, 0] / z * camera.focal + (width + 1) / 2
    y = points[:, 1] / z * camera.focal + (height + 1) / 2
    is_inside = (z > 0) & (x > 0) & (x < width + 1) & (y > 0) & (y < height + 1)
    x, y, z, colors = torch.column_stack([x, y, z, cloud.colors])[is_inside].split([1, 1, 1, 3], 1)
    depth_weight = torch.exp(
        z.clamp(max=_MAX_DEPTH_M).log1p() * (-_LOG_WEIGHT_RANGE / np.log1p(_MAX_DEPTH_M))
    )
    weighted = torch.column_stack([colors * depth_weight, depth_weight])
    canvas = points.new_zeros((height + 2) * (width + 2), 4)
    for column, row in product((x.floor(), x.floor() + 1), (y.floor(), y.floor() + 1)):
        bilinear_weight = (1 - (column - x).abs()) * (1 - (row - y).abs())
        canvas.index_add_(0, (row.long() * (width + 2) + column.long())[:, 0], weighted * bilinear_weight)
    color_sums, weight_sums = canvas.view(height + 2, width + 2, 4)[1:-1, 1:-1].split([3, 1], 2)
    return color_sums / weight_sums, weight_sums[..., 0] > 0


def splat_gaussians(cloud: PointCloud, points: Tensor, camera: Camera) -> tuple[Tensor, Tensor]:
    """Splat each point as an opaque Gaussian of its pixel's width. The signature is `splat_bilinear`'s."""
    from gsplat import rasterization

    colors, alpha, _ = rasterization(
        means=points,
        quats=points.new_tensor([1, 0, 0, 0]).repeat(len(points), 1),
        scales=(cloud.points[:, 2:] * 0.5 / cloud.camera.focal).repeat(1, 3),
        opacities=points.new_ones(len(points)),
        colors=cloud.colors,
        viewmats=torch.eye(4, device=points.device)[None],
        Ks=points.new_tensor(camera.intrinsic_matrix)[None],
        width=camera.width,
        height=camera.height,
        eps2d=0.05,
    )
    return colors[0] / alpha[0], alpha[0, ..., 0] > 0.5
