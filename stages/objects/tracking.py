"""Tracking of the objects in a block of photos, and their classification as parked or moving."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain, compress, groupby, pairwise

import numpy as np

from stages.geometry.cameras import Camera, View
from stages.geometry.instances import CATEGORIES, SIMULTANEOUS_S, TRACK_DTYPE, Instances, PhotoTracks
from stages.objects.association import Measurement, associate_measurements
from stages.objects.fitting import ProxyFit, estimate_initial_state, fit_moving, fit_parked
from stages.objects.observations import (
    Observation,
    compute_free_space,
    discard_transient_points,
    iter_observations,
)
from stages.objects.proxies import SHAPE_PRIORS, ShapePrior, compute_yaw_rotation
from stages.utils.hashing import compute_fingerprint

_ASSUMED_INTERVAL_S = 0.5  # between photos that have no usable timestamps
_MAX_CAMERA_SPEED = 70.0  # meters per second
_PERPENDICULAR_COST = 3.0  # most vehicles are parallel to the road
_MAX_DECISIVE_EXPOSURES = 5
_MOTION_COST_PER_OBSERVATION = 4.0  # by which a moving vehicle must fit better than a parked one
_MOTION_COST_RATIO = 1.5  # where neither proxy fits well, a difference means less
_MIN_SPEED = 0.5  # meters per second
_MIN_SPEED_RATIO = 0.2  # to the camera's speed, for an object that stereo has matched
_MAX_MATCHED_COST = 8.0  # per observation, of a moving fit to an object that stereo has matched
_MAX_OBSERVATION_COST = 30.0
_MAX_WALKING_SPEED = 2.8  # meters per second
_MAX_SPEED_SIGMAS = 3.5
_MIN_STEREO_INLIERS = 0.25
_MIN_REMOVED_HEIGHT_RAD = 0.04  # a smaller object that is detected only once stays in the static layer


@dataclass(frozen=True, eq=False)
class TrackingPhoto:
    """An undistorted photo with its undistorted instances."""

    view: View
    instances: Instances
    time: float | None  # Unix seconds
    sequence: str
    rank: int  # within the sequence


@dataclass(eq=False)
class _Exposure:
    """What tracking keeps of a photo once its pixels are released."""

    photo_id: str
    camera: Camera
    observations: list[Observation]
    free_space: np.ndarray
    sequence: str
    rank: int
    time: float  # NaN until it is estimated, if the photo has none
    velocity: np.ndarray  # (2,) of the camera


@dataclass(frozen=True, eq=False)
class _ObjectTrack:
    measurements: list[Measurement]
    category: int
    fit: ProxyFit
    is_moving: bool
    outliers: Sequence[Measurement] = ()  # associated with a moving object, but far from its trajectory


def track_objects(photos: Iterable[TrackingPhoto]) -> dict[str, PhotoTracks]:
    """Return the tracks of each of `photos` by its id. They share a local frame and a capture session."""
    exposures = [
        _Exposure(
            photo_id=photo.view.id,
            camera=photo.view.camera,
            observations=list(iter_observations(photo.view, photo.instances)),
            free_space=compute_free_space(photo.view),
            sequence=photo.sequence,
            rank=photo.rank,
            time=math.nan if photo.time is None else photo.time,
            velocity=np.zeros(2),
        )
        for photo in photos
    ]
    exposures.sort(key=lambda exposure: (exposure.sequence, exposure.rank))
    for _, group in groupby(exposures, lambda exposure: exposure.sequence):
        sequence = list(group)
        _estimate_camera_motion(sequence)
        for exposure, neighbor in chain(pairwise(sequence), pairwise(reversed(sequence))):
            exposure.observations = [
                discard_transient_points(observation, neighbor.camera, neighbor.free_space)
                for observation in exposure.observations
            ]
    exposures.sort(key=lambda exposure: exposure.time)
    indices = _group_exposures(np.array([exposure.time for exposure in exposures])).tolist()
    measurements = map(_measure_observations, exposures, indices)
    tracks = [_fit_track(group) for group in associate_measurements(measurements)]
    outlier_tracks = [_fit_track([outlier]) for track in tracks for outlier in track.outliers]
    tracks = _merge_parked_tracks(tracks + outlier_tracks)

    cameras = {exposure.photo_id: exposure.camera for exposure in exposures}
    rows = defaultdict(list)
    for track in tracks:
        is_moving = track.is_moving
        first = track.measurements[0]
        if first.exposure == track.measurements[-1].exposure:
            if first.observation.angular_height < _MIN_REMOVED_HEIGHT_RAD:
                continue
            neighbors = [
                exposure.camera
                for exposure, index in zip(exposures, indices, strict=True)
                if abs(index - first.exposure) == 1
            ]
            is_moving = _is_transient(track, neighbors)
        for index, measurement in enumerate(track.measurements):
            photo_id = measurement.observation.photo_id
            rows[photo_id].append(_create_row(track, index, is_moving, cameras[photo_id]))
    return {
        exposure.photo_id: PhotoTracks(exposure.time, np.array(rows[exposure.photo_id], TRACK_DTYPE))
        for exposure in exposures
    }


def _group_exposures(times: np.ndarray) -> np.ndarray:
    """Return an index (N,) for each of the ascending `times`, which is equal for simultaneous ones."""
    exposures = np.zeros(len(times), int)
    start = 0
    for index in range(1, len(times)):
        is_new = times[index] - times[start] > SIMULTANEOUS_S
        start = index if is_new else start
        exposures[index] = exposures[index - 1] + is_new
    return exposures


def _estimate_camera_motion(sequence: Sequence[_Exposure]) -> None:
    """Give each photo of a `sequence` a distinct time and the camera's velocity."""
    positions = np.array([exposure.camera.position[:2] for exposure in sequence])
    times = np.array([exposure.time for exposure in sequence])
    path_length_m = np.linalg.norm(np.diff(positions, axis=0), axis=1).sum()
    if (np.diff(times) >= 0).all() and path_length_m <= _MAX_CAMERA_SPEED * np.ptp(times):  # False for NaN
        # Photos with equal timestamps are spread over the clock's tick.
        ticks, counts = np.unique(times, return_counts=True)
        tick = np.diff(ticks).min() if len(ticks) > 1 else 1.0
        times = times + np.concatenate([np.arange(count) / count * tick for count in counts])
    else:
        # This clock is continuous across blocks, and keeps different sequences apart.
        start_time = -1e5 * int(compute_fingerprint(sequence[0].sequence)[:4], 16)
        times = start_time + _ASSUMED_INTERVAL_S * np.array([exposure.rank for exposure in sequence])
    velocities = np.gradient(positions, times - times[0], axis=0) if len(sequence) > 1 else np.zeros((1, 2))
    for exposure, time, velocity in zip(sequence, times.tolist(), velocities, strict=True):
        exposure.time = time
        exposure.velocity = velocity


