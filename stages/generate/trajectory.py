"""The conversion of a route to one camera per frame, with the intervals that the photos do not cover."""

import logging
import math
from dataclasses import dataclass, field

import numpy as np
from scipy.spatial import KDTree

from stages.errors import InputError
from stages.formats.routes import Route
from stages.generate import route_coverage
from stages.generate.camera_path import MAX_DEFAULT_FOV, CameraPath, fit_hfov_and_pitch
from stages.generate.map_matching import MapMatch, MapMatcher
from stages.generate.routing import Trip, find_route
from stages.generate.settings import POLYLINE_FIELDS, GenerateSettings
from stages.geometry import polylines
from stages.geometry.cameras import compute_angles
from stages.geometry.geodesy import GeoPose, LocalFrame
from stages.grounding.neighborhood import MAX_PHOTO_DISTANCE_M, NearbyPhotos
from stages.store.database import Database
from stages.store.spatial_index import SpatialIndex

log = logging.getLogger(__name__)

MAX_LENGTH_M = 50_000
MAX_FRAMES = 250_000

_STEP_M = 1.0
_MIN_LENGTH_M = 0.1
_SNAP_REFINEMENTS = 2
# Gaussian sigmas in steps. The position is smoothed least, because it must not cut corners.
_POSITION_SIGMA = 2.0
_HEADING_SIGMA = 4.0
_SLOPE_SIGMA = 12.0

RouteInterval = tuple[float, float]
"""A start and an end, in meters along the route as drawn."""


@dataclass(frozen=True, eq=False)
class Trajectory:
    """The `cameras` of a video in the local `frame`, and how well the photos cover them."""

    frame: LocalFrame
    cameras: CameraPath
    photos: NearbyPhotos  # all photos around the route
    route_m: float  # the length of the route as drawn
    gaps: list[RouteInterval]  # with no photo within MAX_PHOTO_DISTANCE_M
    unseen_fraction: float  # of the frames outside the gaps, whose direction no photo faces
    cut: list[RouteInterval] = field(default_factory=list)  # ends that extend beyond the photos, omitted
    off_path: list[RouteInterval] = field(default_factory=list)  # too far from the photographed path to snap
    snapped_m: float = 0.0  # the maximum distance by which snapping moved a point


@dataclass(frozen=True, eq=False)
class _SnappedPolyline:
    points: np.ndarray  # (M, 2)
    match: MapMatch  # of `points`
    is_cut: np.ndarray  # (N,) for the points before snapping
    is_off_path: np.ndarray  # (N,)
    max_shift_m: float


def plan_trajectory(db: Database, route: Route | Trip, settings: GenerateSettings) -> Trajectory:
    """Return the cameras that follow `route` through the photos of `db`, with the motion in `settings`.

    Raises InputError if the route exceeds a limit or is far from every photo.
    """
    index = SpatialIndex.load(db)
    if isinstance(route, Trip):
        route = find_route(index, route, settings.look, MAX_LENGTH_M)
    _check_route_length(route)
    midpoint_index = np.searchsorted(route.arc_lengths_m, route.arc_lengths_m[-1] / 2)
    frame = LocalFrame(*route.points[midpoint_index].tolist())
    points = frame.to_local(*route.points.T)[:, :2]
    if route.cameras is None:
        points = polylines.resample_polyline(points, _STEP_M)
    else:
        _check_frame_count(len(points))
    photos = route_coverage.find_photos_along(index, frame, points)
    if not len(photos) or route_coverage.find_nearest_photos(photos, points)[0].min() > MAX_PHOTO_DISTANCE_M:
        order_hint = "GeoJSON and KML give the longitude first"
        raise route_coverage.create_no_photo_error(index, route.points, "the route", order_hint)
    if route.cameras is None:
        return _plan_polyline(db, frame, photos, points, settings)
    if ignored := [f"--{name}" for name in POLYLINE_FIELDS if name in settings.model_fields_set]:
        log.warning("The route gives exact cameras, so these options have no effect: %s.", ", ".join(ignored))
    return _plan_exact_cameras(frame, photos, np.hstack([route.points, route.cameras]), settings)


def _plan_polyline(
    db: Database, frame: LocalFrame, photos: NearbyPhotos, points: np.ndarray, settings: GenerateSettings
) -> Trajectory:
    arc_lengths = polylines.compute_arc_lengths(points)
    is_gap = route_coverage.find_nearest_photos(photos, points)[0] > MAX_PHOTO_DISTANCE_M
    snapped = _snap_polyline(photos, polylines.smooth_values(points, _POSITION_SIGMA), is_gap, settings)
    altitudes = _interpolate_altitudes(db, snapped.match, settings.height)
    positions = _offset_polyline(np.column_stack([snapped.points, altitudes]), settings.side)
    cameras = _sample_cameras(positions, photos, settings)
    return Trajectory(
        frame=frame,
        cameras=cameras,
        photos=photos,
        route_m=arc_lengths[-1],
        gaps=polylines.find_intervals(is_gap, arc_lengths),
        unseen_fraction=_compute_unseen_fraction(photos, cameras),
        cut=polylines.find_intervals(snapped.is_cut, arc_lengths),
        off_path=polylines.find_intervals(snapped.is_off_path, arc_lengths),
        snapped_m=snapped.max_shift_m,
    )


