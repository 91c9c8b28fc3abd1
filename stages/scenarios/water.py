"""Layers for calm water with reflections, and for rough water with breaking waves and spray."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from stages.scenarios.gbuffer import SKY_DISTANCE_M, GBuffer
from stages.scenarios.image_ops import apply_smoothstep, downsample_by_two, resize_like, sample_bilinear
from stages.scenarios.noise import sample_noise
from stages.scenarios.polar_grid import PolarGrid, accumulate_maximum, find_first_crossing

WATER_LEVEL_M = 0.42
"""The depth of the water on the road. It covers a road whose estimated height is wrong by 20 cm."""

# Wavelength in meters, azimuth in radians and relative amplitude. The waves cross, to suit any street.
_SWELLS = ((23.0, 0.4, 0.36), (17.0, 2.3, 0.3), (12.0, 4.4, 0.22), (7.0, 1.3, 0.13), (4.3, 3.5, 0.09))

# The rough surface is evaluated on logarithmically spaced rings around the camera.
_RING_COUNT = 128
_MAX_RING_RADIUS_M = 60.0
_RING_SCALE_M = 3.0
_RING_LOG_RANGE = math.log1p(_MAX_RING_RADIUS_M / _RING_SCALE_M)


def compute_calm_water_layers(rgb: Tensor, gbuffer: GBuffer, grid: PolarGrid) -> dict[str, Tensor]:
    """Compute the layers of a rippled horizontal water surface that reflects `rgb` (B, 3, H, W)."""
    coarse = gbuffer.coarse
    time = gbuffer.time
    downward_slope = (-coarse.slope).clamp_(min=0.004)
    water_distance = (gbuffer.camera_height - WATER_LEVEL_M) / downward_slope
    x, y = coarse.compute_position(water_distance)
    footprint = water_distance * gbuffer.pixel_angle * downward_slope.rsqrt()
    ripple = sample_noise("fractal", x + 0.5 * time, y + 0.3 * time, 5.0, footprint)
    ripple += sample_noise("billow", y - 0.45 * time, x - 0.2 * time, 11.0, footprint)
    ripple *= 0.3
    # The error in the height of the road grows with distance, so the margin does too.
    water_height = resize_like(WATER_LEVEL_M + 0.04 * ripple, rgb) + 0.004 * gbuffer.horizontal_distance
    submerged = apply_smoothstep(water_height - gbuffer.surface_height, -0.05, 0.05)
    deflection = ripple * (0.012 + 0.07 * downward_slope.clamp(max=0.5))
    cos_incidence = downward_slope * (1 + downward_slope.square()).rsqrt()
    return {
        "mirror": _render_reflection(rgb, coarse, grid, deflection),
        "calm_cover": submerged * apply_smoothstep(gbuffer.slope, 0.002, -0.004),
        "calm_slope": ripple,
        "calm_fresnel": _compute_reflectance(cos_incidence + 0.06 * ripple),
        "veins": 0.3 * sample_noise("cell_edges", x + 0.25 * time, y + 0.15 * time, 13.0, footprint),
    }


def _compute_reflectance(cos_incidence: Tensor) -> Tensor:
    """Return the fraction of light that water reflects.

    The exponent is 3 instead of Schlick's 5, because a photo clips the sky far below its true radiance.
    """
    return (1 - cos_incidence).clamp_(0, 1).pow_(3)


def _render_reflection(rgb: Tensor, gbuffer: GBuffer, grid: PolarGrid, deflection: Tensor) -> Tensor:
    """Return the color that each ray hits after the water reflects it and deflects it by `deflection` rad."""
    image_x, image_y = grid.project_rays(grid.azimuth, grid.slope)
    inverse_distance = sample_bilinear(1 / gbuffer.horizontal_distance, image_x, image_y)
    clearance = (gbuffer.camera_height - WATER_LEVEL_M) * inverse_distance
    # A point above the water that is seen at slope s has its reflection at slope -(s + 2 clearance).
    is_sky = inverse_distance < 1.5 / SKY_DISTANCE_M
    is_above_water = (grid.slope + clearance > 0.05 * inverse_distance) | is_sky
    reflected_slopes = accumulate_maximum(torch.where(is_above_water, grid.slope + 2 * clearance, -1.0))
    source_row = sample_bilinear(
        find_first_crossing(reflected_slopes, -grid.slope),
        grid.pixel_column,
        grid.pixel_row + deflection / grid.elevation_extent,
    )
    source_slope = (grid.elevation_extent * (2 * source_row - 1)).tan()
    x, y = grid.project_rays(grid.pixel_azimuth + 0.3 * deflection, source_slope)
    return sample_bilinear(rgb, resize_like(x, rgb), resize_like(y, rgb))


def compute_rough_water_layers(gbuffer: GBuffer, grid: PolarGrid) -> dict[str, Tensor]:
    """Compute the layers of a displaced water surface, which the scene in `gbuffer` occludes.

    The surface is evaluated on rings around the camera and then intersected with each ray.
    """
    radii = _to_ring_radius(torch.linspace(0, 1, _RING_COUNT, device=grid.slope.device))[:, None] + 0.02
    height, swell, crest = _compute_wave_surface(gbuffer, grid, radii)
    wave_horizon = accumulate_maximum((height - gbuffer.camera_height) / radii)
    spray_height = height + (crest + 0.35) * 0.075 * (radii - 3).clamp(0, 25)
    spray_horizon = accumulate_maximum((spray_height - gbuffer.camera_height) / radii)
    surface_slope = torch.gradient(height, dim=2)[0] / torch.gradient(radii, dim=0)[0]

    coarse = gbuffer.coarse
    # Rising noise roughens the silhouette of the waves and of their spray.
    elevation = grid.pixel_row * grid.elevation_extent
    edge_noise = sample_noise("billow", grid.pixel_azimuth, elevation - 0.07 * gbuffer.time, math.tau / 9)
    hit_ring = sample_bilinear(
        find_first_crossing(wave_horizon, grid.slope),
        grid.pixel_column,
        grid.pixel_row - 0.004 * edge_noise / grid.elevation_extent,
    )
    spray_ring = torch.minimum(_to_ring_coordinate(coarse.horizontal_distance), hit_ring - 0.04)
    slope_below_spray = sample_bilinear(spray_horizon, grid.pixel_column, 2 * spray_ring - 1) - coarse.slope
    surface = torch.cat([swell, crest, surface_slope], 1)
    swell, crest, surface_slope = sample_bilinear(surface, grid.pixel_column, 2 * hit_ring - 1).split(1, 1)

    scene_ring = _to_ring_coordinate(gbuffer.horizontal_distance)
    horizon = sample_bilinear(wave_horizon, resize_like(grid.pixel_column, gbuffer.sky), 2 * scene_ring - 1)
    slope_above_water = gbuffer.slope - resize_like(0.004 * edge_noise, horizon) - horizon
    return {
        "rough_cover": apply_smoothstep(slope_above_water, 0.004, -0.004),
        "spray": apply_smoothstep(slope_below_spray + 0.017 * edge_noise, 0.0, 0.085),
        **_shade_waves(
            gbuffer,
            hit_distance=_to_ring_radius(hit_ring),
            slope_above_water=downsample_by_two(slope_above_water),
            swell=swell,
            crest=crest,
            surface_slope=surface_slope,
        ),
    }


def _to_ring_coordinate(radius_m: Tensor) -> Tensor:
    """Map a horizontal distance to 0 at the camera and 1 at the last ring."""
    return (radius_m / _RING_SCALE_M).add_(1).log_().div_(_RING_LOG_RANGE)


def _to_ring_radius(ring_coordinate: Tensor) -> Tensor:
    return (ring_coordinate * _RING_LOG_RANGE).exp_().sub_(1).mul_(_RING_SCALE_M)


def _compute_wave_surface(gbuffer: GBuffer, grid: PolarGrid, radii: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the height in meters, the normalized swell and the crest mask, each (B, 1, rings, columns).

    The pattern is fixed in the world, but its amplitude grows with distance. A tall wave therefore stands
    down the street and subsides as it approaches, so that it never submerges the camera.
    """
    time = gbuffer.time
    x = gbuffer.camera_x + radii * grid.azimuth.cos()
    y = gbuffer.camera_y + radii * grid.azimuth.sin()
    phase_noise = sample_noise("fractal", x + time, y - time, 150.0)
    swell = torch.zeros_like(x)
    for wavelength, azimuth, amplitude in _SWELLS:
        wavenumber = math.tau / wavelength
        spatial_phase = x * (wavenumber * math.cos(azimuth)) + y * (wavenumber * math.sin(azimuth))
        phase = spatial_phase - math.sqrt(9.81 * wavenumber) * time + 0.45 * phase_noise
        swell += amplitude * (1.4 * phase.sin() - 1.4).exp() * 1.35
    bumps = sample_noise("billow", x - 1.6 * time, y - 1.1 * time, 19.0, 0.02 * radii)
    far_weight = apply_smoothstep(radii, 6, 40)
    near_amplitude_m = (0.62 * (gbuffer.camera_height - WATER_LEVEL_M)).clamp(max=1.3)
    amplitude_m = near_amplitude_m + 4.6 * far_weight
    height = WATER_LEVEL_M + 1.9 * far_weight + amplitude_m * (swell + 0.03 * bumps).clamp(0, 1.3)
    # A crest breaks where the surface is higher than its local mean along the ray.
    local_mean = F.avg_pool2d(swell, (13, 1), 1, (6, 0), count_include_pad=False)
    crest = apply_smoothstep(swell + 3.5 * (swell - local_mean) + 0.07 * bumps, 0.33, 1.05)
    return height, swell, crest


