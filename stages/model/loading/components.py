"""The pretrained components that a large model uses but its checkpoint lacks: the VAE and the guardrail."""

from importlib.util import find_spec
from pathlib import Path
from pickle import UnpicklingError

import torch

from stages.errors import InputError
from stages.model.autoencoders import LightAutoencoder, StreamingAutoencoder, WanAutoencoder
from stages.model.config import WAN_MODEL_ID, ModelConfig
from stages.model.guardrail import CosmosGuardrail, Guardrail
from stages.model.loading.registry import load_cached_first
from stages.model.tensors import get_frozen_dtype


def load_autoencoder(config: ModelConfig, device: torch.device) -> StreamingAutoencoder:
    """Load `config.light_codec`, or else `config.vae`, onto `device`."""
    if config.light_codec:
        return load_light_autoencoder(Path(config.light_codec), device)
    assert config.vae
    return load_wan_autoencoder(config.vae, device)


def load_wan_autoencoder(name: str, device: torch.device) -> WanAutoencoder:
    """Load the Wan VAE from the Hub id or directory `name` onto `device`."""
    from diffusers import AutoencoderKLWan

    dtype = get_frozen_dtype(device)
    subfolder = "vae" if name == WAN_MODEL_ID else None
    try:
        vae = load_cached_first(
            AutoencoderKLWan.from_pretrained, name, subfolder=subfolder, torch_dtype=dtype
        )
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot load the VAE {name}: {str(error).splitlines()[0]}") from error
    return WanAutoencoder(vae.to(device).requires_grad_(False), dtype)


def load_light_autoencoder(path: Path, device: torch.device) -> LightAutoencoder:
    """Load TAEHV's taew2_1.pth from `path` onto `device`."""
    autoencoder = LightAutoencoder()
    try:
        weights = torch.load(path, "cpu", weights_only=True)
        for name, expected in autoencoder.state_dict().items():
            # In some files a temporal resampler has more output frames. The last ones are used.
            weights[name] = weights[name][-len(expected) :]
        autoencoder.load_state_dict(weights)
    except (OSError, EOFError, UnpicklingError, RuntimeError, LookupError, TypeError) as error:
        raise InputError(f"light_codec {path} is missing, or is not TAEHV's taew2_1.pth.") from error
    return autoencoder.to(device, get_frozen_dtype(device)).requires_grad_(False)


def require_guardrail(config: ModelConfig) -> None:
    """Raise InputError if `config` requires the guardrail and its package is not installed."""
    if config.has_guardrail and not find_spec("cosmos_guardrail"):
        raise InputError(
            "The Cosmos license requires its guardrail. Run in swm's directory: pip install '.[large]'"
        )


def load_guardrail(config: ModelConfig, device: torch.device) -> Guardrail:
    """Return the guardrail that the licenses in `config` require, which runs on `device`."""
    if not config.has_guardrail:
        return Guardrail()
    require_guardrail(config)
    from cosmos_guardrail import CosmosSafetyChecker

    try:
        return CosmosGuardrail(CosmosSafetyChecker(), device)
    except OSError as error:
        raise InputError(f"Cannot load the guardrail, which is gated on the Hub: {error}") from error
