"""Settings of the generate stage."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, model_validator

from stages.geometry.routes.route import HFOV_RANGE
from stages.geometry.size import Size
from stages.settings import Settings
from stages.vision import DETR

WARP = "warp"
Prompt = Annotated[str, Field(max_length=2000)]

_PRESETS = {"walk": {"speed": 1.4, "height": 1.6}, "free": {"speed": 3.0, "height": 4.0, "snap": 0.0}}
LINE_ONLY = "camera", "speed", "snap", "height", "side", "look", "pitch"


class GenerateSettings(Settings):
    model: str = Field("mini", min_length=1)  # warp, mini or the path of a checkpoint
    prompt: Prompt = ""
    prompts: dict[NonNegativeFloat, Prompt] = Field(
        {}, max_length=256
    )  # by the metres travelled at their start
    start_image: Path | None = None
    blur: bool = True  # faces and license plates in `start_image`
    detector: str = Field(DETR, min_length=1)  # a hub id or a directory
    size: Size = (832, 480)  # width and height, also as "832x480"
    fps: float = Field(24.0, ge=0.1, le=240)
    seed: int = Field(0, ge=0, lt=2**63)
    guidance: float | None = Field(None, ge=0, le=50)  # None: the checkpoint's own
    device: str = "auto"
    panels: bool = False  # each frame beside its warp, its references and a map

    # How a line becomes cameras. An exact path takes only hfov, for the points that have none.
    camera: Literal["drive", "walk", "free"] = "drive"  # chooses the defaults below
    speed: float = Field(6.0, gt=0)  # metres a second
    snap: float = Field(10.0, ge=0, le=20)  # metres that a line may move to meet the photographed path
    height: float | None = Field(None, ge=0.2, le=20)  # metres above the ground; None: the photos' own
    side: float = Field(0.0, ge=-10, le=10)  # metres to the right of the line
    look: float = Field(0.0, ge=-360, le=360)  # degrees to the right of the direction of travel
    hfov: float | None = Field(None, ge=HFOV_RANGE[0], le=HFOV_RANGE[1])  # None: what the photos show
    pitch: float | None = Field(None, ge=-90, le=90)  # None: as level with the road as the photos allow

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, values: dict[str, Any]) -> dict[str, Any]:
        return _PRESETS.get(str(values.get("camera")), {}) | values

    @model_validator(mode="after")
    def _check_prompt(self) -> Self:
        if self.model == WARP and (self.prompt.strip() or self.prompts or self.guidance is not None):
            raise ValueError(
                "--model warp only redraws the photos and cannot follow a prompt. "
                "Leave out --prompt, --prompt-at and --guidance, or use --model mini."
            )
        if self.prompt.strip() and 0 in self.prompts:
            raise ValueError("--prompt and --prompt-at 0 both give the first prompt. Leave out one.")
        return self