def _measure_observations(exposure: _Exposure, index: int) -> list[Measurement]:
    is_driving = np.linalg.norm(exposure.velocity) > 0.3
    road_heading = math.atan2(*(exposure.velocity if is_driving else exposure.camera.forward[:2]))
    measurements = []
    for observation in exposure.observations:
        prior = SHAPE_PRIORS[observation.category]
        initial_state = estimate_initial_state(observation, prior, road_heading)
        fit = _fit_best_yaw([observation], prior, initial_state, road_heading, use_stereo=False)
        parked_fit = fit
        if stereo_distance := observation.compute_stereo_distance():
            initial_state = estimate_initial_state(observation, prior, fit.states[0, 3], stereo_distance)
            parked_fit = fit_parked([observation], prior, initial_state, use_stereo=True)
        measurements.append(
            Measurement(
                observation=observation,
                state=fit.states[0],
                parked_state=parked_fit.states[0],
                time=exposure.time,
                exposure=index,
                camera_velocity=exposure.velocity,
                road_heading=road_heading,
            )
        )
    return measurements


def _fit_best_yaw(
    observations: Sequence[Observation],
    prior: ShapePrior,
    initial_state: np.ndarray,
    road_heading: float,
    use_stereo: bool,
) -> ProxyFit:
    """Fit a parked proxy along the road and, if that fits poorly, across it and diagonally."""

    def fit_at_angle(angle: float) -> ProxyFit:
        state = initial_state.copy()
        state[3] = road_heading + angle
        return fit_parked(observations, prior, state, use_stereo)

    best = fit_at_angle(0.0)
    penalty = _PERPENDICULAR_COST * math.sqrt(len(observations))
    if prior.is_vehicle and best.cost > 2 * penalty:
        angles = (90, 45, -45) if len(observations) > 1 else (90,)
        other = min((fit_at_angle(math.radians(angle)) for angle in angles), key=lambda fit: fit.cost)
        if other.cost + penalty < best.cost:
            return other
    return best


