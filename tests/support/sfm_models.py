"""COLMAP and OpenSfM reconstructions of five photos of the landmark scene."""

import json

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from stages.geometry.cameras import compute_rotation

POSITIONS = np.array([[0.0, 0, 2], [-3, -6, 2.2], [-7, -11, 2.1], [-8, -18, 2], [-13, -22, 2.3]])
ROTATIONS = np.array([compute_rotation(26 + 2 * index, 4 - 2 * index, 0) for index in range(5)])
RADIAL_CAMERA = "SIMPLE_RADIAL 240 160 200 120 80 0.2"
OPENCV_CAMERA = "OPENCV 240 160 200 210 126 75 -0.2 0.05 0.02 -0.03"


def write_colmap(directory, camera, rotations, positions):
    """Write a text model with the one `camera`, and return its directory."""
    model = directory / "sparse/0"
    model.mkdir(parents=True)
    (model / "cameras.txt").write_text(f"# cameras\n7 {camera}\n")
    lines = ["# images"]
    for index, (rotation, position) in enumerate(zip(rotations, positions, strict=True)):
        x, y, z, w = Rotation.from_matrix(rotation.T).as_quat()
        pose = " ".join(map(str, [w, x, y, z, *-rotation.T @ position]))
        lines += [f"{20 - 3 * index} {pose} 7 day 1/{index}.png", "1.5 2.5 -1" * (index % 2)]
    (model / "images.txt").write_text("\n".join(lines) + "\n")
    (model / "points3D.txt").touch()
    return model


def write_opensfm(directory, camera, rotations, positions, origin):
    """Write a reconstruction.json. With an `origin` other than zero, the photos form two models."""
    shots = {
        f"day 1/{index}.png": {
            "camera": "v2",
            "rotation": cv2.Rodrigues(rotation.T)[0].ravel().tolist(),
            "translation": (-rotation.T @ position).tolist(),
        }
        for index, (rotation, position) in enumerate(zip(rotations, positions, strict=True))
    }
    models = [
        {
            "cameras": {"v2": {"width": 240, "height": 160} | camera},
            "reference_lla": dict(zip(("latitude", "longitude", "altitude"), origin, strict=True)),
            "shots": dict(list(shots.items())[subset]),
        }
        for subset in ([slice(3), slice(3, 5)] if any(origin) else [slice(5)])
    ]
    (directory / "reconstruction.json").write_text(json.dumps(models))
