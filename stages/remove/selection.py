"""Which photos the arguments of `swm remove` select."""

import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from pydantic import field_validator

from stages.errors import InputError
from stages.settings import Settings
from stages.store.database import Database
from stages.store.files import fingerprint
from stages.store.receipts import Books
from stages.store.removals import Removal

_MAX_LISTED_MATCHES = 10


class RemoveSettings(Settings):
    bbox: tuple[float, float, float, float] | None = None  # west, south, east, north
    undo: bool = False

    @field_validator("bbox", mode="before")
    @classmethod
    def _split_bbox(cls, bbox: Any) -> Any:
        if isinstance(bbox, str) and bbox.count(",") != 3:
            raise ValueError("write it as WEST,SOUTH,EAST,NORTH")
        return bbox.split(",") if isinstance(bbox, str) else bbox

    @field_validator("bbox")
    @classmethod
    def _check_bbox(cls, bbox: tuple[float, float, float, float] | None) -> Any:
        # West above east is refused: read as crossing the antimeridian, a typo would select half the globe.
        if bbox and not (-180 <= bbox[0] < bbox[2] <= 180 and -90 <= bbox[1] < bbox[3] <= 90):
            raise ValueError("expected WEST,SOUTH,EAST,NORTH in degrees, with WEST < EAST and SOUTH < NORTH")
        return bbox


@dataclass(frozen=True)
class PhotoReference:
    id: str
    name: str


def select_photos(
    db: Database, arguments: Sequence[str], settings: RemoveSettings, removals: dict[str, Removal]
) -> list[PhotoReference]:
    """Return the union of the photos that `arguments` name and those in `settings.bbox`.

    Removed photos match too, so that repeating a command selects what it selected before.
    """
    if not arguments and not settings.bbox:
        raise InputError("Name the photos by file name or id, or give --bbox WEST,SOUTH,EAST,NORTH.")
    scope = f"that was removed from {db.root}" if settings.undo else f"in {db.root}"
    selected: dict[str, str] = {}
    if arguments:
        matches = _match_arguments(db, arguments, _iter_names(db, removals, settings.undo))
        for argument in arguments:
            selected |= _require_one_match(
                argument, matches[argument], () if settings.undo else removals, scope
            )
    if settings.bbox:
        ids = _find_in_bbox(db, settings.bbox, removals)
        if not (inside := {id: name for id, name in _iter_names(db, removals, settings.undo) if id in ids}):
            raise InputError(f"No photo {scope} is inside --bbox. Its order is WEST,SOUTH,EAST,NORTH.")
        selected |= inside
    return [PhotoReference(id, name) for id, name in sorted(selected.items(), key=lambda item: item[::-1])]


def _iter_names(db: Database, removals: dict[str, Removal], only_removed: bool) -> Iterator[tuple[str, str]]:
    yield from ((removal.id, removal.name) for removal in removals.values())
    if not only_removed:
        yield from db.photos.columns("id", "name")


def _match_arguments(
    db: Database, arguments: Sequence[str], photos: Iterable[tuple[str, str]]
) -> dict[str, dict[str, str]]:
    """Return each argument's photos as names by id, from the first of these rules that has a match.

    The rules are: the id or the whole name, the path of the source or stored file, and the end of the name.
    """
    by_text, by_path = defaultdict(list), defaultdict(list)
    books = Books.find(db)
    for argument in arguments:
        by_text[unicodedata.normalize("NFC", argument)].append(argument)
        path = Path(argument)
        origins = books.origins.among("id", [fingerprint(path.parent.resolve() / path.name)]) if books else []
        for id in (*(origin.photo for origin in origins), *([path.stem] if path.suffix else [])):
            by_path[id].append(argument)
    exact, paths, suffixes = (defaultdict[str, dict[str, str]](dict) for _ in range(3))
    for id, name in photos:
        for argument in (*by_text.get(id, ()), *by_text.get(name, ())):
            exact[argument][id] = name
        for argument in by_path.get(id, ()):
            paths[argument][id] = name
        suffix = name
        while suffix := suffix.partition("/")[2]:
            for argument in by_text.get(suffix, ()):
                suffixes[argument][id] = name
    return {argument: exact[argument] or paths[argument] or suffixes[argument] for argument in arguments}


def _require_one_match(
    argument: str, matches: dict[str, str], ignored_ids: Collection[str], scope: str
) -> dict[str, str]:
    """Matches among `ignored_ids` do not make an argument ambiguous."""
    if not matches:
        raise InputError(f"No photo {scope} has the name or id '{argument}'. Nothing was changed.")
    remaining = {id: name for id, name in matches.items() if id not in ignored_ids}
    if len(remaining) > 1:
        listed = ", ".join(f"{id} ({name})" for id, name in sorted(remaining.items())[:_MAX_LISTED_MATCHES])
        raise InputError(
            f"'{argument}' is ambiguous: it matches {len(remaining)} photos {scope}. Nothing was changed. "
            f"Give an id: {listed}."
        )
    return remaining or matches


def _find_in_bbox(
    db: Database, bbox: tuple[float, float, float, float], removals: dict[str, Removal]
) -> set[str]:
    """A photo is inside if its tagged position or its solved position is."""
    west, south, east, north = bbox
    positions = chain(
        ((removal.id, removal.lat, removal.lon) for removal in removals.values()),
        db.photos.columns("id", "lat", "lon"),
        db.poses.columns("id", "lat", "lon"),
    )
    return {id for id, lat, lon in positions if west <= lon <= east and south <= lat <= north}
