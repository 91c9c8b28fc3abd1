import shutil

import numpy as np
import pytest
from PIL import Image

from stages.errors import InputError
from stages.exchange import PosedFolder


@pytest.mark.parametrize(
    ("relative_path", "array", "message"),
    [
        ("depth/b.npy", None, r"Cannot read .*b\.npy"),
        ("depth/b.npy", np.array([[{}]]), "Cannot read"),
        ("depth/b.npy", np.zeros((2, 2, 2)), "2-D array"),
        ("intrinsics/a.npy", np.diag([0.5, 0.9, 1]), "in pixels"),
        ("extrinsics/c.npy", np.full((3, 4), np.nan), "finite"),
        ("extrinsics/c.npy", np.diag([1.0, -1, 1, 1]), "no rotation"),
    ],
)
def test_invalid_array_is_rejected(frames_directory, tmp_path, relative_path, array, message):
    directory = shutil.copytree(frames_directory, tmp_path / "copy")
    (directory / relative_path).unlink()
    if array is not None:
        np.save(directory / relative_path, array)
    with pytest.raises(InputError, match=message):
        PosedFolder.open(directory)


def test_transparent_pixels_are_erased(frames_directory, tmp_path):
    directory = shutil.copytree(frames_directory, tmp_path / "copy")
    rgba = np.full((170, 140, 4), (90, 90, 90, 255), np.uint8)
    rgba[50:90, 50:90] = 255, 0, 0, 0
    Image.fromarray(rgba).save(directory / "images/a.png")
    posed_frames = PosedFolder(directory)
    rgb, _ = posed_frames.load_frame(posed_frames.frames[0])
    assert np.ptp(rgb, axis=2).max() == 0 and (rgb[:40] == 90).all()
