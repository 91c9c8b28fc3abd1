"""The image descriptions of Mapillary's tools, in a JSON sidecar file or in the EXIF ImageDescription tag."""

import json
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from stages.errors import InputError
from stages.formats.values import decode_text, parse_finite
from stages.ingest.metadata.sidecars import SidecarEntry, read_sidecar_bytes
from stages.ingest.metadata.tag_values import (
    ALTITUDE_RANGE_M,
    format_device_name,
    parse_heading_tag,
    parse_location_tags,
)
from stages.ingest.source import Tags

DESCRIPTION_FILE = "mapillary_image_description.json"


def parse_embedded_description(image_description: Any) -> Tags:
    """Return the tags in the EXIF value `image_description`, or empty tags if it is an ordinary caption."""
    try:
        description = json.loads(decode_text(image_description))
    except (ValueError, RecursionError):
        return Tags()
    return _parse_description(description) if isinstance(description, dict) else Tags()


def read_description_file(path: Path) -> list[SidecarEntry]:
    """Return the entries of the photos in the file at `path`. Its videos and failed items are omitted."""
    try:
        items = json.loads(read_sidecar_bytes(path))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise InputError(f"{path} is not a Mapillary description, which is a list of objects.")
    return [
        _parse_entry(item, f"{path.name} item {item_number}")
        for item_number, item in enumerate(items, start=1)
        if "filename" in item and not item.keys() & {"error", "MAPGPSTrack"}
    ]


def _parse_entry(item: dict[str, Any], location: str) -> SidecarEntry:
    name = decode_text(item["filename"])
    tags = _parse_description(item)
    if tags.lat is None:
        return SidecarEntry(name, location, error="MAPLatitude and MAPLongitude are not a valid position")
    if tags.time is None and item.get("MAPCaptureTime"):
        return SidecarEntry(name, location, error="MAPCaptureTime is not like 2024_05_31_14_30_00_000")
    return SidecarEntry(name, location, tags)


def _parse_description(description: dict[str, Any]) -> Tags:
    heading = description.get("MAPCompassHeading")
    if isinstance(heading, dict):
        # iOS writes -1 for an unknown true heading.
        heading = parse_finite(heading.get("TrueHeading"), 0) or heading.get("MagneticHeading")
    return parse_location_tags(description.get("MAPLatitude"), description.get("MAPLongitude")) | Tags(
        alt=parse_finite(description.get("MAPAltitude"), *ALTITUDE_RANGE_M),
        time=_parse_capture_time(decode_text(description.get("MAPCaptureTime"))),
        heading=parse_heading_tag(parse_finite(heading, 0)),
        gps_accuracy_m=parse_finite(description.get("MAPGPSAccuracyMeters"), 0) or None,
        device=format_device_name(description.get("MAPDeviceMake"), description.get("MAPDeviceModel")),
        sequence=decode_text(description.get("MAPSequenceUUID")) or None,
    )


def _parse_capture_time(text: str) -> float | None:
    try:
        return datetime.strptime(text, "%Y_%m_%d_%H_%M_%S_%f").replace(tzinfo=UTC).timestamp()
    except ValueError:
        return None
