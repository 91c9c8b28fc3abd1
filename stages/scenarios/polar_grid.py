"""A grid of azimuths and elevations that covers the view.

Each column is a vertical plane through the camera. Within a column, occlusion follows from a cumulative
maximum, so waves and reflections need no ray marching for any camera rotation.
"""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from stages.scenarios.gbuffer import GBuffer, Scene


@dataclass(frozen=True, eq=False)
class PolarGrid:
    """The ray directions of the grid, and the mappings between the grid and the image."""

    azimuth: Tensor  # (B, 1, 1, columns) radians counterclockwise from east
    slope: Tensor  # (B, 1, rows, 1) increasing, defined as in GBuffer
    pixel_column: Tensor  # (B, 1, H, W) grid coordinates of each G-buffer pixel, from -1 to 1
    pixel_row: Tensor
    center_azimuth: Tensor  # (B, 1, 1, 1) radians
    azimuth_extent: Tensor  # (B, 1, 1, 1) radians from the center column to the last
    elevation_extent: Tensor  # (B, 1, 1, 1) radians from the center row to the last
    ground_to_image: Tensor  # (B, 3, 3) from east, north and height to homogeneous image coordinates

    @classmethod
    def from_scene(cls, scene: Scene, gbuffer: GBuffer) -> Self:
        """Create a grid at half the resolution of `scene` that covers every ray of `gbuffer`."""
        height, width = scene.distance.shape[1:]
        device = gbuffer.slope.device
        center_azimuth = torch.atan2(scene.rotation[:, 1, 2], scene.rotation[:, 0, 2]).view(-1, 1, 1, 1)
        cos = center_azimuth.cos()
        sin = center_azimuth.sin()
        relative_azimuth = torch.atan2(
            gbuffer.north * cos - gbuffer.east * sin, gbuffer.east * cos + gbuffer.north * sin
        )
        elevation = gbuffer.slope.atan()
        azimuth_extent = relative_azimuth.abs().amax((2, 3), keepdim=True) + gbuffer.pixel_angle
        elevation_extent = elevation.abs().amax((2, 3), keepdim=True) + gbuffer.pixel_angle
        elevation_extent = elevation_extent.clamp(max=math.pi / 2 - 0.01)
        # The adjugate is the inverse up to scale. Unlike a solver, it never synchronizes with the device.
        axes = scene.camera_to_ground
        adjugate = torch.linalg.cross(axes.roll(-1, 1), axes.roll(1, 1)).mT
        scale = torch.stack([scene.focal * 2 / width, scene.focal * 2 / height, scene.focal**0], 1)
        return cls(
            azimuth=center_azimuth + azimuth_extent * torch.linspace(-1, 1, width // 2, device=device),
            slope=(elevation_extent * torch.linspace(-1, 1, height // 2, device=device)[:, None]).tan(),
            pixel_column=relative_azimuth / azimuth_extent,
            pixel_row=elevation / elevation_extent,
            center_azimuth=center_azimuth,
            azimuth_extent=azimuth_extent,
            elevation_extent=elevation_extent,
            ground_to_image=scale[:, :, None] * adjugate,
        )

    @property
    def pixel_azimuth(self) -> Tensor:
        """The azimuth (B, 1, H, W) of each G-buffer pixel, in radians."""
        return self.center_azimuth + self.pixel_column * self.azimuth_extent

    def project_rays(self, azimuth: Tensor, slope: Tensor) -> tuple[Tensor, Tensor]:
        """Return the image x and y, from -1 to 1, of the rays with `azimuth` (radians) and `slope`."""
        east, north, up = self.ground_to_image[..., None, None].unbind(2)
        x, y, z = (east * azimuth.cos() + north * azimuth.sin() + up * slope).split(1, 1)
        z = z.clamp(min=0.05)
        return x / z, y / z


def find_first_crossing(values: Tensor, thresholds: Tensor) -> Tensor:
    """Find where each non-decreasing column of `values` (B, 1, N, columns) first reaches each threshold.

    `thresholds` has shape (B, 1, rows, 1). The result (B, 1, rows, columns) is linearly interpolated, and
    runs from 0 at the first of the N values to 1 at the last.
    """
    value_count, column_count = values.shape[-2:]
    values = values.mT.contiguous()
    thresholds = thresholds.mT.expand(-1, -1, column_count, -1).contiguous()
    upper_index = torch.searchsorted(values, thresholds).clamp_(1, value_count - 1)
    lower = values.gather(3, upper_index - 1)
    upper = values.gather(3, upper_index)
    fraction = ((thresholds - lower) / (upper - lower + 1e-9)).clamp_(0, 1)
    return ((upper_index - 1 + fraction) / (value_count - 1)).mT


def accumulate_maximum(values: Tensor) -> Tensor:
    """Return the cumulative maximum down each column of `values` (B, 1, N, columns)."""
    return values.mT.contiguous().cummax(3).values.mT
