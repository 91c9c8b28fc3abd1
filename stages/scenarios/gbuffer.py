"""The input of a scenario, and the per-pixel world geometry that is derived from it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import cv2
import numpy as np
import torch
from torch import Tensor

from stages.geometry.cameras import Frame
from stages.scenarios.image_ops import apply_smoothstep, blur_and_downsample, downsample_by_two, resize_like

SKY_DISTANCE_M = 300.0
"""The finite distance that is assigned to the sky."""

_MIN_CAMERA_HEIGHT_M = 0.8  # Keeps the camera above the water.


@dataclass(frozen=True, eq=False)
class Scene:
    """A batch of pinhole images of one size with their depth and cameras, in float32."""

    rgb: Tensor  # (B, 3, H, W) from 0 to 1
    distance: Tensor  # (B, H, W) meters along the ray; inf is sky
    rotation: Tensor  # (B, 3, 3) camera to world
    position: Tensor  # (B, 3) meters
    focal: Tensor  # (B,) pixels
    ground: Tensor  # (B, 4) ground plane, as in DepthMap
    time: Tensor  # (B,) seconds since the start of the video

    @classmethod
    def from_frames(
        cls, frames: Sequence[Frame], times: Sequence[float] | np.ndarray, size: tuple[int, int]
    ) -> Self:
        """Resize `frames` to `size` (width, height), which should have about the same aspect ratio.

        `times` contains the time of each frame in seconds since the start of the video.
        """
        if len(times) != len(frames):
            raise ValueError(f"times must have one value per frame: expected {len(frames)}, got {len(times)}")
        images = [cv2.resize(frame.rgb, size, interpolation=cv2.INTER_AREA) for frame in frames]
        # Averaging distances would create surfaces between an object and its background.
        distances = [
            cv2.resize(frame.distance, size, interpolation=cv2.INTER_NEAREST_EXACT) for frame in frames
        ]
        return cls(
            rgb=_stack_float32(images).permute(0, 3, 1, 2).contiguous() / 255,
            distance=_stack_float32(distances),
            rotation=_stack_float32([frame.camera.rotation for frame in frames]),
            position=_stack_float32([frame.camera.position for frame in frames]),
            focal=_stack_float32([frame.camera.resize(*size).focal for frame in frames]),
            ground=_stack_float32([frame.ground for frame in frames]),
            time=_stack_float32(times),
        )

    def __getitem__(self, frames: slice) -> "Scene":
        return Scene(**{name: tensor[frames] for name, tensor in vars(self).items()})

    def to(self, device: torch.device | str) -> "Scene":
        """Return the scene with every tensor on `device`."""
        return Scene(**{name: tensor.to(device) for name, tensor in vars(self).items()})

    @property
    def camera_to_ground(self) -> Tensor:
        """The matrices (B, 3, 3) from camera axes to east, north and height above the ground plane."""
        return torch.cat([self.rotation[:, :2], self.ground[:, None, :3]], 1)


def _stack_float32(values: Sequence[np.ndarray | float] | np.ndarray) -> Tensor:
    return torch.from_numpy(np.array(values, np.float32))


@dataclass(frozen=True, eq=False)
class GBuffer:
    """The ray of each pixel and the surface that it hits, in world coordinates."""

    # Per pixel, (B, 1, H, W).
    east: Tensor  # With `north`, the unit horizontal direction of the ray.
    north: Tensor
    slope: Tensor  # Height gained above the ground plane per horizontal meter.
    horizontal_distance: Tensor  # Meters to the surface.
    distance: Tensor  # Meters along the ray.
    sky: Tensor  # Soft mask from 0 to 1.

    # Per camera, (B, 1, 1, 1).
    camera_x: Tensor
    camera_y: Tensor
    camera_height: Tensor  # Meters above the ground plane.
    pixel_angle: Tensor  # Radians.
    time: Tensor  # Seconds.

    @classmethod
    def from_scene(cls, scene: Scene) -> Self:
        """Compute the geometry of every pixel of `scene`, with the sky mask aligned to image edges."""
        batch_size, height, width = scene.distance.shape
        camera_shape = batch_size, 1, 1, 1
        focal = scene.focal.reshape(camera_shape)
        right = (torch.arange(width, device=focal.device) + (1 - width) / 2) / focal
        down = (torch.arange(height, device=focal.device)[:, None] + (1 - height) / 2) / focal
        axes = scene.camera_to_ground[..., None, None]
        east, north, up = (axes[:, :, 0] * right + (axes[:, :, 1] * down + axes[:, :, 2])).split(1, 1)
        inverse_norm = (east.square() + north.square() + 1e-8).rsqrt()
        sky, distance = _refine_sky_mask(scene.rgb, scene.distance[:, None])
        return cls(
            east=east * inverse_norm,
            north=north * inverse_norm,
            slope=up * inverse_norm,
            horizontal_distance=distance * (right.square() + (down.square() + 1)).rsqrt() / inverse_norm,
            distance=distance,
            sky=sky,
            camera_x=scene.position[:, 0].reshape(camera_shape),
            camera_y=scene.position[:, 1].reshape(camera_shape),
            camera_height=scene.ground[:, 3].reshape(camera_shape).clamp(min=_MIN_CAMERA_HEIGHT_M),
            pixel_angle=1 / focal,
            time=scene.time.reshape(camera_shape),
        )

    @cached_property
    def coarse(self) -> "GBuffer":
        """The buffer at half the resolution, for layers that are expensive or smooth."""
        return replace(
            self,
            east=downsample_by_two(self.east),
            north=downsample_by_two(self.north),
            slope=downsample_by_two(self.slope),
            # Inverse distance, unlike distance, varies linearly over a plane.
            horizontal_distance=1 / downsample_by_two(1 / self.horizontal_distance),
            distance=1 / downsample_by_two(1 / self.distance),
            sky=downsample_by_two(self.sky),
            pixel_angle=2 * self.pixel_angle,
        )

    @cached_property
    def surface_height(self) -> Tensor:
        """The height of the visible surface above the ground plane, in meters."""
        return self.compute_height(self.horizontal_distance)

    def compute_position(self, horizontal_distance: Tensor | float) -> tuple[Tensor, Tensor]:
        """Return the world x and y of the point at `horizontal_distance` meters on each ray."""
        x = (self.east * horizontal_distance).add_(self.camera_x)
        y = (self.north * horizontal_distance).add_(self.camera_y)
        return x, y

    def compute_height(self, horizontal_distance: Tensor | float) -> Tensor:
        """Return the height above the ground plane of each ray at `horizontal_distance` meters."""
        return (self.slope * horizontal_distance).add_(self.camera_height)


def _refine_sky_mask(rgb: Tensor, distance: Tensor) -> tuple[Tensor, Tensor]:
    """Return a soft sky mask and finite distances that agree with it, both (B, 1, H, W).

    Near the skyline of the depth map, color overrides depth: a pixel with the local sky color is sky, and a
    pixel closer to the local foreground color is not. Where the two colors are similar, depth decides.
    """
    depth_sky = distance.isinf().float()
    inverse_depth = 1 / distance.clamp(0.1, SKY_DISTANCE_M)
    coarse_rgb = downsample_by_two(rgb)
    coarse_sky = downsample_by_two(depth_sky)
    coarse_foreground = torch.cat([coarse_rgb, downsample_by_two(inverse_depth)], 1) * (1 - coarse_sky)
    means = blur_and_downsample(torch.cat([coarse_sky, coarse_rgb * coarse_sky, coarse_foreground], 1), 0.02)

    sky_fraction = means[:, :1].clamp(0, 1)
    sky_color = means[:, 1:4] / (sky_fraction + 1e-4)
    foreground = means[:, 4:] / (1 - sky_fraction + 1e-4)  # Color and inverse depth.
    color_difference = sky_color - foreground[:, :3]
    contrast = color_difference.square().sum(1, keepdim=True)
    near_skyline = apply_smoothstep(sky_fraction * (1 - sky_fraction), 0.005, 0.06)
    confidence = near_skyline * apply_smoothstep(contrast, 0.01, 0.08)
    statistics = torch.cat(
        [sky_color, color_difference / (contrast + 1e-4), confidence, foreground[:, 3:]], 1
    )
    upsampled = resize_like(statistics, rgb)
    sky_color, color_axis, confidence, foreground_inverse_depth = upsampled.split([3, 3, 1, 1], 1)

    residual = sky_color - rgb
    # Clouds also differ from the sky color, but not in the direction of the foreground color.
    remains_sky = apply_smoothstep((residual * color_axis).sum(1, keepdim=True), 0.7, 0.15)
    becomes_sky = apply_smoothstep(residual.square().sum(1, keepdim=True), 0.08, 0.015)
    sky = depth_sky.lerp(remains_sky * torch.maximum(becomes_sky, depth_sky), confidence)
    inverse_depth = inverse_depth.lerp(foreground_inverse_depth, depth_sky) * apply_smoothstep(sky, 0.9, 0.4)
    return sky, 1 / inverse_depth.clamp_(min=1 / SKY_DISTANCE_M)
