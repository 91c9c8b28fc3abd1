"""The autoregressive sampling loop: each chunk continues the previous one with its own references."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from stages.geometry.cameras import Camera
from stages.model.config import ModelFamily
from stages.model.flow_matching import Denoiser, pin_latents, sample_latents
from stages.model.video_model import VideoModel
from stages.rollout.conditioning import ConditionBuilder, create_chunk_schedule
from stages.rollout.options import SamplingOptions
from stages.rollout.pipelines.base import Chunk, ChunkPipeline
from stages.rollout.pipelines.guided import GuidedPipeline
from stages.rollout.pipelines.vae import VaePipeline, WindowedVaePipeline
from stages.utils.threading import map_in_threads

PIPELINE_CLASSES: dict[ModelFamily, type[ChunkPipeline]] = {
    ModelFamily.GUIDED: GuidedPipeline,
    ModelFamily.VAE: VaePipeline,
    ModelFamily.WINDOWED_VAE: WindowedVaePipeline,
}


@torch.inference_mode()
def generate_frames(
    model: VideoModel, builder: ConditionBuilder, cameras: Sequence[Camera], options: SamplingOptions
) -> Iterator[np.ndarray]:
    """Yield one uint8 frame (H, W, 3) for each of `cameras`. Memory does not grow with their number."""
    network = model.network
    sampler = model.config.sampler
    if options.guidance is not None:
        sampler = sampler.model_copy(update={"guidance": options.guidance})
    pipeline = PIPELINE_CLASSES[model.config.family](model, builder, cameras, options)
    generator = torch.Generator().manual_seed(options.seed)
    cache = None
    for chunk in _prefetch_chunks(pipeline, model, len(cameras)):
        conditions = chunk.conditions
        if pipeline.history is not None:
            has_history = torch.ones_like(conditions.has_history)
            conditions = replace(conditions, history=pipeline.history, has_history=has_history)
        text = options.get_text(chunk.frame_indices[len(chunk.frame_indices) // 2])
        draw_noise = partial(_draw_noise, conditions.target_warp, generator)
        with model.use_inference_precision(), pipeline.limit_threads():
            prepared = network.prepare_inputs(conditions, cache)
            denoiser: Denoiser = partial(network, prepared=prepared)
            if chunk.fixed_latents:
                denoiser = pin_latents(denoiser, *chunk.fixed_latents)
            latents = sample_latents(denoiser, draw_noise, text, sampler, options.negative_text)
        frames = pipeline.decode_chunk(latents, replace(chunk, conditions=conditions))
        # `strict` also exhausts `frames`, which lets the pipeline update its history.
        for slot, frame in zip(chunk.output_slots, frames, strict=True):
            yield options.fixed_frames.get(chunk.cameras[slot], frame)
        if model.config.layout.causal:
            with model.use_inference_precision(), pipeline.limit_threads():
                cache = network.update_cache(latents, text, prepared)


def iter_chunks(
    model: VideoModel, builder: ConditionBuilder, cameras: Sequence[Camera], options: SamplingOptions
) -> Iterator[Chunk]:
    """Yield the chunks that `generate_frames` would denoise for the same arguments, without their history."""
    pipeline = PIPELINE_CLASSES[model.config.family](model, builder, cameras, options)
    return _prefetch_chunks(pipeline, model, len(cameras))


def _prefetch_chunks(pipeline: ChunkPipeline, model: VideoModel, frame_count: int) -> Iterator[Chunk]:
    """Encode the next chunk on a thread, while the caller denoises and decodes the current one."""
    scheduled_chunks = create_chunk_schedule(model.config.layout).iter_chunks(frame_count)
    return map_in_threads(pipeline.encode_conditions, zip(scheduled_chunks), thread_count=1, buffer_size=1)


def _draw_noise(like: Tensor, generator: torch.Generator) -> Tensor:
    """Draw on the CPU, so that a seed gives the same video on every device."""
    return torch.randn(like.shape, generator=generator).to(like.device)