def _snap_polyline(
    photos: NearbyPhotos, points: np.ndarray, is_gap: np.ndarray, settings: GenerateSettings
) -> _SnappedPolyline:
    """Move `points` (N, 2) onto the photographed path, and omit the ends that extend beyond it."""
    matcher = MapMatcher.from_photos(photos)
    match = matcher.match_polyline(points, settings.look)
    if not settings.snap:
        no_points = np.zeros(len(points), bool)
        return _SnappedPolyline(points, match, is_cut=no_points, is_off_path=no_points, max_shift_m=0.0)
    is_cut = _find_overhanging_ends(is_gap | match.is_past_end)
    snapped = match.snap_points(points, settings.snap)
    if is_cut.all() or polylines.compute_arc_lengths(snapped[~is_cut])[-1] < _MIN_LENGTH_M:
        distance_m = route_coverage.find_nearest_photos(photos, points)[0].min()
        raise InputError(
            f"The route does not run along the photographed path; the nearest photo is {distance_m:.0f} m "
            "away. To follow it as drawn, add --snap 0."
        )
    is_off_path = ~is_cut & ~is_gap & (match.distances_m > settings.snap)
    max_shift_m = float(np.linalg.norm(snapped - points, axis=1)[~is_cut].max())
    snapped = snapped[~is_cut]
    # A polyline that cuts a corner jumps across it when it is snapped. Each refinement halves the jump.
    for _ in range(_SNAP_REFINEMENTS):
        snapped = polylines.resample_polyline(snapped, _STEP_M)
        match = matcher.match_polyline(snapped, settings.look)
        snapped = match.snap_points(snapped, settings.snap)
    return _SnappedPolyline(snapped, match, is_cut=is_cut, is_off_path=is_off_path, max_shift_m=max_shift_m)


def _find_overhanging_ends(is_outside: np.ndarray) -> np.ndarray:
    """Select the leading and trailing runs of `is_outside` (N,), without the innermost point of each.

    That point stays, because it snaps to the end of the photographed path.
    """
    is_end = np.logical_and.accumulate(is_outside) | np.logical_and.accumulate(is_outside[::-1])[::-1]
    return is_end & np.append(is_end[1:], True) & np.append(True, is_end[:-1])


def _interpolate_altitudes(db: Database, match: MapMatch, height_m: float | None) -> np.ndarray:
    """Return the camera altitude (N,) at each matched point, interpolated across gaps."""
    is_matched = match.distances_m <= max(MAX_PHOTO_DISTANCE_M, match.distances_m.min())
    altitudes = match.positions[is_matched, 2]
    if height_m is not None:
        altitudes += height_m - route_coverage.estimate_camera_heights(db, match.entries[is_matched])
    return np.interp(np.arange(len(is_matched)), np.flatnonzero(is_matched), altitudes)


def _offset_polyline(points: np.ndarray, offset_m: float) -> np.ndarray:
    """Move `points` (N, 3) to their right, and remove the loop that this creates inside a corner."""
    if not offset_m:
        return points
    points = polylines.smooth_values(polylines.resample_polyline(points, _STEP_M / 4), 2 * _POSITION_SIGMA)
    heading = np.radians(polylines.compute_headings(points))
    shifted = points + offset_m * np.column_stack([np.cos(heading), -np.sin(heading), np.zeros(len(points))])
    is_outside_loop = KDTree(points).query(shifted)[0] > 0.99 * abs(offset_m)
    is_outside_loop[[0, -1]] = True
    return shifted[is_outside_loop]


def _sample_cameras(points: np.ndarray, photos: NearbyPhotos, settings: GenerateSettings) -> CameraPath:
    """Return cameras that move along the polyline `points` (N, 3) at a constant speed."""
    # The samples are half a step apart, so each sigma is doubled.
    points = polylines.smooth_values(polylines.resample_polyline(points, _STEP_M / 2), 2 * _POSITION_SIGMA)
    arc_lengths = polylines.compute_arc_lengths(points)
    raw_heading = polylines.compute_headings(points)[:, None]
    heading = polylines.smooth_values(raw_heading, 2 * _HEADING_SIGMA, pin_ends=False)[:, 0] + settings.look
    rise_m = polylines.smooth_values(np.gradient(points[:, 2:], axis=0), 2 * _SLOPE_SIGMA, pin_ends=False)[
        :, 0
    ]
    slope = np.degrees(np.arctan2(rise_m, _STEP_M / 2)) * math.cos(math.radians(settings.look))
    hfov, relative_pitch = _fit_view(photos, points, heading, slope, settings)
    pitch = slope + relative_pitch if settings.pitch is None else np.full(len(points), settings.pitch)
    roll = 0 * heading

    frame_step_m = settings.speed / settings.fps
    _check_frame_count(arc_lengths[-1] / frame_step_m + 1)
    frame_distances = np.arange(int(arc_lengths[-1] / frame_step_m + 1e-3) + 1) * frame_step_m
    poses = polylines.interpolate_values(
        np.column_stack([points, heading, pitch, roll]), arc_lengths, frame_distances
    )
    return CameraPath(
        positions=poses[:, :3], angles=poses[:, 3:], hfov=np.full(len(poses), hfov), size=settings.size
    )


