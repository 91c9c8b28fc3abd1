"""Layers for emitted light: lamps and flames on a jittered world lattice, and lit windows."""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from stages.scenarios.gbuffer import GBuffer
from stages.scenarios.image_ops import (
    apply_smoothstep,
    blur_and_downsample,
    compute_luminance,
    downsample_by_two,
    resize_like,
    sample_bilinear,
)
from stages.scenarios.noise import sample_noise

_EMITTER_SPACING_M = 9.0
_LATTICE_PERIOD = 8  # The jitter repeats after this many emitters along each axis.
_VISIBLE_ROW_COUNT = 3  # Flames are drawn for this many lattice rows along each ray.


def compute_lamp_light(gbuffer: GBuffer) -> Tensor:
    """Compute the irradiance (B, 1, H, W) that the emitters cast on each surface."""
    x, y = (
        2 * (coordinate / (_EMITTER_SPACING_M * _LATTICE_PERIOD)).remainder(1) - 1
        for coordinate in gbuffer.compute_position(gbuffer.horizontal_distance)
    )
    light = sample_bilinear(_create_light_map(x.device).expand(len(x), -1, -1, -1), x, y)
    light = light + (0.3 - light) * apply_smoothstep(gbuffer.horizontal_distance, 30, 70)
    return light * apply_smoothstep(gbuffer.surface_height, 11, 0) * (1 - gbuffer.sky)


def compute_flame_heat(gbuffer: GBuffer, wall_mask: Tensor) -> Tensor:
    """Compute the heat (B, 1, H, W) of flames on the ground and on the surfaces in `wall_mask`.

    Heat is positive inside a flame, up to 1 in its core, and from -1 to 0 in the glow around it.
    """
    heat = torch.maximum(_compute_ground_flames(gbuffer), _compute_wall_flames(gbuffer, wall_mask))
    heat = heat.clamp_(-1, 1)
    glow = resize_like(blur_and_downsample(apply_smoothstep(heat, 0, 0.4), 0.03), heat)
    return torch.maximum(heat, glow.sqrt() - 1)


def compute_window_light(gbuffer: GBuffer, rgb: Tensor, wall_mask: Tensor) -> Tensor:
    """Compute the light (B, 1, H, W), with a halo, of the windows of randomly lit rooms.

    A window is a dark, unsaturated region of `rgb` (B, 3, H, W) within `wall_mask`.
    """
    x, y = gbuffer.compute_position(gbuffer.horizontal_distance)
    height = gbuffer.surface_height
    room_pattern = (0.9 * x + 1.3 * (0.8 * height).sin()).sin() + (0.8 * y + 1.1 * height).sin()
    room_mask = apply_smoothstep(room_pattern, -0.7, 0.0) * wall_mask * apply_smoothstep(height, 1.0, 2.0)
    room_mask *= apply_smoothstep(gbuffer.horizontal_distance, 60, 35)
    room_mask *= apply_smoothstep(resize_like(blur_and_downsample(gbuffer.sky, 0.015), x), 0.12, 0.02)
    luminance = compute_luminance(rgb)
    # Glass is gray or bluish, whereas the dark gaps in foliage are green.
    glass_mask = apply_smoothstep((rgb[:, 1:2] - rgb[:, 2:]) / (luminance + 0.02), 0.3, 0.1)
    wall_luminance = _close_rows(resize_like(blur_and_downsample(downsample_by_two(luminance), 0.004), x))
    room_mask *= apply_smoothstep(wall_luminance, 0.15, 0.3)
    dark_mask = apply_smoothstep(luminance / resize_like(wall_luminance + 0.02, rgb), 0.68, 0.4)
    light = dark_mask * glass_mask * resize_like(room_mask, rgb)
    halo = resize_like(blur_and_downsample(downsample_by_two(light), 0.012), light)
    return (light + 0.6 * halo).clamp_(max=1)


def _close_rows(luminance: Tensor) -> Tensor:
    """Apply a morphological closing along each row. It fills windows, but not cornices or shadows."""
    radius = luminance.shape[3] // 28
    dilated = F.max_pool1d(luminance[:, 0], 2 * radius + 1, 1, radius)
    return -F.max_pool1d(-dilated, 2 * radius + 1, 1, radius)[:, None]


