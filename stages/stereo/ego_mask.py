"""Segmentation of the ego vehicle, logo bands and the operator, which are static in the image."""

from collections.abc import Sequence
from itertools import pairwise

import cv2
import numpy as np
from scipy import ndimage

from stages.geometry.cameras import Camera
from stages.stereo.source_views import convert_to_ycrcb

PIXELS_PER_RADIAN = 110
"""The input resolution. At a higher one, a vibrating mount would make the vehicle appear to move."""

_ERASED_EVIDENCE = 0.2
_HORIZON_MARGIN_DEG = 7  # Closer to the horizon, the street itself is almost static.
_MIN_OVERHEAD_ELEVATION_DEG = 20  # At a lower elevation, a distant skyline is static too.


def segment_ego_vehicle(
    cameras: Sequence[Camera], images: Sequence[np.ndarray], sky_mask: np.ndarray, erased_mask: np.ndarray
) -> np.ndarray:
    """Return the mask (H, W) of everything that moves with the camera.

    `images` are (H, W, 3) uint8 RGB, taken by `cameras` at distinct positions. `sky_mask` (H, W) belongs to
    the first image. `erased_mask` (H, W) is True where every image is masked. With fewer than two images,
    the result is empty.
    """
    if len(images) < 2:
        return np.zeros(sky_mask.shape, bool)
    up = np.mean([camera.rotation[2] for camera in cameras], axis=0)
    elevation_deg = np.degrees(np.arcsin(np.clip(cameras[0].compute_rays() @ up, -1, 1)))
    smoothed = np.array(
        [
            cv2.GaussianBlur(convert_to_ycrcb(rgb).astype(np.float32), (0, 0), 0.8) * (1, 2, 2)
            for rgb in images
        ]
    )
    gradient_y, gradient_x = np.gradient(smoothed.astype(np.float32), axis=(1, 2))
    # An edge parallel to the flow, such as a curb, is static in the image without being on the vehicle.
    flow = _compute_flow_directions(cameras)
    flow_gradient = gradient_x * flow[..., :1] + gradient_y * flow[..., 1:]
    edge_correlation, edge_energy = _correlate_gradients(np.concatenate([gradient_x, gradient_y], axis=-1))
    flow_correlation, flow_energy = _correlate_gradients(flow_gradient)
    static_score = flow_correlation / (flow_energy + 0.15 * edge_energy + 1.5)
    change_score = (edge_energy - edge_correlation) / (edge_energy + 1.5)
    evidence = 8 * np.maximum(static_score - 0.25 - 0.4 / len(images), 0) - 0.25 * change_score - 0.02
    # The fill of erased pixels differs between images, and would otherwise count as moving scene.
    evidence[erased_mask] = _ERASED_EVIDENCE
    contour_score = np.maximum(edge_correlation / (edge_energy + 6) - 0.3, 0)
    body_evidence = np.where(elevation_deg < -_HORIZON_MARGIN_DEG, evidence, -10)
    body_mask = _segment_body(body_evidence, contour_score, cameras[0].is_panorama)
    overhead_mask = _segment_overhead_objects(smoothed[..., 0], sky_mask, evidence, elevation_deg)
    return ndimage.binary_dilation(body_mask | overhead_mask, iterations=3)


def _compute_flow_directions(cameras: Sequence[Camera]) -> np.ndarray:
    """Return the unit direction (H, W, 2) of the optical flow of a static scene."""
    translations = np.array([(b.position - a.position) @ a.rotation for a, b in pairwise(cameras)])
    forward = np.linalg.svd(translations / np.linalg.norm(translations, axis=1, keepdims=True))[2][0]
    camera = cameras[0]
    rays = camera.compute_rays()
    flow = camera.project_directions(rays + 1e-3 * forward) - camera.project_directions(rays.astype(float))
    return (flow / (np.linalg.norm(flow, axis=-1, keepdims=True) + 1e-9)).astype(np.float32)


def _correlate_gradients(gradients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the local mean product (H, W) of `gradients` (N, H, W, C) between images, and within one."""
    image_count = len(gradients)
    # Magnitudes are compressed, so that glare in one image does not dominate.
    gradients = gradients / (1 + np.linalg.norm(gradients, axis=-1, keepdims=True) / 12)
    energy = np.square(gradients).sum((0, 3))
    correlation = (np.square(gradients.sum(0)).sum(-1) - energy) / (image_count - 1)
    return (
        cv2.GaussianBlur(correlation / image_count, (0, 0), 2),
        cv2.GaussianBlur(energy / image_count, (0, 0), 2),
    )


def _segment_body(evidence: np.ndarray, contour_score: np.ndarray, is_panorama: bool) -> np.ndarray:
    """Return the mask below a smooth boundary, which the Viterbi algorithm finds over the columns.

    The boundary maximizes the `evidence` (H, W) below it plus the `contour_score` (H, W) on it.
    """
    height, width = evidence.shape
    gains = np.vstack([np.cumsum(evidence[::-1], axis=0)[::-1] + 5 * contour_score - 3, np.zeros(width)])
    margin = width // 8 * is_panorama
    gains = np.pad(gains, ((0, 0), (margin, margin)), mode="wrap")
    rows = np.arange(height + 1)
    transition_costs = 0.6 * np.abs(rows[:, None] - rows)
    scores = gains[:, 0]
    backpointers = []
    for column_gains in gains.T[1:]:
        candidates = scores - transition_costs
        backpointers.append(candidates.argmax(1))
        scores = column_gains + candidates[rows, backpointers[-1]]
    boundary = [scores.argmax()]
    for previous_rows in reversed(backpointers):
        boundary.append(previous_rows[boundary[-1]])
    return rows[:-1, None] >= np.array(boundary[::-1][margin : margin + width])


def _segment_overhead_objects(
    lumas: np.ndarray, sky_mask: np.ndarray, evidence: np.ndarray, elevation_deg: np.ndarray
) -> np.ndarray:
    """Return the mask of static objects in front of the sky, such as an antenna."""
    if not sky_mask.any():
        return sky_mask
    lumas = lumas / np.maximum(np.median(lumas[:, sky_mask], axis=1), 1)[:, None, None]
    # Paint that reflects the sky is segmented as sky, but is darker.
    is_object = ~sky_mask | (lumas.max(0) < 0.75)
    is_candidate = is_object & (lumas.std(0) < 0.04) & (elevation_deg > _HORIZON_MARGIN_DEG)
    opened = ndimage.binary_opening(np.pad(is_candidate, 2, "edge"), iterations=2)[2:-2, 2:-2]
    labels, label_count = ndimage.label(opened)
    mask = np.zeros(sky_mask.shape, np.uint8)
    for label in range(1, label_count + 1):
        component = labels == label
        if (
            component.sum() > 100
            and evidence[component].mean() > 0.3
            and elevation_deg[component].mean() > _MIN_OVERHEAD_ELEVATION_DEG
        ):
            cv2.fillConvexPoly(mask, cv2.convexHull(cv2.findNonZero(component.view(np.uint8))), 1)
    return ndimage.binary_dilation(mask, iterations=2)
