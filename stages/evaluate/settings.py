"""Settings of the evaluate stage."""

import re
from pathlib import Path
from typing import Any, Literal, Self, get_args

from pydantic import Field, field_validator, model_validator

from stages.geometry.size import Size
from stages.settings import Settings

NEAREST, WARP = "nearest", "warp"
SAM3 = "facebook/sam3"
SMALLEST_SIDE = 32

Measure = Literal["mpsnr", "mlpips", "pose", "flicker", "imaging", "fid", "fvd", "fd_dinov2"]
"""What can be scored besides PSNR and SSIM."""

SWITCHES: dict[str, dict[str, Any]] = {
    "no-geometric": {"geometric": False},
    "no-semantic": {"semantic": False},
    "no-sink": {"sink": "none"},
    "first-frame-sink": {"sink": "first_frame"},
    "first-position-sink": {"sink": "first_position"},
}
"""The fields of `Ablation` that each name sets. There is also `k=N`, for at most N references."""


class EvaluateSettings(Settings):
    models: tuple[str, ...] = ()  # nearest, warp, mini or checkpoints; none means warp
    videos: tuple[Path, ...] = ()  # folders of videos made by other systems
    ablations: tuple[str, ...] = ()  # names from SWITCHES, k=N or all; each adds a row for each network
    metrics: tuple[Measure, ...] | None = None  # None: all of them, or with `holdout` none
    size: Size | None = None  # None: the shape of the truth, with at most the pixels of 832x480
    seed: int = Field(0, ge=0, lt=2**63)
    device: str = "auto"

    holdout: int | None = Field(None, ge=2)  # score every Nth photo as a still, not sequences as videos
    source: Literal["auto", "clips", "photos"] = "auto"  # of sequences; auto is clips if there are any
    sequences: int = Field(30, ge=1)
    frames: int = Field(365, ge=2, le=10_000)
    length_m: float = Field(100.0, ge=5, le=5000)  # of a sequence through photos
    fps: float = Field(24.0, ge=0.1, le=240)  # of a sequence through photos
    window_m: float = Field(55.0, gt=0)  # of the drift curves; the paper's 200 frames

    i3d: Path | None = None  # FVD's TorchScript file. It can run code, so it is never fetched unasked.

    @field_validator("metrics", mode="before")
    @classmethod
    def _parse_metrics(cls, names: Any) -> Any:
        if not isinstance(names, str):
            return names
        words = [word for word in names.replace(",", " ").split() if word not in ("psnr", "ssim")]
        return get_args(Measure) if words == ["all"] else words

    @field_validator("ablations", mode="before")
    @classmethod
    def _parse_ablations(cls, names: Any) -> Any:
        return names.replace(",", " ").split() if isinstance(names, str) else names

    @field_validator("ablations")
    @classmethod
    def _check_ablations(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if not all(name in ("all", *SWITCHES) or re.fullmatch(r"k=[1-9][0-9]?", name) for name in names):
            raise ValueError(f"choose all, or some of {', '.join(SWITCHES)} and k=N")
        return names

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.size and min(self.size) < SMALLEST_SIDE:
            raise ValueError(f"Frames need at least {SMALLEST_SIDE} pixels a side to be scored.")
        if self.ablations and not self.has_network:
            raise ValueError("An ablation switches off parts of a network. Name one, as in --model mini.")
        return self

    @property
    def has_network(self) -> bool:
        return not set(self.models) <= {NEAREST, WARP}

    @property
    def measures(self) -> tuple[Measure, ...]:
        if self.metrics is not None:
            return self.metrics
        return () if self.holdout else get_args(Measure)
