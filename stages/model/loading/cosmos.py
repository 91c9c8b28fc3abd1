"""Cosmos-Predict2.5-2B as the initialization of a world model."""

from pathlib import Path

import torch
from diffusers import CosmosTransformer3DModel

from stages.errors import InputError
from stages.model.camera_embedding import CameraEncoder
from stages.model.config import (
    COSMOS_MODEL_ID,
    LATENT_CHANNELS,
    REASON_MODEL_ID,
    WAN_MODEL_ID,
    ModelConfig,
    NetworkConfig,
)
from stages.model.loading.registry import load_cached_first
from stages.model.tensors import TensorDict

# In this revision, the conditioning frames have the same noise level as the noisy frames.
_REVISION = "diffusers/base/pre-trained"
# The key in the diffusers config for each field of NetworkConfig.
_DIFFUSERS_KEYS = {
    "heads": "num_attention_heads",
    "head_dim": "attention_head_dim",
    "layers": "num_layers",
    "adaln_dim": "adaln_lora_dim",
    "text_dim": "crossattn_proj_in_channels",
    "text_width": "text_embed_dim",
}

COSMOS_CONFIG = ModelConfig.load(
    network=NetworkConfig(
        heads=16,
        head_dim=128,
        layers=28,
        adaln_dim=256,
        text_dim=100352,
        text_width=1024,
        camera_width=192,
        rays=8,
        channels=("latent", "given", "warp", "padding"),
        prediction="velocity",
        text="layers",
        key_eps=1e-6,
    ),
    layout={"width": 1280, "height": 704, "history": 5, "length": 20, "references": 5, "splat": True},
    sampler={"steps": 35, "shift": 5, "guidance": 7, "solver": "unipc"},
    vae=WAN_MODEL_ID,
    text_encoder=REASON_MODEL_ID,
    text_tokens=512,
    licences=("cosmos",),
)


def is_cosmos_model(name: str) -> bool:
    """Return whether `name` is the Hub id of Cosmos or a directory in the diffusers layout."""
    return name == COSMOS_MODEL_ID or (Path(name) / "transformer" / "config.json").is_file()


def read_cosmos_config(name: str) -> ModelConfig:
    """Return the config for the Cosmos model `name`. The Hub id needs no download."""
    if name == COSMOS_MODEL_ID:
        return COSMOS_CONFIG
    diffusers_config = CosmosTransformer3DModel.load_config(name, subfolder="transformer")
    sizes = {field: diffusers_config.get(key) for field, key in _DIFFUSERS_KEYS.items()}
    return COSMOS_CONFIG.apply_changes({"network": sizes})


def load_cosmos_weights(name: str) -> TensorDict:
    """Return the weights of a DiffusionTransformer that is initialized from the Cosmos model `name`.

    The warp, its mask and the camera encoder contribute zero, so that they do not change the initial output.
    """
    revision = _REVISION if name == COSMOS_MODEL_ID else None
    try:
        backbone = load_cached_first(
            CosmosTransformer3DModel.from_pretrained, name, subfolder="transformer", revision=revision
        )
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot load {name}, which is gated on the Hub: {error}") from error
    config = read_cosmos_config(name).network
    weights = backbone.state_dict(prefix="backbone.")
    latent, mask, padding = weights["backbone.patch_embed.proj.weight"].split([4 * LATENT_CHANNELS, 4, 4], 1)
    token_dim = len(latent)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        camera_encoder = CameraEncoder(config.camera_width, token_dim, config.rays)
    return {
        **weights,
        **camera_encoder.state_dict(prefix="camera_net."),
        "backbone.patch_embed.proj.weight": torch.cat([latent, mask, torch.zeros_like(latent), padding], 1),
        "camera_net.camera_proj.bias": torch.zeros(token_dim),
        "mask_embedder.proj.weight": torch.zeros_like(mask),
        "ref_embedder.proj.weight": torch.cat([latent, padding], 1),
        "la_embedder.proj.weight": torch.cat([latent, padding], 1),
    }
