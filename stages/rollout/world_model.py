"""WorldModel, which streams video frames from street photos, cameras and prompts."""

import logging
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice, pairwise
from typing import Self

import numpy as np
from torch import Tensor

from stages.errors import InputError
from stages.geometry.cameras import Camera
from stages.grounding import Street
from stages.grounding.chunk_schedule import ChunkReferences
from stages.grounding.traffic import require_recorded_traffic
from stages.model.guardrail import Guardrail
from stages.model.loading.checkpoint import open_checkpoint
from stages.model.loading.components import load_guardrail
from stages.model.loading.prompt_encoders import create_prompt_encoder
from stages.model.loading.resources import check_resources, estimate_generation_gb
from stages.model.tensors import choose_device
from stages.model.video_model import VideoModel
from stages.rollout.autoregressive import PIPELINE_CLASSES, generate_frames
from stages.rollout.conditioning import ConditionBuilder, Retriever, create_chunk_schedule
from stages.rollout.options import Ablation, SamplingOptions, get_unprompted_pixel_count

log = logging.getLogger(__name__)

_WARMUP_DISTANCE_M = 5.0  # A video that starts at least this far from the nearest photo gets a warm-up chunk.


class WorldModel:
    """A loaded `model` with its `guardrail`. Create one with `WorldModel.load`."""

    def __init__(self, model: VideoModel, guardrail: Guardrail, use_gsplat: bool = False) -> None:
        self.model = model
        self.chunk_schedule = create_chunk_schedule(model.config.layout)
        self._guardrail = guardrail
        self._use_gsplat = use_gsplat
        self._prompt_encoder = create_prompt_encoder(model)

    @classmethod
    def load(cls, name: str = "mini", device: str = "auto") -> Self:
        """Load a model onto the torch `device`; "auto" selects CUDA if it is available.

        `name` is a bundled model, the Hub id of the released model, a checkpoint, its directory, or a model
        card.
        """
        checkpoint = open_checkpoint(name)
        config = checkpoint.config
        torch_device = choose_device(device)
        if checkpoint.use_gsplat and not (config.layout.splat and torch_device.type == "cuda"):
            raise InputError(f"use_gsplat = true in {name} requires a CUDA device and layout.splat = true.")
        if not config.has_guided_decoder:
            check_resources(config, checkpoint.name, torch_device, estimate_generation_gb(config))
        return cls(checkpoint.load(torch_device), load_guardrail(config, torch_device), checkpoint.use_gsplat)

    @property
    def has_guardrail(self) -> bool:
        """Whether images must pass `apply_guardrail` before they are shown with this model's frames."""
        return self.model.config.has_guardrail

    @property
    def continues_start_image(self) -> bool:
        """Whether the frames after `start` continue its content, and so need no cross-fade."""
        return self.model.config.continues_start_image

    @property
    def uses_objects(self) -> bool:
        """Whether the renders follow `Street.traffic`. A large model receives the photos unchanged."""
        return self.model.config.has_guided_decoder

    def apply_guardrail(self, frames: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """Filter uint8 `frames` (H, W, 3) with this model's guardrail, if it has one."""
        return self._guardrail.filter_frames(frames)

    def encode_prompts(self, prompts: Sequence[str]) -> Tensor:
        """Check `prompts` with the guardrail, and return their text tokens (prompts, N, C)."""
        self._guardrail.check_prompts([prompt for prompt in prompts if prompt.strip()])
        return self._prompt_encoder.encode_for_generation(prompts)

    def stream(
        self,
        street: Retriever,
        cameras: Sequence[Camera],
        *,
        prompt: str | Mapping[int, str] = "",
        fps: float,
        seed: int = 0,
        guidance: float | None = None,
        ablation: Ablation | None = None,
        start: np.ndarray | None = None,
    ) -> Iterator[np.ndarray]:
        """Yield one uint8 frame (H, W, 3) for each of `cameras`, conditioned on the photos of `street`.

        `prompt` is a string, or maps frame indices to the prompts that begin there. A prompt takes effect at
        the nearest chunk boundary. `guidance` overrides the checkpoint's guidance scale. The image `start`,
        if given, is the first frame.
        """
        if isinstance(street, Street) and not self.uses_objects:
            require_recorded_traffic(street.traffic)
        prompts = dict(sorted(({0: prompt} if isinstance(prompt, str) else {0: "", **prompt}).items()))
        prompt_frames = list(prompts)
        texts = self.encode_prompts(list(prompts.values()))
        self._warn_of_short_prompts(prompts)
        path = self._add_warmup(street, cameras, has_start_image=start is not None)

        def get_text(frame_index: int) -> Tensor:
            return texts[bisect_right(prompt_frames, max(frame_index - path.warmup_count, 0)) - 1, None]

        model = self.model
        negative_text = self._prompt_encoder.encode_negative_prompt()
        has_prompt = any(map(str.strip, prompts.values()))
        options = SamplingOptions(
            get_text=get_text,
            fps=fps,
            seed=seed,
            guidance=guidance,
            ablation=ablation or Ablation(),
            fixed_frames={} if start is None else {path[0]: start},
            negative_text=model.no_prompt[None] if negative_text is None else negative_text,
            decoder_pixel_count=None if has_prompt else get_unprompted_pixel_count(model.config),
        )
        builder = ConditionBuilder(
            street,
            model.config.layout,
            device=model.device,
            use_gsplat=self._use_gsplat,
            use_objects=self.uses_objects,
        )
        frames = generate_frames(model, builder, path, options)
        return self.apply_guardrail(islice(frames, path.warmup_count, None))

    def iter_chunk_references(
        self, street: Retriever, cameras: Sequence[Camera], has_start_image: bool = False
    ) -> Iterator[ChunkReferences]:
        """Yield the semantic references and the lookahead sink that `stream` retrieves for each chunk.

        The images have the layout's width. `has_start_image` says whether `stream` receives `start`.
        """
        config = self.model.config
        path = self._add_warmup(street, cameras, has_start_image)
        builder = ConditionBuilder(street, config.layout)
        get_model_camera = PIPELINE_CLASSES[config.family].get_model_camera
        for chunk in self.chunk_schedule.iter_chunks(len(path)):
            first_frame = max(chunk.new_frames.start - path.warmup_count, 0)
            if frames := range(first_frame, chunk.new_frames.stop - path.warmup_count):
                chunk_cameras = [
                    get_model_camera(path[index], config.layout) for index in chunk.frame_indices
                ]
                slots = builder.retrieve_semantic_references(chunk_cameras)
                yield ChunkReferences(
                    frames=frames,
                    references=[reference for reference in slots if reference],
                    lookahead=builder.retrieve_lookahead_sink(chunk_cameras[-1]),
                )

    def _warn_of_short_prompts(self, prompts: dict[int, str]) -> None:
        chunk_frame_count = self.chunk_schedule.slots
        for frame_index, next_frame_index in pairwise(prompts):
            if prompts[frame_index] and next_frame_index - frame_index < chunk_frame_count:
                log.warning(
                    "The prompt '%s' lasts less than a chunk of %d frames, so it may have no effect.",
                    prompts[frame_index],
                    chunk_frame_count,
                )

    def _add_warmup(
        self, street: Retriever, cameras: Sequence[Camera], has_start_image: bool
    ) -> "_WarmupPath":
        """Prepend a hidden chunk that leads from the nearest photo to a first camera that is far from it."""
        first = cameras[0]
        warmup = []
        if not has_start_image:
            photo_position = street.views([first])[0].camera.position
            if np.linalg.norm(photo_position - first.position) >= _WARMUP_DISTANCE_M:
                positions = np.linspace(
                    photo_position, first.position, self.chunk_schedule.slots, endpoint=False
                )
                warmup = [replace(first, position=position) for position in positions]
        return _WarmupPath(warmup, first, cameras)


class _WarmupPath(Sequence[Camera]):
    """The `warmup` cameras followed by `cameras`, which may be created on demand and too many to list.

    Index 0 of `cameras` always gives the object `first`, because fixed frames are looked up by camera
    identity.
    """

    def __init__(self, warmup: list[Camera], first: Camera, cameras: Sequence[Camera]) -> None:
        self.warmup_count = len(warmup)
        self._head = [*warmup, first]
        self._cameras = cameras

    def __len__(self) -> int:
        return self.warmup_count + len(self._cameras)

    def __getitem__(self, index: int) -> Camera:  # type: ignore[override]
        return self._head[index] if index < len(self._head) else self._cameras[index - self.warmup_count]
