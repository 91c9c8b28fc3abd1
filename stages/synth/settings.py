"""Settings of the synth stage."""

from typing import Self

from pydantic import Field, model_validator

from stages.utils.settings import Settings

_MAX_CLIP_PIXELS = 100_000_000  # Each thread keeps one clip in memory.


class SynthSettings(Settings):
    """The city, its panoramas and its clips."""

    seed: int = Field(0, ge=0, description="Seed of the city.")
    length_m: float = Field(
        120.0, ge=10, le=5000, description="Meters of street to photograph. It also changes the city."
    )
    dates: int = Field(2, ge=1, le=24, description="Number of drives along the street, 45 days apart.")
    spacing_m: float = Field(8.0, ge=2, le=50, description="Mean distance between panoramas in meters.")
    panorama_width: int = Field(
        2048, ge=64, le=8192, multiple_of=2, description="Width of a panorama in pixels."
    )
    gps_noise_m: float = Field(
        1.0, ge=0, le=100, description="Standard deviation of each axis of a photo's GPS tag in meters."
    )
    heading_noise: float = Field(
        3.0, ge=0, le=180, description="Standard deviation of a photo's heading tag in degrees."
    )
    clips: int = Field(6, ge=0, le=100_000, description="Number of video clips.")
    frames: int = Field(33, ge=1, le=1000, description="Frames per clip.")
    clip_width: int = Field(416, ge=16, le=1920, description="Width of a clip in pixels.")
    clip_height: int = Field(240, ge=16, le=1088, description="Height of a clip in pixels.")
    fps: float = Field(10.0, ge=1, le=120, description="Frames per second of a clip.")

    @property
    def clip_size(self) -> tuple[int, int]:
        """The width and height of a clip in pixels."""
        return self.clip_width, self.clip_height

    @model_validator(mode="after")
    def _check_clip_size(self) -> Self:
        pixel_count = self.frames * self.clip_width * self.clip_height
        if pixel_count > _MAX_CLIP_PIXELS:
            raise ValueError(
                f"A clip would have {pixel_count:,} pixels, and the maximum is {_MAX_CLIP_PIXELS:,}. "
                "Lower frames, clip_width or clip_height."
            )
        return self
