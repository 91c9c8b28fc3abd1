"""A synchronous connection to a CARLA server, with traffic and cameras that are removed afterward."""

import math
import queue
import re
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from stages.errors import InputError
from stages.geometry.cameras import Camera
from stages.geometry.carla import SKY_DEPTH_M, convert_carla_pose, convert_depth_to_distance

_TIMEOUT_S = 60.0
_MAX_PHYSICS_STEP_S = 0.1
_SENSOR_TYPES = "rgb", "depth", "semantic_segmentation"
_DYNAMIC_OBJECT_LABELS = range(12, 20)  # The semantic labels from pedestrian to bicycle.


@dataclass(frozen=True, eq=False)
class SensorFrame:
    """The output of a SensorRig for one simulation frame."""

    camera: Camera
    rgb: np.ndarray  # (H, W, 3) uint8
    distance: np.ndarray  # (H, W) float32 meters along the ray; inf is sky
    moving: np.ndarray  # (H, W) bool; True on vehicles and pedestrians


@dataclass(frozen=True)
class SensorRig:
    """Color, depth and semantic cameras with one pose. Each sensor writes to the queue at its index."""

    sensors: list[Any]
    queues: list[queue.SimpleQueue[Any]]
    hfov: float

    def set_transform(self, transform: Any) -> None:
        """Move every sensor to the CARLA `transform`."""
        for sensor in self.sensors:
            sensor.set_transform(transform)

    def read_frame(self, frame_id: int) -> SensorFrame:
        """Wait for the images of the simulation frame `frame_id`.

        Images arrive late, so they are matched by frame id, and their pose is the one that they carry.
        """
        images = [_wait_for_image(image_queue, frame_id) for image_queue in self.queues]
        width = images[0].width
        height = images[0].height
        location = images[0].transform.location
        rotation = images[0].transform.rotation
        pose = convert_carla_pose(
            location.x, location.y, location.z, rotation.pitch, rotation.yaw, rotation.roll
        )
        camera = Camera(*pose, width, height, self.hfov)
        rgb, encoded_depth, labels = (
            np.frombuffer(image.raw_data, np.uint8).reshape(height, width, 4)[..., 2::-1].copy()
            for image in images
        )
        depth_m = encoded_depth @ [1, 256, 65536] * (SKY_DEPTH_M / (2**24 - 1))
        return SensorFrame(
            camera=camera,
            rgb=rgb,
            distance=convert_depth_to_distance(depth_m, camera),
            moving=np.isin(labels[..., 0], _DYNAMIC_OBJECT_LABELS),
        )


def _wait_for_image(image_queue: queue.SimpleQueue[Any], frame_id: int) -> Any:
    with suppress(queue.Empty):
        while (image := image_queue.get(timeout=_TIMEOUT_S)).frame < frame_id:
            pass
        if image.frame == frame_id:
            return image
    raise RuntimeError(f"no image arrived for frame {frame_id}. Is another client advancing the simulation?")


