"""Low-rank adapters (LoRA). They exist only during training: a checkpoint contains the merged weights."""

from collections.abc import Mapping

import torch
from torch import Tensor

from stages.model.tensors import TensorDict
from stages.model.transformer import DiffusionTransformer
from stages.train.settings import TrainSettings

_TARGET_MODULES = r"backbone\.transformer_blocks\.\d+\.(attn\d\.to_(q|k|v|out\.0)|ff\.net\.(0\.proj|2))"
_BASE_SUFFIX = ".base_layer.weight"


def inject_adapters(network: DiffusionTransformer, settings: TrainSettings) -> DiffusionTransformer:
    """If `settings.lora_rank` is set, freeze the backbone of `network` and add adapters, in place.

    The input embedders and the camera encoder remain fully trainable.
    """
    if rank := settings.lora_rank:
        from peft import LoraConfig, inject_adapter_in_model

        torch.manual_seed(settings.seed)
        inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=rank, target_modules=_TARGET_MODULES), network)
        for module in network.children():
            (module.patch_embed if module is network.backbone else module).requires_grad_()
    return network


def merge_adapters(weights: Mapping[str, Tensor]) -> TensorDict:
    """Return the state dict of the network without adapters that is equivalent to `weights`."""
    merged = {name: weight for name, weight in weights.items() if ".lora_" not in name}
    for layer in [name.removesuffix(_BASE_SUFFIX) for name in merged if name.endswith(_BASE_SUFFIX)]:
        down = weights[f"{layer}.lora_A.default.weight"]
        up = weights[f"{layer}.lora_B.default.weight"]
        merged[f"{layer}.weight"] = merged.pop(layer + _BASE_SUFFIX) + up @ down
    return merged
