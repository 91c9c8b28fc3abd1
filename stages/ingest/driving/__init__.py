"""Datasets of driving video. They become training clips, and never photos in the catalog."""

from stages.ingest.driving.clip_import import ClipImporter
from stages.ingest.driving.discovery import find_recordings
from stages.ingest.driving.recording import Recording

__all__ = ["ClipImporter", "Recording", "find_recordings"]
