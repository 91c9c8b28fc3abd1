"""The model from which a run starts."""

import torch

from stages.errors import InputError
from stages.model.loading.checkpoint import Checkpoint, open_checkpoint
from stages.model.loading.cosmos import is_cosmos_model, load_cosmos_weights, read_cosmos_config
from stages.model.loading.resources import check_resources, count_parameters, estimate_activation_bytes
from stages.model.video_model import VideoModel
from stages.train.settings import TrainSettings

_OVERRIDABLE_FIELDS = {"layout", "sampler", "vae", "text_encoder"}
_FROZEN_PARAMETER_BYTES = 4
_TRAINED_PARAMETER_BYTES = 20  # The weight, its gradient, two Adam moments and its moving average.


def load_initial_model(
    settings: TrainSettings, device: torch.device, process_count: int
) -> tuple[VideoModel | None, TrainSettings]:
    """Return the model `settings.init` on the CPU, or None if that is unset, and the validated settings.

    The config of the model replaces `settings.model`. For a large model, the fields that the user set
    override parts of that config, and the memory for `process_count` processes on `device` is checked first.
    """
    if not settings.init:
        _check_settings(settings)
        return None, settings
    checkpoint = _open_initial_checkpoint(settings.init, settings)
    is_large = not checkpoint.config.has_guided_decoder
    if is_large:
        overrides = settings.model.model_dump(include=_OVERRIDABLE_FIELDS, exclude_unset=True)
        checkpoint = checkpoint.apply_changes(overrides)
    settings = settings.model_copy(update={"model": checkpoint.config})
    _check_settings(settings)
    if is_large:
        check_resources(
            checkpoint.config, checkpoint.name, device, _estimate_training_gb(settings, process_count)
        )
    return checkpoint.load(), settings


def _open_initial_checkpoint(name: str, settings: TrainSettings) -> Checkpoint:
    if not (is_cosmos_model(name) and settings.model.task == "world"):
        return open_checkpoint(name, settings.model.task)
    if settings.self_forcing:
        raise InputError(
            f"init = '{name}' cannot be the teacher of self_forcing, because it has not learned to use "
            "references or cameras. Fine-tune it, and set init to that run."
        )
    return Checkpoint.from_network(name, read_cosmos_config(name), load_cosmos_weights)


def _check_settings(settings: TrainSettings) -> None:
    config = settings.model.check_consistency()
    if config.layout.causal:
        raise InputError(
            "A causal model cannot be trained directly. Use [self_forcing] with a non-causal teacher."
        )
    if not config.has_guided_decoder and (settings.data.scenarios != ("clear",) or settings.decoder.steps):
        raise InputError(
            "A large model has no guided decoder and learns no simulated scenarios. "
            'Set data.scenarios = ["clear"] and omit [decoder], as examples/lora.toml does.'
        )


def _estimate_training_gb(settings: TrainSettings, process_count: int) -> float:
    """Estimate the memory per GPU, without the cached examples."""
    parameter_bytes = _FROZEN_PARAMETER_BYTES if settings.lora_rank else _TRAINED_PARAMETER_BYTES
    if settings.self_forcing:  # There are two trained networks and two frozen copies of the teacher.
        parameter_bytes = 2 * (parameter_bytes + _FROZEN_PARAMETER_BYTES)
    weight_bytes = (
        count_parameters(settings.model) * parameter_bytes / (process_count if settings.shard else 1)
    )
    sample_bytes = estimate_activation_bytes(
        settings.model, backward=True, checkpointing=settings.checkpointing
    )
    return (weight_bytes + sample_bytes * settings.batch / process_count) / 1e9
