"""Association of observations across photos, with a bank of Kalman filters on the ground per track.

Photos are far apart in time, so the first match of an object cannot rely on its velocity. Each track
therefore starts with several motion hypotheses, whose likelihoods decide as observations are added.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment

from stages.objects.observations import Observation
from stages.objects.proxies import SHAPE_PRIORS, compute_yaw_rotation

# The hypotheses: parked, driving along the road, keeping pace with the camera, and moving in any direction.
_HYPOTHESIS_PRIORS = np.array([0.55, 0.25, 0.12, 0.08])
_ACCELERATION_SIGMAS = np.array([0.05, 2.0, 2.0, 2.5])  # meters per second squared
_MAX_MISSED_EXPOSURES = 3
_MISSED_EXPOSURE_COST = 0.7
_NEW_TRACK_COST = 9.5  # the negative logarithm of the density of new objects, per square meter
_APPEARANCE_WEIGHT = 14.0  # on one minus the Bhattacharyya coefficient of two color histograms
_TYPICAL_APPEARANCE_DISTANCE = 0.12
_CATEGORY_GROUPS = np.array([0, 0, 0, 1, 1, 1])  # a detector confuses the categories within a group
_CATEGORY_CHANGE_COST = 1.0


@dataclass(frozen=True, eq=False)
class Measurement:
    """An observation with the state that a proxy fitted to it alone has."""

    observation: Observation
    state: np.ndarray  # (7,) as in `fitting`, from the silhouette
    parked_state: np.ndarray  # (7,) from stereo too, which is valid only if the object does not move
    time: float
    exposure: int  # the index of its time among those of all photos
    camera_velocity: np.ndarray  # (2,) meters per second
    road_heading: float  # radians

    @property
    def positions(self) -> np.ndarray:
        """The position (H, 2) under each motion hypothesis."""
        return np.array([self.parked_state[:2], *[self.state[:2]] * 3])

    def compute_covariance(self) -> np.ndarray:
        """Return the covariance (2, 2) of the position. Its distance is less certain than the azimuth."""
        offset = self.state[:2] - self.observation.camera_position[:2]
        distance = float(np.linalg.norm(offset))
        is_truncated = self.observation.is_truncated
        is_side_cut = bool(is_truncated[2] or is_truncated[6])
        radial_sigma = 0.3 + distance * (0.07 + 0.06 * is_truncated[4]) + 0.8 * is_side_cut
        lateral_sigma = 0.2 + 0.006 * distance + 0.6 * is_side_cut
        rotation = compute_yaw_rotation(math.atan2(*offset))[:2, :2]
        return rotation * [lateral_sigma**2, radial_sigma**2] @ rotation.T


@dataclass(eq=False)
class _Track:
    """The measurements of an object, and position and velocity under each of H motion hypotheses."""

    measurements: list[Measurement]
    means: np.ndarray  # (H, 4)
    covariances: np.ndarray  # (H, 4, 4)
    probabilities: np.ndarray  # (H,)

    @classmethod
    def from_measurement(cls, measurement: Measurement) -> "_Track":
        prior = SHAPE_PRIORS[measurement.observation.category]
        speed = prior.speed_sigma
        road = compute_yaw_rotation(measurement.road_heading)[:2, :2]
        velocity_sigmas = [(0.05, 0.05), (1.0, speed), (1.0, 0.3 * speed), (0.6 * speed, 0.6 * speed)]
        means = np.zeros((4, 4))
        means[:, :2] = measurement.positions
        if np.linalg.norm(measurement.camera_velocity) < 4 * speed:
            means[2, 2:] = measurement.camera_velocity
        covariances = np.zeros((4, 4, 4))
        covariances[:, :2, :2] = measurement.compute_covariance()
        covariances[:, 2:, 2:] = road * np.square(velocity_sigmas)[:, None] @ road.T
        return cls([measurement], means, covariances, _HYPOTHESIS_PRIORS)

    def predict_state(self, time: float) -> tuple[np.ndarray, np.ndarray]:
        step = time - self.measurements[-1].time
        transition = np.eye(4) + step * np.eye(4, k=2)
        noise = np.kron([[step**4 / 4, step**3 / 2], [step**3 / 2, step**2]], np.eye(2))
        covariances = transition @ self.covariances @ transition.T
        return self.means @ transition.T, covariances + noise * _ACCELERATION_SIGMAS[:, None, None] ** 2

    def compute_likelihoods(self, time: float, positions: np.ndarray, noises: np.ndarray) -> np.ndarray:
        """Return the joint density (M, H) of each hypothesis and each of `positions` (M, H, 2)."""
        means, covariances = self.predict_state(time)
        innovations = (positions - means[:, :2])[..., None]
        totals = covariances[:, :2, :2] + noises[:, None]
        squared = (innovations * np.linalg.solve(totals, innovations)).sum(axis=(-2, -1))
        # Student's t with 6 degrees of freedom, since a partly hidden object can be far from its estimate.
        return self.probabilities * (1 + squared / 6) ** -4 / (math.tau * np.sqrt(np.linalg.det(totals)))

    def add_measurement(self, measurement: Measurement) -> None:
        noise = measurement.compute_covariance()
        position = measurement.positions
        (likelihoods,) = self.compute_likelihoods(measurement.time, position[None], noise[None])
        means, covariances = self.predict_state(measurement.time)
        gains = covariances[:, :, :2] @ np.linalg.inv(covariances[:, :2, :2] + noise)
        self.means = means + (gains @ (position - means[:, :2])[..., None])[..., 0]
        self.covariances = covariances - gains @ covariances[:, :2]
        self.probabilities = 0.98 * likelihoods / likelihoods.sum() + 0.02 * _HYPOTHESIS_PRIORS
        self.measurements.append(measurement)


def associate_measurements(photos: Iterable[Sequence[Measurement]]) -> list[list[Measurement]]:
    """Group the measurements of `photos`, which are in the order of time, by object."""
    tracks: list[_Track] = []
    active: list[_Track] = []
    for measurements in filter(None, photos):
        exposure = measurements[0].exposure
        active = [
            track for track in active if exposure - track.measurements[-1].exposure <= _MAX_MISSED_EXPOSURES
        ]
        costs = _compute_match_costs(active, measurements)
        rows, columns = linear_sum_assignment(np.minimum(costs, _NEW_TRACK_COST))
        matches = {
            column: active[row]
            for row, column in zip(rows, columns, strict=True)
            if costs[row, column] < _NEW_TRACK_COST
        }
        for column, measurement in enumerate(measurements):
            if column in matches:
                matches[column].add_measurement(measurement)
            else:
                tracks.append(_Track.from_measurement(measurement))
                active.append(tracks[-1])
    return [track.measurements for track in tracks]


def _compute_match_costs(tracks: Sequence[_Track], measurements: Sequence[Measurement]) -> np.ndarray:
    """Return the negative log-likelihood (T, M) that each measurement of one photo continues each track."""
    positions = np.array([measurement.positions for measurement in measurements])
    noises = np.array([measurement.compute_covariance() for measurement in measurements])
    appearances = np.array([measurement.observation.appearance for measurement in measurements])
    categories = np.array([measurement.observation.category for measurement in measurements])
    costs = np.empty((len(tracks), len(measurements)))
    for row, track in enumerate(tracks):
        last = track.measurements[-1]
        likelihoods = track.compute_likelihoods(measurements[0].time, positions, noises).sum(axis=1)
        appearance_distances = 1 - appearances @ last.observation.appearance
        costs[row] = (
            -np.log(likelihoods + 1e-30)
            + _APPEARANCE_WEIGHT * (appearance_distances - _TYPICAL_APPEARANCE_DISTANCE)
            + _MISSED_EXPOSURE_COST * max(0, measurements[0].exposure - last.exposure - 1)
            + _CATEGORY_CHANGE_COST * (categories != last.observation.category)
        )
        costs[row, _CATEGORY_GROUPS[categories] != _CATEGORY_GROUPS[last.observation.category]] = np.inf
    return costs
