"""A top-down image of the ground, from photos and their depth. It is the page's offline base map."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import cv2
import numpy as np
from scipy.spatial import KDTree

from stages.errors import InputError
from stages.geometry.cameras import View
from stages.geometry.geodesy import LocalFrame, to_earth_centered
from stages.inspect.visualization import encode_data_url
from stages.store.database import Database
from stages.store.depths import load_depth
from stages.store.images import load_posed_photo
from stages.store.queries import PhotoLocation
from stages.utils.progress import track_progress
from stages.utils.threading import map_in_threads

_MERCATOR_RADIUS_M = 6378137  # the same as in projection.js
_CELL_SIZE_M = 0.15
_TILE_CELLS = 256  # the width and height of a tile, and of a patch
_MAX_SOURCE_WIDTH = 1024
_THREAD_COUNT = 4
_GROUND_TOLERANCE_M = 0.25  # A surface this close to the road plane, such as a sidewalk, counts as ground.
_WEIGHT_EXPONENT = 8  # With a high exponent, the nearest photo dominates each cell.


@dataclass(frozen=True, eq=False)
class _GroundPatch:
    """The ground in the S x S cells around one photo, where S is `_TILE_CELLS`."""

    corner: np.ndarray  # (2,) the column and row of the northwest cell
    rgb: np.ndarray  # (S, S, 3) uint8
    weight: np.ndarray  # (S, S) uint8; it decreases with distance, and is 0 where the ground is not visible


def build_orthophoto(db: Database, photos: Sequence[PhotoLocation]) -> dict[str, Any]:
    """Return the ground around `photos`, which must have a pose and depth, as square `tiles`.

    Each tile is `tile_size` Mercator units wide, and has an `image` and the latitude and longitude of its
    northwest `corner`.
    """
    if not photos:
        return {"tile_size": 0, "tiles": []}
    cell_size = _CELL_SIZE_M / math.cos(math.radians(min(abs(photos[0].lat), 85)))
    photo_ids = _list_ids_with_neighbors(photos)
    calls = ((db, photo_id, cell_size) for photo_id in photo_ids)
    patches = map_in_threads(_render_patch, calls, _THREAD_COUNT, buffer_size=2 * _THREAD_COUNT)
    patches_by_tile = defaultdict(list)
    for patch in filter(None, track_progress(patches, "Orthophoto", len(photo_ids))):
        for tile_offset in product((0, 1), repeat=2):
            patches_by_tile[tuple((patch.corner // _TILE_CELLS + tile_offset) * _TILE_CELLS)].append(patch)
    tiles = []
    for corner, tile_patches in patches_by_tile.items():
        rgba = _blend_patches(np.array(corner), tile_patches)
        if rgba[..., 3].any():
            location = _unproject_mercator(*np.multiply(corner, cell_size))
            tiles.append({"corner": location, "image": encode_data_url(rgba)})
    return {"tile_size": _TILE_CELLS * cell_size, "tiles": tiles}


def _list_ids_with_neighbors(photos: Sequence[PhotoLocation]) -> list[str]:
    """The patch of an isolated photo would be too small to see on the map."""
    positions = to_earth_centered([photo.lat for photo in photos], [photo.lon for photo in photos])
    counts = KDTree(positions).query_ball_point(positions, _TILE_CELLS * _CELL_SIZE_M / 2, return_length=True)
    return [photo.id for photo, count in zip(photos, counts, strict=True) if count > 1]


def _unproject_mercator(x: float, y: float) -> tuple[float, float]:
    """Return the latitude and longitude of the point `x` east and `y` south."""
    return math.degrees(math.atan(math.sinh(-y / _MERCATOR_RADIUS_M))), math.degrees(x / _MERCATOR_RADIUS_M)


def _render_patch(db: Database, photo_id: str, cell_size: float) -> _GroundPatch | None:
    pose = db.poses[photo_id]
    frame = LocalFrame(pose.lat, pose.lon)
    try:
        camera, rgb = load_posed_photo(db, db.photos[photo_id], pose, frame, _MAX_SOURCE_WIDTH)
        view = View(id=photo_id, camera=camera, rgb=rgb, depth=load_depth(db, photo_id))
    except InputError:
        return None  # The photo's thumbnail reports the error.
    lat, lon = np.radians([pose.lat, pose.lon])
    center = np.array([lon, -np.arcsinh(np.tan(lat))]) * _MERCATOR_RADIUS_M / cell_size
    corner = np.floor(center).astype(int) - _TILE_CELLS // 2
    step_m = cell_size * math.cos(lat) * np.array([1, -1])  # east per column, and north per row
    east, north = np.meshgrid(*((corner + np.arange(_TILE_CELLS)[:, None] + 0.5 - center) * step_m).T)
    ground_rgb, is_visible = _sample_ground(view, east, north)
    weight = is_visible * (1 - np.hypot(east, north) / (step_m[0] * _TILE_CELLS / 2)).clip(0)
    return _GroundPatch(corner=corner, rgb=ground_rgb, weight=(255 * weight).astype(np.uint8))


def _sample_ground(view: View, east: np.ndarray, north: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the color and the visibility of the road plane at `east` and `north` meters from the camera."""
    camera = view.camera
    depth = view.depth
    normal = camera.rotation @ depth.ground[:3]
    camera_height = depth.ground[3]
    up = -(camera_height + normal[0] * east + normal[1] * north) / max(normal[2], 0.1)
    directions = np.stack([east, north, up], axis=-1).astype(np.float32) @ camera.rotation
    pixels = camera.project_directions(directions)
    normalized_pixels = np.nan_to_num(pixels / (camera.width, camera.height), nan=-1).clip(-1, 2)

    def sample_image(image: np.ndarray, border_mode: int) -> np.ndarray:
        coordinates = (normalized_pixels * image.shape[1::-1] - 0.5).astype(np.float32)
        return cv2.remap(image, coordinates, None, cv2.INTER_LINEAR, borderMode=border_mode)

    rays = camera.resize(*depth.distance.shape[::-1]).compute_rays()
    heights = np.minimum(depth.distance, 1e4) * (rays @ depth.ground[:3].astype(np.float32)) + camera_height
    is_ground = depth.usable & (np.abs(heights) < _GROUND_TOLERANCE_M)
    is_visible = sample_image(is_ground.astype(np.float32), cv2.BORDER_CONSTANT) > 0.5
    return sample_image(view.rgb, cv2.BORDER_REPLICATE), is_visible


