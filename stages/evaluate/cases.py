"""A test case: the cameras to generate frames for, their ground truth, and the photos that are excluded."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stages.errors import InputError
from stages.geometry import polylines
from stages.geometry.cameras import Camera
from stages.geometry.geodesy import LocalFrame

_MAX_CASE_PIXELS = 600_000_000  # A case is kept in memory. This allows 1,460 frames of 832x480.


@dataclass(frozen=True, eq=False)
class FrameGeometry:
    """The depth and the masks of a ground-truth frame."""

    distance: np.ndarray  # (H, W) float32 meters along the ray, with inf for sky.
    valid_mask: np.ndarray  # (H, W) bool, False on the ego vehicle, logos and padding.
    dynamic_mask: np.ndarray | None  # (H, W) bool, True on people and vehicles. Only clips have one.


@dataclass(frozen=True, eq=False)
class GroundTruth:
    """The true image of one camera. Its geometry is loaded only if a metric needs it."""

    rgb: np.ndarray  # (H, W, 3) uint8.
    load_geometry: Callable[[], FrameGeometry]
    moving_mask: np.ndarray | None = None  # (H, W) bool, True on moving objects. None without tracks.

    @cached_property
    def geometry(self) -> FrameGeometry:
        return self.load_geometry()


@dataclass(frozen=True)
class RetrievalScope:
    """The photos that a method may retrieve. Consecutive cases with equal scopes use one retriever."""

    frame: LocalFrame
    excluded_ids: frozenset[str] = frozenset()
    included_ids: frozenset[str] | None = None  # None includes every photo that is not excluded.

    def is_allowed(self, photo_id: str) -> bool:
        """Return whether a method may retrieve the photo `photo_id`."""
        is_included = self.included_ids is None or photo_id in self.included_ids
        return is_included and photo_id not in self.excluded_ids


@dataclass(frozen=True, eq=False)
class EvaluationCase:
    """One test sequence, or the views of one held-out photo."""

    name: str
    source: str  # The photo, the range of photos or the clip type that the case comes from.
    scope: RetrievalScope
    cameras: list[Camera]  # In `scope.frame`.
    fps: float | None  # None for independent still images.
    scored_indices: list[int]  # The frames that have ground truth.
    load_targets: Callable[[], list[GroundTruth]]  # Returns one target for each of `scored_indices`.
    has_dynamic_masks: bool = False

    def __post_init__(self) -> None:
        if self.pixel_count > _MAX_CASE_PIXELS:
            raise InputError(
                f"A test sequence has {self.pixel_count:,} pixels, and the limit is {_MAX_CASE_PIXELS:,}. "
                "Lower --frames or --size."
            )

    @property
    def pixel_count(self) -> int:
        return sum(camera.width * camera.height for camera in self.cameras)

    @cached_property
    def arc_lengths_m(self) -> np.ndarray:
        """The distance (T,) along the path from the first camera to each camera."""
        return polylines.compute_arc_lengths(np.array([camera.position for camera in self.cameras]))

    @property
    def has_true_video(self) -> bool:
        """Whether the case is a video with ground truth for every frame."""
        return self.fps is not None and len(self.scored_indices) == len(self.cameras)
