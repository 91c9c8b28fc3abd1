"""The intermediate buffers of a frame: one warped layer per source view, and the ground plane."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from stages.geometry.cameras import Camera
from stages.geometry.warp.projection import compute_reprojection_matrix
from stages.geometry.warp.source_view import SourceView
from stages.geometry.warp.view_selection import WeightedView

_MAX_GRID_CELLS = 416 * 240
_MIN_CAMERA_HEIGHT_M = 0.1
_NEUTRAL_GAINS = np.zeros(3, np.float32)
_NEIGHBORHOOD = np.ones((3, 3), np.uint8)


@dataclass(frozen=True, eq=False)
class Layers:
    """K source views, each warped into the same camera.

    Occlusion is resolved on a grid (h, w). Colors are compared on a coarse grid of half that size.
    """

    sources: Sequence[SourceView]
    weight: np.ndarray  # (K,) float32, as in WeightedView
    presence: np.ndarray  # (K,) float32, as in WeightedView
    matrices: np.ndarray  # (K, 3, 4) reprojection matrices from the coarse grid to each source
    inverse_depth: np.ndarray  # (K, h, w) float32, 1/z; negative where a layer is empty
    coarse_inverse_depth: np.ndarray  # (K, h/2, w/2)
    coarse_texels: np.ndarray  # (K, h/2, w/2) uint32; 0 where a layer is empty
    color_confidence: np.ndarray  # (K, h/2, w/2) float32, from `SourceView.sample_confidences`
    depth_confidence: np.ndarray  # (K, h/2, w/2) float32
    in_bounds: np.ndarray  # (K, h/2, w/2) float32; 0 where empty, and on the reflection past a photo's border

    @cached_property
    def opacity(self) -> np.ndarray:
        """The weight (K, h/2, w/2), from 0 to 1, of each coarse pixel in color comparisons."""
        return self.in_bounds * self.presence[:, None, None]

    def compute_observed_mask(self) -> np.ndarray:
        """Return a map (h, w) float32 that is 1 where a photo observes the pixel, without reflection."""
        is_observed = np.zeros(self.inverse_depth.shape[1:], bool)
        for inverse_depth, coarse_inverse_depth, in_bounds in zip(
            self.inverse_depth, self.coarse_inverse_depth, self.in_bounds, strict=True
        ):
            reflected = cv2.dilate(
                ((coarse_inverse_depth >= 0) & (in_bounds == 0)).view(np.uint8), _NEIGHBORHOOD
            )
            is_observed |= (inverse_depth >= 0) > cv2.resize(reflected, is_observed.shape[::-1]).view(bool)
        return is_observed.astype(np.float32)


@dataclass(frozen=True, eq=False)
class GroundLayer:
    """The road plane under a camera, rendered on the grid of its layers."""

    plane: np.ndarray  # (4,) as in DepthMap
    inverse_depth: np.ndarray  # (h, w) float32, 1/z of the plane; negative above the horizon
    elevation: np.ndarray  # (h, w) float32, the sine of each ray's angle above the plane
    ray_length: np.ndarray  # (h, w) float32, distance divided by z


def warp_layers(camera: Camera, selection: Sequence[WeightedView], sources: Sequence[SourceView]) -> Layers:
    """Warp each of `sources`, the preprocessed views of `selection`, into `camera`."""
    shape = compute_grid_shape(camera)
    coarse_shape = (shape[0] + 1) // 2, (shape[1] + 1) // 2
    count = len(sources)
    inverse_depth = np.empty((count, *shape), np.float32)
    coarse_inverse_depth = np.empty((count, *coarse_shape), np.float32)
    coarse_texels = np.zeros((count, *coarse_shape), np.uint32)
    confidences = np.empty((count, 3, *coarse_shape), np.float32)
    matrices = np.array(
        [compute_reprojection_matrix(source.camera, camera, coarse_shape) for source in sources]
    )
    for k, source in enumerate(sources):
        inverse_depth[k] = source.render_inverse_depth(camera, shape)
        cv2.resize(inverse_depth[k], coarse_shape[::-1], dst=coarse_inverse_depth[k])
        alpha = cv2.compare(coarse_inverse_depth[k], 0.0, cv2.CMP_GE)
        source.composite_colors(coarse_texels[k], camera, coarse_inverse_depth[k], alpha, _NEUTRAL_GAINS)
        source.sample_confidences(matrices[k], coarse_inverse_depth[k], confidences[k])
    weight, presence = np.array(
        [(selected.weight, selected.presence) for selected in selection], np.float32
    ).T
    return Layers(
        sources=sources,
        weight=weight,
        presence=presence,
        matrices=matrices,
        inverse_depth=inverse_depth,
        coarse_inverse_depth=coarse_inverse_depth,
        coarse_texels=coarse_texels,
        color_confidence=confidences[:, 0],
        depth_confidence=confidences[:, 1],
        in_bounds=confidences[:, 2],
    )


def render_ground_layer(camera: Camera, layers: Layers) -> GroundLayer:
    """Render the weighted mean of the sources' road planes into `camera`, on the grid of `layers`."""
    world_plane = layers.weight @ np.stack([source.ground for source in layers.sources])
    world_plane /= np.linalg.norm(world_plane[:3])
    plane = np.append(world_plane[:3] @ camera.rotation, world_plane[:3] @ camera.position + world_plane[3])
    grid_shape = layers.inverse_depth.shape[1:]
    y, x = (
        ((np.arange(cell_count, dtype=np.float32) + 0.5) / cell_count - 0.5) * (pixel_count / camera.focal)
        for cell_count, pixel_count in zip(grid_shape, (camera.height, camera.width), strict=True)
    )
    normal_x, normal_y, normal_z, camera_height = plane.tolist()
    rise = normal_x * x + (normal_y * y + normal_z)[:, None]
    ray_length = np.sqrt(x * x + (y * y + 1)[:, None])
    return GroundLayer(
        plane=plane,
        inverse_depth=rise * (-1 / max(camera_height, _MIN_CAMERA_HEIGHT_M)),
        elevation=rise / ray_length,
        ray_length=ray_length,
    )


def compute_grid_shape(camera: Camera) -> tuple[int, int]:
    """Return the rows and columns of the geometry grid of `camera`: its own, or fewer for a large image."""
    scale = math.sqrt(_MAX_GRID_CELLS / (camera.width * camera.height))
    if scale > 0.9:
        return camera.height, camera.width
    return max(1, round(camera.height * scale)), max(1, round(camera.width * scale))
