"""A database with exact poses that a test builds sequence by sequence."""

import hashlib
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from stages import index
from stages.geometry.cameras import PANORAMA_HFOV, Camera, DepthMap, compute_rotation
from stages.geometry.geodesy import LocalFrame
from stages.store.database import Database
from stages.store.depths import save_depth
from stages.store.images import save_photo
from stages.store.schema import Photo, Pose

CAMERA_HEIGHT_M = 2.0
STREET_HALF_WIDTH_M = 6.0
WALL_HEIGHT_M = 10.0


@cache
def render_corridor(north, heading, hfov):
    """Return the image and depth map of a street along y, with a red west wall and a green east wall.

    All surfaces have stripes with a period of 4 m.
    """
    position = np.array([0, north, CAMERA_HEIGHT_M])
    camera = Camera(compute_rotation(heading), position, *_get_photo_size(hfov), hfov)
    rays = camera.compute_rays() @ camera.rotation.T
    with np.errstate(divide="ignore"):
        wall_distance = STREET_HALF_WIDTH_M / np.abs(rays[..., 0])
        ground_distance = np.where(rays[..., 2] < 0, CAMERA_HEIGHT_M / -rays[..., 2], np.inf)
    wall_distance[CAMERA_HEIGHT_M + wall_distance * rays[..., 2] > WALL_HEIGHT_M] = np.inf
    distance = np.minimum(wall_distance, ground_distance).astype(np.float32)
    rgb = np.where(rays[..., :1] < 0, [200, 40, 40], [40, 200, 40])
    rgb = np.where((ground_distance < wall_distance)[..., None], 120, rgb)
    stripes = 0.8 + 0.2 * np.sin((north + np.minimum(distance, 40) * rays[..., 1]) * np.pi / 2)
    rgb = np.where(np.isinf(distance)[..., None], [120, 160, 240], rgb * stripes[..., None])
    confidence = np.ones(distance.shape, np.float32)
    ground = np.array([0, -1, 0, CAMERA_HEIGHT_M])
    return rgb.astype(np.uint8), DepthMap(distance, confidence, confidence > 0, ground)


@dataclass
class Town:
    """A database and its local frame. Positions are (east, north) or (east, north, up) in meters."""

    db: Database
    frame: LocalFrame
    positions: dict = field(default_factory=dict)  # (3,) by photo id

    @classmethod
    def create(cls, root, lat=37.5, lon=127.0):
        return cls(Database.create(root), LocalFrame(lat, lon))

    def add_sequence(
        self, sequence, positions, time=0.0, hfov=360.0, heading=0.0, pitch=0.0, with_pixels=False
    ):
        """Add photos one second apart and return their ids. Without pixels, their depth files are empty."""
        projection = "equirectangular" if hfov == PANORAMA_HFOV else "perspective"
        width, height = _get_photo_size(hfov)
        photos = []
        poses = []
        for rank, position in enumerate(positions):
            photo_id = hashlib.sha256(f"{sequence}/{rank}".encode()).hexdigest()[:16]
            self.positions[photo_id] = _to_position(position)
            lat, lon, alt = self.frame.to_geodetic(self.positions[photo_id]).tolist()
            photo = Photo(
                id=photo_id,
                name=f"{sequence}/{rank}.jpg",
                sequence=sequence,
                rank=rank,
                projection=projection,
                width=width,
                height=height,
                lat=lat,
                lon=lon,
                alt=alt,
                time=None if time is None else time + rank,
                author=f"{sequence} survey",
                licence="CC0",
            )
            photos.append(photo)
            poses.append(Pose(photo_id, "exact", lat, lon, alt, heading, pitch, 0.0, hfov))
            if with_pixels:
                rgb, depth = render_corridor(float(position[1]), heading, hfov)
                save_photo(self.db, photo_id, rgb)
                save_depth(self.db, photo_id, depth, "exact")
            else:
                depth_path = self.db.get_item_path("depth", photo_id)
                depth_path.parent.mkdir(parents=True, exist_ok=True)
                depth_path.touch()
        self.db.photos.write_rows(photos)
        self.db.poses.write_rows(poses)
        self.db.stages.save_record("ingest", {})
        self.db.stages.save_record("depth", {})
        return [photo.id for photo in photos]

    def add_street(self, sequence, start=0, stop=100, step=10, east=0.0, **options):
        """Add a sequence that runs north from `start` to `stop` inclusive, and return its ids."""
        return self.add_sequence(
            sequence, [(east, north) for north in range(start, stop + 1, step)], **options
        )

    def build_index(self):
        """Run the index stage and return the database."""
        index.run(self.db)
        return self.db

    @staticmethod
    def make_camera(east, north, up=CAMERA_HEIGHT_M, heading=0.0, hfov=80.0):
        return Camera(compute_rotation(heading), np.array([east, north, up], float), 64, 48, hfov)

    def to_lon_lat(self, positions):
        """Return `positions` as GeoJSON coordinates."""
        geodetic = self.frame.to_geodetic(np.array([_to_position(position) for position in positions]))
        return geodetic[:, [1, 0]].tolist()


def _to_position(coordinates):
    return np.array([*coordinates, CAMERA_HEIGHT_M][:3], float)


def _get_photo_size(hfov):
    return (256, 128) if hfov == PANORAMA_HFOV else (128, 96)
