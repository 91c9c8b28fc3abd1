"""The forward pass of a warp: a photo's mesh is rasterized into the depth buffer of another camera."""

import math
from typing import Any

import cv2
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from stages.geometry.cameras import Camera
from stages.geometry.warp.mesh import Mesh
from stages.utils.jit import f32, jit_inline, jit_kernel

_EMPTY = -1.0  # the inverse depth of a pixel that no triangle covers
_NEAR_CLIP_M = 0.3
_BEHIND_BIT = 16  # of an outcode; the four lower bits are the image borders
_EDGE_OVERLAP = 1e-3  # pixels by which adjacent triangles overlap, so that rounding opens no gap
_CRACK_RADIUS = 2  # cells; gaps up to twice as wide are closed
_CRACK_WINDOW = np.ones((2 * _CRACK_RADIUS + 1,) * 2, np.uint8)

_LANE_COUNT = 16
_FLOAT_VECTOR = ir.VectorType(ir.FloatType(), _LANE_COUNT)
_INDEX_VECTOR = ir.VectorType(ir.IntType(32), _LANE_COUNT)


def rasterize_mesh(mesh: Mesh, source: Camera, target: Camera, shape: tuple[int, int]) -> np.ndarray:
    """Return the inverse depth (h, w) float32 of the nearest front face of `mesh` as seen from `target`.

    `mesh` is in the axes of `source`. The grid of `shape` spans the target's image. Empty pixels are -1.
    """
    height, width = shape
    focal_x = target.focal * width / target.width
    focal_y = target.focal * height / target.height
    intrinsics = np.array([[focal_x, 0, (width - 1) / 2], [0, focal_y, (height - 1) / 2], [0, 0, 1]])
    source_pose = np.column_stack([source.rotation, source.position - target.position])
    matrix = (intrinsics @ target.rotation.T @ source_pose).astype(np.float32)
    max_x = f32(width - 1)
    max_y = f32(height - 1)

    vertex_count = mesh.vertices.shape[1]
    points = np.empty((5, vertex_count), np.float32)
    outcodes = np.empty(vertex_count, np.uint8)
    _project_vertices(mesh.vertices, matrix, max_x, max_y, points, outcodes)
    boxes = np.empty((len(mesh.triangles), 5), np.int32)
    box_count = _compute_bounding_boxes(points, outcodes, mesh.triangles, max_x, max_y, boxes)
    depth_buffer = np.full((height, _LANE_COUNT * math.ceil(width / _LANE_COUNT)), _EMPTY, np.float32)
    _draw_triangles(points, mesh.vertices[3], mesh.triangles, boxes[:box_count], depth_buffer)
    return depth_buffer[:, :width]


def close_cracks(inverse_depth: np.ndarray) -> np.ndarray:
    """Return the depth buffer `inverse_depth` (h, w) with speckles removed and narrow gaps interpolated.

    Negative values are empty. Stretching a surface by a few pixels is less visible than a sliver of another
    photo would be.
    """
    inverse_depth = cv2.medianBlur(inverse_depth, 3)
    is_drawn = (inverse_depth >= 0).view(np.uint8)
    crack_indices = np.flatnonzero(cv2.morphologyEx(is_drawn, cv2.MORPH_BLACKHAT, _CRACK_WINDOW).view(bool))
    _fill_cracks(crack_indices, is_drawn, inverse_depth)
    return inverse_depth


@jit_kernel
def _fill_cracks(crack_indices: np.ndarray, is_drawn: np.ndarray, inverse_depth: np.ndarray) -> None:
    height, width = inverse_depth.shape
    for index in crack_indices:
        row = index // width
        column = index % width
        total = count = f32(0)
        for y in range(max(row - _CRACK_RADIUS, 0), min(row + _CRACK_RADIUS + 1, height)):
            for x in range(max(column - _CRACK_RADIUS, 0), min(column + _CRACK_RADIUS + 1, width)):
                total += inverse_depth[y, x] * is_drawn[y, x]
                count += is_drawn[y, x]
        inverse_depth[row, column] = total / count


