"""Export of the panoramas as input for `swm ingest`: JPEG files, noisy tags and a route."""

import csv
import filecmp
import io
import shutil
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from stages.errors import InputError
from stages.store.database import Database
from stages.store.schema import Photo
from stages.synth.city import City
from stages.utils.filesystem import atomic_write, remove_temporary_files, require_empty_directory
from stages.utils.serialization import write_json

_TAGS_FILE = "photos.csv"
_ROUTE_FILE = "route.geojson"
_ROUTE_STEP_M = 3


def check_export_directory(directory: Path, photos: list[Photo]) -> None:
    """Raise InputError unless `directory` is new, empty or an earlier export of the same `photos`."""
    tags_path = directory / _TAGS_FILE
    if not tags_path.is_file() or tags_path.read_bytes() != _encode_tags(photos):
        require_empty_directory(directory, "--photos")


def export_photos(db: Database, city: City, photos: list[Photo], directory: Path) -> None:
    """Write those files of the export that are missing from `directory`."""
    remove_temporary_files(directory)
    # The tags are written first, because they identify the directory as this export.
    with atomic_write(directory / _TAGS_FILE) as temporary_path:
        temporary_path.write_bytes(_encode_tags(photos))
    for photo in photos:
        source_path = db.get_item_path("photos", photo.id)
        destination_path = directory / photo.name
        if not destination_path.exists():
            with atomic_write(destination_path) as temporary_path:
                shutil.copyfile(source_path, temporary_path)
        elif not filecmp.cmp(source_path, destination_path, shallow=False):
            raise InputError(
                f"{destination_path} is a different image. Choose a new or empty directory for --photos."
            )
    if not (directory / _ROUTE_FILE).exists():
        write_json(directory / _ROUTE_FILE, _build_route_geojson(city))


def _encode_tags(photos: list[Photo]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["file", "lat", "lon", "alt", "time", "heading", "projection", "sequence", "blurred"])
    for photo in photos:
        location = f"{photo.lat:.9f}", f"{photo.lon:.9f}", f"{photo.alt:.3f}"
        time = datetime.fromtimestamp(photo.time or 0, UTC).isoformat()
        heading = f"{photo.heading:.3f}"
        writer.writerow([photo.name, *location, time, heading, photo.projection, photo.sequence, "yes"])
    return text.getvalue().encode()


def _build_route_geojson(city: City) -> dict[str, Any]:
    """Return a line along the right lane."""
    arc_lengths_m = np.linspace(0, city.length_m, max(2, round(city.length_m / _ROUTE_STEP_M)))
    positions = np.array([city.camera(along_m, 2, 2, 90).position for along_m in arc_lengths_m])
    lon_lat = city.frame.to_geodetic(positions)[:, [1, 0]]
    geometry = {"type": "LineString", "coordinates": lon_lat.round(8)}
    feature = {"type": "Feature", "properties": {}, "geometry": geometry}
    return {"type": "FeatureCollection", "features": [feature]}
