"""Retrieval-augmented conditioning: the retrieval and rendering, which need no network.

Training and generation both use it. `encoding` converts its results to tensors.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch

from stages.geometry.cameras import Camera, Frame
from stages.geometry.splatting import SplatRenderer
from stages.geometry.warp import Renderer
from stages.grounding import Reference, Street, render_path
from stages.grounding.anchored_retrieval import (
    ReferenceSlots,
    retrieve_anchored_references,
    retrieve_forward_reference,
)
from stages.grounding.chunk_schedule import ChunkSchedule
from stages.grounding.keyframes import KeyframeRetriever
from stages.model.config import FRAMES_PER_LATENT, Layout
from stages.rollout.options import ImagesByCamera

Retriever = Street | KeyframeRetriever

_DEFAULT_CAMERA_HEIGHT_M = 2.0


class ConditionBuilder:
    """Retrieves references from `street` and renders them for a model with `layout`.

    If `layout.splat` is set, the warp is splatted on `device`, by gsplat if `use_gsplat` is set. With
    `warp_images`, the warp instead contains those images at their cameras and is empty elsewhere. `guides`
    may supply the guide of every camera if the caller has already rendered them. With `use_objects`, both
    renders show the objects that the `traffic` of a `Street` selects, and otherwise the photos as they are.
    """

    def __init__(
        self,
        street: Retriever,
        layout: Layout,
        *,
        device: torch.device | str = "cpu",
        use_gsplat: bool = False,
        use_objects: bool = False,
        warp_images: ImagesByCamera | None = None,
        guides: Mapping[Camera, Frame] | None = None,
    ) -> None:
        self._street = street
        self._layout = layout
        self._warp_images = warp_images
        self._guides = guides
        create_renderer = street.create_renderer if use_objects and isinstance(street, Street) else Renderer
        self._guide_renderer = create_renderer()
        self._warp_renderer = (
            SplatRenderer(torch.device(device), use_gsplat=use_gsplat)
            if layout.splat
            else create_renderer(sources=1)
        )

    def render_guides(self, cameras: Sequence[Camera]) -> list[Frame]:
        """Render each of `cameras` at its full size, blended from several photos."""
        if self._guides is not None:
            return [self._guides[camera] for camera in cameras]
        return list(render_path(self._street, cameras, self._guide_renderer))

    def render_geometric_references(self, cameras: Sequence[Camera]) -> list[Frame]:
        """Warp the nearest photo into each of `cameras`, at the layout's width (geometric referencing)."""
        if self._warp_images is not None:
            return [create_flat_frame(camera, self._warp_images.get(camera)) for camera in cameras]
        return list(render_path(self._street, map(self._resize_camera, cameras), self._warp_renderer))

    def retrieve_semantic_references(
        self, cameras: Sequence[Camera], max_count: int | None = None
    ) -> ReferenceSlots:
        """Retrieve up to K, or `max_count`, references for the chunk of `cameras` (semantic referencing)."""
        layout = self._layout
        cameras = [self._resize_camera(camera) for camera in cameras]
        count = layout.references if max_count is None else min(max_count, layout.references)
        if layout.anchored:
            distinct_cameras = cameras[layout.padding_slot_count :]
            return retrieve_anchored_references(self._street, distinct_cameras, layout.references)[:count]
        return self._street.references(cameras, count)

    def retrieve_lookahead_sink(self, camera: Camera) -> Reference:
        """Retrieve the image of the virtual lookahead sink for a chunk that ends at `camera`."""
        camera = self._resize_camera(camera)
        if self._layout.anchored:
            return retrieve_forward_reference(self._street, camera)
        return self._street.lookahead(camera)

    def _resize_camera(self, camera: Camera) -> Camera:
        width = self._layout.width
        return camera.resize(width, 2 * math.ceil(camera.height * width / camera.width / 2))


def create_chunk_schedule(layout: Layout) -> ChunkSchedule:
    """Return the schedule by which a model with `layout` divides a video into chunks."""
    return ChunkSchedule(
        slots=FRAMES_PER_LATENT * layout.length,
        lead_in=FRAMES_PER_LATENT - 1,
        references=layout.references,
        history_slots=FRAMES_PER_LATENT * layout.overlap,
    )


def create_flat_frame(camera: Camera, rgb: np.ndarray | None = None) -> Frame:
    """Return a frame at infinite distance that shows `rgb` (H, W, 3), or else gray that no photo covers."""
    shape = camera.height, camera.width
    return Frame(
        camera=camera,
        rgb=np.full((*shape, 3), 128, np.uint8) if rgb is None else rgb,
        distance=np.full(shape, np.inf, np.float32),
        seen=np.full(shape, rgb is not None, np.float32),
        ground=np.append(camera.rotation[2], _DEFAULT_CAMERA_HEIGHT_M),
    )
