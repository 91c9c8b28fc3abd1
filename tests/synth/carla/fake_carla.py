"""A mock of the parts of CARLA's client that swm uses. Its flat town has one road and three spheres.

It renders in CARLA's left-handed axes. Like the real server, it delivers images of earlier frames, and it
moves a camera one tick late.
"""

from copy import copy
from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np
from scipy.spatial import transform as scipy_transform

SPHERE_CENTERS = np.array([[7.0, 24, 4.5], [17, 21, 0.5], [14, 30, 2.5]])
"""East, north and up of the red, green and blue spheres. The arrangement has no symmetry."""

SPHERE_RADIUS_M = 2.0
INITIAL_WEATHER = "initial"

_ROAD_YAW = -60.0
_ROAD_LENGTH_M = 30.0
_CAMERA_ATTRIBUTES = {"image_size_x", "image_size_y", "fov"}
_SENSOR_ATTRIBUTES = {
    "rgb": _CAMERA_ATTRIBUTES | {"enable_postprocess_effects"},
    "depth": _CAMERA_ATTRIBUTES,
    "semantic_segmentation": _CAMERA_ATTRIBUTES,
}


@dataclass
class Location:
    x: float = 0
    y: float = 0
    z: float = 0

    def __array__(self, dtype=None, copy=None):
        return np.array([self.x, self.y, self.z], float)

    def distance(self, other):
        return np.linalg.norm(np.subtract(self, other))

    def length(self):
        return np.linalg.norm(self)


@dataclass
class Rotation:
    pitch: float = 0
    yaw: float = 0
    roll: float = 0

    def to_matrix(self):
        """Return the matrix from forward, right and up to CARLA's world."""
        angles = self.yaw, -self.pitch, -self.roll
        return scipy_transform.Rotation.from_euler("ZYX", angles, degrees=True).as_matrix()


@dataclass
class Transform:
    location: Location
    rotation: Rotation = field(default_factory=Rotation)


class Waypoint:
    road_id = 4
    lane_id = -1

    def __init__(self, s):
        self.s = s
        rotation = Rotation(yaw=_ROAD_YAW)
        self.transform = Transform(Location(*rotation.to_matrix() @ (s - 20, 0, 0)), rotation)

    def next(self, distance_m):
        return [Waypoint(self.s + distance_m)] if self.s + distance_m <= _ROAD_LENGTH_M else []


class Map:
    name = "Carla/Maps/Town01"

    def get_spawn_points(self):
        return [Waypoint(s).transform for s in (0, 8)]

    def generate_waypoints(self, spacing_m):
        return [Waypoint(s) for s in np.arange(0, _ROAD_LENGTH_M, spacing_m).tolist() for _lane in range(2)]

    def get_waypoint(self, location):
        return Waypoint(location.distance(Waypoint(0).transform.location))


class Blueprint:
    def __init__(self, id):
        self.id = id
        self.attributes = {}

    @property
    def sensor_type(self):
        return self.id.rpartition(".")[2]

    def set_attribute(self, name, value):
        assert name in _SENSOR_ATTRIBUTES[self.sensor_type]
        assert isinstance(value, str)
        self.attributes[name] = value


class Actor:
    def __init__(self, world, blueprint, transform, parent):
        self.world = world
        self.blueprint = blueprint
        self.type_id = blueprint.id
        self.parent = parent
        self.transform = transform
        self.requested_transform = transform
        self.speed = 0
        self.callback = None
        self.spawn_frame = world.frame
        is_vehicle = blueprint.id.startswith("vehicle")
        extent = Location(2.2, 0.9, 0.8) if is_vehicle else Location(0.2, 0.2, 0.9)
        self.bounding_box = SimpleNamespace(location=Location(z=0.8 * is_vehicle), extent=extent)

    def destroy(self):
        assert self.callback is None
        self.world.actors.remove(self)

    def set_autopilot(self, enabled, port):
        self.speed = 2

    def start(self):
        assert self.world.frame > self.spawn_frame

    def go_to_location(self, destination):
        self.parent.transform.rotation.yaw = _ROAD_YAW

    def set_max_speed(self, speed):
        self.parent.speed = speed

    def get_velocity(self):
        return Location(self.speed)

    def get_location(self):
        return self.transform.location

    def set_transform(self, transform):
        self.requested_transform = transform

    def listen(self, callback):
        self.callback = callback

    def stop(self):
        self.callback = None

    def advance_time(self, step_s):
        transform = self._compute_world_transform()
        if self.callback:
            self.callback(Image(self.world.frame, transform, self.blueprint))
        if self.speed:
            forward = transform.rotation.to_matrix()[:, 0]
            transform.location = Location(*transform.location + forward * self.speed * step_s)
        self.transform = self.requested_transform

    def _compute_world_transform(self):
        if not self.parent:
            return self.transform
        parent = self.parent.transform
        rotation = self.transform.rotation
        location = parent.location + Rotation(yaw=parent.rotation.yaw).to_matrix() @ self.transform.location
        world_rotation = Rotation(rotation.pitch, parent.rotation.yaw + rotation.yaw, rotation.roll)
        return Transform(Location(*location), world_rotation)


