"""The metadata in the header of an image file, merged with the values from its sidecar files."""

import math
from dataclasses import replace
from pathlib import Path

from PIL.ExifTags import Base

from stages.geometry.cameras import PANORAMA_HFOV
from stages.ingest.image_decoding import get_upright_size, open_image
from stages.ingest.metadata.exif import parse_exif_tags, parse_focal_35mm
from stages.ingest.metadata.mapillary import parse_embedded_description
from stages.ingest.metadata.xmp import (
    compute_panorama_crop,
    parse_gpano_tags,
    parse_xmp_fields,
    parse_xmp_location,
)
from stages.ingest.source import PanoramaCrop, Tags, UnusableImageError
from stages.store.schema import Projection

# Phones also take perspective photos at 2:1. No 360-degree camera reports a focal length this long.
_MAX_PANORAMA_FOCAL_MM = 20


class MissingLocationError(UnusableImageError):
    """Neither the header of an image nor a sidecar file contains its location."""


def read_image_tags(path: Path, overrides: Tags, defaults: Tags) -> tuple[Tags, PanoramaCrop | None]:
    """Return the tags of the image at `path`, and its crop if it is a partial panorama.

    `overrides` take precedence over the header, and the header over `defaults`. The result always has a
    location and a projection.
    """
    with open_image(path) as image:
        exif = image.getexif()
        width, height = get_upright_size(image)
        xmp_fields = parse_xmp_fields(image.info.get("xmp") or b"")
        description_tags = parse_embedded_description(exif.get(Base.ImageDescription))
        tags = parse_xmp_location(xmp_fields) | parse_exif_tags(exif) | description_tags
        focal_mm = parse_focal_35mm(exif)
    tags = defaults | tags | parse_gpano_tags(xmp_fields) | overrides
    if tags.lat is None:
        raise MissingLocationError("it has no GPS position in its tags or in photos.csv")
    projection = tags.projection or _infer_projection(tags.hfov, focal_mm, width / height)
    if projection == "equirectangular":
        if tags.hfov not in (None, PANORAMA_HFOV):
            raise UnusableImageError(f"it is a panorama, so its hfov must be 360 or blank, not {tags.hfov:g}")
        crop = compute_panorama_crop(xmp_fields, width, height)
        return replace(tags, projection=projection, hfov=PANORAMA_HFOV), crop
    if tags.hfov and tags.hfov >= (180 if projection == "perspective" else PANORAMA_HFOV):
        raise UnusableImageError(
            f"hfov {tags.hfov:g} is too wide for a {projection} photo; set its projection"
        )
    if tags.hfov is None and focal_mm and projection == "perspective":
        focal_px = focal_mm / 36 * max(width, height)
        tags = replace(tags, hfov=math.degrees(2 * math.atan(width / 2 / focal_px)))
    return replace(tags, projection=projection), None


def _infer_projection(hfov: float | None, focal_mm: float | None, aspect_ratio: float) -> Projection:
    if hfov is not None:
        return "equirectangular" if hfov == PANORAMA_HFOV else "perspective"
    is_panorama = abs(aspect_ratio - 2) < 0.005 and (focal_mm or 0) < _MAX_PANORAMA_FOCAL_MM
    return "equirectangular" if is_panorama else "perspective"
