"""The entry points of the inspect stage. They only read the database, apart from marking corrupt files."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from stages.inspect.settings import InspectSettings
from stages.inspect.summary import InspectReport, format_iso_time, summarize_database
from stages.store.database import Database
from stages.store.queries import PhotoLocation, iter_photo_locations


def run(
    db: Database, settings: InspectSettings, html: Path | None = None, *, overwrite: bool = False
) -> InspectReport:
    """Return a summary of `db`, and write a self-contained page to `html` unless it is None.

    `settings` select what the page shows. An existing file is replaced only with `overwrite`.
    """
    report = summarize_database(db)
    if html is None:
        return report
    # The page needs OpenCV and numba, which take longer to import than the summary takes to compute.
    from stages.inspect.html_report import write_html_report

    write_html_report(db, report, settings, html, overwrite=overwrite)
    return replace(report, html=html)


def geojson(db: Database) -> Iterator[str]:
    """Yield the photos of `db` as a GeoJSON FeatureCollection, one string per photo, in constant memory."""
    features = (json.dumps(_create_feature(photo)) for photo in iter_photo_locations(db))
    # The first row is read before anything is yielded, so a corrupt catalog gives no partial document.
    yield '{"type": "FeatureCollection", "features": [\n' + next(features, "")
    yield from (f",\n{feature}" for feature in features)
    yield "\n]}\n"


def _create_feature(photo: PhotoLocation) -> dict[str, Any]:
    coordinates = [photo.lon, photo.lat] if photo.alt is None else [photo.lon, photo.lat, photo.alt]
    return {
        "type": "Feature",
        "id": photo.id,
        "geometry": {"type": "Point", "coordinates": coordinates},
        "properties": {
            "file": photo.name,
            "sequence": photo.sequence,
            "time": format_iso_time(photo.time),
            "projection": photo.projection,
            "heading": photo.heading,
            "pitch": photo.pitch,
            "roll": photo.roll,
            "pose": photo.method,
        },
    }
