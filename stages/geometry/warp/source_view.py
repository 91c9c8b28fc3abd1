"""Preprocessing of a photo for warping, which is done once per view."""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np

from stages.geometry.cameras import Camera, View
from stages.geometry.warp.mesh import Mesh, build_mesh
from stages.geometry.warp.projection import NormalizedFocal, get_normalized_focal, project_span
from stages.geometry.warp.rasterizer import close_cracks, rasterize_mesh
from stages.geometry.warp.texture_sampling import Texture, build_texture, composite_texture
from stages.utils.jit import f32, jit_kernel

ELEVATION_BIN_COUNT = 32
"""The bins of an elevation profile: equal steps in the sine of the elevation, from nadir to zenith."""

_PROFILE_IMAGE_WIDTH = 96
_INVALID = -1.0  # the inverse distance of the ego vehicle, logos and padding
_BORDER_EXTENSION = 0.12  # of the width and the height
_SKY_DILATION_RAD = 0.008
_FEATHER_RAD = 0.025
_INPAINTED_CONFIDENCE = 0.01  # any photo that sees behind a removed object outweighs its inpainting


@dataclass(frozen=True, eq=False)
class SourceView:
    """A photo in the form in which the renderer warps it."""

    camera: Camera
    mesh: Mesh
    texture: Texture  # its fourth channel is 255 on the sky
    max_inverse_distance: np.ndarray  # (h, w) float32 of the nearest surface around a cell; 1000 if invalid
    confidences: np.ndarray  # (h, w, 2) uint8: the confidence in each color, then in its depth
    elevation_profile: np.ndarray  # (ELEVATION_BIN_COUNT, 4) float32: mean color and inverse distance
    ground: np.ndarray  # (4,) the road plane in world axes: normal · p + offset is the height of a point p

    @classmethod
    def from_view(cls, view: View) -> "SourceView":
        """Build the mesh, mipmaps and confidence maps of `view`."""
        camera = view.camera
        depth = view.depth
        inverse_distance = _preprocess_depth(view)
        depth_confidence = cv2.blur(cv2.convertScaleAbs(depth.confidence, alpha=255), (7, 7))
        occluders = np.where(inverse_distance < 0, f32(1e3), inverse_distance)
        return cls(
            camera=camera,
            mesh=build_mesh(*_extend_borders(view, inverse_distance), depth.ground[3]),
            texture=build_texture(view.rgb, np.isinf(depth.distance) * np.uint8(255), camera.is_panorama),
            max_inverse_distance=cv2.dilate(occluders, np.ones((5, 5), np.uint8)),
            confidences=cv2.merge([_compute_color_confidence(view, inverse_distance), depth_confidence]),
            elevation_profile=_compute_elevation_profile(view),
            ground=depth.compute_world_ground(camera),
        )

    def render_inverse_depth(self, target: Camera, shape: tuple[int, int]) -> np.ndarray:
        """Return 1/z of this photo's surfaces in `target`, on a grid of `shape`; negative where empty."""
        return close_cracks(rasterize_mesh(self.mesh, self.camera, target, shape))

    def composite_colors(
        self,
        canvas: np.ndarray,
        target: Camera,
        inverse_depth: np.ndarray,
        alpha: np.ndarray,
        gains: np.ndarray,
    ) -> None:
        """Composite this photo over the `canvas` of `target`, as `composite_texture` describes."""
        composite_texture(canvas, self.texture, self.camera, target, inverse_depth, alpha, gains)

    def sample_confidences(self, matrix: np.ndarray, inverse_depth: np.ndarray, output: np.ndarray) -> None:
        """Sample the confidence maps at `inverse_depth` (h, w), through a reprojection `matrix`.

        `output` (3, h, w) receives the color confidence, the depth confidence and 1 for points inside the
        photo, and zeros elsewhere.
        """
        scratch = np.empty((3, inverse_depth.shape[1]), np.float32)
        focal = get_normalized_focal(self.camera)
        _sample_confidences(self.confidences, matrix, focal, inverse_depth, scratch, output)


def _preprocess_depth(view: View) -> np.ndarray:
    """Return the inverse distance (h, w) float32 of `view`, adjusted so that depth errors are least visible.

    A strip of background that moves with an object is hard to see, whereas a strip of the object that stays
    on the background is a visible crack. Surfaces are therefore dilated into the sky.
    """
    depth = view.depth
    inverse_distance = np.where(depth.usable, 1 / np.maximum(depth.distance, 0.05), 0).astype(np.float32)
    # The mesh dilates by one cell, which is enough for a panorama.
    if not view.camera.is_panorama:
        dilated = cv2.dilate(inverse_distance, _create_square(_SKY_DILATION_RAD / _get_cell_angle(view)))
        np.copyto(inverse_distance, dilated, where=inverse_distance == 0)
    # This margin keeps the color of the ego vehicle out of interpolated and downsampled pixels.
    inverse_distance[cv2.erode(depth.usable.view(np.uint8), _create_square(2)) == 0] = _INVALID
    return inverse_distance


