"""Rendering of a frame as the static street plus the recorded objects at the camera's capture time."""

import math
from collections.abc import Sequence
from dataclasses import replace
from threading import Lock
from weakref import WeakKeyDictionary

import numpy as np

from stages.geometry.cameras import Camera, Frame, View
from stages.geometry.instances import Traffic
from stages.geometry.warp import Renderer
from stages.geometry.warp.view_selection import select_views
from stages.objects.sprites import Sprite, decompose_view
from stages.objects.texturing import accumulate_sprite, composite_object, compute_lookups, select_mip_level
from stages.objects.timeline import ObjectState, compute_object_states, estimate_clock, iter_sprite_weights
from stages.objects.windows import Window
from stages.utils.jit import f32

_GRID_STEP_PX = 3  # the proxy is intersected at most this often, and interpolated in between
_MAX_GRID_CELLS = 80 * 50
_NEAR_PLANE_M = 0.3
_CLOCK_VIEW_COUNT = 4
_PASS_DURATION_S = 15.0  # nearby photos that are farther apart in time belong to different passes

# A view is decomposed once for all renderers, and the result is freed together with the view.
_layer_cache: WeakKeyDictionary[View, dict[Traffic, tuple[View, list[Sprite]]]] = WeakKeyDictionary()
_layer_cache_lock = Lock()


class SceneRenderer(Renderer):
    """Renders the street with the objects that `traffic` selects. It is thread-safe."""

    def __init__(self, sources: int = 4, traffic: Traffic = "recorded") -> None:
        super().__init__(sources)
        self.traffic = traffic

    def render(self, camera: Camera, views: Sequence[View]) -> Frame:
        """Render the pinhole `camera` from `views`. A view without `objects` is rendered as it is."""
        layers = [_get_layers(view, self.traffic) for view in views]
        frame = super().render(camera, [static_view for static_view, _ in layers])
        sprites = [sprite for _, view_sprites in layers for sprite in view_sprites]
        if not sprites:
            return frame
        states = compute_object_states(
            sprites, estimate_clock(camera, _select_clock_view(camera, views), views)
        )
        street_distance = frame.distance.copy()
        for state in sorted(states, key=lambda state: -math.dist(state.position, camera.position)):
            _draw_object(frame, street_distance, state)
        return frame


def _select_clock_view(camera: Camera, views: Sequence[View]) -> View:
    """Return the best view of the latest nearby pass, so that two passes side by side do not alternate."""
    selection = select_views(camera, [view for view in views if view.objects], _CLOCK_VIEW_COUNT)
    times = {item.view: item.view.objects.tracks.time for item in selection if item.view.objects}
    return next(view for view, time in times.items() if time > max(times.values()) - _PASS_DURATION_S)


def _get_layers(view: View, traffic: Traffic) -> tuple[View, list[Sprite]]:
    if not (view.objects and len(view.objects.tracks.rows)):
        return view, []
    with _layer_cache_lock:
        layers = _layer_cache.setdefault(view, {})
        if traffic not in layers:
            layers[traffic] = decompose_view(view, traffic)
        return layers[traffic]


def _draw_object(frame: Frame, street_distance: np.ndarray, state: ObjectState) -> None:
    """Composite one object over the color and the distance of `frame`."""
    camera = frame.camera
    rotation = camera.rotation.T @ state.rotation
    position = (state.position - camera.position) @ camera.rotation
    window = _find_visible_window(camera, state.earlier.bounds @ rotation.T + position)
    if not window:
        return
    proxy = replace(state.earlier.proxy, rotation=f32(rotation), position=f32(position))
    viewpoint = proxy.viewpoint
    if (proxy.planes[:, :3] @ viewpoint + proxy.planes[:, 3]).max() < 0:  # The camera is inside the object.
        return
    step = max(_GRID_STEP_PX, math.sqrt(window.width * window.height / _MAX_GRID_CELLS))
    surface = proxy.cast_rays(camera, window, window.compute_grid_shape(step))
    totals = np.zeros((window.height, window.width, 6), np.float32)
    for sprite, weight, partner, partner_fraction in iter_sprite_weights(state):
        lookups = compute_lookups(sprite, surface, viewpoint, weight, partner, partner_fraction)
        accumulate_sprite(select_mip_level(sprite, camera.focal, position), lookups, totals)
    corner = window.left, window.top
    composite_object(
        totals, surface, f32(state.opacity), corner, street_distance, (frame.rgb, frame.distance)
    )


def _find_visible_window(camera: Camera, points: np.ndarray) -> Window | None:
    """Return the pixels that the convex hull of `points` (N, 3), in camera axes, may cover."""
    if points[:, 2].max() < _NEAR_PLANE_M:
        return None
    size = np.array([camera.width, camera.height])
    pixels = points[:, :2] * camera.focal / np.maximum(points[:, 2:], _NEAR_PLANE_M / 10) + size / 2
    left, top = np.floor(pixels.min(axis=0)).clip(0, size).astype(int).tolist()
    right, bottom = np.ceil(pixels.max(axis=0)).clip(0, size).astype(int).tolist()
    return Window(left, top, right - left, bottom - top) if left < right and top < bottom else None
