"""Rendering of one image of a set of primitives, with its ground truth."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from stages.geometry.cameras import Camera, DepthMap, View
from stages.geometry.instances import MAX_INSTANCES, Instances
from stages.synth.culling import build_camera_grid, build_parallel_grid
from stages.synth.lighting import Lighting
from stages.synth.raycast import CONTACT_SHADOW_RADIUS_M
from stages.synth.shading import FrameBuffers, RayCamera, ShadingScene, render_pixels
from stages.synth.texture_atlas import TextureAtlas

_CENTER_OFFSET = np.zeros((1, 2))
_SUPERSAMPLE_OFFSETS = np.array([(0.12, 0.37), (-0.37, 0.12), (-0.12, -0.37), (0.37, -0.12)])
_MIN_EDGE_CONTRAST = 16  # Gray levels. A fainter edge is not worth supersampling.
_MIN_SHADOW_CASTER_HEIGHT_M = 0.2  # Lower primitives are paving.


@dataclass(frozen=True, eq=False)
class RenderedFrame:
    """One image with its ground truth. `distance` and the masks are sampled at the pixel centers."""

    camera: Camera
    rgb: np.ndarray  # (H, W, 3) uint8
    distance: np.ndarray  # (H, W) float32 meters along the ray; inf is sky
    moving: np.ndarray  # (H, W) bool; True on moving vehicles and pedestrians
    ground: np.ndarray  # (4,) ground plane, as in DepthMap
    instances: Instances  # The visible cars and pedestrians, parked or moving.
    object_ids: np.ndarray  # (N,) of the instances; equal in all frames of a clip, and odd for moving objects

    @property
    def depth(self) -> DepthMap:
        """The exact depth map, with full confidence in every pixel."""
        return DepthMap(
            distance=self.distance,
            confidence=np.ones_like(self.distance),
            usable=np.ones_like(self.moving),
            ground=self.ground,
        )

    def view(self, id: str) -> View:
        """Return the frame as a source view for the warp renderer, with the identifier `id`."""
        return View(id, self.camera, self.rgb, self.depth)


def render_frame(
    primitives: np.ndarray, atlas: TextureAtlas, lighting: Lighting, camera: Camera
) -> RenderedFrame:
    """Cast one ray through each pixel center of `camera`, then supersample the color of edge pixels."""
    camera_center = camera.position.astype(float)
    scene = _build_scene(primitives, atlas, lighting, camera_center)
    ray_camera = RayCamera(
        camera_to_world=np.column_stack([camera.rotation, camera_center]),
        is_panorama=camera.is_panorama,
        column_step=1 / camera.focal,
        row_step=math.pi / camera.height if camera.is_panorama else 1 / camera.focal,
    )
    shape = camera.height, camera.width
    buffers = FrameBuffers(
        rgb=np.empty((*shape, 3), np.uint8),
        distance=np.empty(shape, np.float32),
        primitive_index=np.empty(shape, np.int32),
        region_id=np.empty(shape, np.int32),
    )
    render_pixels(scene, ray_camera, buffers, np.ones(shape, bool), _CENTER_OFFSET)
    render_pixels(scene, ray_camera, buffers, _detect_edges(buffers), _SUPERSAMPLE_OFFSETS)
    buffers.distance[buffers.primitive_index < 0] = np.inf
    instances, object_ids = _label_instances(primitives, buffers.primitive_index)
    return RenderedFrame(
        camera=camera,
        rgb=buffers.rgb,
        distance=buffers.distance,
        moving=np.append(primitives["is_moving"] > 0, False)[buffers.primitive_index],
        ground=np.append(camera.rotation[2], camera_center[2]).astype(np.float32),
        instances=instances,
        object_ids=object_ids,
    )


def _label_instances(primitives: np.ndarray, primitive_index: np.ndarray) -> tuple[Instances, np.ndarray]:
    """Return the objects in `primitive_index` (H, W), which is -1 for the sky, and their ids (N,)."""
    primitive_object_ids = 2 * primitives["object_id"] + primitives["is_moving"]
    pixel_counts = np.bincount(primitive_index.ravel() + 1, minlength=len(primitives) + 1)[1:]
    areas = np.bincount(primitive_object_ids, pixel_counts * (primitives["object_id"] > 0))
    object_ids = np.argsort(-areas, kind="stable")[: min(np.count_nonzero(areas), MAX_INSTANCES)]
    labels_by_id = np.zeros(len(areas), np.uint8)
    labels_by_id[object_ids] = np.arange(1, len(object_ids) + 1)
    categories_by_id = np.zeros(len(areas), np.uint8)
    categories_by_id[primitive_object_ids] = primitives["category"]
    instances = Instances(
        labels=np.append(labels_by_id[primitive_object_ids], np.uint8(0))[primitive_index],
        categories=categories_by_id[object_ids],
        scores=np.ones(len(object_ids), np.float32),
    )
    return instances, object_ids


def _build_scene(
    primitives: np.ndarray, atlas: TextureAtlas, lighting: Lighting, camera_center: np.ndarray
) -> ShadingScene:
    top_heights = primitives["to_world"][:, 2, 3] + primitives["half_size"][:, 2]
    caster_indices = np.flatnonzero((top_heights > _MIN_SHADOW_CASTER_HEIGHT_M) & (not lighting.is_overcast))
    # Large primitives come first, because a shadow ray stops at its first hit.
    caster_indices = caster_indices[np.argsort(-primitives["half_size"][caster_indices].prod(axis=1))]
    contact_indices = np.flatnonzero(primitives["contact_shadow"])
    return ShadingScene(
        primitives=primitives,
        atlas=atlas,
        lighting=lighting,
        camera_center=tuple(camera_center),
        camera_grid=build_camera_grid(primitives, camera_center),
        shadow_grid=build_parallel_grid(
            primitives, caster_indices, camera_center, lighting.sun_direction, 0.0
        ),
        contact_grid=build_parallel_grid(
            primitives, contact_indices, camera_center, (0.0, 0.0, 1.0), 1.5 * CONTACT_SHADOW_RADIUS_M
        ),
    )


def _detect_edges(buffers: FrameBuffers) -> np.ndarray:
    """Return the mask (H, W) of pixels that differ visibly from a neighbor in another region."""
    gray = cv2.cvtColor(buffers.rgb, cv2.COLOR_RGB2GRAY).astype(np.int16)
    edge_mask = np.zeros(gray.shape, bool)
    for pixels, neighbors in (np.s_[1:], np.s_[:-1]), (np.s_[:, 1:], np.s_[:, :-1]):
        is_boundary = buffers.region_id[pixels] != buffers.region_id[neighbors]
        is_edge = is_boundary & (np.abs(gray[pixels] - gray[neighbors]) > _MIN_EDGE_CONTRAST)
        edge_mask[pixels] |= is_edge
        edge_mask[neighbors] |= is_edge
    return edge_mask