class Image:
    def __init__(self, frame, transform, blueprint):
        self.frame = frame
        self.transform = transform
        self.width = int(blueprint.attributes["image_size_x"])
        self.height = int(blueprint.attributes["image_size_y"])
        self.fov = float(blueprint.attributes["fov"])
        self._sensor_type = blueprint.sensor_type

    @property
    def raw_data(self):
        rgb, depth = self._render_town()
        if self._sensor_type == "depth":
            rgb = np.rint(depth / 1000 * (2**24 - 1)).astype(int)[..., None] >> [0, 8, 16] & 255
        elif self._sensor_type == "semantic_segmentation":
            rgb = np.where(rgb[..., :1], [14, 0, 0], [1, 0, 0])  # The red sphere has the label of a car.
        return np.dstack([rgb[..., ::-1], np.full(depth.shape, 255)]).astype(np.uint8).tobytes()

    def _render_town(self):
        focal = self.width / 2 / np.tan(np.radians(self.fov) / 2)
        y, x = np.mgrid[: self.height, : self.width] + 0.5
        rays = np.stack([np.full(y.shape, focal), x - self.width / 2, self.height / 2 - y], axis=-1) / focal
        rays = rays @ self.transform.rotation.to_matrix().T
        origin = np.array(self.transform.location)
        depth = np.minimum(origin[2] / np.maximum(-rays[..., 2], 1e-9), 1000)
        rgb = np.zeros(rays.shape, int)
        squared_norm = (rays**2).sum(axis=-1)
        for color, center in zip(255 * np.eye(3), SPHERE_CENTERS * (1, -1, 1) - origin, strict=True):
            projection = rays @ center
            discriminant = projection**2 - squared_norm * (center @ center - SPHERE_RADIUS_M**2)
            sphere_depth = (projection - np.sqrt(np.abs(discriminant))) / squared_norm
            is_hit = (discriminant > 0) & (sphere_depth > 0) & (sphere_depth < depth)
            depth[is_hit] = sphere_depth[is_hit]
            rgb[is_hit] = color
        return rgb, depth


class World:
    def __init__(self):
        self.settings = SimpleNamespace(
            synchronous_mode=False, fixed_delta_seconds=None, no_rendering_mode=False
        )
        self.weather = INITIAL_WEATHER
        self.frame = 100
        self.actors = []
        self.failure_frame = None
        self.is_traffic_manager_synchronous = False

    def get_map(self):
        return Map()

    def get_blueprint_library(self):
        return SimpleNamespace(
            find=Blueprint, filter=lambda pattern: [Blueprint(pattern.replace("*", "0001"))]
        )

    def get_settings(self):
        return copy(self.settings)

    def apply_settings(self, settings):
        self.settings = settings

    def get_weather(self):
        return self.weather

    def set_weather(self, weather):
        self.weather = weather

    def set_pedestrians_seed(self, seed):
        pass

    def get_random_location_from_navigation(self):
        return Location(-1, 6, -0.1)

    def spawn_actor(self, blueprint, transform, attach_to=None):
        self.actors.append(Actor(self, blueprint, transform, attach_to))
        return self.actors[-1]

    def try_spawn_actor(self, blueprint, transform):
        is_occupied = any(actor.transform.location == transform.location for actor in self.actors)
        return None if is_occupied else self.spawn_actor(blueprint, transform)

    def tick(self):
        assert self.settings.synchronous_mode
        assert self.is_traffic_manager_synchronous
        assert self.settings.fixed_delta_seconds <= 0.1
        self.frame += 1
        if self.frame == self.failure_frame:
            raise RuntimeError("time-out of 60000ms while waiting for the simulator")
        for actor in self.actors:
            actor.advance_time(self.settings.fixed_delta_seconds)
        return self.frame


def create_module(world):
    """Return the object that `import carla` yields. Every client of it connects to `world`."""
    traffic_manager = SimpleNamespace(
        get_port=lambda: 8000,
        set_random_device_seed=lambda seed: None,
        set_synchronous_mode=lambda mode: setattr(world, "is_traffic_manager_synchronous", mode),
    )
    client = SimpleNamespace(
        get_world=lambda: world, get_trafficmanager=lambda: traffic_manager, set_timeout=float
    )
    return SimpleNamespace(
        Client=lambda host, port: client,
        WeatherParameters=SimpleNamespace(ClearNoon="clear", CloudyNoon="cloudy"),
        Location=Location,
        Rotation=Rotation,
        Transform=Transform,
    )
