"""Grouping of photos into sequences, which are runs of photos in capture order."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from pyproj import Geod

from stages.ingest.settings import IngestSettings
from stages.store.schema import Photo

_ELLIPSOID = Geod(ellps="WGS84")


class SequenceMember(NamedTuple):
    """A photo, with the two fields of its StoredImageRecord that determine its sequence."""

    photo: Photo
    directory_fingerprint: str
    sequence_label: str | None

    @property
    def group_key(self) -> str:
        """Only photos with the same key can be in the same sequence."""
        return self.sequence_label or self.directory_fingerprint


def assign_sequences(members: Iterable[SequenceMember], settings: IngestSettings) -> Iterator[Photo]:
    """Yield the photos of `members` with `sequence` and `rank` set. The input order does not matter."""
    groups = defaultdict(list)
    for member in members:
        photo = member.photo
        aspect_ratio = round(max(photo.width, photo.height) / min(photo.width, photo.height), 1)
        camera = photo.device, photo.projection, aspect_ratio
        groups[member.sequence_label or (member.directory_fingerprint, camera, photo.time is None)].append(
            member
        )
    for group in groups.values():
        label = group[0].sequence_label
        for index, photos in enumerate(_split_at_gaps(group, settings)):
            name = photos[0].id[:12]
            if label:
                name = label if index == 0 else f"{label}-{photos[0].id[:6]}"
            yield from (replace(photo, sequence=name, rank=rank) for rank, photo in enumerate(photos))


def get_natural_sort_key(name: str) -> list[Any]:
    """Return a key that sorts "2.jpg" before "10.jpg", and "a.jpg" before its copy "a (1).jpg"."""
    tokens = re.split(r"(\d{1,30})", name.casefold().rsplit(".", 1)[0])
    return [int(token) if index % 2 else token for index, token in enumerate(tokens)]


def _split_at_gaps(group: list[SequenceMember], settings: IngestSettings) -> Iterator[list[Photo]]:
    """A labeled sequence is split only between directories, which may use the same label by coincidence."""
    has_times = all(member.photo.time is not None for member in group)

    def get_sort_key(member: SequenceMember) -> tuple[Any, ...]:
        photo = member.photo
        return (
            photo.time if has_times else member.directory_fingerprint,
            get_natural_sort_key(photo.name),
            photo.id,
        )

    previous, *remaining = sorted(group, key=get_sort_key)
    photos = [previous.photo]
    for member in remaining:
        is_linked = member.sequence_label and member.directory_fingerprint == previous.directory_fingerprint
        if not is_linked and _is_gap(previous.photo, member.photo, settings):
            yield photos
            photos = []
        photos.append(member.photo)
        previous = member
    yield photos


def _is_gap(before: Photo, after: Photo, settings: IngestSettings) -> bool:
    elapsed_s = after.time - before.time if before.time is not None and after.time is not None else 0
    distance_m = _ELLIPSOID.inv(before.lon, before.lat, after.lon, after.lat)[2]
    return elapsed_s > settings.sequence_gap_s or distance_m > settings.sequence_gap_m
