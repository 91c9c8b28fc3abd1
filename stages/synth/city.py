"""A seeded procedural city that can be rendered from any camera."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from stages.geometry.cameras import Camera, compute_rotation
from stages.geometry.geodesy import LocalFrame
from stages.synth.layout import Centerline, CityStyle, StreetSegment, generate_street_network, sample_style
from stages.synth.lighting import Lighting, sample_lighting
from stages.synth.materials import TileLibrary, generate_tile_library
from stages.synth.primitives import PrimitiveBuilder
from stages.synth.rendering import RenderedFrame, render_frame
from stages.synth.streets import add_streets
from stages.synth.traffic import add_parked_cars, generate_traffic

_MIN_ANGULAR_SIZE = 0.002  # Radians. Primitives that appear smaller are culled.
_OVERCAST_PROBABILITY = 0.55


class City:
    """The streets around a route of `length_m` meters. Every part is generated from `seed` on first use."""

    def __init__(self, seed: int = 0, length_m: float = 100.0) -> None:
        self.seed = seed
        self.length_m = length_m
        self._parked_cars_by_date: dict[int, np.ndarray] = {}

    @cached_property
    def frame(self) -> LocalFrame:
        """The local coordinate frame, at a random location on the globe. The road is its plane z = 0."""
        return LocalFrame(*self.create_rng("place").uniform((35, -120), (55, 130)).round(3).tolist())

    @cached_property
    def style(self) -> CityStyle:
        """The district, street widths and colors."""
        return sample_style(self.create_rng("style"))

    @cached_property
    def centerline(self) -> Centerline:
        """The middle of the road along the route."""
        return Centerline.from_segments(self._segments)

    @cached_property
    def _segments(self) -> list[StreetSegment]:
        return generate_street_network(self.create_rng("plan"), self.length_m)

    @cached_property
    def _tiles(self) -> TileLibrary:
        return generate_tile_library(self.create_rng("artwork"))

    @cached_property
    def _street_primitives(self) -> np.ndarray:
        builder = PrimitiveBuilder(self.create_rng("streets"))
        add_streets(builder, self._tiles, self.style, self._segments)
        return builder.build_primitives()

    def create_rng(self, purpose: str, *indices: int) -> np.random.Generator:
        """Return a generator that is seeded with the city's seed, `indices` and the text of `purpose`.

        Each part of the city has its own generator, so it does not depend on what was generated before.
        """
        return np.random.default_rng([self.seed, *indices, *purpose.encode()])

    def get_lighting(self, date: int) -> Lighting:
        """Return the lighting on the date with index `date`. Date 0 is always sunny."""
        return sample_lighting(self.create_rng("light", date), _OVERCAST_PROBABILITY if date else 0.0)

    def get_static_primitives(self, date: int) -> np.ndarray:
        """Return the primitives of the streets and of the cars that are parked on `date`."""
        if date not in self._parked_cars_by_date:
            builder = PrimitiveBuilder(self.create_rng("parking", date))
            add_parked_cars(builder, self._tiles, self.style, self._segments)
            self._parked_cars_by_date[date] = builder.build_primitives()
        return np.concatenate([self._street_primitives, self._parked_cars_by_date[date]])

    def camera(
        self,
        along_m: float,
        width: int,
        height: int,
        hfov: float,
        *,
        right_m: float | None = None,
        up_m: float | None = None,
        turn: float = 0.0,
        pitch: float = 0.0,
        roll: float = 0.0,
    ) -> Camera:
        """Return a camera of `width` by `height` pixels at `along_m` meters along the route.

        It is `right_m` to the right of the centerline and `up_m` above the road; by default it is in the
        right lane at the city's camera height. `turn` is its yaw to the right of the road. All angles,
        including `hfov`, are in degrees.
        """
        if right_m is None:
            right_m = self.style.lane_width_m / 2
        if up_m is None:
            up_m = self.style.camera_height_m
        position, yaw = self.centerline.interpolate_pose(along_m, right_m)
        rotation = compute_rotation(90 - math.degrees(yaw) + turn, pitch, roll)
        return Camera(rotation, np.append(position, up_m), width, height, hfov)

    def render(self, camera: Camera, date: int = 0, traffic: int | None = None) -> RenderedFrame:
        """Render `camera` with the lighting and parked cars of `date`.

        `traffic` is the seed of the moving cars and pedestrians. If it is None, nothing moves.
        """
        return next(self.film([camera], 1.0, date, traffic))

    def film(
        self, cameras: Sequence[Camera], fps: float, date: int = 0, traffic: int | None = None
    ) -> Iterator[RenderedFrame]:
        """Render `cameras` as consecutive video frames at `fps`. `date` and `traffic` are as in `render`."""
        camera_centers = np.array([camera.position for camera in cameras])
        times_s = np.arange(len(cameras)) / fps
        static_primitives = _drop_small_primitives(self.get_static_primitives(date), camera_centers)
        lighting = self.get_lighting(date)
        agents = None
        if traffic is not None:
            rng = self.create_rng("traffic", date, traffic)
            agents = generate_traffic(rng, self._tiles, self.style, self.centerline, camera_centers, times_s)
        for camera, time_s in zip(cameras, times_s, strict=True):
            primitives = static_primitives
            if agents is not None:
                primitives = np.concatenate([static_primitives, agents.compute_primitives(time_s)])
            yield render_frame(primitives, self._tiles.atlas, lighting, camera)


def _drop_small_primitives(primitives: np.ndarray, camera_centers: np.ndarray) -> np.ndarray:
    centers = primitives["to_world"][:, :, 3]
    nearest_camera_points = centers.clip(camera_centers.min(axis=0), camera_centers.max(axis=0))
    distances = np.linalg.norm(centers - nearest_camera_points, axis=1)
    return primitives[primitives["half_size"].max(axis=1) > _MIN_ANGULAR_SIZE * distances]
