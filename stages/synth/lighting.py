"""The sun, sky and haze of one date."""

import math
from typing import NamedTuple

import numpy as np

from stages.synth.vector_math import Vec3


class Lighting(NamedTuple):
    """The lighting parameters of the shader. Colors are RGB."""

    sun_direction: Vec3  # The unit vector toward the sun.
    sun_color: Vec3  # Zero when the sky is overcast.
    ambient_color: Vec3
    zenith_color: Vec3
    horizon_color: Vec3
    cloud_color: Vec3
    cloud_cover: float  # From 0 for a clear sky to more than 1 for an overcast sky.
    cloud_offset: float  # Selects the region of the cloud texture that is overhead.
    haze_distance_m: float  # At this distance, half of a pixel's color is haze.

    @property
    def is_overcast(self) -> bool:
        """Whether there is no direct sunlight."""
        return self.sun_color[0] == 0


def sample_lighting(rng: np.random.Generator, overcast_probability: float) -> Lighting:
    """Return random daylight, which is overcast with `overcast_probability` and otherwise sunny."""
    azimuth = math.radians(rng.uniform(80, 280))
    elevation = math.radians(rng.uniform(24, 64))
    sun_direction = (
        math.sin(azimuth) * math.cos(elevation),
        math.cos(azimuth) * math.cos(elevation),
        math.sin(elevation),
    )
    warmth = max(0.0, 1 - elevation / 0.9)
    paleness = rng.uniform(0, 1)
    cloud_offset = rng.uniform(0, 7)
    haze_distance_m = rng.uniform(900, 2200)
    if rng.random() < overcast_probability:
        brightness = rng.uniform(1.0, 1.25)
        return Lighting(
            sun_direction=sun_direction,
            sun_color=(0.0, 0.0, 0.0),
            ambient_color=(brightness, brightness * 1.01, brightness * 1.05),
            zenith_color=(0.62, 0.72, 0.86),
            horizon_color=(0.84, 0.86, 0.89),
            cloud_color=(1.06, 1.08, 1.12),
            cloud_cover=rng.uniform(0.9, 1.3),
            cloud_offset=cloud_offset,
            haze_distance_m=haze_distance_m,
        )
    return Lighting(
        sun_direction=sun_direction,
        sun_color=(1.25 + 0.25 * warmth, 1.1 - 0.05 * warmth, 0.86 - 0.4 * warmth),
        ambient_color=(0.62, 0.68, 0.82),
        zenith_color=(0.22 + 0.14 * paleness, 0.47 + 0.12 * paleness, 0.82 + 0.04 * paleness),
        horizon_color=(0.76 + 0.16 * warmth, 0.85 + 0.02 * warmth, 0.96 - 0.1 * warmth),
        cloud_color=(1.08, 1.07 - 0.05 * warmth, 1.08 - 0.1 * warmth),
        cloud_cover=rng.uniform(0.2, 0.65),
        cloud_offset=cloud_offset,
        haze_distance_m=haze_distance_m,
    )


def describe_lighting(lighting: Lighting) -> str:
    """Return the phrase that ends the caption of a clip with this `lighting`."""
    if lighting.is_overcast:
        return "under an overcast sky"
    if lighting.sun_direction[2] < 0.5:
        return "in low, warm sunlight"
    return "on a sunny day" if lighting.cloud_cover < 0.45 else "in sunshine with scattered clouds"