def _fit_track(measurements: list[Measurement], may_move: bool = True) -> _ObjectTrack:
    """Fit an object as parked, unless its clearest observations show that it moves.

    Distant and partly hidden observations are left out of that decision, and out of a parked fit, because
    their masks and their association are much less reliable.
    """
    ranked = sorted(measurements, key=lambda measurement: np.trace(measurement.compute_covariance()))
    exposures = list(dict.fromkeys(measurement.exposure for measurement in ranked))[:_MAX_DECISIVE_EXPOSURES]
    clearest = [measurement for measurement in measurements if measurement.exposure in exposures]
    observations = [measurement.observation for measurement in clearest]
    ((category, _),) = Counter(observation.category for observation in observations).most_common(1)
    prior = SHAPE_PRIORS[category]
    parked = _fit_best_yaw(
        observations, prior, ranked[0].parked_state, ranked[0].road_heading, use_stereo=True
    )
    if may_move and len(exposures) > 1 and _is_moving(clearest, prior, parked):
        track = _fit_moving_track(measurements, category)
        if track:
            return track
    shape = len(measurements), 1
    parked = replace(parked, states=np.tile(parked.states[0], shape), velocities=np.tile(np.zeros(3), shape))
    return _ObjectTrack(measurements, category, parked, is_moving=False)


def _fit_moving_track(measurements: list[Measurement], category: int) -> _ObjectTrack | None:
    """Fit a trajectory without the measurements that contradict it. Return None if it is implausible."""
    fit = _fit_trajectory(measurements, SHAPE_PRIORS[category])
    if CATEGORIES[category] == "person" and _compute_speed(fit) > _MAX_WALKING_SPEED:
        return _fit_moving_track(measurements, CATEGORIES.index("cyclist"))  # The bicycle was not detected.
    is_inlier = fit.observation_costs < _MAX_OBSERVATION_COST
    inliers = list(compress(measurements, is_inlier))
    if len({measurement.exposure for measurement in inliers}) < 2:
        return None
    if not is_inlier.all():
        fit = _fit_trajectory(inliers, SHAPE_PRIORS[category])
    if _compute_speed(fit) > _MAX_SPEED_SIGMAS * max(SHAPE_PRIORS[category].speed_sigma, 1.0):
        return None
    outliers = list(compress(measurements, ~is_inlier))
    return _ObjectTrack(inliers, category, fit, is_moving=True, outliers=outliers)


def _compute_speed(fit: ProxyFit) -> float:
    return float(np.linalg.norm(np.median(fit.velocities[:, :2], axis=0)))


def _fit_trajectory(measurements: Sequence[Measurement], prior: ShapePrior) -> ProxyFit:
    times = np.array([measurement.time - measurements[0].time for measurement in measurements])
    states = np.array([measurement.state for measurement in measurements])
    _, knots = np.unique([measurement.exposure for measurement in measurements], return_inverse=True)
    return fit_moving([measurement.observation for measurement in measurements], times, knots, prior, states)


