"""The interface of a provider of street images, and parsers for the fields that providers share."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Protocol

from stages.formats.values import decode_text, parse_finite
from stages.ingest.metadata.tag_values import parse_location_tags
from stages.ingest.providers.http_client import HttpClient
from stages.ingest.providers.search_area import GeoBox
from stages.ingest.settings import IngestSettings
from stages.ingest.source import PanoramaCrop, Tags, UnusableImageError

THUMBNAIL_WIDTH = 2048  # Both providers serve a downscaled copy of this width.

_JPEG_BYTES_PER_PIXEL = 0.25
_DEFAULT_IMAGE_SIZE = 5760, 2880
_MAX_TEXT_LENGTH = 200


@dataclass(frozen=True)
class RemoteImage:
    """The metadata of an image that has not been downloaded."""

    id: str
    name: str
    tags: Tags
    crop: PanoramaCrop | None
    url: str
    estimated_bytes: int


class Provider(Protocol):
    name: str
    max_results: int  # The maximum number of items that one search returns.
    client: HttpClient

    def search_box(self, box: GeoBox) -> list[Any]:
        """Return the API's items in `box`. The server may truncate the list silently."""

    def fetch_item(self, id: str) -> Any:
        """Return the API's item `id`, with URLs that have not expired."""

    def parse_item(self, item: Any) -> RemoteImage:
        """Convert an `item` of the API. Raises one of MALFORMED_RECORD_ERRORS for an invalid field."""


def parse_point(geometry: Any) -> Tags:
    """Return the location of the GeoJSON point `geometry`, or raise UnusableImageError."""
    lon, lat = geometry["coordinates"][:2]
    tags = parse_location_tags(lat, lon)
    if tags.lat is None:
        raise UnusableImageError("it has no valid position")
    return tags


def sanitize_text(value: Any) -> str | None:
    """Return `value` as one printable line, so that it cannot forge a credit or control a terminal."""
    line = " ".join(decode_text(value).split())
    return "".join(filter(str.isprintable, line))[:_MAX_TEXT_LENGTH] or None


def parse_image_size(width: Any, height: Any) -> tuple[int, int] | None:
    """Return `width` and `height` as pixel counts, or None if either is invalid."""
    width = parse_finite(width, 1, 1e6)
    height = parse_finite(height, 1, 1e6)
    return (round(width), round(height)) if width and height else None


def estimate_jpeg_bytes(size: tuple[int, int] | None, is_thumbnail: bool) -> int:
    """Estimate the file size of a street image of `size` (width, height) pixels, or of its thumbnail."""
    width, height = size or _DEFAULT_IMAGE_SIZE
    scale = min(1, THUMBNAIL_WIDTH / width) if is_thumbnail else 1
    return round(width * height * _JPEG_BYTES_PER_PIXEL * scale**2)


def format_time_range(settings: IngestSettings) -> tuple[str | None, str | None]:
    """Return `settings.since` and `settings.until` in ISO 8601, rounded outward to whole seconds."""
    return _format_time(settings.since), _format_time(settings.until and math.ceil(settings.until))


def _format_time(unix_time: float | None) -> str | None:
    return None if unix_time is None else f"{datetime.fromtimestamp(unix_time, UTC):%Y-%m-%dT%H:%M:%SZ}"
