"""The vehicles and people in one photo: their instance masks, and their tracks."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

Traffic = Literal["recorded", "parked", "none"]
"""`recorded` shows every object, `parked` removes those that move, and `none` removes all."""

CATEGORIES = "car", "truck", "bus", "bicycle", "cyclist", "person"
"""The categories by index. A motorcycle counts as a bicycle, and as a cyclist together with its rider."""

MAX_INSTANCES = 255
"""The number of instances that a label image can distinguish."""

SIMULTANEOUS_S = 0.1
"""Photos that are at most this many seconds apart come from one exposure of a rig."""

TRACK_DTYPE = np.dtype(
    [
        ("label", "u1"),  # of the instance in the photo's label image
        ("track_id", "u8"),  # equal in all photos of the object
        ("category", "u1"),  # an index into CATEGORIES
        ("is_moving", "?"),
        ("size", "f4", 3),  # width, length and height in meters
        ("rotation", "f4", (3, 3)),  # from the object's axes (right, forward, up) to the camera's
        ("position", "f4", 3),  # of the center of the footprint, in meters in camera axes
        ("velocity", "f4", 3),  # meters per second in camera axes
        ("first_time", "f8"),  # of the track's first and last photo, on the clock of `PhotoTracks.time`
        ("last_time", "f8"),
    ]
)
"""The state of one tracked object at the time of one photo."""


@dataclass(frozen=True, eq=False)
class Instances:
    """The N objects that were detected in a photo. `labels` spans the photo, at a resolution of its own."""

    labels: np.ndarray  # (h, w) uint8: 0 on the static street, and n + 1 on the instance n
    categories: np.ndarray  # (N,) uint8 indices into CATEGORIES
    scores: np.ndarray  # (N,) float32 detection probabilities


@dataclass(frozen=True, eq=False)
class PhotoTracks:
    """The tracks of a photo's instances. An instance that has no row stays part of the static street."""

    time: float  # seconds; estimated if the photo has no timestamp, or only a coarse one
    rows: np.ndarray  # (M,) TRACK_DTYPE


@dataclass(frozen=True, eq=False)
class ViewObjects:
    """The objects of an undistorted photo."""

    labels: np.ndarray  # as in Instances, but undistorted
    tracks: PhotoTracks
    sequence: str  # of the photo
