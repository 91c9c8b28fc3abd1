"""The division of a video into chunks, and each chunk's references, which need no model to be retrieved."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from stages.geometry.cameras import Camera
from stages.grounding.retriever import Reference, Street


class ScheduledChunk(NamedTuple):
    frame_indices: list[int]  # the video frame in each slot, with repeats as padding
    new_frames: range  # the frames that no earlier chunk produced


@dataclass(frozen=True)
class ChunkSchedule:
    """How a model divides a video into chunks. The defaults serve `warp`, which has no chunks of its own.

    A slot is a frame position in a chunk. With no `history_slots`, the chunks divide one stream of slots
    that starts with `lead_in` copies of frame 0. With them, each chunk is a clip of its own that has its own
    lead-in and starts with the last frames of the previous chunk. The last frame pads the final chunk.

    The field names are keys of generate's report.
    """

    slots: int = 16  # by which each chunk advances
    lead_in: int = 3  # copies of the first frame, which complete its latent frame
    references: int = 2  # per chunk; the paper's K
    history_slots: int = 0  # that each chunk has in addition to `slots`, the lead-in included

    def iter_chunks(self, frame_count: int) -> Iterator[ScheduledChunk]:
        """Yield the chunks of a video of `frame_count` frames, in order."""
        produced_count = 0
        for start in self._get_chunk_starts(frame_count):
            first_frame = start if self.history_slots else 0
            slots = range(start - self.lead_in, start - self.lead_in + self.history_slots + self.slots)
            frame_indices = [min(max(slot, first_frame), frame_count - 1) for slot in slots]
            yield ScheduledChunk(frame_indices, range(produced_count, frame_indices[-1] + 1))
            produced_count = frame_indices[-1] + 1

    def count_chunks(self, frame_count: int) -> int:
        """Return the number of chunks in a video of `frame_count` frames."""
        return len(self._get_chunk_starts(frame_count))

    def _get_chunk_starts(self, frame_count: int) -> range:
        return range(0, max(frame_count + self.lead_in - self.history_slots, 1), self.slots)


@dataclass(frozen=True, eq=False)
class ChunkReferences:
    """The photos that condition the `frames` which one chunk adds to a video."""

    frames: range
    references: list[Reference]
    lookahead: Reference


def iter_chunk_references(
    street: Street, cameras: Sequence[Camera], schedule: ChunkSchedule, width: int
) -> Iterator[ChunkReferences]:
    """Yield what `street` retrieves for each chunk of the path `cameras`, as images `width` pixels wide."""
    for chunk in schedule.iter_chunks(len(cameras)):
        chunk_cameras = [_resize_to_width(cameras[index], width) for index in chunk.frame_indices]
        yield ChunkReferences(
            frames=chunk.new_frames,
            references=street.references(chunk_cameras, schedule.references),
            lookahead=street.lookahead(chunk_cameras[-1]),
        )


def render_warp_preview(street: Street, camera: Camera, width: int) -> np.ndarray:
    """Warp the nearest photo of `street` into `camera`. Returns (H, `width`, 3) uint8 with black holes."""
    camera = _resize_to_width(camera, width)
    frame = street.create_renderer(sources=1).render(camera, street.views([camera]))
    return frame.rgb * (cv2.resize(frame.seen, (camera.width, camera.height)) > 0.5)[..., None]


def _resize_to_width(camera: Camera, width: int) -> Camera:
    return camera.resize(width, max(1, round(width * camera.height / camera.width)))
