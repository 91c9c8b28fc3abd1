"""The settings and the report of dense depth."""

from dataclasses import dataclass

from pydantic import Field, field_validator

from stages.settings import Settings, make_model_path_absolute

VERSION = 4  # raise it when the method changes, so that stored maps count as stale


class StereoSettings(Settings):
    model: str | None = Field(None, min_length=1)  # a transformers metric depth model: hub id or folder
    photo_pixels: int = Field(400_000, ge=4096, le=4_000_000)  # of a pinhole photo's depth map, at most
    panorama_pixels: int = Field(1280 * 640, ge=8192, le=8_400_000)
    neighbours: int = Field(4, ge=1, le=8)  # photos that each photo is matched against
    reach_m: float = Field(45.0, gt=0)  # a photo further off is no neighbour

    @field_validator("model")
    @classmethod
    def _resolve_model(cls, name: str | None) -> str | None:
        """TOML and the command line cannot express None, so "stereo" stands for it."""
        return None if name in (None, "stereo") else make_model_path_absolute(name)


@dataclass(frozen=True)
class StereoReport:
    method: str  # "stereo", or the name of the depth model
    made: int
    kept: int  # maps that were current or exact
