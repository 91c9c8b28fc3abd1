"""The ingest stage adds photos and their metadata to a database."""

from stages.ingest.settings import IngestSettings
from stages.ingest.source import Capture, Skipped, Source, Tags
from stages.ingest.sources.discovery import open_sources
from stages.ingest.stage import IngestReport, run

__all__ = ["Capture", "IngestReport", "IngestSettings", "Skipped", "Source", "Tags", "open_sources", "run"]
