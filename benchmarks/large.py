"""Time the 2B network at 832x480: streaming from photos to frames, and one chunk against stock diffusers.

Usage: python benchmarks/large.py [--small] [--steps N]

The weights are random, which does not change the time. The times exclude compilation, the text encoder, the
guardrail and MP4 encoding.
"""

import argparse
import gc
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from diffusers import AutoencoderKLWan, CosmosTransformer3DModel

from stages import index, synth
from stages.geometry.cameras import Camera
from stages.grounding import Street
from stages.model.autoencoders import LightAutoencoder
from stages.model.config import FRAMES_PER_LATENT, ModelConfig
from stages.model.flow_matching import sample_latents
from stages.model.loading.checkpoint import create_model
from stages.model.loading.released import RELEASED_CONFIG
from stages.model.loading.resources import estimate_generation_gb
from stages.model.tensors import choose_device
from stages.model.video_model import VideoModel
from stages.rollout.autoregressive import generate_frames, iter_chunks
from stages.rollout.conditioning import ConditionBuilder
from stages.rollout.options import SamplingOptions
from stages.store.database import Database

FPS = 24
CAMERA_STEP_M = 0.25
TEACHER_CHUNK_FRAMES = 77
WARMUP_CHUNK_COUNT = 3
STUDENT_LAYOUT = {"history": 3, "length": 3, "references": 1, "causal": True, "windows": False}
SMALL_NETWORK = {"heads": 2, "head_dim": 12, "layers": 2, "adaln_dim": 4, "text_dim": 32, "text_width": 8}


def create_random_model(config: ModelConfig, device: torch.device) -> VideoModel:
    with device:
        model = create_model(config).eval()
    for weight in model.parameters():
        if not weight.any():
            torch.nn.init.normal_(weight, std=0.02)
    model.no_prompt.normal_()
    return model.prepare_for_inference(device)


def create_street(root: Path, width: int, height: int, frame_count: int) -> tuple[Street, list[Camera]]:
    """Build a synthetic database at `root`, and return its retriever and `frame_count` cameras along it."""
    length_m = max(10, frame_count * CAMERA_STEP_M)
    db = Database.create(root)
    synth.run(db, synth.SynthSettings(length_m=length_m, dates=1, clips=0, panorama_width=4 * width))
    index.run(db)
    city = synth.City(0, length_m)
    cameras = [city.camera(step * CAMERA_STEP_M, width, height, 80) for step in range(frame_count)]
    return Street(db, city.frame), cameras


def create_options(model: VideoModel) -> SamplingOptions:
    return SamplingOptions(get_text=lambda _: model.no_prompt[None], fps=FPS)


def time_streaming(model: VideoModel, street: Street, cameras: list[Camera]) -> str:
    """Describe the frame rate and the first frame's latency. Both include reading the photos."""

    def iter_frames(path: list[Camera]) -> Iterator[np.ndarray]:
        builder = ConditionBuilder(street, model.config.layout, device=model.device)
        return generate_frames(model, builder, path, create_options(model))

    list(iter_frames(cameras[: WARMUP_CHUNK_COUNT * FRAMES_PER_LATENT * model.config.layout.length]))
    street.load_view.cache_clear()
    start = time.perf_counter()
    times_s = [time.perf_counter() - start for _ in iter_frames(cameras)]
    fps = len(times_s) / times_s[-1]
    return f"{fps:.1f} fps over {len(times_s)} frames, the first after {times_s[0]:.2f} s"


