"""Decomposition of a photo into its static layer and one textured proxy, a sprite, per moving object."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from weakref import WeakKeyDictionary

import cv2
import numpy as np

from stages.geometry.cameras import Camera, View
from stages.geometry.instances import Traffic
from stages.geometry.warp.inpainting import propagate_samples
from stages.objects.depth_priors import clear_lanes, regularize_parked_depth
from stages.objects.proxies import SHAPE_PRIORS
from stages.objects.raycasting import PosedProxy
from stages.objects.static_layer import Hole, remove_objects
from stages.objects.windows import Window, iter_instance_windows, read_window

_HALO_FRACTION = 0.035  # of an object's height: the margin that is removed with it, for errors of its mask
_SHADOW_MARGIN = 0.3  # of an object's height: how far its contact shadow reaches on the ground
_PROXY_MARGIN_M = 0.12
_MAX_COARSE_CELLS = 72 * 48
_MIN_MIP_SIZE = 16


@dataclass(frozen=True, eq=False)
class Sprite:
    """One object as one photo shows it, with its contact shadow."""

    track: np.void  # a row of TRACK_DTYPE
    time: float
    sequence: str
    camera: Camera
    proxy: PosedProxy
    window: Window
    rgba: np.ndarray  # (height, width, 4) uint8 with premultiplied alpha; opaque and inpainted where hidden
    visibility: np.ndarray  # (h, w) float32, on a coarse grid; 0 where the photo does not show the object
    completeness: float  # the fraction of the proxy that the photo shows
    flows: WeakKeyDictionary["Sprite", np.ndarray] = field(default_factory=WeakKeyDictionary)

    @cached_property
    def mipmaps(self) -> list[np.ndarray]:
        levels = [self.rgba]
        while min(levels[-1].shape[:2]) >= _MIN_MIP_SIZE:
            height, width = levels[-1].shape[:2]
            levels.append(cv2.resize(levels[-1], (width // 2, height // 2), interpolation=cv2.INTER_AREA))
        return levels

    @cached_property
    def world_rotation(self) -> np.ndarray:
        return self.camera.rotation @ self.proxy.rotation

    @cached_property
    def world_position(self) -> np.ndarray:
        return self.camera.rotation @ self.proxy.position + self.camera.position

    @cached_property
    def world_velocity(self) -> np.ndarray:
        return self.camera.rotation @ self.track["velocity"]

    @cached_property
    def bounds(self) -> np.ndarray:
        """Points (N, 3) in the object's axes whose convex hull contains everything that is drawn."""
        rows, columns = np.nonzero(cv2.resize(self.rgba[..., 3], (12, 12), interpolation=cv2.INTER_AREA))
        points = self.proxy.cast_rays(self.camera, self.window, (12, 12))[rows, columns, :3]
        corners = SHAPE_PRIORS[self.track["category"]].vertices * self.proxy.size
        margin = 0.15 * self.proxy.size[2]
        low = np.vstack([points, corners]).min(axis=0) - (margin, margin, 0)
        high = np.vstack([points, corners]).max(axis=0) + margin
        return np.stack(np.meshgrid(*np.linspace(low, high, 3).T), axis=-1).reshape(-1, 3)


@dataclass(frozen=True, eq=False)
class _Cutout:
    """The pixels of one tracked instance, before the street behind it is known."""

    track: np.void
    proxy: PosedProxy
    mask: np.ndarray  # (height, width) uint8, 0 or 1
    is_hidden: np.ndarray  # (height, width) bool: a nearer object or the ego vehicle may hide the object here
    shadow: np.ndarray  # (height, width) float32 from 0 to 1: where a darker road belongs to the object
    is_proxy: np.ndarray  # (h, w) bool, on the coarse grid
    hole: Hole


def decompose_view(view: View, traffic: Traffic) -> tuple[View, list[Sprite]]:
    """Return the layer of `view` that stands still under `traffic`, and a sprite of each moving object."""
    assert view.objects
    tracks = view.objects.tracks.rows
    is_removed = tracks["is_moving"] | (traffic == "none")
    view = replace(view, depth=clear_lanes(view, tracks))
    view = replace(view, depth=regularize_parked_depth(view, tracks[~is_removed]))
    if not is_removed.any():
        return view, []
    assert view.objects
    size = view.rgb.shape[1::-1]
    labels = cv2.resize(view.objects.labels, size, interpolation=cv2.INTER_NEAREST_EXACT)
    valid_mask = cv2.resize(view.depth.usable.view(np.uint8), size, interpolation=cv2.INTER_NEAREST)
    distances = np.full(256, np.inf)
    distances[tracks["label"]] = np.linalg.norm(tracks["position"], axis=1)
    cutouts = [
        _cut_out_instance(
            view.camera, track, window, labels, valid_mask, distances < distances[track["label"]]
        )
        for track, window in iter_instance_windows(view.camera, labels, tracks[is_removed])
    ]
    static_view = remove_objects(view, [cutout.hole for cutout in cutouts])
    # An object of a single photo has no motion to follow, and would flash.
    animated = [cutout for cutout in cutouts if cutout.track["velocity"].any() and traffic == "recorded"]
    return static_view, [_create_sprite(view, static_view.rgb, cutout) for cutout in animated]


