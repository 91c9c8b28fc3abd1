"""Minimal rows and items for tests of the store."""

import numpy as np

from stages.geometry.cameras import DepthMap
from stages.store.clips import Clip, ClipInfo
from stages.store.schema import Photo, Pose

RGB = np.zeros((6, 8, 3), np.uint8)


def make_photo(id="ab12", **fields):
    return Photo(id, "a.jpg", "s", 0, "perspective", 8, 6, 37.5, 127.0, **fields)


def make_pose(id="ab12", method="given"):
    return Pose(id, method, 37.5, 127.0, 1.0, 2.0, 3.0, 4.0, 90.0)


def make_depth_map():
    distance = np.full((6, 8), 5, np.float32)
    return DepthMap(distance, np.ones_like(distance), distance > 0, np.array([0, -1, 0, 2.0]))


def make_clip(id, trajectory_type):
    distance = np.ones((1, 6, 8))
    info = ClipInfo(id, trajectory_type, time=0, fps=10, hfov=90, caption="", poses=[make_pose().geo])
    return Clip(info, RGB[None], distance, moving=distance > 0, ground=np.zeros((1, 4)))


def truncate_file(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
