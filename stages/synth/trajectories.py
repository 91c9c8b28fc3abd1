"""Camera trajectories: the panoramas along the route, and the paths of clips."""

import math

import numpy as np
from numpy.random import Generator
from scipy.integrate import cumulative_trapezoid

from stages.geometry.cameras import PANORAMA_HFOV, Camera
from stages.synth.city import City
from stages.synth.layout import CURB_HEIGHT_M
from stages.synth.lighting import describe_lighting

CAPTION_PREFIXES = {"vehicle": "Driving along", "pedestrian": "Walking along", "free": "Flying slowly over"}
TRAJECTORY_TYPES = tuple(CAPTION_PREFIXES)

_SPEED_RANGES = {"vehicle": (4.0, 12.0), "pedestrian": (1.0, 1.9), "free": (2.0, 7.0)}  # Meters per second.
_MAX_YAW_RATE = 0.6  # Radians per second.


def get_clip_type_and_date(clip_index: int, date_count: int) -> tuple[str, int]:
    """Return the trajectory type and the date of a clip. Clips cycle through the types, then the dates."""
    cycle_index, type_index = divmod(clip_index, len(TRAJECTORY_TYPES))
    return TRAJECTORY_TYPES[type_index], cycle_index % date_count


def sample_panorama_cameras(city: City, date: int, width: int, spacing_m: float) -> list[Camera]:
    """Return the panoramas, `width` pixels wide and about `spacing_m` apart, of one drive along the route.

    On odd dates the drive goes in the opposite direction, in the other lane.
    """
    rng = city.create_rng("panoramas", date)
    direction = -1 if date % 2 else 1
    step_count = max(1, round(city.length_m / spacing_m))
    jittered_steps = np.arange(step_count + 1) + rng.uniform(-0.15, 0.15, step_count + 1)
    arc_lengths_m = jittered_steps * city.length_m / step_count + date % 2 * 0.4 * city.length_m / step_count
    return [
        city.camera(
            along_m,
            width,
            width // 2,
            PANORAMA_HFOV,
            right_m=direction * city.style.lane_width_m / 2 + rng.normal(0, 0.12),
            turn=90 - 90 * direction + rng.normal(0, 1.5),
            pitch=rng.normal(0, 0.6),
            roll=rng.normal(0, 0.6),
        )
        for along_m in arc_lengths_m[::direction]
    ]


def sample_clip_cameras(
    city: City, trajectory_type: str, rng: Generator, times_s: np.ndarray, size: tuple[int, int]
) -> list[Camera]:
    """Return a camera of `size` (width, height) for each of `times_s`, on a smooth random trajectory.

    `trajectory_type` is one of TRAJECTORY_TYPES. The trajectory stays on the photographed part of the route.
    """
    style = city.style
    direction = rng.choice([-1, 1])
    along_m = _sample_arc_lengths(city, rng, rng.uniform(*_SPEED_RANGES[trajectory_type]), times_s)[
        ::direction
    ]

    def sample_sway(amplitude: float, period_s: float) -> np.ndarray:
        period_s *= rng.uniform(0.8, 1.3)
        return amplitude * np.sin(times_s * math.tau / period_s + rng.uniform(0, math.tau))

    yaw = rng.uniform(-90, 90) * (rng.random() < 0.25) + sample_sway(40, 12) * (rng.random() < 0.3)
    if trajectory_type == "vehicle":
        right_m = direction * style.lane_width_m / 2 + sample_sway(0.25, 9)
        up_m = rng.uniform(1.3, 2.6) + sample_sway(0.01, 1.5)
        pitch = rng.uniform(-3, 5) + sample_sway(0.2, 2)
        roll = sample_sway(0.2, 3)
    elif trajectory_type == "pedestrian":
        sidewalk_m = rng.choice([-1, 1]) * rng.uniform(
            style.curb_offset_m + 1.5, style.facade_offset_m - 1.35
        )
        right_m = sidewalk_m + sample_sway(0.03, 1.1)
        up_m = CURB_HEIGHT_M + rng.uniform(1.45, 1.75) + sample_sway(0.02, 0.55)
        yaw += sample_sway(6, 7)
        pitch = rng.uniform(-3, 7) + sample_sway(1.5, 5)
        roll = sample_sway(0.6, 1.1)
    else:
        right_m = sample_sway(max(style.curb_offset_m - 3.3, 0.2), 12)
        up_m = rng.uniform(3.2, 6) + sample_sway(0.9, 10)
        yaw += sample_sway(20, 11)
        pitch = rng.uniform(-14, 4) + sample_sway(5, 9)
        roll = sample_sway(2.5, 8)
    yaw = yaw + 90 - 90 * direction
    hfov = rng.uniform(60, 95)
    return [
        city.camera(
            along_m[i],
            *size,
            hfov,
            right_m=right_m[i],
            up_m=up_m[i],
            turn=yaw[i],
            pitch=pitch[i],
            roll=roll[i],
        )
        for i in range(len(times_s))
    ]


def _sample_arc_lengths(city: City, rng: Generator, speed: float, times_s: np.ndarray) -> np.ndarray:
    """Return the arc length at each time. The speed is reduced at corners, and if the route is too short."""
    along_m = np.linspace(0, city.length_m, round(city.length_m) + 1)
    _, yaw_after = city.centerline.interpolate_pose(along_m + 4)
    _, yaw_before = city.centerline.interpolate_pose(along_m - 4)
    curvature = np.abs(yaw_after - yaw_before) / 8
    arrival_times_s = cumulative_trapezoid(1 / speed + curvature / _MAX_YAW_RATE, along_m, initial=0)
    arrival_times_s *= max(times_s[-1] / arrival_times_s[-1], 1)
    start_time_s = rng.random() * (arrival_times_s[-1] - times_s[-1])
    return np.interp(start_time_s + times_s, arrival_times_s, along_m)


def format_caption(city: City, trajectory_type: str, date: int) -> str:
    """Return a sentence that describes the motion, the district and the lighting of a clip."""
    style = city.style
    trees = ""
    if style.tree_probability > 0.4:
        trees = ", lined with autumn trees," if style.is_autumn else ", lined with trees,"
    lighting = describe_lighting(city.get_lighting(date))
    return f"{CAPTION_PREFIXES[trajectory_type]} {style.district.description}{trees} {lighting}."
