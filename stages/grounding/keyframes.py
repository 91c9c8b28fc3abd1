"""Retrieval for view interpolation, where a few sparse keyframes are the only photos."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np

from stages.geometry.cameras import Camera, View
from stages.geometry.panorama import look, reproject_mask
from stages.geometry.warp import Renderer
from stages.grounding.retriever import Reference

_CANDIDATE_COUNT = 4


class KeyframeRetriever:
    """Retrieves from `keyframe_views` with the interface of `Street`.

    `keyframe_views` maps indices into the path `cameras` to the photos that were taken at those positions.
    """

    def __init__(self, cameras: Sequence[Camera], keyframe_views: Mapping[int, View]) -> None:
        self.cameras = cameras
        self._views = keyframe_views
        self._frame_indices = sorted(keyframe_views)
        self._positions = np.array([cameras[index].position for index in self._frame_indices])

    @cached_property
    def images(self) -> dict[int, np.ndarray]:
        """The image (H, W, 3) uint8 of each keyframe in its camera, by frame index."""
        return {
            index: self._render_keyframe(view, self.cameras[index]) for index, view in self._views.items()
        }

    def views(self, cameras: Iterable[Camera]) -> list[View]:
        """Return the four nearest keyframes of each of `cameras`, without duplicates."""
        frame_indices = dict.fromkeys(
            index for camera in cameras for index in self._sort_keyframes(camera)[:_CANDIDATE_COUNT]
        )
        return [self._views[index] for index in frame_indices]

    def references(self, cameras: Sequence[Camera], count: int) -> list[Reference]:
        """Return the `count` keyframes nearest to the middle of `cameras`, in the order of the path."""
        frame_indices = self._sort_keyframes(cameras[len(cameras) // 2])[:count]
        return [self._create_reference(index) for index in sorted(frame_indices)]

    def lookahead(self, camera: Camera) -> Reference:
        """Return the later of the two keyframes nearest to `camera`."""
        return self._create_reference(max(self._sort_keyframes(camera)[:2]))

    def _render_keyframe(self, view: View, camera: Camera) -> np.ndarray:
        """Reproject the photo itself, and replace its ego vehicle with a render from its neighbors."""
        image = look(view.rgb, view.camera, camera)
        is_invalid = reproject_mask(~view.depth.usable, view.camera, camera)
        if is_invalid.any():
            image[is_invalid] = Renderer().render(camera, self.views([camera])).rgb[is_invalid]
        return image

    def _sort_keyframes(self, camera: Camera) -> list[int]:
        """Return the frame indices of all keyframes, nearest to `camera` first."""
        distances = np.linalg.norm(self._positions - camera.position, axis=1)
        return [self._frame_indices[index] for index in distances.argsort()]

    def _create_reference(self, frame_index: int) -> Reference:
        return Reference(
            id=self._views[frame_index].id,
            camera=self.cameras[frame_index],
            rgb=self.images[frame_index],
            camera_index=0,
        )
