"""The scenarios and their prompts.

Each scenario is a smooth function of the layers of one pixel, so that a small network can learn it.
"""

import tomllib
from collections.abc import Callable
from functools import cache
from importlib.resources import files
from typing import Literal

import torch
from torch import Tensor

from stages.scenarios.feature_layers import SCALAR_LAYERS
from stages.scenarios.gbuffer import SKY_DISTANCE_M
from stages.scenarios.image_ops import apply_smoothstep, compute_luminance

# An RGB constant, or an image tensor.
_Color = tuple[float, float, float] | Tensor


class _NamedLayers:
    """Attribute access to the channels of a layer tensor (B, 32, H, W)."""

    def __init__(self, layers: Tensor) -> None:
        self.photo = layers[:, :3]
        self.mirror = layers[:, 3:6]
        self._scalar_layers = dict(zip(SCALAR_LAYERS, layers[:, 6:].split(1, 1), strict=True))

    def __getattr__(self, name: str) -> Tensor:
        return self._scalar_layers[name]

    def get_color(self, red: float, green: float, blue: float) -> Tensor:
        """Return a constant color (1, 3, 1, 1) on the device of the layers."""
        return _create_color((red, green, blue), self.photo.device)

    def compute_haze(self, extinction_length_m: float, variation: float = 0.0) -> Tensor:
        """Return the opacity of air that transmits 1/e of the light over `extinction_length_m`."""
        distance_m = SKY_DISTANCE_M ** ((self.distance + 1) / 2)
        return 1 - (-distance_m / extinction_length_m * (1 + variation * self.drift)).exp()

    def flatten_lighting(self, saturation: float) -> Tensor:
        """Return the photo with reduced saturation and less contrast between sunlight and shade."""
        return _scale_saturation(self.photo, saturation) * (1.15 / (0.75 + self.surround))


@cache
def _create_color(rgb: tuple[float, float, float], device: torch.device) -> Tensor:
    return torch.tensor(rgb, device=device).view(1, 3, 1, 1)


def _mix_colors(background: _Color, foreground: _Color, weight: Tensor | float) -> Tensor:
    """Interpolate linearly from `background` at `weight` 0 to `foreground` at `weight` 1."""
    device = next(value.device for value in (background, foreground, weight) if isinstance(value, Tensor))
    start, end = (
        color if isinstance(color, Tensor) else _create_color(color, device)
        for color in (background, foreground)
    )
    return start + (end - start) * weight


def _scale_saturation(rgb: Tensor, saturation: float) -> Tensor:
    return _mix_colors(compute_luminance(rgb), rgb, saturation)


def _compute_incandescence(heat: Tensor) -> Tensor:
    """Return a color that goes from red through orange to pale yellow as `heat` goes from 0 to 1."""
    red = apply_smoothstep(heat, -0.25, 0.35)
    green = 0.92 * apply_smoothstep(heat, -0.1, 0.95)
    blue = 0.6 * apply_smoothstep(heat, 0.45, 1.1)
    return torch.cat([red, green, blue], 1)


def _render_clear(layers: _NamedLayers) -> Tensor:
    return layers.photo


def _render_tsunami(layers: _NamedLayers) -> Tensor:
    sky = layers.get_color(0.5, 0.56, 0.61) * (1 - 0.3 * layers.cloud + 0.25 * layers.cloud_relief)
    image = layers.flatten_lighting(0.9) * layers.get_color(0.95, 0.98, 1.0)
    image = _mix_colors(image, (0.55, 0.62, 0.66), 0.5 * layers.compute_haze(90))
    image = _mix_colors(image, sky, 0.9 * layers.sky)
    # The thin top of a wave is translucent.
    translucency = apply_smoothstep(layers.rough_height, -0.5, 0.7)
    water = _mix_colors((0.02, 0.11, 0.15), (0.12, 0.42, 0.43), translucency) * (1 + 0.5 * layers.rough_light)
    reflection = _mix_colors(_scale_saturation(layers.mirror, 0.7), (0.42, 0.54, 0.6), 0.52)
    water = _mix_colors(water, reflection, 0.04 + 0.66 * layers.rough_fresnel)
    foam = _mix_colors((0.55, 0.67, 0.7), (0.98, 1.0, 1.0), apply_smoothstep(layers.rough_light, -0.9, 0.9))
    water = _mix_colors(water, foam, layers.foam)
    image = _mix_colors(image, water, layers.rough_cover)
    spray = 0.88 * layers.spray + layers.flakes * apply_smoothstep(layers.spray, 0, 0.2)
    return _mix_colors(image, (0.92, 0.96, 0.97), spray.clamp(max=1))


