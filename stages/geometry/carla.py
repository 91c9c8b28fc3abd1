"""Conversion from CARLA's conventions. Its world is left-handed: x is east, y is south and z is up."""

import numpy as np

from stages.geometry.cameras import Camera, compute_rotation

POSE_FIELDS = "x", "y", "z", "pitch", "yaw", "roll"
SKY_DEPTH_M = 1000.0  # the far plane of CARLA's depth camera


def convert_carla_pose(
    x: float, y: float, z: float, pitch: float, yaw: float, roll: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the camera-to-world rotation (3, 3) and the position (3,) of a CARLA transform.

    `x`, `y` and `z` are in meters and the angles in degrees. Pitch and roll keep their signs.
    """
    return compute_rotation(90 + yaw, pitch, roll), np.array([x, -y, z], float)


def convert_depth_to_distance(depth: np.ndarray, camera: Camera) -> np.ndarray:
    """Convert `depth` (H, W) along the axis of `camera` to float32 meters along each ray. Sky becomes inf."""
    distance = depth / camera.compute_rays()[..., 2]
    return np.where(depth < SKY_DEPTH_M - 1, distance, np.inf).astype(np.float32)


def estimate_horizontal_ground(distance: np.ndarray, camera: Camera) -> np.ndarray:
    """Return a horizontal ground plane (4,), as in `DepthMap`, for the `distance` map (H, W) of `camera`.

    The plane lies at the median height of the bottom quarter of the image.
    """
    up = camera.rotation[2]
    bottom_rows = slice(3 * camera.height // 4, None)
    descent = -camera.compute_rays()[bottom_rows] @ up  # meters of height lost per meter along the ray
    bottom_distance = distance[bottom_rows]
    is_below = (descent > 0) & np.isfinite(bottom_distance)
    if not is_below.any():
        return np.append(up, camera.position[2])
    return np.append(up, np.median(descent[is_below] * bottom_distance[is_below]))
