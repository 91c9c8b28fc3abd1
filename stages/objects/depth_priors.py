"""Correction of a photo's depth by its tracks: parked vehicles are smooth, and driven lanes are empty.

Stereo is more accurate than a proxy wherever it matches, but glass and glossy paint give it outliers, which
tear a vehicle into shards. A parked vehicle therefore stays in its photo's mesh, with the proxy's surface,
shifted to the nearby matches, in place of every depth that is unmatched or far from that surface.
"""

from dataclasses import replace

import cv2
import numpy as np

from stages.geometry.cameras import DepthMap, View
from stages.objects.raycasting import PosedProxy
from stages.objects.windows import iter_instance_windows, read_window, write_window

_MIN_WIDTH_M = 1.0  # a narrower object has gaps, which its proxy would close
_MIN_HEIGHT_CELLS = 12
_INLIER_TOLERANCE = 0.22  # on the logarithm of the ratio of two distances
_DETAIL_TOLERANCE = 0.075
_SMOOTHING_FRACTION = 0.25  # of the window's height
_MIN_CONFIDENCE = 0.2
_PROXY_CONFIDENCE = 0.5  # enough for the renderer to treat the surface as static and opaque
_MASK_MARGIN = 0.25  # of the window's height: how far a mask may fall short of the vehicle
_LANE_MARGINS_M = 1.0, 8.0  # beside a moving vehicle, and ahead of and behind it
_LANE_STRIDE = 4  # depth cells
_MIN_OBSTACLE_CONFIDENCE = 0.6


def clear_lanes(view: View, tracks: np.ndarray) -> DepthMap:
    """Return the depth of `view` with the road's in the lanes of its moving `tracks` (N,) TRACK_DTYPE.

    In the neighboring photos a moving vehicle covers the road around it, so stereo leaves floating patches
    there, which would hide the vehicle. Only a confident match or another instance can be nearer than a lane.
    """
    assert view.objects
    depth = view.depth
    vehicles = tracks[(tracks["size"][:, 0] > _MIN_WIDTH_M) & tracks["velocity"].any(axis=1)]
    if not len(vehicles):
        return depth
    size = depth.distance.shape[::-1]
    rays = view.camera.resize(*(max(2, length // _LANE_STRIDE) for length in size)).compute_rays()
    inverse_distance = depth.compute_road_inverse_distance(rays)
    is_lane = inverse_distance > 1e-2
    points = rays[is_lane] / inverse_distance[is_lane, None]
    offsets = (points - vehicles["position"][:, None]) @ vehicles["rotation"][..., :2]
    extents = vehicles["size"][:, None, :2] / 2 + _LANE_MARGINS_M
    is_lane[is_lane] = (np.abs(offsets) < extents).all(axis=2).any(axis=0)

    road_distance = 1 / np.maximum(cv2.resize(inverse_distance, size), 1e-2)
    is_floating = cv2.resize(is_lane.view(np.uint8), size, interpolation=cv2.INTER_NEAREST).view(bool)
    is_floating &= cv2.resize(view.objects.labels, size, interpolation=cv2.INTER_NEAREST_EXACT) == 0
    is_floating &= (depth.confidence < _MIN_OBSTACLE_CONFIDENCE) & (depth.distance < road_distance)
    return replace(depth, distance=np.where(is_floating, road_distance, depth.distance))


def regularize_parked_depth(view: View, tracks: np.ndarray) -> DepthMap:
    """Return the depth of `view` with that of its parked `tracks` (N,) TRACK_DTYPE regularized."""
    assert view.objects
    distance = view.depth.distance.copy()
    confidence = view.depth.confidence.copy()
    camera = view.camera.resize(*distance.shape[::-1])
    labels = cv2.resize(view.objects.labels, distance.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    for track, window in iter_instance_windows(camera, labels, tracks[tracks["size"][:, 0] > _MIN_WIDTH_M]):
        if window.height < 2 * _MIN_HEIGHT_CELLS:
            continue
        surface = PosedProxy.from_track(track).cast_rays(camera, window, window.compute_grid_shape(2))
        proxy_distance, outside = cv2.split(cv2.resize(surface[..., 3:], window[2:]))
        stereo_distance = read_window(distance, window)
        stereo_confidence = read_window(confidence, window)
        window_labels = read_window(labels, window)
        is_vehicle = window_labels == track["label"]

        errors = np.log(np.minimum(stereo_distance, 1e3) / proxy_distance)
        weights = stereo_confidence * (is_vehicle & (np.abs(errors) < _INLIER_TOLERANCE))
        kernel_size = (max(1, round(_SMOOTHING_FRACTION * window.height)) | 1,) * 2
        totals = cv2.blur(cv2.blur(cv2.merge([weights * errors, weights]), kernel_size), kernel_size)
        offsets = totals[..., 0] / (totals[..., 1] + np.float32(0.02))
        is_matched = stereo_confidence > _MIN_CONFIDENCE

        # A mask often lacks a roof that mirrors the street. Stereo does not match that either.
        margin = np.ones((round(_MASK_MARGIN * window.height) | 1,) * 2, np.uint8)
        is_adjacent = cv2.dilate(is_vehicle.view(np.uint8), margin).view(bool) & (window_labels == 0)
        is_vehicle |= is_adjacent & (outside < 0.01) & ~is_matched
        is_replaced = is_vehicle & ~(is_matched & (np.abs(errors - offsets) < _DETAIL_TOLERANCE))
        write_window(
            distance, window, np.where(is_replaced, proxy_distance * np.exp(offsets), stereo_distance)
        )
        minimum_confidence = is_vehicle * np.float32(_PROXY_CONFIDENCE)
        write_window(confidence, window, np.maximum(stereo_confidence, minimum_confidence))
    return replace(view.depth, distance=distance, confidence=confidence)
