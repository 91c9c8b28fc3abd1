"""Retrieval of a database's photos as views to render from, and as references for the network."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from itertools import chain, groupby, islice
from typing import Protocol

import cv2
import numpy as np

from stages.errors import InputError
from stages.geometry.cameras import PANORAMA_HFOV, Camera, DepthMap, Frame, View
from stages.geometry.geodesy import LocalFrame
from stages.geometry.instances import Traffic, ViewObjects
from stages.geometry.panorama import look
from stages.geometry.warp import Renderer
from stages.grounding.candidates import CandidateFinder
from stages.grounding.traffic import create_missing_objects_error, removes_objects
from stages.store.database import Database
from stages.store.depths import load_depth
from stages.store.images import load_posed_photo
from stages.store.schema import Photo, Pose
from stages.store.spatial_index import SpatialIndex
from stages.store.tracks import load_view_objects
from stages.utils.threading import get_thread_count, map_in_threads, prefetch_items

MIN_COVERAGE = 0.3
"""The fraction of a camera's image that a photo must cover to be its reference."""

_VIEW_CACHE_SIZE = 12
_MAX_THREADS = 4
_PREFETCH_BATCH_SIZE = 48  # cameras whose photos are read while the previous cameras are rendered
_ROUTE_SAMPLE_COUNT = 64  # cameras that represent a whole route when its captures are ranked
_COVERAGE_SAMPLE_COLUMNS = 96  # for a pinhole photo; a panorama gets twice as many
_COVERAGE_GRID_COLUMNS = 12
_SKY_DISTANCE_M = 1e4


@dataclass(frozen=True, eq=False)
class Reference:
    """A photo as a pinhole image at the position of its capture, oriented like a target camera."""

    id: str
    camera: Camera
    rgb: np.ndarray  # (H, W, 3) uint8, of the target's size
    camera_index: int  # of the target among the chunk's cameras


ObjectLoader = Callable[[Photo, Pose], ViewObjects | None]


class ViewProvider(Protocol):
    """Any source of views to render from, such as a `Street`."""

    def views(self, cameras: Iterable[Camera]) -> list[View]: ...