@jit_kernel
def _project_vertices(
    vertices: np.ndarray,
    matrix: np.ndarray,
    max_x: float,
    max_y: float,
    points: np.ndarray,
    outcodes: np.ndarray,
) -> None:
    """Write the homogeneous and Cartesian pixel coordinates to `points` (5, V), and clipping `outcodes`."""
    for axis in range(3):
        factors = matrix[axis, 0], matrix[axis, 1], matrix[axis, 2], matrix[axis, 3]
        for i in range(len(outcodes)):
            points[axis, i] = (
                factors[0] * vertices[0, i]
                + factors[1] * vertices[1, i]
                + factors[2] * vertices[2, i]
                + factors[3] * vertices[3, i]
            )
    for i in range(len(outcodes)):
        x = points[0, i]
        y = points[1, i]
        z = points[2, i]
        border_bits = (x < f32(0)) + 2 * (x > z * max_x) + 4 * (y < f32(0)) + 8 * (y > z * max_y)
        outcodes[i] = border_bits + _BEHIND_BIT * (z <= f32(_NEAR_CLIP_M) * vertices[3, i] + f32(1e-4))
        scale = f32(1) / max(z, f32(1e-4))
        points[3, i] = x * scale
        points[4, i] = y * scale


@jit_kernel
def _compute_bounding_boxes(
    points: np.ndarray,
    outcodes: np.ndarray,
    triangles: np.ndarray,
    max_x: float,
    max_y: float,
    boxes: np.ndarray,
) -> int:
    """Write a row (triangle, left, right, top, bottom) per triangle that may cover a pixel; count them."""
    box_count = 0
    for triangle in range(len(triangles)):
        i, j, k = _get_vertex_indices(triangles, triangle)
        if outcodes[i] & outcodes[j] & outcodes[k]:
            continue
        left, right = _get_pixel_range(points[3, i], points[3, j], points[3, k], max_x)
        top, bottom = _get_pixel_range(points[4, i], points[4, j], points[4, k], max_y)
        if (outcodes[i] | outcodes[j] | outcodes[k]) & _BEHIND_BIT:
            left = top = f32(0)
            right = max_x
            bottom = max_y
        # A branch on an empty box would be mispredicted, so it is written anyway and then overwritten.
        row = np.uint32(box_count)
        boxes[row, 0] = triangle
        boxes[row, 1] = left
        boxes[row, 2] = right
        boxes[row, 3] = top
        boxes[row, 4] = bottom
        box_count += (left <= right) & (top <= bottom)
    return box_count


@jit_kernel
def _draw_triangles(
    points: np.ndarray,
    inverse_distances: np.ndarray,
    triangles: np.ndarray,
    boxes: np.ndarray,
    depth_buffer: np.ndarray,
) -> None:
    """Rasterize with homogeneous edge functions, so a triangle behind the camera needs no clipping."""
    for box in range(len(boxes)):
        triangle = np.uint32(boxes[box, 0])
        left = boxes[box, 1] & -_LANE_COUNT
        top = boxes[box, 3]
        i, j, k = _get_vertex_indices(triangles, triangle)
        vertex_a = _get_relative_point(points, i, left, top)
        vertex_b = _get_relative_point(points, j, left, top)
        vertex_c = _get_relative_point(points, k, left, top)
        line_a = _compute_line(vertex_b, vertex_c)
        line_b = _compute_line(vertex_c, vertex_a)
        line_c = _compute_line(vertex_a, vertex_b)
        area = line_a[0] * vertex_a[0] + line_a[1] * vertex_a[1] + line_a[2] * vertex_a[2]
        if area <= 1e-9:
            continue
        weight_a = inverse_distances[i] / area
        weight_b = inverse_distances[j] / area
        weight_c = inverse_distances[k] / area
        depth_plane = (
            f32(weight_a * line_a[0] + weight_b * line_b[0] + weight_c * line_c[0]),
            f32(weight_a * line_a[1] + weight_b * line_b[1] + weight_c * line_c[1]),
            f32(weight_a * line_a[2] + weight_b * line_b[2] + weight_c * line_c[2]),
        )
        planes = _to_edge_function(line_a), _to_edge_function(line_b), _to_edge_function(line_c), depth_plane
        x = left
        while x <= boxes[box, 2]:
            for y in range(boxes[box, 4] - top + 1):
                _draw_span(depth_buffer, (top + y) * depth_buffer.shape[1] + x, f32(x - left), f32(y), planes)
            x += _LANE_COUNT


