"""Panoramax, a STAC catalog of open street images that needs no token."""

from typing import Any

from stages.formats.timestamps import parse_unix_time
from stages.formats.values import InvalidValueError, parse_finite
from stages.geometry.cameras import PANORAMA_HFOV
from stages.ingest.metadata.tag_values import format_device_name
from stages.ingest.metadata.xmp import compute_panorama_crop
from stages.ingest.providers.base import (
    THUMBNAIL_WIDTH,
    RemoteImage,
    estimate_jpeg_bytes,
    format_time_range,
    parse_image_size,
    parse_point,
    sanitize_text,
)
from stages.ingest.providers.http_client import HttpClient
from stages.ingest.providers.search_area import GeoBox
from stages.ingest.settings import IngestSettings
from stages.ingest.source import PanoramaCrop, Tags, UnusableImageError

API_URL = "https://api.panoramax.xyz/api"


class Panoramax:
    """A `Provider` for the federated catalog, or for the instance at `settings.api`."""

    name = "Panoramax"
    max_results = 1000

    def __init__(self, settings: IngestSettings) -> None:
        self.client = HttpClient(settings.api or API_URL, settings)
        self._settings = settings

    def search_box(self, box: GeoBox) -> list[Any]:
        start_time, end_time = format_time_range(self._settings)
        interval = f"{start_time or '..'}/{end_time or '..'}" if start_time or end_time else None
        page = self.client.query_api("search", bbox=box, datetime=interval, limit=self.max_results)
        items = list(page["features"])
        while page["features"] and len(items) < self.max_results and (url := _find_next_url(page)):
            page = self.client.download_json(url)
            items += page["features"]
        return items

    def fetch_item(self, id: str) -> Any:
        if items := self.client.query_api("search", ids=id, limit=1)["features"]:
            return items[0]
        raise UnusableImageError("Panoramax no longer has it")

    def parse_item(self, item: Any) -> RemoteImage:
        properties = item["properties"]
        intrinsics = properties.get("pers:interior_orientation") or {}
        size = parse_image_size(*intrinsics.get("sensor_array_dimensions") or (None, None))
        is_panorama = (properties.get("exif") or {}).get(
            "Xmp.GPano.ProjectionType"
        ) == "equirectangular" or parse_finite(intrinsics.get("field_of_view")) == PANORAMA_HFOV
        tags = _parse_common_tags(item, intrinsics)
        tags |= _parse_panorama_tags(properties) if is_panorama else _parse_perspective_tags(intrinsics, size)
        is_thumbnail = self._settings.get_max_width(tags) <= THUMBNAIL_WIDTH and "sd" in item["assets"]
        exact_bytes = 0 if is_thumbnail else int(parse_finite(properties.get("original_file:size"), 0) or 0)
        # Times are often whole seconds. Ties are broken by name, so the rank precedes the id.
        name_components = "panoramax", properties.get("geovisio:rank_in_collection"), item["id"]
        return RemoteImage(
            id=str(item["id"]),
            name="/".join(filter(None, map(sanitize_text, name_components))),
            tags=tags,
            crop=_parse_crop(intrinsics.get("visible_area"), *size) if is_panorama and size else None,
            url=str(item["assets"]["sd" if is_thumbnail else "hd"]["href"]),
            estimated_bytes=exact_bytes or estimate_jpeg_bytes(size, is_thumbnail),
        )


def _find_next_url(page: Any) -> str | None:
    return next((str(link["href"]) for link in page.get("links") or () if link.get("rel") == "next"), None)


def _parse_common_tags(item: Any, intrinsics: Any) -> Tags:
    properties = item["properties"]
    heading = parse_finite(properties.get("view:azimuth"))
    authors = filter(None, (sanitize_text(provider.get("name")) for provider in item.get("providers") or ()))
    try:
        time = parse_unix_time(properties["datetime"]) if properties.get("datetime") else None
    except InvalidValueError as error:
        raise UnusableImageError(f"its datetime {error}") from None
    return parse_point(item["geometry"]) | Tags(
        time=time,
        heading=None if heading is None else heading % 360,
        gps_accuracy_m=parse_finite(properties.get("quality:horizontal_accuracy"), 0) or None,
        device=format_device_name(intrinsics.get("camera_manufacturer"), intrinsics.get("camera_model")),
        sequence=sanitize_text(item.get("collection")),
        author=", ".join(dict.fromkeys(authors)) or sanitize_text(properties.get("geovisio:producer")),
        licence=sanitize_text(properties.get("license")),
    )


def _parse_panorama_tags(properties: Any) -> Tags:
    return Tags(
        projection="equirectangular",
        hfov=PANORAMA_HFOV,
        pitch=parse_finite(properties.get("pers:pitch"), -90, 90),
        roll=parse_finite(properties.get("pers:roll"), -180, 180),
    )


def _parse_perspective_tags(intrinsics: Any, size: tuple[int, int] | None) -> Tags:
    """`field_of_view` spans the long side of the sensor, so it is not the hfov of a portrait image."""
    is_portrait = size and size[0] < size[1]
    hfov = None if is_portrait else parse_finite(intrinsics.get("field_of_view"), 10, 170)
    return Tags(projection="perspective", hfov=hfov)


def _parse_crop(margins: Any, width: int, height: int) -> PanoramaCrop | None:
    """If there are `margins`, then `width` and `height` are those of the full sphere."""
    if not margins:
        return compute_panorama_crop({}, width, height)
    left, top, right, bottom = margins
    cropped_width = width - left - right
    gpano_fields = {
        "FullPanoWidthPixels": str(width),
        "CroppedAreaImageWidthPixels": str(cropped_width),
        "CroppedAreaLeftPixels": str(left),
        "CroppedAreaTopPixels": str(top),
    }
    return compute_panorama_crop(gpano_fields, cropped_width, height - top - bottom)
