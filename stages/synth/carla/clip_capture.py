"""Capture of clips from a vehicle, from a pedestrian and from a flying camera."""

import math
from typing import Any

import numpy as np

from stages.geometry import polylines
from stages.synth.carla.client import CarlaSimulator, SensorFrame
from stages.synth.settings import SynthSettings

_WARMUP_FRAME_COUNT = 5  # Textures and shadows load during these frames.
_CORNER_SIGMA_M = 4.0
_MIN_MOVING_SPEED_M_PER_S = 0.5


def capture_actor_clip(
    simulator: CarlaSimulator, actors: list[Any], settings: SynthSettings, rng: np.random.Generator
) -> list[SensorFrame]:
    """Capture a clip from the front of a random one of `actors`, preferring those that are moving."""
    moving_actors = [actor for actor in actors if actor.get_velocity().length() > _MIN_MOVING_SPEED_M_PER_S]
    candidates = moving_actors or actors
    actor = candidates[rng.integers(len(candidates))]
    center = actor.bounding_box.location
    extent = actor.bounding_box.extent
    mount = simulator.create_transform(
        center.x + extent.x + 0.1, 0, center.z + extent.z - 0.1, pitch=rng.uniform(-3, 5)
    )
    with simulator.spawn_rig(settings.clip_size, rng.uniform(60, 95), mount, parent=actor) as rig:
        frames = [
            rig.read_frame(simulator.advance_frame()) for _ in range(_WARMUP_FRAME_COUNT + settings.frames)
        ]
    return frames[_WARMUP_FRAME_COUNT:]


def capture_flying_clip(
    simulator: CarlaSimulator, settings: SynthSettings, rng: np.random.Generator
) -> list[SensorFrame]:
    """Capture a clip from a camera that follows a lane above its traffic and pans slowly."""
    poses = _sample_flight_poses(simulator, np.arange(settings.frames) / settings.fps, rng)
    frames = []
    start = simulator.create_transform(*poses[0])
    with simulator.spawn_rig(settings.clip_size, rng.uniform(60, 95), start) as rig:
        for pose in poses[:1] * _WARMUP_FRAME_COUNT + poses:
            rig.set_transform(simulator.create_transform(*pose))
            frames.append(rig.read_frame(simulator.advance_frame()))
    return frames[_WARMUP_FRAME_COUNT:]


def _sample_flight_poses(
    simulator: CarlaSimulator, times_s: np.ndarray, rng: np.random.Generator
) -> list[list[float]]:
    """Return x, y, z, pitch and yaw in CARLA's axes at each of `times_s`."""
    speed = rng.uniform(2, 7)
    lane = polylines.smooth_values(_sample_lane(simulator, speed * times_s[-1], rng), _CORNER_SIGMA_M)
    arc_lengths_m = polylines.compute_arc_lengths(lane)
    lane_yaws = 90 - polylines.compute_headings(lane)  # Yaw is measured from the x axis toward the y axis.
    speed = np.minimum(speed, arc_lengths_m[-1] / max(times_s[-1], 1e-9))
    x, y, z, yaw = polylines.interpolate_values(np.c_[lane, lane_yaws], arc_lengths_m, speed * times_s).T
    phases = times_s * math.tau / rng.uniform(8, 14, (3, 1)) + rng.uniform(0, math.tau, (3, 1))
    height_sway, yaw_sway, pitch_sway = np.sin(phases)
    z = z + rng.uniform(5, 7) + 0.8 * height_sway
    pitch = rng.uniform(-14, 0) + 5 * pitch_sway
    return np.c_[x, y, z, pitch, yaw + 25 * yaw_sway].tolist()


def _sample_lane(simulator: CarlaSimulator, length_m: float, rng: np.random.Generator) -> np.ndarray:
    """Return at least two points (N, 3), 1 m apart, from a random start to `length_m` or the lane's end."""
    spawn_points = simulator.map.get_spawn_points()
    waypoints = [simulator.map.get_waypoint(spawn_points[rng.integers(len(spawn_points))].location)]
    while len(waypoints) < length_m + 2 and (successors := waypoints[-1].next(1.0)):
        waypoints.append(successors[rng.integers(len(successors))])
    if len(waypoints) == 1:
        waypoints *= 2
    locations = (waypoint.transform.location for waypoint in waypoints)
    return np.array([(location.x, location.y, location.z) for location in locations])
