"""The pretrained networks of the metrics.

Each loader returns a function of uint8 frames (H, W, 3), and raises if its package or weights are missing.
"""

import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout

import numpy as np
import torch
from torch import Tensor

from stages.model.tensors import convert_images
from stages.vision.pretrained import load_pretrained_model, normalize_imagenet

FrameNetwork = Callable[[Sequence[np.ndarray]], np.ndarray]

_DINOV2_MODEL_ID = "facebook/dinov2-small"
_DINOV2_LONG_SIDE = 224
_DINOV2_PATCH_SIZE = 14
_I3D_SIDE = 224
_MUSIQ_MAX_SIDE = 512


def load_inception(device: torch.device) -> FrameNetwork:
    """Load the extractor of FID's features (N, 2048) onto `device`, with the original TensorFlow weights."""
    from torch_fidelity.feature_extractor_inceptionv3 import FeatureExtractorInceptionV3

    network = FeatureExtractorInceptionV3("inception-v3-compat", ["2048"]).to(device).eval()
    return _wrap_network(lambda images: network((images * 255).round().byte())[0], device)


def load_i3d(device: torch.device, path: str) -> FrameNetwork:
    """Load the TorchScript file `path` onto `device`. It gives FVD's features (1, 400) of a short video."""
    # The reference network is published only as TorchScript. torch 2.16 no longer exports `torch.jit.load`,
    # but has its implementation in the same module as 2.11. Without that, FVD is reported as unavailable.
    from torch.jit._serialization import load as load_torchscript

    with warnings.catch_warnings(action="ignore"):  # The function is deprecated.
        network = load_torchscript(path, device).eval()

    def extract_features(images: Tensor) -> Tensor:
        video = _resize_and_clamp(images, _I3D_SIDE, _I3D_SIDE).transpose(0, 1)[None].contiguous()
        return network(2 * video - 1, rescale=False, resize=False, return_features=True)

    return _wrap_network(extract_features, device)


def load_dinov2(device: torch.device) -> FrameNetwork:
    """Load DINOv2 onto `device`. It gives the class tokens (N, 384) of uncropped frames, 224 pixels long."""
    from transformers import AutoModel

    network = load_pretrained_model(AutoModel, _DINOV2_MODEL_ID).to(device)

    def extract_features(images: Tensor) -> Tensor:
        patches_per_pixel = _DINOV2_LONG_SIDE / _DINOV2_PATCH_SIZE / max(images.shape[2:])
        height, width = (
            _DINOV2_PATCH_SIZE * max(1, round(side * patches_per_pixel)) for side in images.shape[2:]
        )
        return network(normalize_imagenet(_resize_and_clamp(images, height, width))).pooler_output

    return _wrap_network(extract_features, device)


def load_musiq(device: torch.device) -> FrameNetwork:
    """Load VBench's imaging quality (N,) onto `device`: MUSIQ trained on SPAQ, divided by 100."""
    import pyiqa

    with redirect_stdout(sys.stderr):
        network = pyiqa.create_metric("musiq-spaq", device=device)

    def predict_quality(images: Tensor) -> Tensor:
        scale = min(1, _MUSIQ_MAX_SIDE / max(images.shape[2:]))
        height, width = (int(side * scale) for side in images.shape[2:])
        return network(_resize_and_clamp(images, height, width)).flatten() / 100

    return _wrap_network(predict_quality, device)


def load_lpips(device: torch.device) -> FrameNetwork:
    """Load LPIPS with AlexNet onto `device`. It gives the distance map (H, W) of a pair of frames."""
    import lpips

    # The package requests AlexNet from torchvision through a deprecated argument.
    with redirect_stdout(sys.stderr), warnings.catch_warnings(action="ignore"):
        network = lpips.LPIPS(net="alex", spatial=True, verbose=False).to(device)
    return _wrap_network(lambda pair: network(pair[:1], pair[1:], normalize=True)[0, 0], device)


def _resize_and_clamp(images: Tensor, height: int, width: int) -> Tensor:
    resized = torch.nn.functional.interpolate(images, (height, width), mode="bilinear", antialias=True)
    return resized.clamp(0, 1)


def _wrap_network(network: Callable[[Tensor], Tensor], device: torch.device) -> FrameNetwork:
    """Adapt a `network` of images (N, 3, H, W) in 0..1 to numpy frames."""

    @torch.inference_mode()
    def run_network(frames: Sequence[np.ndarray]) -> np.ndarray:
        return network(convert_images(frames, device)).float().cpu().numpy()

    return run_network
