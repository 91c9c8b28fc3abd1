"""Teacher forcing, in which a chunk continues the ground-truth history, and the guided decoder's loss."""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from stages.model.flow_matching import add_noise, pin_latents, shift_sigma
from stages.model.guided_decoder import GuidedDecoder
from stages.model.tensors import TensorDict
from stages.model.transformer import ChunkConditions
from stages.model.video_model import GuidedModel, VideoModel
from stages.train.batch_sampler import Batch, BatchSampler
from stages.train.lora import inject_adapters
from stages.train.objective import Objective, compute_flow_loss
from stages.train.settings import TrainSettings

_MAX_LATENT_NOISE_STD = 0.6


class _Prediction(NamedTuple):
    batch: Batch
    conditions: ChunkConditions
    clean: Tensor
    predicted: Tensor
    flow_loss: Tensor


class TeacherForcing[Model: VideoModel](Objective[Model]):
    """The flow-matching loss on one chunk at a logit-normal noise level."""

    def __init__(self, model: Model, sampler: BatchSampler, settings: TrainSettings) -> None:
        super().__init__(model, sampler, settings)
        inject_adapters(model.network, settings)

    def get_parameter_groups(self) -> list[tuple[nn.Module, float]]:
        return [(self.model.network, self.settings.learning_rate)]

    def forward(self, step: int) -> tuple[Tensor, TensorDict]:
        flow_loss = self._predict_chunk().flow_loss
        return flow_loss, {"flow": flow_loss}

    def _predict_chunk(self) -> _Prediction:
        sampler = self.sampler
        network = self.model.network
        config = self.model.config
        batch = sampler.sample_batch(self.settings.sample_length)
        layout, offset = sampler.sample_layout()
        conditions = sampler.sample_conditions(batch, layout, offset)
        clean, is_fixed = sampler.get_targets(batch, layout, offset)
        sigma = shift_sigma(sampler.draw_noise(clean[:, 0, 0, 0, 0]).sigmoid(), config.sampler.shift)
        sigma = sigma.where(sampler.draw_keep_mask(self.settings.pure_noise_share).bool(), 1.0)
        with self._use_autocast():
            denoiser = pin_latents(
                partial(network, prepared=network.prepare_inputs(conditions)), is_fixed, clean
            )
            predicted = denoiser(add_noise(clean, sampler.draw_noise(clean), sigma), sigma, batch.text)
        flow_loss = compute_flow_loss(predicted, clean, sigma, config.network.prediction)
        return _Prediction(batch, conditions, clean, predicted, flow_loss)


class GuidedTeacherForcing(TeacherForcing[GuidedModel]):
    """Teacher forcing that also trains the guided decoder."""

    def get_parameter_groups(self) -> list[tuple[nn.Module, float]]:
        return [*super().get_parameter_groups(), (self.model.decoder, self.settings.learning_rate)]

    def forward(self, step: int) -> tuple[Tensor, TensorDict]:
        batch, conditions, clean, predicted, flow_loss = self._predict_chunk()
        # The decoder trains on the predicted latents and backpropagates through them. Without text they show
        # no particular scenario, so those samples use the ground-truth latents.
        latents = torch.lerp(clean, predicted, batch.has_text.view(-1, 1, 1, 1, 1))
        pixels = self.sampler.sample_pixels(batch, self.model.config.layout)
        pixel_loss = _compute_pixel_loss(self.model.decoder, pixels, latents, conditions.guide, self.settings)
        return flow_loss + self.settings.pixel_weight * pixel_loss, {"flow": flow_loss, "pixel": pixel_loss}


class DecoderPretraining(Objective[GuidedModel]):
    """Trains only the guided decoder, on single ground-truth latents. A step skips the transformer."""

    def __init__(self, model: GuidedModel, sampler: BatchSampler, settings: TrainSettings) -> None:
        super().__init__(model, sampler, settings)
        model.network.requires_grad_(False)
        self._layout = model.config.layout.model_copy(update={"length": 1})

    def get_parameter_groups(self) -> list[tuple[nn.Module, float]]:
        return [(self.model.decoder, self.settings.decoder.learning_rate)]

    def forward(self, step: int) -> tuple[Tensor, TensorDict]:
        sampler = self.sampler
        batch = sampler.sample_batch(1)
        clean, _ = sampler.get_targets(batch, self._layout)
        # The transformer's latents will have errors, so the decoder must not depend on their detail.
        noise = (
            sampler.draw_noise(clean) * sampler.draw_uniform().view(-1, 1, 1, 1, 1) * _MAX_LATENT_NOISE_STD
        )
        pixels = sampler.sample_pixels(batch, self._layout)
        guide = sampler.get_first_guide(batch)
        pixel_loss = _compute_pixel_loss(self.model.decoder, pixels, clean + noise, guide, self.settings)
        return self.settings.pixel_weight * pixel_loss, {"pixel": pixel_loss}


def _compute_pixel_loss(
    decoder: GuidedDecoder, pixels: TensorDict, latents: Tensor, guide: Tensor, settings: TrainSettings
) -> Tensor:
    """Decode `latents` at the sampled `pixels`. The first latent frame serves as its own predecessor."""
    guide = guide[:, -latents.shape[1] :]
    codes, features = decoder.decode_latents(*(torch.cat([x[:, :1], x], 1) for x in (latents, guide)))
    grid = pixels["coordinates"].mT[:, None]
    features = nn.functional.grid_sample(features, grid, padding_mode="border", align_corners=False)
    gain, offset = decoder.mix_layers(pixels["layers"], codes, features[:, :, 0])
    error = gain * pixels["photo"] + offset - pixels["targets"]
    return error.square().mean().sqrt() if settings.pixel_error == "rms" else error.abs().mean()