def _render_flood(layers: _NamedLayers) -> Tensor:
    sky = layers.get_color(0.74, 0.77, 0.8) * (1 - 0.14 * layers.cloud + 0.1 * layers.cloud_relief)
    image = _scale_saturation(layers.photo, 0.85) * (0.65 + 0.3 * apply_smoothstep(layers.height, 0.06, 0.18))
    image = _mix_colors(image, sky, 0.75 * layers.sky)
    mud = layers.get_color(0.36, 0.28, 0.17) * (1 + 0.16 * layers.calm_slope + 0.12 * layers.patches)
    reflection = _scale_saturation(layers.mirror, 0.6) * layers.get_color(0.95, 0.92, 0.86)
    water = _mix_colors(mud, reflection, 0.2 + 0.7 * layers.calm_fresnel)
    shoreline = 1.3 * layers.calm_cover * (1 - layers.calm_cover)
    foam = 0.3 * apply_smoothstep(layers.veins + 0.6 * layers.patches, 0.5, 1.2) + shoreline
    water = _mix_colors(water, (0.76, 0.72, 0.62), foam)
    return _mix_colors(image, water, layers.calm_cover)


def _render_fire(layers: _NamedLayers) -> Tensor:
    glow = apply_smoothstep(layers.flames, -1.0, 0.1)
    firelight = layers.get_color(1.0, 0.42, 0.1) * (0.8 * layers.pools + 0.45 * glow)
    image = layers.flatten_lighting(0.7) * (layers.get_color(0.4, 0.34, 0.31) + firelight)
    smoke_shade = 0.8 * layers.drift + 0.5 * layers.cloud + 0.5 * layers.cloud_relief + layers.elevation
    smoke = _mix_colors((0.08, 0.07, 0.07), (0.52, 0.28, 0.14), apply_smoothstep(smoke_shade, 1.2, -1.0))
    plumes = 0.7 * apply_smoothstep(layers.height, 0.3, 1) * apply_smoothstep(layers.drift, -0.3, 0.6)
    image = _mix_colors(image, smoke, (layers.compute_haze(70, 0.9) + plumes).clamp(max=1))
    image = _mix_colors(image, smoke, layers.sky)
    sparks = layers.flakes * apply_smoothstep(layers.drift + glow, 0.2, 0.9)
    image = image + layers.get_color(0.16, 0.05, 0.0) * glow + layers.get_color(1.0, 0.5, 0.1) * sparks
    flame_mask = apply_smoothstep(layers.flames, -0.12, 0.3)
    return image * (1 - 0.7 * flame_mask) + flame_mask * _compute_incandescence(layers.flames)


def _render_rain(layers: _NamedLayers) -> Tensor:
    gray = layers.get_color(0.6, 0.63, 0.67)
    image = layers.flatten_lighting(0.7) * layers.get_color(0.76, 0.8, 0.85)
    puddles = apply_smoothstep(layers.patches, -0.05, 0.35)
    reflectance = (0.2 + 0.7 * layers.calm_fresnel) * (0.3 + 0.6 * puddles)
    wet_road = _mix_colors(0.68 * image, 0.9 * _scale_saturation(layers.mirror, 0.4), reflectance)
    image = _mix_colors(image, wet_road, layers.upward * layers.calm_cover)
    image = _mix_colors(image, gray, 0.85 * layers.compute_haze(110, 0.5))
    image = _mix_colors(image, gray * (1 - 0.16 * layers.cloud + 0.1 * layers.cloud_relief), layers.sky)
    return _mix_colors(image, (0.86, 0.89, 0.93), 0.6 * layers.streaks)


