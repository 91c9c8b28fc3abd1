"""The video encoders: a fixed DCT for the small models, and the Wan VAE or TAEHV for the large models.

All have the shapes of the Wan 2.1 VAE: 16 channels, 8x compression in space and 4x in time. Frames are
processed in groups of four. The first group of a video stands for a single frame, which is its last.
"""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from stages.model.config import FRAMES_PER_LATENT, LATENT_CHANNELS, LATENT_STRIDE

EncoderStream = Callable[[Tensor], Tensor]
"""Maps the next group of frames (4, 3, H, W) in 0..1 to its latent (1, 16, h, w)."""

DecoderStream = Callable[[Tensor], Tensor]
"""Maps the next latent (1, 16, h, w) to its group of frames (4, 3, H, W) in 0..1."""

_LUMA = 1 / 3, 1 / 3, 1 / 3
_RED_BLUE = 1.0, 0.0, -1.0
_GREEN_MAGENTA = -1.0, 2.0, -1.0
_SPATIAL_FREQUENCIES = (0, 0), (0, 1), (1, 0), (1, 1), (0, 2), (2, 0), (1, 2), (2, 1)
# Each component is a color axis and its frequencies in t, y and x.
_DCT_COMPONENTS = (
    *((_LUMA, 0, y, x) for y, x in _SPATIAL_FREQUENCIES),
    *((_LUMA, 1, y, x) for y, x in _SPATIAL_FREQUENCIES[:2]),
    *((color, 0, y, x) for color in (_RED_BLUE, _GREEN_MAGENTA) for y, x in _SPATIAL_FREQUENCIES[:3]),
)
# These gains scale the DC and AC coefficients of street video to about unit magnitude.
_DC_GAIN = 4.0
_AC_GAIN = 24.0

_create_conv = partial(nn.Conv2d, kernel_size=3, padding=1)


class DctEncoder(nn.Module):
    """Encodes each 4 x 8 x 8 block of video as 16 low-frequency DCT coefficients.

    It has no weights and no state. Its inverse is the guided decoder, which takes the detail from the photos.
    """

    basis: Tensor

    def __init__(self) -> None:
        super().__init__()
        filters = [_compute_dct_filter(*component) for component in _DCT_COMPONENTS]
        self.register_buffer("basis", torch.stack(filters).flatten(1, 2), persistent=False)

    def forward(self, frames: Tensor) -> Tensor:
        """Return the latents (T, 16, h, w) of `frames` (4T, 3, H, W) in 0..1."""
        groups = frames.unflatten(0, (-1, FRAMES_PER_LATENT)).flatten(1, 2)
        return nn.functional.conv2d(groups - 0.5, self.basis, stride=LATENT_STRIDE)


def _compute_dct_filter(color: tuple[float, ...], t: int, y: int, x: int) -> Tensor:
    factors = (
        _compute_cosine(t, FRAMES_PER_LATENT),
        torch.tensor(color),
        _compute_cosine(y, LATENT_STRIDE),
        _compute_cosine(x, LATENT_STRIDE),
    )
    return torch.einsum("t,c,y,x->tcyx", *factors) * (_AC_GAIN if t or y or x else _DC_GAIN)


def _compute_cosine(frequency: int, size: int) -> Tensor:
    return torch.cos((torch.arange(size) + 0.5) * frequency * math.pi / size) / size


class StreamingAutoencoder(Protocol):
    """A causal video autoencoder. Its state is long-lived, so a video uses one stream throughout."""

    frame_offset: int  # The encoder's input for a latent is this many frames ahead of the decoder's output.

    def create_encoder(self) -> EncoderStream: ...

    def create_decoder(self) -> DecoderStream: ...


