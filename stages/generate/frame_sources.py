"""The two sources of frames, the geometric render and a world model, behind one interface."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from stages.generate.camera_path import CameraPath
from stages.generate.settings import GenerateSettings
from stages.generate.start_image import blend_start_image
from stages.grounding import Street, render_path
from stages.grounding.chunk_schedule import ChunkReferences, ChunkSchedule, iter_chunk_references

if TYPE_CHECKING:
    from stages.rollout import WorldModel

_WARP_REFERENCE_WIDTH = 128  # Only the ids and cameras of these references are used, so the images are small.


@dataclass(frozen=True)
class FrameStream:
    """The lazily computed frames of one video, and the references of its chunks."""

    frames: Iterable[np.ndarray]  # (H, W, 3) uint8, which have passed the guardrail
    schedule: ChunkSchedule
    chunks: Iterable[ChunkReferences]
    apply_guardrail: Callable[[Iterable[np.ndarray]], Iterable[np.ndarray]]  # for images built from `frames`


def stream_warp(
    street: Street, cameras: CameraPath, settings: GenerateSettings, start_image: np.ndarray | None
) -> FrameStream:
    """Return the geometric render of `cameras` from `street`, which fades in from `start_image` if given.

    The render has no chunks, so the stream has those that a network with the default schedule would have.
    """
    frames: Iterable[np.ndarray] = (frame.rgb for frame in render_path(street, cameras))
    if start_image is not None:
        frames = blend_start_image(start_image, frames, street, cameras, settings.fps)
    schedule = ChunkSchedule()
    chunks = iter_chunk_references(street, cameras, schedule, _WARP_REFERENCE_WIDTH)
    return FrameStream(frames=frames, schedule=schedule, chunks=chunks, apply_guardrail=iter)


def stream_model(
    world: "WorldModel",
    street: Street,
    cameras: CameraPath,
    settings: GenerateSettings,
    start_image: np.ndarray | None,
) -> FrameStream:
    """Return the frames that `world` generates for `cameras` from `street`, beginning with `start_image`."""
    prompts = {0: settings.prompt}
    for distance_m, prompt in sorted(settings.prompts.items()):
        prompts[int(np.searchsorted(cameras.arc_lengths_m, distance_m))] = prompt
    frames: Iterable[np.ndarray] = world.stream(
        street,
        cameras,
        prompt=prompts,
        fps=settings.fps,
        seed=settings.seed,
        guidance=settings.guidance,
        start=start_image,
    )
    if start_image is not None and not world.continues_start_image:
        frames = world.apply_guardrail(blend_start_image(start_image, frames, street, cameras, settings.fps))
    return FrameStream(
        frames=frames,
        schedule=world.chunk_schedule,
        chunks=world.iter_chunk_references(street, cameras, has_start_image=start_image is not None),
        apply_guardrail=world.apply_guardrail,
    )


@lru_cache(maxsize=1)
def load_world_model(name: str, device: str, version: str) -> "WorldModel":
    """Load the model `name` onto `device` once per process. `version` is only part of the cache key."""
    from stages.rollout import WorldModel  # This imports torch, which `warp` does not need.

    return WorldModel.load(name, device)
