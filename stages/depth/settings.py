"""The settings of the depth stage."""

from typing import Any, Literal, Self

from pydantic import Field, FilePath, field_validator, model_validator

from stages.settings import Settings, make_model_path_absolute
from stages.stereo import StereoSettings

VERSION = 1  # raise it when the method changes, so that stored poses count as stale


class SolverSettings(Settings):
    megapixels: float = Field(default=0.8, ge=0.05, le=8)  # searched for features; more of a panorama
    features: int = Field(default=7000, ge=200, le=16_000)  # of a photo or panorama
    window: int = Field(default=64, ge=8, le=400)  # photos that are solved together
    gps_accuracy_m: float = Field(default=3.0, gt=0, le=100)  # one sigma, of photos that state none
    camera_height_m: float | None = Field(default=None, gt=0, le=100)  # above the road; steadies the scale


class Da3Settings(Settings):
    model: str = Field(default="depth-anything/DA3-BASE", min_length=1)  # hub id or folder; Apache-2.0
    resolution: int = Field(default=504, ge=112, le=2016, multiple_of=14)  # the longer side of a view
    views: int = Field(default=72, ge=48, le=800)  # that the network sees at once; a panorama makes 8

    @field_validator("model")
    @classmethod
    def _resolve_model(cls, name: str) -> str:
        return make_model_path_absolute(name)


class DepthSettings(Settings):
    poses: Literal["auto", "refine", "given", "da3"] = "auto"  # auto: keep imported poses, refine the others
    replace_imported_depth: bool = False  # estimate depth also where `swm exchange import` stored some
    da3_python: FilePath | None = Field(
        default=None, exclude=True
    )  # of this machine, so no database records it
    solver: SolverSettings = SolverSettings()
    stereo: StereoSettings = StereoSettings()
    da3: Da3Settings = Da3Settings()

    @model_validator(mode="after")
    def _one_depth_model(self) -> Self:
        if self.poses == "da3" and self.stereo.model:
            raise ValueError("Depth Anything 3 makes its own depth. Set da3.model, not stereo.model.")
        return self

    def with_fallback(self, values: dict[str, Any]) -> Self:
        """`poses="da3"` replaces a remembered `stereo.model`, since the two exclude each other."""
        if self.poses == "da3":
            values = values | {"stereo": values.get("stereo", {}) | {"model": None}}
        return super().with_fallback(values)
