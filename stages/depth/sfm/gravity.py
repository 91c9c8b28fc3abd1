"""The up direction from the vertical vanishing point. GPS on a straight street leaves the roll ambiguous."""

import numpy as np

from stages.depth.sfm.intrinsics import CameraIntrinsics
from stages.depth.sfm.types import UP, SfmCameras, SfmImage, normalize_vectors
from stages.geometry.cameras import compute_rotation

_UPRIGHT_SIGMA_DEG = 15.0  # The deviation of a camera from upright.
_METADATA_SIGMA_DEG = 5.0  # The deviation of a camera from the pitch and roll in its metadata.
_SEGMENT_SIGMA_DEG = 1.5  # The error of one long line segment.
_MIN_SIGMA_DEG = 0.3  # The error that remains with any number of segments in one image.
_MAX_VOTING_SEGMENTS = 4000


def estimate_up_vector(images: list[SfmImage], cameras: SfmCameras) -> np.ndarray:
    """Return the unit up vector (3,) in the world coordinates of `cameras`, which may have any rotation."""
    planes = [
        _compute_segment_planes(image, model) for image, model in zip(images, cameras.intrinsics, strict=True)
    ]
    normals = np.vstack(
        [normals @ rotation.T for (normals, _), rotation in zip(planes, cameras.rotations, strict=True)]
    )
    weights = np.concatenate([weights for _, weights in planes])
    metadata_ups = [_get_metadata_up(image) for image in images]
    prior_up = normalize_vectors(np.einsum("nij,nj->i", cameras.rotations, metadata_ups))
    prior_information = (np.eye(3) - np.outer(prior_up, prior_up)) / np.radians(_UPRIGHT_SIGMA_DEG) ** 2

    # The segments vote for vanishing directions within 40 degrees of the prior.
    tangent_basis = np.linalg.svd(prior_up[None])[2][1:]
    offsets = np.mgrid[-0.6:0.61:0.04, -0.6:0.61:0.04].reshape(2, -1).T
    candidates = normalize_vectors(prior_up + offsets @ tangent_basis)
    stride = len(normals) // _MAX_VOTING_SEGMENTS + 1
    votes = weights[::stride] @ np.exp(-np.square(normals[::stride] @ candidates.T / 0.04))
    up = candidates[np.argmax((votes + 1) * (candidates @ prior_up))]
    for threshold_deg in (3, 2, 1.5, 1, 1, 1):
        information = _compute_information(normals, weights, up, threshold_deg) + prior_information
        eigenvector = np.linalg.eigh(information)[1][:, 0]
        up = eigenvector * np.sign(eigenvector @ up)
    return up


def compute_gravity_priors(images: list[SfmImage], cameras: SfmCameras) -> np.ndarray:
    """Return matrices (N, 3, 3) that map each image's up vector, in camera coordinates, to a residual."""
    priors = []
    for image, model, rotation in zip(images, cameras.intrinsics, cameras.rotations, strict=True):
        information = _compute_information(*_compute_segment_planes(image, model), UP @ rotation, 1.5)
        information /= 1 + np.trace(information) * np.radians(_MIN_SIGMA_DEG) ** 2
        prior_up = _get_metadata_up(image)
        sigma = np.radians(_UPRIGHT_SIGMA_DEG if image.photo.pitch is None else _METADATA_SIGMA_DEG)
        # A tilted mount causes the same error in every image, so all images together count as one prior.
        prior_information = (np.eye(3) - np.outer(prior_up, prior_up)) / sigma**2 / len(images)
        eigenvalues, eigenvectors = np.linalg.eigh(information + prior_information)
        priors.append((eigenvectors * np.sqrt(np.maximum(eigenvalues - eigenvalues[0], 0))).T)
    return np.array(priors)


def _get_metadata_up(image: SfmImage) -> np.ndarray:
    return UP @ compute_rotation(0, image.photo.pitch or 0, image.photo.roll or 0)


def _compute_segment_planes(image: SfmImage, intrinsics: CameraIntrinsics) -> tuple[np.ndarray, np.ndarray]:
    """Return unit normals (E, 3) of the planes through the camera and each segment, and weights (E,)."""
    segments = image.features.line_segments
    normals = np.cross(
        intrinsics.unproject_points(segments[:, 0]), intrinsics.unproject_points(segments[:, 1])
    )
    return normalize_vectors(normals), np.minimum(np.linalg.norm(normals, axis=1) / np.radians(6), 1) ** 2


def _compute_information(
    normals: np.ndarray, weights: np.ndarray, up: np.ndarray, threshold_deg: float
) -> np.ndarray:
    """Return the inverse covariance (3, 3) of `up` from segments within about `threshold_deg` of vertical."""
    weights = weights * np.exp(-np.square(normals @ up / np.radians(threshold_deg)))
    return (normals.T * weights) @ normals / np.radians(_SEGMENT_SIGMA_DEG) ** 2