def _blend_patches(corner: np.ndarray, patches: list[_GroundPatch]) -> np.ndarray:
    """Return the tile at `corner` as RGBA (S, S, 4). It becomes transparent far from all photos."""
    color_sum = np.zeros((_TILE_CELLS, _TILE_CELLS, 3), np.float32)
    weight_sum = np.zeros((_TILE_CELLS, _TILE_CELLS, 1), np.float32)
    for patch in patches:
        offset = (patch.corner - corner)[::-1]
        tile_region = _get_overlap_slices(offset)
        patch_region = _get_overlap_slices(-offset)
        weight = (patch.weight[patch_region][..., None] * np.float32(1 / 255)) ** _WEIGHT_EXPONENT
        color_sum[tile_region] += weight * patch.rgb[patch_region]
        weight_sum[tile_region] += weight
    opacity = (4 * weight_sum ** (1 / _WEIGHT_EXPONENT)).clip(0, 1)
    return np.dstack([color_sum / np.maximum(weight_sum, 1e-30), 255 * opacity]).round().astype(np.uint8)


def _get_overlap_slices(offset: np.ndarray) -> tuple[slice, ...]:
    """Return the rows and columns of a tile that another tile, shifted by `offset` (2,) cells, covers."""
    return tuple(slice(max(0, shift), _TILE_CELLS + min(0, shift)) for shift in offset)
