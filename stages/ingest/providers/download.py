"""Searching a provider, and downloading the results as a source of photos."""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from stages.errors import InputError
from stages.formats.route_files import read_route
from stages.ingest.commit import find_stored_origins
from stages.ingest.providers.base import Provider, RemoteImage, sanitize_text
from stages.ingest.providers.http_client import RequestError, ResponseTooLargeError, TransientRequestError
from stages.ingest.providers.mapillary import Mapillary
from stages.ingest.providers.panoramax import Panoramax
from stages.ingest.providers.search_area import GeoBox, SearchArea, create_box_area, create_route_corridor
from stages.ingest.settings import IngestSettings
from stages.ingest.source import MALFORMED_RECORD_ERRORS, Capture, Skipped, Tags, UnusableImageError
from stages.store.database import Database
from stages.utils.progress import track_progress

log = logging.getLogger(__name__)

MAX_IMAGES = 2_000_000

_TRUNCATION_FRACTION = 0.75  # Mapillary truncates its responses somewhat below `max_results`.
_MIN_BOX_DEG = 2e-5
_EXPIRED_URL_STATUSES = 401, 403, 404, 410


@dataclass(frozen=True, eq=False)
class ProviderSource:
    """The results of one search. An image is downloaded only when ingest fetches its bytes."""

    provider: Provider
    images: list[RemoteImage]
    skipped: list[Skipped]

    def __len__(self) -> int:
        return len(self.skipped) + len(self.images)

    def __iter__(self) -> Iterator[Capture | Skipped]:
        yield from self.skipped
        for image in self.images:
            yield Capture(
                name=image.name,
                origin=self._format_origin(image),
                version="",
                group=self.provider.name,
                tags=image.tags,
                fetch=partial(self._fetch_image, image),
                crop=image.crop,
                blurred=True,
            )

    def list_missing_images(self, db: Database | None) -> list[RemoteImage]:
        """Return the images that ingesting this source into `db` would download."""
        stored_origins = find_stored_origins(db, map(self._format_origin, self.images))
        return [image for image in self.images if self._format_origin(image) not in stored_origins]

    def _format_origin(self, image: RemoteImage) -> str:
        return f"{self.provider.name} {image.id}"

    def _fetch_image(self, image: RemoteImage) -> bytes:
        try:
            return _download_image(self.provider, image)
        except TransientRequestError as error:
            raise UnusableImageError(f"{error}; run the command again to download it") from None
        except (RequestError, UnusableImageError) as error:
            raise UnusableImageError(str(error)) from None
        except MALFORMED_RECORD_ERRORS:
            raise UnusableImageError(
                f"its URL has expired, and {self.provider.name} has no new one"
            ) from None


def open_provider(name: str, settings: IngestSettings, db: Database | None) -> ProviderSource:
    """Search the provider `name`, "panoramax" or "mapillary", in `settings.bbox` or along `settings.route`.

    Raises InputError if the images that `db` lacks are estimated to exceed `settings.max_download_gb`.
    """
    if settings.route:
        area = create_route_corridor(read_route(settings.route), settings.radius_m)
    elif settings.bbox:
        area = create_box_area(*settings.bbox)
    else:
        raise InputError(f"{name} needs a search area. Pass --bbox WEST,SOUTH,EAST,NORTH or --route FILE.")
    provider: Provider = Mapillary(settings) if name == "mapillary" else Panoramax(settings)
    source = _search_area(provider, area, settings)
    missing = source.list_missing_images(db)
    size_gb = sum(image.estimated_bytes for image in missing) / 1e9
    size_text = f"{size_gb:.1f} GB" if size_gb >= 1 else f"{math.ceil(size_gb * 1000)} MB"
    summary = (
        f"{provider.name} has {len(source.images)} images in this area. "
        f"To download: {len(missing)}, about {size_text}."
    )
    if size_gb > settings.max_download_gb:
        raise InputError(
            f"{summary} To proceed, add --max-download {math.ceil(size_gb)}. "
            "To download less, use a smaller area, --since or --panoramas."
        )
    log.info("%s", summary)
    return source


def _search_area(provider: Provider, area: SearchArea, settings: IngestSettings) -> ProviderSource:
    images: dict[str, RemoteImage] = {}
    skipped: dict[str, Skipped] = {}
    for box in track_progress(area.boxes, f"Searching {provider.name}"):
        for item in _search_recursively(provider, box):
            try:
                image = provider.parse_item(item)
            except MALFORMED_RECORD_ERRORS as error:
                skip = _create_item_skip(provider, item, error)
                skipped[skip.file] = skip
                continue
            is_inside = area.contains_location(image.tags.lat or 0, image.tags.lon or 0)
            if is_inside and _matches_filters(image.tags, settings):
                images[image.id] = image
            if len(images) > MAX_IMAGES:
                raise InputError(
                    f"{provider.name} has more than the limit of {MAX_IMAGES:,} images in this area. "
                    "Split the area, or add --since."
                )
    if not images and not skipped:
        has_filters = settings.since or settings.until or settings.panoramas_only
        hint = "Try without the filters." if has_filters else "In --bbox, longitude comes first."
        raise InputError(f"{provider.name} has no images in this area. {hint}")
    sorted_images = sorted(images.values(), key=lambda image: (image.tags.time or 0, image.id))
    return ProviderSource(provider=provider, images=sorted_images, skipped=list(skipped.values()))


def _search_recursively(provider: Provider, box: GeoBox) -> Iterator[Any]:
    """Neither provider reports that it truncated a response, so a nearly full box is split into four."""
    is_smallest = max(box.east - box.west, box.north - box.south) < _MIN_BOX_DEG
    try:
        items = provider.search_box(box)
    except RequestError as error:
        if is_smallest or not isinstance(error, ResponseTooLargeError):
            raise ConnectionError(f"Cannot search {provider.name}: {error}.") from None
    except MALFORMED_RECORD_ERRORS:
        raise InputError(f"The response is not a {provider.name} search result. Check --api.") from None
    else:
        may_be_truncated = len(items) >= _TRUNCATION_FRACTION * provider.max_results
        if may_be_truncated and is_smallest:
            log.warning("%s may have more than %d images at %s.", provider.name, len(items), box)
        if is_smallest or not may_be_truncated:
            yield from items
            return
    for quadrant in box.split_grid(2, 2):
        yield from _search_recursively(provider, quadrant)


def _create_item_skip(provider: Provider, item: Any, error: Exception) -> Skipped:
    id = sanitize_text(item.get("id")) if isinstance(item, dict) else None
    reason = (
        str(error) if isinstance(error, UnusableImageError) else f"its record is incomplete ({error!r:.80})"
    )
    return Skipped(f"{provider.name.lower()}/{id}", reason)


def _matches_filters(tags: Tags, settings: IngestSettings) -> bool:
    """The filters are applied again here, because servers differ in which ones they honor."""
    if settings.panoramas_only and tags.projection != "equirectangular":
        return False
    if settings.since is None and settings.until is None:
        return True
    if tags.time is None:
        return False
    return (settings.since or -math.inf) <= tags.time <= (settings.until or math.inf)


def _download_image(provider: Provider, image: RemoteImage) -> bytes:
    try:
        return provider.client.download_bytes(image.url)
    except RequestError as error:
        if error.status not in _EXPIRED_URL_STATUSES:
            raise
    # Signed URLs expire while they are queued in a long download.
    refreshed_image = provider.parse_item(provider.fetch_item(image.id))
    return provider.client.download_bytes(refreshed_image.url)
