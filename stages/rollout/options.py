"""The options of one generated video."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from torch import Tensor

from stages.geometry.cameras import Camera
from stages.model.config import ModelConfig

ImagesByCamera = Mapping[Camera, np.ndarray]


@dataclass(frozen=True)
class Ablation:
    """The paper's ablations that need no retraining. The defaults disable nothing.

    `geometric` enables geometric referencing, `semantic` enables semantic referencing, and `references`
    limits the number of semantic references. The guide render of a small model is never removed.

    `sink` selects the attention sink. "lookahead" is the virtual lookahead sink. "first_frame" keeps the
    reference of the route's first camera, and "first_position" uses the lookahead reference. Those two are
    positioned just before the chunk in time, like a conventional attention sink.
    """

    geometric: bool = True
    semantic: bool = True
    sink: Literal["lookahead", "none", "first_frame", "first_position"] = "lookahead"
    references: int | None = None


@dataclass(frozen=True)
class SamplingOptions:
    """Everything that defines a video apart from the model, the photos and the cameras."""

    get_text: Callable[[int], Tensor]  # Returns the text tokens (1, N, C) for a frame index.
    fps: float
    seed: int = 0
    guidance: float | None = None  # None selects the guidance scale of the checkpoint.
    ablation: Ablation = field(default_factory=Ablation)
    fixed_frames: ImagesByCamera = field(default_factory=dict)  # Known images, each filling a latent frame.
    negative_text: Tensor | None = None  # The negative tokens (1, N, C) of guidance. None means zeros.
    decoder_pixel_count: int | None = None  # The guided decoder's resolution. None selects `decoder.pixels`.


def get_unprompted_pixel_count(config: ModelConfig) -> int:
    """Return the guided decoder's resolution for a video without a prompt.

    Such a video has no fine effects such as waterlines or rain, so a coarser gain gives the same scores.
    """
    return config.decoder.pixels // 4
