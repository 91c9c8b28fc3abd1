"""The DETR object detector, which predicts boxes for the COCO classes."""

import re
from typing import Any, Self

import numpy as np
import torch
from safetensors.torch import load_file

from stages.model.loading.registry import load_cached_first
from stages.model.tensors import convert_images
from stages.vision.pretrained import load_pretrained_model, normalize_imagenet

# The checkpoint has the backbone keys of timm, which needs torchvision. transformers has the same ResNet.
_TIMM_PREFIX = "model.backbone.conv_encoder.model."
_TIMM_KEY_REPLACEMENTS = {
    r"^conv1": "embedder.embedder.convolution",
    r"^bn1": "embedder.embedder.normalization",
    r"downsample\.0": "shortcut.convolution",
    r"downsample\.1": "shortcut.normalization",
    **{rf"^layer{index + 1}": f"encoder.stages.{index}.layers" for index in range(4)},
    **{rf"\.conv{index + 1}": f".layer.{index}.convolution" for index in range(3)},
    **{rf"\.bn{index + 1}": f".layer.{index}.normalization" for index in range(3)},
}


class DetrDetector:
    """A DETR `network` on `device`, optimized for inference on one image at a time."""

    def __init__(self, network: torch.nn.Module, device: torch.device) -> None:
        self._network = network
        self._device = device

    @classmethod
    def load(cls, name: str, device: torch.device) -> Self:
        """Load the detector `name`, a Hub id or a directory, onto `device`."""
        network = _load_network(name)
        _fuse_batch_norms(network.model.backbone)
        for module in network.modules():
            if isinstance(module, torch.nn.ReLU):
                module.inplace = True
        # bfloat16 is three times as fast on a CPU that supports it, and slower on any other. It moves boxes
        # by less than a pixel, so the redacted pixels can differ that much between the two types of CPU.
        if device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16"):
            _convert_to_bfloat16(network.model.backbone.model)
        return cls(network.to(device, memory_format=torch.channels_last), device)

    @torch.inference_mode()
    def detect_objects(self, rgb: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the COCO class probabilities (100, 92) and boxes (100, 2, 2) for `rgb` (H, W, 3) uint8.

        A box is its top-left and bottom-right corners (x, y), in fractions of the width and the height.
        """
        outputs = self._network(normalize_imagenet(convert_images([rgb], self._device)))
        centers, sizes = outputs.pred_boxes[0].cpu().numpy().reshape(-1, 2, 2).swapaxes(0, 1)
        corners = np.stack([centers - sizes / 2, centers + sizes / 2], axis=1)
        return outputs.logits[0].softmax(-1).cpu().numpy(), corners.clip(0, 1)


def _load_network(name: str) -> Any:
    from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig
    from transformers.utils import cached_file

    config = load_cached_first(DetrConfig.from_pretrained, name)
    config.backbone_config = ResNetConfig(out_features=[f"stage{index + 1}" for index in range(4)])
    network = load_pretrained_model(
        DetrForObjectDetection, name, config=config, optional_prefix="model.backbone."
    )
    backbone_weights = {
        _convert_timm_key(key.removeprefix(_TIMM_PREFIX)): weight
        for key, weight in load_file(load_cached_first(cached_file, name, "model.safetensors")).items()
        if key.startswith(_TIMM_PREFIX) and not key.endswith("num_batches_tracked")
    }
    network.model.backbone.model.load_state_dict(backbone_weights)
    return network


def _convert_timm_key(key: str) -> str:
    for pattern, replacement in _TIMM_KEY_REPLACEMENTS.items():
        key = re.sub(pattern, replacement, key)
    return key


def _fuse_batch_norms(resnet: torch.nn.Module) -> None:
    """Fold each frozen batch norm into the convolution before it."""
    layers: list[Any] = [module for module in resnet.modules() if hasattr(module, "convolution")]
    for layer in layers:
        conv = layer.convolution
        norm = layer.normalization
        conv.weight, conv.bias = torch.nn.utils.fuse_conv_bn_weights(
            conv.weight, None, norm.running_mean, norm.running_var, 1e-5, norm.weight, norm.bias
        )
        layer.normalization = torch.nn.Identity()


def _convert_to_bfloat16(resnet: Any) -> None:
    """Its input and its output remain float32."""
    resnet.bfloat16().embedder.register_forward_pre_hook(lambda _, inputs: inputs[0].bfloat16())
    resnet.encoder.stages[-1].register_forward_hook(lambda _, __, features: features.float())
