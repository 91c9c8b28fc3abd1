"""Device selection, and the conversion and resizing of image tensors."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from stages.errors import InputError

TensorDict = dict[str, Tensor]


def choose_device(name: str) -> torch.device:
    """Return the torch device `name`, or raise InputError. "auto" selects CUDA if it is available."""
    default_name = "cuda" if name == "auto" and torch.cuda.is_available() else "cpu"
    try:
        return torch.empty(0, device=default_name if name == "auto" else name).device
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"Cannot use the device '{name}': {str(error).splitlines()[0]}") from error


def get_frozen_dtype(device: torch.device) -> torch.dtype:
    """Return the precision in which a large frozen network runs on `device`."""
    return torch.bfloat16 if device.type == "cuda" else torch.float32


def convert_images(images: Sequence[np.ndarray] | np.ndarray, device: torch.device) -> Tensor:
    """Convert uint8 `images`, each (H, W, 3), to a float tensor (F, 3, H, W) in 0..1 on `device`."""
    return torch.from_numpy(np.array(images)).to(device).permute(0, 3, 1, 2).contiguous() / 255


def resize_images(images: Tensor, size: Sequence[int]) -> Tensor:
    """Resize `images` (F, C, H, W) bilinearly to `size` (height, width), with antialiasing if they shrink."""
    if images.shape[2:] == tuple(size):
        return images
    is_downsampling = size[0] < images.shape[2] or size[1] < images.shape[3]
    return torch.nn.functional.interpolate(images, tuple(size), mode="bilinear", antialias=is_downsampling)
