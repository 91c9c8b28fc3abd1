"""Where each moving object is at the time of a frame, and which sprites show it."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from stages.geometry.cameras import Camera, View
from stages.geometry.instances import SIMULTANEOUS_S
from stages.objects.sprites import Sprite

_DEFAULT_INTERVAL_S = 1.0
_FADE_START = 0.7  # of the interval between photos, past either end of a track
_FILL_WEIGHT = 0.01  # of a sprite that only fills what the two nearest do not show
_MAX_FILL_SPRITES = 2
_COMPLETE = 0.93


@dataclass(frozen=True)
class Clock:
    """The capture time at a camera's position along the photographed path."""

    time: float
    interval: float  # seconds between the two nearest photos
    sequence: str


@dataclass(frozen=True, eq=False)
class ObjectState:
    """One object at one time."""

    rotation: np.ndarray  # (3, 3) from the object's axes to the world's
    position: np.ndarray  # (3,)
    opacity: float
    earlier: Sprite
    later: Sprite | None  # None if the time is outside of the object's photos
    fraction: float  # of the time from `earlier` to `later`
    fill: list[Sprite]  # for the surfaces that neither shows


def estimate_clock(camera: Camera, reference: View, views: Sequence[View]) -> Clock:
    """Interpolate the times of the `views` in the sequence of `reference` at the position of `camera`."""
    assert reference.objects
    sequence = reference.objects.sequence
    positions_by_time = {
        view.objects.tracks.time: view.camera.position
        for view in views
        if view.objects and view.objects.sequence == sequence
    }
    times = np.array(sorted(positions_by_time))
    if len(times) == 1:
        return Clock(float(times[0]), _DEFAULT_INTERVAL_S, sequence)
    offsets = np.array([positions_by_time[time] for time in times.tolist()]) - camera.position
    steps = np.diff(offsets, axis=0)
    fractions = (-(offsets[:-1] * steps).sum(axis=1) / (np.square(steps).sum(axis=1) + 1e-9))[:, None]
    index = np.square(offsets[:-1] + fractions.clip(0, 1) * steps).sum(axis=1).argmin()
    fraction = np.clip(fractions[index, 0], -1 if index == 0 else 0, 2 if index == len(steps) - 1 else 1)
    interval = float(times[index + 1] - times[index])
    return Clock(float(times[index] + fraction * interval), interval, sequence)


def compute_object_states(sprites: Sequence[Sprite], clock: Clock) -> list[ObjectState]:
    """Return the state at the time of `clock` of each object that `sprites` show."""
    tracks = defaultdict(list)
    for sprite in sprites:
        tracks[int(sprite.track["track_id"])].append(sprite)
    states = [state for track in tracks.values() if (state := _interpolate_track(track, clock))]
    return list(_iter_distinct_objects(states, clock))


def _interpolate_track(sprites: list[Sprite], clock: Clock) -> ObjectState | None:
    def select_nearest(candidates: list[Sprite]) -> Sprite | None:
        """Of the cameras of a rig, prefer the one that shows most, and then that of the clock."""
        min_gap = min((abs(sprite.time - clock.time) for sprite in candidates), default=0)
        return max(
            (sprite for sprite in candidates if abs(sprite.time - clock.time) < min_gap + SIMULTANEOUS_S),
            key=lambda sprite: sprite.completeness + 0.3 * (sprite.sequence == clock.sequence),
            default=None,
        )

    earlier = select_nearest([sprite for sprite in sprites if sprite.time <= clock.time])
    later = select_nearest([sprite for sprite in sprites if sprite.time > clock.time])
    if not earlier:
        earlier, later = later, None
    assert earlier
    opacity = 1.0
    if later:
        fraction = (clock.time - earlier.time) / (later.time - earlier.time)
        position = earlier.world_position + fraction * (later.world_position - earlier.world_position)
        left, _, right = np.linalg.svd(
            (1 - fraction) * earlier.world_rotation + fraction * later.world_rotation
        )
        rotation = left @ right
    else:
        fraction = 0.0
        position = earlier.world_position + (clock.time - earlier.time) * earlier.world_velocity
        rotation = earlier.world_rotation
        excess = abs(clock.time - earlier.time) / clock.interval
        opacity = min(1.0, (1 - excess) / (1 - _FADE_START))
    if opacity <= 0:
        return None
    fill = []
    if min(earlier.completeness, later.completeness if later else 1) < _COMPLETE:
        others = [sprite for sprite in sprites if sprite not in (earlier, later)]
        fill = sorted(others, key=lambda sprite: abs(sprite.time - clock.time))[:_MAX_FILL_SPRITES]
    return ObjectState(rotation, position, opacity, earlier, later, fraction, fill)


def _iter_distinct_objects(states: list[ObjectState], clock: Clock) -> Iterator[ObjectState]:
    """Of objects at the same position, as where a track is split, yield the one seen nearest in time."""
    selected: list[ObjectState] = []
    for state in sorted(states, key=lambda state: (not state.later, abs(state.earlier.time - clock.time))):
        size = state.earlier.proxy.size
        is_duplicate = any(
            math.dist(other.position, state.position) < size[1] / 2
            and other.earlier.camera not in (state.earlier.camera, state.later and state.later.camera)
            and other.earlier.proxy.size[0] > size[0] / 2
            and (np.abs((other.position - state.position) @ state.rotation) < size / 2).all()
            for other in selected
        )
        if not is_duplicate:
            selected.append(state)
            yield state


def iter_sprite_weights(state: ObjectState) -> Iterator[tuple[Sprite, float, Sprite | None, float]]:
    """Yield each sprite of `state` with its blend weight, the sprite to align it with, and by how much."""
    if not state.later:
        yield state.earlier, 1.0, None, 0.0
    else:
        pair = [
            (state.earlier, 1 - state.fraction, state.later),
            (state.later, state.fraction, state.earlier),
        ]
        for sprite, weight, partner in sorted(pair, key=lambda item: -item[1]):
            yield sprite, max(weight, 2 * _FILL_WEIGHT), partner, 1 - weight
    for sprite in state.fill:
        yield sprite, _FILL_WEIGHT, None, 0.0
