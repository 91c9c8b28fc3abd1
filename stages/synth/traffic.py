"""Cars and pedestrians: the parked cars of a date, and the traffic that moves during a clip."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from stages.synth.decals import ACCENT_COLORS, BLACK
from stages.synth.layout import CURB_HEIGHT_M, Centerline, CityStyle, StreetSegment
from stages.synth.materials import TileLibrary
from stages.synth.primitives import (
    CYLINDER,
    SPHERE,
    Decals,
    Material,
    PrimitiveBuilder,
    replace_transforms,
    sample_color,
)
from stages.synth.streets import iter_curbs

_CAR_COLORS = (
    (0.88, 0.88, 0.88), (0.62, 0.64, 0.67), (0.1, 0.1, 0.12), (0.32, 0.34, 0.37), (0.68, 0.1, 0.1),
    (0.13, 0.25, 0.52), (0.85, 0.85, 0.82), (0.2, 0.36, 0.3), (0.88, 0.68, 0.14), (0.4, 0.56, 0.68),
)  # fmt: skip
_SKIN_COLORS = (0.87, 0.69, 0.58), (0.74, 0.54, 0.4), (0.45, 0.3, 0.22)
_HAIR_COLORS = (0.1, 0.08, 0.07), (0.3, 0.2, 0.12), (0.7, 0.58, 0.36), (0.6, 0.6, 0.6)
_TROUSER_COLORS = (0.16, 0.22, 0.36), (0.13, 0.13, 0.15), (0.52, 0.46, 0.36)

# A sedan, a hatchback and a van: length, body height and cabin height in meters, then the length and the
# offset of the cabin as fractions of the car's length.
_CAR_SHAPES = (4.5, 0.62, 0.55, 0.58, -0.05), (4.0, 0.66, 0.58, 0.68, -0.13), (4.8, 0.82, 0.8, 0.8, -0.09)
_CAR_SHAPE_PROBABILITIES = 0.42, 0.42, 0.16

_MAX_VISIBLE_DISTANCE_M = 200.0
_STRIDE_LENGTH_M = 1.4

_LimbSwing = tuple[float, float]  # The amplitude of a primitive's shear, and the height of its pivot.
_RIGID: _LimbSwing = (0.0, 0.0)


class _Agent(NamedTuple):
    start_m: float  # The arc length on the centerline at time 0.
    right_m: float
    speed: float  # Meters per second; negative against the direction of the route.
    is_pedestrian: bool


def _add_car(builder: PrimitiveBuilder, tiles: TileLibrary) -> None:
    """Add a car that faces along x."""
    builder = builder.start_object("car")
    rng = builder.rng
    shape = _CAR_SHAPES[rng.choice(len(_CAR_SHAPES), p=_CAR_SHAPE_PROBABILITIES)]
    length, body_height, cabin_height, cabin_fraction, cabin_offset = shape
    material = Material(sample_color(rng, _CAR_COLORS, 0.01), stain_strength=0.15, gloss=0.55)
    builder.add_primitive(
        base=(0, 0, 0.22),
        size=(length, 1.78, body_height + 0.06),
        material=material,
        decals=Decals(front=tiles.car_front, back=tiles.car_back, sides=tiles.car_side),
        quadric=(0.78, 0.3, 0.24),
        taper=(0.02, 0.04),
        contact_shadow=0.93,
    )
    builder.add_primitive(
        base=(cabin_offset * length, 0, 0.24 + body_height),
        size=(length * cabin_fraction, 1.66, cabin_height),
        material=material,
        decals=Decals(front=tiles.windshield, back=tiles.windshield, sides=tiles.cabin_side),
        quadric=(0.5, 0.42, 0.55),
        taper=(0.42, 0.2),
    )
    wheel = Decals(sides=tiles.wheel)
    for axle_x in -0.31 * length, 0.31 * length:
        builder.add_primitive((axle_x, 0, 0), (0.66, 1.8, 0.66), Material(BLACK), wheel, quadric=(1, 0, 1))


def _add_pedestrian(builder: PrimitiveBuilder) -> list[_LimbSwing]:
    """Add a pedestrian who faces along x, and return the swing of each added primitive."""
    builder = builder.start_object("person")
    rng = builder.rng
    scale = rng.uniform(0.9, 1.06)
    coat = Material(sample_color(rng, ACCENT_COLORS + _CAR_COLORS, 0.04))
    skin = Material(sample_color(rng, _SKIN_COLORS, 0.01))
    trousers = Material(sample_color(rng, _TROUSER_COLORS))
    torso_size = 0.26, 0.42, 0.68 * scale
    builder.add_primitive(
        (0, 0, 0.82 * scale), torso_size, coat, quadric=(0.8, 0.75, 0.7), contact_shadow=0.3
    )
    builder.add_primitive((0.01, 0, 1.49 * scale), (0.19, 0.17, 0.25), skin, quadric=SPHERE)
    hair = Material(sample_color(rng, _HAIR_COLORS, 0.01))
    builder.add_primitive((-0.02, 0, 1.49 * scale + 0.07), (0.21, 0.19, 0.2), hair, quadric=SPHERE)
    swings = [_RIGID] * 3
    for sign in -1, 1:
        leg_y = 0.09 * sign
        arm_y = 0.22 * sign
        builder.add_primitive((0, leg_y, 0.05), (0.16, 0.16, 0.92 * scale), trousers, quadric=CYLINDER)
        builder.add_primitive((0.04, leg_y, 0), (0.27, 0.11, 0.09), Material(BLACK), quadric=(0.8, 0.6, 0.4))
        builder.add_primitive((0, arm_y, 0.83 * scale), (0.12, 0.11, 0.62 * scale), coat, quadric=(0.8,) * 3)
        builder.add_primitive((0, arm_y, 0.76 * scale), (0.08, 0.06, 0.12), skin, quadric=SPHERE)
        swings += [(0.36 * sign, 0.9 * scale)] * 2 + [(-0.3 * sign, 1.42 * scale)] * 2
    return swings


def add_parked_cars(
    builder: PrimitiveBuilder, tiles: TileLibrary, style: CityStyle, segments: list[StreetSegment]
) -> None:
    """Fill a random fraction of the parking spaces along `segments`, if the streets have a parking strip."""
    rng = builder.rng
    has_parking_strip = style.curb_offset_m > style.lane_width_m + 2
    occupancy = rng.uniform(0.3, 0.75) if has_parking_strip else 0.0
    for segment in segments:
        for curb, start_x, end_x in iter_curbs(builder, style, segment):
            for x in np.arange(start_x + 9, end_x - 8, 5.9):
                if rng.random() < occupancy:
                    dx, dy, yaw_error = rng.uniform(-1, 1, 3) * (0.4, 0.08, 0.025)
                    _add_car(curb.move_to(x + dx, dy - 1.05, yaw=math.pi + yaw_error), tiles)


@dataclass(frozen=True, eq=False)
class Traffic:
    """The cars and pedestrians that follow the centerline during one clip."""

    centerline: Centerline
    primitives: np.ndarray  # (N,) each in the coordinate frame of its agent
    motion: (
        np.ndarray
    )  # (5, N): start_m, right_m and speed of the agent, then swing amplitude and pivot height

    def compute_primitives(self, time_s: float) -> np.ndarray:
        """Return the world primitives of the agents that are on the route at `time_s`."""
        start_m, right_m, speed, swing_amplitude, pivot_height = self.motion
        along_m = start_m + speed * time_s
        position, yaw = self.centerline.interpolate_pose(along_m, right_m)
        yaw = yaw + math.pi * (speed < 0)
        shear = swing_amplitude * np.sin(along_m * math.tau / _STRIDE_LENGTH_M)
        x, y, z = self.primitives["to_world"].astype(float).swapaxes(0, 1)  # Matrix rows, each (N, 4).
        x += shear[:, None] * z
        x[:, 3] -= shear * pivot_height
        cos = np.cos(yaw)[:, None]
        sin = np.sin(yaw)[:, None]
        to_world = np.stack([cos * x - sin * y, sin * x + cos * y, z], axis=1)
        to_world[:, :2, 3] += position
        is_on_route = (along_m > self.centerline.start_m) & (along_m < self.centerline.end_m)
        return replace_transforms(self.primitives, to_world)[is_on_route]


def generate_traffic(
    rng: Generator,
    tiles: TileLibrary,
    style: CityStyle,
    centerline: Centerline,
    camera_centers: np.ndarray,
    times_s: np.ndarray,
) -> Traffic:
    """Generate traffic that stays clear of a camera that is at `camera_centers` (T, 3) at `times_s` (T,)."""
    builder = PrimitiveBuilder(rng)
    motion: list[tuple[float, ...]] = []
    for agent in _sample_agents(rng, style, centerline, duration_s=times_s[-1]):
        position, yaw = centerline.interpolate_pose(agent.start_m + agent.speed * times_s, agent.right_m)
        # The real part is the offset along the road, and the imaginary part the offset across it.
        offsets = ((position - camera_centers[:, :2]) @ (1, 1j)) * np.exp(-1j * yaw)
        forward_clearance_m, lateral_clearance_m = (2.5, 0.9) if agent.is_pedestrian else (8.0, 2.0)
        is_too_close = (np.abs(offsets.real) < forward_clearance_m) & (
            np.abs(offsets.imag) < lateral_clearance_m
        )
        if is_too_close.any() or np.abs(offsets).min() > _MAX_VISIBLE_DISTANCE_M:
            continue
        if agent.is_pedestrian:
            swings = _add_pedestrian(builder.move_to(0, 0, CURB_HEIGHT_M))
        else:
            _add_car(builder, tiles)
            swings = [_RIGID] * (len(builder.records) - len(motion))
        motion += [(agent.start_m, agent.right_m, agent.speed, *swing) for swing in swings]
    primitives = builder.build_primitives()
    primitives["is_moving"] = 1
    return Traffic(centerline=centerline, primitives=primitives, motion=np.array(motion).reshape(-1, 5).T)


def _sample_agents(
    rng: Generator, style: CityStyle, centerline: Centerline, duration_s: float
) -> list[_Agent]:
    agents = []
    for sign in -1, 1:
        speed = rng.uniform(6, 11)
        spacing_m = rng.uniform(25, 70)
        travel_m = speed * duration_s
        for slot_m in np.arange(centerline.start_m - travel_m, centerline.end_m + travel_m, spacing_m):
            start_m = slot_m + rng.uniform(0, spacing_m - 8)
            agents.append(_Agent(start_m, sign * style.lane_width_m / 2, sign * speed, is_pedestrian=False))
        pedestrians_per_m = rng.uniform(0.02, 0.04 + 0.1 * style.district.shop_probability)
        pedestrian_count = round((centerline.end_m - centerline.start_m) * pedestrians_per_m)
        for start_m in rng.uniform(centerline.start_m, centerline.end_m, pedestrian_count):
            right_m = sign * rng.uniform(style.curb_offset_m + 1.45, style.facade_offset_m - 0.45)
            walking_speed = rng.choice([-1, 1]) * rng.uniform(1.0, 1.6)
            agents.append(_Agent(start_m, right_m, walking_speed, is_pedestrian=True))
    return agents
