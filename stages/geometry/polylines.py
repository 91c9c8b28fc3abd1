"""Arc length, resampling and smoothing of polylines in meters."""

import math

import cv2
import numpy as np


def compute_arc_lengths(points: np.ndarray) -> np.ndarray:
    """Return the distance (N,) along the polyline `points` (N, D) from its first point to each point."""
    return np.append(0, np.linalg.norm(np.diff(points, axis=0), axis=1).cumsum())


def interpolate_values(
    values: np.ndarray, sample_distances: np.ndarray, query_distances: np.ndarray
) -> np.ndarray:
    """Linearly interpolate `values` (N, D), sampled at `sample_distances` (N,), at `query_distances` (M,)."""
    return np.stack([np.interp(query_distances, sample_distances, column) for column in values.T], axis=1)


def resample_polyline(points: np.ndarray, step_m: float) -> np.ndarray:
    """Return evenly spaced points on the polyline `points` (N, D), at most `step_m` apart, with both ends."""
    arc_lengths = compute_arc_lengths(points)
    sample_count = max(2, math.ceil(arc_lengths[-1] / step_m) + 1)
    return interpolate_values(points, arc_lengths, np.linspace(0, arc_lengths[-1], sample_count))


def smooth_values(values: np.ndarray, sigma: float, *, pin_ends: bool = True) -> np.ndarray:
    """Filter evenly spaced `values` (N, D) with a Gaussian of `sigma` samples.

    With `pin_ends`, both ends keep their value and direction.
    """
    radius = math.ceil(4 * sigma)
    padded = np.pad(values, ((radius, radius), (0, 0)), "reflect", reflect_type="odd" if pin_ends else "even")
    kernel = cv2.getGaussianKernel(2 * radius + 1, sigma)[:, 0]
    return np.stack([np.convolve(column, kernel, "valid") for column in padded.T], axis=1)


def compute_headings(points: np.ndarray) -> np.ndarray:
    """Return the direction of travel (N,) along `points` (N, D) in degrees from the y axis, unwrapped."""
    east, north = np.gradient(points[:, :2], axis=0).T
    return np.degrees(np.unwrap(np.arctan2(east, north)))


def find_intervals(mask: np.ndarray, distances: np.ndarray) -> list[tuple[float, float]]:
    """Return the first and last of `distances` (N,), rounded to 0.1, for each run of True in `mask` (N,)."""
    bounds = np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)
    return [
        (round(float(distances[start]), 1), round(float(distances[stop - 1]), 1)) for start, stop in bounds
    ]
