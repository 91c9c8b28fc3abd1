"""ChunkPipeline, the interface between the sampling loop and a model family."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from stages.geometry.cameras import Camera
from stages.grounding import Reference
from stages.grounding.chunk_schedule import ScheduledChunk
from stages.model.config import FRAMES_PER_LATENT, Layout
from stages.model.tensors import TensorDict
from stages.model.transformer import ChunkConditions
from stages.model.video_model import VideoModel
from stages.rollout.conditioning import ConditionBuilder
from stages.rollout.encoding import convert_to_layout, encode_references, encode_semantic_references
from stages.rollout.options import SamplingOptions


@dataclass(frozen=True)
class EncodedFrames:
    """The per-frame conditions of a chunk, as a model family encodes them."""

    rows: Sequence[TensorDict]  # The conditions of each latent frame.
    fixed_images: dict[int, np.ndarray]  # The known images, by latent frame.
    initial_history: Tensor | None = None  # (H, 16, h, w) the history of a first chunk, if it has one
    guide_images: list[np.ndarray] = field(default_factory=list)  # The full-size guide of each slot.
    guide_layers: list[Tensor] = field(default_factory=list)  # Its feature layers (C, H', W') in float16.


@dataclass(frozen=True)
class Chunk:
    """The inputs of one chunk that do not depend on generated frames. A slot is one of its pixel frames."""

    frame_indices: list[int]  # The video frame in each slot.
    output_slots: list[int]  # The slots of the frames that no earlier chunk produced.
    cameras: list[Camera]  # The requested camera of each slot.
    conditions: ChunkConditions  # Without the history from earlier chunks.
    # A mask (1, L), and latents (1, L, 16, h, w) that it selects.
    fixed_latents: tuple[Tensor, Tensor] | None
    guide_images: list[np.ndarray]
    guide_layers: list[Tensor]


class ChunkPipeline[Model: VideoModel](ABC):
    """Encodes the conditions and decodes the latents of the chunks of one video along `cameras`.

    `encode_conditions` and `decode_chunk` must each receive the chunks in order. They share no mutable state,
    so they may run on different threads.
    """

    history: Tensor | None = None  # (1, H, 16, h, w), set once all frames of a chunk have been decoded

    def __init__(
        self, model: Model, builder: ConditionBuilder, cameras: Sequence[Camera], options: SamplingOptions
    ) -> None:
        self._model = model
        self._layout = model.config.layout
        self._builder = builder
        self._cameras = cameras
        self._options = options
        self._rows: TensorDict = {}  # The per-frame conditions of the latest chunk, including its history.
        self._first_frame_sink: Reference | None = None

    @staticmethod
    @abstractmethod
    def get_model_camera(camera: Camera, layout: Layout) -> Camera:
        """Return the camera for which the model generates a frame when `camera` is requested."""

    def limit_threads(self) -> AbstractContextManager[None]:
        """Return the context in which torch operations on a whole chunk run."""
        return nullcontext()

    @torch.inference_mode()
    def encode_conditions(self, scheduled: ScheduledChunk) -> Chunk:
        """Retrieve, render and encode the conditions of the `scheduled` chunk."""
        frame_indices = scheduled.frame_indices
        requested_cameras = [self._cameras[index] for index in frame_indices]
        cameras = [self.get_model_camera(camera, self._layout) for camera in requested_cameras]
        with self.limit_threads():
            encoded = self._encode_frames(frame_indices, cameras)
            conditions = self._assemble_conditions(encoded, cameras)
            fixed_latents = self._encode_fixed_images(encoded.fixed_images, conditions)
        return Chunk(
            frame_indices=frame_indices,
            output_slots=[frame_indices.index(index) for index in scheduled.new_frames],
            cameras=requested_cameras,
            conditions=conditions,
            fixed_latents=fixed_latents,
            guide_images=encoded.guide_images,
            guide_layers=encoded.guide_layers,
        )

    @abstractmethod
    def decode_chunk(self, latents: Tensor, chunk: Chunk) -> Iterator[np.ndarray]:
        """Decode `latents` (1, L, 16, h, w) to the uint8 frames (H, W, 3) in the output slots of `chunk`."""

    @abstractmethod
    def _encode_frames(self, frame_indices: list[int], cameras: list[Camera]) -> EncodedFrames:
        """Render and encode the frames at `frame_indices`, whose model cameras are `cameras`."""

    @property
    def _is_first_chunk(self) -> bool:
        return not self._rows

    def _assemble_conditions(self, encoded: EncodedFrames, cameras: list[Camera]) -> ChunkConditions:
        layout = self._layout
        ablation = self._options.ablation
        # Before the video begins, copies of its first latent frame fill the history slots.
        previous_rows = [encoded.rows[0]] * layout.history if self._is_first_chunk else [self._rows]
        self._rows = {
            name: torch.cat([rows[name] for rows in (*previous_rows, *encoded.rows)])[
                -layout.history - layout.length :
            ]
            for name in encoded.rows[0]
        }
        references = (
            self._builder.retrieve_semantic_references(cameras, ablation.references)
            if ablation.semantic
            else []
        )
        values = self._rows | self._encode_lookahead_sink(cameras)
        values |= encode_semantic_references(self._model, references, cameras[0])
        values["warp"] = values["warp"] * ablation.geometric
        values["warp_mask"] = values["warp_mask"] * ablation.geometric
        values["cameras"] = values["cameras"].flatten(0, 1)
        if encoded.initial_history is None:
            values["history"] = torch.zeros_like(values["warp"][: layout.history])
            values["has_history"] = torch.zeros(layout.history)
        else:
            values["history"] = encoded.initial_history
            values["has_history"] = torch.ones(len(encoded.initial_history))
        return ChunkConditions(**{name: value[None].to(self._model.device) for name, value in values.items()})

    def _encode_lookahead_sink(self, cameras: list[Camera]) -> TensorDict:
        sink_type = self._options.ablation.sink
        layout = self._layout
        if sink_type == "first_frame":
            reference = self._first_frame_sink or self._builder.retrieve_lookahead_sink(cameras[0])
            self._first_frame_sink = reference
        else:
            reference = self._builder.retrieve_lookahead_sink(cameras[-1])
        latent, camera = encode_references(self._model, [reference])
        gap = layout.lookahead_gap if sink_type in ("lookahead", "none") else -layout.history - layout.length
        return {
            "lookahead": latent,
            "lookahead_camera": camera,
            "lookahead_gap": torch.tensor(gap),
            "has_lookahead": torch.tensor([float(sink_type != "none")]),
        }

    def _encode_fixed_images(
        self, images: dict[int, np.ndarray], conditions: ChunkConditions
    ) -> tuple[Tensor, Tensor] | None:
        if not images:
            return None
        latents = torch.zeros_like(conditions.target_warp)
        mask = torch.tensor([[index in images for index in range(latents.shape[1])]], device=latents.device)
        latents[mask] = self._model.encode_images(convert_to_layout(self._model, list(images.values())))
        return mask, latents


def split_latent_frames(slot_count: int) -> list[slice]:
    """Return the slots of each latent frame in a chunk of `slot_count` pixel frames."""
    return [slice(start, start + FRAMES_PER_LATENT) for start in range(0, slot_count, FRAMES_PER_LATENT)]
