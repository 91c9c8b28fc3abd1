"""NVIDIA's guardrail. Bypassing it terminates the Cosmos license, so no setting disables it."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import batched
from typing import Any

import numpy as np
import torch

from stages.errors import InputError
from stages.model.config import FRAMES_PER_LATENT

_BATCH_FRAMES = 3 * FRAMES_PER_LATENT


class Guardrail:
    """The guardrail of a model that is not derived from Cosmos. It accepts every prompt and frame."""

    def check_prompts(self, prompts: Sequence[str]) -> None:
        """Raise InputError if one of `prompts` is rejected."""

    def filter_frames(self, frames: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """Yield the filtered uint8 `frames` (H, W, 3), or raise InputError if they are rejected."""
        yield from frames


class CosmosGuardrail(Guardrail):
    """Runs `checker`, a CosmosSafetyChecker, on `device`. It pixelates the faces in the frames."""

    def __init__(self, checker: Any, device: torch.device) -> None:
        self._checker = checker
        self._device = device

    def check_prompts(self, prompts: Sequence[str]) -> None:
        if not prompts:
            return
        # The language model that classifies prompts occupies the device only during the check.
        self._checker.to(self._device)
        rejected = [prompt for prompt in prompts if not self._checker.check_text_safety(prompt)]
        self._checker.to("cpu")
        if rejected:
            raise InputError(f"The Cosmos guardrail rejects the prompt '{rejected[0]}'.")

    def filter_frames(self, frames: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        for network in self._checker.video_guardrail.models:
            network.to(self._device)
        for batch in batched(frames, _BATCH_FRAMES):
            filtered = self._checker.check_video_safety(np.stack(batch))
            if filtered is None:
                raise InputError("The Cosmos guardrail rejects the generated frames.")
            yield from filtered
