"""A directory tree of photos as a source, with the sidecar files and masks in it."""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, Self

from stages.errors import InputError
from stages.formats.values import normalize_text
from stages.ingest.identity import find_previous_version, is_edited_version
from stages.ingest.metadata.image_header import MissingLocationError
from stages.ingest.metadata.mapillary import DESCRIPTION_FILE
from stages.ingest.metadata.photos_csv import CSV_FILE
from stages.ingest.sequences import get_natural_sort_key
from stages.ingest.source import Capture, Skipped, UnusableImageError, create_skip
from stages.ingest.sources.listing import DirectoryListing, list_tree
from stages.ingest.sources.photo_directory import PhotoDirectory, SidecarFile
from stages.store.database import Database
from stages.store.ingest_tables import find_ingest_tables
from stages.store.migrations import find_legacy_source_root
from stages.store.schema import SidecarRecord
from stages.utils.hashing import compute_fingerprint

ScanUnit = PhotoDirectory | SidecarFile
"""The unit that a rerun skips if it is unchanged."""

_SIDECAR_SUFFIXES = {".csv", ".tsv", ".json"}
_SIDECAR_NAMES = {DESCRIPTION_FILE, CSV_FILE}
_LEGACY_SAMPLE_SIZE = 100


@dataclass(frozen=True)
class FilesystemSource:
    """The photos in the `directories` below `root`."""

    root: Path
    directories: list[PhotoDirectory]
    sidecars: list[SidecarFile]  # All that apply, including those above `root`.
    owned_sidecars: list[SidecarFile]  # Those whose photos are all part of this source.

    @classmethod
    def open(
        cls,
        root: Path,
        encoding: str,
        db: Database | None = None,
        *,
        tree: Sequence[DirectoryListing] = (),
        selected_names: Sequence[str] = (),
        sidecar_name: str = "",
    ) -> Self:
        """List the photos below `root`: all, or only `selected_names`, or only those in `sidecar_name`.

        `encoding` is that of photos.csv, and `tree` is an existing listing of `root`. A sidecar file above
        `root` applies if `db` has ingested it before.
        """
        root = root.resolve()
        listings = _extend_tree(tree or list_tree(root, recursive=not selected_names), db)
        source_listings = [
            listing
            for listing in listings
            if listing.directory == root or (not selected_names and root in listing.directory.parents)
        ]
        if sidecar_name:
            sidecar_paths = [root / sidecar_name]
        else:
            scope = {root, *root.parents, *(listing.directory for listing in source_listings)}
            sidecar_paths = _find_sidecar_paths(listings, scope)
        sidecars, sidecars_by_directory = _create_sidecars(sidecar_paths, listings, encoding)
        directories = [
            PhotoDirectory(
                listing, root, sidecars_by_directory[listing.directory], selected_names, bool(sidecar_name)
            )
            for listing in source_listings
        ]
        owned = [sidecar for sidecar in sidecars if not selected_names and sidecar.path.is_relative_to(root)]
        return cls(root=root, directories=directories, sidecars=sidecars, owned_sidecars=owned)

    @property
    def scan_units(self) -> list[ScanUnit]:
        return [*self.owned_sidecars, *self.directories]

    def __len__(self) -> int:
        return sum(map(len, self.scan_units))

    def __iter__(self) -> Iterator[Capture | Skipped]:
        return (item for _, item in iter_source_items(self.scan_units))

    def validate_sidecars(self) -> None:
        """Parse every sidecar file now, and raise InputError if one is unreadable."""
        for sidecar in self.sidecars:
            len(sidecar)

    def create_sidecar_records(self) -> list[SidecarRecord]:
        """Return the records of the sidecar files that a later run on a subdirectory must also apply."""
        paths = (
            sidecar.path for sidecar in self.owned_sidecars if sidecar.path.name.lower() in _SIDECAR_NAMES
        )
        return [SidecarRecord(compute_fingerprint(path.parent), path.name) for path in paths]


def open_filesystem_sources(
    trees: dict[Path, list[DirectoryListing]], encoding: str, db: Database | None
) -> list[FilesystemSource]:
    """Return a source for each directory, each sidecar file, and the single photos of each directory.

    `trees` maps each path to its listing, which is empty for a file.
    """
    sources = []
    names_by_directory = defaultdict(list)
    for path, tree in trees.items():
        if tree:
            sources.append(FilesystemSource.open(path, encoding, db, tree=tree))
        elif not path.is_file():
            raise InputError(f"{path} is not a directory or a file.")
        elif path.suffix.lower() in _SIDECAR_SUFFIXES:
            sources.append(FilesystemSource.open(path.parent, encoding, sidecar_name=path.name))
        else:
            names_by_directory[path.parent].append(path.name)
    for directory, names in names_by_directory.items():
        sources.append(FilesystemSource.open(directory, encoding, db, selected_names=names))
    if not db:  # An invalid sidecar file must fail before an empty database is created.
        for source in sources:
            source.validate_sidecars()
    return sources