def _render_snow(layers: _NamedLayers) -> Tensor:
    image = layers.flatten_lighting(0.55) * layers.get_color(0.9, 0.94, 1.0) + 0.05
    detail = compute_luminance(layers.photo) - layers.surround
    brightness = apply_smoothstep(layers.patches + 1.2 * detail, -1.1, 0.6)
    snow = _mix_colors((0.76, 0.81, 0.9), (0.96, 0.97, 0.99), brightness)
    # Leaves and ledges that are brighter than their surroundings face up, so they collect snow too.
    image = _mix_colors(image, snow, 0.55 * apply_smoothstep(detail, 0.02, 0.2))
    image = _mix_colors(image, snow, 0.94 * apply_smoothstep(layers.upward, 0.1, 0.8))
    gray = layers.get_color(0.8, 0.83, 0.87)
    image = _mix_colors(image, gray, 0.9 * layers.compute_haze(75, 0.5))
    image = _mix_colors(image, gray * (1 - 0.06 * layers.cloud), layers.sky)
    return _mix_colors(image, (1.0, 1.0, 1.0), layers.flakes)


def _render_fog(layers: _NamedLayers) -> Tensor:
    fog = layers.get_color(0.77, 0.79, 0.81) * (1 + 0.05 * layers.drift + 0.08 * layers.elevation)
    return _mix_colors(layers.flatten_lighting(0.7) * 0.85, fog, layers.compute_haze(15, 0.55))


def _render_night(layers: _NamedLayers) -> Tensor:
    light = layers.get_color(0.13, 0.16, 0.25) + layers.get_color(1.7, 1.25, 0.65) * layers.pools
    image = layers.flatten_lighting(0.7) * light
    image = _mix_colors(image, (0.04, 0.05, 0.09), 0.7 * layers.compute_haze(120))
    image = image + layers.get_color(0.9, 0.68, 0.34) * layers.windows
    sky = _mix_colors((0.07, 0.08, 0.16), (0.01, 0.02, 0.06), apply_smoothstep(layers.elevation, 0, 0.5))
    sky = sky + layers.get_color(0.05, 0.05, 0.06) * apply_smoothstep(layers.cloud, 0, 0.9)
    return _mix_colors(image, sky, layers.sky)


def _render_sunset(layers: _NamedLayers) -> Tensor:
    west_weight = apply_smoothstep(layers.sunward, -0.6, 1.1)
    horizon = _mix_colors((1.0, 0.55, 0.27), (1.0, 0.76, 0.3), west_weight)
    elevation = layers.elevation - 0.08 * west_weight
    sky = _mix_colors(horizon, (0.85, 0.42, 0.4), apply_smoothstep(elevation, 0, 0.24))
    sky = _mix_colors(sky, (0.3, 0.28, 0.5), apply_smoothstep(elevation, 0.14, 0.6))
    cloud_light = apply_smoothstep(layers.cloud_relief, -0.5, 0.5)
    clouds = _mix_colors((0.42, 0.25, 0.36), (1.0, 0.62, 0.36), cloud_light)
    sky = _mix_colors(sky, clouds, 0.7 * apply_smoothstep(layers.cloud, 0, 0.6))
    sky = sky + layers.get_color(0.4, 0.4, 0.3) * apply_smoothstep(layers.sunward, 0.96, 1.01)
    light = _mix_colors((0.62, 0.46, 0.47), (1.2, 0.74, 0.42), apply_smoothstep(layers.height, 0.1, 0.9))
    sheen = layers.get_color(0.2, 0.09, 0.02) * layers.upward * apply_smoothstep(layers.elevation, -0.35, 0.0)
    image = _mix_colors(
        layers.flatten_lighting(0.85) * light + sheen, horizon, 0.6 * layers.compute_haze(160)
    )
    return _mix_colors(image, sky, layers.sky)


