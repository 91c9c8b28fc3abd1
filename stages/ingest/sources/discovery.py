"""Recognition of the type of source that each command-line argument refers to."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from stages.errors import InputError
from stages.ingest.driving import Recording, find_recordings
from stages.ingest.settings import IngestSettings
from stages.ingest.source import Source
from stages.ingest.sources.filesystem import open_filesystem_sources
from stages.ingest.sources.listing import DirectoryListing, list_tree
from stages.ingest.sources.photo_directory import VIDEO_SUFFIXES
from stages.store.database import Database, is_database

log = logging.getLogger(__name__)

_PROVIDER_NAMES = "panoramax", "mapillary"
_VIDEO_ONLY_FIELDS = {"gpx", "start", "zone", "offset_s", "rate", "spacing_m", "projection", "hfov"}


@dataclass
class _ClassifiedPaths:
    providers: list[str] = field(default_factory=list)
    videos: list[Path] = field(default_factory=list)
    reconstructions: list[Path] = field(default_factory=list)
    recordings: list[Recording] = field(default_factory=list)
    photo_trees: dict[Path, list[DirectoryListing]] = field(default_factory=dict)


def open_sources(
    names: Sequence[Path], settings: IngestSettings, db: Database | None = None
) -> list[Source | Recording]:
    """Validate and list the sources in `names`, which are paths or provider names.

    No image is decoded or downloaded yet. `db` supplies what was remembered about these sources.
    """
    paths = _classify_paths(names, settings)
    photo_sources = open_filesystem_sources(paths.photo_trees, settings.encoding, db)
    sources: list[Source | Recording] = [*photo_sources, *paths.recordings]
    if names:
        _validate_options(settings, paths)
    # The imports are deferred, because most runs need neither SciPy nor an HTTP client.
    for path in paths.videos:
        from stages.ingest.sources.video import VideoSource

        sources.append(VideoSource.open(path, settings, db))
    for path in paths.reconstructions:
        from stages.ingest.sources.reconstruction import open_reconstruction

        sources += open_reconstruction(path, settings, db)
    for provider in paths.providers:
        from stages.ingest.providers import open_provider

        sources.append(open_provider(provider, settings, db))
    return sources


def _classify_paths(names: Sequence[Path], settings: IngestSettings) -> _ClassifiedPaths:
    paths = _ClassifiedPaths()
    for path in names:
        if str(path) in _PROVIDER_NAMES and (settings.bbox or settings.route or not path.exists()):
            paths.providers.append(str(path))
        elif path.suffix.lower() in VIDEO_SUFFIXES and path.is_file():
            paths.videos.append(path)
        elif reconstructions := _find_reconstructions(path):
            log.info("Reading %s as a reconstruction. Name any other photos in it separately.", path)
            paths.reconstructions += reconstructions
        elif is_database(path):
            raise InputError(f"{path} is a database, not a directory of photos.")
        else:
            tree = list_tree(path.resolve()) if path.is_dir() else []
            if recordings := find_recordings(path, tree):
                log.info("Reading %s as driving data. Name any other photos in it separately.", path)
                paths.recordings += recordings
            else:
                paths.photo_trees[path] = tree
    return paths


def _find_reconstructions(path: Path) -> list[Path]:
    """Return the OpenSfM files or COLMAP model directories at `path`, or at their standard paths below it."""
    if not path.is_dir():
        return [path] if path.match("reconstruction*.json") and path.is_file() else []
    camera_files = (
        file
        for prefix in ("", "sparse/", "sparse/*/")
        for extension in ("bin", "txt")
        for file in path.glob(f"{prefix}cameras.{extension}")
    )
    colmap_directories = {file.parent for file in camera_files if file.with_stem("images").exists()}
    return list(path.glob("reconstruction.json")) or sorted(colmap_directories)


def _validate_options(settings: IngestSettings, paths: _ClassifiedPaths) -> None:
    """Reject an option that applies to none of the sources, since it would be silently ignored."""
    search_options = settings.bbox, settings.route, settings.since, settings.until, settings.panoramas_only
    if not paths.providers and any(search_options):
        raise InputError(
            "--bbox, --route, --since, --until and --panoramas are for panoramax and mapillary only."
        )
    if not paths.videos and settings.model_fields_set & _VIDEO_ONLY_FIELDS:
        raise InputError(
            "--gpx, --start, --zone, --offset, --rate, --spacing, --projection and --hfov are for a video, "
            "named by its file. Photos take such values from photos.csv."
        )
    if not paths.reconstructions and (settings.images or settings.origin):
        raise InputError("--images and --origin are for a COLMAP model directory or a reconstruction.json.")
    if settings.api and len(paths.providers) > 1:
        raise InputError("--api is the address of one provider. Ingest the providers separately.")
    if settings.start and len(paths.videos) > 1:
        raise InputError("--start is the time of one video. Ingest the videos separately.")