def iter_source_items(
    units: Sequence[ScanUnit], db: Database | None = None
) -> Iterator[tuple[ScanUnit, Capture | Skipped]]:
    """Yield the skips and captures of `units` in natural order, each with its unit.

    With `db`, an edited file that has lost its location keeps the metadata of its stored photo.
    """
    yield from ((unit, skip) for unit in units for skip in unit.skipped)
    directories = [unit for unit in units if isinstance(unit, PhotoDirectory)]
    # Of two identical files the first is ingested, and that should be the one with a sidecar entry.
    for is_described in True, False:
        sorted_files = (_iter_sorted_files(directory, is_described) for directory in directories)
        for directory, name in heapq.merge(*sorted_files, key=_get_sort_key):
            try:
                yield directory, _create_capture(directory, name, db)
            except UnusableImageError as error:
                yield directory, create_skip(normalize_text(directory.prefix + name), error)


def _create_capture(directory: PhotoDirectory, name: str, db: Database | None) -> Capture:
    try:
        return directory.create_capture(name)
    except MissingLocationError as error:
        # Many image editors drop the GPS tags. Skipping the file would keep the pixels that the user covered.
        previous = db and find_previous_version(db, directory.path / name)
        if not db or not previous:
            raise
        photo, stored_tags = previous
        capture = directory.create_capture(name, defaults=stored_tags)
        if is_edited_version(db, capture, photo):
            return replace(capture, tags=replace(capture.tags, time=photo.time))
        raise UnusableImageError(
            f"{error}; the earlier photo from this file is still stored, and swm remove {photo.id} deletes it"
        ) from error


def _iter_sorted_files(directory: PhotoDirectory, is_described: bool) -> Iterator[tuple[PhotoDirectory, str]]:
    yield from sorted(
        ((directory, name) for name in directory.list_photo_names(is_described)), key=_get_sort_key
    )


def _get_sort_key(file: tuple[PhotoDirectory, str]) -> tuple[list[Any], str]:
    directory, name = file
    path = directory.prefix + name
    return get_natural_sort_key(path), path


def _extend_tree(tree: Sequence[DirectoryListing], db: Database | None) -> Sequence[DirectoryListing]:
    """Return the tree of the highest sidecar file that applied to `tree`, so its names match as before."""
    tables = find_ingest_tables(db)
    if not db or not tables:
        return tree
    root = tree[0].directory
    ancestors = {compute_fingerprint(ancestor): ancestor for ancestor in reversed(root.parents)}
    records = tables.sidecars.get_rows(ancestors)
    files = (listing.directory / name for listing in tree for name in listing.file_names)
    legacy_root = find_legacy_source_root(db, root, islice(files, _LEGACY_SAMPLE_SIZE), normalize_text)
    for id, ancestor in ancestors.items():
        default_names = _SIDECAR_NAMES if ancestor.is_relative_to(legacy_root) else ()
        names = [records[id].name] if id in records else default_names
        if any((ancestor / name).is_file() for name in names):
            listings = list_tree(ancestor)
            if any(listing.directory == root for listing in listings):
                return listings
    return tree


def _find_sidecar_paths(listings: Sequence[DirectoryListing], directories: set[Path]) -> list[Path]:
    """Return them in ascending precedence: photos.csv overrides JSON, and a deeper file a higher one."""
    paths = (
        listing.directory / name
        for listing in listings
        if listing.directory in directories
        for name in listing.file_names
        if name.lower() in _SIDECAR_NAMES
    )
    return sorted(paths, key=lambda path: (path.suffix.lower() != ".json", len(path.parts), path))


def _create_sidecars(
    paths: list[Path], listings: Sequence[DirectoryListing], encoding: str
) -> tuple[list[SidecarFile], dict[Path, list[SidecarFile]]]:
    """Return a SidecarFile for each of `paths`, and the ones that apply to each directory of `listings`."""
    subtrees: dict[Path, list[DirectoryListing]] = {path.parent: [] for path in paths}
    for listing in listings:
        for ancestor in subtrees.keys() & {listing.directory, *listing.directory.parents}:
            subtrees[ancestor].append(listing)
    sidecars = [SidecarFile(path, subtrees[path.parent], encoding) for path in paths]
    sidecars_by_directory = defaultdict(list)
    for sidecar in sidecars:
        for listing in subtrees[sidecar.path.parent]:
            sidecars_by_directory[listing.directory].append(sidecar)
    return sidecars, sidecars_by_directory
