"""Layers for clouds, drifting haze and precipitation."""

import math
from functools import cache

import torch
from torch import Tensor

from stages.scenarios.gbuffer import GBuffer, Scene
from stages.scenarios.image_ops import apply_smoothstep
from stages.scenarios.noise import sample_noise

# The direction of the setting sun.
_SUN_EAST = math.cos(math.radians(160))
_SUN_NORTH = math.sin(math.radians(160))
_SUN_SLOPE = 0.08

_PARTICLE_PERIOD_M = 12.0  # Falling particles repeat at this distance along each axis.


def compute_sky_layers(gbuffer: GBuffer) -> dict[str, Tensor]:
    """Compute the layers `elevation`, `sunward`, `cloud`, `cloud_relief` and `drift`, each (B, 1, H, W)."""
    time = gbuffer.time
    cos_elevation = (1 + gbuffer.slope.square()).rsqrt()
    sin_elevation = gbuffer.slope * cos_elevation
    # Clouds lie on a dome. On a plane they would shrink to nothing at the horizon.
    dome_radius = cos_elevation / (sin_elevation.abs() + 0.3)
    x = gbuffer.east * dome_radius + 0.05 * time
    y = gbuffer.north * dome_radius + 0.02 * time
    cloud = sample_noise("fractal", x, y, 5.0)
    shifted_cloud = sample_noise("fractal", x + 0.08 * gbuffer.east, y + 0.08 * gbuffer.north, 5.0)
    haze = torch.zeros_like(cloud)
    for distance_m, period_m in ((9.0, 45.0), (24.0, 80.0)):
        east, north = gbuffer.compute_position(distance_m * cos_elevation)
        height = gbuffer.compute_height(distance_m * cos_elevation) - 1.2 * time
        haze += sample_noise("fractal", east - 3 * time + 0.3 * north, height, period_m)
        haze += sample_noise("fractal", height + 17, north - 2 * time - 0.3 * east, period_m)
    cos_sun_azimuth = gbuffer.east * _SUN_EAST + gbuffer.north * _SUN_NORTH
    return {
        "elevation": sin_elevation,
        "sunward": cos_sun_azimuth * cos_elevation + sin_elevation * _SUN_SLOPE,
        "cloud": 0.4 * cloud,
        "cloud_relief": 0.5 * (cloud - shifted_cloud),
        "drift": 0.2 * haze,
    }


def render_flakes(scene: Scene, gbuffer: GBuffer) -> Tensor:
    """Render the opacity (B, 1, H, W) of soft round particles that fall and sway."""
    seeds = _create_particle_seeds(3600, scene.time.device)
    time = scene.time[:, None, None]
    displacement = torch.cat([0.5 * time, 0.2 * time, -1.1 * time], 1)
    sway = 0.12 * (1.7 * time + 400 * seeds).sin()
    points, opacity = _wrap_particles(scene, seeds * _PARTICLE_PERIOD_M + displacement + sway)
    x, y, depth = _project_particles(scene, points)
    true_radius = (scene.focal[:, None] * 0.017 / depth).clamp(max=0.0065 * scene.rgb.shape[3])
    splat_radius = true_radius.clamp(0.9, 2.6)
    opacity = (opacity * (true_radius / splat_radius).clamp(max=1))[:, None, None]
    offsets = torch.arange(-2, 3, device=x.device)
    columns = x.floor()[:, None, None] + offsets[:, None]
    rows = y.floor()[:, None, None] + offsets[:, None, None]
    squared_distance = (columns + 0.5 - x[:, None, None]).square() + (rows + 0.5 - y[:, None, None]).square()
    falloff = (1 - squared_distance / (1.2 * splat_radius[:, None, None]).square()).clamp_(min=0)
    return _splat_particles(gbuffer, columns, rows, depth[:, None, None], falloff * opacity)


def render_rain_streaks(scene: Scene, gbuffer: GBuffer) -> Tensor:
    """Render the opacity (B, 1, H, W) of the lines that raindrops trace during one exposure."""
    time = scene.time[:, None, None]
    velocity = torch.cat([torch.full_like(time, speed) for speed in (1.1, 0.6, -8.0)], 1)
    seeds = _create_particle_seeds(2200, time.device)
    points, opacity = _wrap_particles(scene, seeds * _PARTICLE_PERIOD_M + velocity * time)
    x, y, depth = _project_particles(scene, points)
    end_x, end_y, _ = _project_particles(scene, points + 0.04 * velocity)
    sample_count = max(2, scene.rgb.shape[3] // 20)
    fractions = torch.linspace(0, 1, sample_count, device=x.device)[:, None]
    # Long streaks are truncated, so that their samples leave no gaps.
    length_scale = ((sample_count - 1) / torch.hypot(end_x - x, end_y - y).clamp(min=1)).clamp(max=1)
    x = x[:, None] + fractions * ((end_x - x) * length_scale)[:, None]
    y = y[:, None] + fractions * ((end_y - y) * length_scale)[:, None]
    columns = torch.stack([(x - 0.5).floor(), (x + 0.5).floor()], 1)
    opacity = (opacity * (3.5 / depth).clamp(max=1))[:, None] * (0.3 + 2.8 * fractions * (1 - fractions))
    coverage = 1 - (columns + 0.5 - x[:, None]).abs()
    rows = y.floor()[:, None]
    return _splat_particles(gbuffer, columns, rows, depth[:, None, None], coverage * opacity[:, None])


@cache
def _create_particle_seeds(count: int, device: torch.device) -> Tensor:
    return torch.rand(3, count, generator=torch.Generator().manual_seed(count)).to(device)


def _wrap_particles(scene: Scene, points: Tensor) -> tuple[Tensor, Tensor]:
    """Wrap the periodic `points` into a box in front of the camera.

    Returns their positions (B, 3, N) relative to the camera, and an opacity (B, N) that fades at the sides.
    """
    period = _PARTICLE_PERIOD_M
    box_center = 0.45 * period * scene.rotation[:, :, 2:]
    offsets = (points - scene.position[:, :, None] - box_center).remainder(period) - period / 2
    return offsets + box_center, apply_smoothstep(offsets.abs().amax(1), 0.5 * period, 0.4 * period)


def _project_particles(scene: Scene, points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return pixel x, pixel y and depth (B, N). Points behind the near plane get a depth that hides them."""
    height, width = scene.rgb.shape[2:]
    right, down, depth = (scene.rotation.mT @ points).unbind(1)
    depth = depth.where(depth > 0.4, 1e6)
    scale = scene.focal[:, None] / depth
    return right * scale + width / 2, down * scale + height / 2, depth


def _splat_particles(
    gbuffer: GBuffer, columns: Tensor, rows: Tensor, depth: Tensor, opacity: Tensor
) -> Tensor:
    """Return, for each pixel, the maximum `opacity` of the samples that lie in front of its surface."""
    height, width = gbuffer.distance.shape[2:]
    clamped_columns = columns.clamp(0, width - 1)
    clamped_rows = rows.clamp(0, height - 1)
    pixel_indices = (clamped_rows * width + clamped_columns).long().flatten(1)
    surface_distance = gbuffer.distance.flatten(1)
    visibility = (surface_distance.gather(1, pixel_indices).view_as(opacity) - depth).clamp_(0, 1)
    opacity = opacity * visibility * (clamped_columns == columns) * (clamped_rows == rows)
    output = torch.zeros_like(surface_distance).scatter_reduce_(1, pixel_indices, opacity.flatten(1), "amax")
    return output.view_as(gbuffer.sky)