def _extend_borders(view: View, inverse_distance: np.ndarray) -> tuple[Camera, np.ndarray]:
    """Extrapolate a pinhole photo's surfaces and road past its borders. Return the wider camera and map."""
    camera = view.camera
    if camera.is_panorama:
        return camera, inverse_distance
    height, width = inverse_distance.shape
    margin_x = round(_BORDER_EXTENSION * width)
    margin_y = round(_BORDER_EXTENSION * height)
    image_width = round(camera.width * (1 + 2 * margin_x / width))
    image_height = round(camera.height * (1 + 2 * margin_y / height))
    hfov = 2 * math.degrees(math.atan(image_width / 2 / camera.focal))
    camera = replace(camera, width=image_width, height=image_height, hfov=hfov)

    def pad_map(values: np.ndarray, border_type: int) -> np.ndarray:
        return cv2.copyMakeBorder(values, margin_y, margin_y, margin_x, margin_x, border_type)

    extended = cv2.blur(pad_map(np.maximum(inverse_distance, 0), cv2.BORDER_REPLICATE), (9, 9))
    y, x = (
        (np.arange(cell_count, dtype=np.float32) + 0.5) * pixel_count / cell_count
        for cell_count, pixel_count in zip(extended.shape, (image_height, image_width), strict=True)
    )
    ground = view.depth.ground.astype(np.float32)
    road = camera.unproject_pixels(x[None], y[:, None]) @ ground[:3] / -max(ground[3], 0.1)
    extended = np.maximum(extended, road)
    extended[pad_map(inverse_distance, cv2.BORDER_REFLECT) < 0] = _INVALID
    extended[margin_y : margin_y + height, margin_x : margin_x + width] = inverse_distance
    return camera, extended


def _compute_color_confidence(view: View, inverse_distance: np.ndarray) -> np.ndarray:
    """Return a map (h, w) uint8 that fades out toward borders and invalid pixels, which hides seams."""
    height, width = inverse_distance.shape
    cell_angle = _get_cell_angle(view)
    padding = 0 if view.camera.is_panorama else 1
    is_valid = np.pad(inverse_distance >= 0, padding).view(np.uint8)
    border_distance = cv2.distanceTransform(is_valid, cv2.DIST_L2, 3)
    border_distance = border_distance[padding : padding + height, padding : padding + width]
    feather = np.minimum(border_distance, _FEATHER_RAD / cell_angle) * (cell_angle / _FEATHER_RAD)
    confidence = feather * feather
    if view.inpainted is not None:
        confidence[view.inpainted] *= _INPAINTED_CONFIDENCE
    return cv2.convertScaleAbs(confidence, alpha=255)


def _compute_elevation_profile(view: View) -> np.ndarray:
    """Return the mean color and inverse distance per elevation above the road: the prior of inpainting."""
    size = _PROFILE_IMAGE_WIDTH, max(1, round(_PROFILE_IMAGE_WIDTH * view.camera.height / view.camera.width))
    rgb, distance, valid_mask = (
        cv2.resize(image, size, interpolation=cv2.INTER_NEAREST)
        for image in (view.rgb, view.depth.distance, view.depth.usable.view(np.uint8))
    )
    sines = (view.camera.resize(*size).compute_rays() @ view.depth.ground[:3])[valid_mask > 0]
    values = np.dstack([rgb, 1 / np.maximum(distance, 1)])[valid_mask > 0]
    if not len(values):
        return np.tile(np.array([128, 128, 128, 0], np.float32), (ELEVATION_BIN_COUNT, 1))
    bins = np.minimum((sines + 1) * (ELEVATION_BIN_COUNT / 2), ELEVATION_BIN_COUNT - 1).astype(int)
    observed_bins = np.unique(bins)
    means = [values[bins == index].mean(axis=0) for index in observed_bins]
    # Elevations above the top of the photo take the mean of its sky.
    is_sky = values[:, 3] == 0
    if is_sky.any():
        observed_bins = np.append(observed_bins, observed_bins[-1] + 2)
        means.append(values[is_sky].mean(axis=0))
    all_bins = np.arange(ELEVATION_BIN_COUNT)
    channels = [np.interp(all_bins, observed_bins, channel) for channel in np.transpose(means)]
    return np.column_stack(channels).astype(np.float32)


def _get_cell_angle(view: View) -> float:
    """Return the angle in radians of one cell of the depth map."""
    return view.camera.width / view.depth.distance.shape[1] / view.camera.focal


def _create_square(radius: float) -> np.ndarray:
    return np.ones((2 * round(radius) + 1,) * 2, np.uint8)


@jit_kernel
def _sample_confidences(
    confidences: np.ndarray,
    matrix: np.ndarray,
    focal: NormalizedFocal,
    inverse_depth: np.ndarray,
    projected: np.ndarray,
    output: np.ndarray,
) -> None:
    max_row = f32(confidences.shape[0] - 0.01)
    max_column = f32(confidences.shape[1] - 0.01)
    height, width = inverse_depth.shape
    for y in range(height):
        project_span(matrix, focal, np.int64(0), y, inverse_depth[y], projected)
        for x in range(width):
            u = projected[0, x]
            v = projected[1, x]
            is_inside = (inverse_depth[y, x] >= f32(0)) & (min(u, v) >= f32(0)) & (max(u, v) <= f32(1))
            projected[0, x], projected[1, x] = (
                (u * max_column, v * max_row) if is_inside else (f32(0), f32(0))
            )
            output[2, y, x] = f32(is_inside)
        for x in range(width):
            row = np.uint32(projected[1, x])
            column = np.uint32(projected[0, x])
            scale = output[2, y, x] * f32(1 / 255)
            color_confidence = f32(confidences[row, column, 0]) * scale
            depth_confidence = f32(confidences[row, column, 1]) * scale
            output[0, y, x] = color_confidence
            output[1, y, x] = depth_confidence