def _cut_out_instance(
    camera: Camera,
    track: np.void,
    window: Window,
    labels: np.ndarray,
    valid_mask: np.ndarray,
    is_nearer: np.ndarray,
) -> _Cutout:
    """`is_nearer` (256,) tells which labels are in front of this instance."""
    proxy = PosedProxy.from_track(track)
    size = proxy.size
    step = max(1.0, math.sqrt(window.width * window.height / _MAX_COARSE_CELLS))
    surface = proxy.cast_rays(camera, window, window.compute_grid_shape(step))
    is_on_ground = surface[..., 2] < 0.1 * size[2]
    reach = _SHADOW_MARGIN * min(size[2], size[0])
    shadow = cv2.resize(is_on_ground * np.clip(2 - 2 * surface[..., 4] / reach, 0, 1), window[2:])

    window_labels = read_window(labels, window)
    mask = (window_labels == track["label"]).view(np.uint8)
    shadow[(window_labels != 0) & (mask == 0)] = 0
    halo_size = 2 * math.ceil(_HALO_FRACTION * cv2.boundingRect(mask)[3] + 1) + 1
    halo = np.ones((halo_size, halo_size), np.uint8)
    is_covered = cv2.LUT(window_labels, is_nearer.view(np.uint8)) | (read_window(valid_mask, window) == 0)
    removed = cv2.dilate(mask, halo) | (shadow > 0)
    if not track["is_moving"]:  # Its proxy is fitted to many masks, so it covers what this one lacks.
        removed |= (cv2.resize(surface[..., 4], window[2:]) < _PROXY_MARGIN_M) & (window_labels == 0)
    far_distance = float(np.linalg.norm(proxy.position) + size[0] / 2 + 0.5)
    return _Cutout(
        track=track,
        proxy=proxy,
        mask=mask,
        is_hidden=cv2.dilate(is_covered, np.ones((3, 3), np.uint8)) > mask,
        shadow=shadow,
        is_proxy=surface[..., 4] < 0.02,
        hole=Hole(window, removed, far_distance, proxy.rotation[:, 1], size[1]),
    )


def _create_sprite(view: View, background: np.ndarray, cutout: _Cutout) -> Sprite:
    """Matte an object out of `view`, so that it reproduces the photo over the inpainted `background`."""
    assert view.objects
    window = cutout.hole.window
    colors = read_window(view.rgb, window)
    street = read_window(background, window)
    opacity = cv2.blur(cv2.dilate(cutout.mask * np.float32(1), np.ones((3, 3), np.uint8)), (3, 3))
    brightness, street_brightness = (
        cv2.blur(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), (3, 3)) + np.float32(1)
        for image in (colors, street)
    )
    darkness = np.clip(1 - brightness / street_brightness, 0, 1) * cutout.shadow
    rgba = cv2.cvtColor(colors, cv2.COLOR_RGB2RGBA)
    rgba = cv2.multiply(rgba, cv2.merge([opacity] * 4), dtype=cv2.CV_8U)
    rgba[..., 3] = cv2.convertScaleAbs(opacity + (1 - opacity) * darkness, alpha=255)

    # A pinhole photo's border hides the object too. Lookups past the window are clamped to these pixels.
    is_hidden = cutout.is_hidden.copy()
    camera = view.camera
    if not camera.is_panorama:
        is_hidden[:, 0] |= window.left == 0
        is_hidden[:, -1] |= window.left + window.width == camera.width
        is_hidden[0] |= window.top == 0
        is_hidden[-1] |= window.top + window.height == camera.height
    grid_size = cutout.is_proxy.shape[::-1]
    visibility = (cv2.resize(is_hidden * np.float32(1), grid_size, interpolation=cv2.INTER_AREA) == 0) * 1.0
    if is_hidden.any():
        samples = cv2.resize(cv2.copyTo(rgba, cutout.mask), grid_size, interpolation=cv2.INTER_AREA)
        totals = propagate_samples(samples.astype(np.float32))
        inpainted = cv2.convertScaleAbs(totals / np.maximum(totals[..., 3:], 1e-20), alpha=255)
        cv2.copyTo(cv2.resize(inpainted, window[2:]), is_hidden.view(np.uint8), rgba)

    corners = SHAPE_PRIORS[cutout.track["category"]].vertices * cutout.proxy.size
    x, y = camera.project_directions(corners @ cutout.proxy.rotation.T + cutout.proxy.position).T
    in_image = (x >= 0) & (x <= camera.width) & (y >= 0) & (y <= camera.height)
    unoccluded = visibility[cutout.is_proxy].mean() if cutout.is_proxy.any() else 0.0
    return Sprite(
        track=cutout.track,
        time=view.objects.tracks.time,
        sequence=view.objects.sequence,
        camera=camera,
        proxy=cutout.proxy,
        window=window,
        rgba=rgba,
        visibility=cv2.blur(cv2.erode(visibility.astype(np.float32), np.ones((3, 3), np.uint8)), (3, 3)),
        completeness=float(in_image.mean() * unoccluded),
    )