@dataclass
class CarlaSimulator:
    """The world of a CARLA server, with the state that `close` restores. `carla` is the client module."""

    carla: Any
    world: Any
    map: Any
    blueprints: Any
    traffic_manager: Any
    original_settings: Any
    original_weather: Any
    ticks_per_frame: int = 1
    actors: list[Any] = field(default_factory=list)

    @classmethod
    def from_client(cls, carla: Any, client: Any) -> Self:
        """Read the current world of `client` without changing it."""
        world = client.get_world()
        return cls(
            carla=carla,
            world=world,
            traffic_manager=client.get_trafficmanager(),
            map=world.get_map(),
            blueprints=world.get_blueprint_library(),
            original_settings=world.get_settings(),
            original_weather=world.get_weather(),
        )

    def enable_synchronous_mode(self, fps: float, seed: int) -> None:
        """Make the simulation wait for `advance_frame`, and seed its traffic and pedestrians."""
        self.ticks_per_frame = math.ceil(1 / fps / _MAX_PHYSICS_STEP_S - 1e-9)
        settings = self.world.get_settings()
        settings.synchronous_mode = True
        settings.no_rendering_mode = False
        settings.fixed_delta_seconds = 1 / fps / self.ticks_per_frame
        self.world.apply_settings(settings)
        self.traffic_manager.set_synchronous_mode(True)
        self.traffic_manager.set_random_device_seed(seed)
        self.world.set_pedestrians_seed(seed)

    def close(self) -> None:
        """Restore the server. This stops at the first error, since each call to a dead server times out."""
        self.traffic_manager.set_synchronous_mode(False)
        self.world.apply_settings(self.original_settings)
        self.world.set_weather(self.original_weather)
        self._remove_last_actors(len(self.actors))

    def advance_frame(self) -> int:
        """Advance the simulation by one video frame, and return the server's id of the new frame."""
        frame_ids = [self.world.tick() for _ in range(self.ticks_per_frame)]
        return int(frame_ids[-1])

    def set_weather(self, preset_name: str) -> None:
        """Apply the preset `carla.WeatherParameters.<preset_name>`."""
        self.world.set_weather(getattr(self.carla.WeatherParameters, preset_name))

    def create_transform(self, x: float, y: float, z: float, pitch: float = 0, yaw: float = 0) -> Any:
        """Return a CARLA transform from meters and degrees in CARLA's axes."""
        location = self.carla.Location(x=x, y=y, z=z)
        return self.carla.Transform(location, self.carla.Rotation(pitch=pitch, yaw=yaw, roll=0))

    def spawn_vehicles(self, max_count: int, rng: np.random.Generator) -> list[Any]:
        """Spawn up to `max_count` vehicles on autopilot at random spawn points, and return them."""
        spawn_points = self.map.get_spawn_points()
        transforms = [spawn_points[index] for index in rng.permutation(len(spawn_points))[:max_count]]
        vehicles = self._spawn_actors("vehicle.*", transforms, rng)
        for vehicle in vehicles:
            vehicle.set_autopilot(True, self.traffic_manager.get_port())
        return vehicles

    def spawn_pedestrians(self, max_count: int, rng: np.random.Generator) -> list[Any]:
        """Spawn up to `max_count` pedestrians who walk to random destinations, and return them."""
        sample_location = self.world.get_random_location_from_navigation
        transforms = [
            self.create_transform(location.x, location.y, location.z + 1)
            for _ in range(max_count)
            if (location := sample_location()) is not None
        ]
        pedestrians = self._spawn_actors("walker.pedestrian.*", transforms, rng)
        blueprint = self.blueprints.find("controller.ai.walker")
        controllers = [
            self.world.spawn_actor(blueprint, self.create_transform(0, 0, 0), pedestrian)
            for pedestrian in pedestrians
        ]
        self.actors += controllers
        self.advance_frame()  # A controller can start only after the server has positioned its pedestrian.
        for controller in controllers:
            controller.start()
            if (destination := sample_location()) is not None:
                controller.go_to_location(destination)
            controller.set_max_speed(rng.uniform(1.0, 1.8))
        return pedestrians

    @contextmanager
    def spawn_rig(
        self, size: tuple[int, int], hfov: float, transform: Any, parent: Any = None
    ) -> Iterator[SensorRig]:
        """Yield cameras of `size` (width, height) at `transform`, relative to `parent` or else the world."""
        rig = SensorRig(sensors=[], queues=[], hfov=hfov)
        for sensor_type in _SENSOR_TYPES:
            blueprint = self.blueprints.find(f"sensor.camera.{sensor_type}")
            for name, value in (("image_size_x", size[0]), ("image_size_y", size[1]), ("fov", hfov)):
                blueprint.set_attribute(name, str(value))
            if sensor_type == "rgb":
                # Vignetting and per-camera exposure would be visible as seams in a panorama.
                blueprint.set_attribute("enable_postprocess_effects", "False")
            sensor = self.world.spawn_actor(blueprint, transform, parent)
            self.actors.append(sensor)
            rig.sensors.append(sensor)
            rig.queues.append(queue.SimpleQueue())
            sensor.listen(rig.queues[-1].put)
        yield rig
        self._remove_last_actors(len(rig.sensors))  # After an exception, `close` removes them.

    def _remove_last_actors(self, count: int) -> None:
        for _ in range(count):
            actor = self.actors.pop()
            if actor.type_id.startswith(("sensor.", "controller.")):
                actor.stop()
            actor.destroy()

    def _spawn_actors(self, pattern: str, transforms: Sequence[Any], rng: np.random.Generator) -> list[Any]:
        """Spawn a random blueprint that matches `pattern` at each of `transforms` that is unoccupied."""
        blueprints = sorted(self.blueprints.filter(pattern), key=lambda blueprint: blueprint.id)
        actors = []
        for transform in transforms:
            if actor := self.world.try_spawn_actor(blueprints[rng.integers(len(blueprints))], transform):
                self.actors.append(actor)
                actors.append(actor)
        return actors


@contextmanager
def connect_simulator(address: str, fps: float, seed: int) -> Iterator[CarlaSimulator]:
    """Yield the server at `address` (HOST:PORT) in synchronous mode, with `fps` video frames per second.

    A server that remains in synchronous mode hangs, so it is restored even if the block raises.
    """
    match = re.fullmatch(r"(?P<host>[\w.-]+):(?P<port>\d{1,5})", address)
    if not match or not 0 < int(match["port"]) < 65536:
        raise InputError(f"--carla must be HOST:PORT, such as localhost:2000, not {address!r}.")
    try:
        import carla
    except ImportError:
        raise InputError(
            "--carla needs CARLA's Python client. Run in swm's directory: pip install '.[carla]'"
        ) from None
    try:
        client = carla.Client(match["host"], int(match["port"]))
        client.set_timeout(_TIMEOUT_S)
        with closing(CarlaSimulator.from_client(carla, client)) as simulator:
            simulator.enable_synchronous_mode(fps, seed)
            yield simulator
    except RuntimeError as error:  # The client raises no other type.
        raise ConnectionError(f"The CARLA server at {address} failed: {error}") from error