@jit_inline
def _get_vertex_indices(triangles: np.ndarray, index: int) -> tuple[np.uint32, np.uint32, np.uint32]:
    """Return the indices as unsigned, which spares numba the check for negative indices."""
    return np.uint32(triangles[index, 0]), np.uint32(triangles[index, 1]), np.uint32(triangles[index, 2])


@jit_inline
def _get_pixel_range(a: float, b: float, c: float, limit: float) -> tuple[float, float]:
    """Return the first and last integer from 0 to `limit` within the range of `a`, `b` and `c`."""
    low = min(min(a, b), c) - f32(_EDGE_OVERLAP)
    high = max(max(a, b), c) + f32(_EDGE_OVERLAP)
    return np.ceil(max(low, f32(0))), np.floor(min(high, limit))


@jit_inline
def _get_relative_point(points: np.ndarray, index: int, left: int, top: int) -> tuple[float, float, float]:
    """Return a homogeneous pixel relative to (left, top), so that single precision suffices for its edges."""
    z = np.float64(points[2, index])
    return points[0, index] - left * z, points[1, index] - top * z, z


@jit_inline
def _compute_line(p: tuple[float, ...], q: tuple[float, ...]) -> tuple[float, float, float]:
    return p[1] * q[2] - p[2] * q[1], p[2] * q[0] - p[0] * q[2], p[0] * q[1] - p[1] * q[0]


@jit_inline
def _to_edge_function(line: tuple[float, ...]) -> tuple[float, float, float]:
    return f32(line[0]), f32(line[1]), f32(line[2] + _EDGE_OVERLAP * (abs(line[0]) + abs(line[1])))


@intrinsic
def _draw_span(_: Any, depth_buffer: Any, start: Any, x: Any, y: Any, planes: Any) -> Any:
    """Depth-test and write `_LANE_COUNT` cells of `depth_buffer` from the flat index `start`, at (x, y).

    `planes` has four triples (a, b, c) of a x + b y + c: three edge functions, which are negative outside
    the triangle, and the inverse depth. This is LLVM IR because the rows of a triangle are too short for
    numba to vectorize.
    """

    def generate_code(context: Any, builder: ir.IRBuilder, signature: Any, arguments: list[ir.Value]) -> None:
        depth_buffer, start, x, y, planes = arguments
        zero = _FLOAT_VECTOR(None)
        flags = ["fast"]

        def broadcast_scalar(value: ir.Value) -> ir.Value:
            first_lane = builder.insert_element(zero, value, ir.IntType(32)(0))
            return builder.shuffle_vector(first_lane, zero, _INDEX_VECTOR(None))

        def evaluate_plane(plane: int) -> ir.Value:
            a, b, c = (broadcast_scalar(builder.extract_value(planes, [plane, term])) for term in range(3))
            lane_x = builder.fadd(broadcast_scalar(x), _FLOAT_VECTOR(list(range(_LANE_COUNT))))
            x_terms = builder.fadd(builder.fmul(a, lane_x, flags=flags), c, flags=flags)
            return builder.fadd(x_terms, builder.fmul(b, broadcast_scalar(y), flags=flags), flags=flags)

        data = context.make_array(signature.args[0])(context, builder, depth_buffer).data
        cells = builder.bitcast(builder.gep(data, [start]), _FLOAT_VECTOR.as_pointer())
        old = builder.load(cells, align=4)
        new = evaluate_plane(3)
        new = builder.select(builder.fcmp_ordered(">", new, zero), new, zero)
        write_mask = builder.fcmp_ordered(">", new, old)
        for edge in range(3):
            write_mask = builder.and_(write_mask, builder.fcmp_ordered(">=", evaluate_plane(edge), zero))
        builder.store(builder.select(write_mask, new, old), cells, align=4)

    return types.void(depth_buffer, start, x, y, planes), generate_code
