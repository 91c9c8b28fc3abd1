"""What a source of photos hands to ingest."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, runtime_checkable

from stages.ingest.optics import Optics
from stages.store.receipts import SourceSettings
from stages.store.records import Projection

MALFORMED = LookupError, TypeError, ValueError, AttributeError, ArithmeticError
"""What reading someone else's record raises when a field is missing or of the wrong kind."""


def explain(error: Exception) -> str:
    """Why a record could not be read. It names no path, since reports are stored."""
    if isinstance(error, KeyError):
        return f"it lacks {error}"
    if isinstance(error, OSError) and error.filename:
        return f"cannot read {Path(error.filename).name}: {error.strerror}"
    return str(error)


class Unusable(ValueError):
    """One photo cannot go in. The message is the reason that the user reads."""


class Unreadable(Unusable):
    """The fault is not in the file's bytes, so another try may work."""


@dataclass(frozen=True)
class Skipped:
    file: str
    reason: str


class Postponed(Skipped):
    """Skipped for a reason that can end while the file stays as it is."""


def skip(name: str, error: Unusable) -> Skipped:
    return (Postponed if isinstance(error, Unreadable) else Skipped)(name, str(error))


@dataclass(frozen=True)
class Tags:
    """What one witness says about a photo, in the units of `Photo`. None means that it does not say."""

    lat: float | None = None
    lon: float | None = None
    alt: float | None = None
    time: float | None = None
    heading: float | None = None
    pitch: float | None = None
    roll: float | None = None
    hfov: float | None = None
    projection: Projection | None = None
    gps_accuracy_m: float | None = None
    device: str | None = None
    sequence: str | None = None
    author: str | None = None
    licence: str | None = None

    def __or__(self, better: "Tags") -> "Tags":
        """These tags, overridden by whatever `better` says."""
        said = {key: value for key, value in vars(better).items() if value is not None}
        return Tags(**vars(self) | said) if said else self


@dataclass(frozen=True)
class Crop:
    """Where a partial panorama lies on the sphere, in fractions of the full picture."""

    left: float
    top: float
    width: float
    height: float


@dataclass(frozen=True)
class Capture:
    """One photo on offer. Its bytes are asked for only if the database lacks them."""

    name: str  # shown to the user; never used as a path
    origin: str  # tells it from all other captures, on every run: a full path, or a provider's id
    version: str  # changes whenever its bytes may have
    group: str  # captures with no sequence name can share a sequence only within one group
    tags: Tags  # has at least a position and a projection
    fetch: Callable[[], Path | bytes]  # the image file; called once at most, on a thread of this process
    crop: Crop | None = None
    mask: Path | None = None  # black where the upright photo does not show the street
    optics: Optics | None = None  # the stored copy is its pinhole, which `tags` describe
    posed: bool = False  # `tags` hold a solved pose, not just a receiver's fix
    blurred: bool = False  # its faces and number plates are hidden already, or are not real
    exclusive: bool = False  # photos of its group that this run does not offer again are dropped


class Source(Protocol):
    """A folder, a provider or a recording. Trouble with the whole of it raises InputError."""

    def __len__(self) -> int:
        """How many items iteration gives."""

    def __iter__(self) -> Iterator[Capture | Skipped]: ...


@runtime_checkable
class RememberedSource(Protocol):
    """A source with settings of its own, which ingest stores for the next time that it is opened."""

    settings_row: SourceSettings
