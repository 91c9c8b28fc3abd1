"""The feature layers: prompt-independent channels from which every scenario is composited per pixel."""

import math

import torch
from torch import Tensor

from stages.scenarios.atmosphere import compute_sky_layers, render_flakes, render_rain_streaks
from stages.scenarios.emission import compute_flame_heat, compute_lamp_light, compute_window_light
from stages.scenarios.gbuffer import SKY_DISTANCE_M, GBuffer, Scene
from stages.scenarios.image_ops import (
    apply_smoothstep,
    blur_and_downsample,
    compute_luminance,
    downsample_by_two,
    resize_into,
    resize_like,
)
from stages.scenarios.noise import sample_noise
from stages.scenarios.polar_grid import PolarGrid
from stages.scenarios.water import compute_calm_water_layers, compute_rough_water_layers

SCALAR_LAYERS = (
    *("distance", "sky", "height", "upward", "surround", "patches"),
    *("calm_cover", "calm_slope", "calm_fresnel", "veins"),
    *("rough_cover", "rough_height", "rough_light", "rough_fresnel", "foam", "spray"),
    *("elevation", "sunward", "cloud", "cloud_relief", "drift", "streaks", "flakes"),
    *("pools", "windows", "flames"),
)
LAYERS = (*(f"{image}_{channel}" for image in ("photo", "mirror") for channel in "rgb"), *SCALAR_LAYERS)
"""The channel names, in order. docs/models.md defines each of them."""


@torch.no_grad()
def layers(scene: Scene) -> Tensor:
    """Compute the channels (B, 32, H, W) that `LAYERS` names for `scene`. All values are from -1 to 1."""
    # World coordinates would lose whole meters in half precision.
    with torch.autocast(scene.rgb.device.type, enabled=False):
        layers_by_name = _compute_layers_by_name(scene)
        images = scene.rgb, layers_by_name["mirror"], *(layers_by_name[name] for name in SCALAR_LAYERS)
        output = scene.rgb.new_empty(len(scene.rgb), len(LAYERS), *scene.rgb.shape[2:])
        for channels, image in zip(
            output.split([image.shape[1] for image in images], 1), images, strict=True
        ):
            resize_into(channels, image).clamp_(-1, 1)
        return output


def _compute_layers_by_name(scene: Scene) -> dict[str, Tensor]:
    """Return every layer except the photo, each at the resolution at which it is computed."""
    gbuffer = GBuffer.from_scene(scene)
    coarse = gbuffer.coarse
    grid = PolarGrid.from_scene(scene, coarse)
    upward_mask = _compute_upward_mask(coarse)
    wall_mask = (1 - upward_mask) * (1 - coarse.sky) * apply_smoothstep(coarse.surface_height, 0.2, 0.7)
    return {
        "distance": gbuffer.distance.log() * (2 / math.log(SKY_DISTANCE_M)) - 1,
        "sky": gbuffer.sky,
        "height": (gbuffer.surface_height / 6).tanh(),
        "upward": upward_mask,
        "surround": blur_and_downsample(downsample_by_two(compute_luminance(scene.rgb)), 0.025),
        "patches": _sample_ground_noise(coarse),
        **compute_calm_water_layers(scene.rgb, gbuffer, grid),
        **compute_rough_water_layers(gbuffer, grid),
        **compute_sky_layers(coarse.coarse),
        "streaks": render_rain_streaks(scene, gbuffer),
        "flakes": render_flakes(scene, gbuffer),
        "pools": compute_lamp_light(coarse),
        "windows": compute_window_light(coarse, scene.rgb, wall_mask),
        "flames": compute_flame_heat(coarse, wall_mask),
    }


def _compute_upward_mask(gbuffer: GBuffer) -> Tensor:
    """Return 1 on the ground, even where its depth is noisy, and on other surfaces that face up."""
    height = gbuffer.surface_height
    distance = gbuffer.horizontal_distance
    ground_mask = apply_smoothstep(height - 0.006 * distance, 0.42, 0.22)
    # Toward the top of the image, a horizontal surface recedes without rising.
    distance_gradient = -torch.gradient(distance, dim=2)[0]
    height_gradient = -torch.gradient(height, dim=2)[0]
    footprint = distance * gbuffer.pixel_angle
    horizontal_mask = apply_smoothstep(distance_gradient / (height_gradient.abs() + footprint), 0.8, 2.5)
    # A depth discontinuity is not a surface.
    horizontal_mask *= apply_smoothstep(distance_gradient / footprint, 25, 12)
    horizontal_mask = resize_like(blur_and_downsample(horizontal_mask, 0.006), horizontal_mask)
    return torch.maximum(ground_mask, horizontal_mask) * (1 - gbuffer.sky)


def _sample_ground_noise(gbuffer: GBuffer) -> Tensor:
    """Return static noise on the ground plane with features of 1 to 2 m, for puddles, sand and crust."""
    downward_slope = (-gbuffer.slope).clamp(min=0.004)
    distance = gbuffer.camera_height / downward_slope
    footprint = distance * gbuffer.pixel_angle * downward_slope.rsqrt()
    return 0.4 * sample_noise("fractal", *gbuffer.compute_position(distance), 15.0, footprint)
