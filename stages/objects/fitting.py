"""Fitting of a rigid proxy to the silhouettes of one object, as parked or as moving.

The state of an object at an observation is x, y, z, yaw, and the logarithms of its width, length and height.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stages.objects.observations import STEREO_POINT_COUNT, SUPPORT_DIRECTIONS, Observation
from stages.objects.proxies import ShapePrior
from stages.utils.jit import cached_njit

_STATE_SIZE = 7
_SILHOUETTE_RESIDUALS = len(SUPPORT_DIRECTIONS) + 1  # and the height above the ground
_RESIDUAL_COUNT = _SILHOUETTE_RESIDUALS + STEREO_POINT_COUNT
_SHAPE_SIGMA = 0.035  # of an object's height: how far its silhouette deviates from the proxy's
_MASK_SIGMA_PX = 1.5
_TRUNCATED_WEIGHT = 0.03  # on a proxy that extends past a truncated silhouette
_CAUCHY_SCALE = 2.5  # standard deviations
_YAW_SIGMA_RAD = 0.2
_YAW_RATE_SIGMA = 0.15  # radians per second
_ACCELERATION_SIGMAS = 1.0, 1.0, 0.3  # meters per second squared along x, y and z
_MIN_STEERING_SPEED = 1.5  # meters per second; the velocity of a slower object does not give its yaw
_MAX_ITERATIONS = 25


@dataclass(frozen=True, eq=False)
class ProxyFit:
    """The states of an object at its N observations."""

    states: np.ndarray  # (N, 7)
    velocities: np.ndarray  # (N, 3) meters per second
    cost: float  # the robust sum of squared residuals, without those of stereo
    observation_costs: np.ndarray  # (N,) the part of `cost` from each silhouette and its ground contact
    stereo_inliers: float  # the fraction of all stereo samples that were matched, and lie on the proxy


def estimate_initial_state(
    observation: Observation, prior: ShapePrior, yaw: float, surface_distance: float | None = None
) -> np.ndarray:
    """Return a state (7,) just behind `surface_distance`, in meters from the camera.

    The default is the distance at which an object of the `prior` height has the observed angular height.
    """
    distance = surface_distance or prior.size[2] / max(observation.angular_height, 1e-3)
    distance += prior.size[0] / 2
    direction = np.array([math.sin(observation.azimuth), math.cos(observation.azimuth)])
    xy = observation.camera_position[:2] + distance * direction
    z = -(observation.ground[:2] @ xy + observation.ground[3]) / observation.ground[2]
    return np.array([*xy, z, yaw, *np.log(prior.size)])


def fit_parked(
    observations: Sequence[Observation], prior: ShapePrior, initial_state: np.ndarray, use_stereo: bool
) -> ProxyFit:
    """Fit one state to all `observations`. The yaw of `initial_state` (7,) is also the mean of its prior."""
    indices = np.tile(np.arange(_STATE_SIZE), (len(observations), 1))
    weights = 1 / np.array([_YAW_SIGMA_RAD, *prior.size_sigma])
    matrix = np.eye(_STATE_SIZE)[3:] * weights[:, None]
    targets = np.array([initial_state[3], *np.log(prior.size)]) * weights
    problem = _Problem(_pack_observations(observations, prior, use_stereo), prior, indices, matrix, targets)
    parameters = problem.solve(initial_state)
    return problem.summarize_fit(parameters, np.zeros((len(observations), 3)))


def fit_moving(
    observations: Sequence[Observation],
    times: np.ndarray,
    knots: np.ndarray,
    prior: ShapePrior,
    initial_states: np.ndarray,
) -> ProxyFit:
    """Fit one size and a smooth trajectory to `observations` at the ascending `times` (N,) in seconds.

    Observations with the same index in `knots` (N,), which counts from 0 to at least 1, share a position.
    `initial_states` is (N, 7).
    """
    knot_times = np.bincount(knots, times) / np.bincount(knots)
    knot_count = len(knot_times)
    indices = np.hstack([3 + 4 * knots[:, None] + np.arange(4), np.tile(np.arange(3), (len(knots), 1))])
    parameters = np.empty(3 + 4 * knot_count)
    parameters[indices] = initial_states
    parameters[:3] = np.log(prior.size)
    packed = _pack_observations(observations, prior, use_stereo=False)
    yaws = np.full(knot_count, initial_states[len(knots) // 2, 3])
    velocities = np.gradient(parameters[3:].reshape(-1, 4)[:, :3], knot_times, axis=0)
    for _ in range(2):  # The yaw follows the velocity, which is known only after a first fit.
        yaws = _align_yaws(yaws, velocities)
        parameters[6::4] = yaws
        problem = _Problem(packed, prior, indices, *_build_motion_priors(knot_times, yaws, prior))
        parameters = problem.solve(parameters)
        velocities = np.gradient(parameters[3:].reshape(-1, 4)[:, :3], knot_times, axis=0)
    return problem.summarize_fit(parameters, velocities[knots])


def _align_yaws(yaws: np.ndarray, velocities: np.ndarray) -> np.ndarray:
    """Return the direction of `velocities` (K, 3), smoothed, and interpolated where the object is slow."""
    padded = np.pad(velocities, ((1, 1), (0, 0)), mode="edge")
    smoothed = (padded[:-2] + padded[1:-1] + padded[2:]) / 3
    is_fast = np.hypot(smoothed[:, 0], smoothed[:, 1]) > _MIN_STEERING_SPEED
    if not is_fast.any():
        return yaws
    headings = np.unwrap(np.arctan2(smoothed[is_fast, 0], smoothed[is_fast, 1]), period=math.pi)
    return np.interp(np.arange(len(yaws)), np.flatnonzero(is_fast), headings)


def _build_motion_priors(times: np.ndarray, yaws: np.ndarray, prior: ShapePrior) -> tuple[np.ndarray, ...]:
    """Return the matrix and targets of the linear priors on size, yaw, yaw rate and acceleration."""
    identity = np.eye(3 + 4 * len(times))
    steps = np.diff(times)[:, None]
    size_weights = 1 / np.array(prior.size_sigma)
    yaw_weight = 1 / (_YAW_SIGMA_RAD * math.sqrt(len(times)))
    yaw_rates = np.diff(identity[6::4], axis=0) / steps
    blocks = [identity[:3] * size_weights[:, None], identity[6::4] * yaw_weight, yaw_rates / _YAW_RATE_SIGMA]
    for axis, sigma in enumerate(_ACCELERATION_SIGMAS):
        velocities = np.diff(identity[3 + axis :: 4], axis=0) / steps
        blocks.append(np.diff(velocities, axis=0) / ((steps[1:] + steps[:-1]) / 2 * sigma))
    matrix = np.vstack(blocks)
    targets = np.zeros(len(matrix))
    targets[: 3 + len(times)] = np.concatenate([np.log(prior.size) * size_weights, yaws * yaw_weight])
    return matrix, targets


def _pack_observations(
    observations: Sequence[Observation], prior: ShapePrior, use_stereo: bool
) -> tuple[np.ndarray, ...]:
    """Return the arrays that `_compute_residuals` takes."""
    stereo_points = np.array([observation.stereo_points for observation in observations])
    shape_sigma = _SHAPE_SIGMA * (1 if prior.size[0] > 1 else 1.5)  # limbs move
    sigmas = [
        math.hypot(_MASK_SIGMA_PX * item.pixel_angle, shape_sigma * item.angular_height)
        for item in observations
    ]
    return (
        np.array([observation.camera_position for observation in observations]),
        np.array([observation.ground for observation in observations]),
        np.array([observation.azimuth for observation in observations]),
        np.array([observation.supports for observation in observations]),
        np.array([observation.is_truncated for observation in observations]),
        np.array(sigmas),
        stereo_points if use_stereo else np.full_like(stereo_points, np.nan),
    )


@dataclass(frozen=True, eq=False)
class _Problem:
    """A least-squares problem in the parameters p: the states `p[indices]`, and `matrix @ p = targets`."""

    packed: tuple[np.ndarray, ...]
    prior: ShapePrior
    indices: np.ndarray
    matrix: np.ndarray
    targets: np.ndarray

    def solve(self, parameters: np.ndarray) -> np.ndarray:
        """Minimize the cost by Levenberg-Marquardt, with a Cauchy loss on the observations."""
        damping = 1e-2
        cost = self._compute_cost(parameters, _RESIDUAL_COUNT)
        hessian, gradient = self._linearize_cost(parameters)
        for _ in range(_MAX_ITERATIONS):
            damped = hessian + np.diag(damping * hessian.diagonal() + 1e-3)
            candidate = parameters - np.linalg.solve(damped, gradient)
            candidate_cost = self._compute_cost(candidate, _RESIDUAL_COUNT)
            if not candidate_cost < cost:
                damping *= 8
                continue
            parameters = candidate
            if cost - candidate_cost < 0.01 and damping < 1e-2:
                break
            cost = candidate_cost
            damping /= 6
            hessian, gradient = self._linearize_cost(parameters)
        return parameters

    def summarize_fit(self, parameters: np.ndarray, velocities: np.ndarray) -> ProxyFit:
        residuals = self._evaluate_states(parameters[self.indices])
        stereo_residuals = residuals[:, _SILHOUETTE_RESIDUALS:]
        is_inlier = (np.abs(stereo_residuals) < 1) & np.isfinite(self.packed[-1][..., 0])
        return ProxyFit(
            states=parameters[self.indices],
            velocities=velocities,
            cost=self._compute_cost(parameters, _SILHOUETTE_RESIDUALS),
            observation_costs=_apply_cauchy_loss(residuals[:, :_SILHOUETTE_RESIDUALS]).sum(axis=1),
            stereo_inliers=float(is_inlier.mean()),
        )

    @cached_property
    def _prior_hessian(self) -> np.ndarray:
        return self.matrix.T @ self.matrix

    def _evaluate_states(self, states: np.ndarray) -> np.ndarray:
        return _compute_residuals(states, self.prior.vertices, self.prior.planes, *self.packed)

    def _compute_cost(self, parameters: np.ndarray, residual_count: int) -> float:
        residuals = self._evaluate_states(parameters[self.indices])[:, :residual_count]
        robust_cost = _apply_cauchy_loss(residuals).sum()
        return float(robust_cost + np.square(self.matrix @ parameters - self.targets).sum())

    def _linearize_cost(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        step = 1e-3
        states = parameters[self.indices]
        residuals = self._evaluate_states(states)
        perturbed = np.stack([self._evaluate_states(states + offset) for offset in step * np.eye(7)], axis=1)
        jacobians = (perturbed - residuals[:, None]) / step  # (N, 7, residuals)
        weighted = jacobians / (1 + np.square(residuals / _CAUCHY_SCALE))[:, None]
        hessian = self._prior_hessian.copy()
        gradient = self.matrix.T @ (self.matrix @ parameters - self.targets)
        np.add.at(hessian, (self.indices[:, :, None], self.indices[:, None]), weighted @ jacobians.mT)
        np.add.at(gradient, self.indices, (weighted @ residuals[..., None])[..., 0])
        return hessian, gradient


def _apply_cauchy_loss(residuals: np.ndarray) -> np.ndarray:
    return _CAUCHY_SCALE**2 * np.log1p(np.square(residuals / _CAUCHY_SCALE))


@cached_njit(nogil=True, error_model="numpy")
def _compute_residuals(
    states: np.ndarray,
    vertices: np.ndarray,
    planes: np.ndarray,
    camera_positions: np.ndarray,
    grounds: np.ndarray,
    azimuths: np.ndarray,
    supports: np.ndarray,
    is_truncated: np.ndarray,
    sigmas: np.ndarray,
    stereo_points: np.ndarray,
) -> np.ndarray:
    """Return the residuals (N, 25), in standard deviations, of the silhouette, the ground and stereo."""
    count = len(states)
    residuals = np.zeros((count, _RESIDUAL_COUNT))
    for n in range(count):
        x, y, z, yaw = states[n, 0], states[n, 1], states[n, 2], states[n, 3]
        width, length, height = math.exp(states[n, 4]), math.exp(states[n, 5]), math.exp(states[n, 6])
        # These axes are rotated to the observation's azimuth, so that no angle wraps around.
        offset_x, offset_y = _rotate_point(
            x - camera_positions[n, 0], y - camera_positions[n, 1], azimuths[n]
        )
        cos_yaw, sin_yaw = math.cos(yaw - azimuths[n]), math.sin(yaw - azimuths[n])
        for k in range(8):
            residuals[n, k] = -np.inf
        for v in range(len(vertices)):
            right = offset_x + cos_yaw * vertices[v, 0] * width + sin_yaw * vertices[v, 1] * length
            ahead = offset_y - sin_yaw * vertices[v, 0] * width + cos_yaw * vertices[v, 1] * length
            up = z + vertices[v, 2] * height - camera_positions[n, 2]
            azimuth = math.atan2(right, ahead)
            elevation = math.atan2(up, math.sqrt(right * right + ahead * ahead))
            for k in range(8):
                extent = SUPPORT_DIRECTIONS[k, 0] * azimuth + SUPPORT_DIRECTIONS[k, 1] * elevation
                residuals[n, k] = max(residuals[n, k], extent)
        for k in range(8):
            excess = (residuals[n, k] - supports[n, k]) / sigmas[n]
            residuals[n, k] = excess * _TRUNCATED_WEIGHT if is_truncated[n, k] and excess > 0 else excess

        distance = math.sqrt(offset_x * offset_x + offset_y * offset_y)
        clearance = grounds[n, 0] * x + grounds[n, 1] * y + grounds[n, 2] * z + grounds[n, 3]
        residuals[n, 8] = clearance / (0.1 + 0.012 * distance)

        for s in range(STEREO_POINT_COUNT):
            if math.isnan(stereo_points[n, s, 0]):
                continue
            right, ahead = _rotate_point(stereo_points[n, s, 0] - x, stereo_points[n, s, 1] - y, yaw)
            up = stereo_points[n, s, 2] - z
            signed_distance = -np.inf
            for p in range(len(planes)):
                a, b, c = planes[p, 0] / width, planes[p, 1] / length, planes[p, 2] / height
                value = (a * right + b * ahead + c * up + planes[p, 3]) / math.sqrt(a * a + b * b + c * c)
                signed_distance = max(signed_distance, value)
            # This saturates, since a match on glass or glossy paint can be anywhere.
            residuals[n, 9 + s] = 1.5 * math.tanh(signed_distance / (1.5 * (0.2 + 0.02 * distance)))
    return residuals


@cached_njit(nogil=True)
def _rotate_point(x: float, y: float, heading: float) -> tuple[float, float]:
    """Return the coordinates of a horizontal vector to the right of `heading`, and along it."""
    return x * math.cos(heading) - y * math.sin(heading), x * math.sin(heading) + y * math.cos(heading)
