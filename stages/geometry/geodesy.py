"""Geographic poses, local metric frames, and distances on the sphere."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from pyproj import Proj

from stages.geometry.cameras import Camera, compute_angles, compute_rotation

EARTH_RADIUS_M = 6_371_008.8


@dataclass(frozen=True)
class GeoPose:
    """The location and orientation of a camera, in degrees and meters, independent of any local frame."""

    lat: float
    lon: float
    alt: float
    heading: float
    pitch: float = 0.0
    roll: float = 0.0


@dataclass(frozen=True)
class LocalFrame:
    """East, north and up in meters, with the origin at `lat`, `lon`. The up coordinate is the altitude.

    The frame is a transverse Mercator projection centered on the origin, so it has no zone borders. Its
    scale error is 1 mm per 100 m at 28 km east or west of the origin.
    """

    lat: float
    lon: float

    @cached_property
    def _projection(self) -> Proj:
        return Proj(proj="tmerc", lat_0=self.lat, lon_0=self.lon, ellps="WGS84")

    def to_local(self, lat: ArrayLike, lon: ArrayLike, alt: ArrayLike = 0.0) -> np.ndarray:
        """Return the positions (..., 3) in this frame of `lat` and `lon` in degrees and `alt` in meters."""
        east, north = self._projection(np.asarray(lon, float), np.asarray(lat, float))
        return np.stack(np.broadcast_arrays(east, north, np.asarray(alt, float)), axis=-1)

    def to_geodetic(self, positions: np.ndarray) -> np.ndarray:
        """Return the latitude, longitude and altitude (..., 3) of `positions` (..., 3) in this frame."""
        lon, lat = self._projection(positions[..., 0], positions[..., 1], inverse=True)
        return np.stack([lat, lon, positions[..., 2]], axis=-1)

    def create_camera(self, pose: GeoPose, width: int, height: int, hfov: float) -> Camera:
        """Return the camera at `pose` in this frame, with `width` by `height` pixels and `hfov` degrees."""
        heading = pose.heading - float(self.compute_convergence(pose.lat, pose.lon))
        rotation = compute_rotation(heading, pose.pitch, pose.roll)
        return Camera(rotation, self.to_local(pose.lat, pose.lon, pose.alt), width, height, hfov)

    def to_geo_pose(self, camera: Camera) -> GeoPose:
        """Return the geographic pose of a `camera` in this frame. This inverts `create_camera`."""
        lat, lon, alt = self.to_geodetic(camera.position).tolist()
        heading, pitch, roll = compute_angles(camera.rotation)
        compass_heading = (heading + float(self.compute_convergence(lat, lon))) % 360
        return GeoPose(lat=lat, lon=lon, alt=alt, heading=compass_heading, pitch=pitch, roll=roll)

    def compute_convergence(self, lat: ArrayLike, lon: ArrayLike) -> np.ndarray:
        """Return the meridian convergence at `lat`, `lon`: the compass heading of this frame's y axis.

        It is in degrees, and reaches 0.2 across Seoul.
        """
        return np.asarray(self._projection.get_factors(lon, lat).meridian_convergence if np.size(lat) else [])


def to_earth_centered(lat: ArrayLike, lon: ArrayLike) -> np.ndarray:
    """Return the positions (..., 3) in meters of `lat`, `lon` in degrees on a spherical Earth.

    Distances between them are accurate to 0.6%, also for locations too far apart for one `LocalFrame`.
    """
    lat_rad = np.radians(np.asarray(lat, float))
    lon_rad = np.radians(np.asarray(lon, float))
    components = [np.cos(lat_rad) * np.cos(lon_rad), np.cos(lat_rad) * np.sin(lon_rad), np.sin(lat_rad)]
    return EARTH_RADIUS_M * np.stack(components, -1)


def to_arc_length(chord_m: ArrayLike) -> np.ndarray:
    """Return the great-circle distance in meters between locations whose chord length is `chord_m`."""
    return 2 * EARTH_RADIUS_M * np.arcsin(np.minimum(np.asarray(chord_m) / (2 * EARTH_RADIUS_M), 1))


def compute_bearing(lat: np.ndarray, lon: np.ndarray, to_lat: np.ndarray, to_lon: np.ndarray) -> np.ndarray:
    """Return the compass heading in degrees from `lat`, `lon` to the nearby `to_lat`, `to_lon`."""
    east = ((to_lon - lon + 180) % 360 - 180) * np.cos(np.radians(lat))
    return np.degrees(np.arctan2(east, to_lat - lat)) % 360
