"""Settings of the pair stage."""

from pydantic import Field

from stages.utils.settings import Settings


class PairSettings(Settings):
    targets: int = Field(5, ge=1, le=64)  # consecutive photos in a pair; a small model trains on 5
    references: int = Field(5, ge=1, le=64)  # the maximum for a pair of photos; a clip gets all along it
    min_gap: float = Field(3600.0, gt=0)  # the minimum seconds between a target and its references
    same_time: bool = False  # ignore min_gap
    max_yaw: float = Field(90.0, ge=0, le=180)  # degrees by which panoramas deviate from the travel direction
    hfov: float = Field(90.0, ge=10, le=150)  # degrees, of the pinhole views of panoramas
    seed: int = Field(0, ge=0)  # of the random yaw