class Street:
    """The retriever of the database `db`, for cameras in the local `frame`.

    Photos for whose id `allow` returns False are never read. `depth` maps a photo id to a depth map that
    replaces the stored one. Photos wider than `max_width` pixels are downscaled.

    `traffic` selects the objects that are rendered, and None leaves them part of the photos. With "parked" or
    "none", a photo without tracks raises InputError. `objects(photo, pose)` replaces the stored objects.
    """

    def __init__(
        self,
        db: Database,
        frame: LocalFrame,
        *,
        allow: Callable[[str], bool] | None = None,
        depth: Callable[[str], DepthMap] | None = None,
        max_width: int | None = None,
        traffic: Traffic | None = "recorded",
        objects: ObjectLoader | None = None,
    ) -> None:
        self.db = db
        self.frame = frame
        self.traffic = traffic
        self.removes_objects = removes_objects(traffic)
        self.used_ids: dict[str, None] = {}  # an ordered set of the photos retrieved so far
        self.load_view = lru_cache(maxsize=_VIEW_CACHE_SIZE)(self._read_view)
        self._allow = allow
        self._load_depth = depth or partial(load_depth, db)
        self._max_width = max_width
        uses_objects = traffic and (objects or self.removes_objects or db.get_path("tracks").exists())
        self._load_objects = (objects or partial(load_view_objects, db)) if uses_objects else None

    @cached_property
    def _finder(self) -> CandidateFinder:
        return CandidateFinder(SpatialIndex.load(self.db), self.frame, self._allow)

    def create_renderer(self, sources: int = 4) -> Renderer:
        """Return a renderer that blends `sources` photos and shows the objects that `traffic` selects."""
        if not (self.traffic and self._load_objects):
            return Renderer(sources)
        from stages.objects.scene_renderer import SceneRenderer  # Only a database with objects pays for this.

        return SceneRenderer(sources, self.traffic)

    def follow(self, cameras: Sequence[Camera]) -> None:
        """Prefer the captures that stay closest to the whole path `cameras`. The default is the newest."""
        self._finder.rank_captures(cameras[:: max(1, len(cameras) // _ROUTE_SAMPLE_COUNT)])

    def candidates(self, cameras: Iterable[Camera]) -> list[str]:
        """Return the ids of the photos that `views` gives for `cameras`, without reading any photo."""
        batches = self._finder.iter_candidates(cameras)
        return list(dict.fromkeys(photo_id for photos in batches for photo_id in photos.ids))

    def views(self, cameras: Iterable[Camera]) -> list[View]:
        """Return the photos to render `cameras` from. For a single camera, the nearest comes first."""
        photo_ids = self.candidates(cameras)
        new_ids = self._record_used_ids(photo_ids)
        new_views = map_in_threads(self.load_view, zip(new_ids), _get_render_thread_count(), len(new_ids))
        views_by_id = dict(zip(new_ids, new_views, strict=True))
        return [views_by_id.get(photo_id) or self.load_view(photo_id) for photo_id in photo_ids]

    def references(self, cameras: Sequence[Camera], count: int) -> list[Reference]:
        """Return up to `count` references for the `cameras` of a chunk, in the order of its path.

        Each is oriented like the camera nearest to it, and covers at least `MIN_COVERAGE` of that image.
        """
        self._record_used_ids(self.candidates(cameras))
        ranked = ((self.load_view(photo_id), index) for photo_id, index in self._rank_references(cameras))
        covering = (
            (view, index) for view, index in ranked if compute_coverage(view, cameras[index]) >= MIN_COVERAGE
        )
        selected = sorted(islice(covering, count), key=lambda pair: pair[1])
        return [_create_reference(view, cameras[index], index) for view, index in selected]

    def lookahead(self, camera: Camera) -> Reference:
        """Return the Virtual Lookahead Sink: the photo nearest to a chunk's last `camera`, facing its way."""
        return _create_reference(self.load_view(self.candidates([camera])[0]), camera, 0)

    def _rank_references(self, cameras: Sequence[Camera]) -> list[tuple[str, int]]:
        """Return photo ids, each with the index of its nearest camera, in greedy facility-location order.

        Each next photo minimizes the summed distance from the cameras to their nearest selected photo, so
        any prefix is distributed along the path. Ties go to the nearer photo.
        """
        positions: dict[str, np.ndarray] = {}
        for camera in cameras:
            (photos,) = self._finder.iter_candidates([camera])
            photos = photos[photos.is_facing(camera)]
            positions.update(zip(photos.ids, photos.positions, strict=True))
        path = np.array([camera.position for camera in cameras])
        distances = {
            photo_id: np.linalg.norm(path - position, axis=1) for photo_id, position in positions.items()
        }
        min_distances = np.full(len(path), np.inf)
        ranking = []
        while distances:
            best_id = min(
                distances,
                key=lambda key: (np.minimum(min_distances, distances[key]).sum(), distances[key].min()),
            )
            best_distances = distances.pop(best_id)
            min_distances = np.minimum(min_distances, best_distances)
            ranking.append((best_id, int(best_distances.argmin())))
        return ranking

    def _record_used_ids(self, photo_ids: list[str]) -> list[str]:
        """Record photos in path order, regardless of which thread reads them first. Return the new ids."""
        new_ids = [photo_id for photo_id in photo_ids if photo_id not in self.used_ids]
        self.used_ids.update(dict.fromkeys(new_ids))
        return new_ids

    def _read_view(self, photo_id: str) -> View:
        photo = self.db.photos[photo_id]
        pose = self.db.poses[photo_id]
        # The JPEG decoder halves a photo as often as it can. For the rest, INTER_AREA is seven times slower.
        camera, rgb = load_posed_photo(self.db, photo, pose, self.frame, self._max_width, cv2.INTER_LINEAR)
        objects = self._load_objects(photo, pose) if self._load_objects else None
        if objects is None and self.removes_objects:
            raise create_missing_objects_error(self.db, photo_id, self.traffic)
        self.used_ids[photo_id] = None
        return View(id=photo_id, camera=camera, rgb=rgb, depth=self._load_depth(photo_id), objects=objects)


def render_path(
    street: ViewProvider, cameras: Iterable[Camera], renderer: Renderer | None = None
) -> Iterator[Frame]:
    """Yield one frame per camera, which `renderer` renders from the views of `street`, on several threads.

    Each of `cameras` has its own candidates, so splitting a path into chunks changes no frame. The default
    `renderer` of a `Street` is that of `create_renderer`. A plain `Renderer` leaves objects in the photos.
    """
    if not isinstance(street, Street):
        renderer = renderer or Renderer()
    elif renderer is None:
        renderer = street.create_renderer()
    elif street.removes_objects and getattr(renderer, "traffic", None) != street.traffic:
        raise InputError(
            f"traffic is {street.traffic!r}, but renderer does not remove those objects. "
            "Omit it, or pass street.create_renderer()."
        )
    calls = chain.from_iterable(prefetch_items(_iter_render_batches(street, cameras)))
    thread_count = _get_render_thread_count()
    return map_in_threads(renderer.render, calls, thread_count, buffer_size=2 * thread_count)


def compute_max_useful_width(focal: float, hfov: np.ndarray) -> int:
    """Return the width beyond which photos with `hfov` (N,) degrees add no detail at `focal` pixels."""
    # Moving into a photo magnifies it, most of all a pinhole photo, which is viewed only from ahead of it.
    width_in_focals = np.where(hfov == PANORAMA_HFOV, 1.25 * math.tau, 2 * 2 * np.tan(np.radians(hfov) / 2))
    return max(512, 2 * math.ceil(focal * width_in_focals.max() / 2))


def compute_coverage(view: View, target: Camera) -> float:
    """Return the fraction of the image of `target`, on a coarse grid, onto which `view` reprojects."""
    camera = view.camera
    height, width = view.depth.distance.shape
    stride = max(1, width // (_COVERAGE_SAMPLE_COLUMNS * (2 if camera.is_panorama else 1)))
    rows = np.arange(stride // 2, height, stride)
    columns = np.arange(stride // 2, width, stride)
    samples = np.ix_(rows, columns)
    rays = camera.unproject_pixels(
        (columns[None] + 0.5) * camera.width / width, (rows[:, None] + 0.5) * camera.height / height
    )
    distances = np.minimum(view.depth.distance[samples], _SKY_DISTANCE_M)
    points = (rays * distances[..., None])[view.depth.usable[samples]]
    pixels, _ = target.project_points(points @ camera.rotation.T + camera.position)
    x, y = (pixels / (target.width, target.height)).T
    is_inside = (x >= 0) & (x < 1) & (y >= 0) & (y < 1)
    row_count = max(1, round(_COVERAGE_GRID_COLUMNS * target.height / target.width))
    is_covered = np.zeros((row_count, _COVERAGE_GRID_COLUMNS), bool)
    is_covered[
        (y[is_inside] * row_count).astype(int), (x[is_inside] * _COVERAGE_GRID_COLUMNS).astype(int)
    ] = True
    return float(is_covered.mean())


def _iter_render_batches(
    street: ViewProvider, cameras: Iterable[Camera]
) -> Iterator[list[tuple[Camera, list[View]]]]:
    """Yield runs of cameras that have the same views, so that prefetching one run loads few extra photos."""
    calls = ((camera, street.views([camera])) for camera in cameras)
    for _, group in groupby(calls, key=lambda call: set(call[1])):
        while batch := list(islice(group, _PREFETCH_BATCH_SIZE)):
            yield batch


def _get_render_thread_count() -> int:
    return min(get_thread_count(), _MAX_THREADS)


def _create_reference(view: View, target: Camera, camera_index: int) -> Reference:
    camera = replace(target, position=view.camera.position)
    rgb = look(view.rgb, view.camera, camera)
    return Reference(id=view.id, camera=camera, rgb=rgb, camera_index=camera_index)
