"""The conversion of the checkpoint that the paper's authors released."""

import logging
import re
from io import BytesIO
from pathlib import Path
from pickle import UnpicklingError

import torch
from huggingface_hub import cached_assets_path, hf_hub_download
from safetensors.torch import load_file, save_file

from stages.errors import InputError
from stages.model.config import RELEASED_MODEL_ID, ModelConfig
from stages.model.loading.cosmos import COSMOS_CONFIG
from stages.model.loading.registry import RELEASED_FILENAME, load_cached_first
from stages.model.tensors import TensorDict
from stages.model.transformer import DiffusionTransformer
from stages.utils.filesystem import atomic_write
from stages.utils.hashing import FileSignature, compute_fingerprint

log = logging.getLogger(__name__)

# In the authors' code the RoPE times are 0 to 19 for the video, 24 for the lookahead sink, and 65, 85, ...
# 145 for the references. Here each is larger by 1, and only their differences matter.
RELEASED_CONFIG = COSMOS_CONFIG.apply_changes(
    {
        "layout": {
            "history": 2,
            "length": 18,
            "lookahead_gap": 5,
            "reference_gap": 46,
            "reference_spacing": 20,
            "windows": True,
            "anchored": True,
        },
        "licences": ("cosmos", "swm"),
    }
)

_UNUSED_KEY = re.compile(r"^net_ema\.|^net\.(accum_|pos_embedder\.)|_extra_state$")
_KEY_SUBSTITUTIONS = (
    (r"^net\.(ref|la|mask)_embedder\.proj\.1", r"\1_embedder.proj"),
    (r"^net\.camera_net", "camera_net"),
    (r"^net\.x_embedder\.proj\.1", "net.patch_embed.proj"),
    (r"^net\.t_embedder\.1", "net.time_embed.t_embedder"),
    (r"^net\.t_embedding_norm", "net.time_embed.norm"),
    (r"^net\.blocks", "net.transformer_blocks"),
    (r"^net\.final_layer\.adaln_modulation\.", "net.norm_out.linear_"),
    (r"^net\.final_layer\.linear", "net.proj_out"),
    (r"^net\.", "backbone."),
    (r"adaln_modulation_self_attn\.", "norm1.linear_"),
    (r"adaln_modulation_cross_attn\.", "norm2.linear_"),
    (r"adaln_modulation_mlp\.", "norm3.linear_"),
    (r"\.self_attn\.", ".attn1."),
    (r"\.cross_attn\.", ".attn2."),
    (r"\.([qkv])_proj\.", r".to_\1."),
    (r"\.([qk])_norm\.", r".norm_\1."),
    (r"\.output_proj\.", ".to_out.0."),
    (r"\.mlp\.layer1\.", ".ff.net.0.proj."),
    (r"\.mlp\.layer2\.", ".ff.net.2."),
)


def read_released_config(name: str) -> ModelConfig:
    """Return the config of the Hub id `name` without a download, or infer it from the file `name`."""
    if name == RELEASED_MODEL_ID:
        return RELEASED_CONFIG
    return _infer_config(_read_weights(Path(name)), name)


def load_released_weights(name: str) -> TensorDict:
    """Return the transformer weights of the Hub id or file `name`, from a cached safetensors copy."""
    try:
        filename = (
            load_cached_first(hf_hub_download, name, RELEASED_FILENAME) if name == RELEASED_MODEL_ID else name
        )
    except OSError as error:
        raise InputError(f"Cannot download {name}: {str(error).splitlines()[0]}") from error
    source_path = Path(filename).resolve()
    signature = FileSignature.from_path(source_path)
    cache_key = compute_fingerprint(source_path, signature.size, signature.mtime_ns)
    cache_path = cached_assets_path("swm", "weights") / f"{cache_key}.safetensors"
    if not cache_path.exists():
        log.info("Converting %s to %s.", name, cache_path)
        weights = _read_weights(source_path)
        _infer_config(weights, name)
        with atomic_write(cache_path) as temporary_path:
            save_file({key: weight.contiguous() for key, weight in weights.items()}, temporary_path)
    return load_file(cache_path)


def _read_weights(path: Path) -> TensorDict:
    try:
        # Transformer Engine's _extra_state has these types.
        with torch.serialization.safe_globals([BytesIO, bytes]):
            weights = torch.load(path, "cpu", weights_only=True, mmap=True)
    except (OSError, UnpicklingError, RuntimeError, ValueError) as error:
        raise InputError(f"{path} is corrupt, or contains objects other than weights.") from error
    if not isinstance(weights, dict):
        raise InputError(f"{path} contains no state dict.")
    return {
        _rename_key(str(key)): weight for key, weight in weights.items() if not _UNUSED_KEY.search(str(key))
    }


def _rename_key(key: str) -> str:
    for pattern, replacement in _KEY_SUBSTITUTIONS:
        key = re.sub(pattern, replacement, key)
    return key


def _infer_config(weights: TensorDict, name: str) -> ModelConfig:
    """Return the config whose network has exactly the keys and shapes of `weights`, or raise InputError."""
    shapes = {key: tuple(getattr(weight, "shape", ())) for key, weight in weights.items()}
    try:
        (head_dim,) = shapes["backbone.transformer_blocks.0.attn1.norm_q.weight"]
        adaln_dim, token_dim = shapes["backbone.norm_out.linear_1.weight"]
        text_width, text_dim = shapes["backbone.crossattn_proj.0.weight"]
    except (KeyError, ValueError) as error:
        raise InputError(f"{name} is not a Seoul World Model checkpoint. Missing: {error}.") from error
    sizes = {
        "heads": token_dim // head_dim,
        "head_dim": head_dim,
        "layers": len(
            {key.split(".")[2] for key in shapes if key.startswith("backbone.transformer_blocks.")}
        ),
        "adaln_dim": adaln_dim,
        "text_dim": text_dim,
        "text_width": text_width,
    }
    config = RELEASED_CONFIG.apply_changes({"network": sizes})
    if mismatches := _describe_mismatches(shapes, config):
        raise InputError(f"{name} is not a Seoul World Model checkpoint. {mismatches}")
    return config


def _describe_mismatches(shapes: dict[str, tuple[int, ...]], config: ModelConfig) -> str:
    with torch.device("meta"):
        expected = DiffusionTransformer(config.network, config.layout).state_dict()
    mismatches = {
        "Missing": expected.keys() - shapes.keys(),
        "Unexpected": shapes.keys() - expected.keys(),
        "Wrong shape": {key for key in expected.keys() & shapes.keys() if shapes[key] != expected[key].shape},
    }
    return " ".join(
        f"{label} ({len(keys)}): {', '.join(sorted(keys)[:5])}." for label, keys in mismatches.items() if keys
    )
