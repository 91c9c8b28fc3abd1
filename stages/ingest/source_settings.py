"""Settings that are remembered for one video, reconstruction, drive or group of photos, and for no other."""

import json
from collections.abc import Collection

from stages.ingest.settings import IngestSettings
from stages.store.database import Database
from stages.store.receipts import Books, SourceSettings

WIDTH_FIELDS = frozenset({"max_width", "max_panorama_width"})
SEQUENCE_FIELDS = frozenset({"sequence_gap_m", "sequence_gap_s"})
CLIP_FIELDS = frozenset({"clip_size", "clip_frames"})
RECONSTRUCTION_FIELDS = frozenset({"origin"})
VIDEO_FIELDS = WIDTH_FIELDS | {
    *("start", "zone", "offset_s", "rate", "spacing_m", "track_gap_s", "projection", "hfov", "facing")
}


def apply_stored_settings(settings: IngestSettings, stored: SourceSettings | None) -> IngestSettings:
    """Return `settings` with the `stored` values in the fields that the caller did not set."""
    return settings.with_fallback(json.loads(stored.values_json)) if stored else settings


def load_source_settings(db: Database | None, key: str, settings: IngestSettings) -> IngestSettings:
    """As `apply_stored_settings`, with the row that `db` has under `key`."""
    books = Books.find(db)
    return apply_stored_settings(settings, books.get_source_settings(key) if books else None)


def create_settings_row(key: str, settings: IngestSettings, fields: Collection[str]) -> SourceSettings:
    """Return the row that remembers those of `fields` that are set."""
    values = settings.model_dump(mode="json", include=settings.model_fields_set.intersection(fields))
    return SourceSettings(key, json.dumps(values, sort_keys=True))
