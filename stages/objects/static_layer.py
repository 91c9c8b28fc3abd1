"""The street behind the objects of a photo: the road and the walls, continued with their texture."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from stages.geometry.cameras import View
from stages.geometry.warp.inpainting import propagate_samples
from stages.objects.windows import Window, read_window, write_window

_DEPTH_MARGIN_CELLS = 2  # stereo spreads an object's depth this far past its outline
_FILL_CELL_RAD = 0.012  # the resolution of the smooth fill
_MIN_FILL_WIDTH = 128
_ROAD_TOLERANCE = 0.15  # of the inverse distance
_ROAD_CELL_M = 0.1, 2.0  # across and along the road
_ROAD_GRID_SIZE = 256, 40
_ROAD_CHROMA_TOLERANCE = 20.0
_DETAIL_SIGMA = 0.1  # of the height of a hole: finer texture is copied from beside the hole
_ROAD_GRAIN_PX = 5  # only the grain of the road is copied, since a copied marking would be wrong
_MAX_DETAIL = 25, 4  # gray levels, on walls and on the road


@dataclass(frozen=True, eq=False)
class Hole:
    """The pixels that one object and its contact shadow cover in a photo."""

    window: Window
    mask: np.ndarray  # (height, width) uint8, 0 or 1
    far_distance: float  # meters to the far side of the object; the street behind it is no nearer
    direction: np.ndarray  # (3,) of the object's length, in camera axes
    length_m: float


def remove_objects(view: View, holes: Sequence[Hole]) -> View:
    """Return `view` with color and depth filled into `holes`, which become its `inpainted` pixels."""
    hole_mask = np.zeros(view.rgb.shape[:2], np.uint8)
    far_distances = np.zeros_like(hole_mask)  # whole meters
    for hole in holes:
        write_window(hole_mask, hole.window, read_window(hole_mask, hole.window) | hole.mask)
        distances = hole.mask * np.uint8(np.clip(hole.far_distance, 1, 255))
        write_window(
            far_distances, hole.window, np.maximum(read_window(far_distances, hole.window), distances)
        )
    depth = view.depth
    far_distances = cv2.resize(far_distances, depth.distance.shape[::-1], interpolation=cv2.INTER_NEAREST)
    far_distances = cv2.dilate(far_distances, np.ones((2 * _DEPTH_MARGIN_CELLS + 1,) * 2, np.uint8))
    smooth, inverse_distance = _fill_smoothly(view, far_distances, _estimate_road_direction(holes))

    rgb = view.rgb.copy()
    is_invalid = cv2.resize(
        (~depth.usable).view(np.uint8), hole_mask.shape[::-1], interpolation=cv2.INTER_NEAREST
    )
    unknown_mask = hole_mask | is_invalid
    for hole in holes:
        _paint_hole(view.rgb, unknown_mask, smooth, hole, rgb)
    is_filled = far_distances > 0
    distance = depth.distance.copy()
    filled = cv2.resize(inverse_distance, distance.shape[::-1])[is_filled]
    distance[is_filled] = np.where(filled > 2e-3, 1 / np.maximum(filled, 2e-3), np.inf)
    confidence = np.where(is_filled, np.float32(0), depth.confidence)
    inpainted = cv2.resize(hole_mask, distance.shape[::-1], interpolation=cv2.INTER_NEAREST)
    return replace(
        view,
        rgb=rgb,
        depth=replace(depth, distance=distance, confidence=confidence),
        objects=None,
        inpainted=inpainted > 0,
    )


def _estimate_road_direction(holes: Sequence[Hole]) -> np.ndarray:
    """Return the dominant axis (3,) of the removed objects, most of all of the long and near ones."""
    axes = np.array([hole.direction * hole.length_m / hole.far_distance for hole in holes]).reshape(-1, 3)
    return np.linalg.eigh(axes.T @ axes).eigenvectors[:, -1]


def _extend_road(colors: np.ndarray, points: np.ndarray, is_known: np.ndarray) -> np.ndarray:
    """Return road colors (h, w, 3) at `points` (h, w, 2), in meters across and along the road.

    The known `colors` (h, w, 4) are propagated on a top-down grid whose cells are long and narrow, so that
    curbs, sidewalks and lane markings continue along the road.
    """
    columns, rows = _ROAD_GRID_SIZE
    coordinates = (points / _ROAD_CELL_M + np.divide(_ROAD_GRID_SIZE, 2)).clip(0, (columns - 1, rows - 1))
    x, y = np.rint(coordinates[is_known]).astype(int).T
    samples = colors[is_known]
    # A color that is rare on the road, such as the ego vehicle's or a lamp's, is not spread.
    chroma = samples[:, :3] - samples[:, :3].mean(axis=1, keepdims=True)
    deviations = np.abs(chroma - np.median(chroma[::7], axis=0)).sum(axis=1)
    samples *= (1 / (1 + (deviations / _ROAD_CHROMA_TOLERANCE) ** 4))[:, None]
    sums = np.dstack([np.bincount(y * columns + x, channel, rows * columns) for channel in samples.T])
    sums = sums.reshape(rows, columns, 4).astype(np.float32)
    totals = propagate_samples(sums / np.maximum(sums[..., 3:], 1))
    grid = totals[..., :3] / np.maximum(totals[..., 3:], 1e-20)
    return cv2.remap(grid, coordinates.astype(np.float32), None, cv2.INTER_LINEAR)


def _fill_smoothly(
    view: View, far_distances: np.ndarray, road_direction: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return color and road fraction (h, w, 4) uint8, and inverse distance (h, w), on a coarse grid.

    The road continues along its plane in the road's colors, up to the continuation of the surfaces above it.
    """
    depth = view.depth
    camera = view.camera
    width = min(
        max(round(camera.width / camera.focal / _FILL_CELL_RAD), _MIN_FILL_WIDTH), depth.distance.shape[1]
    )
    height = max(1, round(width * camera.height / camera.width))

    def sample_cells(image: np.ndarray) -> np.ndarray:
        return cv2.resize(image, (width, height), interpolation=cv2.INTER_NEAREST)

    far_distances = sample_cells(
        cv2.dilate(far_distances, np.ones((depth.distance.shape[1] // width | 1,) * 2, np.uint8))
    )
    inverse_distance = 1 / sample_cells(depth.distance)
    rays = camera.resize(width, height).compute_rays()
    road = depth.compute_road_inverse_distance(rays)
    colors = cv2.cvtColor(cv2.resize(view.rgb, (width, height)), cv2.COLOR_RGB2RGBA).astype(np.float32)
    colors[..., 3] = 1
    is_known = (far_distances == 0) & (cv2.erode(sample_cells(depth.usable.view(np.uint8)), None) > 0)
    is_road = inverse_distance < road * (1 + _ROAD_TOLERANCE)

    def propagate_values(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        totals = propagate_samples(values * weights[..., None].astype(np.float32))
        return totals[..., :-1] / np.maximum(totals[..., -1:], 1e-20)

    # The sky is a poor guess for what a vehicle hides, and so is a near pole.
    wall_weights = (is_known & ~is_road) * np.where(inverse_distance > 0, 1, 0.02) + 1e-9
    wall = propagate_values(np.dstack([inverse_distance, colors[..., 3]]), wall_weights)[..., 0]
    wall = np.minimum(wall, 1 / np.maximum(far_distances, np.float32(1)))
    road_fraction = np.clip((road / np.maximum(wall, 1e-3) - 0.9) * 5, 0, 1)[..., None]
    road_axes = np.column_stack([np.cross(road_direction, depth.ground[:3]), road_direction]).astype(
        np.float32
    )
    road_points = rays @ road_axes / np.maximum(road, 1e-2)[..., None]
    wall_colors = propagate_values(colors, wall_weights)
    is_known_road = is_known & is_road & (road > 1e-2)
    road_colors = _extend_road(colors, road_points, is_known_road) if is_known_road.any() else wall_colors
    smooth = wall_colors + road_fraction * (road_colors - wall_colors)
    road_fraction[is_known] = is_road[is_known, None]
    return cv2.convertScaleAbs(np.dstack([smooth, 255 * road_fraction])), np.maximum(wall, road)


def _paint_hole(
    photo: np.ndarray, unknown_mask: np.ndarray, smooth: np.ndarray, hole: Hole, output: np.ndarray
) -> None:
    """Write the `smooth` fill of a `hole` to `output`, with detail mirrored from the same kind of surface."""
    left, top, width, height = cv2.boundingRect(hole.mask)
    if not width:
        return
    inner = Window(hole.window.left + left, hole.window.top + top, width, height)
    outer_top = max(0, inner.top - height)
    outer = Window(inner.left, outer_top, width, min(len(photo), inner.top + 2 * height) - outer_top)
    start = inner.top - outer_top
    scale_y, scale_x = np.divide(smooth.shape[:2], photo.shape[:2])
    left_column = outer.left % photo.shape[1]
    if left_column + width > photo.shape[1]:  # The hole crosses the seam of a panorama.
        smooth = np.hstack([smooth, smooth])
    transform = [
        [scale_x, 0, (left_column + 0.5) * scale_x - 0.5],
        [0, scale_y, (outer.top + 0.5) * scale_y - 0.5],
    ]
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    fill = cv2.warpAffine(
        smooth, np.array(transform), outer[2:], flags=flags, borderMode=cv2.BORDER_REPLICATE
    )
    is_road = fill[..., 3] > 127
    is_known = read_window(unknown_mask, outer) == 0
    colors = read_window(photo, outer)
    np.copyto(colors, fill[..., :3], where=~is_known[..., None])

    rows = slice(start, start + height)
    painted = fill[rows, :, :3].astype(np.int16)
    for on_road, source in (False, slice(0, start)), (True, slice(start + height, None)):
        if len(colors[source]):
            kernel_size = _ROAD_GRAIN_PX if on_road else 2 * round(2 * _DETAIL_SIGMA * height) + 1
            detail = cv2.subtract(
                colors[source], cv2.blur(colors[source], (kernel_size,) * 2), dtype=cv2.CV_16S
            )
            patch = detail * (is_known[source] & (is_road[source] == on_road))[..., None]
            padding = (height, 0) if on_road else (0, height)
            mirrored = cv2.copyMakeBorder(patch, *padding, 0, 0, cv2.BORDER_REFLECT)
            mirrored = mirrored[:height] if on_road else mirrored[-height:]
            limit = _MAX_DETAIL[on_road]
            painted += mirrored.clip(-limit, limit) * (is_road[rows] == on_road)[..., None]
    result = read_window(output, inner)
    mask = hole.mask[top : top + height, left : left + width]
    write_window(output, inner, cv2.copyTo(painted.clip(0, 255).astype(np.uint8), mask, result))
