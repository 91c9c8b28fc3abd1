"""A small street that is ray traced exactly: a road, two side walls, an end wall, sky, and boxes."""

import numpy as np

from stages.geometry.cameras import PANORAMA_HFOV, Camera, DepthMap, View, compute_rotation

SKY_COLOR = (120, 160, 230)
# A box is its minimum and maximum corner.
STREET_BOXES = [
    ((-300, -300, -1), (300, 300, 0)),
    ((-20, -60, 0), (-6, 60, 9)),
    ((6, -60, 0), (20, 60, 7)),
    ((-20, 60, 0), (20, 70, 12)),
]
PARKED_CAR = ((3, 9, 0), (4.8, 13, 1.5))

_BOX_COLORS = np.array(
    [(90, 90, 90), (170, 110, 80), (160, 160, 110), (110, 130, 120), (50, 150, 60), (210, 45, 45)]
)
_TEXTURE_FREQUENCIES = np.array([[2.1, 0.9, 1.3], [0.7, 1.1, 0.4], [1.5, 2.3, 3.1]], np.float32)
_INVALID_COLOR = (255, 0, 255)


def make_camera(x=0.0, y=0.0, z=2.0, heading=0.0, pitch=0.0, roll=0.0, size=(320, 180), hfov=80.0):
    return Camera(compute_rotation(heading, pitch, roll), np.array([x, y, z], float), *size, hfov)


def make_panorama_camera(x=0.0, y=0.0, size=(1024, 512), **angles):
    return make_camera(x, y, size=size, hfov=PANORAMA_HFOV, **angles)


def trace_scene(camera, boxes=(PARKED_CAR,)):
    """Return the image, the distances, and each pixel's index into STREET_BOXES + `boxes` (-1 for sky)."""
    rays = (camera.compute_rays() @ camera.rotation.T).astype(np.float32)
    inverse_rays = np.moveaxis(1 / np.where(rays == 0, 1e-9, rays), -1, 0).copy()
    distance = np.full(rays.shape[:2], np.inf, np.float32)
    box_indices = np.full(rays.shape[:2], -1)
    for index, box in enumerate([*STREET_BOXES, *boxes]):
        low, high = (np.array(box) - camera.position).astype(np.float32)[..., None, None] * inverse_rays
        entry_distance = np.minimum(low, high).max(axis=0)
        exit_distance = np.maximum(low, high).min(axis=0)
        is_nearer = (entry_distance > 0) & (entry_distance <= exit_distance) & (entry_distance < distance)
        distance[is_nearer] = entry_distance[is_nearer]
        box_indices[is_nearer] = index
    points = (camera.position + rays * np.where(box_indices < 0, 0, distance)[..., None]).astype(np.float32)
    texture = np.sin(points @ _TEXTURE_FREQUENCIES)
    rgb = np.where(box_indices[..., None] < 0, SKY_COLOR, _BOX_COLORS[box_indices] + 35 * texture)
    return np.rint(rgb).astype(np.uint8), distance, box_indices


def render_view(camera, boxes=(PARKED_CAR,), gain=1.0, usable=None):
    """Return a photo with exact depth, scaled by `gain`. It is magenta outside the mask `usable`."""
    rgb, distance, _ = trace_scene(camera, boxes)
    usable = np.ones(distance.shape, bool) if usable is None else usable
    rgb = np.where(usable[..., None], np.clip(rgb * gain, 0, 255), _INVALID_COLOR).astype(np.uint8)
    ground = np.append(camera.rotation[2], camera.position[2])
    depth = DepthMap(distance=distance, confidence=np.ones_like(distance), usable=usable, ground=ground)
    return View(id=str(camera.position), camera=camera, rgb=rgb, depth=depth)


def compute_psnr(actual, expected):
    return 10 * np.log10(255**2 / max(np.mean((actual.astype(float) - expected) ** 2), 1e-9))
