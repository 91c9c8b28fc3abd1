"""The settings of `swm remove`."""

from typing import Any

from pydantic import field_validator

from stages.utils.settings import Settings

GeoBounds = tuple[float, float, float, float]
"""West, south, east and north, in degrees."""


class RemoveSettings(Settings):
    bbox: GeoBounds | None = None  # Select every photo whose tagged or solved location is inside.
    undo: bool = False  # Allow ingest to add the selected photos again.

    @field_validator("bbox", mode="before")
    @classmethod
    def _split_bbox(cls, bbox: Any) -> Any:
        if isinstance(bbox, str) and bbox.count(",") != 3:
            raise ValueError("write it as WEST,SOUTH,EAST,NORTH")
        return bbox.split(",") if isinstance(bbox, str) else bbox

    @field_validator("bbox")
    @classmethod
    def _validate_bbox(cls, bbox: GeoBounds | None) -> GeoBounds | None:
        # If WEST > EAST meant that the box crosses the antimeridian, a typo would select half the globe.
        if bbox and not (-180 <= bbox[0] < bbox[2] <= 180 and -90 <= bbox[1] < bbox[3] <= 90):
            raise ValueError("expected WEST,SOUTH,EAST,NORTH in degrees, with WEST < EAST and SOUTH < NORTH")
        return bbox
