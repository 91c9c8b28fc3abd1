"""Selection of photos for cameras from the spatial index alone, before any pixel is read."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

import numpy as np

from stages.errors import InputError
from stages.geometry.cameras import Camera
from stages.geometry.geodesy import LocalFrame
from stages.grounding.neighborhood import MAX_PHOTO_DISTANCE_M, NearbyPhotos
from stages.grounding.selection import SEARCH_MARGIN_M, find_eligible_rows, select_candidates
from stages.store.spatial_index import SpatialIndex

_TILE_SIZE_M = 32.0
_SEARCH_RADII_M = (MAX_PHOTO_DISTANCE_M + SEARCH_MARGIN_M, 250.0, 1_000.0, 5_000.0, 25_000.0, 100_000.0)


class _Tile(NamedTuple):
    """The photos within a radius of any position in one square of the local frame."""

    photos: NearbyPhotos
    scores: np.ndarray  # (N,) the preference for each photo's capture


class CandidateFinder:
    """Queries `index` for cameras in `frame`. The result for one camera depends on no other camera.

    Photos for whose id `allow` returns False are ignored.
    """

    def __init__(
        self, index: SpatialIndex, frame: LocalFrame, allow: Callable[[str], bool] | None = None
    ) -> None:
        self._index = index
        self._frame = frame
        self._allow = allow
        self._get_tile = lru_cache(maxsize=16)(self._read_tile)
        self._capture_scores: dict[int, float] = {}

    def rank_captures(self, cameras: Sequence[Camera]) -> None:
        """Make later queries prefer the captures that cover most of `cameras`, and from closest by."""
        self._capture_scores = {}
        for camera in cameras:
            (packed_camera,) = _pack_cameras([camera])
            for radius_m, (photos, _) in self._iter_tiles(_get_tile_key(camera)):
                rows = find_eligible_rows(photos.entries, photos.positions, packed_camera, radius_m)
                if len(rows):
                    break
            captures = photos.entries["capture"][rows]
            distances = np.linalg.norm(photos.positions[rows] - camera.position, axis=1)
            scores = 1 / (2 * MAX_PHOTO_DISTANCE_M + distances)
            for capture in set(captures.tolist()):
                score = scores[captures == capture].max()
                self._capture_scores[capture] = self._capture_scores.get(capture, 0) + score
        self._get_tile.cache_clear()

    def iter_candidates(self, cameras: Iterable[Camera]) -> Iterator[NearbyPhotos]:
        """Yield the photos to render `cameras` from, tile by tile. A camera's photos come nearest first."""
        for tile_key, tile_cameras in groupby(cameras, _get_tile_key):
            packed_cameras = _pack_cameras(list(tile_cameras))
            for radius_m, (photos, scores) in self._iter_tiles(tile_key):
                rows = select_candidates(photos.entries, photos.positions, scores, packed_cameras, radius_m)
                if (rows[:, 0] >= 0).all():
                    break
            yield photos[np.array(list(dict.fromkeys(rows[rows >= 0].tolist())))]

    def _iter_tiles(self, tile_key: tuple[int, int]) -> Iterator[tuple[float, _Tile]]:
        """Yield the tile at increasing radii. Raise InputError if the caller exhausts them."""
        yield from ((radius_m, self._get_tile(*tile_key, radius_m)) for radius_m in _SEARCH_RADII_M)
        raise InputError(f"No usable photo lies within {_SEARCH_RADII_M[-1] / 1000:.0f} km of the camera.")

    def _read_tile(self, column: int, row: int, radius_m: float) -> _Tile:
        lat, lon, _ = self._frame.to_geodetic((np.array([column, row, 0]) + 0.5) * _TILE_SIZE_M)
        rows = self._index.find_rows(lat, lon, radius_m + _TILE_SIZE_M * 0.75)
        photos = NearbyPhotos.from_index(self._index, rows, self._frame)
        if self._allow:
            photos = photos[np.array([self._allow(photo_id) for photo_id in photos.ids], bool)]
        scores = [self._capture_scores.get(capture, 0.0) for capture in photos.entries["capture"].tolist()]
        return _Tile(photos, np.array(scores, float))


def _get_tile_key(camera: Camera) -> tuple[int, int]:
    east, north, _ = camera.position.tolist()
    return math.floor(east / _TILE_SIZE_M), math.floor(north / _TILE_SIZE_M)


def _pack_cameras(cameras: list[Camera]) -> np.ndarray:
    """Return the rows (C, 8) that the kernels of `selection` take."""
    packed = np.empty((len(cameras), 8))
    packed[:, :3] = [camera.position for camera in cameras]
    packed[:, 3:6] = [camera.forward for camera in cameras]
    packed[:, 6] = np.degrees(np.arctan2(packed[:, 3], packed[:, 4]))
    packed[:, 7] = [camera.hfov for camera in cameras]
    return packed
