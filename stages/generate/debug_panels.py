"""The layout of `--panels`: the warp and the output above, the references, the lookahead and a map below."""

import math
from collections.abc import Iterable, Iterator
from functools import cached_property

import cv2
import numpy as np
from scipy.spatial import KDTree

from stages.generate.trajectory import Trajectory
from stages.geometry import polylines
from stages.geometry.panorama import look
from stages.grounding import Reference, Street
from stages.grounding.chunk_schedule import ChunkReferences, render_warp_preview

Color = tuple[int, int, int]

_MAP_EXTENT_M = 90.0  # along the longer side of the map
_ROUTE_SPACING_M = 0.5
_FRUSTUM_LENGTH_M = 8
_SUBPIXEL_BITS = 4  # Without fractional coordinates, a moving map jitters.
_BACKGROUND_COLOR = (24, 28, 34)
_PHOTO_COLOR = (120, 130, 144)
_ROUTE_COLOR = (70, 120, 210)
_REFERENCE_COLOR = (255, 176, 60)
_LOOKAHEAD_COLOR = (90, 220, 160)
_WHITE = (255, 255, 255)


class PanelRenderer:
    """Lays out the frames of `trajectory` with their inputs from `street`, in images of `size` (W, H).

    The lower row has `reference_count` cells for references, one for the lookahead and one for the map.
    """

    def __init__(self, street: Street, trajectory: Trajectory, reference_count: int) -> None:
        width, height = trajectory.cameras.size
        cell_count = reference_count + 2
        self._street = street
        self._cameras = trajectory.cameras
        self._photos = trajectory.photos
        self._reference_count = reference_count
        self._cell_size = math.ceil(2 * width / cell_count), 2 * math.ceil(height / cell_count)
        self._font_scale = min(width, 2 * height) / 1200 + 0.12
        self.size = 2 * width, height + self._cell_size[1]

    def render_panels(self, frames: Iterable[tuple[np.ndarray, ChunkReferences]]) -> Iterator[np.ndarray]:
        """Yield one image of `size` for each of `frames`: an output (H, W, 3) uint8 with its chunk."""
        for index, (frame, chunk) in enumerate(frames):
            if index == chunk.frames.start:
                reference_cells = self._render_reference_cells(chunk)
            warp = render_warp_preview(self._street, self._cameras[index], self._cameras.size[0])
            upper_row = np.hstack([self._add_label(warp, "warp"), self._add_label(frame, "output")])
            lower_row = np.hstack([*reference_cells, self._render_map(chunk, index)])
            yield np.vstack([upper_row, lower_row[:, : self.size[0]]])

    @cached_property
    def _route_tree(self) -> KDTree:
        return KDTree(polylines.resample_polyline(self._cameras.positions[:, :2], _ROUTE_SPACING_M))

    @cached_property
    def _photo_tree(self) -> KDTree:
        return KDTree(self._photos.positions[:, :2])

    def _render_reference_cells(self, chunk: ChunkReferences) -> list[np.ndarray]:
        cells = [
            self._add_label(self._render_reference(reference), f"reference {number}", _REFERENCE_COLOR)
            for number, reference in enumerate(chunk.references, 1)
        ]
        empty_cell = self._add_label(self._create_cell(), "no reference", _PHOTO_COLOR)
        cells += [empty_cell] * (self._reference_count - len(cells))
        cells.append(self._add_label(self._render_reference(chunk.lookahead), "lookahead", _LOOKAHEAD_COLOR))
        return cells

    def _render_reference(self, reference: Reference) -> np.ndarray:
        """The image of `reference` has the network's resolution, which may be too low for a cell."""
        view = self._street.load_view(reference.id)
        rgb = look(view.rgb, view.camera, reference.camera.resize(*self._cameras.size))
        return cv2.resize(rgb, self._cell_size, interpolation=cv2.INTER_AREA)

    def _render_map(self, chunk: ChunkReferences, frame_index: int) -> np.ndarray:
        """North is up, and the camera is at the center."""
        image = self._create_cell()
        center = self._cameras.positions[frame_index, :2]
        pixels_per_m = max(self._cell_size) / _MAP_EXTENT_M
        line_width = math.ceil(pixels_per_m / 4)

        def to_pixels(positions: np.ndarray) -> list[list[int]]:
            offsets = (positions[..., :2].reshape(-1, 2) - center) * (pixels_per_m, -pixels_per_m)
            return np.rint((offsets + np.divide(self._cell_size, 2)) * 2**_SUBPIXEL_BITS).astype(int).tolist()

        def draw_circles(
            positions: np.ndarray, radius_m: float, color: Color, thickness: int = cv2.FILLED
        ) -> None:
            radius = round(radius_m * pixels_per_m * 2**_SUBPIXEL_BITS)
            for pixel in to_pixels(positions):
                cv2.circle(image, pixel, radius, color, thickness, cv2.LINE_AA, _SUBPIXEL_BITS)

        def find_visible(tree: KDTree) -> np.ndarray:
            return tree.data[tree.query_ball_point(center, _MAP_EXTENT_M)]

        draw_circles(find_visible(self._route_tree), 0.3, _ROUTE_COLOR)
        draw_circles(find_visible(self._photo_tree), 0.7, _PHOTO_COLOR)
        for reference in chunk.references:
            draw_circles(reference.camera.position, 1.1, _REFERENCE_COLOR)
        draw_circles(chunk.lookahead.camera.position, 2.0, _LOOKAHEAD_COLOR, line_width)
        heading = self._cameras.angles[frame_index, 0]
        edge_angles = np.radians(heading + np.array([-0.5, 0.5]) * self._cameras.hfov[frame_index])
        left, right = center + _FRUSTUM_LENGTH_M * np.column_stack([np.sin(edge_angles), np.cos(edge_angles)])
        frustum = np.array([to_pixels(np.array([left, center, right]))], np.int32)
        cv2.polylines(image, frustum, False, _WHITE, line_width, cv2.LINE_AA, _SUBPIXEL_BITS)
        draw_circles(center, 0.8, _WHITE)
        return self._add_label(image, f"{self._cameras.arc_lengths_m[frame_index]:.0f} m")

    def _create_cell(self) -> np.ndarray:
        return np.full((*self._cell_size[::-1], 3), _BACKGROUND_COLOR, np.uint8)

    def _add_label(self, rgb: np.ndarray, text: str, color: Color = _WHITE) -> np.ndarray:
        image = rgb.copy()
        font = cv2.FONT_HERSHEY_SIMPLEX
        (width, height), _ = cv2.getTextSize(text, font, self._font_scale, 1)
        margin = height // 2
        image[: height + 2 * margin, : width + 2 * margin] //= 4
        cv2.putText(image, text, (margin, margin + height), font, self._font_scale, color, 1, cv2.LINE_AA)
        return image