def _render_sandstorm(layers: _NamedLayers) -> Tensor:
    image = layers.flatten_lighting(0.6) * layers.get_color(0.95, 0.7, 0.42)
    sand = layers.get_color(0.72, 0.52, 0.29) * (1 + 0.12 * layers.calm_slope)
    image = _mix_colors(image, sand, 0.85 * layers.upward * apply_smoothstep(layers.patches, -0.5, 0.4))
    dust_light = apply_smoothstep(layers.drift + 0.3 * layers.cloud_relief - 0.5 * layers.elevation, -1, 0.8)
    dust = _mix_colors((0.55, 0.33, 0.15), (0.88, 0.64, 0.35), dust_light)
    image = _mix_colors(image, dust, layers.compute_haze(17, 0.9))
    return _mix_colors(image, (0.45, 0.29, 0.14), 0.3 * layers.flakes)


def _render_storm(layers: _NamedLayers) -> Tensor:
    cloud_light = 0.6 * layers.cloud_relief - 0.8 * layers.cloud - 1.1 * layers.elevation
    sky = _mix_colors((0.1, 0.12, 0.16), (0.56, 0.6, 0.64), apply_smoothstep(cloud_light, -1.2, 0.8))
    image = layers.flatten_lighting(0.55) * layers.get_color(0.5, 0.56, 0.62) * (1 + 0.2 * layers.drift)
    image = _mix_colors(image, (0.3, 0.34, 0.39), 0.7 * layers.compute_haze(130))
    return _mix_colors(image, sky, layers.sky)


def _render_lava(layers: _NamedLayers) -> Tensor:
    lava_light = layers.get_color(1.15, 0.36, 0.06) * apply_smoothstep(layers.height, 0.95, -0.1)
    image = layers.flatten_lighting(0.6) * (layers.get_color(0.22, 0.19, 0.2) + lava_light)
    heat = 0.75 * layers.veins + 0.45 * layers.patches + 0.12 * layers.calm_slope
    heat = heat + 0.3 * layers.calm_fresnel.square()
    crust = layers.get_color(0.11, 0.07, 0.06) * (1 + 0.7 * layers.calm_slope)
    lava = _mix_colors(crust, _compute_incandescence(heat), apply_smoothstep(heat, -0.15, 0.25))
    image = _mix_colors(image, lava, layers.calm_cover)
    image = _mix_colors(image, (0.45, 0.14, 0.05), 0.8 * layers.compute_haze(90, 0.8))
    sky_darkness = apply_smoothstep(layers.elevation + 0.3 * layers.cloud, -0.2, 0.5)
    sky = _mix_colors((0.5, 0.14, 0.05), (0.08, 0.06, 0.07), sky_darkness)
    return _mix_colors(image, sky, layers.sky)


_EFFECTS: dict[str, Callable[[_NamedLayers], Tensor]] = {
    "clear": _render_clear,
    "tsunami": _render_tsunami,
    "flood": _render_flood,
    "fire": _render_fire,
    "rain": _render_rain,
    "snow": _render_snow,
    "fog": _render_fog,
    "night": _render_night,
    "sunset": _render_sunset,
    "sandstorm": _render_sandstorm,
    "storm": _render_storm,
    "lava": _render_lava,
}
SCENARIOS = tuple(_EFFECTS)


def simulate(name: str, layers: Tensor) -> Tensor:
    """Render the scenario `name` from `layers` (B, 32, H, W) as an image (B, 3, H, W) from 0 to 1."""
    if name not in _EFFECTS:
        raise ValueError(f"Unknown scenario {name!r}. Choose one of: {', '.join(SCENARIOS)}.")
    return _EFFECTS[name](_NamedLayers(layers)).clamp(0, 1)


def wordings(split: Literal["train", "test"]) -> dict[str, list[str]]:
    """Return the model-written prompts of each scenario for `split`. The "test" split is held out."""
    table = tomllib.loads(files(__package__).joinpath("prompts.toml").read_text(encoding="utf-8"))
    return {name: splits[split] for name, splits in table.items()}
