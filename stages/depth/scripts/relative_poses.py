"""A server that estimates relative poses with pycolmap's five-point LO-RANSAC."""

# pycolmap bundles its own zlib. If that is loaded first, the next compression aborts the process.
import zlib  # noqa: F401
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pycolmap
from ipc import ArrayMessage, serve_requests

_SPHERICAL_CAMERA = pycolmap.Camera(model="EQUIRECTANGULAR", width=3600, height=1800, params=[3600, 1800])


def estimate_pose(rays: np.ndarray, threshold: float) -> np.ndarray:
    """Return [R | t] (3, 4) from the first camera to the second, or the identity if RANSAC fails.

    `rays` (K, 2, 3) are the matches, and `threshold` is the maximum error of an inlier in radians.
    """
    options = pycolmap.RANSACOptions(
        max_error=threshold * _SPHERICAL_CAMERA.width / (2 * np.pi),
        min_inlier_ratio=0.25,
        confidence=0.999,
        min_num_trials=100,
        max_num_trials=1500,
        random_seed=0,
    )
    first = _SPHERICAL_CAMERA.img_from_cam(rays[:, 0])
    second = _SPHERICAL_CAMERA.img_from_cam(rays[:, 1])
    result = pycolmap.estimate_relative_pose(_SPHERICAL_CAMERA, first, _SPHERICAL_CAMERA, second, options)
    return np.eye(3, 4) if result is None else result["cam2_from_cam1"].matrix()


def handle_request(
    rays: np.ndarray, match_counts: np.ndarray, thresholds: np.ndarray, thread_count: np.ndarray
) -> ArrayMessage:
    """Estimate a pose for each of L pairs. `rays` concatenates their matches, `match_counts` (L,) each."""
    pair_rays = np.split(rays, np.cumsum(match_counts)[:-1])
    with ThreadPoolExecutor(int(thread_count)) as executor:
        return {"poses": list(executor.map(estimate_pose, pair_rays, thresholds))}


if __name__ == "__main__":
    serve_requests(lambda: handle_request)
