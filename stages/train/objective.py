"""The interface between the trainer and a training method, and the flow-matching loss."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from stages.model.tensors import TensorDict
from stages.model.video_model import VideoModel
from stages.train.batch_sampler import BatchSampler
from stages.train.settings import TrainSettings


class Objective[Model: VideoModel](nn.Module, ABC):
    """The loss of `model` on batches from `sampler`. The names of its submodules are keys in state.pt."""

    adam_betas = 0.9, 0.98
    has_unused_parameters = False  # Whether some steps leave some trainable parameters without a gradient.

    def __init__(self, model: Model, sampler: BatchSampler, settings: TrainSettings) -> None:
        super().__init__()
        self.model = model
        self.sampler = sampler
        self.settings = settings

    @abstractmethod
    def get_parameter_groups(self) -> list[tuple[nn.Module, float]]:
        """Return the modules whose gradients are clipped separately, each with its peak learning rate."""

    @abstractmethod
    def forward(self, step: int) -> tuple[Tensor, TensorDict]:
        """Draw a batch for `step`, and return the total loss and its named terms."""

    def _use_autocast(self) -> torch.autocast:
        device_type = self.model.device.type
        precision = self.settings.precision
        use_bf16 = precision == "bf16" or (precision == "auto" and device_type == "cuda")
        # A cast that was cached in a pass without gradients would detach the weight in the next pass.
        return torch.autocast(device_type, torch.bfloat16, enabled=use_bf16, cache_enabled=False)


def compute_flow_loss(predicted: Tensor, clean: Tensor, sigma: Tensor, prediction: str) -> Tensor:
    """Return the mean squared error of the network's output, given its estimate `predicted` of `clean`.

    If `prediction` is "velocity", the error of the latents is divided by `sigma` (B,).
    """
    error = predicted - clean
    return (error / sigma.view(-1, 1, 1, 1, 1) if prediction == "velocity" else error).square().mean()
