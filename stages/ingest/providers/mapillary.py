"""Mapillary's Graph API, version 4."""

import math
import os
import re
from typing import Any
from urllib.parse import quote

from scipy.spatial.transform import Rotation

from stages.errors import InputError
from stages.formats.values import parse_finite
from stages.geometry.cameras import PANORAMA_HFOV, compute_angles
from stages.ingest.metadata.tag_values import ALTITUDE_RANGE_M, format_device_name, parse_heading_tag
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
from stages.ingest.providers.http_client import HttpClient, RequestError
from stages.ingest.providers.search_area import GeoBox
from stages.ingest.settings import IngestSettings
from stages.ingest.source import Tags

API_URL = "https://graph.mapillary.com"
TOKEN_VARIABLE = "MAPILLARY_TOKEN"

_LICENSE = "CC-BY-SA-4.0"
_INVALID_TOKEN_CODE = 190
_TRANSPOSED_ORIENTATIONS = 5, 6, 7, 8
_FIELDS = (
    "id,sequence,captured_at,creator,make,model,geometry,computed_geometry,altitude,compass_angle,"
    "computed_rotation,camera_type,camera_parameters,is_pano,width,height,exif_orientation,"
    "thumb_2048_url,thumb_original_url"
)


class Mapillary:
    """A `Provider` that authenticates with the token in MAPILLARY_TOKEN."""

    name = "Mapillary"
    max_results = 2000

    def __init__(self, settings: IngestSettings) -> None:
        token = os.environ.get(TOKEN_VARIABLE, "").strip()
        if not re.fullmatch(r"[!-~]+", token):
            raise InputError(
                f"Set {TOKEN_VARIABLE} to a client token from mapillary.com/dashboard/developers. "
                "Quote it, because it contains the character |."
            )
        self.client = HttpClient(settings.api or API_URL, settings, token)
        self._settings = settings

    def search_box(self, box: GeoBox) -> list[Any]:
        start_time, end_time = format_time_range(self._settings)
        try:
            response = self.client.query_api(
                "images",
                bbox=box,
                fields=_FIELDS,
                limit=self.max_results,
                start_captured_at=start_time,
                end_captured_at=end_time,
                is_pano="true" if self._settings.panoramas_only else None,
            )
        except RequestError as error:
            if error.code == _INVALID_TOKEN_CODE or error.status == 401:
                raise InputError(f"Mapillary rejects the token in {TOKEN_VARIABLE}: {error}.") from None
            raise
        return list(response["data"])

    def fetch_item(self, id: str) -> Any:
        return self.client.query_api(quote(id, safe=""), fields=_FIELDS)

    def parse_item(self, item: Any) -> RemoteImage:
        size = parse_image_size(item.get("width"), item.get("height"))
        if size and item.get("exif_orientation") in _TRANSPOSED_ORIENTATIONS:
            size = size[::-1]
        time_ms = parse_finite(item.get("captured_at"), 1, 1e13)
        tags = parse_point(item.get("computed_geometry") or item["geometry"]) | Tags(
            alt=parse_finite(item.get("altitude"), *ALTITUDE_RANGE_M) or None,
            time=time_ms and time_ms / 1000,
            device=format_device_name(item.get("make"), item.get("model")),
            sequence=sanitize_text(item.get("sequence")),
            author=sanitize_text((item.get("creator") or {}).get("username")),
            licence=_LICENSE,
        )
        tags |= _parse_orientation(item) | _parse_intrinsics(item, size)
        is_thumbnail = (
            self._settings.get_max_width(tags) <= THUMBNAIL_WIDTH or "thumb_original_url" not in item
        )
        return RemoteImage(
            id=str(item["id"]),
            name=f"mapillary/{sanitize_text(item['id'])}",
            tags=tags,
            crop=compute_panorama_crop({}, *size) if size and tags.hfov == PANORAMA_HFOV else None,
            url=str(item["thumb_2048_url" if is_thumbnail else "thumb_original_url"]),
            estimated_bytes=estimate_jpeg_bytes(size, is_thumbnail),
        )


def _parse_orientation(item: Any) -> Tags:
    """Use Mapillary's SfM rotation, unless EXIF rotates the image, which makes the camera axes ambiguous."""
    rotation_vector = [parse_finite(value) for value in item.get("computed_rotation") or ()]
    if len(rotation_vector) != 3 or None in rotation_vector or item.get("exif_orientation", 1) != 1:
        return Tags(heading=parse_heading_tag(parse_finite(item.get("compass_angle"), 0)))
    heading, pitch, roll = compute_angles(Rotation.from_rotvec(rotation_vector).as_matrix().T)
    return Tags(heading=heading, pitch=pitch, roll=roll)


def _parse_intrinsics(item: Any, size: tuple[int, int] | None) -> Tags:
    if item.get("is_pano") or item.get("camera_type") in ("spherical", "equirectangular"):
        return Tags(projection="equirectangular", hfov=PANORAMA_HFOV)
    # The focal length is relative to the longer side.
    focal = parse_finite((item.get("camera_parameters") or [None])[0], 0.2, 10)
    half_width = size[0] / max(size) / focal / 2 if size and focal else None  # In focal lengths.
    if item.get("camera_type") == "fisheye":
        return Tags(projection="fisheye", hfov=half_width and 2 * math.degrees(half_width))
    return Tags(projection="perspective", hfov=half_width and 2 * math.degrees(math.atan(half_width)))