def _locate_emitters(column: Tensor, row: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the world x, the world y and the size (0 to 1) of the emitters at integer lattice indices."""
    period = _LATTICE_PERIOD
    key = (column - period * (column / period).floor()) * period + row - period * (row / period).floor()
    key = key * (0.37 * key + 1)
    x = column * _EMITTER_SPACING_M + 1.5 * key.sin()
    y = row * _EMITTER_SPACING_M + 1.5 * (1.7 * key).cos()
    return x, y, 0.65 + 0.35 * (2.3 * key).sin()


@cache
def _create_light_map(device: torch.device) -> Tensor:
    indices = torch.arange(-1.0, _LATTICE_PERIOD + 2, device=device)
    x, y, size = (
        value[:, None, None] for value in _locate_emitters(*torch.cartesian_prod(indices, indices).T)
    )
    coordinates = torch.linspace(0, _EMITTER_SPACING_M * _LATTICE_PERIOD, 193, device=device)
    squared_distance = (coordinates - x).square() + (coordinates[:, None] - y).square()
    return (size * (-squared_distance / 9).clamp(min=-20).exp()).sum(0)[None, None]


def _find_emitters_along_rays(gbuffer: GBuffer) -> tuple[Tensor, Tensor, Tensor]:
    """Return x, y and size (B, rows, H, W) of the emitter nearest to a ray in each lattice row it crosses."""
    # Rows are perpendicular to the major axis of the ray, which is east or north.
    is_east_major = (gbuffer.east.abs() > gbuffer.north.abs()).float()
    major_origin = gbuffer.camera_y.lerp(gbuffer.camera_x, is_east_major) / _EMITTER_SPACING_M
    minor_origin = gbuffer.camera_x.lerp(gbuffer.camera_y, is_east_major) / _EMITTER_SPACING_M
    major_direction = gbuffer.north.lerp(gbuffer.east, is_east_major)
    minor_direction = gbuffer.east.lerp(gbuffer.north, is_east_major)
    sign = major_direction.sign()
    row_offsets = torch.arange(1, _VISIBLE_ROW_COUNT + 1, device=sign.device)[:, None, None]
    major = sign * ((sign * major_origin).floor() + row_offsets)
    minor = (minor_origin + (major - major_origin) * (minor_direction / (major_direction + 1e-9))).round()
    return _locate_emitters(minor.lerp(major, is_east_major), major.lerp(minor, is_east_major))


def _compute_ground_flames(gbuffer: GBuffer) -> Tensor:
    """Return the heat of the billboard flames that stand on the emitters."""
    x, y, size = _find_emitters_along_rays(gbuffer)
    x = x - gbuffer.camera_x
    y = y - gbuffer.camera_y
    distance = x * gbuffer.east + y * gbuffer.north
    lateral_offset = x * gbuffer.north - y * gbuffer.east
    height = gbuffer.compute_height(distance)
    visibility = apply_smoothstep(distance, 3, 6) * apply_smoothstep(
        distance, _VISIBLE_ROW_COUNT * _EMITTER_SPACING_M, (_VISIBLE_ROW_COUNT - 0.7) * _EMITTER_SPACING_M
    )
    visibility *= (gbuffer.horizontal_distance - distance + 0.5).clamp_(0, 1)
    falloff = (lateral_offset / (1.9 * size)).square()
    heat = 1 - falloff - height / (3.6 * size) + 4 * (height - 0.25 - 0.4 * falloff).clamp(max=0)
    # Turbulence is computed only for the hottest flame on each ray.
    heat, hottest_row = (heat - 2.5 * (1 - visibility)).max(1, keepdim=True)
    lateral_offset = (lateral_offset + 40 * size).gather(1, hottest_row)
    height = height.gather(1, hottest_row)
    turbulence = _sample_turbulence(lateral_offset, height, gbuffer.time, 4.5)
    return 0.75 * heat + turbulence * (0.17 + 0.09 * height.clamp(0, 2))


def _compute_wall_flames(gbuffer: GBuffer, wall_mask: Tensor) -> Tensor:
    x, y = gbuffer.compute_position(gbuffer.horizontal_distance)
    height = gbuffer.surface_height
    footprint = 0.5 + gbuffer.horizontal_distance * gbuffer.pixel_angle
    fuel = sample_noise("fractal", x + 0.2 * height, y + 0.35 * height, 70.0, footprint)
    # Two diagonal axes make the pattern vary along a wall of any orientation.
    turbulence = _sample_turbulence(x + 0.4 * y, height, gbuffer.time, 9.0)
    turbulence += _sample_turbulence(y - 0.4 * x, height + 5, gbuffer.time, 9.0)
    bias = 0.7 * apply_smoothstep(height, 0.2, 2.4) - 0.06 * height - 1.5 * (1 - wall_mask)
    return 0.32 * fuel + 0.2 * turbulence + bias - 0.45


def _sample_turbulence(lateral_offset: Tensor, height: Tensor, time: Tensor, period: float) -> Tensor:
    sway = 0.12 * (2.1 * height - 5 * time).sin()
    return sample_noise("fractal", lateral_offset + sway, 0.4 * height - 1.3 * time, period)
