"""Settings of the interpolate stage."""

from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from stages.geometry.size import Size
from stages.model.names import BUNDLED
from stages.settings import Settings, make_model_path_absolute

_CLIP_PIXELS = 200_000_000  # a clip is held in memory


class InterpolateSettings(Settings):
    transient_fields = frozenset({"device"})

    method: Literal["freeze", "concat", "render"] = "freeze"
    model: str = "interpolator"  # the bundled one, or a checkpoint of swm train
    size: Size = (416, 240)
    step_m: float = Field(0.3, ge=0.1, le=10)  # between frames, roughly
    frames: int = Field(161, ge=6, le=1000)  # in a clip, at most
    hfov: float = Field(90.0, ge=10, le=150)  # at most; a photo may show less
    fps: float = Field(16.0, ge=1, le=120)
    seed: int = Field(0, ge=0, lt=2**63)
    device: str = "auto"

    @property
    def uses_network(self) -> bool:
        return self.method != "render"

    @field_validator("model")
    @classmethod
    def _resolve_model(cls, name: str) -> str:
        return name if name in BUNDLED else make_model_path_absolute(name)

    @model_validator(mode="after")
    def _fits_in_memory(self) -> Self:
        if self.frames * self.size[0] * self.size[1] > _CLIP_PIXELS:
            raise ValueError(f"A clip can hold {_CLIP_PIXELS:,} pixels. Lower frames or size.")
        return self