class WanAutoencoder:
    """Streams video through `vae`, a diffusers AutoencoderKLWan whose weights are in `dtype`."""

    frame_offset = 0

    def __init__(self, vae: Any, dtype: torch.dtype) -> None:
        self._vae = vae
        self._dtype = dtype
        self._mean = torch.tensor(vae.config.latents_mean, device=vae.device)[:, None, None]
        self._std = torch.tensor(vae.config.latents_std, device=vae.device)[:, None, None]

    def create_encoder(self) -> EncoderStream:
        vae = self._vae
        cache = _create_feature_cache(vae.encoder)

        def encode_group(group: Tensor) -> Tensor:
            frames = group[-1:] if cache[0] is None else group
            video = (2 * frames - 1).transpose(0, 1)[None].to(self._dtype)
            moments = vae.quant_conv(vae.encoder(video, feat_cache=cache, feat_idx=[0]))
            return (moments[:, :LATENT_CHANNELS, 0] - self._mean) / self._std

        return encode_group

    def create_decoder(self) -> DecoderStream:
        vae = self._vae
        cache = _create_feature_cache(vae.decoder)

        def decode_latent(latent: Tensor) -> Tensor:
            is_first = cache[0] is None
            features = vae.post_quant_conv((latent * self._std + self._mean)[:, :, None].to(self._dtype))
            video = vae.decoder(features, feat_cache=cache, feat_idx=[0], first_chunk=is_first)
            frames = video[0].transpose(0, 1).float().clamp(-1, 1) / 2 + 0.5
            return frames.expand(FRAMES_PER_LATENT, -1, -1, -1)

        return decode_latent


def _create_feature_cache(network: nn.Module) -> list[Tensor | None]:
    return [None for module in network.modules() if isinstance(module, nn.Conv3d)]


class _MemoryBlock(nn.Module):
    """A residual block that also receives the previous frame."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv = nn.Sequential(
            _create_conv(2 * width, width),
            nn.ReLU(),
            _create_conv(width, width),
            nn.ReLU(),
            _create_conv(width, width),
        )

    def forward(self, x: Tensor, previous: Tensor) -> Tensor:
        return (x + self.conv(torch.cat([x, previous], 1))).relu()


class _TemporalResampler(nn.Module):
    """Maps every `in_frames` consecutive frames to `out_frames` frames."""

    def __init__(self, width: int, in_frames: int = 1, out_frames: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv2d(in_frames * width, out_frames * width, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(x.reshape(-1, self.conv.in_channels, *x.shape[2:])).reshape(-1, *x.shape[1:])


class LightAutoencoder(nn.Module):
    """TAEHV, a fast approximation of the Wan VAE for streaming. The module names match taew2_1.pth."""

    # Latent j decodes to frames 4j - 3 to 4j, as in the Wan VAE, but is encoded from frames 4j to 4j + 3.
    frame_offset = FRAMES_PER_LATENT - 1

    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(_create_conv(3, 64), nn.ReLU())
        for in_frames in 2, 2, 1:
            self.encoder.append(_TemporalResampler(64, in_frames))
            self.encoder.append(_create_conv(64, 64, stride=2, bias=False))
            self.encoder.extend(_MemoryBlock(64) for _ in range(3))
        self.encoder.append(_create_conv(64, LATENT_CHANNELS))
        self.decoder = nn.Sequential(nn.Tanh(), _create_conv(LATENT_CHANNELS, 256), nn.ReLU())
        for width, next_width, out_frames in (256, 128, 1), (128, 64, 2), (64, 64, 2):
            self.decoder.extend(_MemoryBlock(width) for _ in range(3))
            self.decoder.append(nn.Upsample(scale_factor=2))
            self.decoder.append(_TemporalResampler(width, out_frames=out_frames))
            self.decoder.append(_create_conv(width, next_width, bias=False))
        self.decoder.extend([nn.ReLU(), _create_conv(64, 3)])

    def create_encoder(self) -> EncoderStream:
        return partial(self._run_layers, self.encoder, {})

    def create_decoder(self) -> DecoderStream:
        last_frames: dict[nn.Module, Tensor] = {}

        def decode_latent(latent: Tensor) -> Tensor:
            is_first = not last_frames
            clamped = 3 * self.decoder[0](latent / 3)
            group = self._run_layers(list(self.decoder)[1:], last_frames, clamped).clamp(0, 1)
            return group[-1:].expand_as(group) if is_first else group

        return decode_latent

    def _run_layers(
        self, layers: Iterable[nn.Module], last_frames: dict[nn.Module, Tensor], x: Tensor
    ) -> Tensor:
        x = x.to(next(self.parameters()))
        for layer in layers:
            if isinstance(layer, _MemoryBlock):
                previous = torch.cat([last_frames.get(layer, torch.zeros_like(x[:1])), x[:-1]])
                last_frames[layer] = x[-1:]
                x = layer(x, previous)
            else:
                x = layer(x)
        return x.float()