def _is_moving(measurements: Sequence[Measurement], prior: ShapePrior, parked: ProxyFit) -> bool:
    """Return whether a moving proxy explains `measurements` so much better than the `parked` fit."""
    margin = _MOTION_COST_PER_OBSERVATION * len(measurements) * (1 if prior.size[0] > 1 else 0.3)
    if parked.cost < margin:
        return False
    moving = _fit_trajectory(measurements, prior)
    # Stereo also matches an object that moves along the camera's path, but at a distance that is wrong by the
    # ratio of their speeds. Only a considerable ratio is distinguishable from an unusual size.
    camera_speed = np.linalg.norm(measurements[0].camera_velocity)
    is_matched = parked.stereo_inliers > _MIN_STEREO_INLIERS
    min_speed = _MIN_SPEED + is_matched * _MIN_SPEED_RATIO * camera_speed
    # Any two observations fit some motion, and so do several neighbors in a row of parked cars, roughly.
    if is_matched and (len(measurements) < 3 or moving.cost > _MAX_MATCHED_COST * len(measurements)):
        return False
    return bool(
        _MOTION_COST_RATIO * moving.cost + margin < parked.cost and _compute_speed(moving) > min_speed
    )


def _merge_parked_tracks(tracks: Sequence[_ObjectTrack]) -> list[_ObjectTrack]:
    """Join the parked tracks that occupy one position and share no photo, as after a long occlusion."""
    merged: list[_ObjectTrack] = []
    for track in sorted(tracks, key=lambda track: -len(track.measurements)):
        index = next((index for index, other in enumerate(merged) if _is_same_parked(other, track)), None)
        if index is None:
            merged.append(track)
        else:
            measurements = merged[index].measurements + track.measurements
            merged[index] = _fit_track(sorted(measurements, key=lambda item: item.time), may_move=False)
    return merged


def _is_same_parked(track: _ObjectTrack, other: _ObjectTrack) -> bool:
    prior = SHAPE_PRIORS[track.category]
    if math.dist(track.fit.states[0, :2], other.fit.states[0, :2]) > prior.size[1]:
        return False
    if (
        track.is_moving
        or other.is_moving
        or (prior.size[0] > 1) != (SHAPE_PRIORS[other.category].size[0] > 1)
    ):
        return False
    state = track.fit.states[0]
    offset = (other.fit.states[0, :3] - state[:3]) @ compute_yaw_rotation(state[3])
    if (np.abs(offset) > 0.5 * np.exp(state[4:])).any():
        return False
    photo_ids = {measurement.observation.photo_id for measurement in track.measurements}
    return photo_ids.isdisjoint(measurement.observation.photo_id for measurement in other.measurements)


def _is_transient(track: _ObjectTrack, neighbors: Sequence[Camera]) -> bool:
    """Return whether an object of a single exposure is gone from where the `neighbors` would have seen it."""
    if track.fit.stereo_inliers >= _MIN_STEREO_INLIERS:
        return False
    state = track.fit.states[0]
    center = np.add(state[:3], (0, 0, math.exp(state[6]) / 2))
    for camera in neighbors:
        (x, y), _ = camera.project_points(center)
        if 0 < x < camera.width and 0 < y < camera.height:
            return True
    return False


def _create_row(track: _ObjectTrack, index: int, is_moving: bool, camera: Camera) -> tuple[object, ...]:
    """Return the TRACK_DTYPE row of the measurement `index` of `track`, in the axes of its `camera`."""
    first = track.measurements[0]
    state = track.fit.states[index]
    return (
        track.measurements[index].observation.label,
        int(compute_fingerprint(first.observation.photo_id, first.observation.label)[:15], 16),
        track.category,
        is_moving,
        np.exp(state[4:]),
        camera.rotation.T @ compute_yaw_rotation(state[3]),
        (state[:3] - camera.position) @ camera.rotation,
        track.fit.velocities[index] @ camera.rotation,
        first.time,
        track.measurements[-1].time,
    )
