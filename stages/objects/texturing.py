"""Projective texturing of a proxy from sprites, aligned by optical flow, and compositing over a frame."""

import math

import cv2
import numpy as np

from stages.objects.sprites import Sprite
from stages.utils.jit import f32, jit_inline, jit_kernel

_Texel = tuple[np.uint32, np.uint32, float, float]

_HIDDEN_WEIGHT = 0.004  # of a texel that its photo does not show, and that was inpainted
_BACKFACE_WEIGHT = 0.15  # its square is the weight of a surface that faces away from the photo
_PROXY_SOFTNESS_M = 0.08
_FLOW_BACKGROUND = 110  # the gray level behind both sprites while their flow is estimated
_FLOW_SMOOTHING_CELLS = 2.0
_MAX_FLOW = 0.3  # of a sprite's height
_MIN_FLOW_GRID = 16
_NO_FLOW = np.zeros((2, 2, 2), np.float32)

# The street hides an object only where it is clearly nearer, since neither depth is exact.
_OCCLUSION_MARGIN_M = 0.7
_OCCLUSION_MARGIN_FRACTION = 0.2


def compute_lookups(
    sprite: Sprite,
    surface: np.ndarray,
    viewpoint: np.ndarray,
    weight: float = 1.0,
    partner: Sprite | None = None,
    partner_fraction: float = 0.0,
) -> np.ndarray:
    """Return where `sprite` shows each sample of `surface` (h, w, 5), which is seen from `viewpoint` (3,).

    The channels (h, w, 4) are x and y as fractions of the sprite's window, the weight, and the visibility.
    The texture is moved by `partner_fraction` of the optical flow toward the sprite `partner`.
    """
    camera = sprite.camera
    window = sprite.window
    lookups = np.empty((*surface.shape[:2], 4), np.float32)
    _project_surface(
        surface.reshape(-1, 5),
        (sprite.proxy.rotation, sprite.proxy.position, sprite.proxy.size, sprite.proxy.viewpoint, viewpoint),
        (camera.is_panorama, f32(camera.focal), f32(camera.width), f32(camera.height)),
        (f32(window.left), f32(window.top), f32(window.width), f32(window.height)),
        sprite.visibility[..., None],
        _get_flow(sprite, partner) if partner else _NO_FLOW,
        (f32(weight), f32(partner_fraction)),
        lookups.reshape(-1, 4),
    )
    return lookups


def _get_flow(sprite: Sprite, partner: Sprite) -> np.ndarray:
    if partner not in sprite.flows:
        sprite.flows[partner] = estimate_flow(sprite, partner)
    return sprite.flows[partner]


