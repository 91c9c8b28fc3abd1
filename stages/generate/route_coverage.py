"""The photos along a route, and the error for a route that has none."""

import numpy as np
from scipy.spatial import KDTree

from stages.errors import InputError
from stages.geometry import polylines
from stages.geometry.geodesy import LocalFrame, to_arc_length, to_earth_centered
from stages.grounding.neighborhood import MAX_PHOTO_DISTANCE_M, NearbyPhotos, has_view_overlap
from stages.store.database import Database
from stages.store.depths import load_depth
from stages.store.spatial_index import SpatialIndex

_CELL_SIZE_M = MAX_PHOTO_DISTANCE_M
_MARGIN_M = 2 * MAX_PHOTO_DISTANCE_M  # includes both ends of every nearby segment of the photographed path
_NEIGHBOR_COUNT = 32
_QUERY_BATCH_SIZE = 1024
_HEIGHT_SAMPLE_COUNT = 5  # depth maps per sequence
_SCAN_BATCH_SIZE = 200_000  # index entries
_COARSE_POINT_COUNT = 200


def find_photos_along(index: SpatialIndex, frame: LocalFrame, points: np.ndarray) -> NearbyPhotos:
    """Return the photos of `index` around `points` (N, 2), in meters in `frame`, in sequence order."""
    cells = np.unique(np.floor(points / _CELL_SIZE_M), axis=0)
    centers = frame.to_geodetic(np.pad((cells + 0.5) * _CELL_SIZE_M, ((0, 0), (0, 1))))
    rows = [index.find_rows(lat, lon, _MARGIN_M + _CELL_SIZE_M) for lat, lon, _ in centers]
    return NearbyPhotos.from_index(index, np.unique(np.concatenate(rows)), frame)


def find_nearest_photos(photos: NearbyPhotos, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distance in meters to the nearest of `photos`, and its index, for `points` (N, 2 or 3)."""
    return KDTree(photos.positions[:, : points.shape[1]]).query(points)


def find_facing_photos(
    photos: NearbyPhotos, positions: np.ndarray, heading: np.ndarray, hfov: np.ndarray
) -> np.ndarray:
    """Return the index (N,) of the nearest of `photos` that overlaps each camera's view, or -1.

    The cameras have `positions` (N, 3) in meters, and `heading` (N,) and `hfov` (N,) in degrees.
    """
    tree = KDTree(photos.positions)
    photo_indices = np.full(len(positions), -1)
    for start in range(0, len(positions), _QUERY_BATCH_SIZE):
        batch = slice(start, start + _QUERY_BATCH_SIZE)
        distances, neighbors = tree.query(
            positions[batch], _NEIGHBOR_COUNT, distance_upper_bound=MAX_PHOTO_DISTANCE_M
        )
        neighbors = neighbors.clip(max=len(photos) - 1)
        overlaps = has_view_overlap(photos.entries.take(neighbors), heading[batch, None], hfov[batch, None])
        is_valid = np.isfinite(distances) & overlaps
        nearest_valid = neighbors[np.arange(len(neighbors)), is_valid.argmax(axis=1)]
        photo_indices[batch] = np.where(is_valid.any(axis=1), nearest_valid, -1)
    return photo_indices


def estimate_camera_heights(db: Database, entries: np.ndarray) -> np.ndarray:
    """Return the capture height (N,) above the ground in meters of index `entries`, one per sequence."""
    heights = np.zeros(len(entries))
    for sequence in np.unique(entries["sequence"]):
        in_sequence = entries["sequence"] == sequence
        photo_ids = np.unique(entries["id"][in_sequence])[:_HEIGHT_SAMPLE_COUNT]
        heights[in_sequence] = np.median(
            [load_depth(db, photo_id.decode()).ground[3] for photo_id in photo_ids]
        )
    return heights


def create_no_photo_error(
    index: SpatialIndex, locations: np.ndarray, subject: str, order_hint: str
) -> InputError:
    """Return the error for `locations` (N, 2), latitudes and longitudes, that are far from every photo.

    The message calls them `subject` and locates the nearest photo. It ends with `order_hint` if the
    coordinates look swapped.
    """
    distance_m, entry = _scan_for_nearest_photo(index, locations)
    distance_text = f"{distance_m:.0f} m" if distance_m < 10_000 else f"{distance_m / 1000:.0f} km"
    message = (
        f"No photo is within {MAX_PHOTO_DISTANCE_M:.0f} m of {subject}. The nearest is {distance_text} away, "
        f"at latitude {entry['lat']:.6f}, longitude {entry['lon']:.6f}."
    )
    if _scan_for_nearest_photo(index, locations[:, ::-1])[0] < distance_m / 100:
        message += f" Latitude and longitude look swapped; {order_hint}."
    return InputError(message)


def _scan_for_nearest_photo(index: SpatialIndex, locations: np.ndarray) -> tuple[float, np.void]:
    """Return the distance in meters to the polyline `locations` (N, 2) and the entry of its nearest photo.

    A coarse polyline selects one photo from each batch of the index, and a fine one compares those.
    """
    points = to_earth_centered(*locations.T)
    coarse_step_m = polylines.compute_arc_lengths(points)[-1] / _COARSE_POINT_COUNT + 1
    coarse_points = polylines.resample_polyline(points, coarse_step_m)
    extent_m = np.linalg.norm(coarse_points - coarse_points[0], axis=1).max()
    candidates = []
    for start in range(0, len(index.entries), _SCAN_BATCH_SIZE):
        entries = index.entries[start : start + _SCAN_BATCH_SIZE]
        positions = to_earth_centered(entries["lat"], entries["lon"])
        start_distances = np.linalg.norm(positions - coarse_points[0], axis=1)
        # By the triangle inequality, the photo nearest to the polyline is among these.
        rows = np.flatnonzero(start_distances <= start_distances.min() + extent_m + 1)
        row = rows[KDTree(coarse_points).query(positions[rows])[0].argmin()]
        chord_m = np.linalg.norm(polylines.resample_polyline(points, 1) - positions[row], axis=1).min()
        candidates.append((chord_m, start + row))
    chord_m, row = min(candidates)
    return float(to_arc_length(chord_m)), index.entries[row]
