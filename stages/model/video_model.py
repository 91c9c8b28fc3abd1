"""A complete model: the diffusion transformer with the encoder and decoder of its family."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Self

import torch
from safetensors.torch import save
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from stages.model.autoencoders import DctEncoder, EncoderStream, StreamingAutoencoder
from stages.model.config import FRAMES_PER_LATENT, ModelConfig
from stages.model.guided_decoder import GuidedDecoder
from stages.model.transformer import DiffusionTransformer

_ATTENTION_BACKENDS = [  # The fastest is first.
    SDPBackend.CUDNN_ATTENTION,
    SDPBackend.FLASH_ATTENTION,
    SDPBackend.EFFICIENT_ATTENTION,
    SDPBackend.MATH,
]


class VideoModel(nn.Module, ABC):
    """The interface of small and large models. Submodule and buffer names are checkpoint keys.

    `scenarios` names the scenarios in the training data, and `prompt_count` is the number of training
    prompts. `layer_channel_count` is the number of feature layers of the guide.
    """

    no_prompt: Tensor  # (N, C) the tokens of the empty prompt, so that a plain video needs no text encoder
    wordings: Tensor  # (prompt_count, C) the sentence embeddings of the training prompts

    def __init__(
        self, config: ModelConfig, scenarios: tuple[str, ...], prompt_count: int, layer_channel_count: int
    ) -> None:
        super().__init__()
        self.config = config
        self.scenarios = scenarios
        self.network = DiffusionTransformer(config.network, config.layout, layer_channel_count)
        self.register_buffer("no_prompt", torch.zeros(config.text_tokens, config.network.token_width))
        self.register_buffer("wordings", torch.zeros(prompt_count, config.network.token_width))

    @property
    def device(self) -> torch.device:
        return self.no_prompt.device

    @abstractmethod
    def create_encoder(self) -> EncoderStream:
        """Start a stream that encodes one video."""

    @abstractmethod
    def encode_images(self, images: Tensor) -> Tensor:
        """Encode each of `images` (K, 3, H, W) in 0..1 as the first frame of a video, to (K, 16, h, w)."""

    @abstractmethod
    def reduce_warp_masks(self, masks: Tensor) -> Tensor:
        """Reduce the `masks` (T, 4, 1, h, w) of pixel frames to one mask (T, 1, h, w) per latent frame."""

    def prepare_for_inference(self, device: torch.device) -> Self:
        """Move the model to `device`, in the precision in which it generates there."""
        return self.to(device, torch.float32)

    @contextmanager
    def use_inference_precision(self) -> Iterator[None]:
        """If the network is in bf16, enable autocast for its float32 inputs, and the fastest attention."""
        if self.network.backbone.dtype != torch.bfloat16:
            yield
            return
        with (
            torch.autocast(self.device.type, torch.bfloat16),
            sdpa_kernel(_ATTENTION_BACKENDS, set_priority=True),
        ):
            yield

    def compute_checksum(self) -> str:
        """Return the SHA-256 of the weights, which is the same on every device."""
        weights = {name: weight.cpu() for name, weight in self.state_dict().items()}
        return hashlib.sha256(save(weights)).hexdigest()


class GuidedModel(VideoModel):
    """A small model, whose latents describe a gain and an offset for the guide render."""

    def __init__(
        self, config: ModelConfig, scenarios: tuple[str, ...], prompt_count: int, layer_channel_count: int
    ) -> None:
        super().__init__(config, scenarios, prompt_count, layer_channel_count)
        self.encoder = DctEncoder()
        self.decoder = GuidedDecoder(config.decoder, layer_channel_count)

    def create_encoder(self) -> EncoderStream:
        return self.encoder

    def encode_images(self, images: Tensor) -> Tensor:
        return self.encoder(images.repeat_interleave(FRAMES_PER_LATENT, 0))

    def reduce_warp_masks(self, masks: Tensor) -> Tensor:
        return masks.mean(1)


class VaeModel(VideoModel):
    """A large model, whose latents are those of a frozen VAE. `load_autoencoder` runs at its first use."""

    def __init__(
        self,
        config: ModelConfig,
        scenarios: tuple[str, ...],
        prompt_count: int,
        layer_channel_count: int,
        load_autoencoder: Callable[[ModelConfig, torch.device], StreamingAutoencoder],
    ) -> None:
        super().__init__(config, scenarios, prompt_count, layer_channel_count)
        self._load_autoencoder = load_autoencoder

    @cached_property
    def autoencoder(self) -> StreamingAutoencoder:
        """The VAE. It is no submodule, so it is neither trained nor stored in checkpoints."""
        return self._load_autoencoder(self.config, self.device)

    def create_encoder(self) -> EncoderStream:
        return self.autoencoder.create_encoder()

    def encode_images(self, images: Tensor) -> Tensor:
        return torch.cat(
            [self.create_encoder()(image.expand(FRAMES_PER_LATENT, -1, -1, -1)) for image in images]
        )

    def reduce_warp_masks(self, masks: Tensor) -> Tensor:
        """Select the mask of frame 4j for latent j."""
        return masks[:, -1 - self.autoencoder.frame_offset]

    def prepare_for_inference(self, device: torch.device) -> Self:
        """On CUDA, convert the network to bf16 and compile its blocks."""
        if device.type != "cuda":
            return super().prepare_for_inference(device)
        self.network.to(device, torch.bfloat16)
        for block in self.network.backbone.transformer_blocks:
            block.compile(dynamic=False)
        return self.to(device)
