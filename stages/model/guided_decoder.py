"""The guided decoder of the small models, which predicts a per-pixel gain and offset for the guide render.

The decoder does not receive the prompt. From the difference between a latent and the latent of the guide, it
computes a code for the whole frame and a coarse feature map. The code selects the weights of a small
per-pixel MLP over the feature layers of the guide. Photo detail therefore passes through, and edges such as a
waterline follow the geometry.
"""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn

from stages.model.config import FRAMES_PER_LATENT, LATENT_CHANNELS, DecoderConfig

_CPU_TILE_PIXELS = 2048  # The hidden activations of a tile fit in the CPU cache.


class ConditionalLinear(nn.Module):
    """A linear layer whose weights are a shared matrix plus a per-frame mixture of expert matrices."""

    def __init__(self, in_features: int, out_features: int, expert_count: int, init_gain: float) -> None:
        super().__init__()
        weights = torch.randn(1 + expert_count, out_features, in_features + 1) * init_gain
        weights /= math.sqrt(in_features)
        weights[1:] /= math.sqrt(expert_count)
        self.weights = nn.Parameter(weights)

    def forward(self, codes: Tensor) -> tuple[Tensor, Tensor]:
        """Return the matrices (F, out, in) and the biases (F, out, 1) for `codes` (F, experts)."""
        mixed = self.weights[0] + torch.einsum("fe,eoi->foi", codes, self.weights[1:])
        return mixed[..., :-1], mixed[..., -1:]


class GuidedDecoder(nn.Module):
    """Decodes latents to gains and offsets. The attribute names are checkpoint keys."""

    def __init__(self, config: DecoderConfig, layer_channel_count: int) -> None:
        super().__init__()
        width = config.width
        self.reader = nn.Sequential(
            nn.Conv2d(2 * LATENT_CHANNELS, width, 3, padding=1, padding_mode="replicate"),
            nn.SiLU(),
            nn.Conv2d(width, width, 1),
            nn.SiLU(),
        )
        self.to_local = nn.Conv2d(width, config.local_channels, 1)
        self.to_code = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, 2 * width),
            nn.SiLU(),
            nn.Linear(2 * width, config.experts),
            nn.Tanh(),
        )
        widths = [layer_channel_count + config.local_channels, *[width] * config.depth]
        self.hidden = nn.ModuleList(
            ConditionalLinear(in_features, out_features, config.experts, init_gain=1.4)
            for in_features, out_features in pairwise(widths)
        )
        self.output = ConditionalLinear(width, 7, config.experts, init_gain=0.0)

    def decode_latents(self, latents: Tensor, guide: Tensor) -> tuple[Tensor, Tensor]:
        """Return a code (BF, experts) and a feature map (BF, C, h, w) for each pixel frame.

        `latents` and `guide` are (B, 1 + T, 16, h, w), and start with the preceding latent frame. The frames
        of each latent are interpolated from its predecessor, which avoids a visible step between latents.
        """
        features = self.reader(torch.cat([latents - guide, guide], 2).flatten(0, 1))

        def interpolate_frames(values: Tensor) -> Tensor:
            values = values.unflatten(0, latents.shape[:2])
            frames = [
                torch.lerp(values[:, :-1], values[:, 1:], (index + 1) / FRAMES_PER_LATENT)
                for index in range(FRAMES_PER_LATENT)
            ]
            return torch.stack(frames, 2).flatten(0, 2)

        codes = interpolate_frames(self.to_code(features.mean((2, 3))))
        return codes, interpolate_frames(self.to_local(features))

    def mix_layers(self, layers: Tensor, codes: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the gain and the offset (F, 3, P) of P pixels per frame.

        `layers` and `features` (F, C, P) are the guide's feature layers and the decoded feature map at those
        pixels. `codes` is (F, experts).
        """
        hidden_layers = [layer(codes) for layer in self.hidden]
        output_matrix, output_bias = self.output(codes)
        tile_size = layers.shape[2] if layers.is_cuda else _CPU_TILE_PIXELS
        tiles = []
        for layer_tile, feature_tile in zip(
            layers.split(tile_size, 2), features.split(tile_size, 2), strict=True
        ):
            x = torch.cat([layer_tile.float(), feature_tile], 1)
            for matrix, bias in hidden_layers:
                x = nn.functional.silu(torch.baddbmm(bias, matrix, x), inplace=not torch.is_grad_enabled())
            tiles.append(torch.baddbmm(output_bias, output_matrix, x))
        gain, offset, reflectance = torch.cat(tiles, 2).float().split([3, 3, 1], 1)
        return 1 + gain, offset + reflectance * layers[:, 3:6]
