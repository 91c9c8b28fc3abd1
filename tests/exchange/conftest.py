import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

from stages.synth import City


@pytest.fixture(scope="session")
def city():
    return City(0, 30)


@pytest.fixture(scope="session")
def cameras(city):
    """Three cameras that are pitched down."""
    cameras = [city.camera(along_m, 320, 180, 80) for along_m in (2, 6, 10)]
    for camera in cameras:
        camera.rotation[:] = camera.rotation @ Rotation.from_euler("x", -8, degrees=True).as_matrix()
    return cameras


@pytest.fixture(scope="session")
def frames_directory(tmp_path_factory, city, cameras):
    """The frames of `cameras` in a tilted world, with an off-center principal point and 2:1 pixels."""
    directory = tmp_path_factory.mktemp("frames")
    world_rotation = Rotation.from_rotvec([0.9, -2, 0.4]).as_matrix()
    for subdirectory in "images", "depth", "intrinsics", "extrinsics":
        (directory / subdirectory).mkdir()
    for name, camera in zip("abc", cameras, strict=True):
        frame = city.render(camera)
        rotation = world_rotation @ camera.rotation
        Image.fromarray(frame.rgb[10:, 40:]).resize((140, 170)).save(directory / "images" / f"{name}.png")
        arrays = {
            "depth": np.minimum(frame.distance * camera.compute_rays()[..., 2], 200)[10:, 40:],
            "intrinsics": [[camera.focal / 2, 0, 60], [0, camera.focal, 80], [0, 0, 1]],
            "extrinsics": np.column_stack([rotation.T, -rotation.T @ (world_rotation @ camera.position + 5)]),
        }
        for subdirectory, array in arrays.items():
            np.save(directory / subdirectory / f"{name}.npy", array)
    return directory