@torch.inference_mode()
def time_teacher_forced_chunk(model: VideoModel, street: Street, cameras: list[Camera]) -> str:
    """Compare swm's network with the stock one, on the same weights, sampler and number of tokens."""
    network = model.network
    config = model.config
    builder = ConditionBuilder(street, config.layout, device=model.device)
    (chunk,) = iter_chunks(model, builder, cameras[:TEACHER_CHUNK_FRAMES], create_options(model))
    warp = chunk.conditions.warp
    noise = torch.randn_like(warp[:, 1:])
    with torch.device("meta"):
        stock = CosmosTransformer3DModel.from_config(network.backbone.config).eval()
    stock.load_state_dict(network.backbone.state_dict(), assign=True)
    # The stock network receives the lookahead sink and the references as further video frames.
    latent_count = warp.shape[1] + 1 + config.layout.references
    stock_input = torch.randn(1, stock.config.in_channels, latent_count, *noise.shape[3:])
    stock_input = stock_input.to(model.device, stock.dtype)
    stock_text = torch.randn(1, config.text_tokens, config.network.text_dim).to(stock_input)

    def sample_swm(step_count: int) -> torch.Tensor:
        sampler = config.sampler.model_copy(update={"steps": step_count})
        with model.use_inference_precision():
            denoiser = partial(network, prepared=network.prepare_inputs(chunk.conditions))
            return sample_latents(denoiser, lambda: noise, model.no_prompt[None], sampler)

    def denoise_stock(noisy: torch.Tensor, sigma: torch.Tensor, text: torch.Tensor) -> torch.Tensor:
        velocity = stock(stock_input, sigma.to(stock_input), text).sample.transpose(1, 2)
        return noisy - sigma * velocity[:, : noisy.shape[1]]

    def sample_stock(step_count: int) -> torch.Tensor:
        sampler = config.sampler.model_copy(update={"steps": step_count})
        return sample_latents(denoise_stock, lambda: noise, stock_text, sampler)

    swm_s = time_sampling(sample_swm, config.sampler.steps)
    stock_s = time_sampling(sample_stock, config.sampler.steps)
    return f"{swm_s:.2f} s, stock diffusers {stock_s:.2f} s: {stock_s / swm_s:.2f}x"


def time_sampling(sample: Callable[[int], torch.Tensor], step_count: int) -> float:
    """Return the seconds of `sample(step_count)` after one warm-up step. `.cpu()` waits for the GPU."""
    sample(1).cpu()
    start = time.perf_counter()
    sample(step_count).cpu()
    return time.perf_counter() - start


def iter_cases(
    teacher: ModelConfig, light_codec_path: Path, teacher_step_count: int
) -> Iterator[tuple[str, Callable[[VideoModel, Street, list[Camera]], str], ModelConfig]]:
    """Yield the label, the timing function and the model config of each measurement."""
    for codec, step_count in ("light", 4), ("light", 2), ("Wan", 4):
        changes = {
            "layout": STUDENT_LAYOUT,
            "sampler": {"steps": step_count, "guidance": 0, "fresh_noise": True, "solver": "euler"},
            "light_codec": str(light_codec_path) if codec == "light" else None,
        }
        yield f"Streaming, {step_count} steps, {codec} codec", time_streaming, teacher.apply_changes(changes)
    config = teacher.apply_changes({"sampler": {"steps": teacher_step_count}})
    yield f"Teacher-forced chunk, {teacher_step_count} steps", time_teacher_forced_chunk, config


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="test this script with a tiny network at 48x32")
    parser.add_argument("--steps", type=int, default=35, help="sampling steps of the teacher-forced chunk")
    options = parser.parse_args()
    device = choose_device("auto")
    is_cuda = device.type == "cuda"
    if not is_cuda and not options.small:
        parser.error("The full size requires a CUDA GPU. Add --small to run on the CPU.")
    width, height = (48, 32) if options.small else (832, 480)
    frame_count = 21 if options.small else 357
    print(torch.cuda.get_device_name() if is_cuda else "CPU", f"{width}x{height}, random weights")
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        street, cameras = create_street(directory / "city", width, height, frame_count)
        AutoencoderKLWan(base_dim=4 if options.small else 96).save_pretrained(directory / "vae")
        torch.save(LightAutoencoder().state_dict(), directory / "light.pth")
        teacher = RELEASED_CONFIG.apply_changes(
            {
                "vae": str(directory / "vae"),
                "licences": (),
                "network": SMALL_NETWORK if options.small else {},
                "layout": {"width": width, "height": height},
            }
        )
        for label, time_model, config in iter_cases(teacher, directory / "light.pth", options.steps):
            gc.collect()
            result = time_model(create_random_model(config, device), street, cameras)
            if is_cuda:
                peak_gb = torch.cuda.max_memory_allocated() / 1e9
                result += f"; peak memory {peak_gb:.1f} GB, estimated {estimate_generation_gb(config):.1f}"
                torch.cuda.reset_peak_memory_stats()
            print(f"{label}: {result}", flush=True)


if __name__ == "__main__":
    main()
