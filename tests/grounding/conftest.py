import hashlib
from functools import cache

import numpy as np
import pytest

from stages import index
from stages.geometry.cameras import Camera, rotation_from_angles
from stages.geometry.geodesy import LocalFrame
from stages.geometry.views import DepthMap
from stages.store.database import Database
from stages.store.depths import save_depth
from stages.store.pictures import save_photo
from stages.store.records import Photo, Pose

EYE_M, HALF_WIDTH_M, WALL_M = 2.0, 6.0, 10.0


@cache
def corridor(north, heading, hfov):
    """A street along y with a red wall to the west and a green one to the east, striped every 4 m."""
    size = (256, 128) if hfov == 360 else (128, 96)
    camera = Camera(rotation_from_angles(heading), np.array([0, north, EYE_M]), *size, hfov)
    rays = camera.rays() @ camera.rotation.T
    with np.errstate(divide="ignore"):
        wall = HALF_WIDTH_M / np.abs(rays[..., 0])
        ground = np.where(rays[..., 2] < 0, EYE_M / -rays[..., 2], np.inf)
    wall[EYE_M + wall * rays[..., 2] > WALL_M] = np.inf
    distance = np.minimum(wall, ground).astype(np.float32)
    rgb = np.where(rays[..., :1] < 0, [200, 40, 40], [40, 200, 40])
    rgb = np.where((ground < wall)[..., None], 120, rgb)
    stripes = 0.8 + 0.2 * np.sin((north + np.minimum(distance, 40) * rays[..., 1]) * np.pi / 2)
    rgb = np.where(np.isinf(distance)[..., None], [120, 160, 240], rgb * stripes[..., None])
    sure = np.ones(distance.shape, np.float32)
    return rgb.astype(np.uint8), DepthMap(distance, sure, sure > 0, np.array([0, -1, 0, EYE_M]))


class Town:
    """A database built sequence by sequence, in metres from a point."""

    def __init__(self, root, lat=37.5, lon=127.0):
        self.db, self.frame, self.places = Database.create(root), LocalFrame(lat, lon), {}

    def add(self, sequence, places, time=0.0, hfov=360.0, heading=0.0, pitch=0.0, pixels=False):
        """Photos one second apart at (east, north) or (east, north, up); returns their ids."""
        photos, poses = [], []
        for rank, place in enumerate(places):
            id = hashlib.sha256(f"{sequence}/{rank}".encode()).hexdigest()[:16]
            self.places[id] = np.array([*place, EYE_M][:3], float)
            lat, lon, alt = self.frame.to_geodetic(self.places[id]).tolist()
            kind = ("equirectangular", 256, 128) if hfov == 360 else ("perspective", 128, 96)
            when = None if time is None else time + rank
            credit = {"author": f"{sequence} survey", "licence": "CC0"}
            photos.append(
                Photo(id, f"{sequence}/{rank}.jpg", sequence, rank, *kind, lat, lon, alt, when, **credit)
            )
            poses.append(Pose(id, "exact", lat, lon, alt, heading, pitch, 0.0, hfov))
            if pixels:
                rgb, depth = corridor(float(place[1]), heading, hfov)
                save_photo(self.db, id, rgb)
                save_depth(self.db, id, depth, "exact")
            else:
                self.db.item("depth", id).parent.mkdir(parents=True, exist_ok=True)
                self.db.item("depth", id).touch()
        self.db.photos.put(photos)
        self.db.poses.put(poses)
        self.db.finish("ingest", {})
        self.db.finish("depth", {})
        return [photo.id for photo in photos]

    def street(self, sequence, start=0, stop=100, step=10, east=0.0, **options):
        """A sequence that runs north."""
        return self.add(sequence, [(east, north) for north in range(start, stop + 1, step)], **options)

    def indexed(self):
        index.run(self.db)
        return self.db

    @staticmethod
    def camera(east, north, up=EYE_M, heading=0.0, hfov=80.0):
        return Camera(rotation_from_angles(heading), np.array([east, north, up], float), 64, 48, hfov)

    def lonlat(self, places):
        positions = np.array([[*place, EYE_M][:3] for place in places], float)
        return self.frame.to_geodetic(positions)[:, [1, 0]].tolist()


@pytest.fixture
def town(tmp_path):
    return Town(tmp_path / "db")


@pytest.fixture
def town_at(tmp_path):
    return lambda lat, lon: Town(tmp_path / "db", lat, lon)


@pytest.fixture
def true_view():
    return corridor
