"""The indexed photos in the order of capture, with their connectivity and direction of travel."""

from dataclasses import dataclass

import numpy as np

from stages.geometry.cameras import PANORAMA_HFOV
from stages.geometry.geodesy import compute_bearing, to_earth_centered
from stages.grounding.neighborhood import MAX_PHOTO_DISTANCE_M

MIN_TRAVEL_M = 0.5
"""A shorter displacement has no reliable direction."""


@dataclass(frozen=True, eq=False)
class SequenceOrder:
    rows: np.ndarray  # (N,) rows of the index, sequence by sequence
    is_connected: np.ndarray  # (N - 1,) whether the next photo continues from this one
    course: np.ndarray  # (N,) the compass heading of travel; NaN where the camera is stationary
    heading: np.ndarray  # (N,) the course of a moving panorama; otherwise the photo's own heading


def build_sequence_order(entries: np.ndarray) -> SequenceOrder:
    """Sort the index `entries` into sequences, and connect adjacent photos of one capture and projection."""
    rows = np.argsort(entries["step"])
    lat = entries["lat"][rows]
    lon = entries["lon"][rows]
    is_panorama = entries["hfov"][rows] == PANORAMA_HFOV
    steps_m = np.linalg.norm(np.diff(to_earth_centered(lat, lon), axis=0), axis=1)
    is_connected = steps_m <= 2 * MAX_PHOTO_DISTANCE_M
    for column in (entries["sequence"][rows], entries["capture"][rows], is_panorama):
        is_connected &= column[1:] == column[:-1]

    course = compute_course(lat, lon, is_connected)
    heading = np.where(is_panorama & ~np.isnan(course), course, entries["heading"][rows])
    return SequenceOrder(rows=rows, is_connected=is_connected, course=course, heading=heading)


def compute_course(lat: np.ndarray, lon: np.ndarray, is_connected: np.ndarray) -> np.ndarray:
    """Return the compass heading (N,) from each location's predecessor to its successor.

    `lat` and `lon` are (N,), and `is_connected` (N - 1,) says which are adjacent. The heading is NaN where
    the two are less than `MIN_TRAVEL_M` apart.
    """
    indices = np.arange(len(lat))
    positions = to_earth_centered(lat, lon)
    previous = indices - np.append(False, is_connected)
    following = indices + np.append(is_connected, False)
    is_moving = np.linalg.norm(positions[following] - positions[previous], axis=1) >= MIN_TRAVEL_M
    bearing = compute_bearing(lat[previous], lon[previous], lat[following], lon[following])
    return np.where(is_moving, bearing, np.nan)