def _plan_exact_cameras(
    frame: LocalFrame, photos: NearbyPhotos, rows: np.ndarray, settings: GenerateSettings
) -> Trajectory:
    """`rows` (N, 7) has lat, lon, alt, heading, pitch, roll and hfov. NaN selects a default."""
    positions = frame.to_local(*rows.T[:3])
    if (lacks_altitude := np.isnan(positions[:, 2])).any():
        altitudes = MapMatcher.from_photos(photos).estimate_altitudes(positions[:, :2])
        positions[lacks_altitude, 2] = altitudes[lacks_altitude]
    distances_m, photo_indices = route_coverage.find_nearest_photos(photos, positions)
    if distances_m.min() > MAX_PHOTO_DISTANCE_M:
        camera_index = distances_m.argmin()
        raise InputError(
            f"No photo is within {MAX_PHOTO_DISTANCE_M:.0f} m of a camera. The nearest is "
            f"{distances_m.min():.0f} m away: its altitude is "
            f"{photos.positions[photo_indices[camera_index], 2]:.1f} m and the camera's is "
            f"{positions[camera_index, 2]:.1f} m. Omit the altitudes to use those of the photos."
        )
    poses = (GeoPose(*row) for row in np.nan_to_num(rows[:, :6]))
    rotations = (frame.create_camera(pose, 1, 1, MAX_DEFAULT_FOV).rotation for pose in poses)
    angles = np.fromiter(map(compute_angles, rotations), (float, 3))
    default_hfov, _ = _fit_view(photos, positions, angles[:, 0], angles[:, 1], settings)
    hfov = np.where(np.isnan(rows[:, 6]), default_hfov, rows[:, 6])
    cameras = CameraPath(positions=positions, angles=angles, hfov=hfov, size=settings.size)
    return Trajectory(
        frame=frame,
        cameras=cameras,
        photos=photos,
        route_m=cameras.arc_lengths_m[-1],
        gaps=polylines.find_intervals(distances_m > MAX_PHOTO_DISTANCE_M, cameras.arc_lengths_m),
        unseen_fraction=_compute_unseen_fraction(photos, cameras),
    )


def _fit_view(
    photos: NearbyPhotos,
    positions: np.ndarray,
    heading: np.ndarray,
    slope: np.ndarray,
    settings: GenerateSettings,
) -> tuple[float, float]:
    """Return `fit_hfov_and_pitch` for the cameras that have a photo which faces their direction."""
    search_hfov = np.full(len(positions), MAX_DEFAULT_FOV / 2)
    photo_indices = route_coverage.find_facing_photos(photos, positions, heading, search_hfov)
    has_photo = photo_indices >= 0
    entries = photos.entries[photo_indices[has_photo]]
    return fit_hfov_and_pitch(entries, heading[has_photo], slope[has_photo], settings.size, settings.hfov)


def _compute_unseen_fraction(photos: NearbyPhotos, cameras: CameraPath) -> float:
    is_covered = route_coverage.find_nearest_photos(photos, cameras.positions)[0] <= MAX_PHOTO_DISTANCE_M
    photo_indices = route_coverage.find_facing_photos(
        photos, cameras.positions, cameras.angles[:, 0], cameras.hfov
    )
    return int((is_covered & (photo_indices < 0)).sum()) / max(1, int(is_covered.sum()))


def _check_route_length(route: Route) -> None:
    if (length_m := route.arc_lengths_m[-1]) > MAX_LENGTH_M:
        steps_m = np.diff(route.arc_lengths_m)
        raise InputError(
            f"The route is {length_m / 1000:.1f} km long; the limit is {MAX_LENGTH_M // 1000} km. Split it. "
            f"Its longest step is {steps_m.max() / 1000:.1f} km, to point {steps_m.argmax() + 2}."
        )


def _check_frame_count(frame_count: float) -> None:
    if frame_count > MAX_FRAMES:
        raise InputError(
            f"The video would have {frame_count:,.0f} frames, and the limit is {MAX_FRAMES:,}. "
            "Shorten the route or, for a line, raise --speed or lower --fps."
        )