def estimate_flow(sprite: Sprite, partner: Sprite) -> np.ndarray:
    """Return the optical flow (h, w, 2), in fractions of the window, from `sprite` to `partner`.

    `partner` is first warped into the photo of `sprite` through the proxy, so the flow is the proxy's error.
    """
    shape = max(len(sprite.visibility), _MIN_FLOW_GRID), max(sprite.visibility.shape[1], _MIN_FLOW_GRID)
    size = shape[::-1]
    surface = sprite.proxy.cast_rays(sprite.camera, sprite.window, shape)
    lookups = compute_lookups(partner, surface, sprite.proxy.viewpoint)
    texture = select_mip_level(
        partner, sprite.camera.focal * shape[0] / sprite.window.height, sprite.proxy.position
    )
    coordinates = lookups[..., :2] * np.array(texture.shape[1::-1], np.float32) - 0.5
    warped = cv2.remap(texture, coordinates, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    reference = cv2.resize(sprite.rgba, size, interpolation=cv2.INTER_AREA)
    reference_gray, warped_gray = (
        cv2.cvtColor(rgba, cv2.COLOR_RGBA2GRAY) + (255 - rgba[..., 3]) * np.float32(_FLOW_BACKGROUND / 255)
        for rgba in (reference, warped)
    )
    visibility = lookups[..., 3] * cv2.resize(sprite.visibility, size)
    # Where either photo does not show the object, both images fade to the same gray.
    images = [
        cv2.convertScaleAbs(_FLOW_BACKGROUND + visibility * (gray - _FLOW_BACKGROUND))
        for gray in (reference_gray, warped_gray)
    ]
    estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    estimator.setFinestScale(0)
    estimator.setVariationalRefinementIterations(0)  # The smoothing below replaces it.
    flow = estimator.calc(*images, None).clip(-_MAX_FLOW * shape[0], _MAX_FLOW * shape[0])
    weights = (lookups[..., 2] * visibility * np.maximum(reference[..., 3], warped[..., 3]) / 255)[..., None]
    totals = cv2.GaussianBlur(np.dstack([flow * weights, weights]), (0, 0), _FLOW_SMOOTHING_CELLS)
    totals += 0.02 * totals.mean(axis=(0, 1))
    return (totals[..., :2] / (totals[..., 2:] + 1e-4) / size).astype(np.float32)


def select_mip_level(sprite: Sprite, focal: float, position: np.ndarray) -> np.ndarray:
    """Return the texture for a camera of `focal` pixels, to which the object is at `position` (3,)."""
    source_scale = sprite.camera.focal / math.hypot(*sprite.proxy.position.tolist())
    minification = source_scale * math.hypot(*position.tolist()) / focal
    return sprite.mipmaps[min(max(0, math.floor(math.log2(minification) + 0.35)), len(sprite.mipmaps) - 1)]


@jit_inline
def _locate_texel(image: np.ndarray, u: float, v: float) -> _Texel:
    """Return the row and column of the first of four texels, and the bilinear weights of the next ones."""
    x = min(max(u * f32(image.shape[1]) - f32(0.5), f32(0)), f32(image.shape[1] - 1.001))
    y = min(max(v * f32(image.shape[0]) - f32(0.5), f32(0)), f32(image.shape[0] - 1.001))
    row = np.uint32(y)
    column = np.uint32(x)
    return row, column, y - f32(row), x - f32(column)


@jit_inline
def _sample_channel(image: np.ndarray, texel: _Texel, channel: int) -> float:
    row, column, down, right = texel
    below = row + np.uint32(1)
    beside = column + np.uint32(1)
    top = f32(image[row, column, channel]) * (f32(1) - right) + f32(image[row, beside, channel]) * right
    bottom = (
        f32(image[below, column, channel]) * (f32(1) - right) + f32(image[below, beside, channel]) * right
    )
    return top + (bottom - top) * down


@jit_inline
def _compute_facing(point: np.ndarray, size: np.ndarray, viewpoint: np.ndarray) -> float:
    """Return the cosine between the direction to `viewpoint` and the normal of a rounded box at `point`."""
    x = f32(2) * point[0] / size[0]
    y = f32(2) * point[1] / size[1]
    z = max(f32(2) * point[2] / size[2] - f32(1), f32(0))
    normal_x, normal_y, normal_z = x * x * x / size[0], y * y * y / size[1], z * z * z / size[2]
    to_x, to_y, to_z = viewpoint[0] - point[0], viewpoint[1] - point[1], viewpoint[2] - point[2]
    squared_norms = (normal_x**2 + normal_y**2 + normal_z**2) * (to_x**2 + to_y**2 + to_z**2)
    return (normal_x * to_x + normal_y * to_y + normal_z * to_z) / np.sqrt(squared_norms + f32(1e-9))


@jit_kernel
def _project_surface(
    surface: np.ndarray,
    pose: tuple[np.ndarray, ...],
    intrinsics: tuple[bool, float, float, float],
    window: tuple[float, float, float, float],
    visibility: np.ndarray,
    flow: np.ndarray,
    blend: tuple[float, float],
    lookups: np.ndarray,
) -> None:
    rotation, position, size, source_viewpoint, target_viewpoint = pose
    is_panorama, focal, image_width, image_height = intrinsics
    left, top, width, height = window
    weight, flow_fraction = blend
    for i in range(len(surface)):
        point = surface[i]
        x = rotation[0, 0] * point[0] + rotation[0, 1] * point[1] + rotation[0, 2] * point[2] + position[0]
        y = rotation[1, 0] * point[0] + rotation[1, 1] * point[1] + rotation[1, 2] * point[2] + position[1]
        z = rotation[2, 0] * point[0] + rotation[2, 1] * point[1] + rotation[2, 2] * point[2] + position[2]
        if is_panorama:
            column = np.arctan2(x, z) * focal + f32(0.5) * image_width
            column -= image_width * np.rint((column - left - f32(0.5) * width) / image_width)
            row = (np.arctan2(y, np.sqrt(x * x + z * z)) * f32(1 / math.pi) + f32(0.5)) * image_height
        else:
            column = x * focal / max(z, f32(0.05)) + f32(0.5) * image_width
            row = y * focal / max(z, f32(0.05)) + f32(0.5) * image_height
        u = (column - left) / width
        v = (row - top) / height
        texel = _locate_texel(flow, u, v)
        u -= flow_fraction * _sample_channel(flow, texel, 0)
        v -= flow_fraction * _sample_channel(flow, texel, 1)
        visible = _sample_channel(visibility, _locate_texel(visibility, u, v), 0)
        facing = (_compute_facing(point, size, source_viewpoint) + f32(0.2)) / max(
            _compute_facing(point, size, target_viewpoint) + f32(0.2), f32(0.2)
        )
        facing = min(max(facing, f32(_BACKFACE_WEIGHT)), f32(1))
        lookups[i, 0] = u
        lookups[i, 1] = v
        lookups[i, 2] = weight * facing * facing * (visible + f32(_HIDDEN_WEIGHT))
        lookups[i, 3] = visible


@jit_kernel
def accumulate_sprite(texture: np.ndarray, lookups: np.ndarray, totals: np.ndarray) -> None:
    """Add the weighted RGBA of `texture`, the weight and the visibility to `totals` (H, W, 6)."""
    height, width = totals.shape[:2]
    for y in range(height):
        for x in range(width):
            cell = _locate_texel(lookups, (f32(x) + f32(0.5)) / f32(width), (f32(y) + f32(0.5)) / f32(height))
            weight = _sample_channel(lookups, cell, 2)
            if weight < f32(0.02) * totals[y, x, 4]:
                continue
            texel = _locate_texel(
                texture, _sample_channel(lookups, cell, 0), _sample_channel(lookups, cell, 1)
            )
            for channel in range(4):
                totals[y, x, channel] += weight * _sample_channel(texture, texel, channel)
            totals[y, x, 4] += weight
            totals[y, x, 5] += weight * _sample_channel(lookups, cell, 3)


@jit_kernel
def composite_object(
    totals: np.ndarray,
    surface: np.ndarray,
    opacity: float,
    corner: tuple[int, int],
    street_distance: np.ndarray,
    outputs: tuple[np.ndarray, np.ndarray],
) -> None:
    """Composite the blend `totals` (H, W, 6) of an object at the pixel `corner` of a frame.

    `outputs` are the frame's color and its distance, which has the grid of `street_distance`.
    """
    rgb, distance = outputs
    height, width = totals.shape[:2]
    grid_y = f32(distance.shape[0] / rgb.shape[0])
    grid_x = f32(distance.shape[1] / rgb.shape[1])
    for y in range(height):
        row = corner[1] + y
        for x in range(width):
            if totals[y, x, 3] <= totals[y, x, 4]:
                continue
            column = corner[0] + x
            cell = _locate_texel(surface, (f32(x) + f32(0.5)) / f32(width), (f32(y) + f32(0.5)) / f32(height))
            object_distance = _sample_channel(surface, cell, 3)
            # Where no photo shows whether there is an object, the proxy's silhouette decides.
            in_proxy = f32(1) - _sample_channel(surface, cell, 4) * f32(1 / _PROXY_SOFTNESS_M)
            is_observed = f32(3) * totals[y, x, 5] / totals[y, x, 4] - f32(1)
            grid_cell = (
                np.uint32((f32(row) + f32(0.5)) * grid_y),
                np.uint32((f32(column) + f32(0.5)) * grid_x),
            )
            margin = f32(_OCCLUSION_MARGIN_M) + f32(_OCCLUSION_MARGIN_FRACTION) * object_distance
            unoccluded = (
                f32(3) - f32(2) * (object_distance - min(street_distance[grid_cell], f32(1e4))) / margin
            )
            scale = min(max(in_proxy, is_observed, f32(0)), max(unoccluded, f32(0)), f32(1))
            scale *= opacity / totals[y, x, 4]
            alpha = totals[y, x, 3] * scale * f32(1 / 255)
            for channel in range(3):
                color = totals[y, x, channel] * scale + (f32(1) - alpha) * f32(rgb[row, column, channel])
                rgb[row, column, channel] = np.uint8(min(color + f32(0.5), f32(255)))
            if alpha > f32(0.6):
                distance[grid_cell] = object_distance
