"""Rendering of one frame from several photos with depth."""

from collections.abc import Sequence
from threading import Lock
from weakref import WeakKeyDictionary

import cv2
import numpy as np

from stages.errors import InputError
from stages.geometry.cameras import Camera, Frame, View
from stages.geometry.warp.blending import compute_blend_weights, compute_layer_alphas
from stages.geometry.warp.exposure import estimate_exposure_gains
from stages.geometry.warp.inpainting import inpaint_holes
from stages.geometry.warp.layers import Layers, render_ground_layer, warp_layers
from stages.geometry.warp.source_view import SourceView
from stages.geometry.warp.view_selection import select_views

_SKY_INVERSE_DEPTH = 1e-3  # 1/m; farther surfaces count as sky
_DILATION_KERNEL = np.ones((3, 3), np.uint8)  # an upsampled alpha extends this far into a layer's holes
_SKY_TO_SOLIDITY = np.interp(np.arange(256), [96, 160], [1, 0]).astype(np.float32)  # indexed by the sky mask

# A view is preprocessed once for all renderers, and the result is freed together with the view.
_source_cache: WeakKeyDictionary[View, SourceView] = WeakKeyDictionary()
_source_cache_lock = Lock()


class Renderer:
    """Renders pinhole frames by blending up to `sources` posed photos with depth. It is thread-safe."""

    def __init__(self, sources: int = 4) -> None:
        if sources < 1:
            raise InputError(f"sources is {sources}, but a frame needs at least 1 source photo.")
        self.sources = sources

    def render(self, camera: Camera, views: Sequence[View]) -> Frame:
        """Render the pinhole `camera` from the best of `views`. The frame depends on nothing else."""
        if camera.is_panorama:
            raise InputError("Only pinhole cameras can be rendered, but camera is a panorama (hfov is 360).")
        if not views:
            raise InputError("views is empty: there is no photo to render this camera from.")
        selection = select_views(camera, views, self.sources)
        layers = warp_layers(camera, selection, [_get_source_view(selected.view) for selected in selection])
        gains = estimate_exposure_gains(layers.coarse_texels, layers.opacity, layers.weight)
        ground = render_ground_layer(camera, layers)
        weights = compute_blend_weights(camera, layers, gains, ground)
        alphas, inverse_depth = compute_layer_alphas(weights, layers.inverse_depth)

        background, background_inverse_depth = inpaint_holes(layers, alphas, gains, inverse_depth, ground)
        np.copyto(inverse_depth, background_inverse_depth, where=inverse_depth < 0)

        rgba = _composite_layers(camera, layers, alphas, gains, background)
        # The meshes extend into the sky, so the photos' own sky masks decide where it is.
        sky = cv2.resize(cv2.extractChannel(rgba, 3), inverse_depth.shape[::-1])
        inverse_depth *= cv2.LUT(sky, _SKY_TO_SOLIDITY)
        _, inverse_depth = cv2.threshold(inverse_depth, _SKY_INVERSE_DEPTH, 0, cv2.THRESH_TOZERO)
        with np.errstate(divide="ignore"):
            distance = ground.ray_length / inverse_depth
        return Frame(
            camera=camera,
            rgb=cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB),
            distance=distance,
            seen=layers.compute_observed_mask(),
            ground=ground.plane,
        )


def _get_source_view(view: View) -> SourceView:
    with _source_cache_lock:
        if view not in _source_cache:
            _source_cache[view] = SourceView.from_view(view)
        return _source_cache[view]


def _composite_layers(
    camera: Camera, layers: Layers, alphas: np.ndarray, gains: np.ndarray, background: np.ndarray
) -> np.ndarray:
    """Return color and sky (H, W, 4) at full resolution. Each photo is sampled through its own depth."""
    rgba = cv2.resize(background, (camera.width, camera.height))
    for source, inverse_depth, alpha, source_gains in zip(
        layers.sources, layers.inverse_depth, alphas, gains, strict=True
    ):
        if cv2.hasNonZero(alpha):
            is_drawn = (inverse_depth >= 0).view(np.uint8)
            padded_depth = cv2.copyTo(inverse_depth, is_drawn, cv2.dilate(inverse_depth, _DILATION_KERNEL))
            source.composite_colors(rgba.view(np.uint32)[..., 0], camera, padded_depth, alpha, source_gains)
    return rgba
