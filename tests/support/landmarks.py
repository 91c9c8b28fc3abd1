"""An asymmetric scene of three colored landmarks, projected with formulas independent of swm's."""

import io

import numpy as np
from PIL import Image

# East, north and up of the red, green and blue landmark. Cameras near the origin see them at a heading of 30.
LANDMARKS = np.array([[7.0, 24, 4.5], [17, 21, 0.5], [14, 30, 2.5]])


def make_rotation(axis, degrees):
    """Return the right-handed rotation (3, 3) about the `axis` "x", "y" or "z"."""
    cos = np.cos(np.radians(degrees))
    sin = np.sin(np.radians(degrees))
    return np.roll([[1, 0, 0], [0, cos, -sin], [0, sin, cos]], "xyz".index(axis), axis=(0, 1))


def project_with_distortion(points, focal, center, k1=0.0, k2=0.0, p1=0.0, p2=0.0, is_fisheye=False):
    """Project right-down-forward `points` (N, 3) to pixels (N, 2), with the image corner at (0, 0)."""
    x, y = (points[:, :2] / points[:, 2:]).T
    if is_fisheye:
        x, y = np.array([x, y]) * np.arctan(np.hypot(x, y)) / np.hypot(x, y)
    r2 = x * x + y * y
    radial = 1 + k1 * r2 + k2 * r2 * r2
    u = x * radial + 2 * p1 * x * y + p2 * (r2 + 2 * x * x)
    v = y * radial + 2 * p2 * x * y + p1 * (r2 + 2 * y * y)
    return np.stack([u, v], axis=1) * focal + center


def draw_landmarks(pixels, size):
    """Return an image of `size` with one Gaussian blob per color channel, at `pixels` (3, 2)."""
    y, x = np.mgrid[: size[1], : size[0]] + 0.5
    squared_distances = (x[..., None] - pixels[:, 0]) ** 2 + (y[..., None] - pixels[:, 1]) ** 2
    return (250 * np.exp(-squared_distances / 8)).astype(np.uint8)


def encode_image(rgb, format="PNG", **options):
    buffer = io.BytesIO()
    Image.fromarray(rgb).save(buffer, format, **options)
    return buffer.getvalue()


def compute_reprojection_error(rgb, camera, landmarks=LANDMARKS):
    """Return the maximum offset, in pixels, of the blobs in `rgb` from the projected `landmarks`."""
    weights = (rgb.astype(float) - 40).clip(0)
    y, x = np.mgrid[: rgb.shape[0], : rgb.shape[1]] + 0.5
    weighted_sums = np.stack([(weights * axis[..., None]).sum((0, 1)) for axis in (x, y)], 1)
    centroids = weighted_sums / weights.sum((0, 1))[:, None]
    return np.abs(centroids - camera.project_points(landmarks)[0]).max()


def make_carla_rotation(pitch, yaw, roll):
    """Return the rotation from forward, right, up to CARLA's left-handed world."""
    return make_rotation("z", yaw) @ make_rotation("y", -pitch) @ make_rotation("x", -roll)
