import shutil
from dataclasses import dataclass

import pytest

from stages.store.database import Database
from stages.store.images import save_photo
from stages.store.schema import Photo, Pose
from stages.synth import City, RenderedFrame


@dataclass(frozen=True)
class RenderedDrive:
    """A database of synthetic photos with true poses and no depth, and the ground truth by photo id."""

    db: Database
    frames: dict[str, RenderedFrame]

    @property
    def ids(self):
        return list(self.frames)


@pytest.fixture(scope="session")
def city():
    return City(seed=7, length_m=60)


@pytest.fixture(scope="session")
def render_drive(tmp_path_factory, city):
    """Return a function that renders a RenderedDrive with cameras at `distances_m` along the street."""

    def render(distances_m, width, height, hfov, edit_image=lambda rgb: rgb, **camera_pose):
        db = Database.create(tmp_path_factory.mktemp("drive") / "db")
        frames = {}
        for rank, along_m in enumerate(distances_m):
            id = f"{rank:04x}"
            camera = city.camera(along_m, width, height, hfov, **camera_pose)
            frames[id] = city.render(camera)
            geo = city.frame.to_geo_pose(camera)
            projection = "equirectangular" if camera.is_panorama else "perspective"
            db.photos.write_rows(
                [Photo(id, f"{id}.jpg", "drive", rank, projection, width, height, geo.lat, geo.lon)]
            )
            db.poses.write_rows([Pose(id, "given", **vars(geo), hfov=camera.hfov)])
            save_photo(db, id, edit_image(frames[id].rgb))
        return RenderedDrive(db, frames)

    return render


@pytest.fixture(scope="session")
def dashcam(render_drive):
    return render_drive([10, 13, 16, 19, 22], 400, 240, 80, pitch=3, roll=2)


@pytest.fixture(scope="session")
def panoramas(render_drive):
    return render_drive([10, 15, 20, 25], 768, 384, 360, turn=30)


@pytest.fixture
def db(dashcam, tmp_path):
    """A copy of the dashcam's database that a test may modify."""
    return Database(shutil.copytree(dashcam.db.root, tmp_path / "db"))
