"""Sim(3) pose graph optimization, which deforms a window to meet its anchors and to stay near GPS.

A chain of rigid windows would propagate the first window's heading and scale error for kilometers. Instead,
each camera has its own similarity, which differs little from those of its neighbors. The state of a camera is
its position (3), a corrective rotation vector (3) and a log scale (1).
"""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve
from scipy.spatial.transform import Rotation

from stages.depth.sfm.types import UP, SfmCameras, SfmImage

# Standard deviations of the state, in meters, radians and log scale.
_EDGE_SIGMAS = np.array([*[0.003] * 3, *[0.001] * 3, 0.002])  # Between cameras _REFERENCE_BASELINE_M apart.
_ANCHOR_SIGMAS = np.array([*[0.005] * 3, *[0.0003] * 3, 10.0])
_FREE_ROTATION_SCALE_SIGMAS = np.array([0.02, 0.02, 10.0, 10.0])  # These preserve the window's up vector.

_REFERENCE_BASELINE_M = 5.0
_REFERENCE_EXTENT_M = 400.0
_ITERATION_COUNT = 12


def optimize_pose_graph(
    images: list[SfmImage], cameras: SfmCameras, pairs: np.ndarray
) -> tuple[SfmCameras, np.ndarray]:
    """Return the deformed `cameras` and the local scale (N,) at each one.

    `pairs` (L, 2) are the edges of the graph. At least one of `images` must be an anchor.
    """
    baselines = cameras.positions[pairs[:, 1]] - cameras.positions[pairs[:, 0]]
    edge_sigmas = _compute_edge_sigmas(cameras.positions, baselines)
    prior_positions = np.array([image.prior_position for image in images])
    prior_sigmas = np.array(
        [
            _ANCHOR_SIGMAS if image.anchor else np.r_[image.gps_sigma, _FREE_ROTATION_SCALE_SIGMAS]
            for image in images
        ]
    ).ravel()
    anchor_indices = np.flatnonzero([image.anchor is not None for image in images])
    anchor_rotations = np.array([image.anchor.rotation for image in images if image.anchor])
    anchor_corrections = Rotation.from_matrix(
        anchor_rotations @ cameras.rotations[anchor_indices].swapaxes(1, 2)
    )
    state = np.c_[cameras.positions, np.zeros((len(images), 4))]
    for iteration in range(_ITERATION_COUNT):
        corrections = Rotation.from_rotvec(state[:, 3:6])
        prior_residuals = np.c_[
            state[:, :3] - prior_positions, np.cross(UP, corrections.apply(UP)), state[:, 6]
        ]
        prior_residuals[anchor_indices, 3:6] = (
            corrections[anchor_indices] * anchor_corrections.inv()
        ).as_rotvec()
        # From the second iteration, a pseudo-Huber loss limits outliers but still corrects drift.
        robust_factors = np.hypot(1, prior_residuals.ravel() / prior_sigmas / 2 * bool(iteration))
        prior_weights = 1 / (prior_sigmas**2 * robust_factors)
        edge_residuals, jacobian = _linearize_edges(state, pairs, baselines)
        weighted = jacobian.T @ sparse.diags(edge_sigmas.ravel() ** -2)
        hessian = (weighted @ jacobian + sparse.diags(prior_weights)).tocsc()
        gradient = weighted @ edge_residuals + prior_weights * prior_residuals.ravel()
        state -= spsolve(hessian, gradient).reshape(-1, 7)
    rotations = Rotation.from_rotvec(state[:, 3:6]).as_matrix() @ cameras.rotations
    return replace(cameras, rotations=rotations, positions=state[:, :3]), np.exp(state[:, 6])


def _compute_edge_sigmas(positions: np.ndarray, baselines: np.ndarray) -> np.ndarray:
    # However many edges span a section of a street, together they are as stiff as a single chain.
    relative_lengths = np.maximum(np.linalg.norm(baselines, axis=1) / _REFERENCE_BASELINE_M, 0.2)
    sigmas = np.sqrt(relative_lengths * len(baselines) / len(positions))[:, None] * _EDGE_SIGMAS
    # A short window has less distance in which to correct its drift, so it must be more flexible.
    extent_m = np.linalg.norm(np.ptp(positions, axis=0))
    sigmas[:, 3:] *= np.clip(_REFERENCE_EXTENT_M / (extent_m + 1), 1, 15)
    return sigmas


def _linearize_edges(
    state: np.ndarray, pairs: np.ndarray, baselines: np.ndarray
) -> tuple[np.ndarray, sparse.bsr_matrix]:
    """Return each pair's deviation (7 L,) from a common similarity, and its Jacobian by `state` (N, 7)."""
    mean_state = state[pairs].mean(axis=1)
    residuals = state[pairs[:, 1]] - state[pairs[:, 0]]
    transformed = Rotation.from_rotvec(mean_state[:, 3:6]).apply(baselines) * np.exp(mean_state[:, 6:])
    residuals[:, :3] -= transformed
    common_blocks = np.zeros((len(pairs), 7, 7))
    common_blocks[:, :3, 3:6] = np.cross(np.eye(3), transformed[:, None]) / 2
    common_blocks[:, :3, 6] = -transformed / 2
    blocks = np.stack([common_blocks - np.eye(7), common_blocks + np.eye(7)], axis=1).reshape(-1, 7, 7)
    row_starts = 2 * np.arange(len(pairs) + 1)
    return residuals.ravel(), sparse.bsr_matrix(
        (blocks, pairs.ravel(), row_starts), (residuals.size, state.size)
    )
