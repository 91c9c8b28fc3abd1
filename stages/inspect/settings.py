"""Settings of the inspect stage."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, field_validator

from stages.utils.settings import Settings

Latitude = Annotated[float, Field(ge=-90, le=90)]
Longitude = Annotated[float, Field(ge=-180, le=180)]


class InspectSettings(Settings):
    """The contents of the page. The counts bound its size, regardless of the size of the database."""

    runs: tuple[Path, ...] = Field((), description="Run directories that `swm train` wrote.")
    thumbnails: int = Field(
        200, ge=0, le=1000, description="Maximum number of photos with thumbnails. They form the orthophoto."
    )
    match: str = Field("*", description="Glob pattern for the names of the photos with thumbnails.")
    near: tuple[Latitude, Longitude] | None = Field(
        None, description="LAT,LON. The photos nearest to it get thumbnails, instead of an even sample."
    )
    points: int = Field(250_000, ge=1, le=1_500_000, description="Maximum number of photos on the map.")
    pairs: int = Field(12, ge=0, le=200, description="Maximum number of training pairs, evenly sampled.")
    videos: int = Field(3, ge=0, le=20, description="Maximum number of videos, newest first.")
    video_frames: int = Field(
        720, ge=1, le=10_000, description="Maximum number of frames from the start of each video."
    )

    @field_validator("near", mode="before")
    @classmethod
    def _parse_location(cls, location: Any) -> Any:
        if not isinstance(location, str):
            return location
        if location.count(",") != 1:
            raise ValueError("expected LAT,LON, such as 37.57,126.98")
        return location.split(",")
