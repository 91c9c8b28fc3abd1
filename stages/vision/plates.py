"""A small network that segments license plates. examples/train_plates.py trains its weights."""

from pathlib import Path
from typing import Self

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

STRIDE = 4
"""The number of input pixels per output pixel."""

_WEIGHTS_PATH = Path(__file__).with_name("plates.safetensors")

# The channels, stride and dilation of each convolution. The receptive field is 55 rows by 71 columns.
_LAYERS = (16, 2, (1, 1)), (24, 2, (1, 1)), (24, 1, (1, 1)), (24, 1, (2, 2)), (24, 1, (2, 4)), (24, 1, (1, 1))


class PlateNetwork(nn.Module):
    """It detects characters of 3 to 16 pixels in height. Its input is gray, since colors vary by country."""

    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        in_channels = 2
        for out_channels, stride, dilation in _LAYERS:
            layers += [
                nn.Conv2d(in_channels, out_channels, 3, stride, dilation, dilation, bias=False),
                nn.BatchNorm2d(out_channels),
                nn.ReLU(inplace=True),
            ]
            in_channels = out_channels
        self.layers = nn.Sequential(*layers, nn.Conv2d(in_channels, 1, 1))

    @classmethod
    def load_bundled(cls) -> Self:
        """Return the network with the weights that swm includes, in evaluation mode."""
        network = cls()
        network.load_state_dict(load_file(_WEIGHTS_PATH))
        return network.eval()

    def forward(self, gray: Tensor) -> Tensor:
        """Return the logits (B, H / 4, W / 4) for the uint8 images `gray` (B, H, W)."""
        # The logarithm gives a plate the same contrast in shade and in sunlight.
        log_intensity = torch.log(gray[:, None] + 12.0)
        local_mean = nn.functional.avg_pool2d(log_intensity, 8, ceil_mode=True)
        high_pass = log_intensity - nn.functional.interpolate(local_mean, gray.shape[1:], mode="bilinear")
        inputs = torch.cat([4 * high_pass, log_intensity - 4.5], dim=1)
        return self.layers(inputs.contiguous(memory_format=torch.channels_last))[:, 0]

    @torch.inference_mode()
    def predict_probabilities(self, gray: np.ndarray) -> np.ndarray:
        """Return the probability (H / 4, W / 4) of a plate at each position of `gray` (H, W) uint8."""
        return self(torch.from_numpy(gray)[None])[0].sigmoid().numpy()
