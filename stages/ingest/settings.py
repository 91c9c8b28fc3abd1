"""The settings and the limits of ingest."""

import re
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from stages.geometry.size import Size
from stages.ingest.source import Tags
from stages.ingest.values import parse_moment, parse_time
from stages.settings import Settings
from stages.store.records import Projection
from stages.vision import DETR

MAX_PIXELS = 160_000_000
MIN_SIDE, MAX_SIDE = 16, 32768
MAX_FILE_BYTES = 1_000_000_000
MIN_CLIP_FRAMES = 8
MAX_CLIP_PIXELS = 200_000_000

_Latitude = Annotated[float, Field(ge=-90, le=90)]
_Longitude = Annotated[float, Field(ge=-180, le=180)]


class IngestSettings(Settings):
    max_width: int = Field(2048, ge=64, le=16384)  # of the stored copy
    max_panorama_width: int = Field(5760, ge=64, le=16384)
    sequence_gap_m: float = Field(100.0, gt=0)
    sequence_gap_s: float = Field(120.0, gt=0)  # long enough for a red light
    author: str = ""  # credit for the photos whose source gives none
    licence: str = ""
    encoding: str = "utf-8-sig"  # of photos.csv
    blur: bool = True  # faces and number plates, in pictures that do not come blurred
    detector: str = Field(DETR, min_length=1, exclude=True)  # a hub id or a folder

    # Providers. Paths and addresses can name their owner, so no database records them.
    bbox: tuple[float, float, float, float] | None = None  # west, south, east, north
    route: Path | None = Field(None, exclude=True)
    radius_m: float = Field(20.0, ge=1, le=100)  # to either side of the route
    since: float | None = None  # Unix seconds, or a date or time
    until: float | None = None
    panoramas_only: bool = False
    max_download_gb: float = Field(1.0, ge=0)
    api: str | None = Field(None, pattern=r"^https?://[^/?#\s]+[^?#\s]*$", exclude=True)
    retries: int = Field(6, ge=0, le=20)
    retry_wait_s: float = Field(1.0, ge=0, le=60)  # the first wait; each later one is twice as long

    # Video
    gpx: Path | None = Field(None, exclude=True)
    start: str | None = None  # of the first frame, in place of the file's creation time
    zone: str = Field("+00:00", pattern=r"^[-+](0\d|1[0-4]):[0-5]\d$")  # of a start that has none
    offset_s: float = Field(0.0, ge=-4e9, le=4e9)  # added to the camera's clock
    rate: float = Field(1.0, gt=0, le=10_000)  # real seconds in a second of video
    spacing_m: float = Field(3.0, ge=0.1, le=100)
    track_gap_s: float = Field(15.0, gt=0)  # no position is made up across a longer silence
    projection: Projection | None = None
    hfov: float | None = Field(None, ge=1, lt=360)
    facing: float | None = Field(None, ge=-360, le=360)  # degrees clockwise from the direction of travel

    # Reconstructions
    images: Path | None = Field(None, exclude=True)
    origin: tuple[_Latitude, _Longitude, float] | None = None  # of a model in east-north-up metres

    # Driving clips
    clip_size: Size = (832, 480)  # larger pictures are shrunk to it, and all are cropped to its shape
    clip_frames: int = Field(93, ge=MIN_CLIP_FRAMES)
    overwrite: bool = Field(False, exclude=True)  # replace the clips that other settings made of a drive

    def stored_width(self, tags: Tags) -> int:
        return self.max_panorama_width if tags.projection == "equirectangular" else self.max_width

    def is_width_given(self, tags: Tags) -> bool:
        field = "max_panorama_width" if tags.projection == "equirectangular" else "max_width"
        return field in self.model_fields_set

    def detector_for(self, *, blurred: bool) -> str | None:
        """None for a picture that is stored as it is."""
        return self.detector if self.blur and not blurred else None

    @field_validator("encoding")
    @classmethod
    def _known(cls, name: str) -> str:
        try:
            "a".encode(name)
        except LookupError:
            raise ValueError("not a text encoding; examples are utf-16, cp949 and cp1252") from None
        return name

    @field_validator("bbox", "origin", mode="before")
    @classmethod
    def _listed(cls, numbers: Any, about: ValidationInfo) -> Any:
        form = "WEST,SOUTH,EAST,NORTH" if about.field_name == "bbox" else "LAT,LON,ALT"
        if isinstance(numbers, str) and numbers.count(",") != form.count(","):
            raise ValueError(f"write it as {form}")
        return numbers.split(",") if isinstance(numbers, str) else numbers

    @field_validator("since", "until", mode="before")
    @classmethod
    def _moment(cls, moment: Any, about: ValidationInfo) -> Any:
        """A bare date takes in its whole day."""
        if moment is None or isinstance(moment, int | float):
            return moment
        if not re.match(r"\d{4}-\d\d-\d\d", text := str(moment)):
            raise ValueError("write it as 2024-05-31 or 2024-05-31T14:30:00+09:00")
        return parse_time(text) + (86399.999 if about.field_name == "until" and len(text) == 10 else 0)

    @field_validator("start", mode="before")
    @classmethod
    def _time(cls, start: Any) -> str | None:
        return None if start is None else parse_moment(str(start)).isoformat()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.bbox and self.route:
            raise ValueError("Give --bbox or --route, not both.")
        if self.since is not None and self.until is not None and self.since > self.until:
            raise ValueError("--since is later than --until.")
        if self.clip_frames * self.clip_size[0] * self.clip_size[1] > MAX_CLIP_PIXELS:
            raise ValueError(f"A clip can hold {MAX_CLIP_PIXELS:,} pixels. Lower clip_frames or clip_size.")
        return self