def _shade_waves(
    gbuffer: GBuffer,
    hit_distance: Tensor,
    slope_above_water: Tensor,
    swell: Tensor,
    crest: Tensor,
    surface_slope: Tensor,
) -> dict[str, Tensor]:
    """Compute the lighting and foam layers from half-resolution values at each ray's hit on the water."""
    coarse = gbuffer.coarse
    time = gbuffer.time
    inverse_norm = ((1 + surface_slope.square()) * (1 + coarse.slope.square())).rsqrt()
    cos_incidence = (surface_slope - coarse.slope) * inverse_norm
    footprint = hit_distance * gbuffer.pixel_angle * cos_incidence.clamp(min=0.1).rsqrt()
    height = coarse.compute_height(hit_distance)
    # Texture coordinates follow the surface, so that the noise does not stretch on a steep face.
    x, y = coarse.compute_position(hit_distance + 0.8 * height)
    x = x - 1.4 * time
    y = y - time
    bumps = sample_noise("billow", x, y, 14.0, 2 * footprint)
    # The boundary is where the water meets a wall or ends against the sky.
    boundary = apply_smoothstep(slope_above_water * hit_distance, -0.4, 0.0)
    turbulence = 0.8 * torch.maximum(crest, boundary) + 0.18 * bumps + 0.07
    light = 0.2 * bumps + 0.35 - 0.8 * cos_incidence
    x, y, footprint, turbulence, light, cos_incidence = (
        resize_like(image, gbuffer.sky)
        for image in (x + 0.06 * bumps, y, footprint, turbulence, light, cos_incidence - 0.06 * bumps)
    )
    chop = sample_noise("billow", y + 0.7 * time, x + 0.4 * time, 2.3, 0.7 * footprint)
    foam_lines = sample_noise("cell_edges", x + 0.02 * chop, y, 4.6, 0.7 * footprint)
    return {
        "rough_height": swell + 0.09 * height - 0.6,
        "rough_light": light + 0.3 * chop,
        "rough_fresnel": _compute_reflectance(cos_incidence - 0.1 * chop),
        "foam": apply_smoothstep(turbulence + 0.2 * foam_lines + 0.1 * chop, 0.1, 0.95),
    }
