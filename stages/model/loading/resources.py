"""The memory and disk space that a large model needs, checked before any download.

Memory is estimated from tensor shapes. It has not been measured.
"""

import logging
import shutil
from pathlib import Path

import torch
from huggingface_hub import constants

from stages.errors import InputError
from stages.model.config import (
    COSMOS_MODEL_ID,
    LATENT_STRIDE,
    REASON_MODEL_ID,
    RELEASED_MODEL_ID,
    WAN_MODEL_ID,
    ModelConfig,
)
from stages.model.loading.components import require_guardrail
from stages.model.transformer import DiffusionTransformer

log = logging.getLogger(__name__)

_MAX_CPU_PARAMETERS = 500_000_000
_TOKEN_COPIES_PER_BLOCK = 20
_WAN_ENCODER_BYTES_PER_PIXEL = 7000
_WAN_DECODER_BYTES_PER_PIXEL = 10_000
_LIGHT_BYTES_PER_PIXEL = 2000
_GUARDRAIL_MODEL_ID = "mistralai/Shieldstral-1.0-3B"
_DOWNLOAD_GB = {
    RELEASED_MODEL_ID: 4.1,
    COSMOS_MODEL_ID: 4.1,
    REASON_MODEL_ID: 16.6,
    WAN_MODEL_ID: 0.5,
    _GUARDRAIL_MODEL_ID: 7.0,
}
_LICENSE_NOTICES = {
    "cosmos": "Built on NVIDIA Cosmos. Licensed by NVIDIA Corporation under the NVIDIA Open Model License.",
    "swm": "Seoul World Model weights, copyright NAVER Corp., CC BY-NC 4.0: for non-commercial use only.",
}


def count_parameters(config: ModelConfig) -> int:
    """Return the number of parameters in the transformer of `config`, without allocating them."""
    with torch.device("meta"):
        return sum(
            weight.numel() for weight in DiffusionTransformer(config.network, config.layout).parameters()
        )


def estimate_activation_bytes(
    config: ModelConfig, backward: bool = False, checkpointing: bool = False
) -> int:
    """Estimate the activation memory of one sample in the transformer.

    A `backward` pass retains the activations of every block, or only its input with gradient `checkpointing`.
    """
    retained_copies = backward * config.network.layers * (2 if checkpointing else _TOKEN_COPIES_PER_BLOCK)
    return (_TOKEN_COPIES_PER_BLOCK + retained_copies) * _compute_token_bytes(config)


def estimate_generation_gb(config: ModelConfig) -> float:
    """Estimate the peak GPU memory of generation.

    It is the sum of the weights, the VAE encoder that prefetches the next chunk, and the larger of the
    activations of the transformer and of the VAE decoder.
    """
    layout = config.layout
    pixel_count = layout.width * layout.height
    encoder_bytes = pixel_count * (
        _LIGHT_BYTES_PER_PIXEL if config.light_codec else _WAN_ENCODER_BYTES_PER_PIXEL
    )
    decoder_bytes = pixel_count * (
        _LIGHT_BYTES_PER_PIXEL if config.light_codec else _WAN_DECODER_BYTES_PER_PIXEL
    )
    working_bytes = max(estimate_activation_bytes(config), decoder_bytes)
    if layout.causal:  # Add the keys and values of the chunk, of the previous cache and of the next cache.
        layer_bytes = _compute_token_bytes(config) + _compute_token_bytes(config, 2 * layout.history)
        working_bytes += 2 * config.network.layers * layer_bytes
    return (2 * count_parameters(config) + encoder_bytes + working_bytes) / 1e9


def check_resources(config: ModelConfig, name: str, device: torch.device, memory_gb: float) -> None:
    """Raise InputError if the large model `name` cannot run on `device`, and log its license notices.

    If the estimate `memory_gb` exceeds the free GPU memory, this only warns.
    """
    download_gb = _estimate_download_gb(config, name)
    parameter_count = count_parameters(config)
    requirements = f"about {memory_gb:.0f} GB of GPU memory and {download_gb:.0f} GB of downloads"
    if device.type != "cuda" and parameter_count > _MAX_CPU_PARAMETERS:
        raise InputError(
            f"{name} has {parameter_count / 1e9:.1f} billion parameters and needs a CUDA GPU, "
            f"{requirements}. The device is {device.type}, which can run the model mini."
        )
    require_guardrail(config)
    for license_name in config.licences:
        log.warning(_LICENSE_NOTICES[license_name])
    cache_parent = next(path for path in Path(constants.HF_HUB_CACHE).absolute().parents if path.exists())
    free_disk_gb = shutil.disk_usage(cache_parent).free / 1e9
    if download_gb > free_disk_gb:
        raise InputError(
            f"{name} needs {requirements}, but {cache_parent} has {free_disk_gb:.0f} GB free. "
            "Set HF_HOME to a directory on a larger disk."
        )
    if device.type == "cuda":
        log.info("%s needs %s.", name, requirements)
        free_memory_gb = torch.cuda.mem_get_info(device)[0] / 1e9
        if memory_gb > free_memory_gb:
            log.warning("The GPU has only %.0f GB free. A smaller layout needs less memory.", free_memory_gb)


def _compute_token_bytes(config: ModelConfig, frame_count: int | None = None) -> int:
    """Return the bf16 size of the tokens of `frame_count` latent frames, by default of a whole chunk."""
    layout = config.layout
    frame_count = frame_count or layout.history + layout.length + 1 + layout.references
    token_count = frame_count * layout.width * layout.height // (2 * LATENT_STRIDE) ** 2
    return 2 * token_count * config.network.heads * config.network.head_dim


def _estimate_download_gb(config: ModelConfig, name: str) -> float:
    required_ids = (
        name,
        config.vae,
        config.text_encoder,
        _GUARDRAIL_MODEL_ID if config.has_guardrail else None,
    )
    return sum(
        size for hub_id, size in _DOWNLOAD_GB.items() if hub_id in required_ids and not _is_cached(hub_id)
    )


def _is_cached(hub_id: str) -> bool:
    return (Path(constants.HF_HUB_CACHE) / f"models--{hub_id.replace('/', '--')}").is_dir()
